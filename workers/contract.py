"""What a kind of job is. Each module in `kinds` is named after its kind and holds a `KIND`."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import pairwise
from typing import Any, Generic, Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import polars as pl

from heterocell.engine.arrays import Ints
from heterocell.schemas.base import JobRequest, JobResult
from heterocell.schemas.jobs import AnyRequest, AnyResult
from heterocell.schemas.resources import Column, Reading

# Up to this many values, submission reads the rows to refuse faults in them.
CHECKED_VALUES = 1_000_000

Request = TypeVar("Request", bound=JobRequest)
Arrays = dict[str, np.ndarray]
"""Of numbers, truth values or fixed-width text: nothing that would need a pickle."""


class Reference(NamedTuple):
    """An id in a request. The job waits for what it names, which cannot be deleted before it."""

    field: str
    # A job that yields a dataset can stand for it.
    type: Literal["model", "dataset", "job"]
    id: str


class Inputs(Protocol):
    """What a job can read. At submission, the job that makes an input may not have ended."""

    def sbml(self, model: str) -> str: ...

    def columns(self, dataset: str) -> list[Column]: ...

    def n_rows(self, dataset: str) -> int | None:
        """Return the number of rows, or None until the dataset is complete."""

    def name(self, resource: str) -> str | None:
        """Return the name of a dataset or a model, if it has one."""

    def origin(self, dataset: str) -> Reading | str | None:
        """Return how an uploaded dataset was read, or else the id of the job that makes it."""

    def frame(
        self,
        dataset: str,
        names: Sequence[str] | None = None,
        start: int = 0,
        stop: int | None = None,
    ) -> pl.DataFrame: ...

    def request(self, job: str) -> AnyRequest: ...

    def result(self, job: str) -> AnyResult | None:
        """Return a job's result, or None until it has succeeded."""

    def kept(self, job: str) -> Arrays:
        """Return the arrays that a job left in `Finished.kept`."""


@dataclass
class Round:
    """Chunks to run side by side. Tasks and `state` are JSON; `run` and `merge` get the round."""

    tasks: list[Any]
    state: Any = None
    shared: Arrays = field(default_factory=dict)
    # The job's progress once these tasks are done.
    progress: float = 1.0


@dataclass
class Output:
    """What one chunk yields.

    Its `tables` that the job declared are appended to those datasets; `merge` gets the rest.
    """

    value: Any = None
    arrays: Arrays = field(default_factory=dict)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    # The columns of a dataset that will replace the declared ones, as `Finished.columns`.
    columns: dict[str, list[Column]] = field(default_factory=dict)


@dataclass
class Finished:
    """A job's result, with all else that is stored when it ends."""

    result: JobResult
    # Further rows of declared datasets.
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    # For later jobs that refer to this one.
    kept: Arrays = field(default_factory=dict)
    # Results that stand as jobs of their own, under an id from `derived_id`.
    children: list["Child"] = field(default_factory=list)
    # Replaces the declared columns of a dataset, where they depend on the result.
    columns: dict[str, list[Column]] = field(default_factory=dict)


@dataclass
class Child:
    """A result that is stored as a job of its own. `finished.columns` declares its datasets."""

    id: str
    request: JobRequest
    finished: Finished


def derived_id(prefix: Literal["job", "dataset"], job: str, name: str) -> str:
    """Return the id of something that a job makes, which is the same on every attempt."""
    return f"{prefix}_{hashlib.sha256(f'{job}/{name}'.encode()).hexdigest()[:20]}"


def shared_out(count: int, tasks: int) -> list[tuple[int, int]]:
    """Return up to `tasks` ranges of about equal length, which together cover range(count)."""
    edges = np.linspace(0, count, max(1, min(tasks, count)) + 1).round().astype(int).tolist()
    return list(pairwise(edges))


class Kind(ABC, Generic[Request]):
    """One job. A process builds it once and keeps it a while, so it can cache what chunks share.

    Any step may run in any process, or twice. Its outcome must depend on the request, whose seed is
    set, and on its arguments alone. An `InvalidInputError` refuses the request or fails the job.
    """

    def __init__(self, job: str, request: Request, inputs: Inputs) -> None:
        self.job = job
        self.request = request
        self.inputs = inputs
        self.seed = request.seed or 0
        # Its one element turns non-zero when the step should give up; its outcome is then dropped.
        self.cancelled: Ints = np.zeros(1, dtype=np.int64)

    def dataset_id(self, name: str = "dataset") -> str:
        """Return the id of one of the datasets that this job declares."""
        return derived_id("dataset", self.job, name)

    @abstractmethod
    def references(self) -> Iterable[Reference]:
        """Return the ids that the request names, without reading any input."""

    @abstractmethod
    def declare(self) -> dict[str, list[Column]]:
        """Refuse what can be seen to be wrong, and name the datasets that the job will make.

        The submission waits for it, so it compiles and fits nothing. A later job that is given
        this job's id reads the one named `dataset`.
        """

    @abstractmethod
    def plan(self) -> Round | Finished:
        """Return the first round of tasks, or the result if the job needs no chunks.

        A round of one task runs on in the same process, with no trip through the database.
        """

    @abstractmethod
    def run(self, task: Any, current: Round) -> Output:
        """Run one task of the current round, and return its output."""

    @abstractmethod
    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        """Return the next round or the result, from a round's outputs in task order.

        `inputs.frame(self.dataset_id())` reads the rows that the job has made so far.
        """

    @classmethod
    def warm_up(cls) -> None:
        """Load compiled code, so that a worker's first job need not."""


class OneStep(Kind[Request]):
    """A job that `plan` does whole."""

    def run(self, task: Any, current: Round) -> Output:
        raise AssertionError("There are no chunks.")

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        raise AssertionError("There are no chunks.")


def kind_named(name: str) -> type[Kind[Any]]:
    """Return the class of a kind of job, whose module is loaded on first use."""
    kind: type[Kind[Any]] = import_module(f"heterocell.workers.kinds.{name}").KIND
    return kind
