"""A new column from a formula. A censored value stays censored or becomes empty, never exact."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.tables.censored_times import (
    AFTER,
    ENTRY,
    UNTIL,
    companions,
    frame_column,
    frame_columns,
)
from heterocell.engine.tables.columns import labels
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.gate_ranges import function_of, mapped_gate
from heterocell.engine.tables.ranges import ValueRange, definite_values, recorded
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Bins, Column, Detector

# Monotonicity is tested at this many observed values, and at these multiples of their size beyond.
_PROBES = 33
_BEYOND = np.geomspace(1e-3, 1e12, 46)


def derive(table: Table, name: str, text: str, drop_censored: bool) -> tuple[Table, list[Notice]]:
    """Return the table with a column computed by the formula `text`, and any warnings.

    A row whose censoring the formula cannot carry is refused or, with `drop_censored`, left empty.
    """
    field = f"derive.{name}"
    size = len(table.frame)
    formula = RowFormula(text, table.columns, field)
    spans = formula.spans(table.frame, strict=formula.is_truth)
    values = definite_values(formula.expression, spans, size)
    values[np.isinf(values)] = np.nan
    missing = np.any([np.zeros(size), *(np.isnan(span.low) for span in spans.values())], axis=0)
    censored = np.sum([np.zeros(size), *(span.low < span.high for span in spans.values())], axis=0)
    column = Column(name=name, type="boolean" if formula.is_truth else "number", formula=text)
    # By row: -1 or 1 if the true value lies below or above the one given.
    sides = np.zeros(size)
    for symbol, span in spans.items() if not formula.is_truth else ():
        rows = np.isnan(values) & ~missing & (censored == 1) & (span.low < span.high)
        if rows.any():
            values[rows], sides[rows] = _censored_bounds(formula.expression, spans, symbol, rows)
    warnings = formula.warnings
    emptied = np.isnan(values) & ~missing
    lost = int((emptied & (censored > 0)).sum())
    undefined = int(emptied.sum()) - lost
    if lost and not drop_censored:
        raise InvalidInputError(
            f"{field}: in {lost:,} rows the formula has no clear bound, because it uses several "
            "censored values, or both rises and falls with one. Change it, leave those rows out "
            'first, or give "censored": "missing" to leave them empty.'
        )
    for code, count, cause in (
        ("censored_values_lost", lost, "censored values give it no clear bound"),
        ("formula_undefined", undefined, "it is infinite or undefined"),
    ):
        if count:
            message = f"{name!r} is empty in {count:,} rows, where {cause}."
            warnings.append(Notice(code=code, message=message))
    if len(spans) == len(formula.numeric) == 1 and not formula.is_truth:
        [(symbol, source)] = formula.numeric.items()
        column.detector = _mapped_detector(formula, spans)
        function = partial(function_of, formula.expression, symbol)
        column.gate = mapped_gate(source.gate, source.name, function, recorded(spans[symbol]))
    if source_column := formula.numeric.get(formula.expression):
        column.unit = source_column.unit
    frames = {} if formula.is_truth else _mapped_frames(table, formula, spans, values)
    if frames is None:
        message = (
            f"{name!r} treats each time as exact, though it lies between two frames, and ignores "
            "that some tracks start late. To keep that knowledge, use a formula that rises with "
            "a single such time, such as t / 60."
        )
        warnings.append(Notice(code="frames_not_carried", message=message))
    for each, series in _output_columns(column, values, sides, frames or {}):
        table = table.extended(each, series, field)
    return table, warnings


def _probes(span: ValueRange) -> Floats:
    """Return rising test values that span all that the column may hold.

    They stay positive if all of its values are.
    """
    ends = np.concatenate(span)
    known = np.quantile(ends[np.isfinite(ends)], np.linspace(0, 1, _PROBES))
    size = max(abs(known[0]), abs(known[-1])) or 1
    below = known[0] / (1 + _BEYOND) if known[0] > 0 else known[0] - size * _BEYOND
    above = known[-1] + size * _BEYOND
    beyond = [part for part, end in ((below, -np.inf), (above, np.inf)) if (ends == end).any()]
    return np.unique(np.concatenate([known, *beyond]))


def _direction(
    formula: Expr, others: Mapping[Expr, Floats], symbol: Expr, probes: Floats
) -> Floats:
    """Return, by row, 1 if the formula only rises with the symbol, -1 if it only falls, else 0."""
    moving = ex.depending_on([formula], [symbol])
    # min and max compare too, but make no jump.
    conditions = {node.args[0] for node in moving if node.op == "select"}
    if any(node.op in ex.TRUTH_VALUED for node in moving - conditions):
        return np.zeros(1)
    rises = falls = np.zeros(1, dtype=bool)
    last = np.full(1, np.nan)
    with np.errstate(invalid="ignore"):
        for probe in probes:
            value = ex.evaluate([formula], {**others, symbol: probe})[0]
            change = value - last
            rounding = 1e-12 * np.abs(last)
            rises, falls = rises | (change > rounding), falls | (change < -rounding)
            last = np.where(np.isnan(value), last, value)
    return np.asarray(rises.astype(float) - falls)


def _censored_bounds(
    formula: Expr, spans: Mapping[Expr, ValueRange], symbol: Expr, rows: Bools
) -> tuple[Floats, Floats]:
    """Return the formula at each row's censoring bound, and the side on which its value lies."""
    others = {name: span.low[rows] for name, span in spans.items() if name is not symbol}
    low, high = (end[rows] for end in spans[symbol])
    direction = _direction(formula, others, symbol, _probes(spans[symbol]))
    sides = np.where(np.isinf(high), 1, -1) * direction
    bounds = ex.evaluate([formula], {**others, symbol: np.where(np.isinf(high), low, high)})[0]
    sides[~np.isfinite(bounds)] = 0
    return np.where(sides == 0, np.nan, bounds), sides


def _mapped_frames(
    table: Table, formula: RowFormula, spans: Mapping[Expr, ValueRange], values: Floats
) -> dict[str, Floats] | None:
    """Return the formula at the frames around a time from tracks, by the suffix of their column.

    There are none if it uses no such time, and the result is None if it cannot carry them.
    """
    times = {k: c for k, c in formula.numeric.items() if frame_columns(c, table.columns)}
    if len(times) != 1:
        return None if times else {}
    [(symbol, time)] = times.items()
    known = ~np.isnan(values)
    others = {name: span.low for name, span in spans.items() if name is not symbol}
    if known.any():
        direction = _direction(formula.expression, others, symbol, _probes(spans[symbol]))
        exact = all((spans[name].low == spans[name].high)[known].all() for name in others)
        if not (exact and (direction > 0)[known if len(direction) > 1 else 0].all()):
            return None
    found = {}
    for suffix, name in {UNTIL: time.name + UNTIL, **frame_columns(time, table.columns)}.items():
        ends = table.frame[name].cast(pl.Float64).to_numpy()
        mapped = ex.evaluate([formula.expression], {**others, symbol: ends})[0]
        found[suffix] = np.where(known & np.isfinite(mapped) & ~np.isnan(ends), mapped, np.nan)
    return found


def _mapped_detector(formula: RowFormula, spans: Mapping[Expr, ValueRange]) -> Detector | None:
    """Return the limits and bins of a monotone function of one column that has a detector."""
    [(symbol, column)] = formula.numeric.items()
    if not (detector := column.detector) or np.isnan(spans[symbol].low).all():
        return None
    function = partial(function_of, formula.expression, symbol)
    limits = np.array([detector.lower, detector.upper], dtype=float)
    probes = _probes(spans[symbol])
    direction = _direction(formula.expression, {}, symbol, np.unique(np.append(probes, limits)))[0]
    if not direction:
        return None
    ends = function(limits)[:: int(direction)]
    lower, upper = (each if np.isfinite(each) else None for each in ends)
    bins = None
    if detector.bins:
        inside = probes[(probes > limits[0]) & (probes < limits[1])]
        step = detector.bins.step
        neighbours = inside * 10**step if detector.bins.scale == "log" else inside + step
        bins = _even_bins(function(inside), function(neighbours))
    return Detector(lower=lower, upper=upper, bins=bins)


def _even_bins(values: Floats, neighbours: Floats) -> Bins | None:
    """Return the bins if all values are one step from their neighbours, linearly or in log10."""
    with np.errstate(all="ignore"):
        by_scale = {"linear": neighbours - values, "log": np.log10(neighbours / values)}
        for scale, steps in by_scale.items():
            if len(steps) > 1 and np.allclose(steps, steps[0], rtol=1e-6, atol=0) and steps[0]:
                return Bins.model_validate({"scale": scale, "step": abs(steps[0])})
    return None


def _output_columns(
    column: Column, values: Floats, sides: Floats, frames: Mapping[str, Floats]
) -> Iterator[tuple[Column, pl.Series]]:
    """Yield the columns that store the values.

    Censoring is kept as a detector's limits, as a time with its companions, or as `<5` and `>9`.
    """
    series = pl.Series(values, nan_to_null=True)
    if column.detector or not (sides.any() or frames):
        yield column, series.cast(pl.Boolean) if column.type == "boolean" else series
    elif (sides < 0).any():
        signs = pl.Series(["<", "", ">"])[sides.astype(int) + 1]
        yield column.model_copy(update={"type": "text"}), signs + labels(series)
    else:
        reached = pl.Series(sides == 0).set(series.is_null(), None)
        yield column.model_copy(update={"censored": True}), series.set(pl.Series(sides > 0), None)
        until = pl.Series(frames.get(UNTIL, values), nan_to_null=True).fill_null(series)
        yield from zip(companions(column.name), (reached, until), strict=True)
        for suffix in (AFTER, ENTRY):
            if suffix in frames:
                yield frame_column(column.name, suffix), pl.Series(frames[suffix], nan_to_null=True)
