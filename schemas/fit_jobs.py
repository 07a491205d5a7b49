"""A mixture fit and the jobs on one."""

from heterocell.schemas.mixture import MixtureRequest, MixtureResult

FitRequests = MixtureRequest
FitResults = MixtureResult
