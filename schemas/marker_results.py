"""What the marker jobs report. Every interval is at 95%."""

from typing import Literal

from pydantic import BaseModel, Field

from heterocell.schemas.base import JobResult, Label, RowCounts, example

Task = Literal["classification", "regression"]
Metric = Literal["auc", "median_relative_error", "r2"]
Interval = tuple[float, float]


class ClassificationFigures(BaseModel):
    """With more than two classes, each is the mean over the classes, one against the rest."""

    auc: float
    auc_ci: Interval
    tpr: float
    fpr: float
    class_auc: list[float] | None = Field(None, description="With more than two `classes`.")


class RegressionFigures(BaseModel):
    """On the target's own scale. Relative errors leave out the cells where it is 0."""

    median_relative_error: float | None
    median_relative_error_ci: Interval | None
    mean_relative_error: float | None
    relative_error_quantiles: dict[str, float | None]
    r2: float | None = Field(description="The share of the variance that the markers explain.")
    r2_ci: Interval | None
    median_absolute_error: float | None
    mean_absolute_error: float | None


class Spread(BaseModel):
    """Of one set's score over the groups of `by`."""

    min: float
    max: float
    quantiles: dict[str, float | None]
    mean_rank: float
    share_best: float = Field(description="Of the groups, those in which no set scores better.")


class MarkerScore(BaseModel):
    markers: list[str]
    name: str
    observed: float = Field(description="The `metric` before the correction for picking a winner.")
    gap: float = Field(description="How much worse than the best set's `observed`.")
    gap_ci: Interval = Field(description="Paired, and holds for all sets at once.")
    tied_with_best: bool = Field(description="These cells cannot show that it is worse.")
    gamma: float
    C: float
    spread: Spread | None = None


class ClassificationScore(ClassificationFigures, MarkerScore):
    pass


class RegressionScore(RegressionFigures, MarkerScore):
    pass


class ClassCount(BaseModel):
    label: Label
    cells: int


class Validation(BaseModel):
    method: Literal["holdout", "cross_validation"]
    folds: int
    groups: str | None = Field(description="The column whose groups were kept whole.")
    n_groups: int | None = Field(None, description="How many groups the rows that were used form.")


class Search(BaseModel):
    method: Literal["given", "exhaustive", "beam"]
    exhaustive_up_to: int = Field(description="Every set of up to this size was scored.")


class SmallestSet(BaseModel):
    """The smallest set that does as well as all features together, and as the best set."""

    markers: list[str]
    name: str
    gap: float = Field(description="How much worse than the better of those two.")
    gap_ci: Interval


class PairTable(BaseModel):
    features: list[str]
    scores: list[list[float | None]] = Field(description="Single markers are on the diagonal.")


class RocCurves(BaseModel):
    fpr: list[float]
    tpr: dict[str, list[list[float]]] = Field(
        description="By set: one curve, or one for each of more than two `classes`."
    )


class Axis(BaseModel):
    marker: str
    values: list[float] | list[str]
    logged: bool


class DecisionRegions(BaseModel):
    name: str
    x: Axis
    y: Axis
    rows: list[str] = Field(
        description="`rows[j][i]` is the class at `y.values[j]` and `x.values[i]`, "
        "as its place in `classes`, in base 36."
    )


class LearningPoint(BaseModel):
    train_size: int
    score: float
    score_ci: Interval


class LearningCurve(BaseModel):
    name: str
    points: list[LearningPoint]
    more_cells_would_help: bool


class GroupScores(BaseModel):
    label: str
    cells: int
    best: str
    scores: list[float] = Field(description="Of the first 100 sets, in the order of `scores`.")


class Stability(BaseModel):
    column: str
    concordance: float | None = Field(description="Kendall's W: 1 if all groups rank alike.")
    groups: list[GroupScores]
    skipped: dict[str, str] = Field(description="Why a group could not be scored.")


_ROWS = {"used": 100000, "filtered": 0, "failed": 0, "missing": 0}
_CLASSES = [{"label": True, "cells": 63500}, {"label": False, "cells": 36500}]
_FIGURES = {"auc": 0.922, "auc_ci": [0.918, 0.926], "tpr": 0.85, "fpr": 0.16}


class MarkersResult(JobResult):
    model_config = example(
        {
            "kind": "markers",
            "task": "classification",
            "target": "died",
            "metric": "auc",
            "positive": False,
            "classes": _CLASSES,
            "features": ["km8", "km10"],
            "logged": ["km8", "km10"],
            "rows": _ROWS,
            "train_size": 10000,
            "test_size": 20000,
            "validation": {"method": "holdout", "folds": 1, "groups": None},
            "search": {"method": "given", "exhaustive_up_to": 0},
            "scores": [
                {
                    "markers": ["km8", "km10"],
                    "name": "km8+km10",
                    **_FIGURES,
                    "observed": 0.922,
                    "gap": 0,
                    "gap_ci": [0, 0],
                    "tied_with_best": True,
                    "gamma": 0.04,
                    "C": 1,
                }
            ],
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["markers"] = "markers"
    task: Task
    target: str
    metric: Metric = Field(
        description="What the sets are ranked by. Only older results have `median_relative_error`."
    )
    positive: Label | None
    classes: list[ClassCount] = Field(description="Of two, the positive one is the second.")
    features: list[str]
    logged: list[str] = Field(description="The features and target that were log-transformed.")
    asinh: dict[str, float] = Field(
        {}, description="Those that were transformed to asinh(value / cofactor), with the cofactor."
    )
    rows: RowCounts
    not_reached: int = Field(0, description="Of `rows.missing`, those whose target is censored.")
    train_size: int = Field(description="In cross-validation, the mean over the folds.")
    test_size: int
    validation: Validation
    search: Search
    scores: list[ClassificationScore] | list[RegressionScore] = Field(description="Best first.")
    all_features: ClassificationScore | RegressionScore | None = None
    smallest_set: SmallestSet | None = Field(
        None, description="The recommendation. Null where no set can be recommended."
    )
    pairs: PairTable | None = None
    roc: RocCurves | None = None
    regions: list[DecisionRegions] = Field([], description="Of the best pairs.")
    learning_curve: LearningCurve | None = None
    by: Stability | None = None


class ApplyResult(JobResult):
    model_config = example(
        {
            "kind": "apply",
            "dataset": "dataset_1b2c3d4e5f60718293a4",
            "task": "classification",
            "markers": ["km8", "km10"],
            "column": "predicted_died",
            "rows": _ROWS,
            "classes": _CLASSES,
            "score": _FIGURES,
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["apply"] = "apply"
    dataset: str = Field(description="The rows that were used, with their predictions.")
    task: Task
    markers: list[str]
    column: str = Field(description="The column of predictions.")
    rows: RowCounts
    classes: list[ClassCount] = Field(description="How many cells are predicted to be in each.")
    score: ClassificationFigures | RegressionFigures | None = Field(
        description="Where the dataset has the target too."
    )
