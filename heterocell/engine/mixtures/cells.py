"""Distinct rows with their counts, in an order that the dataset's has no part in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.mixtures.families import Axis
from heterocell.engine.mixtures.kernels import Seen
from heterocell.engine.mixtures.observations import STOPPED, Observations

# The sizes of the copy that is searched: bins in all and for each run, and cells of a subsample.
_BINS, _FEWEST_BINS, _MOST_BINS = 1024, 48, 384
_SUBSAMPLE, _FEWEST_SAMPLED, _MOST_GROUPS = 1500, 200, 2000
_AXIS_ROWS = 20_000


@dataclass(frozen=True)
class Cells:
    """Sorted by group, then by kind, then by value."""

    group: Ints
    rows: Observations

    @classmethod
    def collapsed(cls, group: Ints, rows: Observations) -> Self:
        if rows.count is not None and not rows.count.all():
            group, rows = group[rows.count > 0], rows[rows.count > 0]
        keys: list[np.ndarray]
        if rows.count is None and rows.window is None and not (group.any() or rows.kind.any()):
            values = np.sort(rows.lower)
            rows, keys = Observations(values, values, rows.kind), [values]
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

    def __getitem__(self, rows: Ints | Bools | slice) -> "Cells":
        return Cells(self.group[rows], self.rows[rows])

    @cached_property
    def runs(self) -> Ints:
        """Where each stretch of one group and kind starts, and then where the last one ends."""
        return np.append(np.flatnonzero(_changes([self.group, self.rows.kind])), len(self))

    def per_group(self, groups: int) -> Floats:
        starts = self.runs[:-1]
        cells = np.add.reduceat(self.rows.cells, starts)
        return np.bincount(self.group[starts], cells, groups).astype(float)

    def typical(self, logarithm: bool) -> Floats:
        """One value for each row. NaN where the logarithm has none."""
        lower, upper = self.rows.lower, self.rows.upper
        if not logarithm:
            return (lower + upper) / 2
        return np.log(np.where(upper > 0, (np.maximum(lower, 0) + upper) / 2, np.nan))

    def axis(self, logarithm: bool) -> Axis:
        extremes = [self.rows.upper.argmin(), self.rows.upper.argmax()]
        some = self[np.append(np.arange(0, len(self), 1 + len(self) // _AXIS_ROWS), extremes)]
        values = some.typical(logarithm)
        widths = (some.rows.upper - some.rows.lower) / (
            some.rows.upper.clip(1e-300) if logarithm else 1
        )
        widths = widths[(some.rows.seen == Seen.BETWEEN) & np.isfinite(values)]
        values = np.unique(values[np.isfinite(values)])
        if len(values) < 2:
            centre = values[0] if len(values) else 0.0
            reach = widths.max() if len(widths) else 1.0 if logarithm else abs(centre) or 1.0
            values = np.array([centre - reach, centre + reach])
        # No subpopulation is much tighter than the tightest few values.
        few = min(max(2, min(8, len(values) // 20), len(values) // 1000), len(values) - 1)
        tightest = min((values[few:] - values[:-few]).min(), widths.min(initial=np.inf))
        span = values[-1] - values[0]
        return Axis(values[0], values[-1], max(tightest / 10, 1e-10 * span))

    def thinned(self, condition: Ints) -> "Cells":
        """A small copy with nearly the same likelihood. `condition` is by group."""
        if self.can_be_binned(condition):
            bins = _BINS // (len(self.runs) - 1)
            return self.binned(int(np.clip(bins, _FEWEST_BINS, _MOST_BINS)))
        conditions = condition[self.group]
        cells = np.bincount(conditions, self.rows.cells)
        wanted = np.maximum(_SUBSAMPLE * cells / cells.sum(), _FEWEST_SAMPLED)
        stride = np.where(np.bincount(conditions) > 2 * wanted, cells / wanted, 1)[conditions]
        if (stride == 1).all():
            return self
        taken = np.diff(np.floor(np.cumsum(self.rows.cells / stride) + 0.5), prepend=0)
        return Cells(self.group, replace(self.rows, count=taken * stride))[taken > 0]

    def can_be_binned(self, condition: Ints) -> bool:
        return self.rows.window is None and len(self.runs) <= _MOST_GROUPS + 4 * int(condition[-1])

    def binned(self, bins: int) -> "Cells":
        """Each bin of a run becomes two rows with its mean and spread. Tails get finer bins."""
        rows, lengths = self.rows, np.diff(self.runs)
        if lengths.max() <= 3 * bins:
            return self
        ranks = (1 - np.cos(np.linspace(0, np.pi, 2 * bins // 3, endpoint=False))) / 2
        parts = []
        for start, length in zip(self.runs, lengths, strict=False):
            edges = np.arange(length) if length <= 3 * bins else (ranks * length).astype(np.int64)
            values = rows.lower[start : start + length]
            grid = np.linspace(values[0], values[-1], bins // 3, endpoint=False)
            parts.append(start + np.union1d(edges, np.searchsorted(values, grid)))
        starts = np.concatenate(parts)
        sizes, count = np.diff(starts, append=len(self)), np.add.reduceat(rows.cells, starts)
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
        binned = Observations(
            lower, lower + width[source], rows.kind[starts[source]], (count / copies)[source]
        )
        return Cells(self.group[starts[source]], binned)


def sorting(group: Ints, rows: Observations) -> Ints:
    run = group * (2 * STOPPED) + rows.kind
    run = run.astype(np.min_scalar_type(run.max()))
    if rows.window is None:
        order = np.argsort(rows.lower)
        order = order[np.argsort(run[order], kind="stable")]
        if rows.upper is rows.lower:
            return order
        tied = ~_changes([run[order], rows.lower[order]])
        if not (tied & _changes([rows.upper[order]])).any():
            return order
    return np.lexsort([*(rows.window or ()), rows.upper, rows.lower, run])


def _changes(keys: list[np.ndarray]) -> Bools:
    """Whether each row differs from the one before."""
    new = np.zeros(len(keys[0]), dtype=bool)
    new[:1] = True
    for key in keys:
        new[1:] |= key[1:] != key[:-1]
    return new
