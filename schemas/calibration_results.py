"""What a calibration reports."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from heterocell.schemas.base import JobResult, RowCounts, example
from heterocell.schemas.mixture_results import Estimate, Score, Starts
from heterocell.schemas.observations import Censoring


class CalibratedSpread(BaseModel):
    """How a name differs between cells. With covariates, it is that of the median cell."""

    distribution: str
    median: float
    cv: float | None = Field(description="Null where the mean is 0.")
    mean: float
    sd: float


class CalibratedCorrelation(BaseModel):
    between: tuple[str, str]
    rho: float


class CalibratedNoise(BaseModel):
    noise: Literal["normal", "lognormal"]
    sd: float = Field(description="One that differs between values is given as their mean.")


class MeasuredRows(BaseModel):
    """How one item of `data` was read."""

    rows: RowCounts
    observations: dict[str, Censoring] = Field(description="By measure.")


_EXAMPLE = {
    "kind": "calibration",
    "log_likelihood": -1204.6,
    "log_likelihood_se": 0.01,
    "log_posterior": -1204.6,
    "n_parameters": 3,
    "n_observations": 300,
    "aic": 2415.2,
    "bic": 2426.3,
    "parameters": {
        "km8.median": {"estimate": 431, "se": 9, "lower": 414, "upper": 449, "at_bound": False}
    },
    "undetermined": [],
    "population": {
        "all": {
            "km8": {"distribution": "lognormal", "median": 431, "cv": 0.4, "mean": 464, "sd": 186}
        }
    },
    "correlations": {"all": []},
    "weights": {"all": 1},
    "measures": {"death": {"noise": "lognormal", "sd": 0.05}},
    "starts": {"run": 4, "reached_best": 4},
    "data": [
        {
            "rows": {"used": 300, "filtered": 0, "failed": 0, "missing": 0},
            "observations": {
                "death": {"exact": 190, "left": 0, "right": 110, "interval": 0, "rounded_to": None}
            },
        }
    ],
    "dataset": "dataset_9f8e7d6c5b4a39281706",
    "seed": 1,
    "warnings": [],
}


class CalibrationResult(Score, JobResult):
    """The likelihood is the marginal one. A single population has the name `all`."""

    model_config = example(_EXAMPLE) | ConfigDict(serialize_by_alias=True)

    kind: Literal["calibration"] = "calibration"
    log_likelihood_se: float = Field(
        description="The error of the log-likelihood that comes from simulating only so many cells."
    )
    log_posterior: float
    n_observations: int = Field(description="The number of cells.")
    parameters: dict[str, Estimate] = Field(description="Every estimated number.")
    undetermined: list[str] = Field(
        description="The estimated numbers that the data do not determine."
    )
    population: dict[str, dict[str, CalibratedSpread]] = Field(
        description="By subpopulation and varied name."
    )
    correlations: dict[str, list[CalibratedCorrelation]] = Field(description="By subpopulation.")
    weights: dict[str, float] = Field(description="With covariates, the mean over the cells.")
    measures: dict[str, CalibratedNoise]
    starts: Starts
    # In the SDK, `data` is a method of every result.
    measured: list[MeasuredRows] = Field(alias="data", description="How each item was read.")
    dataset: str = Field(description="A row for each cell, with its own estimates and membership.")
