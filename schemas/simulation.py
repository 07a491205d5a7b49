"""The simulation job."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, Tag, model_validator

from heterocell.schemas.base import (
    Formula,
    JobRequest,
    JobResult,
    Name,
    NumberOrFormula,
    Positive,
    Request,
    Where,
    by_json_type,
    example,
)
from heterocell.schemas.population import Cells, Subpopulation, VariedNames, VaryAll

# Users build a request from this one module, so it offers the classes of the readouts too.
from heterocell.schemas.readouts import Crossing as Crossing
from heterocell.schemas.readouts import OverRun as OverRun
from heterocell.schemas.readouts import Readout as Readout
from heterocell.schemas.readouts import Rhythm as Rhythm
from heterocell.schemas.readouts import Time, Windowed
from heterocell.schemas.readouts import ValueAt as ValueAt

MAX_ROWS = 100_000_000
MAX_CONDITIONS = 10_000
DEFAULT_ACCURACY = 1e-4
Method = Literal["ode", "ssa", "cle"]


def _each_by_itself(given: Any) -> Any:
    is_list = isinstance(given, list) and all(isinstance(each, str) for each in given)
    return {each: each for each in given} if is_list else given


_Formulas = Annotated[dict[Name, Formula], Field(min_length=1, max_length=1000)]


class Trajectories(Request):
    times: list[Time] = Field(
        min_length=1,
        max_length=100_000,
        description="The times at which to record.",
        examples=[[0, 60, 120]],
    )
    of: Annotated[_Formulas, BeforeValidator(_each_by_itself, _Formulas | list[Name])] = Field(
        description="What to record: a list of names, or formulas by name.",
        examples=[{"total": "A + B"}],
    )
    cells: Annotated[
        Annotated[int, Field(ge=0), Tag("number")]
        | Annotated[list[Annotated[int, Field(ge=0)]], Field(max_length=100_000), Tag("list")],
        by_json_type("how many cells, or a list of cell numbers"),
    ] = Field(
        100, description="How many cells to record, or a list of their numbers, counted from 0."
    )
    quantiles: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        [],
        max_length=99,
        description="Also records these quantiles over all cells at each time, as `bands`.",
        examples=[[0.05, 0.5, 0.95]],
    )


class Intervention(Request):
    at: Time = Field(description="The time of the change.")
    set: dict[Name, NumberOrFormula] = Field(
        min_length=1, description="The new values, as numbers or formulas.", examples=[{"drug": 1}]
    )


Interventions = Annotated[list[Intervention], Field(max_length=500)]


class Condition(Request):
    set: dict[Name, float] = Field({}, description="Replaces each cell's own value.")
    scale: dict[Name, Time] = Field({}, description="Multiplies each cell's own value.")
    interventions: Interventions = Field(
        [], description="Changes in this condition alone, made after those of the whole job."
    )


class SteadyState(Request):
    set: dict[Name, float] = Field(
        {}, description="Values that hold only while the cell comes to rest, such as a dose of 0."
    )


ComingToRest = Annotated[
    Annotated[bool, Tag("number")] | Annotated[SteadyState, Tag("object")],
    by_json_type('true, false, or the values at rest as in {"set": {"dose": 0}}'),
    Field(description="Lets each cell come to rest before time 0."),
]
JobInterventions = Annotated[
    Interventions,
    Field(
        description="Changes to each cell during the run, such as adding a drug.",
        examples=[[{"at": 60, "set": {"drug": 1}}]],
    ),
]


class SimulationFields(JobRequest, Cells):
    """A population and an experiment on it, as the jobs that simulate cells take them."""

    model: Name = Field(
        description="The id of an uploaded model, or the name of a built-in one such as caspase."
    )
    cells: int | None = Field(None, ge=1, le=MAX_ROWS, description="How many cells to simulate.")
    cells_from: Name | None = Field(
        None, description="In place of `cells`: a dataset with each cell's own values in a row."
    )
    where: Where | None = Field(None, description="The rows of `cells_from` to take.")
    population: Name | None = Field(
        None,
        description="The id of a calibration to draw the cells from. Your `set` and `vary` "
        "override it.",
    )
    t_end: float = Field(
        ge=1e-100, le=1e100, description="How long to simulate, in the model's unit of time."
    )
    vary_all: VaryAll | None = Field(
        None,
        description="Varies all rate constants or initial amounts, except those in `vary` and "
        "`set`.",
        examples=[{"parameters": {"cv": 0.2}}],
    )
    subpopulations: dict[Name, Subpopulation] = Field(
        {},
        max_length=100,
        description="Groups of cells with values of their own.",
        examples=[{"normal": {"weight": 0.9}, "resistant": {"weight": 0.1, "set": {"k1": 0}}}],
    )
    conditions: (
        Annotated[
            Annotated[
                dict[Name, Condition], Field(min_length=1, max_length=MAX_CONDITIONS), Tag("object")
            ]
            | Annotated[Name, Tag("text")],
            by_json_type("conditions by name, or the id of a dataset with one in each row"),
        ]
        | None
    ) = Field(
        None,
        description="Treatments. The same cells are simulated under each.",
        examples=[{"low": {"set": {"dose": 1}}, "high": {"set": {"dose": 10}}}],
    )
    steady_state: ComingToRest = False
    interventions: JobInterventions = Field([])
    readouts: dict[Name, Readout] = Field(
        {},
        max_length=1000,
        description="The numbers to record for each cell, each under a name of your choice.",
        examples=[{"died": {"type": "reaches", "of": "C3a", "threshold": 5000}}],
    )
    trajectories: Trajectories | None = Field(
        None, description="Records time courses.", examples=[{"times": [0, 60, 120], "of": ["C3a"]}]
    )
    method: Method = Field(
        "ode",
        description="ode has no noise. ssa (Gillespie) and cle (Langevin) add that of single "
        "reactions.",
    )
    molecules_per_unit: Positive | None = Field(
        None, description="For `ssa` and `cle`: molecules in one unit of a species' amount."
    )
    accuracy: float | None = Field(
        None,
        ge=1e-10,
        le=0.1,
        description="The relative error that the readouts may have: 1e-4, unless `rtol` is given.",
    )
    rtol: float | None = Field(
        None, ge=1e-13, le=1e-2, description="The relative error of one step. Rarely needed."
    )
    atol: Positive | None = Field(
        None, description="The absolute error of one step. By default it suits each species' size."
    )
    max_step: Positive | None = Field(
        None, description="The longest step in time. For `cle`, it is t_end / 1000 by default."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.where is not None and self.cells_from is None:
            raise ValueError("where chooses among the rows of cells_from. Give that, or drop it.")
        if self.accuracy is not None and self.method != "ode":
            raise ValueError(f"accuracy is for the method 'ode', not {self.method!r}. Drop it.")
        if not self.readouts and not self.trajectories:
            raise ValueError("nothing would be recorded. Give readouts or trajectories.")
        times = {f"readouts.{k}": r.time for k, r in self.readouts.items() if r.type == "at"}
        for name, readout in self.readouts.items():
            if not isinstance(readout, Windowed):
                continue
            if readout.window[0] >= self.t_end:
                raise ValueError(f"readouts.{name}.from: it must be before t_end. Raise t_end.")
            if readout.until is not None:
                times[f"readouts.{name}.until"] = readout.until
        if self.trajectories:
            times["trajectories.times"] = max(self.trajectories.times)
        for field, plan in self.intervention_lists().items():
            times.update({f"{field}.{i}.at": each.at for i, each in enumerate(plan)})
        for field, time in times.items():
            if time > self.t_end:
                raise ValueError(f"{field}: time {time:g} is after t_end. Raise t_end.")
        return self

    @property
    def promised_accuracy(self) -> float | None:
        """The accuracy that the readouts are checked against. A bare `rtol` asks for no check."""
        if self.method != "ode":
            return None
        return self.accuracy or (None if self.rtol else DEFAULT_ACCURACY)

    def groups(self) -> dict[str, Cells]:
        """Return the population and its subpopulations, by the prefix of their fields' names."""
        return {"": self, **{f"subpopulations.{k}.": v for k, v in self.subpopulations.items()}}

    def inline_conditions(self) -> dict[str, Condition]:
        """Return the conditions that the request itself holds, by name."""
        return self.conditions if isinstance(self.conditions, dict) else {}

    def intervention_lists(self) -> dict[str, list[Intervention]]:
        """Return the job's interventions and those of each condition, by field."""
        own = self.inline_conditions().items()
        by_condition = {f"conditions.{name}.interventions": c.interventions for name, c in own}
        return {"interventions": self.interventions, **by_condition}


class SimulationRequest(SimulationFields):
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

    @model_validator(mode="after")
    def _check_cells(self) -> Self:
        if (self.cells is None) == (self.cells_from is None):
            raise ValueError("give either cells, such as 1000, or cells_from, a dataset of cells.")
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
    median_all: float | None = Field(
        description="The median of all cells. Null unless over half reached the threshold."
    )


Summary = TimeSummary | ValueSummary | FractionSummary


class Outcome(BaseModel):
    cells: int
    failed_cells: int
    summary: dict[str, Summary]


class ErrorsFound(BaseModel):
    """Relative errors, measured against finer runs. Null where no checked cell has a value."""

    median: float | None = Field(description="The error in a typical cell.")
    worst: float | None = Field(description="The largest error in any checked cell.")


class Solving(BaseModel):
    """How the equations were solved, before any cell was rerun."""

    methods: list[str]
    single_precision: bool
    loosest_rtol: float
    checked_cells: int = Field(description="The cells that were compared with a finer run.")
    rerun_cells: int = Field(description="Those of them that took the finer run's values.")


class SolvingReport(BaseModel):
    """How exact a job's values are. It is empty where no accuracy was promised."""

    accuracy: dict[str, ErrorsFound] = Field({}, description="By readout.")
    trajectory_accuracy: dict[str, ErrorsFound] = Field(
        {}, description="By formula, as a share of its largest value in each cell."
    )
    solver: Solving | None = None


class SimulationResult(JobResult, Outcome, SolvingReport):
    """With conditions, `cells`, `failed_cells` and `summary` pool them all."""

    model_config = example(
        {
            "kind": "simulation",
            "dataset": "dataset_0a1b2c3d4e5f60718293",
            "trajectories": None,
            "bands": None,
            "conditions": {},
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
    bands: str | None = Field(description="A dataset of `time`, `of`, `mean` and the quantiles.")
    conditions: dict[str, Outcome]
    vary_all: VariedNames | None = None
