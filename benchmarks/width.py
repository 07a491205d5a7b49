"""Every kind of job, upload, download and plot, through each interface, on both backends."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from bare import bare_pool, bare_seconds
from width_study import MODEL, Request, measurements, requests

from heterocell import Client
from heterocell.schemas.jobs import Job

from backends import HETEROCELL, Service, each_backend
from harness import Figure, timed

SMALL, LARGE = 1000, 500_000
_PROJECT = "width"
# Below this many seconds of work, a job is not large.
_LONG, _MOST_ADDED = 1.0, 0.15
# What takes fewer seconds is timed again, since a process may have loaded something first.
_REPEATED = 1.5


class Ways:
    """One project's HTTP, SDK and command."""

    def __init__(self, service: Service, folder: Path) -> None:
        key = service.admin.create_key(_PROJECT).secret
        self.sdk, self.folder = Client(service.url, key, progress=False), folder
        self._http = httpx.Client(
            base_url=f"{service.url}/v1", headers={"Authorization": f"Bearer {key}"}, timeout=None
        )
        self._environment = {**os.environ, "HETEROCELL_URL": service.url, "HETEROCELL_API_KEY": key}

    def http(self, path: str, content: bytes | None = None) -> bytes:
        reply = self._http.request("POST" if content else "GET", path, content=content)
        return reply.raise_for_status().content

    def cli(self, *arguments: Any) -> None:
        command = [*HETEROCELL, *arguments]
        subprocess.run(command, env=self._environment, check=True, capture_output=True)

    def run_over_http(self, request: bytes) -> None:
        job = json.loads(self.http("jobs", request))["id"]
        self.http(f"jobs/{job}?wait=3600")
        self.http(f"jobs/{job}/result")


def _each_way(*works: Callable[[], object]) -> tuple[float, str]:
    seconds = [_seconds(work) for work in works]
    return seconds[0], "HTTP {:.3f} s, SDK {:.3f} s, CLI {:.2f} s".format(*seconds)


def _seconds(work: Callable[[], object]) -> float:
    return first if (first := timed(work)[0]) > _REPEATED else timed(work, 3)[0]


def _job(ways: Ways, request: Request, bare: Callable[[Job], float]) -> Iterator[Figure]:
    file, kind = ways.folder / "request.json", request["kind"]
    file.write_text(json.dumps(request))
    first, result = timed(lambda: ways.sdk.run(request))
    job = ways.sdk.job(result.id)
    work = min(bare(job) for _ in range(2 if first > _REPEATED else 4))
    seconds, text = _each_way(
        partial(ways.run_over_http, file.read_bytes()),
        partial(ways.sdk.run, request),
        partial(ways.cli, "submit", file),
    )
    added = seconds / work - 1
    text += f"; first time {first:.2f} s; bare {work:.3f} s"
    if work < _LONG:
        yield Figure(kind, text)
    else:
        yield Figure(kind, f"{text}; the service adds {added:.0%}", added < _MOST_ADDED)
    for name in {name.split("-")[0]: name for name in reversed(result.plots())}.values():
        path, picture = f"jobs/{job.id}/plots/{name}", ways.folder / f"{name}.png"
        _, text = _each_way(
            partial(ways.http, f"{path}.png"),
            result.plot(name).content,
            partial(ways.cli, "download", job.id, picture),
        )
        vector = timed(partial(ways.http, f"{path}.svg"))[0]
        yield Figure(f"{kind}, plot {name}", f"{text}; as SVG {vector:.2f} s")
    if kind in ("simulation", "mixture"):
        archive = ways.folder / "job.eln"
        _, text = _each_way(
            partial(ways.http, f"jobs/{job.id}/export.eln"),
            partial(result.export, archive),
            partial(ways.cli, "download", job.id, archive),
        )
        yield Figure(f"{kind}, archive", text)


def _files(ways: Ways, table: str) -> Iterator[Figure]:
    for form in ("csv", "parquet", "xlsx"):
        file = ways.folder / f"table.{form}"
        _, text = _each_way(
            partial(ways.http, f"datasets/{table}/rows?format={form}"),
            partial(ways.sdk.download, table, file),
            partial(ways.cli, "download", table, file),
        )
        yield Figure(f"download {form}", text)
        yield _upload(ways, file, "datasets", ways.sdk.upload_dataset)
    (model := ways.folder / "model.ant").write_bytes(MODEL)
    yield _upload(ways, model, "models", ways.sdk.upload_model)


def _upload(ways: Ways, file: Path, path: str, upload: Callable[[Path], object]) -> Figure:
    _, text = _each_way(
        partial(ways.http, path, file.read_bytes()),
        partial(upload, file),
        partial(ways.cli, "upload", file),
    )
    return Figure(f"upload {file.suffix[1:]}", text)


def _study(
    service: Service, pool: ProcessPoolExecutor, folder: Path, cells: int
) -> Iterator[Figure]:
    ways, database = Ways(service, folder), service.database.engine.url.render_as_string(False)
    table = ways.sdk.upload_dataset(measurements(cells)).id
    yield from _files(ways, table)
    for request in requests(ways.sdk, table, cells):
        yield from _job(
            ways, {**request, "seed": 1}, partial(bare_seconds, pool, database, _PROJECT)
        )


def compare(client: Client) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, bare_pool() as pool:
        for backend, service in each_backend():
            for cells in (SMALL, LARGE):
                for each in _study(service, pool, Path(folder), cells):
                    yield Figure(f"{each.name}; {cells:,} cells, {backend}", each.text, each.met)
