"""A mixture fit and the jobs on one."""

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
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult

FitRequests = (
    MixtureRequest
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
    | SelectionResult
    | ComparisonResult
    | GoodnessResult
    | ProfileResult
    | PosteriorResult
    | PredictionResult
    | SynthesisResult
)
