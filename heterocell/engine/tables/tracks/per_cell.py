"""The step of a transform that turns tracks into one row for each cell."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.tables.censored_times import AFTER, ENTRY, companions, frame_column
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.conditions import named_columns
from heterocell.engine.tables.constants import constant_columns
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.engine.tables.tracks import readouts
from heterocell.engine.tables.tracks.frames import Course
from heterocell.engine.tables.tracks.notices import readout_warnings
from heterocell.engine.tables.tracks.table import Tracks
from heterocell.engine.tables.units import readout_unit
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.readouts import Crossing, OverRun, Rhythm, TrackReadout, ValueAt
from heterocell.schemas.resources import TYPES, Column
from heterocell.schemas.table_jobs import PerCell

TRACK_COLUMNS = ("track_frames", "track_start", "track_end")


class CellsOfTracks(NamedTuple):
    """The table of cells, the number of rows behind it, and the course of each readout's `of`."""

    table: Table
    rows_used: int
    courses: dict[str, Course]
    warnings: list[Notice]


class PerCellStep:
    """The readouts of a request, parsed against a table's columns. Unknown names are refused."""

    def __init__(self, spec: PerCell, columns: list[Column]) -> None:
        self._spec = spec
        self._source = columns
        self._time = find_column(spec.time, columns, "per_cell.time")
        self._keys = named_columns(spec.cell, columns, "per_cell.cell")
        if self._time.name in self._keys:
            raise InvalidInputError("per_cell: time and cell must be different columns.")
        self._formulas: dict[str, RowFormula] = {}
        for name, readout in spec.readouts.items():
            for field in ("of", "threshold", "reset"):
                text = getattr(readout, field, None)
                if isinstance(text, str) and text not in self._formulas:
                    place = f"per_cell.readouts.{name}.{field}"
                    self._formulas[text] = RowFormula(text, columns, place)
        self._made = [each for pair in spec.readouts.items() for each in self._columns_of(*pair)]
        count, *ends = TRACK_COLUMNS
        self._made.append(Column(name=count, type="integer", role="readout"))
        self._made += [
            Column(name=k, type="number", role="readout", unit=self._time.unit) for k in ends
        ]
        names = [*self._keys, *(column.name for column in self._made)]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InvalidInputError(
                f"per_cell.readouts: two columns would be named {twice[0]!r}. Rename the readout."
            )

    @property
    def columns(self) -> list[Column]:
        """Return the columns that the table of cells may have. The rows decide which it keeps."""
        return [*self._keepable(), *self._made]

    def run(self, table: Table) -> CellsOfTracks:
        """Return one row for each cell of a table that has these columns."""
        measured = {name for formula in self._formulas.values() for name in formula.needed}
        tracks = Tracks(table, self._spec, measured)
        cells = len(tracks.frames.cells)
        courses, censored = {}, {}
        for text, formula in self._formulas.items():
            courses[text], censored[text] = tracks.course(formula)
        extents = (tracks.frames.lengths, tracks.first_times, tracks.last_times)
        values: dict[str, np.ndarray] = dict(zip(TRACK_COLUMNS, extents, strict=True))
        for name, readout in self._spec.readouts.items():
            values |= _values(name, readout, courses, cells)
        made = [column for column in self._made if column.name in values]
        series = (
            pl.Series(c.name, values[c.name], nan_to_null=True).cast(TYPES[c.type]) for c in made
        )
        kept = self._kept(tracks)
        warnings = [each for formula in self._formulas.values() for each in formula.warnings]
        warnings += tracks.warnings
        warnings += readout_warnings(self._spec.readouts, values, courses, censored)
        shown = {readout.of: courses[readout.of] for readout in self._spec.readouts.values()}
        table = Table([*kept.columns, *made], kept.frame.with_columns(series))
        return CellsOfTracks(table, len(tracks.rows.order), shown, warnings)

    def _keepable(self) -> list[Column]:
        taken = {self._time.name, *(column.name for column in self._made)}
        # A formula may name columns that are no longer there.
        update = {"formula": None}
        return [c.model_copy(update=update) for c in self._source if c.name not in taken]

    def _kept(self, tracks: Tracks) -> Table:
        """Return the columns that are constant within each cell. A lone label is the cell's id."""
        columns = self._keepable()
        for column in columns:
            if [column.name] == tracks.keys:
                column.role = "id"
        frame = tracks.table.frame[[column.name for column in columns]]
        cell = np.full(len(frame), -1)
        cell[tracks.rows.order] = tracks.rows.track
        if len(tracks.rows.order) < len(frame):
            frame, cell = frame.filter(cell >= 0), cell[cell >= 0]
        return constant_columns(Table(columns, frame), cell, len(tracks.frames.cells))

    def _columns_of(self, name: str, readout: TrackReadout) -> Iterator[Column]:
        """Yield a readout's columns. They have no role, so `markers` takes them as features."""
        formula = self._formulas[readout.of]
        source = formula.numeric.get(formula.expression)
        own, time = source.unit if source else None, self._time.unit
        states = {column.compensated for column in formula.numeric.values()} - {None}
        column = Column(name=name, type="number", compensated=all(states) if states else None)
        match readout.type:
            case "reaches":
                column.type = "boolean"
            case "count":
                column.type = "integer"
            case "time_to":
                column.censored = True
            case "at" | "final" | "max" | "min" if source and source.detector:
                column.detector = source.detector.model_copy(update={"bins": None})
        column.unit = readout_unit(readout.type, own, time)
        yield column
        if column.censored:
            yield from companions(name)
            yield from (frame_column(name, suffix) for suffix in (AFTER, ENTRY))


def _values(
    name: str, readout: TrackReadout, courses: dict[str, Course], cells: int
) -> dict[str, Floats]:
    """Return the values of a readout's columns by name, each of shape (cells,)."""

    def level(given: float | str) -> Floats:
        if not isinstance(given, str):
            return np.full(cells, given)
        frames = courses[given].frames
        return readouts.by_cell(frames, courses[given].values[frames.starts], cells)

    course = courses[readout.of]
    if not len(course.values):
        raise InvalidInputError(f"per_cell.readouts.{name}: {readout.of!r} has a value in no row.")
    match readout:
        case ValueAt():
            return {name: readouts.value_at(course, readout, cells)}
        case OverRun():
            return {name: readouts.over_run(course, readout, cells)}
        case Rhythm():
            threshold, reset = (
                None if x is None else level(x) for x in (readout.threshold, readout.reset)
            )
            return {name: readouts.rhythm(course, readout, threshold, reset, cells)}
        case Crossing(type="reaches"):
            return {name: readouts.reaches(course, readout, level(readout.threshold))}
    times = readouts.time_to(course, readout, level(readout.threshold))
    reached, until = (column.name for column in companions(name))
    found = {
        name: times.time,
        reached: np.where(np.isnan(times.until), np.nan, ~np.isnan(times.time)),
        until: times.until,
        name + AFTER: times.after,
    }
    return found if np.isnan(times.entry).all() else found | {name + ENTRY: times.entry}
