"""What a mixture fit reports."""

from operator import not_
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from heterocell.schemas.base import JobResult, RowCounts, example
from heterocell.schemas.observations import Censoring

# Each name is a module of `engine/distributions/families`.
FamilyName = Literal[
    "normal", "lognormal", "gamma", "johnsonsu", "weibull", "student_t", "loglogistic", "never"
]
IntervalBasis = Literal[
    "cells treated as independent",
    "spread between replicates",
    "each simulated cell as one unit",
    "spread of conditions around the formula",
]
_OwnField = Annotated[float | None, Field(exclude_if=lambda value: value is None)]


class Estimate(BaseModel):
    """`se` and the 95% interval are null at a bound, or if the data do not determine the value."""

    estimate: float
    se: float | None
    lower: float | None
    upper: float | None
    at_bound: bool


class FittedColumn(BaseModel):
    """A component in one of several columns. `median` is in the units of the column."""

    mu: float
    sigma: float
    median: float | None
    intervals: dict[str, Estimate] = Field({}, description="Of `mu` and `sigma`.")


class FittedComponent(BaseModel):
    """It has its family's fields. One that differs between cells is given as their mean."""

    model_config = ConfigDict(serialize_by_alias=True)

    family: FamilyName
    weight: float
    mu: _OwnField = None
    sigma: _OwnField = None
    shape: _OwnField = None
    rate: _OwnField = None
    scale: _OwnField = None
    df: _OwnField = None
    gamma: _OwnField = None
    delta: _OwnField = None
    xi: _OwnField = None
    lambda_: _OwnField = Field(None, alias="lambda")
    median: float | None
    intervals: dict[str, Estimate] = Field({}, description="Of the weight and of each field.")
    columns: dict[str, FittedColumn] = Field(
        {}, exclude_if=not_, description="In a fit of several columns."
    )
    correlation: list[list[float]] = Field(
        [], exclude_if=not_, description="In the order of `observe`."
    )

    def field(self, name: str) -> float:
        """Return the value of one of the family's fields."""
        return float(self.lambda_ or 0 if name == "lambda" else getattr(self, name))


class SubpopulationInCondition(BaseModel):
    """A subpopulation in one condition. Medians are in the units of the column."""

    share: Estimate = Field(description="The summed weight of its components.")
    median: Estimate | None = Field(None, description="In a fit of one column.")
    medians: dict[str, Estimate | None] = Field({}, description="By column, in a fit of several.")
    assigned_share: float = Field(
        description="The share of cells for which this is the most likely subpopulation."
    )
    difference: str | None = Field(None, description="Why the two shares differ, if they do.")
    components: list[str]


class FittedSubpopulation(BaseModel):
    """One kind of cell, which may take several components to describe."""

    conditions: dict[str, SubpopulationInCondition] = Field(
        description="Only the conditions in which it was found."
    )


class GroupedComponents(BaseModel):
    """The subpopulations of a fit. A result stored before they were reported has none."""

    n_subpopulations: int | None = None
    subpopulations: dict[str, FittedSubpopulation] = {}


class End(BaseModel):
    """Where a start ended."""

    gap: float | None = Field(
        description="How far its log posterior lies below that of the best start. Null if it "
        "failed."
    )
    collapsed: bool


class Starts(BaseModel):
    run: int
    reached_best: int
    ends: list[End] = Field([], description="Best first; those that collapsed or failed last.")


class Incidence(BaseModel):
    """The share of cells that have met each fate by each time (Aalen-Johansen)."""

    times: list[float]
    fates: dict[str, list[float]]


class Score(BaseModel):
    log_likelihood: float = Field(description="Of the data alone, on the scale of the column.")
    n_parameters: int
    aic: float
    bic: float


class Candidate(Score):
    components: int
    collapsed: bool


class ReplicateFit(BaseModel):
    """The estimates from one replicate alone; null for what it cannot determine."""

    n_observations: int
    parameters: dict[str, float | None]


class Gap(BaseModel):
    """The largest difference between data and model in the share of cells below a value."""

    gap: float
    chance: float = Field(
        description="The gap that a correct model exceeds by chance in under 1% of fits."
    )
    data_share: float
    model_share: float
    where: str | None = Field(None, description="In which cells, if not in all of a condition.")


class FitCheck(Gap):
    """The largest gap of any condition. A gap beyond chance goes before a larger one within it."""

    summary: str
    conditions: dict[str, Gap]


class FittedMixture(Score, GroupedComponents):
    log_posterior: float
    n_observations: int
    parameters: dict[str, Estimate]
    intervals: IntervalBasis = "cells treated as independent"
    conditions: dict[str, dict[str, FittedComponent]]
    starts: Starts
    observations: Censoring
    candidates: list[Candidate] = Field([], description="What `auto` tried.")
    cumulative_incidence: dict[str, Incidence] = Field(
        {}, description="By condition, with competing fates."
    )
    replicates: dict[str, ReplicateFit] = {}
    misfit: FitCheck | None = None


class GroupFit(BaseModel):
    status: Literal["succeeded", "failed"]
    error: str | None
    fit: FittedMixture | None


_EXAMPLE_ESTIMATE = {"estimate": 3.86, "se": 0.02, "lower": 3.82, "upper": 3.9, "at_bound": False}
_EXAMPLE_COMPONENT = {"family": "lognormal", "weight": 1, "mu": 3.86, "sigma": 0.1, "median": 47.5}
_EXAMPLE = {
    "kind": "mixture",
    "log_likelihood": -46.8,
    "log_posterior": -46.8,
    "n_parameters": 2,
    "n_observations": 32,
    "aic": 97.6,
    "bic": 100.6,
    "parameters": {"c1.mu": _EXAMPLE_ESTIMATE},
    "intervals": "cells treated as independent",
    "conditions": {"all": {"c1": _EXAMPLE_COMPONENT}},
    "starts": {"run": 4, "reached_best": 4},
    "observations": {"exact": 30, "left": 0, "right": 2, "interval": 0, "rounded_to": None},
    "rows": {"used": 32, "filtered": 0, "failed": 0, "missing": 0},
    "dataset": "dataset_9f8e7d6c5b4a39281706",
    "seed": 1,
    "warnings": [],
}


class MixtureResult(FittedMixture, JobResult):
    model_config = example(_EXAMPLE)

    kind: Literal["mixture"] = "mixture"
    groups: dict[str, GroupFit] = Field(
        {}, description="With `by`. The other fields then gather the groups that succeeded."
    )
    rows: RowCounts
    dataset: str = Field(
        description="The fitted rows, with the subpopulation that each cell most likely is in."
    )
    estimates: str | None = Field(
        None, description="With `by`: a dataset of the estimates of each group and condition."
    )
