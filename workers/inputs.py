"""What a job reads, from the database, and only from its own project."""

import hashlib
from collections.abc import Sequence
from typing import Any

import polars as pl
import sqlalchemy as sa

from heterocell.engine.models.model_files import BUILT_IN, built_in_sbml
from heterocell.schemas.jobs import REQUESTS, RESULTS, AnyRequest, AnyResult
from heterocell.schemas.problems import InvalidInputError, NotFoundError, suggestion
from heterocell.schemas.resources import Column, Reading
from heterocell.store import catalogue, datasets, tables
from heterocell.store.database import Database
from heterocell.store.jobs import Input
from heterocell.workers.contract import Arrays, Reference, derived_id
from heterocell.workers.packing import unpack_arrays


class StoredInputs:
    """The `Inputs` of `contract`, read from one project's rows."""

    def __init__(self, database: Database, project: str) -> None:
        self._database = database
        self._project = project
        self._datasets: dict[str, catalogue.Row] = {}

    def resolve(self, reference: Reference) -> Input:
        """Return the stored things that a reference names, or refuse an unknown id."""
        try:
            if reference.type == "dataset":
                row = self.dataset(reference.id)
                return Input(dataset=row.id, producer=row.job)
            if reference.type == "job":
                return Input(producer=self._find(tables.jobs, reference.id, "id").id)
            if reference.id in BUILT_IN:
                return Input()
            return Input(model=self._find(tables.models, reference.id, "id").id)
        except NotFoundError as error:
            is_name = reference.type == "model" and not reference.id.startswith("model_")
            hint = f" {suggestion(reference.id, BUILT_IN)}" if is_name else ""
            if reference.type == "dataset" and not reference.id.startswith(("dataset_", "job_")):
                hint = " Upload the file first, and give the id that it gets."
            raise InvalidInputError(f"{reference.field}: {error}{hint}") from None

    def dataset(self, dataset: str) -> catalogue.Row:
        """Return a dataset's row, by its own id or by that of the job that yields it."""
        if dataset not in self._datasets:
            self._datasets[dataset] = self._find_dataset(dataset)
        return self._datasets[dataset]

    def fingerprint(self, reference: Reference) -> str:
        """Return the SHA-256 of what a reference names, for a result's provenance."""
        if reference.type == "dataset":
            return str(self._find_dataset(reference.id).sha256)
        if reference.type == "model" and reference.id not in BUILT_IN:
            return str(self._find(tables.models, reference.id, "sha256").sha256)
        is_job = reference.type == "job"
        text = self._outcome(reference.id, "json") if is_job else self.sbml(reference.id)
        return hashlib.sha256(text.encode()).hexdigest()

    def sbml(self, model: str) -> str:
        if model in BUILT_IN:
            return built_in_sbml(model)
        return str(self._find(tables.models, model, "sbml").sbml)

    def columns(self, dataset: str) -> list[Column]:
        return [Column(**column) for column in self.dataset(dataset).columns]

    def n_rows(self, dataset: str) -> int | None:
        n_rows: int | None = self.dataset(dataset).n_rows
        return n_rows

    def name(self, resource: str) -> str | None:
        if resource in BUILT_IN:
            return resource
        is_model = resource.startswith("model_")
        row = self._find(tables.models, resource, "name") if is_model else self.dataset(resource)
        name: str | None = row.name
        return name

    def origin(self, dataset: str) -> Reading | str | None:
        row = self.dataset(dataset)
        job: str | None = row.job
        return Reading(**row.reading) if row.reading else job

    def readings(self, job: str) -> list[Reading]:
        """Return how each upload was read that a job uses, itself or through other jobs."""
        used, stored = tables.job_inputs.c, tables.datasets.c
        query = (
            sa.select(used.producer, tables.jobs.c.parent, stored.reading)
            .select_from(tables.job_inputs)
            .outerjoin(tables.jobs, tables.jobs.c.id == used.producer)
            .outerjoin(tables.datasets, stored.id == used.dataset)
            .order_by(used.job, used.position)
        )
        found: list[Reading] = []
        waiting, visited = {job}, {job}
        with self._database.read() as connection:
            while waiting:
                rows = connection.execute(query.where(used.job.in_(waiting))).all()
                found += [Reading(**row.reading) for row in rows if row.reading]
                waiting = {each for row in rows for each in row[:2] if each} - visited
                visited |= waiting
        return found

    def frame(
        self,
        dataset: str,
        names: Sequence[str] | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> pl.DataFrame:
        row = self.dataset(dataset)
        by_name = {column["name"]: column for column in row.columns}
        # With no column at all, a frame would not know its length.
        names = list(by_name) if names is None else names or [next(iter(by_name))]
        columns = [Column(**by_name[name]) for name in names]
        return pl.concat(datasets.frames(self._database, row.id, columns, start, stop))

    def request(self, job: str) -> AnyRequest:
        return REQUESTS.validate_python(self._find(tables.jobs, job, "request").request)

    def result(self, job: str) -> AnyResult | None:
        text = self._outcome(job, "json")
        return RESULTS.validate_json(text) if text else None

    def kept(self, job: str) -> Arrays:
        return unpack_arrays(self._outcome(job, "kept"))

    def _find_dataset(self, dataset: str) -> catalogue.Row:
        if not dataset.startswith("job_"):
            return self._find(tables.datasets, dataset)
        kind = self._find(tables.jobs, dataset, "kind").kind
        try:
            return self._find(tables.datasets, derived_id("dataset", dataset, "dataset"))
        except NotFoundError:
            raise NotFoundError(f"{dataset!r} is a {kind} job that yields no dataset.") from None

    def _find(self, table: sa.Table, resource: str, *names: str) -> catalogue.Row:
        with self._database.read() as connection:
            columns = (table.c[name] for name in names)
            return catalogue.find(connection, table, self._project, resource, *columns)

    def _outcome(self, job: str, name: str) -> Any:
        query = sa.select(tables.results.c[name]).join(tables.jobs)
        with self._database.read() as connection:
            own = tables.jobs.c.id == job, tables.jobs.c.project == self._project
            return connection.scalar(query.where(*own))
