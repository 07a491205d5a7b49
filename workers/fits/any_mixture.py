"""What the sources and the comparisons of mixtures share, whether of one column or several."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import polars as pl

from heterocell.engine.arrays import Ints
from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.engine.mixtures.analyses.criteria import FitComparison
from heterocell.engine.mixtures.analyses.resampling import check_bootstrap
from heterocell.engine.mixtures.analyses.synthesis import rows_of
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.multivariate.modelling.specification import MultivariateSpecification
from heterocell.engine.tables.selection import RowFilter, SelectedRows
from heterocell.schemas.fit_hypotheses import ComparisonRequest, ComparisonResult
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Inputs
from heterocell.workers.fits.source import (
    CHECKED_ROWS,
    ComparisonPlan,
    Evidence,
    FitPair,
    FitSource,
)

Spec = TypeVar("Spec", Specification, MultivariateSpecification)
Rows = TypeVar("Rows")


class MixtureSource(FitSource, Generic[Spec]):
    """A mixture request with its inputs, which are read only once they are needed."""

    def __init__(self, request: MixtureRequest, inputs: Inputs, cancelled: Ints) -> None:
        self.request, self.inputs, self.cancelled = request, inputs, cancelled
        self.spec: Spec = self._specification(inputs.columns(request.dataset))
        self._filter = RowFilter(request.where, self.spec.columns)

    @abstractmethod
    def _specification(self, columns: list[Column]) -> Spec:
        """Return the request, checked against the columns of its dataset."""

    @property
    @abstractmethod
    def replicate(self) -> str | None:
        """The column that names the replicates, if there is one."""

    @abstractmethod
    def _synthetic_columns(self) -> list[Column]:
        """Return the columns of a synthetic dataset."""

    @cached_property
    def selection(self) -> SelectedRows:
        """Return the rows that `where` keeps, with the columns that the fit needs."""
        read = partial(self.inputs.frame, self.request.dataset)
        return self._filter.select(read, self.spec.needed_columns)

    def whole_rows(self, selection: SelectedRows, places: slice = slice(None)) -> pl.DataFrame:
        """Return some of the selected rows, with every column of the dataset."""
        if selection.frame.width == len(self.spec.columns):
            return selection.frame[places]
        rows = selection.rows[places]
        frame = self.inputs.frame(self.request.dataset, None, rows[0], rows[-1] + 1)
        return frame if len(frame) == len(rows) else frame[rows - rows[0]]

    def result(self, job: str) -> MixtureResult | None:
        """Return the result of a mixture job, or None until it has ended."""
        result = self.inputs.result(job)
        return result if isinstance(result, MixtureResult) else None

    def synthetic_columns(self, job: str, cells: int | None) -> list[Column]:
        if result := self.result(job):
            rows_of(cells, len(result.conditions), result.n_observations)
        return self._synthetic_columns()


AnySource = TypeVar("AnySource", bound=MixtureSource[Any])


class MixtureComparisonPlan(ComparisonPlan, Generic[AnySource]):
    """Compares mixtures of the same cells."""

    def __init__(self, request: ComparisonRequest, sources: Sequence[AnySource], seed: int) -> None:
        super().__init__(request, seed)
        self._sources = sources
        self._replicates = {source.replicate or "" for source in sources} - {""}

    @property
    @abstractmethod
    def _comparison(self) -> FitComparison[Any]:
        """The comparison of the ended fits, which have passed `_check_rows`."""

    @abstractmethod
    def _check_stated_rows(self) -> None:
        """Refuse requests that read different rows. Their fits need not have ended."""

    @property
    def _is_small(self) -> bool:
        """Whether all datasets are complete, and small enough for a submission to check."""
        sizes = [source.inputs.n_rows(source.request.dataset) for source in self._sources]
        return all(rows is not None and rows <= CHECKED_ROWS for rows in sizes)

    def check(self) -> None:
        if len(self._replicates) > 1:
            raise InvalidInputError(
                "fits: they take replicates from different columns, "
                f"{quoted(sorted(self._replicates))}. Fit them all with the same replicate."
            )
        if self._is_small:
            self._check_stated_rows()

    def _check_rows(self, samples: Sequence[Rows], same: Callable[[Rows, Rows], bool]) -> None:
        jobs = self.request.fits
        for job, sample in zip(jobs[1:], samples[1:], strict=True):
            if not same(samples[0], sample):
                raise InvalidInputError(
                    f"fits: {jobs[0]} and {job} are of different rows, or read them differently, "
                    "so they cannot be compared. Give both the same dataset, where and observe."
                )

    def _with_common_replicate(self) -> Iterator[tuple[AnySource, str]]:
        """Yield each source with its job. Replicates that one fit names hold for all."""
        column = next(iter(self._replicates), None)
        sources = list(zip(self._sources, self.request.fits, strict=True))
        # Naming the replicates drops the rows that have none, and would hide this difference.
        results = [source.result(job) for source, job in sources]
        self._check_rows([each and each.rows.used for each in results], operator.eq)
        for source, job in sources:
            if source.replicate != column:
                request = source.request.model_copy(update={"replicate": column})
                source = type(source)(request, source.inputs, source.cancelled)
            yield source, job

    def _tested_pairs(self) -> list[FitPair]:
        comparison = self._comparison
        return comparison.tested_pairs() if self.request.tests else []

    def bootstrapped(self) -> dict[FitPair, float]:
        found = {}
        for places in self._tested_pairs():
            if (pair := self._comparison.pair(*places)).needs_bootstrap():
                remedy = "Give tests as false, and go by the BIC."
                check_bootstrap(pair.n_cells, self.request.draws, remedy)
                found[places] = pair.observed
        return found

    def drawn_statistics(self, pair: FitPair, draws: range) -> list[float]:
        return self._comparison.pair(*pair).drawn_statistics([self.seed, *pair], draws)

    def result(
        self, bootstraps: Mapping[FitPair, Bootstrap], evidence: Sequence[Evidence]
    ) -> ComparisonResult:
        tested = {pair: bootstraps.get(pair) for pair in self._tested_pairs()}
        return self._comparison.result(tested, evidence)
