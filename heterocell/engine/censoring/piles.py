"""Finds piles: values that far more cells share than chance allows, such as an assay's floor."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np
from scipy import special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.observations import Observations
from heterocell.schemas.observations import Pile

Side = Literal["lower", "upper", "inner"]

# How often a table with no pile may seem to have one, at each end.
_FALSE_ALARMS = 1e-3
# Two equal values are too common a coincidence.
_FEWEST_CELLS = 3
# How many of the next distinct values tell how common ties are, and how many it takes at least.
_NEIGHBOURS = 64
_FEWEST_NEIGHBOURS = 3
# Nearer neighbours are better guides, so no more are used once they hold this many ties.
_ENOUGH_TIES = 12
# How many cells show what the edge of the other values is like, and how many it takes in all.
_EDGE_CELLS = 16
_FEWEST_FOR_EDGE = 50
# An edge is sharp if its density is within this factor of the highest.
_EDGE_THINNING = 2.5
# A pile holds this many times the cells that its neighbours predict.
_EXCESS = 1.5
# The same for a range that starts at 0, where a positive family's density may have no bound.
_EXCESS_AT_ZERO = 10.0
# Wild values may lie beyond a pile: this share of its cells, and a few distinct values.
_SHARE_BEYOND = 0.02
_VALUES_BEYOND = 8
# Inside the range, ties are a subpopulation only if they are this share of the cells.
_INNER_SHARE = 0.2
# How many rows are sorted to see whether there are ties at all.
_ROWS_CHECKED_FOR_TIES = 30_000
# Against the range of the data: how far the range of an exact pile reaches past its value.
_MARGIN = 1e-9


class PileFinder:
    """Finds piles among rows that are not censored, given each one's recorded value and range.

    A stratum is a set of rows that may have an end of their own, as each film has.
    """

    def __init__(self, values: Floats, rows: Observations, strata: Ints) -> None:
        self._values = values
        self._lower, self._upper = rows.lower, rows.upper
        self._cells = rows.count
        self._strata = strata

    def find(self, sides: Collection[Side], positive: bool) -> list[Pile]:
        """Return the piles on those sides. `positive` says that the family has only values > 0."""
        if not self._has_ties():
            return []
        distinct, codes = np.unique(self._values, return_inverse=True)
        tables = list(self._frequency_tables(distinct, codes))
        level = _FALSE_ALARMS / len(tables)
        at_zero = np.zeros(len(distinct), dtype=bool)
        at_zero[codes] = positive & (self._lower <= 0) & (self._upper > 0)
        # A density without bound also fills the next range.
        at_zero[:-1] &= np.diff(distinct) < 1.5 * (self._upper - self._lower).max()
        found: dict[int, Side] = {}
        for places, counts in tables:
            for side in {"lower", "upper"} & set(sides):
                inward = slice(None, None, 1 if side == "lower" else -1)
                index = _pile_at_start(counts[inward], at_zero[places][inward], level)
                if index is not None:
                    found.setdefault(places[inward][index], "lower" if side == "lower" else "upper")
        places, counts = tables[0]
        if "inner" in sides and _is_inner_pile(counts, top := int(counts.argmax()), level):
            found.setdefault(places[top], "inner")
        return [self._pile_at(distinct, k, side, positive) for k, side in sorted(found.items())]

    def members(self, pile: Pile) -> Bools:
        """Return whether each row is at the pile's value, in a stratum that ends there."""
        at_value: Bools = self._values == pile.value
        if pile.side == "inner":
            return at_value
        beyond = self._values < pile.value if pile.side == "lower" else self._values > pile.value
        size = int(self._strata.max()) + 1
        piled, strays = (
            np.bincount(self._strata[rows], self._counts(rows), size) for rows in (at_value, beyond)
        )
        return at_value & (strays <= _most_beyond(piled.astype(float)))[self._strata]

    def _counts(self, rows: Bools | slice) -> Floats | None:
        return None if self._cells is None else self._cells[rows]

    def _total(self, rows: Bools) -> int:
        return int(rows.sum() if self._cells is None else self._cells[rows].sum())

    def _has_ties(self) -> bool:
        """Return whether a subsample has ties, which saves sorting a million continuous values."""
        if self._cells is not None:
            return bool(self._cells.any())
        some = np.sort(self._values[:: 1 + len(self._values) // _ROWS_CHECKED_FOR_TIES])
        return bool((some[_FEWEST_CELLS - 1 :] == some[: 1 - _FEWEST_CELLS]).any())

    def _frequency_tables(self, distinct: Floats, codes: Ints) -> Iterator[tuple[Ints, Floats]]:
        """Yield places in `distinct` with their cells: for all rows, then for each stratum."""
        pooled = np.bincount(codes, self._cells).astype(float)
        yield np.flatnonzero(pooled), pooled[pooled > 0]
        if self._strata.any():
            pairs, inverse = np.unique(self._strata * len(distinct) + codes, return_inverse=True)
            counts = np.bincount(inverse, self._cells).astype(float)
            strata, places = np.divmod(pairs[counts > 0], len(distinct))
            cuts = np.flatnonzero(np.diff(strata)) + 1
            yield from zip(np.split(places, cuts), np.split(counts[counts > 0], cuts), strict=True)

    def _pile_at(self, distinct: Floats, place: int, side: Side, positive: bool) -> Pile:
        """Return the pile at `distinct[place]`, with the range that its cells lie in."""
        value = float(distinct[place])
        row = int(np.argmax(self._values == value))
        lower, upper = float(self._lower[row]), float(self._upper[row])
        if lower == upper:
            spread = np.subtract(*np.quantile(distinct, [0.75, 0.25]))
            margin = _MARGIN * max(float(spread), 1e-3 * abs(value))
            lower, upper = value - margin, value + margin
        apart = side == "inner"
        if not apart:
            sign = 1 if side == "lower" else -1
            inward = sign * self._values > sign * value
            distances = sign * (self._values[inward] - value)
            parted, abrupt = _edge(distances, self._counts(inward))
            # A few cells at one far value are more likely a code for an error.
            abrupt &= self._total(self._values == value) > 2 * _FEWEST_CELLS
            undetected = positive and self._upper[row] <= 0
            if (undetected or (parted and abrupt)) and inward.any():
                # The value stands for cells that were not detected, as 0 or half a limit often do.
                lower = float(self._upper[inward].max()) if sign < 0 else lower
                upper = float(self._lower[inward].min()) if sign > 0 else upper
            apart = parted and not abrupt
        pile = Pile(
            side=side,
            value=value,
            lower=None if side == "lower" else lower,
            upper=None if side == "upper" else upper,
            cells=0,
            apart=apart,
        )
        pile.cells = self._total(self.members(pile))
        return pile


def _edge(distances: Floats, cells: Floats | None) -> tuple[bool, bool]:
    """Return whether a gap parts a pile from cells at these distances, and if they end sharply.

    A peak thins out towards its edge. Values that a limit has cut are nearly as dense there as
    anywhere.
    """
    total = len(distances) if cells is None else float(cells.sum())
    if total < 2 * _EDGE_CELLS:
        return False, False
    share = max(_EDGE_CELLS / total, 0.02)
    levels = [0, _EDGE_CELLS / total, share, 0.1, 0.3, 0.5, 0.7]
    gap, near, edge, *middle = np.quantile(distances, levels, method="inverted_cdf", weights=cells)
    # On a grid, the cells at the edge may all share a value.
    step = np.diff(np.unique(distances)[:2]).sum()
    parted = gap > max(near - gap, 2.5 * step)
    densest = np.diff(middle).min() / 0.2
    abrupt = total >= _FEWEST_FOR_EDGE and max(edge - gap, step) / share < _EDGE_THINNING * densest
    return bool(parted), bool(abrupt)


def _most_beyond(piled: Floats) -> Floats:
    """Return how many stray cells may lie beyond piles of these sizes."""
    return np.asarray(np.floor(piled > 10 * _FEWEST_CELLS) + np.floor(_SHARE_BEYOND * piled))


def _pile_at_start(counts: Floats, at_zero: Bools, level: float) -> int | None:
    """Return the place of a pile among the first values, given the cells at each distinct value."""
    first = counts[: 1 + _VALUES_BEYOND]
    possible = (first >= _FEWEST_CELLS) & (first.cumsum() - first <= _most_beyond(first))
    for index in np.flatnonzero(possible).tolist():
        excess = _EXCESS_AT_ZERO if at_zero[index] else _EXCESS
        if _exceeds_neighbours(counts[index], counts[index + 1 :], excess, level):
            return int(index)
    return None


def _is_inner_pile(counts: Floats, top: int, level: float) -> bool:
    """Return whether the commonest value, at `top`, is a pile with values on both sides."""
    sides: Sequence[Floats] = (counts[:top][::-1], counts[top + 1 :])
    others = np.concatenate([side[:_NEIGHBOURS] for side in sides])
    return bool(
        counts[top] >= _INNER_SHARE * counts.sum()
        and all(map(len, sides))
        and _exceeds_neighbours(counts[top], np.sort(others)[::-1], _EXCESS_AT_ZERO, level)
    )


def _exceeds_neighbours(cells: float, neighbours: Floats, excess: float, level: float) -> bool:
    """Test whether a value has more cells than the distinct values next to it predict."""
    ties = neighbours[:_NEIGHBOURS] - 1
    if len(ties) < _FEWEST_NEIGHBOURS:
        return False
    used = min(int(np.searchsorted(ties.cumsum(), _ENOUGH_TIES)) + 1, len(ties))
    # A log-concave density rises towards its end by no more than it did in the step before.
    rise = max(1.0, neighbours[0] / neighbours[1]) if used <= 2 else 1.0
    share = excess * rise / (excess * rise + used)
    # Given their sum, Poisson counts are binomial.
    return bool(special.betainc(cells - 1, ties[:used].sum() + 1, share) < level)


def point_fields(pile: Pile) -> dict[str, float]:
    """Return the fields of a normal so narrow that all its cells lie in the pile's range."""
    ends = [end for end in (pile.lower, pile.upper) if end is not None]
    # A recorded value may be the very end of its range, as the last frame of an interval is.
    margin = _MARGIN * max(abs(each) for each in (pile.value, *ends))
    centre = pile.value if pile.value != pile.upper else pile.value - margin
    return {"mu": centre, "sigma": min(abs(end - centre) for end in ends) * 1e-6}
