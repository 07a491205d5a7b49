"""Jobs that test hypotheses: selection, comparison and goodness of fit."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from heterocell.schemas.base import JobRequest, JobResult, Name, example
from heterocell.schemas.fit_uses import FIT, OnFit
from heterocell.schemas.mixture_results import Score

Draws = Annotated[
    int, Field(ge=19, le=9999, description="The most datasets that a bootstrap draws.")
]
DrawsMade = Annotated[
    int | None, Field(description="How many datasets the bootstrap drew before p was settled.")
]
TestMethod = Literal["chi2", "chi2_mixture", "F", "bootstrap"]
_OTHER = "job_1f2e3d4c5b6a79880716"
_SCORE = {"log_likelihood": -2624.9, "n_parameters": 19, "aic": 5287.7, "bic": 5379.7}


class SelectionRequest(OnFit):
    model_config = example({"kind": "selection", "fit": FIT, "criterion": "bic"})

    kind: Literal["selection"] = "selection"
    criterion: Literal["aic", "bic", "lrt"] = Field(
        "bic", description="What decides whether a component goes: a score, or a bootstrap test."
    )
    alpha: float = Field(
        0.05, gt=0, lt=1, description="For `lrt`: a component stays if p is at most this."
    )
    draws: Draws = 99


class Tried(Score):
    structure: dict[str, list[str]]
    collapsed: bool
    p_value: float | None = Field(
        None, description="For `lrt`: the test against the model with this component still in it."
    )


class SelectionResult(JobResult):
    model_config = example(
        {
            "kind": "selection",
            "ranking": [{"structure": {"wt": ["wild_type"]}, "collapsed": False, **_SCORE}],
            "fit": _OTHER,
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["selection"] = "selection"
    ranking: list[Tried] = Field(description="Every model that was tried, best first.")
    fit: str = Field(description="The winner, as a mixture job of its own.")


class ComparisonRequest(JobRequest):
    model_config = example({"kind": "comparison", "fits": [FIT, _OTHER]})

    kind: Literal["comparison"] = "comparison"
    fits: list[Name] = Field(
        min_length=2,
        max_length=20,
        description="The ids of the fits, all of the same cells.",
        examples=[[FIT, _OTHER]],
    )
    tests: bool = Field(True, description="Whether to test each model against a simpler one.")
    draws: Draws = 199
    bayes_factors: bool = Field(
        False,
        description="Whether to add Bayes factors. Each parameter needs a prior, or min and max.",
    )


class Compared(Score):
    fit: str
    name: str | None = Field(None, description="Its own, or the settings that set it apart.")
    delta_aic: float
    delta_bic: float
    aic_weight: float
    bic_weight: float
    log_evidence: float | None = None
    log_bayes_factor: float | None = Field(
        None, description="Against the best model, and so at most 0."
    )
    probability: float | None = Field(
        None, description="That this model is the right one, if all were equally likely beforehand."
    )


class RatioTest(BaseModel):
    """Whether the larger model fits better than chance would have it."""

    smaller: str
    larger: str
    statistic: float
    df: int
    method: TestMethod
    p_value: float | None = Field(description="Null if there are too few replicates to tell.")
    design_effect: float | None = Field(
        None, description="For `F`: the variance, as a multiple of that of independent cells."
    )
    draws: DrawsMade = None


class ComparisonResult(JobResult):
    model_config = example(
        {
            "kind": "comparison",
            "models": [
                {"fit": FIT, "delta_aic": 0, "delta_bic": 0, "aic_weight": 1, "bic_weight": 1}
                | _SCORE
            ],
            "tests": [
                {"smaller": _OTHER, "larger": FIT, "method": "bootstrap"}
                | {"statistic": 61.2, "df": 3, "p_value": 0.005}
            ],
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["comparison"] = "comparison"
    models: list[Compared]
    tests: list[RatioTest] = Field(
        description="The test of each model against the best one with the next fewer parameters."
    )


class GoodnessRequest(OnFit):
    model_config = example({"kind": "goodness_of_fit", "fit": FIT})

    kind: Literal["goodness_of_fit"] = "goodness_of_fit"
    draws: Draws = 199


class Misfit(BaseModel):
    statistic: float = Field(
        description="How far the data lie from the fit: the Anderson-Darling statistic."
    )
    p_value: float


class GoodnessResult(Misfit, JobResult):
    model_config = example(
        {
            "kind": "goodness_of_fit",
            "statistic": 0.4,
            "p_value": 0.31,
            "conditions": {"all": {"statistic": 0.4, "p_value": 0.31}},
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["goodness_of_fit"] = "goodness_of_fit"
    conditions: dict[str, Misfit]
    between_conditions_p_value: float | None = Field(
        None,
        description="With replicates: tests formulas and shared fields. `p_value` includes it.",
    )
    draws: DrawsMade = None
