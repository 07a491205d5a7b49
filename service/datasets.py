"""The calls on datasets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import polars as pl
import sqlalchemy as sa
from fastapi import Query, Response
from fastapi.responses import StreamingResponse
from pydantic import JsonValue

from heterocell.engine.tables import export
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.reading import Options, Upload, read_table
from heterocell.schemas.problems import ConflictError
from heterocell.schemas.resources import Dataset, DatasetPage, RowPage
from heterocell.service import routing
from heterocell.service.context import Call, Context, Cursor, Limit, MetadataQuery, short_text
from heterocell.service.idempotency import IdempotencyKey, Store, once
from heterocell.service.uploads import Received, ReceivedFile, file_body
from heterocell.store import catalogue, datasets, tables, tags
from heterocell.store.database import new_id
from heterocell.workers.inputs import StoredInputs

router = routing.router("datasets")
_MOST_PAGE_VALUES = 1_000_000
_STREAMS = {
    "csv": (export.as_csv, "text/csv"),
    "parquet": (export.as_parquet, "application/vnd.apache.parquet"),
}
_STREAMED: dict[str, Any] = {
    media: {"schema": {"type": "string", "format": "binary"}} for _, media in _STREAMS.values()
}


@router.post("", status_code=201, openapi_extra=file_body("strain,minutes\nwt,95\nwt,120"))
def upload_dataset(
    call: Call,
    file: ReceivedFile,
    metadata: MetadataQuery,
    decimal: Annotated[
        Literal["point", "comma"] | None, Query(description="For 1,234 and 1.234.")
    ] = None,
    key: IdempotencyKey = None,
) -> Dataset:
    """A table with one row per cell, as CSV or Parquet."""
    dataset, mark = new_id("dataset"), decimal and {"point": ".", "comma": ","}[decimal]
    options = Options(call.settings.max_columns, call.settings.max_dataset_bytes, mark)

    def prepare() -> Store:
        return _spooled(call, dataset, file, read_table(file.path, options), metadata)

    return get_dataset(call, once(call, key, file.sha256, dataset, prepare))


def _spooled(
    call: Context, dataset: str, file: Received, upload: Upload, metadata: dict[str, JsonValue]
) -> Store:
    """Pieces wait on the disk, so that neither memory nor the write lock holds a large table."""
    spooled: list[tuple[datasets.Piece, Path]] = []
    for block in upload.blocks:
        for piece in datasets.encode(block, upload.columns):
            path = file.path.with_name(f"{len(spooled)}.parquet")
            path.write_bytes(piece.parquet)
            spooled.append((piece._replace(parquet=b""), path))

    call.database.check_room(sum(path.stat().st_size for _, path in spooled))

    def store(connection: sa.Connection) -> None:
        row = {"id": dataset, "project": call.project, "name": file.name, "sha256": file.sha256}
        described = {"columns": upload.columns, "reading": upload.reading, "metadata": metadata}
        connection.execute(tables.datasets.insert(), row | described)
        tags.add(connection, metadata, dataset=dataset)
        datasets.append(
            connection, dataset, (p._replace(parquet=path.read_bytes()) for p, path in spooled)
        )
        datasets.complete(connection, dataset)

    return store


@router.get("")
def list_datasets(
    call: Call,
    metadata: MetadataQuery,
    name: Annotated[str | None, short_text("Only those of this name.")] = None,
    job: Annotated[str | None, short_text("Only those that this job made.")] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> DatasetPage:
    """Complete datasets, newest first."""
    own = tables.datasets.c
    filters = [own.project == call.project, own.n_rows.is_not(None)]
    filters += [own[field] == value for field, value in (("name", name), ("job", job)) if value]
    filters += tags.filters(tables.datasets, metadata)
    with call.database.read() as connection:
        rows, next_cursor = catalogue.page(connection, tables.datasets, filters, cursor, limit)
    return DatasetPage(items=[Dataset(**row._mapping) for row in rows], next_cursor=next_cursor)


@router.get("/{id}")
def get_dataset(call: Call, id: str) -> Dataset:
    """Also by the id of the job that yields it."""
    return Dataset(**StoredInputs(call.database, call.project).dataset(id)._mapping)


@router.get("/{id}/rows", response_model=RowPage, responses={200: {"content": _STREAMED}})
def get_rows(
    call: Call,
    id: str,
    format: Literal["csv", "parquet", "json"] = "json",
    column: Annotated[
        list[str] | None, Query(description="Repeat it for each; by default all.")
    ] = None,
    cursor: Cursor = None,
    limit: Annotated[int, Query(ge=1, le=100_000, description="Rows in a JSON page.")] = 1000,
) -> Response:
    """The table in its stored order. CSV and Parquet are streamed whole; JSON is paged."""
    dataset = get_dataset(call, id)
    if dataset.n_rows is None:
        raise ConflictError(f"The dataset has no rows: job {dataset.job!r} has not succeeded.")
    named = (find_column(name, dataset.columns, "column") for name in column or ())
    columns = list({each.name: each for each in named}.values()) or dataset.columns
    start = cursor or 0
    if format == "json":
        stop = start + min(limit, _MOST_PAGE_VALUES // len(columns))
        rows = pl.concat(datasets.frames(call.database, dataset.id, columns, start, stop))
        next_cursor = f'"{stop}"' if stop < dataset.n_rows else "null"
        return Response(
            f'{{"items":{rows.write_json()},"next_cursor":{next_cursor}}}',
            media_type="application/json",
        )
    write, media_type = _STREAMS[format]
    content: Iterator[bytes] = write(datasets.frames(call.database, dataset.id, columns, start))
    headers = {"Content-Disposition": f'attachment; filename="{dataset.id}.{format}"'}
    return StreamingResponse(content, media_type=media_type, headers=headers)


@router.delete("/{id}", status_code=204)
def delete_dataset(call: Call, id: str) -> None:
    """An upload that no job refers to. What a job made goes with that job."""
    with call.database.write() as connection:
        catalogue.delete(connection, tables.datasets, call.project, id)
    call.database.free_space()
