"""The mixture fitting job."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, Tag, model_validator

from heterocell.schemas.base import (
    JobRequest,
    JobResult,
    Name,
    NumberOrFormula,
    Positive,
    Range,
    Request,
    RowCounts,
    Where,
    by_json_type,
    example,
)

MAX_COMPONENTS = 12
FamilyName = Literal["normal", "lognormal"]


class Limits(Request):
    lower: float | None = None
    upper: float | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError("lower must be below upper.")
        return self


class Observe(Request):
    """Which columns hold what is known of each cell's value."""

    value: Name | None = None
    lower: Name | None = Field(None, description="With `upper`; an empty bound is open.")
    upper: Name | None = None
    event: Name | None = Field(None, description="True or 1: observed. False or 0: censored.")
    interval: float | None = Field(
        None, ge=0, description="A value v lies in (v - interval, v]. 0: values are exact."
    )
    count: Name | None = Field(None, description="How many cells each row stands for.")
    limits: Limits | None = Field(None, description="Values at or beyond these are censored.")

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        bounds = (self.lower is not None) + (self.upper is not None)
        if bounds != (2 if self.value is None else 0):
            raise ValueError("give either value, or both lower and upper.")
        if self.value is None and self.interval:
            raise ValueError("interval goes with value; lower and upper state their own.")
        return self


class Component(Request):
    """A field that is left out is free in each condition."""

    name: Name | None = None
    family: FamilyName | None = Field(None, description="By default, the request's `family`.")
    mu: NumberOrFormula | None = None
    sigma: NumberOrFormula | None = None
    weight: NumberOrFormula | None = None


class NormalPrior(Request):
    distribution: Literal["normal"]
    mean: float
    sd: Positive


class Parameter(Range):
    start: float | None = None
    fixed: float | None = None
    scale: Literal["linear", "log"] | None = Field(None, description="The scale searched on.")
    prior: NormalPrior | None = None

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        given = {"min": self.min, "max": self.max, "start": self.start, "fixed": self.fixed}
        if self.min is not None and self.min == self.max:
            raise ValueError("min equals max. To hold a parameter still, give fixed.")
        for field, value in given.items():
            if value is None:
                continue
            if self.scale == "log" and value <= 0:
                raise ValueError(f"{field} must be above 0 on the log scale.")
            below = self.min is not None and value < self.min
            if below or (self.max is not None and value > self.max):
                raise ValueError(f"{field} ({value:g}) must lie between min and max.")
        return self


class MixtureRequest(JobRequest):
    model_config = example(
        {
            "kind": "mixture",
            "dataset": "dataset_0a1b2c3d4e5f60718293",
            "observe": {"value": "minutes", "event": "exited"},
            "family": "lognormal",
            "components": 2,
            "seed": 1,
        }
    )

    kind: Literal["mixture"] = "mixture"
    dataset: Name = Field(description="A dataset, or a job that yields one.")
    where: Where | None = None
    condition: Name | None = None
    observe: Observe
    family: FamilyName | None = None
    components: Annotated[
        Annotated[int, Field(ge=1, le=MAX_COMPONENTS), Tag("number")]
        | Annotated[list[Component], Field(min_length=1, max_length=MAX_COMPONENTS), Tag("list")],
        by_json_type("the number of components, or a list of them"),
    ]
    shared: list[Literal["mu", "sigma", "weight"]] = Field(
        [], description="Left-out fields that take one value across conditions."
    )
    structure: dict[str, Annotated[list[Name], Field(min_length=1)]] = Field(
        {}, description="A condition's components; by default it has all."
    )
    parameters: dict[Name, Parameter] = Field({}, max_length=100)
    starts: int | None = Field(None, ge=1, le=10_000, description="By default, suits the model.")


class Estimate(BaseModel):
    """`se` and the 95% interval are null at a bound, or where the data leave the value open."""

    estimate: float
    se: float | None
    lower: float | None
    upper: float | None
    at_bound: bool


class FittedComponent(BaseModel):
    """A field that differs between a condition's cells is given as its mean over them."""

    family: FamilyName
    weight: float
    mu: float
    sigma: float
    median: float | None


class Starts(BaseModel):
    run: int
    reached_best: int


class Censoring(BaseModel):
    """How many cells were read in each way."""

    exact: int
    left: int
    right: int
    interval: int
    rounded_to: float | None = Field(description="The grid that the values were found to sit on.")


class MixtureResult(JobResult):
    model_config = example(
        {
            "kind": "mixture",
            "log_likelihood": -46.8,
            "log_posterior": -46.8,
            "n_parameters": 2,
            "n_observations": 32,
            "aic": 97.6,
            "bic": 100.6,
            "parameters": {
                "c1.mu": {
                    "estimate": 3.86,
                    "se": 0.02,
                    "lower": 3.82,
                    "upper": 3.9,
                    "at_bound": False,
                }
            },
            "intervals": "cells treated as independent",
            "conditions": {
                "all": {
                    "c1": {
                        "family": "lognormal",
                        "weight": 1,
                        "mu": 3.86,
                        "sigma": 0.1,
                        "median": 47.5,
                    }
                }
            },
            "starts": {"run": 4, "reached_best": 4},
            "observations": {"exact": 30, "left": 0, "right": 2, "interval": 0, "rounded_to": None},
            "rows": {"used": 32, "filtered": 0, "failed": 0, "missing": 0},
            "dataset": "dataset_9f8e7d6c5b4a39281706",
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["mixture"] = "mixture"
    log_likelihood: float = Field(description="Of the data alone, on the scale of the column.")
    log_posterior: float
    n_parameters: int
    n_observations: int
    aic: float
    bic: float
    parameters: dict[str, Estimate]
    intervals: Literal["cells treated as independent"] = "cells treated as independent"
    conditions: dict[str, dict[str, FittedComponent]]
    starts: Starts
    observations: Censoring
    rows: RowCounts
    dataset: str = Field(description="The fitted rows, with each cell's membership.")
