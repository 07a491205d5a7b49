"""A column as an axis of parallel coordinates: at what height each cell's line crosses it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.asinh import AsinhScale, default_cofactor
from heterocell.engine.plots.scales import asinh_ticks, spelled, suits_log, ticks
from heterocell.engine.tables.columns import bounded_numbers
from heterocell.engine.tables.groups import ordered_codes
from heterocell.schemas.plots import AxisScale, ParallelAxis, Span, Tick
from heterocell.schemas.problems import InvalidInputError

Heights = NDArray[np.uint16]
MAX_LABELS = 1000
TOP = 2**16 - 1
# Shares of the height: the margin at each end, and a slot with the gap beside it.
_MARGIN, _SLOT, _GAP = 0.01, 0.04, 0.04
_WIDEST_BAND = 0.12
_FEW_LABELS = 30
_SAMPLE = 20_000
# A channel whose bright cells lie this many cofactors from 0 is unreadable on a linear scale.
_WIDE = 10


@dataclass(frozen=True)
class Dimension:
    """An axis, and the height (cells,) from 0 to `TOP` at which each cell crosses it."""

    axis: ParallelAxis
    heights: Heights

    def bins(self, count: int, rows: NDArray[np.uint32] | None = None) -> NDArray[np.uint32]:
        """Return in which of `count` even steps up the axis each of these cells lies."""
        heights = self.heights if rows is None else self.heights.take(rows)
        return np.asarray((heights.astype(np.uint32) * count) >> 16, dtype=np.uint32)

    def histogram(self, count: int, rows: NDArray[np.uint32] | None = None) -> list[int]:
        """Return how many of these cells lie in each of the `bins`."""
        return list(map(int, np.bincount(self.bins(count, rows), minlength=count)))


def as_numbers(series: pl.Series) -> Floats | None:
    """Return a column's numbers, with NaN where empty and `<5` as 5; None if it holds labels."""
    if series.dtype == pl.Boolean:
        return None
    if series.dtype == pl.String:
        if series.n_unique() <= _FEW_LABELS:
            return None
        bare = bounded_numbers(series)[0]
        if bare.null_count() > series.null_count():
            return None
        series = bare
    values = series.cast(pl.Float64).to_numpy()
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def as_codes(series: pl.Series, first: Sequence[str] = ()) -> tuple[list[str], Ints]:
    """Return the labels in order, and each row's index; the next index for an empty one."""
    names, codes = ordered_codes(series, first)
    return names, np.where(series.is_null().to_numpy(), len(names), codes)


def suits_asinh(series: pl.Series) -> bool:
    """Tell whether a cytometer's channel has both noise around 0 and cells far brighter."""
    values = as_numbers(series.gather_every(1 + len(series) // _SAMPLE))
    if values is None or not (values <= 0).any():
        return False
    known = values[~np.isnan(values)]
    return bool(np.quantile(known, 0.99) > _WIDE * default_cofactor(known))


def dimension(
    series: pl.Series,
    scale: AxisScale | None,
    until: Floats | None = None,
    first: Sequence[str] = (),
) -> Dimension:
    """Lay a column out as an axis. Without a scale, the values decide between linear and log.

    With `until` (cells,), an empty value is a time that is censored there. The labels of `first`
    come first.
    """
    values = as_numbers(series)
    is_whole = series.dtype.is_integer()
    if values is None or (is_whole and series.is_between(0, 1).all()):
        return _labelled(series, first)
    found = _numeric(series.name, values, scale, until)
    if is_whole:
        found.axis.ticks = [t for t in found.axis.ticks if "." not in t.label or "e" in t.label]
    return found


def _numeric(name: str, values: Floats, scale: AxisScale | None, until: Floats | None) -> Dimension:
    empty = np.isnan(values)
    later = empty & ~np.isnan(until) if until is not None else np.zeros(len(values), dtype=bool)
    known = values[~empty]
    can_log = bool((known > 0).any())
    log = can_log and (suits_log(known) if scale is None else scale == "log")
    cofactor = _cofactor(known) if scale == "asinh" else None
    warp = np.log if log else AsinhScale(cofactor).forward
    below = ~later & (~(values > 0) if log else empty)
    known = known[known > 0] if log else known
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    bottom = _MARGIN + (_SLOT + _GAP) * below.any()
    top = 1 - _MARGIN - (_SLOT + _GAP) * later.any()
    slots = []
    if until is not None and later.any():
        first, last = until[later].min(), until[later].max()
        high = max(high, float(last))
        label = f"> {spelled(first, 4)}" if first == last else "not reached"
        slots.append((later, Tick(at=1 - _MARGIN - _SLOT / 2, label=label)))
    if below.any():
        kinds = {"empty": (below & empty).any(), "≤ 0": (below & ~empty).any()}
        label = ", ".join(kind for kind, found in kinds.items() if found)
        slots.append((below, Tick(at=_MARGIN + _SLOT / 2, label=label)))

    def height_of(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            # Halved, so that the widest range of floats does not overflow.
            x, (start, end) = (warp(v) / 2 for v in (x, np.array([low, high])))
            shares = (x - start) / (end - start) if end > start else np.full(len(x), 0.5)
        return np.asarray(bottom + (top - bottom) * shares)

    heights = height_of(values)
    for cells, slot in slots:
        heights[cells] = slot.at + _SLOT * _jitter(int(cells.sum()))
    marks = asinh_ticks(low, high, cofactor) if cofactor else ticks(low, high, log)
    marks = marks if len(known) or high else []
    axis = ParallelAxis(
        name=name,
        scale="log" if log else "asinh" if cofactor else "linear",
        cofactor=cofactor,
        can_log=can_log,
        span=Span(min=low, max=high, min_at=bottom, max_at=top),
        ticks=[Tick(at=height_of(np.array([x]))[0], label=spelled(x)) for x in marks],
        slots=[slot for _, slot in slots],
    )
    return Dimension(axis, (heights * TOP).astype(np.uint16))


def _cofactor(values: Floats) -> float:
    """Return the cofactor that a fit would choose, kept where no value overflows on its scale."""
    with np.errstate(over="ignore"):
        usual = default_cofactor(values)
    return float(np.clip(usual, max(np.abs(values).max(initial=0) * 1e-100, 1e-100), 1e300))


def _labelled(series: pl.Series, first: Sequence[str]) -> Dimension:
    if (count := series.n_unique()) > MAX_LABELS:
        raise InvalidInputError(
            f"Column {series.name!r} has {count:,} different labels, and an axis takes "
            f"{MAX_LABELS:,}. Leave it out."
        )
    names, codes = as_codes(series, first)
    places = max(len(names) + series.has_nulls(), 1)
    # Empty cells pass at the bottom, as on an axis of numbers.
    centres = ((np.arange(places) + series.has_nulls()) % places + 0.5) / places
    heights = centres[codes] + min(0.5 / places, _WIDEST_BAND) * _jitter(len(codes))
    marks = [Tick(at=at, label=x) for at, x in zip(centres, [*names, "empty"], strict=False)]
    axis = ParallelAxis(
        name=series.name,
        scale="labels",
        can_log=False,
        span=None,
        ticks=marks[: len(names)],
        slots=marks[len(names) :] if series.has_nulls() else [],
    )
    return Dimension(axis, (heights * TOP).astype(np.uint16))


def _jitter(count: int) -> Floats:
    """Return offsets that spread cells with one label over a band, so that their number shows."""
    return np.random.default_rng(0).random(count) - 0.5
