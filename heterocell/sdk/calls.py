"""The API's calls, one method each."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypeVar

from pydantic import BaseModel

from heterocell.schemas.base import JobRequest
from heterocell.schemas.jobs import Job, Status
from heterocell.schemas.lims import Connection, Delivery, DeliveryStatus, NewWebhook, Webhook
from heterocell.schemas.plots import Density
from heterocell.schemas.resources import Access, Dataset, Key, Model, NewKey
from heterocell.sdk import frames
from heterocell.sdk.json_calls import FilePath, JsonCalls, id_of, path_of, query_json
from heterocell.sdk.plot import Plot
from heterocell.sdk.transport import TIMEOUT_SECONDS, Transport

if TYPE_CHECKING:
    import httpx
    import pandas as pd
    import polars as pl

Item = TypeVar("Item", bound=BaseModel)
SmallTable: TypeAlias = "Dataset | FilePath | pd.DataFrame | pl.DataFrame"
"""A dataset, its id, a file's path, or a DataFrame."""
AnyJobRequest = JobRequest | Mapping[str, Any]


class Calls:
    """One method for each call of the HTTP API. `Client` adds the methods that run whole jobs."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        retries: int = 6,
        progress: bool | None = None,
        transport: "httpx.BaseTransport | None" = None,
    ) -> None:
        self._transport = Transport(url, api_key, timeout, retries, transport)
        self.url = self._transport.url
        self._json = JsonCalls(self._transport, progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def upload_model(self, source: FilePath | bytes, name: str | None = None) -> Model:
        """Upload an SBML or Antimony file, or its content, and return the model."""
        return Model.model_validate(self._json.upload_model(source, name))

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
        options: dict[str, Any] = {
            "metadata": metadata,
            "spillover": spillover,
            "plate_map": plate_map,
        }
        options |= {"decimal": decimal, "sheet": sheet, "header_line": header_line}
        options |= {"compensate": compensate, "data_set": data_set, "layer": layer, "genes": genes}
        options |= {"names_to": names_to, "values_to": values_to, "keep": keep}
        return Dataset.model_validate(self._json.upload_dataset(source, name, **options))

    def with_uploads(self, request: Mapping[str, Any], folder: FilePath = ".") -> dict[str, Any]:
        """Return the request with its files and DataFrames uploaded and replaced by their ids."""
        return self._json.with_uploads(request, folder)

    def submit(self, request: AnyJobRequest) -> Job:
        """Submit a job and return at once. A model, dataset or job can stand for its id."""
        return Job.model_validate(self._json.submit(request))

    def wait(self, job: Job | str, timeout: float | None = None) -> Job:
        """Return the job once it has succeeded, failed or been cancelled."""
        return Job.model_validate(self._json.wait(job, timeout))

    def cancel(self, job: Job | str) -> Job:
        """Cancel a job and return it. One that has ended stays as it is."""
        return Job.model_validate(self._json.cancel(job))

    def table(
        self, dataset: Dataset | Job | str, columns: list[str] | None = None
    ) -> "pd.DataFrame":
        """Return a dataset's rows, with these columns or else all."""
        path = f"{path_of('datasets', dataset)}/rows"
        reply = self._transport.call("GET", path, format="parquet", column=columns)
        return frames.from_parquet(reply.content)

    def records(
        self, dataset: Dataset | Job | str, columns: list[str] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield a dataset's rows as dicts, fetching a page at a time. It needs no pandas."""
        return self._json.items(f"{path_of('datasets', dataset)}/rows", column=columns)

    def download(self, dataset: Dataset | Job | str, file: FilePath) -> None:
        """Save a dataset: as Parquet or a workbook for a .parquet or .xlsx file, else as CSV."""
        self._json.download(dataset, file)

    def export(self, job: Job | str, file: FilePath) -> None:
        """Save a job's request, result, tables and plots as an .eln archive."""
        self._json.export(job, file)

    def plots(self, job: Job | str) -> list[str]:
        """Return the names of a job's plots."""
        return list(self._json.get(f"{path_of('jobs', job)}/plots"))

    def plot(self, job: Job | str, name: str, **options: Any) -> Plot:
        """Return one of a job's plots. `options` give its labels, order and size."""
        return self._json.plot(job, name, **options)

    def density(
        self,
        dataset: Dataset | Job | str,
        where: Mapping[str, Any] | str | None = None,
        **view: Any,
    ) -> Density:
        """Draw a dataset in parallel coordinates, with the rows of `where` highlighted.

        `view` takes the call's other parameters, such as axis, log, colour and layout.
        """
        brush = where if isinstance(where, str) else query_json(where)
        return self._get(Density, f"{path_of('datasets', dataset)}/density", where=brush, **view)

    def model(self, model: str) -> Model:
        return self._get(Model, path_of("models", model))

    def dataset(self, dataset: Job | str) -> Dataset:
        return self._get(Dataset, path_of("datasets", dataset))

    def job(self, job: Job | str) -> Job:
        return self._get(Job, path_of("jobs", job))

    def models(self, name: str | None = None) -> Iterator[Model]:
        return self._pages(Model, "models", name=name)

    def datasets(
        self, name: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> Iterator[Dataset]:
        return self._pages(Dataset, "datasets", name=name, metadata=metadata)

    def jobs(
        self,
        status: Status | None = None,
        kind: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Iterator[Job]:
        return self._pages(Job, "jobs", status=status, kind=kind, metadata=metadata)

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
        return self._pages(Delivery, "deliveries", job=job and id_of(job), status=status)

    def retry(self, delivery: Delivery | str) -> Delivery:
        return self._post(Delivery, f"{path_of('deliveries', delivery)}/retry")

    def create_key(self, project: str, name: str | None = None, access: Access = "write") -> NewKey:
        return NewKey.model_validate(self._json.create_key(project, name, access))

    def keys(self, project: str | None = None) -> Iterator[Key]:
        return self._pages(Key, "keys", project=project)

    def delete(self, resource: Model | Dataset | Job | Key | Webhook | Connection | str) -> None:
        """Delete a resource. A job goes with all that it made, and a key is revoked."""
        self._json.delete(resource)

    def _get(self, kind: type[Item], path: str, **query: Any) -> Item:
        return kind.model_validate(self._json.get(path, **query))

    def _post(self, kind: type[Item], path: str, body: Any = None) -> Item:
        return kind.model_validate(self._json.post(path, body))

    def _pages(self, kind: type[Item], collection: str, /, **query: Any) -> Iterator[Item]:
        return map(kind.model_validate, self._json.items(f"/v1/{collection}", **query))
