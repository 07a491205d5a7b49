"""The request to calibrate a population: a simulation with numbers left out, and data."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from heterocell.schemas.base import (
    Formula,
    JobRequest,
    Name,
    NumberOrFormula,
    Range,
    Request,
    Where,
    example,
)
from heterocell.schemas.mixture import ColumnOrColumns, NumberOrColumn, ObserveOrColumn, Parameter
from heterocell.schemas.simulation import ComingToRest, JobInterventions

MAX_VARIED = 20
MAX_SUBPOPULATIONS = 8
_FIELDS = {
    "lognormal": {"median", "mean", "cv"},
    "normal": {"mean", "sd", "cv", "min", "max"},
    "gamma": {"mean", "cv"},
    "uniform": {"min", "max"},
    "loguniform": {"min", "max"},
}


class Varied(Range):
    """How a name differs between cells. A centre or a spread that is left out is estimated.

    One that is given is a number, or a formula of `parameters` and columns.
    """

    distribution: Literal["lognormal", "normal", "gamma", "uniform", "loguniform"] = "lognormal"
    median: NumberOrFormula | None = None
    mean: NumberOrFormula | None = None
    cv: NumberOrFormula | None = None
    sd: NumberOrFormula | None = None

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        kind, allowed = self.distribution, _FIELDS[self.distribution]
        given = self.model_dump(exclude={"distribution"}, exclude_none=True)
        if extra := sorted(given.keys() - allowed):
            raise ValueError(f"{kind} has no {extra[0]}. It takes {', '.join(sorted(allowed))}.")
        for pair in (("mean", "median"), ("cv", "sd")):
            if given.keys() >= set(pair):
                raise ValueError(f"give {pair[0]} or {pair[1]}, not both.")
        if "mean" not in allowed and (len(given) < 2 or self.min == self.max):
            raise ValueError(f"{kind} needs a min, and a max above it.")
        positive = {"cv", "sd"} | (set() if kind in ("normal", "uniform") else allowed)
        for field in sorted(given.keys() & positive):
            if not isinstance(given[field], str) and given[field] <= 0:
                raise ValueError(f"{field} must be above 0.")
        return self


class Correlated(Request):
    """Makes two varied names rise and fall together."""

    between: tuple[Name, Name] = Field(description="The two names.", examples=[["k1", "k2"]])
    rho: NumberOrFormula | None = Field(
        None,
        description="For log-normal names, the correlation of their logarithms. Estimated if left "
        "out.",
    )

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if self.between[0] == self.between[1]:
            raise ValueError("between must name two different things.")
        if isinstance(self.rho, float) and abs(self.rho) >= 1:
            raise ValueError("rho must lie between -1 and 1, without these ends.")
        return self


class UnknownCells(Request):
    """The values that cells have, with the unknown numbers left out."""

    set: dict[Name, NumberOrFormula] = Field(
        {},
        max_length=2000,
        description="Values that you know: numbers, columns, or formulas of columns and "
        "`parameters`.",
        examples=[{"drug": "dose"}],
    )
    estimate: list[Name] = Field(
        [],
        max_length=100,
        description="Unknown constants that are the same in all cells.",
        examples=[["k1"]],
    )
    vary: dict[Name, Varied] = Field(
        {},
        max_length=MAX_VARIED,
        description="Names that differ between cells. Their medians and spreads are estimated.",
        examples=[{"k1": {}, "k2": {"cv": 0.2}}],
    )
    correlations: list[Correlated] = Field(
        [], max_length=200, examples=[[{"between": ["k1", "k2"]}]]
    )

    @model_validator(mode="after")
    def _check_overlap(self) -> Self:
        names = [*self.set, *self.estimate, *self.vary]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} stands twice in set, estimate and vary. Keep one.")
        return self


class UnknownSubpopulation(UnknownCells):
    """A group of cells. What it says of a name replaces what the whole request says of it."""

    weight: NumberOrFormula | None = Field(
        None, description="Its share of the cells. Estimated if left out."
    )

    @model_validator(mode="after")
    def _check_weight(self) -> Self:
        if isinstance(self.weight, float) and self.weight <= 0:
            raise ValueError("weight must be above 0.")
        return self


class Measure(Request):
    """What was measured, in the model's terms."""

    observe: ObserveOrColumn | None = Field(
        None, description="By default, the column that has the measure's name."
    )
    of: Formula = Field(
        description="What the column measures, as a formula of model names, `parameters` and "
        "columns."
    )
    threshold: NumberOrFormula | None = Field(
        None,
        description="Give it if the column holds the time at which `of` first reached this value.",
    )
    direction: Literal["up", "down"] = "up"
    noise: Literal["normal", "lognormal"] = Field(
        "normal", description="Choose lognormal if the error of a measurement grows with its value."
    )
    sd: NumberOrFormula | None = Field(
        None,
        description="The standard deviation of the noise, on the log scale for `lognormal`. "
        "Estimated if left out.",
    )

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if isinstance(self.sd, float) and self.sd <= 0:
            raise ValueError("sd must be above 0. Leave it out to have it estimated.")
        if self.threshold is None and self.direction != "up":
            raise ValueError("direction goes with threshold. Give that, or drop it.")
        return self


def _as_measure(given: Any) -> Any:
    return {"of": given} if isinstance(given, str) else given


class Measured(Request):
    """Rows of one dataset. Without `cell`, each row is another cell."""

    dataset: Name = Field(description="The id of a dataset, or of a job that makes one.")
    where: Where | None = Field(
        None,
        description="Keeps only some rows, chosen by their values or by a formula.",
        examples=[{"dose": {"min": 1}}],
    )
    cell: ColumnOrColumns | None = Field(
        None,
        description="The column that names the cell, if a cell has several rows, or a list such "
        "as the dish and the track. A label means the same cell in all items of `data`.",
    )
    time: NumberOrColumn | None = Field(
        None,
        description="When each row was measured: a column or a number, in the model's unit of "
        "time.",
    )
    measures: dict[Name, Annotated[Measure, BeforeValidator(_as_measure, Measure | Formula)]] = (
        Field(
            min_length=1,
            max_length=50,
            description="For each measured column, what it is in the model.",
            examples=[{"gfp": {"of": "protein"}}],
        )
    )

    @model_validator(mode="after")
    def _check_time(self) -> Self:
        timed = [name for name, each in self.measures.items() if each.threshold is None]
        if timed and self.time is None:
            raise ValueError(f"give time, a column or a number: when was {timed[0]!r} measured?")
        if isinstance(self.time, float) and self.time < 0:
            raise ValueError("time must be 0 or more.")
        return self


class CalibrationRequest(JobRequest, UnknownCells):
    model_config = example(
        {
            "kind": "calibration",
            "model": "caspase",
            "vary": {"km8": {}},
            "data": [
                {
                    "dataset": "dataset_0a1b2c3d4e5f60718293",
                    "measures": {
                        "death": {
                            "observe": {"value": "minutes", "event": "died"},
                            "of": "C3a",
                            "threshold": 5000,
                            "noise": "lognormal",
                        }
                    },
                }
            ],
            "seed": 1,
        }
    )

    kind: Literal["calibration"] = "calibration"
    model: Name = Field(
        description="The id of an uploaded model, or the name of a built-in one such as caspase."
    )
    subpopulations: dict[Name, UnknownSubpopulation] = Field({}, max_length=MAX_SUBPOPULATIONS)
    parameters: dict[Name, Parameter] = Field(
        {},
        max_length=100,
        description="The unknown numbers in your formulas, and bounds or priors for any estimated "
        "number.",
        examples=[{"offset": {"min": 0}}],
    )
    steady_state: ComingToRest = False
    interventions: JobInterventions = Field([])
    data: list[Measured] = Field(
        min_length=1,
        max_length=50,
        description="The measured cells, with one item for each dataset.",
        examples=[
            [
                {
                    "dataset": "dataset_0a1b2c3d4e5f60718293",
                    "time": "hours",
                    "measures": {"gfp": {"of": "protein"}},
                }
            ]
        ],
    )
    outliers: Literal["set_aside", "keep"] = Field(
        "set_aside", description="What becomes of a few values that lie far from all others."
    )
    starts: int | None = Field(
        None,
        ge=1,
        le=200,
        description="How many first guesses the search starts from. By default, more for harder "
        "models.",
    )
