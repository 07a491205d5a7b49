"""Polygon gates."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.ranges import ValueRange, recorded, span_of
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Range
from heterocell.schemas.resources import Column, Gate
from heterocell.schemas.table_jobs import Polygon

# An event at a limit moves inward by this share, so that an edge along the limit holds it.
_INWARD = 1e-9


class PolygonTest:
    """Which rows of a table lie `inside` a polygon.

    An event at a detector's limit lies where a plot shows it: on that limit. Other rows with a
    censored or missing value may be `undecided`. `points`, shape (rows, 2), has each
    row's values or their bounds, and `labels` names the two axes.
    """

    def __init__(self, table: Table, polygon: Polygon) -> None:
        # Imported here because matplotlib is slow to load, and few jobs have a polygon.
        from matplotlib.path import Path

        self._polygon = polygon
        self._columns = [find_column(k, table.columns, "gates") for k in (polygon.x, polygon.y)]
        self.labels = [column.label for column in self._columns]
        low, high = np.stack([span_of(table.frame, c, "gates") for c in self._columns], axis=-1)
        self.points = recorded(ValueRange(low, high))
        for axis, column in enumerate(self._columns):
            for limit, inward in zip(_limits(column), (_INWARD, -_INWARD), strict=True):
                at_limit = self.points[:, axis] == limit
                low[at_limit, axis] = high[at_limit, axis] = limit + inward * (abs(limit) or 1)
        vertices = np.array(polygon.vertices)
        outside = ((high < vertices.min(axis=0)) | (low > vertices.max(axis=0))).any(axis=1)
        self.undecided: Bools = (low != high).any(axis=1) & ~outside
        candidates = np.flatnonzero(~outside & ~self.undecided)
        self.inside = np.zeros(len(low), dtype=bool)
        path = Path(on_scales(polygon, vertices))
        self.inside[candidates] = path.contains_points(on_scales(polygon, low[candidates]))

    def marked(self, table: Table) -> Table:
        """Return the table with a column of the polygon's name, which is true inside it."""
        states = {column.compensated for column in self._columns} - {None}
        compensated = all(states) if states else None
        column = Column(name=str(self._polygon.name), type="boolean", compensated=compensated)
        values = pl.Series(self.inside).set(pl.Series(self.undecided), None)
        return table.extended(column, values, "gates")


def _limits(column: Column) -> tuple[float, float]:
    """Return the lower and the upper limit of a column's detector; NaN where it has none."""
    lower, upper = (
        (column.detector.lower, column.detector.upper) if column.detector else (None, None)
    )
    return np.nan if lower is None else lower, np.nan if upper is None else upper


def on_scales(polygon: Polygon, points: Floats) -> Floats:
    """Return points (n, 2) on the scales on which the polygon's edges are straight."""
    axes = zip(points.T, polygon.scales, polygon.cofactors, strict=True)
    return np.column_stack(
        [
            np.log(x) if scale == "log" else np.arcsinh(x / cofactor) if scale == "asinh" else x
            for x, scale, cofactor in axes
        ]
    )


def extent_gates(table: Table, polygons: Sequence[Polygon], kept: Bools) -> dict[str, Gate]:
    """Give the columns' gates once the polygons have cut each axis to their extent along it.

    A polygon that reaches a detector's limit does not cut the axis on that side.
    """
    ranges: dict[str, tuple[float, float]] = {}
    for polygon in polygons:
        for name, ends in zip((polygon.x, polygon.y), np.array(polygon.vertices).T, strict=True):
            column = find_column(name, table.columns, "gates")
            values = recorded(span_of(table.frame, column, "gates"))
            (lower, upper), (floor, top) = (
                ranges.get(column.name, (-np.inf, np.inf)),
                _limits(column),
            )
            if not ends.min() <= floor:
                lower = max(lower, _edge(ends.min(), np.inf, values, kept))
            if not ends.max() >= top:
                upper = min(upper, _edge(ends.max(), -np.inf, values, kept))
            ranges[column.name] = lower, upper
    cuts = {
        name: Range(min=low if low > -np.inf else None, max=high if high < np.inf else None)
        for name, (low, high) in ranges.items()
    }
    extents = RowFilter({**cuts}, table.columns)
    return extents.select(lambda _: table.frame, table.frame.columns).gates


def _edge(end: float, inward: float, values: Floats, kept: Bools) -> float:
    """Move an end inward if the rows that lie exactly on it have counted as outside."""
    on_edge = values == end
    return float(np.nextafter(end, inward) if on_edge.any() and not kept[on_edge].any() else end)
