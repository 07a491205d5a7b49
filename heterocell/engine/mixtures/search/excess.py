"""Finds stretches of values that hold more cells than a fitted mixture expects there.

This is the scan statistic of Kulldorff (1997, Commun. Stat. Theory Methods 26:1481).
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.search.moves import centre_and_spread
from heterocell.schemas.observations import CensorType

# The numbers of neighbouring rows that are tried as a stretch.
_SIZES = np.unique(np.round(3 * 1.3 ** np.arange(30))).astype(np.int64)
# The same, for the visible flank of a component that is mostly censored.
_FLANKS = (3, 10, 40)
# Two stretches that share more of their rows than this count as one.
_MOST_SHARED = 0.6
# Shares of the mixture below this are lost to rounding.
_LEAST_MASS = 1e-15


class Excess(NamedTuple):
    """What a component for a stretch would be like.

    `centre` and `spread` are by group, and are of the logarithms if all families are positive.
    """

    weight: float
    centre: Floats
    spread: Floats


class Scan:
    """Scans one condition. If its cells are `thinned`, a row is only one cell's evidence."""

    def __init__(self, model: MixtureModel, cells: CellCounts, thinned: bool) -> None:
        self._model = model
        self._thinned = thinned
        self._rows = cells.rows
        groups, self._group = np.unique(cells.group, return_inverse=True)
        self._logarithm = self._model.spec.positive
        self._values = cells.midpoints(self._logarithm)
        self._open = (cells.rows.censor_type == CensorType.LEFT) | (
            cells.rows.censor_type == CensorType.RIGHT
        )
        self._closed = np.flatnonzero(~self._open & np.isfinite(self._values))
        self._finest = self._model.sample.axis(self._logarithm).finest
        if len(groups) > 1:
            self._finest = 0.0
        # The best stretch of n rows gains about log(n) by chance, and hardly ever twice that.
        self.notable = math.log(len(cells)) + 3
        self.significant = 2 * self.notable

    def excesses(self, fields: Floats, least_gain: float, most: int) -> list[Excess]:
        """Return the best stretches that differ from one another. `fields` is by group."""
        if len(self._closed) < _SIZES[0]:
            return []
        centre, unit = self._trend(fields)
        scores = (self._values - centre[self._group]) / unit[self._group]
        low, high, exposure = self._shares(fields)
        order = self._closed[np.lexsort([scores[self._closed], (low + high)[self._closed]])]
        low, high, scores, cells = (each[order] for each in (low, high, scores, self._rows.cells))
        first, last = _stretches(len(order))
        below = np.append(0, cells.cumsum())
        observed = below[last + 1] - below[first]
        size = last + 1 - first
        expected = np.maximum(high[last] - low[first], _LEAST_MASS)
        expected *= exposure[order][(first + last) // 2]
        # Between exact values there is one gap fewer than rows, and a bell is wider than its rows.
        expected *= np.where(low[first] == high[first], (size + 1) / (size - 1), 1)
        gains = observed * np.log(np.maximum(observed / expected, 1)) - np.maximum(
            observed - expected, 0
        )
        if self._thinned:
            gains /= np.maximum(observed / size, 1)
        wide = np.abs(scores[last] - scores[first]) * unit.max() > 2 * self._finest
        found = []
        for each in _distinct(np.where(wide, gains, 0), first, last, least_gain, most):
            own = slice(first[each], last[each] + 1)
            mean = cells[own] @ scores[own] / observed[each]
            spread = np.sqrt(cells[own] @ (scores[own] - mean) ** 2 / observed[each])
            weight = min((observed[each] - expected[each] / 2) / self._rows.cells.sum(), 0.5)
            found.append(Excess(weight, centre + unit * mean, unit * spread))
        return found

    def at_open_ends(self) -> list[Excess]:
        """Return stretches of the last values before censored cells, with a share of those cells.

        A component there shows only its flank, so the scan underrates it. This ignores any trend.
        """
        values = np.sort(self._values[self._closed])
        found = []
        for side, inward in ((CensorType.LEFT, values), (CensorType.RIGHT, values[::-1])):
            beyond = self._rows.cells[self._rows.censor_type == side].sum() / self._rows.cells.sum()
            for size in _FLANKS if beyond else ():
                if size < len(values):
                    spread = np.abs(inward[:1] - inward[size])
                    found.append(Excess(beyond / 2, inward[:1], spread))
        return found

    def _trend(self, fields: Floats) -> tuple[Floats, Floats]:
        """Return what makes the values of different groups comparable: an origin and a unit."""
        if len(fields) == 1:
            return np.zeros(1), np.ones(1)
        parts = self._model.spec.components
        weights = fields[:, self._model.offsets[: len(parts)]].mean(axis=0)
        heaviest = np.argmax(np.where([bool(part.fields) for part in parts], weights, -1))
        return centre_and_spread(self._model, fields, int(heaviest))

    def _cdf(self, fields: Floats, values: Floats) -> Floats:
        offsets = self._model.offsets
        by_row = (fields if len(fields) == 1 else fields[self._group]).T
        total = np.zeros(len(values))
        for k, part in enumerate(self._model.spec.components):
            given = by_row[offsets[k] + 1 : offsets[k + 1]]
            total += by_row[offsets[k]] * part.family.cdf(values, *given)
        return total

    def _shares(self, fields: Floats) -> tuple[Floats, Floats, Floats]:
        """Return by row the mixture's share below each bound, and the cells for a unit of share.

        Truncation raises the latter inside each window, and censored cells use some of it up.
        """
        rows, cells = self._rows, self._rows.cells
        low = self._cdf(fields, rows.lower)
        high = (
            self._cdf(fields, rows.upper)
            if (rows.censor_type == CensorType.INTERVAL).any()
            else low
        )
        exposure = np.full(len(low), cells.sum())
        middle = (low + high) / 2
        if rows.window:
            begin, end = (self._cdf(fields, each) for each in rows.window)
            exposure = _density(middle, begin, end, cells)
        if self._open.any():
            begin = np.where(rows.censor_type == CensorType.LEFT, 0, low)[self._open]
            end = np.where(rows.censor_type == CensorType.RIGHT, 1, high)[self._open]
            exposure -= _density(middle, begin, end, cells[self._open])
        return low, high, np.maximum(exposure, 1)


def _density(places: Floats, begin: Floats, end: Floats, cells: Floats) -> Floats:
    """Return the density at each place, if each count of cells is spread from begin to end."""
    heights = cells / np.maximum(end - begin, 1e-9)
    edges = np.append(begin, np.nextafter(end, 2))
    order = np.argsort(edges)
    steps = np.append(0, np.append(heights, -heights)[order].cumsum())
    return steps[np.searchsorted(edges[order], places, "right")]


@lru_cache(maxsize=4)
def _stretches(rows: int) -> tuple[Ints, Ints]:
    """Return the first and last row of each stretch. Long ones start at fewer places."""
    sizes = _SIZES[max(rows // 2, 3) >= _SIZES]
    firsts = [np.arange(0, rows - size + 1, 1 + size // 6) for size in sizes.tolist()]
    first = np.concatenate(firsts)
    return first, first + np.repeat(sizes, list(map(len, firsts))) - 1


def _distinct(gains: Floats, first: Ints, last: Ints, least: float, most: int) -> list[int]:
    """Return the best stretches, without those that share most of their rows with a better one."""
    left = np.flatnonzero(gains > least)
    chosen: list[int] = []
    while len(left) and len(chosen) < most:
        best = int(left[gains[left].argmax()])
        chosen.append(best)
        shared = np.minimum(last[left], last[best]) - np.maximum(first[left], first[best]) + 1
        joint = np.maximum(last[left], last[best]) - np.minimum(first[left], first[best]) + 1
        left = left[shared < _MOST_SHARED * joint]
    return chosen
