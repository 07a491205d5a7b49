"""Formulas of values that are only known to lie in a range, as censored ones are."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.tables.censored_times import UNTIL
from heterocell.engine.tables.columns import bounded_numbers, numbers, refuse_first
from heterocell.schemas.resources import Column


class ValueRange(NamedTuple):
    """What is known of each row's value, as two arrays of shape (rows,).

    The ends are equal for an exact value, one is infinite for a censored one, and NaN is missing.
    """

    low: Floats
    high: Floats


def recorded(span: ValueRange) -> Floats:
    """Give each row's value, or its bound if it is censored."""
    return span.low if span.low is span.high else np.where(np.isinf(span.low), span.high, span.low)


def columns_of(column: Column) -> list[str]:
    """Return the names of the columns that `span_of` reads for this one."""
    return [column.name, column.name + UNTIL] if column.censored else [column.name]


def span_of(frame: pl.DataFrame, column: Column, field: str, strict: bool = False) -> ValueRange:
    """Return the range of each value of a column, given its censoring and its detector.

    With `strict`, "later than 720" leaves 720 itself out.
    """
    series = frame[column.name]
    below = above = open_end = np.zeros(len(series), dtype=bool)
    if series.dtype == pl.String:
        bare, below, above = bounded_numbers(series)
        open_end = series.str.contains("^[<>][^=]").fill_null(False).to_numpy()
        remedy = "replace it by a bound such as '>40' with a transform's recode"
        refuse_first(bare.is_null() & series.is_not_null(), series, field, "a number", None, remedy)
        series = bare
    values = numbers(series, field)
    if column.censored:
        above = open_end = np.isnan(values)
        values = np.where(above, frame[column.name + UNTIL].to_numpy(), values)
    if limits := column.detector:
        below = below | (values <= (-np.inf if limits.lower is None else limits.lower))
        above = above | (values >= (np.inf if limits.upper is None else limits.upper))
        values = np.clip(values, limits.lower, limits.upper)
    if not (below.any() or above.any()):
        return ValueRange(values, values)
    if strict:
        values = np.where(open_end, np.nextafter(values, np.where(above, np.inf, -np.inf)), values)
    known = ~np.isnan(values)
    low = np.where(below & known, -np.inf, values)
    return ValueRange(low, np.where(above & known, np.inf, values))


def definite_values(formula: Expr, spans: Mapping[Expr, ValueRange], size: int) -> Floats:
    """Return the formula's value by row, or NaN where it varies within the row's ranges."""
    exact = ex.evaluate([formula], {name: span.low for name, span in spans.items()})[0]
    values = np.array(np.broadcast_to(exact, size), dtype=float)
    inexact = np.flatnonzero(np.any([span.low != span.high for span in spans.values()], axis=0))
    if len(inexact):
        ends = {
            name: _widened(span.low[inexact], span.high[inexact]) for name, span in spans.items()
        }
        low, high = _enclose(formula, ends)
        values[inexact] = np.where((low == high) & np.isfinite(low), low, np.nan)
    return values


def _widened(low: Any, high: Any) -> ValueRange:
    """Return the range with unknown (NaN) ends made infinite."""
    return ValueRange(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))


def _enclose(formula: Expr, spans: Mapping[Expr, ValueRange]) -> ValueRange:
    """Bound a formula by interval arithmetic (Moore 1966, Interval Analysis).

    The result may be wider than the true range, and is never narrower.
    """
    known = dict(spans)
    with np.errstate(all="ignore"):
        for node in ex.walk([formula]):
            if node.op == "constant":
                known[node] = _widened(node.value, node.value)
            elif node not in known:
                known[node] = _widened(*_RULES[node.op](*(known[arg] for arg in node.args)))
    return known[formula]


def _corners(function: Callable[[Any, Any], Any], a: ValueRange, b: ValueRange) -> tuple[Any, Any]:
    values = np.broadcast_arrays(*(function(x, y) for x in a for y in b))
    return np.min(values, axis=0), np.max(values, axis=0)


def _unless(unknown: Any, ends: tuple[Any, Any]) -> tuple[Any, Any]:
    return np.where(unknown, np.nan, ends[0]), np.where(unknown, np.nan, ends[1])


def _truth(a: ValueRange) -> tuple[Any, Any]:
    """Return where a value is surely true, and where it may be."""
    return (a.low > 0) | (a.high < 0), (a.low != 0) | (a.high != 0)


def _select(condition: ValueRange, yes: ValueRange, no: ValueRange) -> tuple[Any, Any]:
    sure, possible = _truth(condition)
    low = np.where(sure, yes.low, np.where(possible, np.minimum(yes.low, no.low), no.low))
    return low, np.where(sure, yes.high, np.where(possible, np.maximum(yes.high, no.high), no.high))


def _rising(function: Callable[[Any], Any]) -> Callable[[ValueRange], tuple[Any, Any]]:
    return lambda a: (function(a.low), function(a.high))


_RULES: dict[str, Callable[..., tuple[Any, Any]]] = {
    "add": lambda a, b: (a.low + b.low, a.high + b.high),
    "sub": lambda a, b: (a.low - b.high, a.high - b.low),
    "neg": lambda a: (-a.high, -a.low),
    "mul": lambda a, b: _corners(np.multiply, a, b),
    "div": lambda a, b: _unless((b.low <= 0) & (b.high >= 0), _corners(np.divide, a, b)),
    "pow": lambda a, b: _unless(a.low < 0, _corners(np.power, a, b)),
    "abs": lambda a: (np.maximum(np.maximum(a.low, -a.high), 0), np.maximum(-a.low, a.high)),
    "lt": lambda a, b: (a.high < b.low, a.low < b.high),
    "le": lambda a, b: (a.high <= b.low, a.low <= b.high),
    "eq": lambda a, b: (
        (a.low == b.high) & (a.high == b.low),
        (a.low <= b.high) & (b.low <= a.high),
    ),
    "and": lambda a, b: tuple(map(np.logical_and, _truth(a), _truth(b))),
    "or": lambda a, b: tuple(map(np.logical_or, _truth(a), _truth(b))),
    "not": lambda a: tuple(map(np.logical_not, reversed(_truth(a)))),
    "select": _select,
    **{name: _rising(getattr(np, name)) for name in ("exp", "log", "sqrt", "asinh")},
}
