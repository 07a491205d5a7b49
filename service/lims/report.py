"""A job's outcome as files: request, result, tables and plots. And those as one .eln archive."""

import hashlib
import mimetypes
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import to_json

from heterocell.engine.tables.formats.export import as_csv
from heterocell.schemas.digest import Row, tables_of
from heterocell.schemas.jobs import RESULTS
from heterocell.schemas.resources import Dataset
from heterocell.service.context import Context
from heterocell.service.routes import plots
from heterocell.service.routes.jobs import get_result, read_job
from heterocell.store import datasets, tables

_SUMMARY_ROWS, _SUMMARY_COLUMNS = 12, 7


def frame_of(rows: list[Row]) -> pl.DataFrame:
    return pl.DataFrame(rows, infer_schema_length=None, strict=False)


class Report:
    """Refuses a job that has not succeeded."""

    def __init__(self, call: Context, job: str) -> None:
        self._call, self.job = call, read_job(call, job)
        self._json = bytes(get_result(call, job).body)
        self.tables = tables_of(RESULTS.validate_json(self._json))
        self.title = f"heterocell {self.job.kind} job {job}"
        with call.database.read() as connection:
            made = connection.execute(tables.datasets.select().where(tables.datasets.c.job == job))
            self.datasets = {row.name: Dataset(**row._mapping) for row in made}

    def frames(self, dataset: str) -> Iterator[pl.DataFrame]:
        return datasets.frames(
            self._call.database, self.datasets[dataset].id, self.datasets[dataset].columns
        )

    def files(self) -> dict[str, Callable[[], Iterable[bytes]]]:
        """By name: what gives its content. The result holds the provenance."""

        def table(name: str) -> Iterator[bytes]:
            return as_csv(iter([frame_of(self.tables[name])]))

        def rows(name: str) -> Iterator[bytes]:
            return as_csv(self.frames(name))

        def plot(name: str) -> Iterator[bytes]:
            yield bytes(plots.get_plot_as_png(self._call, self.job.id, name).body)

        names = plots.list_plots(self._call, self.job.id).root
        return {
            "request.json": lambda: [to_json(self.job.request, indent=2)],
            "result.json": lambda: [self._json],
            **{f"{name}.csv": partial(table, name) for name in self.tables},
            **{f"{name}-rows.csv": partial(rows, name) for name in self.datasets},
            **{
                f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.png": partial(plot, name) for name in names
            },
        }

    def summary(self) -> str:
        lines = [self.title]
        for name in dict.fromkeys(["overview", next(iter(self.tables)), "warnings"]):
            for row in self.tables.get(name, [])[:_SUMMARY_ROWS]:
                cells = [
                    f"{k} {f'{v:.6g}' if isinstance(v, float) else v}"
                    for k, v in row.items()
                    if v is not None
                ]
                lines.append("; ".join(cells if name == "overview" else cells[:_SUMMARY_COLUMNS]))
        return "\n".join(lines)

    def write_archive(self, path: Path) -> None:
        """An RO-Crate in one root folder, with the job as its one experiment."""
        folder, files = f"./{self.job.kind}/", []
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in self.files().items():
                digest, size = hashlib.sha256(), 0
                with archive.open(
                    f"{self.job.id}/{self.job.kind}/{name}", "w", force_zip64=True
                ) as member:
                    for block in content():
                        digest.update(block)
                        size += member.write(block)
                about = {"encodingFormat": mimetypes.guess_type(name)[0], "contentSize": str(size)}
                files.append(
                    {
                        "@id": folder + name,
                        "@type": "File",
                        "name": name,
                        **about,
                        "sha256": digest.hexdigest(),
                    }
                )
            crate = {
                "@context": "https://w3id.org/ro/crate/1.1/context",
                "@graph": self._graph(folder, files),
            }
            archive.writestr(f"{self.job.id}/ro-crate-metadata.json", to_json(crate, indent=2))

    def _graph(self, folder: str, files: list[dict[str, Any]]) -> list[dict[str, Any]]:
        job, software = self.job, {"@id": "#heterocell"}
        parts = [{"@id": file["@id"]} for file in files]
        dataset = {"@type": "Dataset", "name": self.title, "description": self.summary()}
        return [
            {
                "@id": "ro-crate-metadata.json",
                "@type": "CreativeWork",
                "about": {"@id": "./"},
                "conformsTo": {"@id": "https://w3id.org/ro/crate/1.1"},
                "version": "1.0",
                "sdPublisher": {"@id": "#publisher"},
            },
            {
                "@id": "./",
                **dataset,
                "datePublished": job.finished_at,
                "license": "Not stated",
                "hasPart": [{"@id": folder}],
            },
            {
                "@id": folder,
                **dataset,
                "identifier": job.id,
                "dateCreated": job.finished_at,
                "hasPart": parts,
            },
            *files,
            {"@id": "#publisher", "@type": "Organization", "name": "heterocell"},
            {
                **software,
                "@type": "SoftwareApplication",
                "name": "heterocell",
                "version": version("heterocell"),
            },
            {
                "@id": "#run",
                "@type": "CreateAction",
                "instrument": software,
                "startTime": job.started_at or job.created_at,
                "endTime": job.finished_at,
                "object": parts[0],
                "result": parts[1:],
            },
        ]
