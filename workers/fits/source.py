"""The interface between a type of fit and the kinds of job that work on any fit."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Protocol, Self

import polars as pl

from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.engine.inference.profile import ProfileLikelihood
from heterocell.schemas.fit_hypotheses import ComparisonRequest, ComparisonResult
from heterocell.schemas.resources import Column

# Up to this size a submission checks the rows.
CHECKED_ROWS = 200_000
FitPair = tuple[int, int]
# A log evidence, and whether its chains converged.
Evidence = tuple[float | None, bool]


class SyntheticRows(Protocol):
    """A synthetic dataset of `rows` rows, which is the same however it is cut into ranges."""

    rows: int

    def table(self, start: int, stop: int) -> pl.DataFrame: ...


class ComparisonPlan(ABC):
    """A comparison of fits of one type. A pair holds the places of a smaller and a larger fit."""

    def __init__(self, request: ComparisonRequest, seed: int) -> None:
        self.request, self.seed = request, seed

    @abstractmethod
    def check(self) -> None:
        """Refuse what can be seen to be wrong at submission, when fits may not have ended."""

    @abstractmethod
    def bootstrapped(self) -> dict[FitPair, float]:
        """Check the ended fits. Return the observed statistic of each pair to be bootstrapped."""

    @abstractmethod
    def drawn_statistics(self, pair: FitPair, draws: range) -> list[float]:
        """Return the statistic on some datasets that are drawn from the smaller fit."""

    def evidence(self, place: int) -> Evidence:
        """Return the evidence of a fit. Only a type whose `check` allows Bayes factors has one."""
        raise NotImplementedError

    @abstractmethod
    def result(
        self, bootstraps: Mapping[FitPair, Bootstrap], evidence: Sequence[Evidence]
    ) -> ComparisonResult:
        """Return the result, given the finished bootstraps, and each fit's evidence or none."""


class FitSource(ABC):
    """A fit's request with its inputs, which are read only once they are needed.

    `job` is the id of the fit. Methods that a submission calls must not restore the fit.
    """

    @abstractmethod
    def parameter_names(self, job: str) -> list[str] | None:
        """Return the names that can be profiled, or None until the fit has ended."""

    @abstractmethod
    def profiles(self, job: str) -> ProfileLikelihood:
        """Return the profile likelihoods of the fit."""

    @abstractmethod
    def synthetic_columns(self, job: str, cells: int | None) -> list[Column]:
        """Return the columns of a synthetic dataset at submission, or refuse its size."""

    @abstractmethod
    def synthetic_rows(self, job: str, cells: int | None, seed: int) -> SyntheticRows:
        """Return a synthetic dataset, by default of the measured size."""

    @classmethod
    @abstractmethod
    def comparison(
        cls, request: ComparisonRequest, sources: Sequence[Self], seed: int
    ) -> ComparisonPlan:
        """Return the comparison of the request's fits, whose sources are all of this type."""
