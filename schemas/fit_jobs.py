"""A mixture fit and the jobs on one."""

from pydantic import Field

from heterocell.schemas.base import JobRequest, Name
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult


class OnFit(JobRequest):
    fit: Name = Field(description="The id of a mixture job.")


FitRequests = MixtureRequest
FitResults = MixtureResult
