"""Distinct rows with their counts, in an order that does not depend on the dataset's."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.observations import STOPPED, Observations
from heterocell.engine.distributions.family import DataRange
from heterocell.engine.mixtures.modelling.subsample import subsample_counts
from heterocell.schemas.observations import CensorType

# The copy that is searched has this many bins in all, within these limits for each run.
_BINS = 1024
_FEWEST_BINS, _MOST_BINS = 48, 384
# The copy on which optima are compared has this many times as many.
_FINER = 6
# With more groups than this it is a subsample: of this many cells, and some of each condition.
_MOST_GROUPS = 2000
_SUBSAMPLE, _FEWEST_SAMPLED = 1500, 200
# The range of the data is estimated from about this many rows.
_AXIS_ROWS = 20_000
# Rows with up to this many windows of truncation between them are binned window by window.
_MOST_WINDOWS = 16
# An interval is narrow if every tenth of its run's cells spans this many of its widths.
_NARROW = 10


@dataclass(frozen=True)
class CellCounts:
    """Rows with the group of each. `collapsed` sorts them by group, kind and value."""

    group: Ints
    rows: Observations

    @classmethod
    def collapsed(cls, group: Ints, rows: Observations) -> Self:
        """Return the distinct rows in order, each with the number of its cells."""
        if rows.count is not None and not rows.count.all():
            group, rows = group[rows.count > 0], rows[rows.count > 0]
        if rows.window is not None and len(group) and all(map(_is_constant, rows.window)):
            bare = cls.collapsed(group, replace(rows, window=None))
            low, high = (np.broadcast_to(end[0], len(bare)) for end in rows.window)
            return cls(bare.group, replace(bare.rows, window=(low, high)))
        keys: list[np.ndarray]
        if rows.count is None and rows.window is None and not (group.any() or rows.kind.any()):
            values = np.sort(rows.lower)
            rows = Observations(values, values, rows.kind)
            keys = [values]
        else:
            order = sorting(group, rows)
            group, rows = group[order], rows[order]
            keys = [group, rows.kind, rows.lower, rows.upper, *(rows.window or ())]
        new = _changes(keys)
        if new.all():
            return cls(group, replace(rows, count=rows.cells))
        starts = np.flatnonzero(new)
        return cls(group[starts], replace(rows[starts], count=np.add.reduceat(rows.cells, starts)))

    def __len__(self) -> int:
        return len(self.group)

    def __getitem__(self, rows: Ints | Bools | slice) -> "CellCounts":
        return CellCounts(self.group[rows], self.rows[rows])

    @cached_property
    def runs(self) -> Ints:
        """Return where each run of one group and kind starts, and then where the last ends."""
        return np.append(np.flatnonzero(_changes([self.group, self.rows.kind])), len(self))

    def per_group(self, groups: int) -> Floats:
        """Return the number of cells in each group, for at least `groups` of them."""
        starts = self.runs[:-1]
        cells = np.add.reduceat(self.rows.cells, starts)
        return np.bincount(self.group[starts], cells, groups).astype(float)

    def midpoints(self, logarithm: bool) -> Floats:
        """Return the midpoint of each row's range, or its logarithm (NaN if it has none)."""
        lower, upper = self.rows.lower, self.rows.upper
        if not logarithm:
            return lower if upper is lower else (lower + upper) / 2
        return np.log(np.where(upper > 0, (np.maximum(lower, 0) + upper) / 2, np.nan))

    def axis(self, logarithm: bool) -> DataRange:
        """Return the range of the values, or of their logarithms, and their finest spread."""
        extremes = [self.rows.upper.argmin(), self.rows.upper.argmax()]
        some = self[np.append(np.arange(0, len(self), 1 + len(self) // _AXIS_ROWS), extremes)]
        values = some.midpoints(logarithm)
        unit = some.rows.upper.clip(1e-300) if logarithm else 1
        widths = (some.rows.upper - some.rows.lower) / unit
        widths = widths[(some.rows.censor_type == CensorType.INTERVAL) & np.isfinite(values)]
        values = np.unique(values[np.isfinite(values)])
        if len(values) < 2:
            centre = values[0] if len(values) else 0.0
            reach = widths.max() if len(widths) else 1.0 if logarithm else abs(centre) or 1.0
            values = np.array([centre - reach, centre + reach])
        # No subpopulation is much tighter than the tightest few values.
        few = min(max(2, min(8, len(values) // 20), len(values) // 1000), len(values) - 1)
        tightest = min((values[few:] - values[:-few]).min(), widths.min(initial=np.inf))
        span = values[-1] - values[0]
        return DataRange(values[0], values[-1], max(tightest / 10, 1e-10 * span))

    def windows(self) -> "CellCounts | None":
        """Return the windows of truncation as rows, each with the count of the cells it admits."""
        if self.rows.window is None:
            return None
        starts = np.flatnonzero(_changes([self.group, *self.rows.window]))
        low, high = (end[starts] for end in self.rows.window)
        count = np.add.reduceat(self.rows.cells, starts)
        bounded = np.isfinite(low) | np.isfinite(high)
        if not bounded.any():
            return None
        rows = replace(Observations.between(low, high), count=count)
        return CellCounts.collapsed(self.group[starts][bounded], rows[bounded])

    def at_midpoints(self, positive: bool) -> tuple["CellCounts", Floats]:
        """Return the rows with narrow intervals as exact values, and the log widths of those rows.

        Such an interval's probability is close to its width times the density at its middle, which
        is several times as quick to compute. A `positive` family is too steep for that near 0.
        """
        rows, starts, lengths = self.rows, self.runs[:-1], np.diff(self.runs)
        widths = rows.upper - rows.lower
        below = rows.cells.cumsum()
        before = below[starts] - rows.cells[starts]
        ranks = np.linspace(before, below[starts + lengths - 1], 21)
        values = rows.lower[np.searchsorted(below, ranks).clip(starts, starts + lengths - 1)]
        tightest = (values[2:] - values[:-2]).min(axis=0)
        narrow = _NARROW * widths < np.repeat(tightest, lengths)
        narrow &= (rows.kind == CensorType.INTERVAL) & (
            (_NARROW * widths < rows.lower) | (not positive)
        )
        # Rows of two kinds that alternate would each cost a segment.
        if not narrow.any() or _changes([narrow]).sum() > 4 * len(starts):
            return self, np.zeros(len(self))
        lower = np.where(narrow, rows.lower + widths / 2, rows.lower)
        upper = np.where(narrow, lower, rows.upper)
        kind = np.where(narrow, np.int8(CensorType.EXACT), rows.kind)
        exact = replace(rows, lower=lower, upper=upper, kind=kind)
        return CellCounts(self.group, exact), np.log(np.where(narrow, widths, 1))

    def thinned(
        self, condition: Ints, covariates: Collection[Floats] = (), sampled: int = _SUBSAMPLE
    ) -> "CellCounts":
        """Return a small copy with nearly the same likelihood, which keeps the rare cells.

        `condition` and each covariate are by group. A subsample has about `sampled` rows.
        """
        if self.can_be_binned(condition):
            return self.binned(self._search_bins())
        count = self.rows.cells.copy()
        total = count.sum()
        starts = np.flatnonzero(_changes([condition[self.group]]))
        for own in map(slice, starts, [*starts[1:], len(self)]):
            wanted = max(sampled * count[own].sum() / total, _FEWEST_SAMPLED)
            if own.stop - own.start > 2 * wanted:
                group = self.group[own]
                trends = [each[group] for each in covariates]
                # Groups are in the order of their levels, which may shift the trend too.
                if not any((each[1:] >= each[:-1]).all() for each in trends):
                    trends.append(group.astype(float))
                count[own] = subsample_counts(self.rows[own], trends, wanted)
        if count.all():
            return self
        return CellCounts(self.group, replace(self.rows, count=count))[count > 0]

    def finely_binned(self, condition: Ints) -> "CellCounts":
        """Return a copy with finer bins than `thinned`, or all rows if they cannot be binned."""
        return self.binned(_FINER * self._search_bins()) if self.can_be_binned(condition) else self

    def _search_bins(self) -> int:
        assert self._window_runs is not None
        return int(np.clip(_BINS // (len(self._window_runs[1]) - 1), _FEWEST_BINS, _MOST_BINS))

    def can_be_binned(self, condition: Ints) -> bool:
        """Return whether the runs are few enough to be binned. `condition` is by group."""
        most = _MOST_GROUPS + 4 * int(condition[-1])
        return self._window_runs is not None and len(self._window_runs[1]) <= most

    @cached_property
    def _window_runs(self) -> tuple[Ints | None, Ints] | None:
        """Return an order of the rows (None: as they are), and where each window's runs start.

        The last start is the number of rows. None if the rows have too many windows.
        """
        rows = self.rows
        if rows.window is None:
            return None, self.runs
        keys: list[np.ndarray] = [self.group, rows.kind]
        if (ranged := rows.kind == CensorType.INTERVAL).any():
            # A censored row reaches to the end of its window, unlike its rounded neighbours.
            keys.append(ranged & (rows.upper == rows.window[1]))
        starts = np.flatnonzero(_changes([*keys, *rows.window]))
        if len(starts) < 2 * len(self.runs):
            return None, np.append(starts, len(self))
        codes = _window_codes(rows.window)
        if codes is None:
            return None
        keys.append(codes)
        order = np.lexsort(keys[::-1])
        return order, np.append(np.flatnonzero(_changes([key[order] for key in keys])), len(self))

    def binned(self, bins: int) -> "CellCounts":
        """Return a copy in which two rows with a bin's mean and spread replace its rows.

        Each run gets about `bins` bins, which are finer in the tails.
        """
        assert self._window_runs is not None
        order, runs = self._window_runs
        lengths = np.diff(runs)
        if lengths.max() <= 3 * bins:
            return self
        cells = self if order is None else self[order]
        rows = cells.rows
        ranks = (1 - np.cos(np.linspace(0, np.pi, 2 * bins // 3, endpoint=False))) / 2
        parts = []
        for start, length in zip(runs, lengths, strict=False):
            edges = np.arange(length) if length <= 3 * bins else (ranks * length).astype(np.int64)
            values = rows.lower[start : start + length]
            grid = np.linspace(values[0], values[-1], bins // 3, endpoint=False)
            parts.append(start + np.union1d(edges, np.searchsorted(values, grid)))
        starts = np.concatenate(parts)
        sizes = np.diff(starts, append=len(self))
        count = np.add.reduceat(rows.cells, starts)
        centre = np.add.reduceat(rows.cells * rows.lower, starts) / count
        squares = np.repeat(centre, sizes)
        squares -= rows.lower
        squares *= squares
        squares *= rows.cells
        spread = np.sqrt(np.add.reduceat(squares, starts) / count)
        spread = np.minimum(spread, np.maximum(centre - rows.lower[starts], 0))
        width = np.zeros(len(starts))
        if rows.upper is not rows.lower:
            width = np.add.reduceat(rows.cells * (rows.upper - rows.lower), starts) / count
        copies = np.minimum(sizes, 2)
        source = np.repeat(np.arange(len(starts)), copies)
        lower = centre[source] + np.where(_changes([source]), -1, 1) * spread[source]
        first = cells[starts[source]]
        upper = lower + width[source]
        if window := first.rows.window:
            last = rows.lower[starts + sizes - 1][source]
            lower = np.minimum(lower, last)
            reaching = (first.rows.kind == CensorType.INTERVAL) & (first.rows.upper == window[1])
            upper = np.where(reaching, window[1], np.minimum(lower + width[source], window[1]))
        binned = Observations(lower, upper, first.rows.kind, (count / copies)[source], window)
        if order is None:
            return CellCounts(first.group, binned)
        return CellCounts.collapsed(first.group, binned)


def sorting(group: Ints, rows: Observations) -> Ints:
    """Return the order of the rows by group, kind, lower bound, upper bound and window."""
    run = group * (2 * STOPPED) + rows.kind
    run = run.astype(np.min_scalar_type(run.max()))
    order = np.argsort(rows.lower)
    order = order[np.argsort(run[order], kind="stable")]
    minor = [*(rows.window or ()), *([] if rows.upper is rows.lower else [rows.upper])]
    if not minor:
        return order
    # Only the rows that tie so far are sorted by the other keys, which is slow.
    new = _changes([run[order], rows.lower[order]])
    tied = np.flatnonzero(~new | np.append(~new[1:], False))
    keys = [key[order[tied]] for key in minor]
    if len(tied) and (_changes(keys) & ~new[tied]).any():
        order[tied] = order[tied][np.lexsort([*keys, new[tied].cumsum()])]
    return order


def _is_constant(values: Floats) -> bool:
    return bool(values.strides == (0,) or (values == values[0]).all())


def _window_codes(window: tuple[Floats, Floats]) -> np.ndarray | None:
    """Number the different windows, or return None if there are too many."""
    low, high = window
    codes = np.zeros(len(low), dtype=np.int8)
    for code in range(1, _MOST_WINDOWS + 1):
        row = codes.argmin()
        codes += np.int8(code) * ((low == low[row]) & (high == high[row]))
        if codes.all():
            return codes
    return None


def _changes(keys: list[np.ndarray]) -> Bools:
    """Return whether each row differs from the one before in any key."""
    new = np.zeros(len(keys[0]), dtype=bool)
    new[:1] = True
    for key in keys:
        if key.strides != (0,):
            new[1:] |= key[1:] != key[:-1]
    return new
