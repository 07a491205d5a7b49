"""Polygon gates."""

from collections.abc import Sequence

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.ranges import recorded, span_of
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Range
from heterocell.schemas.resources import Gate
from heterocell.schemas.table_jobs import Polygon


def inside_polygon(table: Table, polygon: Polygon) -> tuple[Bools, Bools]:
    """Return which rows lie inside, and which are undecided for a missing or censored value."""
    # Imported here because matplotlib is slow to load, and few jobs have a polygon.
    from matplotlib.path import Path

    columns = (find_column(name, table.columns, "gates") for name in (polygon.x, polygon.y))
    low, high = np.stack([span_of(table.frame, column, "gates") for column in columns], axis=-1)
    vertices = np.array(polygon.vertices)
    outside = ((high < vertices.min(axis=0)) | (low > vertices.max(axis=0))).any(axis=1)
    unknown = (low != high).any(axis=1) & ~outside
    candidates = np.flatnonzero(~outside & ~unknown)
    scale = np.log if polygon.scale == "log" else np.positive
    inside = np.zeros(len(low), dtype=bool)
    inside[candidates] = Path(scale(vertices)).contains_points(scale(low[candidates]))
    return inside, unknown


def extent_gates(table: Table, polygons: Sequence[Polygon], kept: Bools) -> dict[str, Gate]:
    """Give the columns' gates once the polygons have cut each axis to their extent along it."""
    ranges: dict[str, Range] = {}
    for polygon in polygons:
        for name, ends in zip((polygon.x, polygon.y), np.array(polygon.vertices).T, strict=True):
            column = find_column(name, table.columns, "gates")
            values = recorded(span_of(table.frame, column, "gates"))
            lower = _edge(ends.min(), np.inf, values, kept)
            upper = _edge(ends.max(), -np.inf, values, kept)
            if earlier := ranges.get(column.name):
                lower = max(lower, earlier.min or 0.0)
                upper = min(upper, earlier.max or 0.0)
            ranges[column.name] = Range(min=lower, max=upper)
    extents = RowFilter({**ranges}, table.columns)
    return extents.select(lambda _: table.frame, table.frame.columns).gates


def _edge(end: float, inward: float, values: Floats, kept: Bools) -> float:
    """Move an end inward if the rows that lie exactly on it have counted as outside."""
    on_edge = values == end
    return float(np.nextafter(end, inward) if on_edge.any() and not kept[on_edge].any() else end)
