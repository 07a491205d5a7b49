"""Jobs of every kind."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from heterocell.schemas.base import example
from heterocell.schemas.calibration import CalibrationRequest
from heterocell.schemas.calibration_results import CalibrationResult
from heterocell.schemas.fit_hypotheses import (
    ComparisonRequest,
    ComparisonResult,
    GoodnessRequest,
    GoodnessResult,
    SelectionRequest,
    SelectionResult,
)
from heterocell.schemas.fit_uses import (
    PosteriorRequest,
    PosteriorResult,
    PredictionRequest,
    PredictionResult,
    ProfileRequest,
    ProfileResult,
    SynthesisRequest,
    SynthesisResult,
)
from heterocell.schemas.markers import MarkerRequests, MarkerResults
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.problems import Problem
from heterocell.schemas.resources import Page
from heterocell.schemas.sensitivity import SensitivityRequest, SensitivityResult
from heterocell.schemas.simulation import SimulationRequest, SimulationResult
from heterocell.schemas.table_jobs import TableRequests, TableResults

FitRequests = (
    MixtureRequest
    | CalibrationRequest
    | SelectionRequest
    | ComparisonRequest
    | GoodnessRequest
    | ProfileRequest
    | PosteriorRequest
    | PredictionRequest
    | SynthesisRequest
)
FitResults = (
    MixtureResult
    | CalibrationResult
    | SelectionResult
    | ComparisonResult
    | GoodnessResult
    | ProfileResult
    | PosteriorResult
    | PredictionResult
    | SynthesisResult
)
AnyRequest = Annotated[
    SimulationRequest | SensitivityRequest | MarkerRequests | FitRequests | TableRequests,
    Field(discriminator="kind"),
]
AnyResult = Annotated[
    SimulationResult | SensitivityResult | MarkerResults | FitResults | TableResults,
    Field(discriminator="kind"),
]
KINDS = [each.model_fields["kind"].default for each in get_args(get_args(AnyRequest)[0])]
REQUESTS: TypeAdapter[AnyRequest] = TypeAdapter(AnyRequest)
RESULTS: TypeAdapter[AnyResult] = TypeAdapter(AnyResult)

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")

_JOB = {
    "id": "job_7c6b5a49382716050f1e",
    "kind": "simulation",
    "status": "running",
    "progress": 0.4,
    "error": None,
    "seed": 1,
    "metadata": {"sample": "S-17"},
    "request": {"kind": "simulation", "model": "caspase", "cells": 100000},
    "created_at": "2027-01-01T09:30:00Z",
    "started_at": "2027-01-01T09:30:00Z",
    "finished_at": None,
}


class Job(BaseModel):
    """A submitted request, and how far it has got."""

    model_config = example(_JOB)

    id: str
    kind: str
    status: Status
    progress: float = Field(ge=0, le=1)
    error: Problem | None
    seed: int
    metadata: dict[str, JsonValue]
    request: dict[str, JsonValue] = Field(description="As submitted, with its seed.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobPage(Page[Job]):
    model_config = example({"items": [_JOB], "next_cursor": None})
