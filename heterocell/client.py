"""The Python SDK."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, overload
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from heterocell import frames
from heterocell.errors import JobError, WaitTimeoutError
from heterocell.plot import Plot
from heterocell.progress import progress_bar
from heterocell.schemas.base import JobRequest
from heterocell.schemas.jobs import RESULTS, UNFINISHED, AnyResult, Job, Status
from heterocell.schemas.keys import Access, Key, NewKey
from heterocell.schemas.markers import MarkersRequest, MarkersResult
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.resources import Dataset, Model
from heterocell.schemas.simulation import SimulationRequest, SimulationResult
from heterocell.transport import Transport

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Item = TypeVar("Item", bound=BaseModel)
FilePath = str | os.PathLike[str]
AnyJobRequest = JobRequest | Mapping[str, Any]
_POLL_SECONDS, _QUIET_POLL_SECONDS = 0.5, 20.0


class Client:
    """Without arguments: HETEROCELL_URL and HETEROCELL_API_KEY, else the local service.

    `progress` shows a bar while waiting; by default only in a terminal or a notebook.
    """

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
        self.url, self._progress = self._transport.url, progress
        self._longest_poll = timeout / 2

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def upload_model(self, source: FilePath | bytes, name: str | None = None) -> Model:
        """An SBML or Antimony file, or its content."""
        return Model.model_validate_json(self._upload("models", source, filename=name))

    def upload_dataset(
        self,
        source: "FilePath | bytes | pd.DataFrame | pl.DataFrame",
        name: str | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        decimal: Literal["point", "comma"] | None = None,
        sheet: str | None = None,
        compensate: bool | None = None,
        names_to: str | None = None,
        values_to: str | None = None,
        keep: list[str] | None = None,
    ) -> Dataset:
        """A file, its content, or a DataFrame, with one row per cell."""
        file = (
            source if isinstance(source, str | os.PathLike | bytes) else frames.to_parquet(source)
        )
        options: dict[str, Any] = {
            "filename": name,
            "metadata": _query_json(metadata),
            "decimal": decimal,
        }
        options |= {"sheet": sheet, "compensate": compensate}
        options |= {"names_to": names_to, "values_to": values_to, "keep": keep}
        return Dataset.model_validate_json(self._upload("datasets", file, **options))

    def submit(self, request: AnyJobRequest) -> Job:
        """Returns at once. A model, dataset or job can stand in the request for its id."""
        reply = self._transport.call("POST", "/v1/jobs", _json(request).encode())
        return Job.model_validate_json(reply.content)

    def wait(self, job: Job | str, timeout: float | None = None) -> Job:
        """The job, once it has ended in whatever way."""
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

    def result(self, job: Job | str, timeout: float | None = None) -> AnyResult:
        """Waits for the job. Raises `JobError` unless it succeeds."""
        ended = self.wait(job, timeout)
        if ended.status != "succeeded":
            raise JobError(ended)
        return RESULTS.validate_json(
            self._transport.call("GET", f"{_path('jobs', job)}/result").content
        )

    @overload
    def run(self, request: SimulationRequest, timeout: float | None = None) -> SimulationResult: ...
    @overload
    def run(self, request: MarkersRequest, timeout: float | None = None) -> MarkersResult: ...
    @overload
    def run(self, request: MixtureRequest, timeout: float | None = None) -> MixtureResult: ...
    @overload
    def run(self, request: AnyJobRequest, timeout: float | None = None) -> Any: ...
    def run(self, request: AnyJobRequest, timeout: float | None = None) -> Any:
        """Submit, wait, and return the result. Ctrl-C cancels the job."""
        job = self.submit(request)
        try:
            return self.result(job, timeout)
        except KeyboardInterrupt:
            self.cancel(job)
            raise

    def cancel(self, job: Job | str) -> Job:
        reply = self._transport.call("POST", f"{_path('jobs', job)}/cancel")
        return Job.model_validate_json(reply.content)

    def table(
        self, dataset: Dataset | Job | str, columns: list[str] | None = None
    ) -> "pd.DataFrame":
        path = f"{_path('datasets', dataset)}/rows"
        return frames.from_parquet(
            self._transport.call("GET", path, format="parquet", column=columns).content
        )

    def download(self, dataset: Dataset | Job | str, file: FilePath) -> None:
        """As Parquet if the name ends in .parquet, else as CSV."""
        target = Path(file)
        form = "parquet" if target.suffix.lower() == ".parquet" else "csv"
        reply = self._transport.call(
            "GET", f"{_path('datasets', dataset)}/rows", stream=True, format=form
        )
        # A download that breaks off must not pass for the whole table.
        partial = target.with_name(f"{target.name}.partial")
        try:
            with partial.open("wb") as sink:
                sink.writelines(reply.iter_bytes())
            partial.replace(target)
        finally:
            reply.close()
            partial.unlink(missing_ok=True)

    def plots(self, job: Job | str) -> list[str]:
        return list(self._transport.call("GET", f"{_path('jobs', job)}/plots").json())

    def plot(self, job: Job | str, name: str) -> Plot:
        return Plot(self._transport, f"{_path('jobs', job)}/plots/{quote(name, safe='')}")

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

    def create_key(self, project: str, name: str | None = None, access: Access = "write") -> NewKey:
        body = _json({"project": project, "name": name, "access": access}).encode()
        return NewKey.model_validate_json(self._transport.call("POST", "/v1/keys", body).content)

    def keys(self, project: str | None = None) -> Iterator[Key]:
        return self._pages(Key, "keys", project=project)

    def delete(self, resource: Model | Dataset | Job | Key | str) -> None:
        """A job goes with all that it made. A key is revoked."""
        prefix = _id_of(resource).partition("_")[0]
        collection = f"{prefix}s" if prefix in ("dataset", "job", "key") else "models"
        self._transport.call("DELETE", _path(collection, resource))

    def _get(self, kind: type[Item], path: str, **query: Any) -> Item:
        return kind.model_validate_json(self._transport.call("GET", path, **query).content)

    def _pages(self, kind: type[Item], collection: str, /, **query: Any) -> Iterator[Item]:
        while True:
            page = self._transport.call("GET", f"/v1/{collection}", **query).json()
            yield from map(kind.model_validate, page["items"])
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
    if isinstance(value, Model | Dataset | Job):
        return value.id
    if isinstance(value, BaseModel):
        # The fields that tell a union's members apart often have defaults.
        fields = type(value).model_fields
        kept = [
            name
            for name in fields
            if name in value.model_fields_set or name in ("kind", "distribution")
        ]
        return {fields[name].alias or name: getattr(value, name) for name in kept}
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    raise TypeError(f"A request cannot hold a {type(value).__name__}.")


def _json(value: Any) -> str:
    return json.dumps(value, default=_plain)


def _query_json(value: Mapping[str, Any] | None) -> str | None:
    return _json(value) if value else None
