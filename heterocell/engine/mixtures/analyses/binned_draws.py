"""Draws a dataset as counts of cells in bins, at a cost that does not grow with the cells.

Cells that share a group and a window of truncation form a stratum. Its values are cut into bins
whose edges lie on the grid of the measured values, and its censoring times are moved to the nearest
edge. Each bin and each censoring time is a row with a known probability, so a draw is multinomial.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.mixtures.analyses.resampling import Resampler
from heterocell.engine.mixtures.modelling.cells import CellCounts, sorting
from heterocell.engine.tables.groups import places_by_code
from heterocell.schemas.observations import CensorType

# A block with more settings than this is represented by so many, with bins this much wider.
_MOST_STRATA, _WIDENING = 16, 2
# No stratum needs fewer rows than this.
_FEWEST_ROWS = 8
# Up to so many different censoring times become edges themselves.
_MOST_STOPS = 16
# An edge may cut measured ranges, if that adds up to no more than this probability for each cell.
_MOST_CUT = 1e-3
# A bin with less probability than this is rounding error.
_NIL = 1e-12


class _Stratum(NamedTuple):
    # The row whose group and window stand for all members.
    like: int
    # The row of each member cell.
    members: Ints
    # Whether it stands for a part of a block with many settings.
    is_one_of_many: bool


class BinCounts(CellCounts):
    """Counts in narrow bins, which are searched as exact values since intervals cost more."""

    def thinned(
        self, condition: Ints, covariates: Collection[Floats] = (), sampled: int = 0
    ) -> CellCounts:
        """Return a copy in which each bin is an exact value at its middle."""
        rows = self.rows
        bins = _is_closed(rows)
        middle = (rows.lower + rows.upper) / 2
        lower, upper = (np.where(bins, middle, end) for end in (rows.lower, rows.upper))
        kind = np.where(bins, np.int8(CensorType.EXACT), rows.kind)
        return CellCounts.collapsed(self.group, replace(rows, lower=lower, upper=upper, kind=kind))


def _is_closed(rows: Observations) -> Bools:
    """Return which rows are exact values, or intervals that reach neither end of their window."""
    inside = (rows.window[0] < rows.lower) & (rows.upper < rows.window[1]) if rows.window else True
    return np.where(rows.kind == CensorType.INTERVAL, inside, rows.kind == CensorType.EXACT)


@dataclass(frozen=True)
class BinnedDraws:
    """The `expected` cells of the rows that a draw can have, and what is needed to draw them."""

    expected: CellCounts
    # By row: the share of the variance within its range that the measured rows would resolve.
    hidden: Floats
    # By stratum: its edges, the resampler's rows that are in it, and its number of cells.
    _edges: list[Floats]
    _members: list[Ints]
    _sizes: Ints
    # Of shape (strata, rows), padded with 0, and the places of `expected` in it.
    _chances: Floats
    _places: Ints

    @property
    def is_fine(self) -> bool:
        """Whether the measured ranges are narrower than the bins, which are then all narrow."""
        rows = self.expected.rows
        bins = _is_closed(rows)
        return bool(self.hidden[bins] @ rows.cells[bins] > rows.cells[bins].sum() / 2)

    def counts(self, random: np.random.Generator) -> Floats:
        """Return a random number of cells for each row of `expected`."""
        return random.multinomial(self._sizes, self._chances).ravel()[self._places].astype(float)

    def bootstrap(self, random: np.random.Generator) -> tuple[Ints, Observations]:
        """Return the groups and the rows of as many new cells as were measured."""
        counts = self.counts(random)
        return self.expected.group[counts > 0], replace(self.expected.rows, count=counts)[
            counts > 0
        ]

    def coarsened(self, rows: Observations) -> Observations:
        """Return the resampler's rows with each closed range widened to the bin of its middle."""
        lower, upper = rows.bounds()
        closed = _is_closed(rows)
        for edges, members in zip(self._edges, self._members, strict=True):
            own = members[closed[members]]
            # A member's window may be wider than that of its stratum.
            edges = np.concatenate([[-np.inf], edges[1:-1], [np.inf]])
            place = np.searchsorted(edges, (rows.lower[own] + rows.upper[own]) / 2)
            lower[own], upper[own] = edges[place - 1], edges[place]
        found = replace(Observations.between(lower, upper), count=rows.count)
        return found.truncated(rows.window) if rows.window else found


def binned_draws(
    resampler: Resampler, block: Ints, step: float, most_rows: float
) -> BinnedDraws | None:
    """Return the binned form of a resampler's draws, or None if it has none with so few rows.

    A bin is about `step` standard deviations of a component wide. Groups with the same `block` may
    stand for one another. There is no binned form for a modelled censoring time, for the repeated
    cells of a simulation, or for wide ranges that overlap.
    """
    fit, cells = resampler.fit, resampler.cells
    if fit.spec.request.censoring or fit.ids is not None:
        return None
    if _FEWEST_ROWS * len(np.unique(block[cells.group[cells.runs[:-1]]])) > most_rows:
        return None
    strata = list(_strata(cells, block))
    # The censoring times are a part of the design, and so the same for every seed.
    random = np.random.default_rng(0)
    wanted = [_wanted_edges(resampler, each, step) for each in strata]
    below, above = resampler.recorder.ranges(np.concatenate(wanted), random)
    ends = pairwise(np.cumsum([0, *map(len, wanted)]))
    tables, all_edges, cut = [], [], 0.0
    for stratum, own in zip(strata, (slice(*each) for each in ends), strict=True):
        stops = resampler.stops(stratum.members, random)
        edges, shares = _edges(resampler, stratum, above[own], stops)
        order = np.argsort(above[own])
        widths = np.interp(edges[1:], above[own][order], (above - below)[own][order])
        tables.append(_rows(edges, shares, stops, widths))
        all_edges.append(edges)
        cut += _cut(cells.rows[stratum.members], edges, shares)
    lengths = np.array([table.shape[1] for table in tables])
    sizes = np.array([len(each.members) for each in strata])
    if lengths.sum() > most_rows or not cut <= _MOST_CUT * sizes.sum() or not lengths.all():
        return None
    lower, upper, chance, hidden = np.hstack(tables)
    # Rows are aligned at the end, since the last one gets whatever rounding leaves over.
    places = np.flatnonzero(np.arange(lengths.max(), 0, -1) <= lengths[:, None])
    chances = np.zeros((len(strata), lengths.max()))
    chances.ravel()[places] = chance
    like = np.repeat([each.like for each in strata], lengths)
    window = cells.rows.window and (cells.rows.window[0][like], cells.rows.window[1][like])
    count = chance * np.repeat(sizes, lengths)
    rows = replace(Observations.between(lower, upper), count=count, window=window)
    order = sorting(cells.group[like], rows)
    expected = CellCounts(cells.group[like], rows)[order]
    members = [each.members for each in strata]
    return BinnedDraws(expected, hidden[order], all_edges, members, sizes, chances, places[order])


def _strata(cells: CellCounts, block: Ints) -> Iterator[_Stratum]:
    """Yield each setting of a group and a window, or evenly spaced ones of a block with many."""
    keys = [*(cells.rows.window or ())[::-1], cells.group]
    counts = cells.rows.cells.astype(np.int64)
    for own in filter(len, places_by_code(block[cells.group])):
        if cells.rows.window:
            own = own[np.lexsort([key[own] for key in keys])]
        members = np.repeat(own, counts[own])
        changes = np.any([key[members[1:]] != key[members[:-1]] for key in keys], axis=0)
        many = changes.sum() >= _MOST_STRATA
        for part in np.array_split(members, _MOST_STRATA if many else np.flatnonzero(changes) + 1):
            yield _Stratum(part[len(part) // 2], part, many)


def _window(resampler: Resampler, stratum: _Stratum) -> Floats:
    window = resampler.cells.rows.window
    return np.array([end[stratum.like] for end in window] if window else [-np.inf, np.inf])


def _wanted_edges(resampler: Resampler, stratum: _Stratum, step: float) -> Floats:
    """Return each component's quantiles at even normal scores, as far out as it has cells."""
    fit, group = resampler.fit, resampler.own_group[[stratum.like]]
    mass = np.diff(fit.cdf(_window(resampler, stratum), group.repeat(2)))[0]
    step *= _WIDENING if stratum.is_one_of_many else 1
    found = [resampler.cells.rows.lower[[stratum.like]]]
    for k, part in enumerate(fit.spec.components):
        cells = len(stratum.members) * fit.fields[group[0], fit.model.offsets[k]] / max(mass, _NIL)
        if part.fields and cells > 0.1:
            steps = math.ceil(-special.ndtri(0.1 / (1 + cells)) / step)
            shares = special.ndtr(step * np.arange(-steps, steps + 1))
            found.append(part.family.quantile(shares, *fit.fields_of(k, group)))
    edges = np.concatenate(found)
    return edges[np.isfinite(edges)]


def _edges(
    resampler: Resampler, stratum: _Stratum, on_grid: Floats, stops: Floats
) -> tuple[Floats, Floats]:
    """Return a stratum's edges, from one end of its window to the other, and the CDF at them."""
    low, high = _window(resampler, stratum)
    times = np.unique(stops)
    inner = np.union1d(on_grid, times if len(times) <= _MOST_STOPS else times[[0, -1]])
    edges = np.concatenate([[low], inner[(low < inner) & (inner < high)], [high]])
    shares = resampler.fit.cdf(edges, resampler.own_group[[stratum.like]].repeat(len(edges)))
    shares = (shares - shares[0]) / max(shares[-1] - shares[0], 1e-300)
    kept = (np.diff(shares, prepend=0) > _NIL) & (shares < 1 - _NIL)
    kept[[0, -1]] = True
    return edges[kept], shares[kept]


def _rows(edges: Floats, shares: Floats, stops: Floats, widths: Floats) -> Floats:
    """Return the bounds, the probability and the `hidden` share of each row, as (4, rows).

    `stops` holds each cell's least and greatest recordable value, and `widths` the width of a
    measured range in each bin.
    """
    count = len(edges)
    # With an open end, only an infinite time is nearest to that end.
    middles = np.nan_to_num((edges[:-1] + edges[1:]) / 2)
    first, last = np.searchsorted(middles, stops)
    first = first.clip(0, count - 2)
    last = np.maximum(last, first).clip(1)
    left, right = (np.bincount(each, minlength=count) / len(each) for each in (first, last))
    seen = (left - right).cumsum()[:-1]
    bins = edges[:-1], edges[1:], np.diff(shares) * seen, (1 - widths / np.diff(edges)).clip(0)
    before = np.full(count, edges[0]), edges, shares * left, np.zeros(count)
    after = edges, np.full(count, edges[-1]), (1 - shares) * right, np.zeros(count)
    table = np.hstack([bins, before, after])
    table = table[:, (table[2] > _NIL) & np.isfinite(table[:2]).any(axis=0)]
    table[2] /= table[2].sum()
    return table


def _cut(rows: Observations, edges: Floats, shares: Floats) -> float:
    """Return the summed probability of the measured intervals that an edge cuts through."""
    ranged = _is_closed(rows) & (rows.lower < rows.upper)
    if len(edges) < 3 or not ranged.any():
        return 0.0
    lower, upper = rows.lower[ranged], rows.upper[ranged]
    slack = 1e-6 * (upper - lower)
    cut = np.searchsorted(edges, lower + slack) < np.searchsorted(edges, upper - slack)
    low, high = (np.interp(end[cut], edges[1:-1], shares[1:-1]) for end in (lower, upper))
    return float(np.sum(high - low))
