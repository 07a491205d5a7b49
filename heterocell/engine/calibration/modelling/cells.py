"""The measured cells: rows of all items of `data`, gathered by cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.calibration.modelling.specification import (
    CalibrationSpecification,
    MeasureModel,
)
from heterocell.engine.calibration.modelling.unknowns import column_symbol, columns_among
from heterocell.engine.calibration.modelling.wild_values import spread_of, tame_range
from heterocell.engine.censoring.notices import reading_warnings
from heterocell.engine.censoring.observations import ObservedValues
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.tables.columns import find_column, match_column, numbers
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.conditions import condition_labels, lacks_label
from heterocell.engine.tables.groups import combined_codes, is_empty
from heterocell.engine.tables.selection import RowFilter, SelectedRows
from heterocell.engine.tables.tracks.linking import (
    branched,
    check_one_cell_each,
    differing,
    dish_columns,
    sorted_rows,
)
from heterocell.schemas.base import Notice
from heterocell.schemas.calibration_results import MeasuredRows
from heterocell.schemas.observations import Censoring, CensorType
from heterocell.schemas.problems import InvalidInputError, quoted

Read = Callable[[str, list[str] | None], pl.DataFrame]
"""Returns some columns of a dataset, or all, with all rows."""
_SMALLEST = 1e-300


class MeasureValues(NamedTuple):
    """What is known of one measure, on the scale of its noise. All arrays have one shape.

    That is (values,) in `MeasuredCells`, and (cells, most values of a cell) in a `CellBlock`.
    """

    time: Floats
    lower: Floats
    upper: Floats
    columns: dict[Expr, Floats]

    def mapped(self, function: Callable[[Floats], Floats]) -> "MeasureValues":
        """Return the values with a function applied to each array."""
        columns = {name: function(column) for name, column in self.columns.items()}
        return MeasureValues(
            function(self.time), function(self.lower), function(self.upper), columns
        )

    @property
    def centre(self) -> Floats:
        """The middle of each range, or its only bound; NaN for a missing value."""
        lower, upper = (np.where(np.isinf(end), np.nan, end) for end in (self.lower, self.upper))
        return np.asarray((np.fmin(lower, upper) + np.fmax(lower, upper)) / 2)


@dataclass(frozen=True)
class CellBlock:
    """Some cells with their values by the number of the measure, padded with missing values."""

    count: Floats
    covariates: dict[Expr, Floats]
    values: dict[int, MeasureValues]

    def __getitem__(self, cells: Ints | Bools | slice) -> "CellBlock":
        return CellBlock(
            self.count[cells],
            {name: column[cells] for name, column in self.covariates.items()},
            {k: each.mapped(lambda array: array[cells]) for k, each in self.values.items()},
        )


class ItemRows(NamedTuple):
    """The rows that are used of one item of `data`, and the number of each row's cell."""

    selection: SelectedRows
    cell: Ints


class MeasuredCells:
    """The cells of all items. Those with a label come first, in the order of their first rows.

    A truncated cell's likelihood is divided by the probability of its windows. So after the
    `n_cells` real ones come cells with a negative `count`, whose values are those windows.
    `constant` takes the log-likelihood from the scale of the noise to that of the columns.
    """

    def __init__(
        self,
        spec: CalibrationSpecification,
        read: Read,
        stored: Sequence[MeasuredRows] | None = None,
    ) -> None:
        self.spec = spec
        self.warnings: list[Notice] = []
        self.constant = 0.0
        # By measure's field: the range outside which values are set aside, and those values.
        self._wild: dict[str, tuple[float, float, Floats]] = {}
        selections = [self._select(item, read) for item in range(len(spec.columns))]
        self.labels, self.items = self._numbered(selections)
        self.n_cells = max(int(item.cell.max()) for item in self.items) + 1
        self.count = np.ones(self.n_cells)
        self.covariates = {column_symbol(k): self._covariate(k) for k in spec.covariates}
        self.readings: list[ObservedValues] = []
        self.values: list[MeasureValues] = []
        # By measure: each value's cell, and its place among the rows of its item.
        self.owners: list[Ints] = []
        self.sources: list[Ints] = []
        self.reports = [MeasuredRows(rows=each.counts, observations={}) for each in selections]
        windows = [self._read(measure, stored) for measure in spec.measures]
        self.n_observations = int(self.count.sum())
        self._add_windows(windows)
        for item, measured in enumerate(spec.request.data):
            # A list of one column says that its labels are right as they are.
            if not stored and (isinstance(measured.cell, str) or len(spec.keys[item]) > 1):
                self._check_labels(item, read)
        self._check_overlap()

    @property
    def jumps(self) -> bool:
        """Whether a measure is the time of reaching a threshold, which can jump to never."""
        return any(measure.threshold is not None for measure in self.spec.measures)

    def on_noise_scale(self, measure: int, values: Any) -> Any:
        """Return a measure's values, given in the units of its column, on its noise's scale."""
        if self.spec.measures[measure].noise == "lognormal":
            return np.log(np.maximum(values, _SMALLEST))
        return self.readings[measure].scale.forward(values)

    def log_slopes(self, measure: int, values: Floats) -> Floats:
        """Return what takes the log-density of each of some values to the units of their column."""
        if self.spec.measures[measure].noise == "lognormal":
            return np.asarray(-np.log(np.maximum(values, _SMALLEST)))
        return np.full(values.shape, np.log(self.readings[measure].scale.slope(values)))

    def in_column_units(self, measure: int, values: Floats) -> Floats:
        """Return values on the scale of a measure's noise in the units of its column."""
        logged = self.spec.measures[measure].noise == "lognormal"
        return np.asarray(np.exp(values) if logged else self.readings[measure].scale.back(values))

    def block(self, cells: Ints) -> CellBlock:
        """Return some cells, with the measures that any of them has."""
        values = {}
        for measure, (first, sizes) in enumerate(self._runs):
            if most := sizes[cells].max(initial=0):
                place, own = np.arange(most), sizes[cells, None]
                # A missing value repeats another's time and columns, so it needs no new sample.
                rows = np.where(place < own, first[cells, None] + place, -1)
                filled = np.where(rows < 0, rows.max(), rows)
                padded = self.values[measure].mapped(itemgetter(filled))
                padded.lower[rows < 0], padded.upper[rows < 0] = -np.inf, np.inf
                values[measure] = padded
        covariates = {name: column[cells] for name, column in self.covariates.items()}
        return CellBlock(self.count[cells], covariates, values)

    @cached_property
    def _runs(self) -> list[tuple[Ints, Ints]]:
        """By measure: where each cell's values start, and how many there are."""
        sizes = (np.bincount(owner, minlength=len(self.count)) for owner in self.owners)
        return [(size.cumsum() - size, size) for size in sizes]

    @cached_property
    def sizes(self) -> tuple[Ints, Ints]:
        """How many values each cell has in all, and at most of one measure."""
        sizes = np.array([size for _, size in self._runs])
        return sizes.sum(axis=0), sizes.max(axis=0)

    @cached_property
    def spreads(self) -> list[float]:
        """By measure: about the standard deviation of all its values."""
        return [spread_of(values.centre) for values in self.values]

    def _names(self, item: int) -> dict[str, str]:
        """Return the columns that formulas and `time` name in an item, as spelt."""
        spec, columns = self.spec, self.spec.columns[item]
        measured = spec.request.data[item]
        own = (e for m in spec.measures if m.item == item for e in m.of_rows)
        names = {
            name: column.name
            for name in [*spec.covariates, *columns_among(ex.symbols_in(own))]
            if (column := match_column(name, columns, f"data.{item}"))
        }
        if isinstance(measured.time, str):
            names[measured.time] = find_column(measured.time, columns, f"data.{item}.time").name
        return names

    def _select(self, item: int, read: Read) -> SelectedRows:
        """Return the rows of an item that have a value of some measure, and all that it needs."""
        measured, names = self.spec.request.data[item], self._names(item)
        measures = [each for each in self.spec.measures if each.item == item]
        needed = [*names.values(), *(k for each in measures for k in each.reader.names.values())]
        keys = self.spec.keys[item]
        try:
            rows = RowFilter(measured.where, self.spec.columns[item])
            selection = rows.select(lambda wanted: read(measured.dataset, wanted), keys + needed)
            frame = selection.frame
            missing = np.all([self._lacks(each, frame) for each in measures], axis=0)
            missing |= lacks_label(
                frame, keys or [names[k] for k in self.spec.covariates if k in names]
            )
            self.warnings += selection.warnings
            return selection.without_missing(missing)
        except InvalidInputError as error:
            raise InvalidInputError(f"data.{item}: {error}") from None

    def _lacks(self, measure: MeasureModel, frame: pl.DataFrame) -> Bools:
        """Return which rows lack a measure's value, its time, or a column of its formulas."""
        names, time = self._names(measure.item), self.spec.request.data[measure.item].time
        needed = columns_among(ex.symbols_in(measure.of_rows))
        needed += [time] if isinstance(time, str) and measure.threshold is None else []
        empty = [is_empty(frame[names[name]]) for name in needed]
        return np.asarray(
            np.any([measure.reader.missing(frame), self._is_wild(measure, frame), *empty], axis=0)
        )

    def _is_wild(self, measure: MeasureModel, frame: pl.DataFrame) -> Bools:
        """Return which rows hold a value to set aside. The first frame decides where those lie."""
        names = measure.reader.names
        plain = measure.threshold is None and names.keys() == {"value"}
        if not plain or self.spec.request.outliers == "keep":
            return np.zeros(len(frame), dtype=bool)
        values = frame[names["value"]].cast(pl.Float64, strict=False).to_numpy()
        logged = measure.noise == "lognormal"
        known = self._wild.get(measure.field)
        low, high = known[:2] if known else tame_range(values, logged)
        # With log-normal noise, the reader refuses a value of 0 or less, or censors it.
        wild = ((values < low) | (values > high)) & ((values > 0) | (not logged))
        self._wild.setdefault(measure.field, (low, high, values[wild]))
        return np.asarray(wild)

    def _numbered(self, selections: list[SelectedRows]) -> tuple[pl.Series, list[ItemRows]]:
        """Return the labels of the cells that have one, and the number of each row's cell."""
        own = {
            item: condition_labels(selections[item].frame, keys)
            for item, keys in enumerate(self.spec.keys)
            if keys
        }
        names = pl.concat([pl.Series([], dtype=pl.String), *own.values()])
        names = names.unique(maintain_order=True)
        items, total = [], len(names)
        for item, selection in enumerate(selections):
            if item in own:
                cell = own[item].cast(pl.Enum(names)).to_physical().cast(pl.Int64).to_numpy()
            else:
                cell = total + np.arange(len(selection.frame))
                total += len(cell)
            items.append(ItemRows(selection, cell))
        return names, items

    def _check_labels(self, item: int, read: Read) -> None:
        """Refuse an item in which one label stands for several cells."""
        measured, (selection, cell) = self.spec.request.data[item], self.items[item]
        times, taken = np.zeros(len(cell)), list(self.spec.keys[item])
        if isinstance(measured.time, str):
            taken.append(self._names(item)[measured.time])
            times = np.nan_to_num(self._numbers(item, measured.time, selection))
        taken += [k for m in self.spec.measures if m.item == item for k in m.reader.names.values()]
        rows, frame = sorted_rows(cell, times), selection.frame
        if isinstance(measured.cell, str):
            whole = read(measured.dataset, None)[selection.rows]
            if dishes := dish_columns(Table(list(self.spec.columns[item]), whole), rows, taken):
                raise InvalidInputError(
                    f"data.{item}.cell: labels of {taken[0]!r} recur under different values of "
                    f"{quoted(dishes)}, as when each dish counts its tracks from 1. If they are "
                    f"different cells, give cell as {[*dishes, taken[0]]}. If they are the same "
                    f"cell, give it as {taken[:1]}."
                )
        differs = differing(frame, taken, rows)
        if isinstance(measured.time, str):
            several = branched(rows, differs)
        else:
            several = (np.bincount(rows.track, differs) > 0)[rows.track]
        check_one_cell_each(frame[self.spec.keys[item]], rows, several, f"data.{item}.cell")

    def _check_overlap(self) -> None:
        """Warn of items that measure different things of labelled cells, and share no cell."""
        data, labelled = self.spec.request.data, [k for k, own in enumerate(self.spec.keys) if own]
        for item in labelled[1:]:
            cell = self.items[item].cell
            others = [k for k in labelled if set(data[k].measures) != set(data[item].measures)]
            if others and not any(np.isin(cell, self.items[k].cell).any() for k in others):
                own, other = (self.labels[int(self.items[k].cell[0])] for k in (item, others[0]))
                message = (
                    f"Items {others[0]} and {item} of data have no label in common, so they count "
                    f"as different cells. Their first are {other!r} and {own!r}. If they are the "
                    "same cells, spell their labels alike."
                )
                self.warnings.append(Notice(code="labels_unmatched", message=message))
                return

    def _numbers(self, item: int, name: str, selection: SelectedRows) -> Floats:
        series = selection.frame[self._names(item)[name]]
        return numbers(series, f"data.{item}", selection.rows)

    def _covariate(self, name: str) -> Floats:
        """Return each cell's value in a column, from whichever of its rows has one."""
        found = np.full(self.n_cells, np.nan)
        given = [
            (cell, self._numbers(item, name, selection))
            for item, (selection, cell) in enumerate(self.items)
            if name in self._names(item)
        ]
        for cell, values in given:
            found[cell[np.isfinite(values)]] = values[np.isfinite(values)]
        for cell, values in given:
            if len(differing := cell[np.isfinite(values) & (values != found[cell])]):
                raise InvalidInputError(
                    f"Column {name!r} changes within the cell {self.labels[int(differing[0])]!r}, "
                    "but a cell has one value of it. If labels repeat between dishes, give cell as "
                    'a list, such as ["dish", "track"]. For a change during the run, use '
                    "interventions."
                )
        for item, (_, cell) in enumerate(self.items):
            if len(lacking := cell[np.isnan(found[cell])]):
                first = int(lacking[0])
                who = f"cell {self.labels[first]!r}" if first < len(self.labels) else "a cell"
                raise InvalidInputError(
                    f"data.{item}: {who} has no value in a column {name!r}, which a formula "
                    "needs. Add that column with a transform, or leave the cell out with where."
                )
        return found

    def _read(
        self, measure: MeasureModel, stored: Sequence[MeasuredRows] | None
    ) -> tuple[Floats, Floats] | None:
        """Add a measure's values, in the order of their cells, and return their windows if any."""
        item, number = measure.item, len(self.values)
        selection, cell = self.items[item]
        lacking = self._lacks(measure, selection.frame)
        if lacking.all():
            raise InvalidInputError(f"{measure.field}: no row has a value. Drop the measure.")
        if measure.threshold is not None and self.spec.keys[item]:
            # A table of frames may state a cell's one time of death in each of its rows.
            stated = [selection.frame[name] for name in measure.reader.names.values()]
            codes = pl.Series(combined_codes([pl.Series(cell), *stated]))
            lacking = lacking | ~codes.is_first_distinct().to_numpy()
        selection, cell = selection.without_missing(lacking), cell[~lacking]
        given = self.spec.request.data[item].time if measure.threshold is None else 0.0
        time = self._numbers(item, given, selection) if isinstance(given, str) else given
        time = np.full(len(cell), time, dtype=float)
        if not ((time >= 0) & (time < np.inf)).all():
            raise InvalidInputError(
                f"data.{item}.time: column {given!r} has times below 0 or infinite ones. The "
                "model starts at 0, so shift them with a transform, or leave them out with where."
            )
        logged = measure.noise == "lognormal"
        before = stored[item].observations[measure.name] if stored else None
        try:
            reading = measure.reader.read(selection, logged, np.zeros_like(cell), before)
        except InvalidInputError as error:
            text = str(error).replace("the family normal", "normal noise")
            text = text.replace("the family", "log-normal noise")
            raise InvalidInputError(f"{measure.field}.{text}") from None
        self.readings.append(reading)
        rows = reading.rows
        if rows.count is not None:
            self.count[cell] = rows.count
        self._report(measure, reading)
        order = np.argsort(cell, kind="stable")

        def scaled(ends: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
            lower, upper = (self.on_noise_scale(number, end) for end in ends)
            return np.where(logged & (ends[0] <= 0), -np.inf, lower)[order], upper[order]

        columns = {
            column_symbol(name): self._numbers(item, name, selection)[order]
            for name in columns_among(ex.symbols_in(measure.of_rows))
        }
        self.values.append(MeasureValues(time[order], *scaled(rows.bounds()), columns))
        self.owners.append(cell[order])
        self.sources.append(np.flatnonzero(~lacking)[order])
        exact = rows[rows.censor_type == CensorType.EXACT]
        self.constant += float(exact.cells @ self.log_slopes(number, exact.lower))
        if reading.rounded_to:
            # A grid that was only found, not stated, leaves the likelihood a density.
            rounded = rows.cells[rows.censor_type == CensorType.INTERVAL].sum()
            self.constant -= float(rounded * np.log(reading.rounded_to))
        return rows.window and scaled(rows.window)

    def _report(self, measure: MeasureModel, reading: ObservedValues) -> None:
        counts = np.bincount(reading.rows.censor_type, reading.rows.cells, len(CensorType))
        found: dict[str, Any] = {kind.name.lower(): int(counts[kind]) for kind in CensorType}
        if measure.field in self._wild and len(wild := self._wild[measure.field][2]):
            found["outliers"] = len(wild)
            message = (
                f"{measure.name}: {len(wild):,} of its values lie far from all others, and are set "
                f"aside: {quoted(f'{v:g}' for v in wild)}. To fit them too, give outliers as keep."
            )
            self.warnings.append(Notice(code="outliers_set_aside", message=message))
        if reading.scale.cofactor:
            found["cofactor"] = reading.scale.cofactor
        self.reports[measure.item].observations[measure.name] = Censoring(
            **found, rounded_to=reading.rounded_to, piles=list(reading.piles), gate=reading.gate
        )
        none = np.zeros(0, dtype=np.int64)
        for notice in reading_warnings(reading, none, reading.piles, int(counts.sum())):
            self.warnings.append(
                Notice(code=notice.code, message=f"{measure.name}: {notice.message}")
            )

    def _add_windows(self, windows: list[tuple[Floats, Floats] | None]) -> None:
        cut = [owner for owner, window in zip(self.owners, windows, strict=True) if window]
        if not cut:
            return
        cells = np.unique(np.concatenate(cut))
        self.count = np.append(self.count, -self.count[cells])
        self.covariates = {k: np.append(v, v[cells]) for k, v in self.covariates.items()}
        for number, window in enumerate(windows):
            if window:
                values, owner = self.values[number], self.owners[number]
                twice = values.mapped(lambda array: np.tile(array, 2))
                twice.lower[len(owner) :], twice.upper[len(owner) :] = window
                self.values[number] = twice
                self.owners[number] = np.append(owner, self.n_cells + np.searchsorted(cells, owner))
