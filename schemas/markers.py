"""The jobs that score markers and apply their predictors."""

from typing import Annotated, Literal, Self

from pydantic import Field, Tag, model_validator

from heterocell.schemas.base import JobRequest, Label, Name, Request, Where, by_json_type, example
from heterocell.schemas.marker_results import ApplyResult, MarkersResult, Task

MAX_SETS = 20_000
MAX_FEATURES = 2000
MAX_TRAIN_SIZE = 2_000_000
Names = Annotated[list[Name], Field(min_length=1, max_length=MAX_FEATURES)]
Gamma = Annotated[float, Field(ge=1e-12, le=1e6)]
Cost = Annotated[float, Field(ge=1e-6, le=1e6)]


class Svm(Request):
    """The kernel is exp(-gamma * squared distance)."""

    gamma: Gamma | None = Field(None, description="By default 0.04, or more for few cells.")
    C: Cost | None = Field(None, description="By default 1, or as the number of cells asks.")
    epsilon: float = Field(0.01, ge=0, le=1e30, description="Half-width of regression's tube.")
    standardize: bool = True
    class_weight: Literal["none", "balanced"] = "balanced"


class Grid(Request):
    """The values that tuning tries. A list left out is a default range."""

    gamma: list[Gamma] | None = Field(None, min_length=1, max_length=12)
    C: list[Cost] | None = Field(None, min_length=1, max_length=12)


Tune = Annotated[
    Annotated[bool, Tag("number")]
    | Annotated[Literal["auto"], Tag("text")]
    | Annotated[Grid, Tag("object")],
    by_json_type("true, false, 'auto', or lists of gamma and C"),
]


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
    target: Name = Field(description="The column to predict, such as whether the cell died.")
    task: Task | None = Field(None, description="By default, follows the target's values.")
    positive: Label | None = Field(
        None,
        description="By default true, 1 or the rarer of two labels. "
        "Among more classes, it sets this one against the rest.",
    )
    features: Names | None = Field(
        None,
        description="The columns that could be markers. By default, all that are suitable.",
        examples=[["area", "GFP"]],
    )
    categorical: list[Name] = Field(
        [],
        max_length=MAX_FEATURES,
        description="Features whose numbers are labels.",
        examples=[["clone"]],
    )
    transform: Literal["auto", "log", "none"] = Field(
        "auto", description="`auto` takes the logarithm, asinh or neither, by a column's shape."
    )
    sets: list[Names] | None = Field(
        None,
        min_length=1,
        max_length=MAX_SETS,
        description="Scores just these sets of features, with no search.",
        examples=[[["area"], ["area", "GFP"]]],
    )
    max_size: int = Field(3, ge=1, description="The most markers in one set.")
    search: Literal["auto", "exhaustive", "beam"] = Field(
        "auto", description="`auto` tries all sets of a size while that is cheap."
    )
    beam_width: int | None = Field(
        None,
        ge=1,
        le=1000,
        description="How many sets of a size are extended; by default up to 20.",
    )
    train_size: int | None = Field(
        None, ge=4, le=MAX_TRAIN_SIZE, description="How many cells a predictor learns from."
    )
    test_size: int | None = Field(
        None, ge=4, le=MAX_TRAIN_SIZE, description="How many other cells it is scored on."
    )
    folds: int | None = Field(None, ge=2, le=20, description="Asks for cross-validation.")
    groups: Name | Literal[False] | None = Field(
        None,
        description="Rows that share a value here are never split between training and test. "
        "By default the job looks for rows of one cell; false says that there are none.",
    )
    by: Name | None = Field(None, description="Scores within each value of this column.")
    svm: Svm = Field(Svm(), examples=[{"gamma": 0.25, "C": 1}])
    tune: Tune = Field(
        "auto", description="`auto` tunes the sets that the default kernel is too smooth for."
    )
    tolerance: float = Field(
        0.01, ge=0, le=1, description="A difference in score that is too small to matter."
    )
    learning_curve: bool = True

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.folds and (self.train_size or self.test_size):
            raise ValueError("give folds, or train_size and test_size, not both.")
        if self.task == "regression" and self.positive is not None:
            raise ValueError("positive names a class, and a regression has none. Leave it out.")
        if self.sets and self.search == "beam":
            raise ValueError("sets leaves nothing to search for. Leave out sets or search.")
        for name in ("gamma", "C") if isinstance(self.tune, Grid) else ():
            if getattr(self.tune, name) and getattr(self.svm, name):
                raise ValueError(f"{name} is in both svm and tune. Keep one.")
        if self.tune is True and self.svm.gamma and self.svm.C:
            raise ValueError("svm fixes gamma and C, so tune has nothing to do. Leave one out.")
        return self


class ApplyRequest(JobRequest):
    model_config = example(
        {
            "kind": "apply",
            "predictor": "job_7c6b5a49382716050f1e",
            "markers": ["km8", "km10"],
            "dataset": "dataset_0a1b2c3d4e5f60718293",
        }
    )

    kind: Literal["apply"] = "apply"
    predictor: Name = Field(description="The id of a markers job.")
    markers: Names | None = Field(
        None, description="A set that it scored; by default the best.", examples=[["area", "GFP"]]
    )
    group: Label | None = Field(None, description="If that job has `by`: whose predictor to use.")
    dataset: Name = Field(description="A dataset, or a job that yields one.")
    where: Where | None = None


MarkerRequests = MarkersRequest | ApplyRequest
MarkerResults = MarkersResult | ApplyResult
