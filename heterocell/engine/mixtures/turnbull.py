"""Turnbull's estimate of a distribution. With right censoring alone it is Kaplan and Meier's."""

from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.observations import Observations

_TOLERANCE = 1e-9
# Rounds of the iteration are limited by the rows that they pass over in all.
_WORK, _FEWEST_ROUNDS, _MOST_ROUNDS = 20_000_000, 30, 2000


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
    shares = _Ranks(places, rows.cells, len(starts)).most_likely()
    bottoms = np.append(lower, closes[closes < upper.max()])[source[innermost]]
    held = shares > 1e-12
    return Steps(bottoms[held], ends[held], shares[held])


class _Ranks:
    """Rows as runs of ranges: a cell lies in one run, and could only be seen within another."""

    def __init__(self, places: tuple[Ints, ...], cells: Floats, size: int) -> None:
        first, stop, entry, exit_ = places
        self._size = size
        single, is_open = stop - first == 1, (stop == size) & (stop - first > 1)
        self._known = np.bincount(first[single], cells[single], size)
        # A right-censored cell leaves the cells at risk, and a late entry joins them.
        self._others = self._later(first[is_open], cells[is_open]) - self._later(entry, cells)
        self._spread = self._distinct(first, stop, cells * (~single & ~is_open))
        self._cut_off = self._distinct(entry, exit_, cells * (exit_ < size))

    def _later(self, places: Ints, cells: Floats) -> Floats:
        """For each range, the cells whose place is after it."""
        return np.bincount(places, cells, self._size + 1)[::-1].cumsum()[::-1][1:]

    def _distinct(self, first: Ints, stop: Ints, cells: Floats) -> tuple[Ints, Ints, Floats]:
        keys, place = np.unique((first * (self._size + 1) + stop)[cells > 0], return_inverse=True)
        counts = np.bincount(place, cells[cells > 0]).astype(float)
        return *np.divmod(keys, self._size + 1), counts

    def _step(self, shares: Floats) -> Floats:
        """The product-limit estimate from the events that these shares lead one to expect."""
        beyond = np.append(shares[::-1].cumsum()[::-1], 0)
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

    def most_likely(self) -> Floats:
        shares = self._step(np.full(self._size, 1 / self._size))
        uncertain = len(self._spread[0]) + len(self._cut_off[0])
        rounds = np.clip(_WORK // (uncertain + self._size), _FEWEST_ROUNDS, _MOST_ROUNDS)
        for _ in range(rounds if uncertain else 0):
            once = self._step(shares)
            twice = self._step(once)
            if np.abs(twice - once).sum() < _TOLERANCE:
                return twice
            shares = self._step(_extrapolated(shares, once, twice))
        return shares


def _extrapolated(start: Floats, once: Floats, twice: Floats) -> Floats:
    """Varadhan and Roland's squared step. No share falls so far that it cannot recover."""
    change, bend = once - start, twice - 2 * once + start
    length = np.clip(np.sqrt(float(change @ change) / max(float(bend @ bend), 1e-300)), 1, 1000)
    leap = np.maximum(start + 2 * length * change + length**2 * bend, twice / 10)
    return np.asarray(leap / leap.sum())
