"""The simulation job."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from heterocell.schemas.base import Formula, JobRequest, JobResult, Name, Positive, Request, example

MAX_CELLS = 100_000_000
Time = Annotated[float, Field(ge=0)]


class LogNormal(Request):
    """With neither `mean` nor `median`, the model's value is the median."""

    distribution: Literal["lognormal"] = "lognormal"
    mean: Positive | None = None
    median: Positive | None = None
    cv: float = Field(ge=0, le=1e6, description="Standard deviation over mean.")

    @model_validator(mode="after")
    def _check_one_centre(self) -> Self:
        if self.mean is not None and self.median is not None:
            raise ValueError("give mean or median, not both.")
        return self


class Crossing(Request):
    """Whether (`reaches`) or when (`time_to`) a formula first gets to a threshold."""

    type: Literal["reaches", "time_to"]
    of: Formula
    threshold: float
    direction: Literal["up", "down"] = "up"


class ValueAt(Request):
    type: Literal["at"]
    of: Formula
    time: Time


class OverRun(Request):
    """A formula's last value, its extremes or its integral, from 0 to `t_end`."""

    type: Literal["final", "max", "min", "time_of_max", "integral"]
    of: Formula


Readout = Annotated[Crossing | ValueAt | OverRun, Field(discriminator="type")]


class Trajectories(Request):
    times: list[Time] = Field(min_length=1, max_length=100_000)
    of: dict[Name, Formula] = Field(min_length=1, max_length=1000)
    cells: int = Field(100, ge=1, description="How many cells, from the first on.")


class SimulationRequest(JobRequest):
    model_config = example(
        {
            "kind": "simulation",
            "model": "caspase",
            "cells": 100000,
            "t_end": 720,
            "vary": {"km8": {"distribution": "lognormal", "mean": 464, "cv": 0.4}},
            "readouts": {"died": {"type": "reaches", "of": "C3a", "threshold": 5000}},
            "seed": 1,
        }
    )

    kind: Literal["simulation"] = "simulation"
    model: Name = Field(description="An uploaded model's id, or a built-in name.")
    cells: int | None = Field(None, ge=1, le=MAX_CELLS)
    cells_from: Name | None = Field(None, description="A dataset with one row per cell.")
    t_end: Positive
    set: dict[Name, float] = {}
    vary: dict[Name, LogNormal] = {}
    readouts: dict[Name, Readout] = Field({}, max_length=200)
    trajectories: Trajectories | None = None
    method: Literal["ode"] = "ode"
    rtol: float = Field(1e-6, ge=1e-13, le=1e-2)
    atol: Positive | None = Field(None, description="By default, follows each species' scale.")

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.cells is None) == (self.cells_from is None):
            raise ValueError("give either cells, a number, or cells_from, a dataset.")
        if not self.readouts and not self.trajectories:
            raise ValueError("nothing would be recorded. Give readouts or trajectories.")
        if both := sorted(self.set.keys() & self.vary.keys()):
            raise ValueError(f"{both[0]!r} is in both set and vary. Keep one.")
        times = {f"readouts.{k}": r.time for k, r in self.readouts.items() if r.type == "at"}
        if self.trajectories:
            times["trajectories.times"] = max(self.trajectories.times)
        for field, time in times.items():
            if time > self.t_end:
                raise ValueError(f"{field}: time {time:g} is after t_end. Raise t_end.")
        return self


class FractionSummary(BaseModel):
    fraction: float | None = Field(description="Among the cells that did not fail.")


class ValueSummary(BaseModel):
    mean: float | None
    median: float | None
    quantiles: dict[str, float | None]


class TimeSummary(ValueSummary):
    """Mean, median and quantiles are among the cells that reached the threshold."""

    fraction_reached: float | None
    median_all: float | None = Field(description="Null unless over half of the cells reached it.")


Summary = TimeSummary | ValueSummary | FractionSummary


class SimulationResult(JobResult):
    model_config = example(
        {
            "kind": "simulation",
            "dataset": "dataset_0a1b2c3d4e5f60718293",
            "trajectories": None,
            "cells": 100000,
            "failed_cells": 0,
            "summary": {"died": {"fraction": 0.635}},
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["simulation"] = "simulation"
    dataset: str
    trajectories: str | None
    cells: int
    failed_cells: int
    summary: dict[str, Summary]
