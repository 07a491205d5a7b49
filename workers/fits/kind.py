"""Finds the source of a fit of any type, for the kinds of job that work on one."""

from collections.abc import Iterator
from functools import cached_property
from typing import TypeVar

from heterocell.engine.arrays import Ints
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.schemas.calibration import CalibrationRequest
from heterocell.schemas.fit_uses import OnFit
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.problems import InvalidInputError
from heterocell.workers.contract import Inputs, Kind, Reference, shared_out
from heterocell.workers.fits.calibration import CalibrationSource
from heterocell.workers.fits.mixture import Source
from heterocell.workers.fits.multivariate import MultivariateSource
from heterocell.workers.fits.source import FitSource

Request = TypeVar("Request", bound=OnFit)
# A round of a bootstrap has so many chunks, or more if each would get more than so many draws.
_CHUNKS, _MOST_CHUNK_DRAWS = 4, 16


def draw_tasks(draws: range, chunks: int | None = None) -> list[tuple[int, int]]:
    """Return the draws of a bootstrap's round as ranges, by default for draws that search anew."""
    if chunks is None:
        chunks = max(_CHUNKS, len(draws) // _MOST_CHUNK_DRAWS)
    parts = shared_out(len(draws), chunks) if draws else []
    return [(draws.start + start, draws.start + stop) for start, stop in parts]


def source_of(job: str, field: str, inputs: Inputs, cancelled: Ints) -> FitSource:
    """Return the source of the job that `field` names, which must be a single fit."""
    request = inputs.request(job)
    if isinstance(request, CalibrationRequest):
        return CalibrationSource(request, inputs, cancelled)
    if not isinstance(request, MixtureRequest):
        hint = " Give the id that its result has as fit." if request.kind == "selection" else ""
        raise InvalidInputError(f"{field}: {job} is a {request.kind} job, not a mixture.{hint}")
    if request.by:
        raise InvalidInputError(
            f"{field}: {job} holds a fit for each {request.by!r}, and this job needs a single "
            "fit. Fit one group alone, with where. Or give condition in place of by."
        )
    several = isinstance(request.observe, list)
    return (MultivariateSource if several else Source)(request, inputs, cancelled)


class AnyFitKind(Kind[Request]):
    """A kind of job that works on one fit of any type."""

    def references(self) -> Iterator[Reference]:
        yield Reference("fit", "job", self.request.fit)

    @cached_property
    def any_source(self) -> FitSource:
        """Return the request and the inputs of the fit."""
        return source_of(self.request.fit, "fit", self.inputs, self.cancelled)


class MixtureFitKind(AnyFitKind[Request]):
    """A kind of job that works on a mixture of any number of columns, and refuses other fits."""

    @property
    def source(self) -> Source | MultivariateSource:
        """Return the request and the inputs of the fit."""
        if not isinstance(self.any_source, Source | MultivariateSource):
            raise InvalidInputError(
                f"fit: a {self.request.model_dump()['kind']} job needs a mixture, "
                f"and {self.request.fit} is not one."
            )
        return self.any_source


class FitKind(AnyFitKind[Request]):
    """A kind of job that works on a mixture of one column, and refuses other fits."""

    @property
    def source(self) -> Source:
        """Return the request and the inputs of the fit."""
        if not isinstance(self.any_source, Source):
            raise InvalidInputError(
                f"fit: a {self.request.model_dump()['kind']} job needs a mixture of one column, "
                f"and {self.request.fit} is not one."
            )
        return self.any_source

    @cached_property
    def fit(self) -> MixtureFit:
        """Return the fit, restored from its result."""
        return self.source.restored(self.request.fit)

    @property
    def fitted(self) -> MixtureResult | None:
        """Return the fit's result, or None until it has ended."""
        return self.source.result(self.request.fit)
