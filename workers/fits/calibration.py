"""A calibration's request with its inputs, for the job itself and for those that work on it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

import polars as pl

from heterocell.engine.arrays import Ints
from heterocell.engine.calibration.analyses.profile import CalibrationProfiles
from heterocell.engine.calibration.analyses.ratio_tests import (
    comparison_result,
    drawn_statistics,
    method_of,
    same_cells,
    statistic_of,
)
from heterocell.engine.calibration.fitting.fit import CalibratedPopulation, CalibrationFit
from heterocell.engine.calibration.integrals.likelihood import MarginalLikelihood
from heterocell.engine.calibration.modelling.cells import MeasuredCells
from heterocell.engine.calibration.modelling.specification import CalibrationSpecification
from heterocell.engine.calibration.uses.replicas import Replicas
from heterocell.engine.calibration.uses.synthesis import SyntheticCells, synthetic_columns
from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.engine.inference.comparison import next_smaller
from heterocell.engine.inference.profile import ProfileLikelihood
from heterocell.schemas.calibration import CalibrationRequest
from heterocell.schemas.calibration_results import CalibrationResult
from heterocell.schemas.fit_hypotheses import ComparisonRequest, ComparisonResult, TestMethod
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Inputs
from heterocell.workers.fits.source import (
    CHECKED_ROWS,
    ComparisonPlan,
    Evidence,
    FitPair,
    FitSource,
    SyntheticRows,
)


class CalibrationSource(FitSource):
    """Rows are read only once they are needed."""

    def __init__(self, request: CalibrationRequest, inputs: Inputs, cancelled: Ints) -> None:
        self.request, self._inputs, self._cancelled = request, inputs, cancelled
        columns = [inputs.columns(item.dataset) for item in request.data]
        self.spec = CalibrationSpecification(request, inputs.sbml(request.model), columns)

    def read(self, dataset: str, names: list[str] | None) -> pl.DataFrame:
        """Return some columns of a dataset, or all."""
        return self._inputs.frame(dataset, names)

    @property
    def is_small(self) -> bool:
        """Whether all datasets are complete, and small enough for a submission to check."""
        sizes = [self._inputs.n_rows(item.dataset) for item in self.request.data]
        return None not in sizes and sum(filter(None, sizes)) <= CHECKED_ROWS

    @cached_property
    def cells(self) -> MeasuredCells:
        """The measured cells."""
        return MeasuredCells(self.spec, self.read)

    def result(self, job: str) -> CalibrationResult | None:
        """Return the result of the calibration `job`, or None until it has ended."""
        result = self._inputs.result(job)
        return result if isinstance(result, CalibrationResult) else None

    def population(self, job: str) -> CalibratedPopulation:
        """Return the population of a calibration that has ended. No row is read."""
        result = self.result(job)
        assert result is not None
        return CalibratedPopulation.restored(self.spec, result)

    def restored(self, job: str) -> CalibrationFit:
        """Return the fit of a calibration that has ended, with its rows read as they were then."""
        result = self.result(job)
        assert result is not None
        cells = MeasuredCells(self.spec, self.read, result.measured)
        likelihood = MarginalLikelihood(cells, result.seed, self._cancelled)
        return CalibrationFit.restored(likelihood, result, self._inputs.kept(job))

    def parameter_names(self, job: str) -> list[str] | None:
        return self.spec.labels

    def profiles(self, job: str) -> ProfileLikelihood:
        result = self.result(job)
        assert result is not None
        return CalibrationProfiles(self.restored(job), result.log_likelihood)

    def synthetic_columns(self, job: str, cells: int | None) -> list[Column]:
        result = self.result(job)
        return synthetic_columns(self.spec, result.measured if result else ())

    def synthetic_rows(self, job: str, cells: int | None, seed: int) -> SyntheticRows:
        result = self.result(job)
        assert result is not None
        measured = MeasuredCells(self.spec, self.read, result.measured)
        replicas = Replicas(self.population(job), measured, self._cancelled)
        return SyntheticCells(replicas, self.read, cells, seed)

    @classmethod
    def comparison(
        cls, request: ComparisonRequest, sources: Sequence[Self], seed: int
    ) -> ComparisonPlan:
        return CalibrationComparison(request, sources, seed)


class CalibrationComparison(ComparisonPlan):
    """Compares calibrations of the same cells."""

    def __init__(
        self, request: ComparisonRequest, sources: Sequence[CalibrationSource], seed: int
    ) -> None:
        super().__init__(request, seed)
        self._sources = sources

    def check(self) -> None:
        if self.request.bayes_factors:
            raise InvalidInputError(
                "bayes_factors: they are not computed for calibrations. Go by the BIC weights."
            )
        if all(source.is_small for source in self._sources):
            self._check_cells([source.cells for source in self._sources])

    def _check_cells(self, cells: Sequence[MeasuredCells]) -> None:
        jobs = self.request.fits
        for job, other in zip(jobs[1:], cells[1:], strict=True):
            if not same_cells(cells[0], other):
                raise InvalidInputError(
                    f"fits: {jobs[0]} and {job} are of different cells, or read them differently, "
                    "so they cannot be compared. Give both the same items of data, in one order, "
                    "with the same measures."
                )

    @cached_property
    def _fits(self) -> list[CalibrationFit]:
        return [s.restored(job) for s, job in zip(self._sources, self.request.fits, strict=True)]

    @cached_property
    def _results(self) -> list[CalibrationResult]:
        found = (s.result(job) for s, job in zip(self._sources, self.request.fits, strict=True))
        return [each for each in found if each]

    @cached_property
    def _pairs(self) -> dict[tuple[int, int], TestMethod]:
        """The test of each fit against the best with the next fewer parameters."""
        places = range(len(self._sources)) if self.request.tests else ()
        pairs = [(next_smaller(self._results, larger), larger) for larger in places]
        specs = [source.spec for source in self._sources]
        return {(a, b): method_of(specs[a], specs[b]) for a, b in pairs if a is not None}

    def bootstrapped(self) -> dict[FitPair, float]:
        self._check_cells([fit.likelihood.cells for fit in self._fits])
        drawn = [pair for pair, method in self._pairs.items() if method == "bootstrap"]
        cells = self._fits[0].likelihood.cells
        if drawn and (cells.count[: cells.n_cells] != 1).any():
            raise InvalidInputError(
                "tests: these fits need a bootstrap, which cannot draw rows that have a "
                "count. Give tests as false, and go by the BIC."
            )
        return {(a, b): statistic_of(self._results[a], self._results[b]) for a, b in drawn}

    def drawn_statistics(self, pair: FitPair, draws: range) -> list[float]:
        return drawn_statistics(self._fits[pair[0]], self._fits[pair[1]], [self.seed, *pair], draws)

    def result(
        self, bootstraps: Mapping[FitPair, Bootstrap], evidence: Sequence[Evidence]
    ) -> ComparisonResult:
        return comparison_result(
            self.request.fits, self._results, self._pairs, bootstraps, self.seed
        )
