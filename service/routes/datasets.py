"""The calls on datasets."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
import sqlalchemy as sa
from fastapi import Depends, Query, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from pydantic import JsonValue, ValidationError

from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.combining import Table
from heterocell.engine.tables.formats import export
from heterocell.engine.tables.formats.reading import read_table
from heterocell.engine.tables.formats.upload import UploadLimits
from heterocell.engine.tables.formats.workbook import as_workbook
from heterocell.schemas.problems import ConflictError, TooLargeError
from heterocell.schemas.resources import Dataset, DatasetPage, ReadOptions, Renaming, RowPage
from heterocell.service import routing
from heterocell.service.context import (
    NEXT_CURSOR,
    Call,
    Context,
    Cursor,
    Limit,
    MetadataQuery,
    short_text,
)
from heterocell.service.idempotency import IdempotencyKey, Store, once
from heterocell.service.uploads import Received, ReceivedFile, file_body, parsing
from heterocell.store import catalogue, datasets, tables, tags
from heterocell.store.database import new_id
from heterocell.workers.contract import Reference
from heterocell.workers.inputs import StoredInputs

router = routing.router("datasets")
_MOST_PAGE_VALUES, _MOST_PAGE_BYTES = 1_000_000, 16 * 2**20
_MOST_OPTION_VALUES = 100_000
# Excel's limits, less a row for the header.
_SHEET_ROWS, _SHEET_COLUMNS = 1_048_575, 16_384
_SHEET_VALUES = 10_000_000
_MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_STREAMED: dict[str, Any] = {
    media: {"schema": {"type": "string", "format": "binary"}} for media in _MEDIA_TYPES.values()
}


def _option(name: str) -> Any:
    return Query(description=ReadOptions.model_fields[name].description)


async def _read_options(
    decimal: Annotated[Literal["point", "comma"] | None, _option("decimal")] = None,
    sheet: Annotated[str | None, _option("sheet")] = None,
    header_line: Annotated[int | None, _option("header_line")] = None,
    compensate: Annotated[bool | None, _option("compensate")] = None,
    spillover: Annotated[str | None, _option("spillover")] = None,
    plate_map: Annotated[str | None, _option("plate_map")] = None,
    data_set: Annotated[int | None, _option("data_set")] = None,
    layer: Annotated[str | None, _option("layer")] = None,
    genes: Annotated[list[str] | None, _option("genes")] = None,
    names_to: Annotated[str | None, _option("names_to")] = None,
    values_to: Annotated[str | None, _option("values_to")] = None,
    keep: Annotated[list[str] | None, _option("keep")] = None,
) -> ReadOptions:
    given = {name: value for name, value in locals().items() if value is not None}
    try:
        return ReadOptions(**given)
    except ValidationError as error:
        faults = [{**fault, "loc": ("query", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None


@router.post("", status_code=201, openapi_extra=file_body("strain,minutes\nwt,95\nwt,120"))
def upload_dataset(
    call: Call,
    file: ReceivedFile,
    metadata: MetadataQuery,
    options: Annotated[ReadOptions, Depends(_read_options)],
    key: IdempotencyKey = None,
) -> Dataset:
    """Upload a table with one row per cell: CSV, a workbook, Parquet, JSON records, FCS or .h5ad.

    It may be compressed. A ZIP archive of FCS files becomes one dataset.
    """
    new = new_id("dataset")
    made = once(call, key, file.sha256, new, lambda: prepare(call, new, file, options, metadata))
    return get_dataset(call, made)


def prepare(
    call: Context,
    dataset: str,
    file: Received,
    options: ReadOptions,
    metadata: dict[str, JsonValue],
) -> Store:
    """Read a file, and return the function that completes it as `dataset`."""
    settings = call.settings
    limits = UploadLimits(
        settings.max_columns, settings.max_dataset_bytes, settings.max_upload_bytes
    )
    named = {
        option: _small_table(call, option, other)
        for option in ("spillover", "plate_map")
        if (other := getattr(options, option))
    }
    with parsing():
        upload = read_table(file.path, options, limits, named)
        pieces = (
            piece for frame in upload.frames() for piece in datasets.encode(frame, upload.columns)
        )
        row = {"id": dataset, "project": call.project, "name": file.name, "sha256": file.sha256}
        store_rest = datasets.store_upload(call.database, row, pieces)

    def store(connection: sa.Connection) -> None:
        read = {"columns": upload.columns, "reading": upload.reading}
        store_rest(connection, {**read, "metadata": metadata})
        tags.add(connection, metadata, dataset=dataset)

    return store


def _small_table(call: Context, option: str, dataset: str) -> Table:
    """Return the dataset that an option names."""
    inputs = StoredInputs(call.database, call.project)
    inputs.resolve(Reference(option, "dataset", dataset))
    row = inputs.dataset(dataset)
    if row.n_rows is None:
        raise ConflictError(f"{option}: job {row.job!r} has not succeeded, so it has no rows.")
    if row.n_rows * len(row.columns) > _MOST_OPTION_VALUES:
        raise TooLargeError(f"{option}: its dataset has over {_MOST_OPTION_VALUES:,} values.")
    return Table(inputs.columns(dataset), inputs.frame(dataset))


@router.get("")
def list_datasets(
    call: Call,
    metadata: MetadataQuery,
    name: Annotated[str | None, short_text("Only those of this name.")] = None,
    job: Annotated[str | None, short_text("Only those that this job made.")] = None,
    search: Annotated[
        str | None, short_text("Only those whose name, or `name` in the metadata, holds this text.")
    ] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> DatasetPage:
    """List the complete datasets, newest first."""
    filters = catalogue.filters(tables.datasets, call.project, name=name, job=job)
    filters += [tables.datasets.c.n_rows.is_not(None), *tags.filters(tables.datasets, metadata)]
    own = tables.datasets.c
    filters += catalogue.containing(search, own.name, call.database.text_in(own.metadata, "name"))
    return catalogue.page(call.database, DatasetPage, tables.datasets, filters, cursor, limit)


@router.get("/{id}")
def get_dataset(call: Call, id: str) -> Dataset:
    """Describe a dataset, given its id or that of the job that yields it."""
    return Dataset(**StoredInputs(call.database, call.project).dataset(id)._mapping)


@router.patch("/{id}")
def rename_dataset(call: Call, id: str, request: Renaming) -> Dataset:
    """Rename an upload. What a job made goes by the name of that job."""
    dataset = get_dataset(call, id)
    if dataset.job:
        raise ConflictError(f"Job {dataset.job!r} made this dataset. Rename that job instead.")
    own = tables.datasets.update().where(tables.datasets.c.id == dataset.id)
    with call.database.write() as connection:
        connection.execute(own.values(name=request.name))
    return get_dataset(call, id)


@router.get("/{id}/rows", response_model=RowPage, responses={200: {"content": _STREAMED}})
def get_rows(
    call: Call,
    id: str,
    format: Literal["csv", "parquet", "xlsx", "json"] = "json",
    column: Annotated[
        list[str] | None, Query(description="Repeat it for each; by default all.")
    ] = None,
    cursor: Annotated[int | None, Query(ge=0, lt=2**63, description=NEXT_CURSOR)] = None,
    limit: Annotated[int, Query(ge=1, le=100_000, description="Rows in a JSON page.")] = 1000,
) -> Response:
    """Return the rows in their stored order. JSON is paged; other formats are streamed whole."""
    dataset = get_dataset(call, id)
    if dataset.n_rows is None:
        raise ConflictError(f"The dataset has no rows: job {dataset.job!r} has not succeeded.")
    named = (find_column(name, dataset.columns, "column") for name in column or ())
    columns = list({each.name: each for each in named}.values()) or dataset.columns
    start = cursor or 0
    if format == "json":
        stop = start + min(limit, _MOST_PAGE_VALUES // len(columns))
        rows = _first_rows(datasets.frames(call.database, dataset.id, columns, start, stop))
        stop = start + len(rows)
        next_cursor = f'"{stop}"' if stop < dataset.n_rows else "null"
        page = f'{{"items":{rows.write_json()},"next_cursor":{next_cursor}}}'
        return Response(page, media_type="application/json")
    values = dataset.n_rows * len(columns)
    if format == "xlsx" and (
        dataset.n_rows > _SHEET_ROWS or len(columns) > _SHEET_COLUMNS or values > _SHEET_VALUES
    ):
        raise TooLargeError(
            f"format: xlsx takes up to {_SHEET_ROWS:,} rows, {_SHEET_COLUMNS:,} columns and "
            f"{_SHEET_VALUES:,} values. Take csv or parquet."
        )
    frames = datasets.frames(call.database, dataset.id, columns, start)
    headers = {"Content-Disposition": f'attachment; filename="{dataset.id}.{format}"'}
    if format == "xlsx":
        return Response(as_workbook(frames), 200, headers, _MEDIA_TYPES[format])
    content = export.as_csv(frames) if format == "csv" else export.as_parquet(frames, columns)
    return StreamingResponse(content, 200, headers, _MEDIA_TYPES[format])


def _first_rows(frames: Iterator[pl.DataFrame]) -> pl.DataFrame:
    """Return as many rows as fit a page's bytes, and at least one. Long texts shorten a page."""
    parts = [next(frames)]
    room = _MOST_PAGE_BYTES
    for frame in frames:
        texts = (cells.str.len_bytes() for cells in frame if cells.dtype == pl.String)
        sizes = sum((each.fill_null(0).to_numpy() for each in texts), np.zeros(len(frame))).cumsum()
        fitting = max(int(sizes.searchsorted(room, "right")), int(len(parts) == 1))
        parts.append(frame[:fitting])
        if fitting < len(frame):
            break
        room -= int(sizes[-1])
    return pl.concat(parts)


@router.delete("/{id}", status_code=204)
def delete_dataset(call: Call, id: str) -> None:
    """Delete an upload that no job refers to. What a job made is deleted with that job."""
    with call.database.write() as connection:
        catalogue.delete(connection, tables.datasets, call.project, id)
    call.database.free_space()
