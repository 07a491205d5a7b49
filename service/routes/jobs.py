"""The calls on jobs."""

import logging
import secrets
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import Body, Query, Response

from heterocell.schemas.jobs import (
    KINDS,
    RESULTS,
    UNFINISHED,
    AnyRequest,
    AnyResult,
    Job,
    JobPage,
    Status,
)
from heterocell.schemas.problems import ConflictError, InvalidInputError, TooManyError, suggestion
from heterocell.schemas.resources import Renaming
from heterocell.service import routing
from heterocell.service.context import Call, Context, Cursor, Limit, MetadataQuery, short_text
from heterocell.service.idempotency import IdempotencyKey, Store, once
from heterocell.service.waiting import LONGEST_WAIT_SECONDS
from heterocell.store import catalogue, deliveries, jobs, tables, tags
from heterocell.store.database import new_id
from heterocell.workers.contract import kind_named
from heterocell.workers.inputs import StoredInputs
from heterocell.workers.steps import new_datasets, stored_request

router = routing.router("jobs")
_log = logging.getLogger(__name__)


def _job(row: catalogue.Row) -> Job:
    request: dict[str, Any] = row.request
    return Job(**row._mapping, seed=request["seed"], metadata=request.get("metadata", {}))


def read_job(call: Context, job: str) -> Job:
    """Return one of the project's jobs, or refuse an unknown id."""
    with call.database.read() as connection:
        return _job(catalogue.find(connection, tables.jobs, call.project, job))


def _prepare(call: Context, job: str, request: AnyRequest) -> Store:
    """Check a request against its inputs, and return the function that stores and queues it."""
    with call.database.read() as connection:
        backlog = jobs.count_unfinished(connection, call.project)
        targets = [deliveries.target_of(connection, call.project, each) for each in request.deliver]
    if backlog >= call.settings.max_unfinished_jobs:
        raise TooManyError(f"The project has {backlog:,} unfinished jobs. Wait, or cancel some.")
    if request.seed is None:
        # Small enough for JavaScript, R and spreadsheets to hold exactly.
        request = request.model_copy(update={"seed": secrets.randbelow(2**31)})
    stored = StoredInputs(call.database, call.project)
    kind = kind_named(request.kind)(job, request, stored)
    inputs = [stored.resolve(reference) for reference in kind.references()]
    made = new_datasets(job, kind.declare())

    def store(connection: sa.Connection) -> None:
        jobs.add(connection, job, call.project, stored_request(request), made)
        for target, destination in zip(targets, request.deliver, strict=True):
            deliveries.add(connection, call.project, job, target, destination)
        jobs.enqueue(connection, job, call.project, inputs)

    return store


@router.post("", status_code=202)
def submit_job(
    call: Call,
    request: Annotated[AnyRequest, Body()],
    response: Response,
    key: IdempotencyKey = None,
) -> Job:
    """Queue a job. One that names an unfinished job waits for it, and fails if that fails."""
    new = new_id("job")
    job = once(call, key, request.model_dump_json(), new, lambda: _prepare(call, new, request))
    _log.info("Job submitted.", extra={"job": job, "project": call.project, "kind": request.kind})
    response.headers["Location"] = f"/v1/jobs/{job}"
    return read_job(call, job)


@router.get("")
def list_jobs(
    call: Call,
    metadata: MetadataQuery,
    status: Status | None = None,
    kind: Annotated[str | None, short_text("Only those of this kind.")] = None,
    search: Annotated[
        str | None, short_text("Only those whose kind, or `name` in the metadata, holds this text.")
    ] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> JobPage:
    """List the project's jobs, newest first."""
    if kind and kind not in KINDS:
        raise InvalidInputError(f"kind: {kind!r} is not known. {suggestion(kind, KINDS)}")
    filters = catalogue.filters(tables.jobs, call.project, status=status, kind=kind)
    filters += tags.filters(tables.jobs, metadata)
    name = call.database.text_in(tables.jobs.c.request, "metadata", "name")
    filters += catalogue.containing(search, tables.jobs.c.kind, name)
    return catalogue.page(call.database, JobPage, tables.jobs, filters, cursor, limit, _job)


@router.get("/{id}")
def get_job(
    call: Call,
    id: str,
    wait: Annotated[
        float, Query(ge=0, le=LONGEST_WAIT_SECONDS, description="Seconds to wait for its end.")
    ] = 0,
) -> Job:
    """Return a job, at once or, with `wait`, as soon as it has ended."""
    # The API process has done the waiting.
    return read_job(call, id)


@router.patch("/{id}")
def rename_job(call: Call, id: str, request: Renaming) -> Job:
    """Set `name` in a job's metadata. A result keeps the request that it was made from."""
    with call.database.write() as connection:
        job = catalogue.find(connection, tables.jobs, call.project, id)
        jobs.set_metadata(connection, job, job.request.get("metadata", {}) | {"name": request.name})
    return read_job(call, id)


@router.get("/{id}/result", response_model=AnyResult)
def get_result(call: Call, id: str) -> Response:
    """Return a job's result; 409 unless the job has succeeded."""
    text = read_result(call, id).model_dump_json(by_alias=True)
    return Response(text, media_type="application/json")


def read_result(call: Context, id: str) -> AnyResult:
    """Return a job's result. One from an earlier version gets the defaults of newer fields."""
    own = tables.results.c
    with call.database.read() as connection:
        job = _job(catalogue.find(connection, tables.jobs, call.project, id))
        text = connection.scalar(sa.select(own.json).where(own.job == id))
    if text is None:
        remedy = f"Wait with GET /v1/jobs/{id}?wait=30." if job.status in UNFINISHED else ""
        cause = job.error.detail if job.error else remedy
        message = f"There is no result: the job's status is {job.status}. {cause}"
        raise ConflictError(message.strip())
    return RESULTS.validate_json(text)


@router.post("/{id}/cancel")
def cancel_job(call: Call, id: str) -> Job:
    """Cancel a job, which fails those that wait for it. One that has ended stays as it is."""
    with call.database.write() as connection:
        catalogue.find(connection, tables.jobs, call.project, id, tables.jobs.c.id)
        jobs.end(connection, id, "cancelled")
    return read_job(call, id)


@router.delete("/{id}", status_code=204)
def delete_job(call: Call, id: str) -> None:
    """Stop and delete a job, with all that it made; 409 while another job refers to it."""
    with call.database.write() as connection:
        catalogue.delete(connection, tables.jobs, call.project, id)
    call.database.free_space()
