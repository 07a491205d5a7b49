"""LabKey, through its makers' client."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

import polars as pl
from labkey.api_wrapper import APIWrapper
from labkey.exceptions import QueryNotFoundError
from labkey.query import QueryFilter
from pydantic_core import to_json
from requests import RequestException

from heterocell.schemas.base import Destination
from heterocell.schemas.lims import ImportRequest
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.service.lims.errors import RemoteError
from heterocell.service.lims.report import Report, frame_of
from heterocell.store.catalogue import Row

_LISTS = "lists"
_KEY = "RowKey"
_JOB = "Job"
_PAGE_ROWS = 10_000
_BATCH_ROWS = 1000
_MOST_ROWS = 1_000_000
_TIMEOUTS = (10, 300)
_RANGES: dict[Any, str] = {pl.Float64: "double", pl.Int64: "int", pl.Boolean: "boolean"}
# Every list has these of its own.
_BUILT_IN = {"created", "createdby", "modified", "modifiedby", "container", "entityid"}


@contextmanager
def _client(connection: Row) -> Iterator[Any]:
    address = urlsplit(connection.url)
    folder = quote(connection.container)
    use_ssl = address.scheme == "https"
    api = APIWrapper(address.netloc, folder, address.path, use_ssl, api_key=connection.secret)
    # The client's first call would follow a redirect with the key, and wait for ever.
    session = api.server_context._session
    session.max_redirects = 0
    session.request = partial(session.request, timeout=_TIMEOUTS)
    try:
        with session:
            yield api
    except RequestException as error:
        cause = getattr(error, "exception", error)
        reply = getattr(cause, "response", None)
        if reply is None:
            raise RemoteError.unreachable("LabKey", error) from None
        text = str((getattr(cause, "server_exception", None) or {}).get("exception", ""))
        text = text.replace(connection.secret, "(the key)")
        retry_after = reply.headers.get("retry-after")
        raise RemoteError.answered("LabKey", reply.status_code, retry_after, text) from None
    except KeyError:
        raise RemoteError("The reply is not LabKey's. Check the connection's address.") from None


def _select(api: Any, schema: str, query: str, **options: Any) -> Iterator[dict[str, Any]]:
    """Yield a query's rows, page by page. A server may give fewer than were asked for."""
    offset = 0
    totals = set()
    while True:
        reply = api.query.select_rows(
            schema, query, max_rows=_PAGE_ROWS, offset=offset, include_total_count=True, **options
        )
        totals.add(reply["rowCount"])
        offset += len(reply["rows"])
        if len(totals) > 1 or (not reply["rows"] and offset < reply["rowCount"]):
            raise RemoteError(
                "LabKey's rows changed while they were read. Try again.", transient=True
            )
        yield from reply["rows"]
        if offset >= reply["rowCount"]:
            return


def fetch(connection: Row, request: ImportRequest) -> Iterator[bytes]:
    """Yield a query's rows as JSON records, one on each line."""
    if request.query is None or request.experiment or request.attachment:
        raise InvalidInputError("From LabKey, give query, and no experiment or attachment.")
    schema, _, query = request.query.rpartition(".")
    filters = [QueryFilter(name, value) for name, value in request.filters.items()]
    schema = schema or _LISTS
    row = None
    with _client(connection) as api:
        # LabKey ignores a filter on a column that it does not have.
        _require(api, schema, query, list(request.filters), "filters")
        for row in _select(api, schema, query, view_name=request.view, filter_array=filters):
            yield to_json({k: v for k, v in row.items() if not k.startswith("_labkeyurl_")}) + b"\n"
    if row is None:
        raise InvalidInputError(f"query: {request.query!r} gives no rows.")


def _require(api: Any, schema: str, query: str, names: list[str], field: str) -> None:
    fields = api.query.select_rows(schema, query, max_rows=1, columns="*")["metaData"]["fields"]
    present = {each["name"].casefold() for each in fields}
    if lacking := [name for name in names if name.casefold() not in present]:
        raise InvalidInputError(f"{field}: {query!r} has no column {quoted(lacking)}.")


def _table(report: Report, name: str | None) -> pl.DataFrame:
    name = name or next(iter(report.tables))
    if name in report.datasets:
        if (report.datasets[name].n_rows or 0) > _MOST_ROWS:
            raise InvalidInputError(
                f"deliver.table: a list takes up to {_MOST_ROWS:,} rows of a job."
            )
        return pl.concat(report.frames(name))
    if name not in report.tables:
        hint = suggestion(name, [*report.tables, *report.datasets])
        raise InvalidInputError(f"deliver.table: the result has no table {name!r}. {hint}")
    return frame_of(report.tables[name])


def _as_list(frame: pl.DataFrame, job: str) -> pl.DataFrame:
    """Return the rows as a list takes them, with plain column names and no infinities.

    Each row gets a unique key, so LabKey refuses a second copy of it.
    """
    columns = {
        _KEY: f"{job}/" + pl.int_range(len(frame), eager=True).cast(pl.String),
        _JOB: pl.repeat(job, len(frame), eager=True),
    }
    taken = _BUILT_IN | {name.casefold() for name in columns}
    for values in frame:
        name = re.sub(r"\W+", "_", values.name)
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        plain = values.cast(pl.Float64) if values.dtype == pl.Null else values
        if plain.dtype.is_float():
            plain = plain.set(~plain.is_finite().fill_null(True), None)
        columns[name] = plain
    return pl.DataFrame(columns)


def deliver(connection: Row, destination: Destination, report: Report) -> None:
    """Make the list if it is not there, and add the job's rows that it lacks."""
    name = str(destination.list)
    frame = _as_list(_table(report, destination.table), report.job.id)
    with _client(connection) as api:
        try:
            # LabKey drops a value for which the list has no column.
            _require(api, _LISTS, name, frame.columns, "deliver.list")
        except QueryNotFoundError:
            fields = [
                {"name": k, "rangeURI": _RANGES.get(kind.base_type(), "string")}
                for k, kind in frame.schema.items()
            ]
            options = {"keyName": _KEY, "keyType": "Varchar"}
            design = {"name": name, "fields": fields}
            api.domain.create({"kind": "VarList", "domainDesign": design, "options": options})
        own = {"columns": _KEY, "sort": _KEY, "filter_array": [QueryFilter(_JOB, report.job.id)]}
        present = [row[_KEY] for row in _select(api, _LISTS, name, ignore_filter=True, **own)]
        for batch in frame.filter(~frame[_KEY].is_in(present)).iter_slices(_BATCH_ROWS):
            reply = api.query.insert_rows(_LISTS, name, batch.to_dicts(), skip_reselect_rows=True)
            if reply.get("rowsAffected") != len(batch):
                raise RemoteError("LabKey did not confirm the rows.", transient=True)
