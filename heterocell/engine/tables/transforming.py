"""The steps of a transform, in their order: stack, recode, join, derive, where and gates."""

from collections.abc import Callable

import numpy as np
import polars as pl

from heterocell.engine.tables.combining import Table, join, recode, stack
from heterocell.engine.tables.deriving import derive
from heterocell.engine.tables.gate_ranges import with_gates
from heterocell.engine.tables.polygons import extent_gates, inside_polygon
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Notice, RowCounts
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import TransformRequest

Read = Callable[[str], Table]
"""Returns the dataset that has an id."""


def transform(request: TransformRequest, read: Read) -> tuple[Table, RowCounts, list[Notice]]:
    """Return the new table, what became of the rows, and any warnings."""
    (columns, frame), matched, warnings = _assemble(request, read)
    selection = RowFilter(request.where, columns).select(lambda _: frame, frame.columns)
    table = Table(with_gates(columns, selection.gates), selection.frame)
    outside, unknown = np.zeros((2, len(selection.rows)), dtype=bool)
    for polygon in request.gates:
        inside, undecided = inside_polygon(table, polygon)
        outside |= ~inside & ~undecided
        unknown |= undecided
    if request.join and request.join.unmatched == "drop":
        unknown |= ~matched[selection.rows].to_numpy()
    kept = ~outside & ~unknown
    if not kept.any():
        raise InvalidInputError(
            "No row is left: all lie outside the gates, or lack a match or a value."
        )
    counts = selection.counts
    counts.used = int(kept.sum())
    counts.filtered += int(outside.sum())
    counts.missing += int((unknown & ~outside).sum())
    gates = extent_gates(table, request.gates, kept) if request.gates else {}
    table = Table(with_gates(table.columns, gates), table.frame.filter(kept))
    return table, counts, warnings + selection.warnings


def checked_columns(request: TransformRequest, read: Read) -> list[Column]:
    """Check the request's names and return the new table's columns. `read` need give no rows."""
    table, _, _ = _assemble(request, read)
    RowFilter(request.where, table.columns)
    for polygon in request.gates:
        inside_polygon(table, polygon)
    return table.columns


def _assemble(request: TransformRequest, read: Read) -> tuple[Table, pl.Series, list[Notice]]:
    """Return the table before any row is left out, which rows the join matched, and warnings."""
    table = stack([(read(part.dataset), part.set) for part in request.parts])
    for name, replacements in request.recode.items():
        table = recode(table, name, replacements)
    matched = pl.Series()
    if request.join:
        table, matched = join(table, read(request.join.dataset), request.join)
    warnings = []
    for name, formula in request.derive.items():
        table, more = derive(table, name, formula, request.censored == "missing")
        warnings += more
    return table, matched, warnings
