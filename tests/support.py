"""What tests of every area use."""

import json
import runpy
from pathlib import Path

import polars as pl

from heterocell.engine.models.model_files import BUILT_IN, built_in_sbml, to_sbml
from heterocell.schemas.jobs import REQUESTS, RESULTS
from heterocell.schemas.resources import TYPES, Column
from heterocell.workers.contract import Finished, derived_id, kind_named
from heterocell.workers.packing import (
    pack_arrays,
    pack_output,
    pack_round,
    unpack_arrays,
    unpack_output,
    unpack_round,
)

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
_TYPE_NAMES = {pl.Series([], dtype=kind).dtype: name for name, kind in TYPES.items()}


def key_of(client):
    return client._transport._http.headers["Authorization"].removeprefix("Bearer ")


def run_case(client, name):
    """What falls short in one of the reference studies."""
    runner = runpy.run_path(str(SHARED / "run_cases.py"))
    case = json.loads((SHARED / "cases" / f"{name}.json").read_text())
    return runner["run_case"](runner["Service"](client.url, key_of(client)), case)


class Bench:
    """Runs jobs in this process, with inputs in memory. A later job can name an earlier one."""

    def __init__(self, datasets=None, models=None):
        self._models = models or {}
        self._frames, self._columns, self._jobs = {}, {}, {}
        for name, frame in (datasets or {}).items():
            self._frames[name] = frame
            self._columns[name] = [
                Column(name=k, type=_TYPE_NAMES[v]) for k, v in frame.schema.items()
            ]

    def sbml(self, model):
        return built_in_sbml(model) if model in BUILT_IN else to_sbml(self._models[model].encode())

    def columns(self, dataset):
        return self._columns[self._id(dataset)]

    def n_rows(self, dataset):
        return len(self._frames[self._id(dataset)])

    def name(self, resource):
        return "dataset" if self.origin(resource) else resource

    def origin(self, dataset):
        makers = {derived_id("dataset", job, "dataset"): job for job in self._jobs}
        return makers.get(self._id(dataset))

    def frame(self, dataset, names=None, start=0, stop=None):
        frame = self._frames[self._id(dataset)]
        return frame[
            start:stop, list(frame.columns if names is None else names or frame.columns[:1])
        ]

    def request(self, job):
        return self._jobs[job][0]

    def result(self, job):
        return self._jobs[job][1]

    def kept(self, job):
        return self._jobs[job][2]

    def run(self, request, job=None):
        """The result, and the job's datasets by name."""
        job = job or f"job_{len(self._jobs)}"
        request = REQUESTS.validate_python({"seed": 1, **request})
        kind = kind_named(request.kind)(job, request, self)
        declared = kind.declare()
        self._declare(job, declared)
        outcome = kind.plan()
        while not isinstance(outcome, Finished):
            current, outputs = unpack_round(*pack_round(outcome)), []
            for task in current.tasks:
                output = kind.run(task, current)
                rows = {name: output.tables.pop(name) for name in declared if name in output.tables}
                self._declare(job, output.columns)
                self._append(job, rows)
                outputs.append(unpack_output(pack_output(output)))
            outcome = kind.merge(current, iter(outputs))
        for child in outcome.children:
            self._finish(child.id, child.request, child.finished)
        self._finish(job, request, outcome)
        names = {**declared, **outcome.columns}
        return self.result(job), {k: self._frames[derived_id("dataset", job, k)] for k in names}

    def _id(self, dataset):
        return dataset if dataset in self._frames else derived_id("dataset", dataset, "dataset")

    def _declare(self, job, declared):
        for name, columns in declared.items():
            dataset = derived_id("dataset", job, name)
            self._columns[dataset] = columns
            if not len(self._frames.get(dataset, ())):
                self._frames[dataset] = pl.DataFrame(
                    schema={c.name: TYPES[c.type] for c in columns}
                )

    def _append(self, job, tables):
        for name, rows in tables.items():
            so_far = self._frames[dataset := derived_id("dataset", job, name)]
            typed = pl.DataFrame([rows[k].cast(kind) for k, kind in so_far.schema.items()])
            self._frames[dataset] = pl.concat([so_far, typed])

    def _finish(self, job, request, finished):
        self._declare(job, finished.columns)
        self._append(job, finished.tables)
        result = RESULTS.validate_json(finished.result.model_dump_json(by_alias=True))
        self._jobs[job] = request, result, unpack_arrays(pack_arrays(finished.kept))


def run_kind(request, datasets=None, models=None):
    return Bench(datasets, models).run(request)
