"""Jobs that draw on a fit: profiles, the posterior, predictions and synthetic data."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from heterocell.schemas.base import JobRequest, JobResult, Label, Name, example
from heterocell.schemas.mixture_results import Estimate

FIT = "job_7c6b5a49382716050f1e"
MAX_PROFILES = 500
_ENDING = {"seed": 1, "warnings": []}
_CURVE = [{"value": 0.79, "log_likelihood": -167.8}]
_PROFILE = {"estimate": 0.79, "lower": 0.66, "upper": 0.88, "identifiable": True, "curve": _CURVE}
_MARGINAL = {"mean": 0.78, "sd": 0.06, "lower": 0.65, "upper": 0.88, "rhat": 1, "ess": 3100}


class OnFit(JobRequest):
    fit: Name = Field(description="The id of the job that made the fit.")


class ProfileRequest(OnFit):
    model_config = example({"kind": "profile", "fit": FIT, "parameters": ["w"]})

    kind: Literal["profile"] = "profile"
    parameters: list[str] | None = Field(
        None,
        min_length=1,
        max_length=MAX_PROFILES,
        description="The names of the parameters, as in the fit's result. By default, all.",
        examples=[["c1.mu"]],
    )


class ProfilePoint(BaseModel):
    value: float
    log_likelihood: float = Field(description="The best with this value; priors count in it.")


class Profile(BaseModel):
    """A limit of the 95% interval is null where the likelihood stays high up to the bound."""

    estimate: float
    lower: float | None
    upper: float | None
    identifiable: bool
    curve: list[ProfilePoint]


class ProfileResult(JobResult):
    model_config = example({"kind": "profile", "parameters": {"w": _PROFILE}, **_ENDING})

    kind: Literal["profile"] = "profile"
    parameters: dict[str, Profile]


class PosteriorRequest(OnFit):
    model_config = example({"kind": "posterior", "fit": FIT})

    kind: Literal["posterior"] = "posterior"
    ess: int = Field(
        2000,
        ge=100,
        le=50_000,
        description="How many independent samples the result must be worth.",
    )


class Marginal(BaseModel):
    mean: float
    sd: float
    lower: float = Field(description="Of the central 95% interval.")
    upper: float
    rhat: float | None
    ess: float | None


class PosteriorResult(JobResult):
    model_config = example(
        {
            "kind": "posterior",
            "parameters": {"w": _MARGINAL},
            "log_evidence": -174.7,
            "log_evidence_se": 0.01,
            "dataset": "dataset_9f8e7d6c5b4a39281706",
            **_ENDING,
        }
    )

    kind: Literal["posterior"] = "posterior"
    parameters: dict[str, Marginal]
    log_evidence: float | None = Field(description="If all priors or bounds were stated.")
    log_evidence_se: float | None
    dataset: str = Field(description="The samples.")


class PredictionRequest(OnFit):
    model_config = example({"kind": "prediction", "fit": FIT, "at": {"half": {"mad2": 0.5}}})

    kind: Literal["prediction"] = "prediction"
    at: Annotated[dict[Name, dict[Name, Label]], Field(min_length=1, max_length=5000)] | None = (
        Field(
            None,
            description="A name for each condition, with its values of the model's columns. "
            "By default, the measured conditions.",
            examples=[{"half": {"dose": 0.5}}],
        )
    )
    values: list[float] | None = Field(
        None,
        min_length=1,
        max_length=2000,
        description="The values at which to give density and survival.",
    )


class Band(BaseModel):
    """By value, with pointwise 95% intervals."""

    estimate: list[float]
    lower: list[float | None]
    upper: list[float | None]


class ConditionPrediction(BaseModel):
    """Null stands for what depends on a parameter that only measured conditions have."""

    components: dict[str, dict[str, Estimate | None]] = Field(description="Weights and fields.")
    density: Band | None
    survival: Band | None


class PredictionResult(JobResult):
    model_config = example(
        {
            "kind": "prediction",
            "values": [100],
            "conditions": {
                "half": {
                    "components": {"fast": {"weight": None}},
                    "density": None,
                    "survival": {"estimate": [0.4], "lower": [0.3], "upper": [0.5]},
                }
            },
            **_ENDING,
        }
    )

    kind: Literal["prediction"] = "prediction"
    values: list[float]
    conditions: dict[str, ConditionPrediction]


class SynthesisRequest(OnFit):
    model_config = example({"kind": "synthesis", "fit": FIT, "cells": 1000})

    kind: Literal["synthesis"] = "synthesis"
    cells: int | None = Field(
        None,
        ge=1,
        le=10_000_000,
        description="The cells in each condition. By default, as many as were measured.",
    )


class SynthesisResult(JobResult):
    model_config = example(
        {"kind": "synthesis", "cells": 9000, "dataset": "dataset_9f8e7d6c5b4a39281706", **_ENDING}
    )

    kind: Literal["synthesis"] = "synthesis"
    cells: int
    dataset: str = Field(description="Each cell's true value, and what would be recorded of it.")
