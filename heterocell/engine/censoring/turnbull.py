"""The nonparametric estimate of a distribution from censored and truncated values.

The method is that of Turnbull (1976, JRSS B 38:290). With right censoring alone, its result is the
Kaplan-Meier estimate.
"""

from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.observations import Observations

# By how much the Kuhn-Tucker conditions may be missed: to stop, and to count as converged.
_TOLERANCE = 1e-9
_ACCEPTED = 1e-6
# Rounds of the iteration are limited by the rows that they pass over in all.
_WORK = 200_000_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 200, 3000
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
        """Return the share up to x. A range's share is spread evenly, or is at its top if open."""
        before = np.append(0, self.shares.cumsum())
        place = np.searchsorted(self.upper, x, "right")
        lower, upper = (np.append(bound, np.inf)[place] for bound in self[:2])
        with np.errstate(divide="ignore", invalid="ignore"):
            part = np.nan_to_num((x - lower) / (upper - lower)).clip(0, 1)
        return np.asarray(before[place] + part * np.append(self.shares, 0)[place])


def turnbull(rows: Observations) -> Steps:
    """Return the nonparametric maximum likelihood estimate of the rows' distribution."""
    return checked_turnbull(rows)[0]


def checked_turnbull(rows: Observations) -> tuple[Steps, bool]:
    """Give the estimate, and whether it has reached the maximum of the likelihood."""
    rows = rows[rows.cells > 0]
    lower, upper = rows.bounds()
    # Ranges that only touch, or overlap by a rounding error, have no value in common.
    slack = 1e-9 * np.nan_to_num(upper - lower, posinf=0)
    start = np.where(lower < upper, np.nextafter(lower + slack, np.inf), lower)
    opens, closes = rows.window or (np.full(1, -np.inf), np.full(1, np.inf))
    # After Frydman (1994, JRSS B 56:71): the end of a window bounds a range too.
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
    shares, converged = _maximise(np.array(places), rows.cells, len(starts))
    bottoms = np.append(lower, closes[closes < upper.max()])[source[innermost]]
    held = shares > 1e-12
    return Steps(bottoms[held], ends[held], shares[held]), converged


def _maximise(places: Ints, cells: Floats, size: int) -> tuple[Floats, bool]:
    """Find the shares. `places` is (4, rows): the ends of each run, then of its window."""
    if not places[2].any() and (places[3] == size).all():
        return _SelfConsistency(tuple(places), cells, size).maximise()
    # With truncation, the likelihood may be greatest with no cells at all past some range. The
    # iteration would only creep towards that, so those ranges and their rows are left out.
    top = _ranges_in_use(places, size)
    entered = places[2] < top
    places = np.minimum(places[:, entered], top)
    bottom = top - _ranges_in_use(top - places[[1, 0, 3, 2]], top)
    inside = places[3] > bottom
    places = np.maximum(places[:, inside] - bottom, 0)
    shares = np.zeros(size)
    problem = _SelfConsistency(tuple(places), cells[entered][inside], top - bottom)
    shares[bottom:top], converged = problem.maximise()
    return shares, converged


def _ranges_in_use(places: Ints, size: int) -> int:
    """Count the ranges up to the first that no cell is known to have survived."""
    first, stop, entry, exit_ = places
    # Where windows close, a cell that only may lie further on is reason enough to go on.
    last = first if (exit_ == size).all() else stop - 1
    at_risk = _covering(entry, last, size)
    ending = _covering(first[stop < size], stop[stop < size], size)
    return int(np.argmax(np.append(((at_risk == 0) & (ending > 0))[:-1], True))) + 1


def _covering(first: Ints, stop: Ints, size: int, weights: Floats | None = None) -> Floats:
    """Count for each range the runs that hold it, or sum their weights."""
    changes = np.bincount(first, weights, size + 1) - np.bincount(stop, weights, size + 1)
    return changes.cumsum(dtype=float)[:size]


class _SelfConsistency:
    """Turnbull's EM iteration. A cell lies in one run of ranges, and its window in another."""

    def __init__(self, places: tuple[Ints, ...], cells: Floats, size: int) -> None:
        first, stop, entry, exit_ = places
        self._size = size
        self._places = places
        self._cells = cells
        single = stop - first == 1
        is_open = (stop == size) & (stop - first > 1)
        self._known = np.bincount(first[single], cells[single], size)
        # A right-censored cell leaves the cells at risk, and a late entry joins them.
        self._others = self._later(first[is_open], cells[is_open]) - self._later(entry, cells)
        self._ambiguous = self._distinct(first, stop, cells * (~single & ~is_open))
        self._cut_off = self._distinct(entry, exit_, cells * (exit_ < size))

    def _later(self, places: Ints, cells: Floats) -> Floats:
        """Return for each range the number of cells whose place is after it."""
        return np.bincount(places, cells, self._size + 1)[::-1].cumsum()[::-1][1:]

    def _distinct(self, first: Ints, stop: Ints, cells: Floats) -> _Runs:
        keys, place = np.unique((first * (self._size + 1) + stop)[cells > 0], return_inverse=True)
        counts = np.bincount(place, cells[cells > 0]).astype(float)
        return *np.divmod(keys, self._size + 1), counts

    def _em_step(self, shares: Floats) -> Floats:
        """Return the product-limit estimate from the events that these shares predict."""
        beyond = _survival(shares)
        first, stop, cells = self._ambiguous
        rates = cells / np.maximum(beyond[first] - beyond[stop], 1e-300)
        expected = (self._later(stop, rates) - self._later(first, rates)).clip(0)
        events = self._known + shares * expected
        entry, exit_, cells = self._cut_off
        unseen = cells * beyond[exit_] / np.maximum(beyond[entry] - beyond[exit_], 1e-300)
        at_risk = events[::-1].cumsum()[::-1] + self._others
        at_risk += self._later(exit_, unseen) - self._later(entry, unseen)
        hazards = np.minimum(events / np.maximum(at_risk, 1e-9), 1)
        hazards[-1] = 1
        return np.asarray(hazards * np.append(1, np.cumprod(1 - hazards[:-1])))

    def maximise(self) -> tuple[Floats, bool]:
        """Alternate EM steps with convex minorant steps, as Wellner and Zhan (1997) do."""
        shares = self._em_step(np.full(self._size, 1 / self._size))
        uncertain = len(self._ambiguous[0]) + len(self._cut_off[0])
        if not uncertain:
            return shares, True
        first, stop, entry, exit_ = self._places
        runs = self._distinct(first, stop, self._cells)
        likelihood = _TurnbullLikelihood(runs, self._distinct(entry, exit_, self._cells))
        rounds = np.clip(_WORK // (uncertain + self._size), _FEWEST_ROUNDS, _MOST_ROUNDS)
        for _ in range(rounds):
            if likelihood.kkt_violation(shares) < _TOLERANCE:
                break
            shares = likelihood.minorant_step(shares)
            once = self._em_step(shares)
            twice = self._em_step(once)
            accelerated = self._em_step(_squarem(shares, once, twice))
            shares = accelerated if likelihood.is_no_worse(accelerated, twice) else twice
        return shares, likelihood.kkt_violation(shares) < _ACCEPTED


class _TurnbullLikelihood:
    """The product of the shares of the rows' runs, over the product of those of their windows."""

    def __init__(self, runs: _Runs, windows: _Runs) -> None:
        self._runs = runs
        self._windows = windows

    def _probabilities(self, shares: Floats) -> tuple[Floats, Floats]:
        """Give the share in each run, and the share in each window."""
        beyond = _survival(shares)
        runs, windows = (beyond[a] - beyond[b] for a, b, _ in (self._runs, self._windows))
        return runs, windows

    def kkt_violation(self, shares: Floats) -> float:
        """Measure how far the Kuhn-Tucker conditions are missed. At the maximum this is 0.

        It is the most by which the cells that a range draws exceed those that its share leads one
        to expect, as a fraction of them.
        """
        terms = zip((self._runs, self._windows), self._probabilities(shares), strict=True)
        drawn, expected = (
            _covering(first, stop, len(shares), cells / np.maximum(held, 1e-100))
            for (first, stop, cells), held in terms
        )
        return float((drawn / np.maximum(expected, 1e-100)).max() - 1)

    def is_no_worse(self, new: Floats, old: Floats) -> bool:
        """Tell whether the new shares are at least as likely as the old, but for rounding."""
        runs, windows = self._probabilities(new)
        old_runs, old_windows = self._probabilities(old)
        if min(runs.min(), old_runs.min()) <= 0:
            return False
        gain = self._runs[2] @ np.log(runs / old_runs)
        gain -= self._windows[2] @ np.log(windows / old_windows)
        return bool(gain >= -1e-15 * self._runs[2].sum())

    def minorant_step(self, shares: Floats) -> Floats:
        """Take a diagonal Newton step on the cumulative hazard, which is kept from falling.

        Unlike EM, it can empty a range at once, and fill an empty one.
        """
        # Imported here, because scipy.optimize is slow to load and few estimates get this far.
        from scipy.optimize import isotonic_regression

        beyond = _survival(shares)
        # Past the last range that holds cells, the cumulative hazard is infinite.
        reach = int(np.count_nonzero(beyond))
        runs, windows = self._probabilities(shares)
        if reach < 2 or runs.min() <= 0:
            return shares
        gradient = np.zeros(len(beyond))
        curvature = np.zeros(len(beyond))
        terms = (1, self._runs, runs), (-1, self._windows, windows)
        for sign, (first, stop, cells), held in terms:
            odds = beyond[stop] / held
            gradient += sign * np.bincount(stop, cells * odds, len(beyond))
            gradient -= sign * np.bincount(first, cells * (1 + odds), len(beyond))
            if sign > 0:
                for end in (first, stop):
                    curvature += np.bincount(end, cells * odds * (1 + odds), len(beyond))
        weights = np.maximum(curvature[1:reach], 1e-12)
        hazard = -np.log(beyond[1:reach] / beyond[0])
        newton = hazard + gradient[1:reach] / weights
        target = isotonic_regression(newton, weights=weights).x.clip(0)
        length = min(1, _LONGEST_STEP / max(np.abs(target - hazard).max(), 1e-300))
        for _ in range(_HALVINGS):
            survival = np.exp(-np.append(0, hazard + length * (target - hazard)))
            trial = np.zeros(len(shares))
            trial[:reach] = -np.diff(survival, append=0).clip(max=0)
            if self.is_no_worse(trial, shares):
                return trial
            length /= 2
        return shares


def _survival(shares: Floats) -> Floats:
    """Sum the shares from each range on, with a 0 for past the last."""
    return np.append(shares[::-1].cumsum()[::-1], 0)


def _squarem(start: Floats, once: Floats, twice: Floats) -> Floats:
    """Return the SQUAREM extrapolation of two EM steps (Varadhan and Roland 2008).

    No share falls so far that it cannot recover.
    """
    change = once - start
    curvature = twice - 2 * once + start
    ratio = float(change @ change) / max(float(curvature @ curvature), 1e-300)
    length = np.clip(np.sqrt(ratio), 1, 1000)
    accelerated = np.maximum(start + 2 * length * change + length**2 * curvature, twice / 10)
    return np.asarray(accelerated / accelerated.sum())
