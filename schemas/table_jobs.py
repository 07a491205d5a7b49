"""The jobs on a dataset: preparing it, and looking at it."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Discriminator, Field, Tag, model_validator

from heterocell.schemas.base import (
    Formula,
    JobRequest,
    JobResult,
    Label,
    Name,
    Positive,
    Request,
    RowCounts,
    Where,
    by_json_type,
    example,
)
from heterocell.schemas.mixture import ColumnOrColumns, ObserveOrColumn
from heterocell.schemas.mixture_results import IntervalBasis
from heterocell.schemas.observations import Censoring
from heterocell.schemas.readouts import TrackReadout

_ROWS = {"used": 900, "filtered": 100, "failed": 0, "missing": 0}
_DATASET = "dataset_0a1b2c3d4e5f60718293"
# The usual choice for fluorescence.
_COFACTOR = 150.0
GateScale = Literal["linear", "log", "asinh"]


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

    dataset: Name = Field(description="The id of a dataset, or of a job that makes one.")
    set: dict[Name, Label] = Field({}, description="New columns, with their value in these rows.")


class Join(Request):
    """A dataset whose columns are added to the rows that agree with it in the columns `on`."""

    dataset: Name = Field(
        description="A dataset with one row for each value of `on`, such as a plate map."
    )
    on: list[Name] = Field(
        min_length=1,
        max_length=10,
        description="The columns by which rows are matched.",
        examples=[["well"]],
    )
    unmatched: Literal["refuse", "drop", "keep"] = Field(
        "refuse", description="What to do with rows that have no match in the joined dataset."
    )


class Polygon(Request):
    """A gate in the plane of two columns."""

    x: Name = Field(description="The column along the horizontal axis.")
    y: Name = Field(description="The column along the vertical axis.")
    vertices: list[tuple[float, float]] = Field(
        min_length=3,
        max_length=1000,
        description="The corners, in the units of the columns whatever the scale.",
        examples=[[[200, 100], [900, 100], [900, 800]]],
    )
    scale: Annotated[
        Annotated[GateScale, Tag("text")] | Annotated[tuple[GateScale, GateScale], Tag("list")],
        by_json_type("linear, log or asinh, or a list of one for x and one for y"),
    ] = Field(
        "linear",
        description="The scale on which the gate was drawn, so that its edges are straight.",
    )
    cofactor: (
        Annotated[
            Annotated[Positive, Tag("number")] | Annotated[tuple[Positive, Positive], Tag("list")],
            by_json_type("a number, or a list of one for x and one for y"),
        ]
        | None
    ) = Field(None, description="The asinh scale is asinh(value / cofactor). By default 150.")
    name: Name | None = Field(
        None, description="Keeps all rows, and marks those inside in a new true-or-false column."
    )

    @model_validator(mode="after")
    def _check_scales(self) -> Self:
        for scale, values in zip(self.scales, zip(*self.vertices, strict=True), strict=True):
            if scale == "log" and min(values) <= 0:
                raise ValueError("on the log scale, vertices must be above 0.")
        if self.cofactor is not None and "asinh" not in self.scales:
            raise ValueError('cofactor belongs to the asinh scale. Give scale as "asinh" too.')
        return self

    @property
    def scales(self) -> tuple[GateScale, GateScale]:
        """Return the scales of x and y."""
        return (self.scale, self.scale) if isinstance(self.scale, str) else self.scale

    @property
    def cofactors(self) -> tuple[float, float]:
        """Return the cofactors of x and y, for where their scale is asinh."""
        given = self.cofactor or _COFACTOR
        return given if isinstance(given, tuple) else (given, given)


class PerCell(Request):
    """Turns one row for each cell and time into one row for each cell."""

    cell: ColumnOrColumns = Field(
        description="The column that names the track, or a list of columns that together do."
    )
    time: Name = Field(description="The column of times.")
    readouts: dict[Name, TrackReadout] = Field(
        {},
        max_length=200,
        description="The numbers to take from each track.",
        examples=[{"peak": {"type": "max", "of": "gfp"}}],
    )
    origin: Literal["table", "track"] = Field(
        "table", description="With `track`, times count from each track's first frame."
    )


class TransformRequest(JobRequest):
    """The steps run in the order of their fields. A formula of readouts waits for `per_cell`."""

    model_config = example(
        {
            "kind": "transform",
            "dataset": _DATASET,
            "derive": {"log_gfp": "log10(`FL1-H`)"},
            "where": {"FSC-H": {"min": 200, "max": 900}},
        }
    )

    kind: Literal["transform"] = "transform"
    dataset: Name | None = Field(
        None, description="The id of a dataset, or of a job that makes one."
    )
    stack: list[Part] | None = Field(
        None,
        min_length=1,
        max_length=2000,
        description="In place of `dataset`: several datasets, whose rows are put below each other.",
        examples=[[{"dataset": "dataset_0a1b2c3d4e5f60718293", "set": {"day": 1}}]],
    )
    recode: dict[Name, Annotated[dict[Name, Name], Field(max_length=1000)]] = Field(
        {},
        max_length=200,
        description="For a column of text, the labels to replace and what replaces each.",
        examples=[{"strain": {"WT": "wt"}}],
    )
    join: Join | None = None
    derive: dict[Name, Formula] = Field(
        {},
        max_length=200,
        description="New columns, by formula. Each may use those before it.",
        examples=[{"ratio": "gfp / rfp"}],
    )
    censored: Literal["refuse", "missing"] = Field(
        "refuse",
        description="What to do where a formula of censored values gives no single bound: refuse "
        "the job, or leave the result empty.",
    )
    where: Where | None = Field(
        None,
        description="Keeps only some rows, chosen by their values or by a formula.",
        examples=[{"dose": {"min": 1}}],
    )
    gates: list[Polygon] = Field(
        [],
        max_length=50,
        description="Polygons. Only rows inside all are kept; a gate with a `name` just marks its "
        "rows.",
    )
    per_cell: PerCell | None = None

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
    rows: RowCounts = Field(
        description="What became of the rows of the input. With `per_cell`, these are frames."
    )
    cells: int | None = Field(None, description="The rows of the new dataset.")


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
    datasets: list[Name] = Field(
        min_length=1,
        max_length=20,
        description="The ids of the datasets, or of jobs that make them.",
    )
    observe: Annotated[
        Annotated[ObserveOrColumn, Tag("one")] | Annotated[list[ObserveOrColumn], Tag("list")],
        Discriminator(lambda given: "list" if isinstance(given, list) else "one"),
    ] = Field(
        description="The column to sum up, with any censoring. A list gives one for each dataset.",
        examples=[{"value": "minutes", "event": "died"}],
    )
    condition: ColumnOrColumns | None = None
    replicate: Name | None = Field(
        None,
        description="When `observe` is a true-or-false column: the column that names the dish or "
        "day.",
    )
    where: Where | None = Field(
        None,
        description="Keeps only some rows, chosen by their values or by a formula.",
        examples=[{"dose": {"min": 1}}],
    )

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if isinstance(self.observe, list) and len(self.observe) != len(self.datasets):
            raise ValueError(
                "observe: a list needs one item for each dataset. "
                "To describe several columns, run a job for each."
            )
        return self


class Curve(BaseModel):
    """The share of cells beyond each value, at up to 500 of the values where it steps."""

    values: list[float]
    survival: list[float]
    until: float | None = Field(None, description="The end of the follow-up, if cells outlast it.")


class ConditionSummary(BaseModel):
    """The distribution of the values in one condition."""

    cells: int
    observations: Censoring
    quantiles: dict[str, float | None] = Field(description="Null where censoring hides one.")
    estimator: Literal["kaplan_meier", "turnbull"]
    curve: Curve


class ReplicateShare(BaseModel):
    replicate: str
    cells: int
    share: float


class ShareSummary(BaseModel):
    """The share of one condition's cells in which a column is true, with its 95% interval."""

    cells: int
    true: int
    share: float = Field(description="With `replicate`, the mean of the replicates' shares.")
    lower: float | None = Field(description="Null if the condition has only one replicate.")
    upper: float | None
    intervals: IntervalBasis
    replicates: list[ReplicateShare] = []


class Described(BaseModel):
    """The summary of one dataset, by condition."""

    dataset: str
    name: str | None = Field(None, description="What legends and tables call the dataset.")
    label: str | None = Field(None, description="The observed column, with its stain and unit.")
    rows: RowCounts
    conditions: dict[str, ConditionSummary | ShareSummary]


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
