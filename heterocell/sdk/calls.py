"""The API's calls, one method each."""

import json
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from heterocell.schemas.base import JobRequest
from heterocell.schemas.jobs import UNFINISHED, Job, Status
from heterocell.schemas.lims import Connection, Delivery, DeliveryStatus, NewWebhook, Webhook
from heterocell.schemas.plots import Density
from heterocell.schemas.resources import Access, Dataset, Key, Model, NewKey
from heterocell.sdk import frames
from heterocell.sdk.errors import JobError, WaitTimeoutError
from heterocell.sdk.plot import Plot
from heterocell.sdk.progress import progress_bar
from heterocell.sdk.transport import Transport
from heterocell.sdk.tubes import packed_tubes

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Item = TypeVar("Item", bound=BaseModel)
FilePath = str | os.PathLike[str]
SmallTable: TypeAlias = "Dataset | FilePath | pd.DataFrame | pl.DataFrame"
"""A dataset, its id, a file's path, or a DataFrame."""
AnyJobRequest = JobRequest | Mapping[str, Any]
_POLL_SECONDS, _QUIET_POLL_SECONDS = 0.5, 20.0


class Calls:
    """One method for each call of the HTTP API. `Client` adds the methods that run whole jobs."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 300,
        retries: int = 6,
        progress: bool | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._transport = Transport(url, api_key, timeout, retries, transport)
        self.url = self._transport.url
        self._progress = progress
        self._longest_poll = timeout / 2

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def upload_model(self, source: FilePath | bytes, name: str | None = None) -> Model:
        """Upload an SBML or Antimony file, or its content, and return the model."""
        return Model.model_validate_json(self._upload("models", source, filename=name))

    def upload_dataset(
        self,
        source: "FilePath | bytes | pd.DataFrame | pl.DataFrame",
        name: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        decimal: Literal["point", "comma"] | None = None,
        sheet: str | None = None,
        header_line: int | None = None,
        compensate: bool | None = None,
        spillover: "SmallTable | None" = None,
        plate_map: "SmallTable | None" = None,
        data_set: int | None = None,
        layer: str | None = None,
        genes: list[str] | None = None,
        names_to: str | None = None,
        values_to: str | None = None,
        keep: list[str] | None = None,
    ) -> Dataset:
        """Upload a file, its content or a DataFrame, with one row per cell, as a dataset.

        The FCS files of a folder become one compensated dataset, with the columns of `plate_map`.
        """
        options: dict[str, Any] = {"filename": name, "metadata": _query_json(metadata)}
        options |= {"decimal": decimal, "sheet": sheet, "header_line": header_line}
        options |= {"compensate": compensate, "data_set": data_set, "layer": layer, "genes": genes}
        options |= {"names_to": names_to, "values_to": values_to, "keep": keep}
        with ExitStack() as cleanup:
            if not isinstance(source, str | os.PathLike | bytes):
                options["filename"] = name or getattr(source, "attrs", {}).get("name")
                source = frames.to_parquet(source)
            elif not isinstance(source, bytes) and Path(source).is_dir():
                options["filename"] = name or Path(source).resolve().name
                source = cleanup.enter_context(packed_tubes(Path(source)))
            options |= {"spillover": self._stored(spillover), "plate_map": self._stored(plate_map)}
            return Dataset.model_validate_json(self._upload("datasets", source, **options))

    def _stored(self, table: Any) -> str | None:
        """Return the id of a dataset. A file or a DataFrame is uploaded first."""
        if table is None:
            return None
        is_id = isinstance(table, str) and re.fullmatch("(dataset|job)_[0-9a-f]+", table)
        return _id_of(
            table if is_id or isinstance(table, BaseModel) else self.upload_dataset(table)
        )

    def submit(self, request: AnyJobRequest) -> Job:
        """Submit a job and return at once. A model, dataset or job can stand for its id."""
        return self._post(Job, "/v1/jobs", request)

    def wait(self, job: Job | str, timeout: float | None = None) -> Job:
        """Return the job once it has succeeded, failed or been cancelled."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with progress_bar(self._progress) as show:
            poll = min(_POLL_SECONDS if show else _QUIET_POLL_SECONDS, self._longest_poll)
            while True:
                left = max(deadline - time.monotonic(), 0)
                current = self._get(Job, _path("jobs", job), wait=min(poll, left))
                if current.status not in UNFINISHED:
                    return current
                if left <= poll:
                    raise WaitTimeoutError(current)
                if show:
                    show(current)

    def _result_json(self, job: Job | str, timeout: float | None) -> tuple[Job, bytes]:
        ended = self.wait(job, timeout)
        if ended.status != "succeeded":
            raise JobError(ended)
        return ended, self._transport.call("GET", f"{_path('jobs', job)}/result").content

    def cancel(self, job: Job | str) -> Job:
        """Cancel a job and return it. One that has ended stays as it is."""
        return self._post(Job, f"{_path('jobs', job)}/cancel")

    def table(
        self, dataset: Dataset | Job | str, columns: list[str] | None = None
    ) -> "pd.DataFrame":
        """Return a dataset's rows, with these columns or else all."""
        path = f"{_path('datasets', dataset)}/rows"
        reply = self._transport.call("GET", path, format="parquet", column=columns)
        return frames.from_parquet(reply.content)

    def records(
        self, dataset: Dataset | Job | str, columns: list[str] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield a dataset's rows as dicts, fetching a page at a time. It needs no pandas."""
        return self._items(f"{_path('datasets', dataset)}/rows", column=columns)

    def download(self, dataset: Dataset | Job | str, file: FilePath) -> None:
        """Save a dataset: as Parquet or a workbook for a .parquet or .xlsx file, else as CSV."""
        form = {".parquet": "parquet", ".xlsx": "xlsx"}.get(Path(file).suffix.lower(), "csv")
        self._transport.save(f"{_path('datasets', dataset)}/rows", Path(file), format=form)

    def export(self, job: Job | str, file: FilePath) -> None:
        """Save a job's request, result, tables and plots as an .eln archive."""
        self._transport.save(f"{_path('jobs', job)}/export.eln", Path(file))

    def plots(self, job: Job | str) -> list[str]:
        """Return the names of a job's plots."""
        return list(self._transport.call("GET", f"{_path('jobs', job)}/plots").json())

    def plot(self, job: Job | str, name: str, **options: Any) -> Plot:
        """Return one of a job's plots. `options` give its labels, order and size."""
        return Plot(self._transport, f"{_path('jobs', job)}/plots/{quote(name, safe='')}", options)

    def density(
        self,
        dataset: Dataset | Job | str,
        where: Mapping[str, Any] | str | None = None,
        **view: Any,
    ) -> Density:
        """Draw a dataset in parallel coordinates, with the rows of `where` highlighted.

        `view` takes the call's other parameters, such as axis, log, colour and layout.
        """
        brush = where if isinstance(where, str) else _query_json(where)
        return self._get(Density, f"{_path('datasets', dataset)}/density", where=brush, **view)

    def model(self, model: str) -> Model:
        return self._get(Model, _path("models", model))

    def dataset(self, dataset: Job | str) -> Dataset:
        return self._get(Dataset, _path("datasets", dataset))

    def job(self, job: Job | str) -> Job:
        return self._get(Job, _path("jobs", job))

    def models(self, name: str | None = None) -> Iterator[Model]:
        return self._pages(Model, "models", name=name)

    def datasets(
        self, name: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> Iterator[Dataset]:
        return self._pages(Dataset, "datasets", name=name, metadata=_query_json(metadata))

    def jobs(
        self,
        status: Status | None = None,
        kind: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Iterator[Job]:
        return self._pages(Job, "jobs", status=status, kind=kind, metadata=_query_json(metadata))

    def import_dataset(self, connection: str, **fields: Any) -> Dataset:
        """Import from eLabFTW by `experiment` and `attachment`, or from LabKey by `query`."""
        return self._post(Dataset, "/v1/imports", {"connection": connection, **fields})

    def create_webhook(self, url: str) -> NewWebhook:
        return self._post(NewWebhook, "/v1/webhooks", {"url": url})

    def webhooks(self) -> Iterator[Webhook]:
        return self._pages(Webhook, "webhooks")

    def set_connection(
        self,
        project: str,
        name: str,
        type: Literal["elabftw", "labkey"],
        url: str,
        secret: str,
        container: str | None = None,
    ) -> Connection:
        fields = {"project": project, "name": name, "type": type, "url": url}
        body = {**fields, "secret": secret, "container": container}
        return self._post(Connection, "/v1/connections", body)

    def connections(self) -> Iterator[Connection]:
        return self._pages(Connection, "connections")

    def deliveries(
        self, job: Job | str | None = None, status: DeliveryStatus | None = None
    ) -> Iterator[Delivery]:
        return self._pages(Delivery, "deliveries", job=job and _id_of(job), status=status)

    def retry(self, delivery: Delivery | str) -> Delivery:
        return self._post(Delivery, f"{_path('deliveries', delivery)}/retry")

    def create_key(self, project: str, name: str | None = None, access: Access = "write") -> NewKey:
        return self._post(NewKey, "/v1/keys", {"project": project, "name": name, "access": access})

    def keys(self, project: str | None = None) -> Iterator[Key]:
        return self._pages(Key, "keys", project=project)

    def delete(self, resource: Model | Dataset | Job | Key | Webhook | Connection | str) -> None:
        """Delete a resource. A job goes with all that it made, and a key is revoked."""
        prefix = _id_of(resource).partition("_")[0]
        is_model = prefix not in ("dataset", "job", "key", "webhook", "connection")
        self._transport.call("DELETE", _path("models" if is_model else f"{prefix}s", resource))

    def _get(self, kind: type[Item], path: str, **query: Any) -> Item:
        return kind.model_validate_json(self._transport.call("GET", path, **query).content)

    def _post(self, kind: type[Item], path: str, body: Any = None) -> Item:
        content = None if body is None else _json(body).encode()
        return kind.model_validate_json(self._transport.call("POST", path, content).content)

    def _pages(self, kind: type[Item], collection: str, /, **query: Any) -> Iterator[Item]:
        return map(kind.model_validate, self._items(f"/v1/{collection}", **query))

    def _items(self, path: str, /, **query: Any) -> Iterator[dict[str, Any]]:
        while True:
            page = self._transport.call("GET", path, **query).json()
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def _upload(self, collection: str, source: FilePath | bytes, **query: Any) -> bytes:
        if isinstance(source, bytes):
            return self._transport.call("POST", f"/v1/{collection}", source, **query).content
        query["filename"] = query["filename"] or Path(source).name
        with open(source, "rb") as file:
            return self._transport.call("POST", f"/v1/{collection}", file, **query).content


def _id_of(resource: Any) -> str:
    return resource if isinstance(resource, str) else str(resource.id)


def _path(collection: str, resource: Any) -> str:
    return f"/v1/{collection}/{quote(_id_of(resource), safe='').replace('.', '%2E')}"


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel) and hasattr(value, "id"):
        return value.id
    if isinstance(value, BaseModel):
        # The fields that tell a union's members apart often have defaults.
        fields = type(value).model_fields
        wanted = value.model_fields_set | {"kind", "distribution"}
        kept = [name for name in fields if name in wanted]
        return {fields[name].alias or name: getattr(value, name) for name in kept}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"A request cannot hold a {type(value).__name__}.")


def _json(value: Any) -> str:
    return json.dumps(value, default=_plain)


def _query_json(value: Mapping[str, Any] | None) -> str | None:
    return _json(value) if value else None
