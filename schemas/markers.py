"""The marker scoring job."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from heterocell.schemas.base import (
    JobRequest,
    JobResult,
    Label,
    Name,
    Request,
    RowCounts,
    Where,
    example,
)

MAX_SETS = 20_000
MAX_TRAIN_SIZE = 100_000
Names = Annotated[list[Name], Field(min_length=1, max_length=2000)]
Task = Literal["classification", "regression"]


class Svm(Request):
    """The kernel is exp(-gamma * squared distance)."""

    gamma: float = Field(0.04, gt=0, le=1e6)
    C: float = Field(1.0, ge=1e-6, le=1e6)
    epsilon: float = Field(0.01, ge=0, description="Half-width of regression's free tube.")
    standardize: bool = True
    class_weight: Literal["none", "balanced"] = "balanced"


class MarkersRequest(JobRequest):
    model_config = example(
        {
            "kind": "markers",
            "dataset": "dataset_0a1b2c3d4e5f60718293",
            "target": "died",
            "positive": False,
            "features": ["C8a", "km8", "km10"],
            "max_size": 2,
            "seed": 1,
        }
    )

    kind: Literal["markers"] = "markers"
    dataset: Name = Field(description="A dataset, or a job that yields one.")
    where: Where | None = None
    target: Name
    positive: Label | None = Field(None, description="By default true, 1 or the rarer label.")
    features: Names | None = None
    sets: list[Names] | None = Field(None, min_length=1, max_length=MAX_SETS)
    max_size: int = Field(3, ge=1)
    train_size: int | None = Field(None, ge=4, le=MAX_TRAIN_SIZE)
    test_size: int | None = Field(None, ge=4)
    transform: Literal["auto", "log", "none"] = Field(
        "auto", description="`auto` logs a column whose values are all positive."
    )
    svm: Svm = Svm()


class Score(BaseModel):
    markers: list[str]
    name: str


class ClassificationScore(Score):
    auc: float
    auc_ci: tuple[float, float] = Field(description="95%, by DeLong's method.")
    tpr: float
    fpr: float


class RegressionScore(Score):
    """Relative errors are on the target's own scale, over the test cells where it is not 0."""

    median_relative_error: float | None
    mean_relative_error: float | None
    relative_error_quantiles: dict[str, float | None]
    median_absolute_error: float | None
    r2: float | None


class MarkersResult(JobResult):
    model_config = example(
        {
            "kind": "markers",
            "task": "classification",
            "positive": False,
            "features": ["km8", "km10"],
            "logged": ["km8", "km10"],
            "train_size": 10000,
            "test_size": 20000,
            "rows": {"used": 100000, "filtered": 0, "failed": 0, "missing": 0},
            "scores": [
                {
                    "markers": ["km8", "km10"],
                    "name": "km8+km10",
                    "auc": 0.922,
                    "auc_ci": [0.918, 0.926],
                    "tpr": 0.85,
                    "fpr": 0.16,
                }
            ],
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["markers"] = "markers"
    task: Task
    positive: Label | None
    features: list[str]
    logged: list[str] = Field(description="The features and target that were log-transformed.")
    train_size: int
    test_size: int
    rows: RowCounts
    scores: list[ClassificationScore] | list[RegressionScore] = Field(description="Best first.")


MarkerRequests = MarkersRequest
MarkerResults = MarkersResult
