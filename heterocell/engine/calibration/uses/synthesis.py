"""A table of cells drawn from a calibration, in the columns that its request reads."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.calibration.fitting.cell_table import ITEM, SUBPOPULATION
from heterocell.engine.calibration.modelling.cells import Read
from heterocell.engine.calibration.modelling.specification import (
    CalibrationSpecification,
    MeasureModel,
)
from heterocell.engine.calibration.modelling.unknowns import columns_among
from heterocell.engine.calibration.uses.replicas import Remeasured, Replicas
from heterocell.engine.formulas import expression as ex
from heterocell.engine.tables.censored_times import REACHED
from heterocell.engine.tables.columns import match_column
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.schemas.calibration_results import MeasuredRows
from heterocell.schemas.observations import CensorType, Window
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import TYPES, Column, Gate

# More rows are drawn only where as many were measured.
MAX_ROWS = 10_000_000
_NUMBERS = ("value", "lower", "upper", "until", "after")


def _recorded_in(measure: MeasureModel) -> dict[str, str]:
    """Return the columns that hold a measure's values, by their field of `observe`."""
    names = {k: v for k, v in measure.reader.names.items() if k in (*_NUMBERS, "event")}
    return names | ({"reached": names["value"] + REACHED} if "until" in names else {})


def _read_by(spec: CalibrationSpecification, item: int) -> Iterator[Column]:
    """Yield the columns that the request reads of one item of `data`."""
    measured, columns = spec.request.data[item], spec.columns[item]
    measures = [each for each in spec.measures if each.item == item]
    named = [*spec.keys[item], measured.time, *spec.covariates]
    named += RowFormula(measured.where, columns, "where").needed
    for each in measures:
        named += [*columns_among(ex.symbols_in(each.of_rows)), *each.reader.names.values()]
        named += _recorded_in(each).values()
    drawn = {v for m in measures for k, v in _recorded_in(m).items() if k in _NUMBERS}
    used = [match_column(name, columns, "data") for name in named if isinstance(name, str)]
    for column in (column for column in columns if column in used):
        is_whole = column.name in drawn and column.type == "integer"
        change = {"type": "number" if is_whole else column.type, "formula": None}
        yield column.model_copy(update=change)


def _labels(spec: CalibrationSpecification) -> set[str]:
    """Return the columns that number the new cells: of several, the last that is no covariate."""
    read = {name.casefold() for name in spec.covariates}
    return {max(keys[::-1], key=lambda k: k.casefold() not in read) for keys in spec.keys if keys}


def _copied_columns(spec: CalibrationSpecification) -> dict[str, Column]:
    """Return the columns of all items. Where two disagree on a type, the wider one holds both."""
    found: dict[str, Column] = {}
    widths = ["boolean", "integer", "number", "text"]
    for column in (each for item in range(len(spec.columns)) for each in _read_by(spec, item)):
        first = found.setdefault(column.name, column)
        first.type = max(first.type, column.type, key=widths.index)
    for name in _labels(spec):
        found[name] = Column(name=name, type="integer", role="id")
    return found


def _gate(spec: CalibrationSpecification, column: str, read: Sequence[MeasuredRows]) -> Gate | None:
    """Return the range that holds the gates of all measures of a column, if all have one."""
    own = (m for m in spec.measures if m.reader.names.get("value") == column)
    gates = [read[m.item].observations[m.name].gate or Window(lower=None, upper=None) for m in own]
    lower, upper = ([getattr(gate, side) for gate in gates] for side in ("lower", "upper"))
    widest = Gate(
        lower=None if None in lower else min(lower, default=None),
        upper=None if None in upper else max(upper, default=None),
    )
    return None if widest == Gate() else widest


def synthetic_columns(
    spec: CalibrationSpecification, read: Sequence[MeasuredRows] = ()
) -> list[Column]:
    """Return the columns that the request reads, then the item and each cell's true values.

    `read` is the `data` of the calibration's result. Its gates go into the columns, since no row
    is left for the request's `where` to cut off.
    """
    columns = list(_copied_columns(spec).values())
    for column in columns if read else ():
        column.gate = _gate(spec, column.name, read)
    added = [Column(name=ITEM, type="integer", role="group")]
    added += [Column(name=f"{name}_true", type="number", role="varied") for name in spec.varied]
    added.append(Column(name=f"{SUBPOPULATION}_true", type="text", role="membership"))
    for column in added[len(spec.columns) == 1 : len(added) - (len(spec.laws) == 1)]:
        while column.name.casefold() in {each.name.casefold() for each in columns}:
            column.name += "_new"
        columns.append(column)
    return columns


class SyntheticCells:
    """Draws as many cells as were measured, or `cells` in each condition and snapshot.

    `rows` and the ranges of `table` count cells, since the rows of one cell are drawn together.
    """

    def __init__(self, replicas: Replicas, read: Read, cells: int | None, seed: int) -> None:
        self._replicas, self._read, self._seed = replicas, read, seed
        self._cells = measured = replicas.cells
        self._spec = measured.spec
        conditions, random = replicas.conditions, np.random.default_rng(seed)
        items = zip(self._spec.request.data, measured.items, strict=True)
        groups = [np.arange(len(measured.labels)), *(r.cell for k, r in items if not k.cell)]
        groups = [part for group in groups if len(group) for part in conditions.split(group)]
        groups = [group for group in groups if measured.count[group].any()]
        sizes = [cells or int(measured.count[group].sum()) for group in groups]
        lengths = np.bincount(np.concatenate([item.cell for item in measured.items]))
        rows = round(
            sum(size * lengths[own].mean() for own, size in zip(groups, sizes, strict=True))
        )
        if rows > max(MAX_ROWS, lengths.sum()):
            raise InvalidInputError(
                f"cells: that makes {rows:,} rows; the limit is {MAX_ROWS:,}. Ask for fewer cells."
            )
        chosen = [conditions.like(*each, random) for each in zip(groups, sizes, strict=True)]
        self._like = np.sort(np.concatenate(chosen))
        self.rows = len(self._like)

    def table(self, start: int, stop: int) -> pl.DataFrame:
        """Return the rows of a range of the cells. They depend only on the seed and the range."""
        spec, like = self._spec, self._like[start:stop]
        new = self._replicas.draw(like, np.random.default_rng([self._seed, start]))
        if not new.found.all():
            raise InvalidInputError(
                "fit: the calibrated population has next to no cells like some measured ones. The "
                "model fails for them, or misses their truncation. Check the fit's warnings."
            )
        columns, copied = synthetic_columns(spec), _copied_columns(spec)
        tables = []
        for item in range(len(spec.columns)):
            cell, table = self._item(item, like, new.values)
            table |= {name: pl.Series(start + cell) for name in _labels(spec) & table.keys()}
            added = [pl.Series(np.full(len(cell), item))] * (len(spec.columns) > 1)
            added += map(pl.Series, new.varied[cell].T)
            added.append(pl.Series([law.name for law in spec.laws])[new.members[cell]])
            table |= {k.name: v for k, v in zip(columns[len(copied) :], added, strict=False)}
            empty = pl.Series([None]).new_from_index(0, len(cell))
            typed = {k.name: table.get(k.name, empty).cast(TYPES[k.type]) for k in columns}
            tables.append(pl.DataFrame(typed))
        return pl.concat(tables)

    @cached_property
    def _frames(self) -> list[pl.DataFrame]:
        """The used rows of each item, with the columns that the request reads."""
        data, items = self._spec.request.data, self._cells.items
        names = ([column.name for column in _read_by(self._spec, k)] for k in range(len(data)))
        parts = zip(data, names, items, strict=True)
        return [self._read(each.dataset, own)[rows.selection.rows] for each, own, rows in parts]

    def _item(
        self, item: int, like: Ints, values: list[Remeasured]
    ) -> tuple[Ints, dict[str, pl.Series]]:
        """Return the new cell of each new row of an item, and the columns of those rows."""
        frame, owner = self._frames[item], self._cells.items[item].cell
        measured = pl.DataFrame({"like": owner}).with_row_index("source")
        pairs = pl.DataFrame({"like": like}).with_row_index("cell").join(measured, "like")
        cell, source = (
            pairs.sort("cell", "source").select("cell", "source").cast(pl.Int64).to_numpy().T
        )
        table = frame[source].to_dict()
        for number, measure in enumerate(self._spec.measures):
            if measure.item != item:
                continue
            new = values[number]
            keys = new.cell * len(frame) + self._cells.sources[number][new.place]
            rows = np.searchsorted(cell * len(frame) + source, keys)
            written = self._written(number, new)
            for field, name in _recorded_in(measure).items():
                table[name] = written[field].clear(len(cell)).scatter(rows, written[field])
            if count := measure.reader.names.get("count"):
                table[count] = pl.Series(np.ones(len(cell), dtype=np.int64))
        return cell, table

    def _written(self, number: int, new: Remeasured) -> dict[str, pl.Series]:
        """Return the columns that a measure's `observe` reads as these observations, by field."""
        measure, reading = self._spec.measures[number], self._cells.readings[number]
        names, frame, rows = _recorded_in(measure), self._frames[measure.item], new.recorded
        left, right = (rows.censor_type == side for side in (CensorType.LEFT, CensorType.RIGHT))
        # A recorded value stands for a range that reaches beyond it, or else is its middle.
        inner = (
            rows.upper - reading.reach[1] if any(reading.reach) else (rows.lower + rows.upper) / 2
        )
        value = np.where(rows.censor_type == CensorType.INTERVAL, inner, rows.upper)
        for pile in reading.piles:
            value[(left & (value == pile.upper)) | (right & (value == pile.lower))] = pile.value
        numbers = dict(zip(("lower", "upper"), rows.bounds(), strict=True))
        numbers |= {"value": value, "until": rows.upper, "after": rows.lower}
        if "until" in names:
            numbers["value"] = np.where(right, np.inf, value)
        found = {k: _series(v) for k, v in numbers.items()}
        found["reached"] = pl.Series(~right)
        if "value" in names and frame[names["value"]].dtype == pl.String:
            signs = np.select([left, right & ("event" not in names)], ["<", ">"], "")
            found["value"] = pl.Series(signs, dtype=pl.String) + found["value"].cast(pl.String)
        if "event" in names:
            events = frame[names["event"]][self._cells.sources[number]]
            found["event"] = events[self._same_fate(number, new.place, right)]
        return found

    def _same_fate(self, measure: int, place: Ints, censored: Bools) -> Ints:
        """Return a measured value with the same fate as each new one: if it can, its own."""
        was_censored = self._replicas.measured[measure].censor_type == CensorType.RIGHT
        other = np.where(censored, was_censored.argmax(), was_censored.argmin())
        return np.where(was_censored[place] == censored, place, other)


def _series(values: Floats) -> pl.Series:
    """Return values with nulls for open ends, and without the rounding errors of a grid."""
    return pl.Series(np.where(np.isinf(values), np.nan, values), nan_to_null=True).round_sig_figs(
        12
    )
