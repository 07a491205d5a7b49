"""A table with a row for each cell and time, read as tracks."""

from collections.abc import Collection

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.formulas.expression import evaluate
from heterocell.engine.tables.columns import find_column, numbers
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.conditions import lacks_label, named_columns
from heterocell.engine.tables.groups import combined_codes
from heterocell.engine.tables.ranges import recorded
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.engine.tables.tracks.frames import Course, Frames
from heterocell.engine.tables.tracks.linking import (
    SortedRows,
    branched,
    check_one_cell_each,
    differing,
    dish_columns,
    sorted_rows,
)
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.table_jobs import PerCell


class Tracks:
    """The rows of a table that belong to a track, in order.

    `measured` names the columns that readouts use.

    Attributes:
        keys: The columns that together name a cell.
        table: The rows that have a cell and a time.
        rows: The rows in use, with the number of each one's cell as its `track`.
        frames: The times of every cell, each time once.
    """

    def __init__(self, table: Table, spec: PerCell, measured: Collection[str]) -> None:
        self.keys = named_columns(spec.cell, table.columns, "per_cell.cell")
        self.time = find_column(spec.time, table.columns, "per_cell.time")
        self.warnings: list[Notice] = []
        self.table, times = self._tracked(table)
        self.rows = self._sorted(times)
        if isinstance(spec.cell, str):
            self._split_dishes(times, measured)
        if self.rows.repeats.any():
            self._settle_repeats(measured)
        self._repeats = self.rows.repeats
        starts = np.flatnonzero(~self.rows.continues[~self._repeats])
        frames = Frames(self.rows.times[~self._repeats], starts, np.arange(len(starts)))
        self.first_times, self.last_times = frames.times[starts], frames.times[frames.lasts]
        if spec.origin == "track":
            self._check_births(frames.begun_by(None))
            frames = Frames(frames.times - frames.repeated(self.first_times), starts, frames.cells)
        self.frames = frames

    def course(self, formula: RowFormula) -> tuple[Course, int]:
        """Return a formula at the frames where it has a value, and how many rows are censored.

        A censored value counts as its bound. The rows of one frame count as their mean.
        """
        spans = formula.spans(self.table.frame, strict=formula.is_truth)
        bounded = (span.low < span.high for span in spans.values() if span.low is not span.high)
        censored = int(np.any(list(bounded), axis=0).sum())
        found = evaluate([formula.expression], {k: recorded(v) for k, v in spans.items()})[0]
        values = np.broadcast_to(found, len(self.table.frame))[self.rows.order].astype(float)
        known = np.isfinite(values)
        if self._repeats.any():
            firsts = np.flatnonzero(~self._repeats)
            counts = np.add.reduceat(known, firsts)
            values = np.add.reduceat(np.where(known, values, 0), firsts) / np.maximum(counts, 1)
            known = counts > 0
        return Course(self.frames, values).only(known), censored

    def _warn(self, code: str, message: str) -> None:
        self.warnings.append(Notice(code=code, message=message))

    def _check_births(self, from_start: Bools) -> None:
        """Warn if ages count from the movie's start in some tracks, and from later in others."""
        if not from_start.all():
            message = (
                f"{from_start.sum():,} tracks begin with the movie, so their cells were born "
                "before it and are older than their times say. To fit ages, leave them out with "
                f'where "track_start > {self.first_times[from_start].max()}".'
            )
            self._warn("births_unseen", message)

    def _tracked(self, table: Table) -> tuple[Table, Floats]:
        """Return the rows that have a cell and a time, and their times."""
        times = numbers(table.frame[self.time.name], "per_cell.time")
        lacking = lacks_label(table.frame, self.keys) | ~np.isfinite(times)
        named = quoted([*self.keys, self.time.name])
        if lacking.all():
            raise InvalidInputError(f"per_cell: no row has a value in each of {named}.")
        if not lacking.any():
            return table, times
        message = f"{lacking.sum():,} rows lack one of {named}, and belong to no track."
        self._warn("rows_without_track", message)
        return Table(table.columns, table.frame.filter(~lacking)), times[~lacking]

    def _sorted(self, times: Floats) -> SortedRows:
        return sorted_rows(combined_codes([self.table.frame[name] for name in self.keys]), times)

    def _split_dishes(self, times: Floats, measured: Collection[str]) -> None:
        dishes = dish_columns(self.table, self.rows, {*self.keys, self.time.name, *measured})
        if dishes:
            message = (
                f"Labels of {self.keys[0]!r} recur under different values of {quoted(dishes)}, and "
                "are taken as different cells there. To say yourself which columns name a cell, "
                "give per_cell.cell as a list."
            )
            self._warn("labels_recur", message)
            self.keys = [*dishes, *self.keys]
            self.rows = self._sorted(times)

    def _settle_repeats(self, measured: Collection[str]) -> None:
        """End each track where it branches, and warn of the frames that have several rows."""
        rows = self.rows
        cut = branched(rows, differing(self.table.frame, measured, rows))
        check_one_cell_each(self.table.frame[self.keys], rows, cut, "per_cell.cell")
        if cut.any():
            message = (
                f"{len(np.unique(rows.track[cut])):,} tracks hold several cells at once, as after "
                f"a division. Each ends before that, and {cut.sum():,} rows are left out."
            )
            self._warn("tracks_branch", message)
            track = np.cumsum(~rows.continues[~cut]) - 1
            self.rows = SortedRows(rows.order[~cut], track, rows.times[~cut])
        if count := int((rows.repeats & ~cut).sum()):
            message = (
                f"{count:,} rows repeat a cell and a time. Each such frame counts as its mean."
            )
            self._warn("frames_repeat", message)
