"""Times a job's own steps on all cores, with no HTTP, queue or storing of results."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

from heterocell.schemas.jobs import Job
from heterocell.store.database import Database
from heterocell.workers.contract import Kind, Round, kind_named
from heterocell.workers.inputs import StoredInputs
from heterocell.workers.loop import WARMED
from heterocell.workers.supervisor import KEEP_MEMORY, ONE_THREAD

from harness import CORES


@contextmanager
def bare_pool() -> Iterator[ProcessPoolExecutor]:
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        with patch.dict(os.environ, ONE_THREAD | KEEP_MEMORY):
            list(pool.map(_warm_up, range(CORES)))
        yield pool


def _warm_up(_: int) -> None:
    for name in WARMED:
        kind_named(name).warm_up()


@lru_cache(1)
def _kind(database: str, project: str, job: str, _run: float) -> Kind[Any]:
    """A merge finds the rows that it reads already there, since the job has run before."""
    inputs = StoredInputs(Database(database), project)
    request = inputs.request(job)
    return kind_named(request.kind)(job, request, inputs)


def _step(which: tuple[Any, ...], name: str, *arguments: Any) -> tuple[int, float, Any]:
    kind, began = _kind(*which), time.perf_counter()
    value = getattr(kind, name)(*arguments)
    return os.getpid(), time.perf_counter() - began, value


def bare_seconds(pool: ProcessPoolExecutor, database: str, project: str, job: Job) -> float:
    """A round counts as the working time of its busiest process."""
    step = partial(_step, (database, project, job.id, time.time()))
    _, seconds, outcome = pool.submit(step, "plan").result()
    while isinstance(outcome, Round):
        busy, outputs = Counter[int](), []
        for each in [pool.submit(step, "run", task, outcome) for task in outcome.tasks]:
            process, took, output = each.result()
            busy[process] += took
            outputs.append(output)
        _, merging, outcome = pool.submit(step, "merge", outcome, outputs).result()
        seconds += max(busy.values(), default=0) + merging
    return seconds
