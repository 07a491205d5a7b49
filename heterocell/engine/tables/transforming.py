"""The steps of a transform in their order: stack, recode, join, derive, where, gates, per_cell."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Ints
from heterocell.engine.tables.columns import find_column, match_name
from heterocell.engine.tables.combining import Table, join, recode, stack
from heterocell.engine.tables.deriving import derive
from heterocell.engine.tables.gate_ranges import with_gates
from heterocell.engine.tables.polygons import PolygonTest, extent_gates
from heterocell.engine.tables.samples import MOST_PLOTTED, GateSample, TraceSample, packed
from heterocell.engine.tables.saturation import SaturationCut
from heterocell.engine.tables.selection import RowFilter
from heterocell.engine.tables.tracks.per_cell import CellsOfTracks, PerCellStep
from heterocell.engine.tables.tracks.stages import FormulaStage, stages
from heterocell.schemas.base import Notice, RowCounts
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import PerCell, Polygon, TransformRequest

Read = Callable[[str], Table]
"""Returns the dataset that has an id."""


@dataclass
class TransformedTable:
    """The new table, what became of the rows, any warnings, and the samples for plots."""

    table: Table
    rows: RowCounts
    warnings: list[Notice]
    samples: dict[str, np.ndarray] = field(default_factory=dict)


def transform(request: TransformRequest, read: Read) -> TransformedTable:
    """Run all steps of a request."""
    table, matched = _assemble(request, read)
    before, after = stages(request, table.frame.columns)
    outcome, rows = _apply_stage(table, before, request)
    unmatched = np.zeros(len(rows), dtype=bool)
    if request.join and request.join.unmatched == "drop":
        unmatched = ~matched[rows].to_numpy()
    _apply_gates(outcome, request.gates, unmatched)
    if spec := request.per_cell:
        cells = PerCellStep(spec, outcome.table.columns).run(outcome.table)
        last, rows = _apply_stage(cells.table, after, request)
        outcome.samples |= _traces(spec, outcome.table.columns, cells, rows.to_numpy())
        outcome.table = last.table
        outcome.warnings += cells.warnings + last.warnings
        outcome.rows.missing += outcome.rows.used - cells.rows_used
        outcome.rows.used = cells.rows_used
    return outcome


def checked_columns(request: TransformRequest, read: Read) -> list[Column]:
    """Check the request's names and return the new table's columns. `read` need give no rows."""
    table, _ = _assemble(request, read)
    before, after = stages(request, table.frame.columns)
    table, _ = _derived(table, before, request)
    RowFilter(before.where, table.columns)
    for polygon in request.gates:
        test = PolygonTest(table, polygon)
        table = test.marked(table) if polygon.name else table
    if request.per_cell:
        cells = Table.empty(PerCellStep(request.per_cell, table.columns).columns)
        table, _ = _derived(cells, after, request)
        RowFilter(after.where, table.columns)
    return table.columns


def _assemble(request: TransformRequest, read: Read) -> tuple[Table, pl.Series]:
    """Return the stacked, recoded and joined table, and which rows the join matched."""
    table = stack([(read(part.dataset), part.set) for part in request.parts])
    for name, replacements in request.recode.items():
        table = recode(table, name, replacements)
    if request.join:
        return join(table, read(request.join.dataset), request.join)
    return table, pl.Series()


def _derived(
    table: Table, stage: FormulaStage, request: TransformRequest
) -> tuple[Table, list[Notice]]:
    warnings = []
    for name, formula in stage.derive.items():
        table, more = derive(table, name, formula, request.censored == "missing")
        warnings += more
    return table, warnings


def _apply_stage(
    table: Table, stage: FormulaStage, request: TransformRequest
) -> tuple[TransformedTable, pl.Series]:
    """Derive and filter. Also return the places in `table` of the rows that are kept."""
    (columns, frame), warnings = _derived(table, stage, request)
    selection = RowFilter(stage.where, columns).select(lambda _: frame, frame.columns)
    table = Table(with_gates(columns, selection.gates), selection.frame)
    return TransformedTable(table, selection.counts, warnings + selection.warnings), selection.rows


def _apply_gates(outcome: TransformedTable, polygons: list[Polygon], unmatched: Bools) -> None:
    """Keep the rows that are inside the unnamed gates and not `unmatched`, and mark the named."""
    table = outcome.table
    outside, lacking = np.zeros((2, len(unmatched)), dtype=bool)
    unknown = unmatched
    for number, polygon in enumerate(polygons):
        test = PolygonTest(table, polygon)
        empty = np.isnan(test.points).any(axis=1)
        if number < MOST_PLOTTED:
            among = ~(outside | unknown | empty)
            sample = GateSample.drawn(test.points, test.inside, among, test.labels)
            outcome.samples |= packed(f"gate{number}", sample)
        if polygon.name:
            table = test.marked(table)
        else:
            outside |= ~test.inside & ~test.undecided
            unknown = unknown | test.undecided
            lacking |= empty
    passed = ~outside & ~unknown
    lacking &= ~outside & ~unmatched
    saturated = SaturationCut(table.columns, lambda _: table.frame, passed, lacking)
    outside |= saturated.rows
    kept = ~outside & ~unknown
    if not kept.any():
        raise InvalidInputError(
            "No row is left: all lie outside the gates, or lack a match or a value."
        )
    outcome.rows.used = int(kept.sum())
    outcome.rows.filtered += int(outside.sum())
    outcome.rows.missing += int((unknown & ~outside).sum())
    cutting = [polygon for polygon in polygons if not polygon.name]
    extents = extent_gates(table, cutting, passed) if cutting else {}
    columns = with_gates(table.columns, saturated.gates(extents, table.frame.columns, kept))
    outcome.warnings += saturated.warnings
    outcome.table = Table(columns, table.frame if kept.all() else table.frame.filter(kept))


def _traces(
    spec: PerCell, columns: list[Column], cells: CellsOfTracks, kept: Ints
) -> dict[str, np.ndarray]:
    """Return samples of the tracks of the cells that are `kept`. `columns` are the frames'."""
    labels = {column.name: column.label for column in columns}
    time = find_column(spec.time, columns, "per_cell.time").label
    time += " since the track's start" * (spec.origin == "track")
    samples: dict[str, np.ndarray] = {}
    for number, (text, course) in enumerate(list(cells.courses.items())[:MOST_PLOTTED]):
        value = labels.get(match_name(text, labels) or "", text)
        samples |= packed(f"traces{number}", TraceSample.drawn(course, kept, [time, value]))
    return samples
