"""A job's outcome as files: request, result, tables and plots. And those as one .eln archive."""

import hashlib
import html
import mimetypes
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import to_json

from heterocell.engine.tables.formats.export import as_csv
from heterocell.schemas.resources import Dataset
from heterocell.sdk.result_tables import Row, tables_of
from heterocell.service.context import Context
from heterocell.service.routes.jobs import read_job, read_result
from heterocell.service.routes.plots import plots_of
from heterocell.store import datasets, tables

_SUMMARY_ROWS, _SUMMARY_COLUMNS = 12, 7
_CRATE_CONTEXT = "https://w3id.org/ro/crate/1.1/context"


def frame_of(rows: list[Row]) -> pl.DataFrame:
    """Return one of a result's flat tables as a frame."""
    return pl.DataFrame(rows, infer_schema_length=None, strict=False)


class Report:
    """The files and the summary of a job, which must have succeeded."""

    def __init__(self, call: Context, job: str) -> None:
        self._call = call
        self.job = read_job(call, job)
        self._result = read_result(call, job)
        self.tables = tables_of(self._result)
        self.title = f"heterocell {self.job.kind} job {job}"
        with call.database.read() as connection:
            made = connection.execute(tables.datasets.select().where(tables.datasets.c.job == job))
            self.datasets = {row.name: Dataset(**row._mapping) for row in made}

    def frames(self, name: str) -> Iterator[pl.DataFrame]:
        dataset = self.datasets[name]
        return datasets.frames(self._call.database, dataset.id, dataset.columns)

    def files(self) -> dict[str, Callable[[], Iterable[bytes]]]:
        """Return, by file name, a function that yields the content."""

        def table(name: str) -> Iterator[bytes]:
            return as_csv(iter([frame_of(self.tables[name])]))

        def rows(name: str) -> Iterator[bytes]:
            return as_csv(self.frames(name))

        def plot(name: str) -> Iterator[bytes]:
            # Imported here because matplotlib would slow the service's start.
            from heterocell.engine.plots.rendering import render

            yield render(drawings[name], "png")

        drawings = plots_of(self._call, self.job.id)
        return {
            "request.json": lambda: [to_json(self.job.request, indent=2)],
            "result.json": lambda: [self._result.model_dump_json(by_alias=True).encode()],
            **{f"{name}.csv": partial(table, name) for name in self.tables},
            **{f"{name}-rows.csv": partial(rows, name) for name in self.datasets},
            **{f"{name}.png": partial(plot, name) for name in drawings},
        }

    def summary(self) -> str:
        """Return the job's main figures and warnings, as a few lines of plain text."""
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
        """Write an .eln file: an RO-Crate in one folder, with the job as its one experiment."""
        folder = f"./{self.job.kind}/"
        files = []
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in self.files().items():
                digest = hashlib.sha256()
                size = 0
                inner_path = f"{self.job.id}/{self.job.kind}/{name}"
                with archive.open(inner_path, "w", force_zip64=True) as member:
                    for block in content():
                        digest.update(block)
                        size += member.write(block)
                about = {"encodingFormat": mimetypes.guess_type(name)[0], "contentSize": str(size)}
                entry = {"@id": folder + name, "@type": "File", "name": name}
                files.append({**entry, **about, "sha256": digest.hexdigest()})
            crate = {"@context": _CRATE_CONTEXT, "@graph": self._graph(folder, files)}
            archive.writestr(f"{self.job.id}/ro-crate-metadata.json", to_json(crate, indent=2))

    def _graph(self, folder: str, files: list[dict[str, Any]]) -> list[dict[str, Any]]:
        job = self.job
        software = {"@id": "#heterocell"}
        parts = [{"@id": file["@id"]} for file in files]
        publisher = {"@id": "#publisher"}
        dataset = {"@type": "Dataset", "name": self.title}
        summary = self.summary()
        return [
            {
                "@id": "ro-crate-metadata.json",
                "@type": "CreativeWork",
                "about": {"@id": "./"},
                "conformsTo": {"@id": "https://w3id.org/ro/crate/1.1"},
                "version": "1.0",
                "sdPublisher": publisher,
            },
            {
                "@id": "./",
                **dataset,
                "description": summary,
                "datePublished": job.finished_at,
                "license": "Not stated",
                "hasPart": [{"@id": folder}],
            },
            {
                "@id": folder,
                **dataset,
                "genre": "experiment",
                "author": publisher,
                # A notebook shows `text` and `description` one after the other, as HTML.
                "text": "".join(f"<p>{html.escape(line)}</p>" for line in summary.splitlines()),
                "identifier": job.id,
                "dateCreated": job.finished_at,
                "temporal": job.finished_at,
                "hasPart": parts,
            },
            *files,
            {**publisher, "@type": "Organization", "name": "heterocell"},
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
