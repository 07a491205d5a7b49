"""What tells two sets of components apart: a valley, a shoulder, or a shift in their shares.

Each is judged on the fitted density along the line that parts the two best. Merging components by
the density between them follows Hennig (2010, Advances in Data Analysis and Classification 4:3).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.subpopulations.shapes import ComponentSet, discriminant

# The density is tabulated within this many standard deviations of each part, and between them.
_REACH, _BINS = 2.5, 32
# The edges of the bins for a shoulder, with the centres of the parts at 0 and 1.
_COARSE = np.linspace(-0.2, 1.3, 16)
_FEWEST_CELLS = 2.5
# The fitted density at the bottom of a valley, against the lower peak.
_DEEP, _SHALLOW = 0.15, 0.8
# The most that the cells in such a valley may reach, over its whole width.
_DEEP_IN_CELLS, _SHALLOW_IN_CELLS = 0.6, 0.88
# So few cells, if a minority, may be a chance cluster in a tail, unless the valley is this empty.
_HANDFUL, _EMPTY, _EMPTY_IN_CELLS = 10, 0.015, 0.3
# A part is a minority below this share of the two, and then makes no shoulder.
_MINORITY = 0.1
# The level to which the density before a shoulder sags: as fitted, and in the cells.
_SAG, _SAG_IN_CELLS = 0.75, 0.78
# Twice a log-likelihood ratio that chance rarely reaches anywhere in one peak.
_CLEAR_VALLEY, _CLEAR_SHOULDER = 8.0, 11.0
# A skewed peak takes many components, or two of unlike spread. So just two whose spreads are within
# this factor are evidence in themselves, and a slighter sag is a shoulder.
_LIKE_SPREADS, _SLIGHT_SAG = 1.8, 0.85
# Two conditions are compared in the bins between these quantiles.
_LEVELS = special.ndtr(np.linspace(-2.4, 2.4, 17))
_NODES = np.linspace(-6, 6, 193)
# A shift in shares is at least so large, and leaves at most this much of the misfit of a move.
_LEAST_SHIFT, _LEFT_OVER = 0.15, 0.25
_LARGE_SHIFT = 0.3
# In standard deviations. Nearer parts are the core and the tails of one peak.
_LEAST_DISTANCE = 1.25
# What it must gain over a move: for each cell, and as twice the log-likelihood ratio.
_LEAST_GAIN, _CLEAR_GAIN = 0.01, 20.0


class _PartBins(NamedTuple):
    """The fitted cells of two parts between some edges, as (parts, bins)."""

    edges: Floats
    cells: Floats

    @property
    def middles(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def density(self) -> Floats:
        return np.asarray(self.cells.sum(axis=0) / np.diff(self.edges))


class DensityBetween:
    """The density of two parts of one condition, on the line from one to the other."""

    def __init__(self, one: ComponentSet, other: ComponentSet) -> None:
        self._parts, self._mixture = (one, other), one.mixture
        self._direction = discriminant(one, other)
        self._fewest = min(one.cells, other.cells)
        self._has_minority = self._fewest < _MINORITY * (one.cells + other.cells)
        # Shape (parts, 2): the centres and the spreads of the parts, and of their tallest peaks.
        self._wholes = np.array([part.along(self._direction) for part in self._parts])
        self._peaks = np.array([part.tallest(self._direction) for part in self._parts])
        narrow, wide = np.sort(self._wholes[:, 1])
        only_two = np.count_nonzero(self._mixture.weights) == 2
        self._two_alike = bool(only_two and wide < _LIKE_SPREADS * narrow)

    @cached_property
    def overlap(self) -> float:
        """The share of the smaller part that lies under the other."""
        return float(self._fine.cells.min(axis=0).sum() / self._fewest)

    @cached_property
    def parts_them(self) -> bool:
        """Whether a valley or a marked shoulder lies between the two."""
        return self._fewest >= _FEWEST_CELLS and (self._has_valley() or self._has_shoulder())

    def _binned(self, edges: Floats) -> _PartBins:
        """Return the cells between those of the edges that lie within the limits."""
        edges = np.unique(edges.clip(*self._mixture.limits))
        edges = edges[np.append(np.diff(edges) > 1e-7 * np.ptp(edges), True)]
        below = [part.cells * part.cdf(self._direction, edges) for part in self._parts]
        return _PartBins(edges, np.diff(below).clip(0))

    @cached_property
    def _fine(self) -> _PartBins:
        """Bins that resolve both parts, and one for the cells beyond each limit."""
        steps = np.linspace(-_REACH, _REACH, _BINS)
        grids = [centre + spread * steps for centre, spread in (*self._wholes, *self._peaks)]
        start, stop = np.sort(self._peaks[:, 0])
        edges, cells = self._binned(np.concatenate([*grids, np.linspace(start, stop, _BINS)]))
        # The fit cannot tell where censored cells lie. Spread over as long a stretch as that from
        # the other part, they look like a peak only if they are more than a tail.
        low, high = self._mixture.limits
        below = np.array(
            [each.cells * each.cdf(self._direction, edges[[0, -1]]) for each in self._parts]
        )
        if edges[-1] == high > start:
            above = [each.cells for each in self._parts] - below[:, 1]
            edges, cells = np.append(edges, 2 * high - start), np.column_stack([cells, above])
        if edges[0] - low < 1e-6 * np.ptp(edges) and low < stop:
            edges, cells = np.append(2 * low - stop, edges), np.column_stack([below[:, 0], cells])
        return _PartBins(edges, cells)

    def _has_valley(self) -> bool:
        density, middles = self._fine.density, self._fine.middles
        centres = np.append(self._wholes[:, 0], self._peaks[:, 0])
        between = np.flatnonzero((centres.min() <= middles) & (middles <= centres.max()))
        if len(between) < 3:
            return False
        peaks = np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
        lower_peak = np.minimum(*peaks) + 1e-300
        bottom = between[(density / lower_peak)[between].argmin()]
        depth = float(density[bottom] / lower_peak[bottom])
        if depth > _SHALLOW:
            return False
        high = density > lower_peak[bottom] * (1 + depth) / 2
        ratio, evidence = self._dip(self._fine, int(bottom), high, np.ones(len(density)))
        if self._has_minority and self._fewest < _HANDFUL:
            return depth < _EMPTY and ratio < _EMPTY_IN_CELLS
        if depth < _DEEP:
            return ratio < _DEEP_IN_CELLS
        return ratio < _SHALLOW_IN_CELLS and (evidence > _CLEAR_VALLEY or self._two_alike)

    def _has_shoulder(self) -> bool:
        """Return whether the density sags below that of any one peak that covers both parts.

        One peak is a density whose inverse square root is convex, as it is even for Cauchy's
        (Koenker and Mizera 2010, Annals of Statistics 38:2998).
        """
        if self._has_minority:
            return False
        # The bins are coarse, so that a spike of a few cells lifts no cover.
        start, stop = np.sort(self._wholes[:, 0])
        bins = self._binned(start + (stop - start) * _COARSE)
        if bins.cells.shape[1] < _BINS // 4:
            return False
        if (grid := self._mixture.grid) is not None:
            # Bins finer than the grid would show each step between two whole counts as a sag.
            nearest = grid[np.abs(grid[:, None] - bins.edges).argmin(axis=0)]
            within = (grid[0] < bins.edges) & (bins.edges < grid[-1])
            if np.ptp(edges := np.where(within, nearest, bins.edges)) > 0:
                bins = self._binned(edges)
            if bins.cells.shape[1] < 3:
                return False
        density = bins.density + 1e-12 * bins.density.max() + 1e-300
        curve, steps = density**-0.5, np.diff(bins.middles)
        slopes = optimize.isotonic_regression(np.diff(curve) / steps, weights=steps).x
        covering = (curve[0] + np.append(0, np.cumsum(slopes * steps))) ** -2
        sags = density / covering
        if self._two_alike or sags.min() > _SAG:
            return self._two_alike and bool(sags.min() < _SLIGHT_SAG)
        if self._mixture.counted and len(self._direction) == 1:
            # The measured cells are also those of the other components.
            below = self._mixture.whole.cdf(self._direction, bins.edges) * self._mixture.cells
            covering += np.diff(below) / np.diff(bins.edges) - density
        ratio, evidence = self._dip(bins, int(sags.argmin()), sags > (1 + sags.min()) / 2, covering)
        return ratio < _SAG_IN_CELLS and evidence > _CLEAR_SHOULDER

    def _dip(self, bins: _PartBins, bottom: int, high: Bools, level: Floats) -> tuple[float, float]:
        """Compare the cells in the low bins around `bottom` with the `high` ones on each side.

        Without a dip, their density is in proportion to `level`. Return the greater of the two
        ratios, and the lesser evidence. Measured cells count where they are known, since components
        that draw a sharp edge leave ripples in the fit that no cells have.
        """
        starts = np.flatnonzero(np.append(True, high[1:] != high[:-1]))
        middle = np.searchsorted(starts, bottom, "right") - 1
        if not 0 < middle < len(starts) - 1:
            return 1.0, 0.0
        cells = np.add.reduceat(bins.cells.sum(axis=0), starts)
        if self._mixture.counted:
            edges, (low, top) = bins.edges[[*starts, -1]], self._mixture.limits
            edges = np.where(edges < low, -np.inf, np.where(edges > top, np.inf, edges))
            below = self._mixture.counted(self._parts[0] | self._parts[1], self._direction, edges)
            cells = np.diff(below).clip(0)
        expected = np.add.reduceat(level * np.diff(bins.edges), starts)
        ratios, evidence = [], []
        for side in (middle - 1, middle + 1):
            found, room = cells[[middle, side]], expected[[middle, side]]
            ratios.append(found[0] * room[1] / (found[1] * room[0]) if found[1] else 1.0)
            evidence.append(2 * special.rel_entr(found, room * found.sum() / room.sum()).sum())
        return float(max(ratios)), float(min(evidence))


def shift_in_shares(
    one: ComponentSet, other: ComponentSet, elsewhere: ComponentSet, may_move: bool
) -> float:
    """Return the evidence that `elsewhere` is the two parts in other shares, or 0 if it is weak.

    `elsewhere` is of another condition. The alternative is that the two moved and stretched as one,
    which counts against a large shift only if the request lets components move.
    """
    whole, direction = one | other, discriminant(one, other)
    centres, spreads = np.transpose([one.along(direction), other.along(direction)])
    # Otherwise the two conditions may merely have drawn the border to a third part differently.
    same_cells = abs(elsewhere.share / whole.share - 1) < _LEAST_SHIFT
    if not same_cells or np.ptp(centres) < _LEAST_DISTANCE * spreads.max():
        return 0.0
    here, there = (_quantiles(part, direction) for part in (whole, elsewhere))
    seen = np.isfinite(here) & np.isfinite(there)
    if seen.sum() < len(_LEVELS) // 2 or not np.ptp(there[seen]) > 0:
        return 0.0
    here, there = here[seen], there[seen]

    def binned(part: ComponentSet, edges: Floats) -> Floats:
        return np.diff(part.cdf(direction, edges), prepend=0, append=1).clip(1e-12)

    target = binned(elsewhere, there)
    line = np.polynomial.Polynomial.fit(there, here, 1, w=np.sqrt(target[1:] + target[:-1]))
    shares = np.linspace(0, 1, 101)[:, None]
    mixed = shares * binned(one, there) + (1 - shares) * binned(other, there)
    misfits = special.rel_entr(target, mixed).sum(axis=1)
    shift = abs(shares[misfits.argmin(), 0] - one.share / whole.share)
    edges = line(there) if may_move or shift < _LARGE_SHIFT else there
    moved = special.rel_entr(target, binned(whole, edges)).sum()
    gain = moved - misfits.min()
    evidence = 2 * gain / (1 / whole.cells + 1 / elsewhere.cells)
    clear = shift >= _LEAST_SHIFT and misfits.min() < _LEFT_OVER * moved
    return float(evidence) if clear and gain > _LEAST_GAIN and evidence > _CLEAR_GAIN else 0.0


def _quantiles(part: ComponentSet, direction: Floats) -> Floats:
    """Return the quantiles at `_LEVELS` in a direction. Those beyond the limits are NaN."""
    centre, spread = part.along(direction)
    places = (centre + spread * _NODES).clip(*part.mixture.limits)
    return np.asarray(np.interp(_LEVELS, part.cdf(direction, places), places, np.nan, np.nan))
