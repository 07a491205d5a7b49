"""Every kind of job, upload, download and plot, through each interface.

On PostgreSQL only HTTP is timed, and no plot, since the clients and the drawing are the same.
"""

import gzip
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
from heterocell.sdk.results import Result

from backends import HETEROCELL, Service, each_backend, fcs
from harness import Figure, settle, timed

SMALL, LARGE = 1000, 500_000
_PROJECT = "width"
# Below this many seconds of work, a job is not large.
_LONG, _MOST_ADDED = 1.0, 0.15
# What takes fewer seconds is timed again, since a process may have loaded something first.
_REPEATED = 1.0


class Ways:
    """One project's HTTP, SDK and command."""

    def __init__(self, service: Service, folder: Path, only_http: bool) -> None:
        self.only_http = only_http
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

    def time(self, *works: Callable[[], object]) -> tuple[float, str]:
        """The seconds over HTTP, and a text with those of each interface."""
        seconds = [_seconds(work) for work in (works[:1] if self.only_http else works)]
        named = zip(("HTTP", "SDK", "CLI"), seconds, strict=False)
        return seconds[0], ", ".join(f"{way} {each:.3f} s" for way, each in named)


def _seconds(work: Callable[[], object]) -> float:
    return first if (first := timed(work)[0]) > _REPEATED else timed(work)[0]


def _job(
    ways: Ways, title: str, request: Request, bare: Callable[[Job], float]
) -> Iterator[Figure]:
    file = ways.folder / "request.json"
    file.write_text(json.dumps(request))
    first, result = timed(lambda: ways.sdk.run(request))
    job = ways.sdk.job(result.id)
    work = min(bare(job) for _ in range(1 if first > _REPEATED else 3))
    seconds, text = ways.time(
        partial(ways.run_over_http, file.read_bytes()),
        partial(ways.sdk.run, request),
        partial(ways.cli, "submit", file),
    )
    added = seconds / work - 1
    text += f"; first time {first:.2f} s; bare {work:.3f} s"
    if work < _LONG:
        yield Figure(title, text)
    else:
        yield Figure(title, f"{text}; the service adds {added:.0%}", added < _MOST_ADDED)
    if not ways.only_http:
        yield from _pictures(ways, title, result)


def _pictures(ways: Ways, title: str, result: Result) -> Iterator[Figure]:
    """One plot of each sort that a result has, and for two jobs the archive, which holds all."""
    job = ways.sdk.job(result.id)
    for name in {name.split("-")[0]: name for name in reversed(result.plots())}.values():
        path, picture = f"jobs/{job.id}/plots/{name}", ways.folder / f"{name}.png"
        _, text = ways.time(
            partial(ways.http, f"{path}.png"),
            result.plot(name).content,
            partial(ways.cli, "download", job.id, picture),
        )
        svg, pdf = (timed(partial(ways.http, f"{path}.{form}"))[0] for form in ("svg", "pdf"))
        yield Figure(f"{title}, plot {name}", f"{text}; as SVG {svg:.2f} s, as PDF {pdf:.2f} s")
    if title in ("simulation", "mixture"):
        archive = ways.folder / "job.eln"
        _, text = ways.time(
            partial(ways.http, f"jobs/{job.id}/export.eln"),
            partial(result.export, archive),
            partial(ways.cli, "download", job.id, archive),
        )
        yield Figure(f"{title}, archive", text)


def _files(ways: Ways, table: str) -> Iterator[Figure]:
    for form in ("csv", "parquet", "xlsx"):
        file = ways.folder / f"table.{form}"
        _, text = ways.time(
            partial(ways.http, f"datasets/{table}/rows?format={form}"),
            partial(ways.sdk.download, table, file),
            partial(ways.cli, "download", table, file),
        )
        yield Figure(f"download {form}", text)
        yield _upload(ways, file, "datasets", ways.sdk.upload_dataset)
    (packed := ways.folder / "table.gz").write_bytes(
        gzip.compress((ways.folder / "table.csv").read_bytes(), 1)
    )
    events = ways.sdk.table(table)
    (tube := ways.folder / "tube.fcs").write_bytes(
        fcs(events.to_numpy(float), names=events.columns)
    )
    for file in (packed, tube):
        yield _upload(ways, file, "datasets", ways.sdk.upload_dataset)
    (model := ways.folder / "model.ant").write_bytes(MODEL)
    yield _upload(ways, model, "models", ways.sdk.upload_model)


def _upload(ways: Ways, file: Path, path: str, upload: Callable[[Path], object]) -> Figure:
    _, text = ways.time(
        partial(ways.http, path, file.read_bytes()),
        partial(upload, file),
        partial(ways.cli, "upload", file),
    )
    return Figure(f"upload {file.suffix[1:]}", text)


def _study(service: Service, ways: Ways, pool: ProcessPoolExecutor, cells: int) -> Iterator[Figure]:
    bare = partial(
        bare_seconds, pool, service.database.engine.url.render_as_string(False), _PROJECT
    )
    table = ways.sdk.upload_dataset(measurements(cells)).id
    yield from _files(ways, table)
    for title, request in requests(ways.sdk, table, cells):
        yield from _job(ways, title, {**request, "seed": 1}, bare)


def compare(client: Client) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder, bare_pool() as pool:
        for backend, service in each_backend():
            ways = Ways(service, Path(folder), only_http=backend != "SQLite")
            settle()
            for cells in (SMALL, LARGE):
                for each in _study(service, ways, pool, cells):
                    yield Figure(f"{each.name}; {cells:,} cells, {backend}", each.text, each.met)
