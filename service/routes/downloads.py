"""The calls that give a result as flat tables, and the cells that a brush keeps."""

from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import polars as pl
from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from heterocell.engine.tables.formats.export import as_csv
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.plots import FlatTable, FlatTables
from heterocell.schemas.problems import ConflictError, NotFoundError, suggestion
from heterocell.sdk.display import header_of
from heterocell.sdk.result_tables import Row, tables_of
from heterocell.sdk.summary import main_columns
from heterocell.service import routing
from heterocell.service.context import Call
from heterocell.service.lims.report import frame_of
from heterocell.service.routes.brushes import Brush, where_of
from heterocell.service.routes.datasets import get_dataset
from heterocell.service.routes.jobs import read_result
from heterocell.store import datasets
from heterocell.workers.inputs import StoredInputs

of_jobs, of_datasets = routers = routing.router("jobs"), routing.router("datasets")
_CSV: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
}


@of_jobs.get("/{id}/tables")
def list_tables(
    call: Call,
    id: str,
    limit: Annotated[int, Query(ge=1, le=10_000, description="Rows of each table.")] = 200,
) -> FlatTables:
    """Return a job's result as flat tables, the main one first; 409 unless it has succeeded."""
    result = read_result(call, id)

    def flat(name: str, rows: list[Row]) -> FlatTable:
        first = rows[:limit]
        main = main_columns(result.kind, name, first)
        return FlatTable(
            name=name, columns=header_of(first), main_columns=main, n_rows=len(rows), rows=first
        )

    return FlatTables([flat(name, rows) for name, rows in tables_of(result).items() if rows])


@of_jobs.get("/{id}/tables/{name}.csv", **_CSV)
def get_table(call: Call, id: str, name: str) -> Response:
    """Return all rows of one of a result's tables."""
    tables = {key: rows for key, rows in tables_of(read_result(call, id)).items() if rows}
    if name not in tables:
        raise NotFoundError(f"The result has no table {name[:100]!r}. {suggestion(name, tables)}")
    return Response(b"".join(as_csv(iter([frame_of(tables[name])]))), media_type="text/csv")


@of_datasets.get("/{id}/brushed.csv", **_CSV)
def get_brushed_rows(call: Call, id: str, where: Brush = None) -> Response:
    """Return the rows that a job with this `where` would use, with all their columns."""
    dataset = get_dataset(call, id)
    if dataset.n_rows is None:
        raise ConflictError(f"The dataset has no rows: job {dataset.job!r} has not succeeded.")
    inputs = StoredInputs(call.database, call.project)
    brush = RowFilter(where_of(where) if where else None, dataset.columns)
    rows = brush.select(lambda names: inputs.frame(id, names), [dataset.columns[0].name]).rows
    kept = np.zeros(dataset.n_rows, dtype=bool)
    kept[rows.to_numpy()] = True

    def frames() -> Iterator[pl.DataFrame]:
        start = 0
        for frame in datasets.frames(call.database, dataset.id, dataset.columns):
            yield frame.filter(kept[start : start + len(frame)])
            start += len(frame)

    return StreamingResponse(as_csv(frames()), media_type="text/csv")
