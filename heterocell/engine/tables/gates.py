"""Polygon gates."""

import numpy as np

from heterocell.engine.arrays import Bools
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.ranges import span_of
from heterocell.schemas.table_jobs import Polygon


def gate(table: Table, polygon: Polygon) -> tuple[Bools, Bools]:
    """Whether each row lies inside, and whether a missing or censored value leaves that open."""
    from matplotlib.path import Path

    columns = (find_column(name, table.columns, "gates") for name in (polygon.x, polygon.y))
    low, high = np.stack([span_of(table.frame, column, "gates") for column in columns], axis=-1)
    vertices = np.array(polygon.vertices)
    clear = ((high < vertices.min(axis=0)) | (low > vertices.max(axis=0))).any(axis=1)
    unknown = (low != high).any(axis=1) & ~clear
    candidates = np.flatnonzero(~clear & ~unknown)
    scale = np.log if polygon.scale == "log" else np.positive
    inside = np.zeros(len(low), dtype=bool)
    inside[candidates] = Path(scale(vertices)).contains_points(scale(low[candidates]))
    return inside, unknown
