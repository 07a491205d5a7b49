"""Turnbull's estimate of a distribution. With right censoring alone it is Kaplan and Meier's."""

from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.observations import Observations

# By how much the Kuhn-Tucker conditions may be missed: the aim, and the most that still counts.
_TOLERANCE = 1e-9
_ACCEPTED = 1e-6
# Rounds of the iteration are limited by the rows that they pass over in all.
_WORK, _FEWEST_ROUNDS, _MOST_ROUNDS = 200_000_000, 200, 3000
# A step changes the cumulative hazard by at most this much, and is halved at most so often.
_LONGEST_STEP = 5
_HALVINGS = 12
# Runs of ranges: the first range of each, the one after its last, and its number of cells.
_Runs = tuple[Ints, Ints, Floats]


class Steps(NamedTuple):
    """The ranges that hold the cells, in rising order. Where in a range they lie is not known.

    An exact value has equal bounds. The last upper bound is infinite if the longest
    observation is censored. With truncation, shares are of the cells within the widest window.
    """

    lower: Floats
    upper: Floats
    shares: Floats

    def cdf(self, x: Floats) -> Floats:
        """The share up to x. A range's share is spread evenly; an open one's is at its top."""
        before = np.append(0, self.shares.cumsum())
        place = np.searchsorted(self.upper, x, "right")
        lower, upper = (np.append(bound, np.inf)[place] for bound in self[:2])
        with np.errstate(divide="ignore", invalid="ignore"):
            part = np.nan_to_num((x - lower) / (upper - lower)).clip(0, 1)
        return np.asarray(before[place] + part * np.append(self.shares, 0)[place])


def turnbull(rows: Observations) -> Steps:
    return checked_turnbull(rows)[0]


def checked_turnbull(rows: Observations) -> tuple[Steps, bool]:
    """Give the estimate, and whether it has reached the maximum of the likelihood."""
    rows = rows[rows.cells > 0]
    lower, upper = rows.bounds()
    # Ranges that only touch, or overlap by a rounding error, have no value in common.
    slack = 1e-9 * np.nan_to_num(upper - lower, posinf=0)
    start = np.where(lower < upper, np.nextafter(lower + slack, np.inf), lower)
    opens, closes = rows.window or (np.full(1, -np.inf), np.full(1, np.inf))
    # After Frydman: the end of a window bounds a range too.
    starts = np.append(start, np.nextafter(closes[closes < upper.max()], np.inf))
    ends = np.unique(np.append(upper, opens[opens > start.min()]))
    starts, source = np.unique(starts, return_index=True)
    own_end = np.searchsorted(ends, starts)
    innermost = np.append(np.diff(own_end) > 0, True)
    starts, ends = starts[innermost], ends[own_end[innermost]]
    first = np.searchsorted(starts, start)
    entry = np.minimum(np.searchsorted(starts, opens, "right"), first)
    stop, exit_ = (np.searchsorted(ends, bound, "right") for bound in (upper, closes))
    places = np.broadcast_arrays(first, stop, entry, exit_)
    shares, converged = _most_likely(np.array(places), rows.cells, len(starts))
    bottoms = np.append(lower, closes[closes < upper.max()])[source[innermost]]
    held = shares > 1e-12
    return Steps(bottoms[held], ends[held], shares[held]), converged


def _most_likely(places: Ints, cells: Floats, size: int) -> tuple[Floats, bool]:
    """Find the shares. `places` is (4, rows): the ends of each run, then of its window."""
    if not places[2].any() and (places[3] == size).all():
        return _Ranks(tuple(places), cells, size).most_likely()
    # With truncation, the likelihood may be greatest with no cells at all past some range. The
    # iteration would only creep towards that, so those ranges and their rows are left out.
    top = _ranges_in_use(places, size)
    seen = places[2] < top
    places = np.minimum(places[:, seen], top)
    bottom = top - _ranges_in_use(top - places[[1, 0, 3, 2]], top)
    inside = places[3] > bottom
    places = np.maximum(places[:, inside] - bottom, 0)
    shares = np.zeros(size)
    ranks = _Ranks(tuple(places), cells[seen][inside], top - bottom)
    shares[bottom:top], converged = ranks.most_likely()
    return shares, converged


def _ranges_in_use(places: Ints, size: int) -> int:
    """Count the ranges up to the first that no cell is known to have been watched through."""
    first, stop, entry, exit_ = places
    # Where windows close, a cell that only may lie further on is reason enough to go on.
    last = first if (exit_ == size).all() else stop - 1
    watched = _covering(entry, last, size)
    ending = _covering(first[stop < size], stop[stop < size], size)
    return int(np.argmax(np.append(((watched == 0) & (ending > 0))[:-1], True))) + 1


def _covering(first: Ints, stop: Ints, size: int, weights: Floats | None = None) -> Floats:
    """Count for each range the runs that hold it, or sum their weights."""
    changes = np.bincount(first, weights, size + 1) - np.bincount(stop, weights, size + 1)
    return changes.cumsum(dtype=float)[:size]


class _Ranks:
    """Rows as runs of ranges: a cell lies in one run, and could only be seen within another."""

    def __init__(self, places: tuple[Ints, ...], cells: Floats, size: int) -> None:
        first, stop, entry, exit_ = places
        self._size = size
        self._places = places
        self._cells = cells
        single, is_open = stop - first == 1, (stop == size) & (stop - first > 1)
        self._known = np.bincount(first[single], cells[single], size)
        # A right-censored cell leaves the cells at risk, and a late entry joins them.
        self._others = self._later(first[is_open], cells[is_open]) - self._later(entry, cells)
        self._spread = self._distinct(first, stop, cells * (~single & ~is_open))
        self._cut_off = self._distinct(entry, exit_, cells * (exit_ < size))

    def _later(self, places: Ints, cells: Floats) -> Floats:
        """For each range, the cells whose place is after it."""
        return np.bincount(places, cells, self._size + 1)[::-1].cumsum()[::-1][1:]

    def _distinct(self, first: Ints, stop: Ints, cells: Floats) -> _Runs:
        keys, place = np.unique((first * (self._size + 1) + stop)[cells > 0], return_inverse=True)
        counts = np.bincount(place, cells[cells > 0]).astype(float)
        return *np.divmod(keys, self._size + 1), counts

    def _step(self, shares: Floats) -> Floats:
        """The product-limit estimate from the events that these shares lead one to expect."""
        beyond = _beyond(shares)
        first, stop, cells = self._spread
        rates = cells / np.maximum(beyond[first] - beyond[stop], 1e-300)
        events = self._known + shares * (self._later(stop, rates) - self._later(first, rates)).clip(
            0
        )
        entry, exit_, cells = self._cut_off
        unseen = cells * beyond[exit_] / np.maximum(beyond[entry] - beyond[exit_], 1e-300)
        at_risk = events[::-1].cumsum()[::-1] + self._others
        at_risk += self._later(exit_, unseen) - self._later(entry, unseen)
        hazards = np.minimum(events / np.maximum(at_risk, 1e-9), 1)
        hazards[-1] = 1
        return np.asarray(hazards * np.append(1, np.cumprod(1 - hazards[:-1])))

    def most_likely(self) -> tuple[Floats, bool]:
        """Alternate EM steps with convex minorant steps, as Wellner and Zhan (1997) do."""
        shares = self._step(np.full(self._size, 1 / self._size))
        uncertain = len(self._spread[0]) + len(self._cut_off[0])
        if not uncertain:
            return shares, True
        first, stop, entry, exit_ = self._places
        likelihood = _Likelihood(
            self._distinct(first, stop, self._cells), self._distinct(entry, exit_, self._cells)
        )
        rounds = np.clip(_WORK // (uncertain + self._size), _FEWEST_ROUNDS, _MOST_ROUNDS)
        for _ in range(rounds):
            if likelihood.shortfall(shares) < _TOLERANCE:
                break
            shares = likelihood.minorant_step(shares)
            once = self._step(shares)
            twice = self._step(once)
            leap = self._step(_extrapolated(shares, once, twice))
            shares = leap if likelihood.is_no_worse(leap, twice) else twice
        return shares, likelihood.shortfall(shares) < _ACCEPTED


class _Likelihood:
    """The product of the shares of the rows' runs, over the product of those of their windows."""

    def __init__(self, runs: _Runs, windows: _Runs) -> None:
        self._runs = runs
        self._windows = windows

    def _held(self, shares: Floats) -> tuple[Floats, Floats]:
        """Give the share in each run, and the share in each window."""
        beyond = _beyond(shares)
        runs, windows = (beyond[a] - beyond[b] for a, b, _ in (self._runs, self._windows))
        return runs, windows

    def shortfall(self, shares: Floats) -> float:
        """Measure how far the Kuhn-Tucker conditions are missed. At the maximum this is 0.

        It is the most by which the cells that a range draws exceed those that its share leads one
        to expect, as a fraction of them.
        """
        drawn, expected = (
            _covering(first, stop, len(shares), cells / np.maximum(held, 1e-100))
            for (first, stop, cells), held in zip(
                (self._runs, self._windows), self._held(shares), strict=True
            )
        )
        return float((drawn / np.maximum(expected, 1e-100)).max() - 1)

    def is_no_worse(self, new: Floats, old: Floats) -> bool:
        """Tell whether the new shares are at least as likely as the old, but for rounding."""
        runs, windows = self._held(new)
        old_runs, old_windows = self._held(old)
        if min(runs.min(), old_runs.min()) <= 0:
            return False
        gain = self._runs[2] @ np.log(runs / old_runs)
        gain -= self._windows[2] @ np.log(windows / old_windows)
        return bool(gain >= -1e-15 * self._runs[2].sum())

    def minorant_step(self, shares: Floats) -> Floats:
        """Take a diagonal Newton step on the cumulative hazard, which is kept from falling.

        Unlike EM, it can empty a range at once, and fill an empty one.
        """
        from scipy.optimize import isotonic_regression

        beyond = _beyond(shares)
        # Past the last range that holds cells, the cumulative hazard is infinite.
        reach = int(np.count_nonzero(beyond))
        runs, windows = self._held(shares)
        if reach < 2 or runs.min() <= 0:
            return shares
        slope = np.zeros(len(beyond))
        curvature = np.zeros(len(beyond))
        for sign, (first, stop, cells), held in (
            (1, self._runs, runs),
            (-1, self._windows, windows),
        ):
            odds = beyond[stop] / held
            slope += sign * np.bincount(stop, cells * odds, len(beyond))
            slope -= sign * np.bincount(first, cells * (1 + odds), len(beyond))
            if sign > 0:
                for end in (first, stop):
                    curvature += np.bincount(end, cells * odds * (1 + odds), len(beyond))
        weights = np.maximum(curvature[1:reach], 1e-12)
        hazard = -np.log(beyond[1:reach] / beyond[0])
        target = isotonic_regression(hazard + slope[1:reach] / weights, weights=weights).x.clip(0)
        length = min(1, _LONGEST_STEP / max(np.abs(target - hazard).max(), 1e-300))
        for _ in range(_HALVINGS):
            survival = np.exp(-np.append(0, hazard + length * (target - hazard)))
            trial = np.zeros(len(shares))
            trial[:reach] = -np.diff(survival, append=0).clip(max=0)
            if self.is_no_worse(trial, shares):
                return trial
            length /= 2
        return shares


def _beyond(shares: Floats) -> Floats:
    """Sum the shares from each range on, with a 0 for past the last."""
    return np.append(shares[::-1].cumsum()[::-1], 0)


def _extrapolated(start: Floats, once: Floats, twice: Floats) -> Floats:
    """Varadhan and Roland's squared step. No share falls so far that it cannot recover."""
    change, bend = once - start, twice - 2 * once + start
    length = np.clip(np.sqrt(float(change @ change) / max(float(bend @ bend), 1e-300)), 1, 1000)
    leap = np.maximum(start + 2 * length * change + length**2 * bend, twice / 10)
    return np.asarray(leap / leap.sum())
