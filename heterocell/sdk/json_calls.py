"""The calls that take more than one request or need files, with their replies as plain JSON.

The SDK turns these replies into models. The command prints them as they are, and so need not
import the schemas, which takes longer than most calls.
"""

import json
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from heterocell.sdk import frames
from heterocell.sdk.errors import JobError, WaitTimeoutError
from heterocell.sdk.plot import Plot
from heterocell.sdk.transport import Transport

if TYPE_CHECKING:
    from heterocell.schemas.jobs import Job

FilePath = str | os.PathLike[str]
Json = dict[str, Any]
_POLL_SECONDS, _QUIET_POLL_SECONDS = 0.5, 20.0
_DATASET_FIELDS = ("dataset", "datasets", "cells_from", "conditions")
_IDS = ("dataset_", "job_", "model_")


class JsonCalls:
    """Calls on one service. Wherever an id is asked for, a model with an `id` will do too."""

    def __init__(self, transport: Transport, progress: bool | None = None) -> None:
        self._transport = transport
        self._progress = progress

    def get(self, path: str, **query: Any) -> Any:
        return self._transport.call("GET", path, **query).json()

    def post(self, path: str, body: Any = None) -> Any:
        content = None if body is None else _json(body).encode()
        return self._transport.call("POST", path, content).json()

    def items(self, path: str, /, **query: Any) -> Iterator[Json]:
        """Yield the items of a list, fetching a page at a time."""
        query["metadata"] = query_json(query.get("metadata"))
        while True:
            page = self.get(path, **query)
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def upload_model(self, source: FilePath | bytes, name: str | None = None) -> Any:
        return self._upload("models", source, filename=name)

    def upload_dataset(self, source: Any, name: str | None = None, **options: Any) -> Any:
        """Upload a file, a folder of tubes, bytes or a DataFrame, with the call's `options`."""
        options |= {"filename": name, "metadata": query_json(options.get("metadata"))}
        with ExitStack() as cleanup:
            if not isinstance(source, str | os.PathLike | bytes):
                options["filename"] = name or getattr(source, "attrs", {}).get("name")
                source = frames.to_parquet(source)
            elif not isinstance(source, bytes) and Path(source).is_dir():
                from heterocell.sdk.tubes import packed_tubes

                options["filename"] = name or Path(source).resolve().name
                source = cleanup.enter_context(packed_tubes(Path(source)))
            options |= {k: self._stored(options.get(k)) for k in ("spillover", "plate_map")}
            return self._upload("datasets", source, **options)

    def _stored(self, table: Any) -> str | None:
        """Return the id of a dataset. A file or a DataFrame is uploaded first."""
        if table is None:
            return None
        is_id = isinstance(table, str) and re.fullmatch("(dataset|job)_[0-9a-f]+", table)
        return id_of(table if is_id or _is_model(table) else self.upload_dataset(table)["id"])

    def _upload(self, collection: str, source: FilePath | bytes, **query: Any) -> Any:
        if isinstance(source, bytes):
            return self._transport.call("POST", f"/v1/{collection}", source, **query).json()
        query["filename"] = query["filename"] or Path(source).name
        with open(source, "rb") as file:
            return self._transport.call("POST", f"/v1/{collection}", file, **query).json()

    def with_uploads(self, request: Mapping[str, Any], folder: FilePath = ".") -> Json:
        """Return the request with its files and DataFrames uploaded and replaced by their ids."""
        uploaded: dict[Path, str] = {}

        def stored(value: Any, is_model: bool) -> Any:
            if isinstance(value, list):
                return [stored(each, is_model) for each in value]
            if hasattr(value, "to_frame"):
                value = value.to_frame()
            if hasattr(value, "to_parquet") or hasattr(value, "write_parquet"):
                return self.upload_dataset(value)["id"]
            if not isinstance(value, str | os.PathLike):
                return value
            path = Path(folder, value).expanduser()
            is_word = isinstance(value, str) and not path.suffix
            if is_word and (str(value).startswith(_IDS) or not path.is_file()):
                return value
            if path not in uploaded:
                upload = self.upload_model if is_model else self.upload_dataset
                uploaded[path] = upload(path)["id"]
            return uploaded[path]

        def within(part: Any) -> Any:
            if not isinstance(part, Mapping):
                return part
            named = (name for name in (*_DATASET_FIELDS, "model") if name in part)
            return {**part, **{name: stored(part[name], name == "model") for name in named}}

        nested = {name: within(request[name]) for name in ("join", "ode") if name in request}
        for name in ("stack", "data"):
            if isinstance(request.get(name), list):
                nested[name] = list(map(within, request[name]))
        return {**within(request), **nested}

    def submit(self, request: Any) -> Any:
        return self.post("/v1/jobs", request)

    def wait(self, job: Any, timeout: float | None) -> Any:
        """Return the job once it has succeeded, failed or been cancelled."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)

        def after(seconds: float) -> Any:
            seconds = min(seconds, self._transport.timeout / 2)
            left = max(deadline - time.monotonic(), 0)
            current = self.get(path_of("jobs", job), wait=min(seconds, left))
            if left <= seconds and not current["finished_at"]:
                raise WaitTimeoutError(_as_model(current))
            return current

        if (current := after(_POLL_SECONDS))["finished_at"]:
            return current
        # Imported here, so that a short job need not wait for rich.
        from heterocell.sdk.progress import progress_bar

        with progress_bar(self._progress) as show:
            while not current["finished_at"]:
                if show:
                    show(current)
                current = after(_POLL_SECONDS if show else _QUIET_POLL_SECONDS)
        return current

    def result(self, job: Any, timeout: float | None) -> tuple[Json, bytes]:
        """Wait for a job, and return it with the text of its result, or raise `JobError`."""
        ended = self.wait(job, timeout)
        if ended["status"] != "succeeded":
            raise JobError(_as_model(ended))
        return ended, self._transport.call("GET", f"{path_of('jobs', job)}/result").content

    def run(self, request: Any, timeout: float | None) -> tuple[Json, bytes]:
        """Submit a job, and return what `result` does. Ctrl-C cancels the job."""
        job = self.submit(request)["id"]
        try:
            return self.result(job, timeout)
        except KeyboardInterrupt:
            self.cancel(job)
            raise

    def cancel(self, job: Any) -> Any:
        return self.post(f"{path_of('jobs', job)}/cancel")

    def download(self, dataset: Any, file: FilePath) -> None:
        form = {".parquet": "parquet", ".xlsx": "xlsx"}.get(Path(file).suffix.lower(), "csv")
        self._transport.save(f"{path_of('datasets', dataset)}/rows", Path(file), format=form)

    def export(self, job: Any, file: FilePath) -> None:
        self._transport.save(f"{path_of('jobs', job)}/export.eln", Path(file))

    def plot(self, job: Any, name: str, **options: Any) -> Plot:
        path = f"{path_of('jobs', job)}/plots/{quote(name, safe='')}"
        return Plot(self._transport, path, options)

    def create_key(self, project: str, name: str | None, access: str) -> Any:
        return self.post("/v1/keys", {"project": project, "name": name, "access": access})

    def delete(self, resource: Any) -> None:
        prefix = id_of(resource).partition("_")[0]
        is_model = prefix not in ("dataset", "job", "key", "webhook", "connection")
        self._transport.call("DELETE", path_of("models" if is_model else f"{prefix}s", resource))


def id_of(resource: Any) -> str:
    """Return a resource's id, or the text itself."""
    return resource if isinstance(resource, str) else str(resource.id)


def path_of(collection: str, resource: Any) -> str:
    """Return the path of a resource, with its id quoted so that it cannot lead elsewhere."""
    return f"/v1/{collection}/{quote(id_of(resource), safe='').replace('.', '%2E')}"


def query_json(value: Mapping[str, Any] | None) -> str | None:
    """Return a mapping as the value of a query parameter, or None if it is empty."""
    return _json(value) if value else None


def _as_model(job: Json) -> "Job":
    from heterocell.schemas.jobs import Job

    return Job.model_validate(job)


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "model_fields")


def _plain(value: Any) -> Any:
    if _is_model(value) and hasattr(value, "id"):
        return value.id
    if _is_model(value):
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
