"""A column as an axis of parallel coordinates: at what height each cell's line crosses it."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heterocell.engine.arrays import Floats
from heterocell.engine.plots.scales import spelled, suits_log, ticks
from heterocell.engine.tables.columns import labels
from heterocell.schemas.plots import ParallelAxis, Span, Tick
from heterocell.schemas.problems import InvalidInputError

Heights = NDArray[np.uint16]
MAX_LABELS = 1000
TOP = 2**16 - 1
# Shares of the height: the margin at each end, and a slot with the gap beside it.
_MARGIN, _SLOT, _GAP = 0.01, 0.04, 0.04
_WIDEST_BAND = 0.12
_FEW_LABELS = 30


@dataclass(frozen=True)
class Dimension:
    axis: ParallelAxis
    heights: Heights


def as_numbers(series: pl.Series) -> Floats | None:
    """NaN where empty; None for labels. Numbers of which some read `<5` count at their bound."""
    if series.dtype == pl.Boolean:
        return None
    if series.dtype == pl.String:
        if series.n_unique() <= _FEW_LABELS:
            return None
        bare = series.str.replace(r"^\s*[<>≤≥]=?\s*", "").cast(pl.Float64, strict=False)
        if bare.null_count() > series.null_count():
            return None
        series = bare
    values = series.cast(pl.Float64).to_numpy()
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def as_codes(series: pl.Series) -> tuple[list[str], NDArray[np.int32]]:
    """The labels in natural order, and each row's place among them: the next one if empty."""
    distinct = labels(series.drop_nulls().unique().sort()).to_list()
    if series.dtype == pl.String:
        distinct.sort(key=natural_order)
    codes = labels(series).cast(pl.Enum(distinct)).to_physical().cast(pl.Int32)
    return distinct, codes.fill_null(len(distinct)).to_numpy()


def natural_order(label: str) -> list[str | float]:
    """Dose 2 comes before dose 10."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", label)
    return [float(part) if place % 2 else part.casefold() for place, part in enumerate(parts)]


def dimension(series: pl.Series, log: bool | None, until: Floats | None = None) -> Dimension:
    """With `until`, an empty value means later than that. `log` None chooses the scale."""
    values, is_whole = as_numbers(series), series.dtype.is_integer()
    if values is None or (is_whole and series.is_between(0, 1).all()):
        return _labelled(series)
    found = _numeric(series.name, values, log, until)
    if is_whole:
        found.axis.ticks = [
            each for each in found.axis.ticks if "." not in each.label or "e" in each.label
        ]
    return found


def _numeric(name: str, values: Floats, log: bool | None, until: Floats | None) -> Dimension:
    empty = np.isnan(values)
    later = empty & ~np.isnan(until) if until is not None else np.zeros(len(values), dtype=bool)
    known = values[~empty]
    can_log = bool((known > 0).any())
    log = can_log and (suits_log(known) if log is None else log)
    below = ~later & (~(values > 0) if log else empty)
    known = known[known > 0] if log else known
    low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)
    foot = _MARGIN + (_SLOT + _GAP) * below.any()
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

    def placed(x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            # Halved, so that the widest range of floats does not overflow.
            x, (start, end) = (
                np.log(each) if log else each / 2 for each in (x, np.array([low, high]))
            )
            shares = (x - start) / (end - start) if end > start else np.full(len(x), 0.5)
        return np.asarray(foot + (top - foot) * shares)

    heights = placed(values)
    for cells, slot in slots:
        heights[cells] = slot.at + _SLOT * _scatter(int(cells.sum()))
    marks = ticks(low, high, log) if len(known) or high else []
    axis = ParallelAxis(
        name=name,
        scale="log" if log else "linear",
        can_log=can_log,
        span=Span(min=low, max=high, min_at=foot, max_at=top),
        ticks=[
            Tick(at=at, label=spelled(x))
            for x, at in zip(marks, placed(np.array(marks)).tolist(), strict=True)
        ],
        slots=[slot for _, slot in slots],
    )
    return Dimension(axis, (heights * TOP).astype(np.uint16))


def _labelled(series: pl.Series) -> Dimension:
    if (count := series.n_unique()) > MAX_LABELS:
        raise InvalidInputError(
            f"Column {series.name!r} has {count:,} different labels, and an axis takes "
            f"{MAX_LABELS:,}. Leave it out."
        )
    names, codes = as_codes(series)
    places = max(len(names) + series.has_nulls(), 1)
    # Empty cells pass at the foot, as on an axis of numbers.
    centres = ((np.arange(places) + series.has_nulls()) % places + 0.5) / places
    heights = centres[codes] + min(0.5 / places, _WIDEST_BAND) * _scatter(len(codes))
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


def _scatter(count: int) -> Floats:
    """Cells that share a label fan out over a band, so that their number shows."""
    return np.random.default_rng(0).random(count) - 0.5
