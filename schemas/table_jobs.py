"""The jobs on a dataset: preparing it, and looking at it."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Discriminator, Field, Tag, model_validator

from heterocell.schemas.base import (
    Formula,
    JobRequest,
    JobResult,
    Label,
    Name,
    Request,
    RowCounts,
    Where,
    example,
)
from heterocell.schemas.mixture import ObserveOrColumn
from heterocell.schemas.observations import Censoring

_ROWS = {"used": 900, "filtered": 100, "failed": 0, "missing": 0}
_DATASET = "dataset_0a1b2c3d4e5f60718293"


_CONDITIONS = {
    "all": {
        "cells": 2,
        "observations": {"exact": 1, "left": 0, "right": 1, "interval": 0, "rounded_to": None},
        "quantiles": {"0.5": 95, "0.75": None},
        "estimator": "kaplan_meier",
        "curve": {"values": [95], "survival": [0.5]},
    }
}


class Part(Request):
    """One of the datasets to stack."""

    dataset: Name
    set: dict[Name, Label] = Field({}, description="New columns, with their value in these rows.")


class Join(Request):
    """A dataset whose columns are added to the rows that agree with it in the columns `on`."""

    dataset: Name = Field(description="With one row for each value of `on`, as a plate map has.")
    on: list[Name] = Field(min_length=1, max_length=10)
    unmatched: Literal["refuse", "drop", "keep"] = Field(
        "refuse", description="For rows that it lacks."
    )


class Polygon(Request):
    """A gate in the plane of two columns."""

    x: Name
    y: Name
    vertices: list[tuple[float, float]] = Field(min_length=3, max_length=1000)
    scale: Literal["linear", "log"] = Field(
        "linear", description="On which its edges are straight."
    )

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        if self.scale == "log" and min(map(min, self.vertices)) <= 0:
            raise ValueError("on the log scale, vertices must be above 0.")
        return self


class TransformRequest(JobRequest):
    """The steps run in the order of their fields."""

    model_config = example(
        {
            "kind": "transform",
            "dataset": _DATASET,
            "derive": {"log_gfp": "log10(`FL1-H`)"},
            "where": {"FSC-H": {"min": 200, "max": 900}},
        }
    )

    kind: Literal["transform"] = "transform"
    dataset: Name | None = None
    stack: list[Part] | None = Field(
        None, min_length=1, max_length=2000, description="In place of `dataset`."
    )
    recode: dict[Name, Annotated[dict[Name, Name], Field(max_length=1000)]] = Field(
        {}, max_length=200, description="By column of text: labels, and what replaces each."
    )
    join: Join | None = None
    derive: dict[Name, Formula] = Field(
        {}, max_length=200, description="Each may use those before it."
    )
    censored: Literal["refuse", "missing"] = Field(
        "refuse", description="For a censored value that a formula cannot carry."
    )
    where: Where | None = None
    gates: list[Polygon] = Field(
        [], max_length=50, description="Keeps the rows inside all of them."
    )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.dataset is None) == (self.stack is None):
            raise ValueError("give either dataset or stack.")
        return self

    @property
    def parts(self) -> list[Part]:
        """Return the datasets to stack; a single `dataset` is a stack of one."""
        return self.stack or [Part(dataset=str(self.dataset))]


class TransformResult(JobResult):
    """The new dataset, and what became of the rows."""

    model_config = example(
        {"kind": "transform", "dataset": _DATASET, "rows": _ROWS, "seed": 1, "warnings": []}
    )

    kind: Literal["transform"] = "transform"
    dataset: str
    rows: RowCounts


class DescribeRequest(JobRequest):
    """Summarises a column of each dataset, with its censoring and without a model."""

    model_config = example(
        {
            "kind": "describe",
            "datasets": [_DATASET],
            "observe": {"value": "minutes", "event": "exited"},
        }
    )

    kind: Literal["describe"] = "describe"
    datasets: list[Name] = Field(min_length=1, max_length=20)
    observe: Annotated[
        Annotated[ObserveOrColumn, Tag("one")] | Annotated[list[ObserveOrColumn], Tag("list")],
        Discriminator(lambda given: "list" if isinstance(given, list) else "one"),
    ]
    condition: Name | None = None
    where: Where | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if isinstance(self.observe, list) and len(self.observe) != len(self.datasets):
            raise ValueError("observe: give one for each dataset.")
        return self


class Curve(BaseModel):
    """The share of cells beyond each value, at up to 500 of the values where it steps."""

    values: list[float]
    survival: list[float]


class ConditionSummary(BaseModel):
    """The distribution of the values in one condition."""

    cells: int
    observations: Censoring
    quantiles: dict[str, float | None] = Field(description="Null where censoring hides one.")
    estimator: Literal["kaplan_meier", "turnbull"]
    curve: Curve


class Described(BaseModel):
    """The summary of one dataset, by condition."""

    dataset: str
    rows: RowCounts
    conditions: dict[str, ConditionSummary]


class Distance(BaseModel):
    """Between two survival curves, from `lower` to `upper`, where both are known."""

    lower: float
    upper: float
    largest: float = Field(description="Kolmogorov and Smirnov's distance.")
    area: float = Field(description="Without censoring, the Wasserstein distance.")


class DescribeResult(JobResult):
    """The summary of each dataset and, for two, the distances between them."""

    model_config = example(
        {
            "kind": "describe",
            "datasets": [
                {"dataset": _DATASET, "rows": {**_ROWS, "used": 2}, "conditions": _CONDITIONS}
            ],
            "distances": {},
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["describe"] = "describe"
    datasets: list[Described]
    distances: dict[str, Distance | None] = Field(
        description="For two datasets, by condition. Null if they have no follow-up in common."
    )


TableRequests = TransformRequest | DescribeRequest
TableResults = TransformResult | DescribeResult
