"""A dataset's cells, with each column read and laid out once."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from heterocell.engine.arrays import Floats
from heterocell.engine.plots.parallel import classes
from heterocell.engine.plots.parallel.classes import MAX_CLASSES, ColourClasses
from heterocell.engine.plots.parallel.dimensions import (
    MAX_LABELS,
    Dimension,
    as_numbers,
    dimension,
    suits_asinh,
)
from heterocell.engine.subpopulations.columns import names_in
from heterocell.engine.tables.censored_times import UNTIL, all_names
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.polygons import PolygonTest
from heterocell.engine.tables.selection import NoRowsError, RowFilter
from heterocell.schemas.plots import AxisScale
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import Polygon

MAX_VALUES = 200_000_000
_DEFAULT_AXES = 10
_CANDIDATES = 40


def shown_columns(columns: Sequence[Column]) -> list[Column]:
    """Return the columns without ids, the status, and the companions of censored times."""
    restating = {k for c in columns if c.censored for k in all_names(c, columns) - {c.name}}
    return [c for c in columns if c.role not in ("id", "status") and c.name not in restating]


class PlottedCells:
    """Caches a dataset's columns, axes and colour classes, without the cells that failed.

    `read` returns the named columns.
    """

    def __init__(
        self, columns: Sequence[Column], n_rows: int, read: Callable[[list[str]], pl.DataFrame]
    ) -> None:
        # Without the role, a filter does not look for failed cells again.
        self.columns = [
            c.model_copy(update={"role": "id"}) if c.role == "status" else c for c in columns
        ]
        self._by_name = {column.name: column for column in self.columns}
        self._n_rows = n_rows
        self._read = read
        self._series: dict[str, pl.Series] = {}
        self._dimensions: dict[tuple[str, AxisScale | None], Dimension] = {}
        self._classes: dict[str | None, ColourClasses] = {}
        self._status = [column.name for column in columns if column.role == "status"]
        self._good: pl.Series | None = None

    @property
    def cells(self) -> int:
        return len(self.series(next(iter(list(self._series) or self._by_name))))

    @property
    def failed(self) -> int:
        return self._n_rows - self.cells

    @property
    def bytes_held(self) -> int:
        """Return the approximate memory that the cached columns, axes and classes take."""
        laid_out = 2 * len(self._dimensions) + len(self._classes)
        stored = sum(each.estimated_size() for each in list(self._series.values()))
        return int(stored) + self._n_rows * laid_out

    def frame(self, names: Sequence[str]) -> pl.DataFrame:
        """Return the named columns. A read is a pass over the dataset, so ask for all at once."""
        names = list(dict.fromkeys(names))
        if missing := [name for name in names if name not in self._series]:
            self._check_size(len(names))
            status = self._status if self._good is None else []
            frame = self._read(list(dict.fromkeys([*missing, *status])))
            for name in status:
                self._good = frame[name] == "ok"
            frame = frame if self._good is None else frame.filter(self._good)
            self._series |= {name: frame[name].rechunk() for name in missing}
        return pl.DataFrame([self._series[name] for name in names])

    def series(self, name: str) -> pl.Series:
        return self.frame([name]).to_series()

    def label(self, name: str) -> str:
        return self._by_name[name].label

    def numbers(self, name: str) -> Floats:
        return self.series(name).cast(pl.Float64).to_numpy()

    def dimensions(
        self, names: Sequence[str], scales: dict[str, AxisScale] | None = None
    ) -> list[Dimension]:
        """Return the columns as axes. One that `scales` lacks gets the scale that suits it."""
        keys = [(name, (scales or {}).get(name)) for name in names]
        self.frame(names)
        for name, scale in set(keys) - self._dimensions.keys():
            column = self._by_name[name]
            until = self.numbers(name + UNTIL) if column.censored else None
            wanted = scale or self._channel_scale(column)
            self._dimensions[name, scale] = dimension(
                self.series(name), wanted, until, column.order
            )
        return [self._dimensions[key] for key in keys]

    def _channel_scale(self, column: Column) -> AxisScale | None:
        """Return the scale that a cytometer's channel calls for, if any."""
        if column.detector and column.detector.bins and column.detector.bins.scale == "log":
            return "log"
        is_channel = column.detector or column.compensated is not None
        return "asinh" if is_channel and suits_asinh(self.series(column.name)) else None

    def classes(self, name: str | None) -> ColourClasses:
        """Return the colour classes of a column, or one class of all cells for None."""
        if name not in self._classes:
            self._classes[name] = self._classify(name)
        return self._classes[name]

    def _classify(self, name: str | None) -> ColourClasses:
        if not name or not self.cells:
            return classes.one_class(self.cells)
        series = self.series(name)
        column = self._by_name[name]
        components = names_in(self.columns, column.name)
        is_component = (column.role, column.type) == ("membership", "text")
        if is_component and series.is_in(components).all(ignore_nulls=False):
            return classes.components_of(series, components)
        return classes.classes_of(series, column.censored, column.order)

    def rows(self, brush: RowFilter) -> NDArray[np.uint32]:
        """Return the indices of the cells that a brush keeps."""
        try:
            kept = brush.select(self.frame, [self.columns[0].name]).rows
        except NoRowsError:
            return np.zeros(0, dtype=np.uint32)
        return kept.to_numpy().astype(np.uint32)

    def inside(self, gate: Polygon) -> NDArray[np.uint32]:
        """Return the indices of the cells that a `transform` job would keep with this gate."""
        pair = [find_column(name, self.columns, "gate") for name in (gate.x, gate.y)]
        frame = self.frame([c.name for c in pair] + [c.name + UNTIL for c in pair if c.censored])
        test = PolygonTest(Table(self.columns, frame), gate)
        return np.flatnonzero(test.inside).astype(np.uint32)

    def default_colour(self) -> str | None:
        """Return the column to colour by: a fit's component, a fate, or one with a few labels."""
        labelled = [c for c in shown_columns(self.columns) if c.type in ("boolean", "text")]
        labelled.sort(key=lambda c: (c.role != "membership", c.type != "boolean"))
        names = (column.name for column in labelled[:_CANDIDATES])
        return next((k for k in names if 1 < self.series(k).n_unique() <= MAX_CLASSES), None)

    def axis_columns(self, colour: str | None) -> list[str]:
        """Return the columns worth an axis, without a two-valued one that the colours show."""
        return [
            c.name
            for c in shown_columns(self.columns)
            if c.role != "membership" and (c.name, c.type) != (colour, "boolean")
        ]

    def default_axes(self, colour: str | None, most: int = _DEFAULT_AXES) -> list[str]:
        """Return the first few of `axis_columns`."""
        names = self.axis_columns(colour)
        self.frame(names[:most])
        fitting = (name for name in names[:_CANDIDATES] if self._fits_axis(self.series(name)))
        return list(islice(fitting, most)) or [self.columns[0].name]

    @staticmethod
    def _fits_axis(series: pl.Series) -> bool:
        is_text = series.dtype == pl.String
        return not is_text or series.n_unique() <= MAX_LABELS or as_numbers(series) is not None

    def _check_size(self, columns: int) -> None:
        if self._n_rows * columns > MAX_VALUES:
            raise InvalidInputError(
                f"{self._n_rows:,} cells in {columns} columns are over the {MAX_VALUES:,} values "
                "that one picture takes. Show fewer axes, or a part of the cells."
            )
