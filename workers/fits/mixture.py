"""A mixture of one column, as its own job and the jobs on its fit need it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Self

import polars as pl

from heterocell.engine.arrays import Ints
from heterocell.engine.mixtures.analyses.common_cells import on_common_cells, same_rows
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.criteria import FitComparison, evidence_of
from heterocell.engine.mixtures.analyses.profile import MixtureProfiles
from heterocell.engine.mixtures.analyses.synthesis import Synthesiser, synthetic_columns
from heterocell.engine.mixtures.fitting import membership
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.report import report
from heterocell.engine.mixtures.fitting.reported import ReportedFits, kept_of
from heterocell.engine.mixtures.fitting.study import FitAttempt, MixtureStudy
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.tables.gate_ranges import with_gates
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.fit_hypotheses import ComparisonRequest
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Arrays, Finished, Inputs, derived_id
from heterocell.workers.fits.any_mixture import MixtureComparisonPlan, MixtureSource
from heterocell.workers.fits.source import Evidence


class Source(MixtureSource[Specification]):
    """A request for a mixture of one column, with its inputs."""

    def __init__(self, request: MixtureRequest, inputs: Inputs, cancelled: Ints) -> None:
        super().__init__(request, inputs, cancelled)
        self.sbml = inputs.sbml(request.ode.model) if request.ode else ""

    @property
    def replicate(self) -> str | None:
        return self.spec.replicate

    def _specification(self, columns: list[Column]) -> Specification:
        return Specification(self.request, columns)

    @cached_property
    def study(self) -> MixtureStudy:
        """Return the study of the request on all selected rows."""
        return self.study_of(self.selection)

    def study_of(self, selection: SelectedRows) -> MixtureStudy:
        """Return the study of the request on some of its rows."""
        return MixtureStudy(self.spec, Sample(self.spec, selection), self.sbml, self.cancelled)

    def membership_table(self, fit: MixtureFit, places: slice = slice(None)) -> pl.DataFrame:
        """Return some rows of the fit's dataset."""
        frame = self.whole_rows(fit.sample.selection, places)
        return membership.table_of(fit).filled(frame, *membership.memberships(fit, places))

    def reported(self, result: MixtureResult, kept: Callable[[], Arrays]) -> ReportedFits:
        """Return the fits behind a result. No row is read until one of them is asked for."""
        return ReportedFits(
            self.spec, result, lambda: self.selection, kept, self.sbml, self.cancelled
        )

    def restored(self, job: str) -> MixtureFit:
        """Return the fit of a mixture job that has ended, and has no `by`."""
        result = self.result(job)
        assert result is not None
        fits = self.reported(result, partial(self.inputs.kept, job))
        return fits.fit(next(iter(result.conditions)))

    def parameter_names(self, job: str) -> list[str] | None:
        return list(result.parameters) if (result := self.result(job)) else None

    def profiles(self, job: str) -> MixtureProfiles:
        return MixtureProfiles(self.restored(job))

    def _synthetic_columns(self) -> list[Column]:
        return synthetic_columns(self.spec)

    def synthetic_rows(self, job: str, cells: int | None, seed: int) -> Synthesiser:
        return Synthesiser(self.restored(job), cells, seed)

    @classmethod
    def comparison(
        cls, request: ComparisonRequest, sources: Sequence[Self], seed: int
    ) -> "MixtureComparison":
        return MixtureComparison(request, sources, seed)


class MixtureComparison(MixtureComparisonPlan[Source]):
    """Compares mixtures of one column."""

    def check(self) -> None:
        jobs, sources = self.request.fits, self._sources
        laws = [(c.family, c.side) if (c := s.request.censoring) else None for s in sources]
        for job, law in zip(jobs, laws, strict=True):
            if law != laws[0]:
                raise InvalidInputError(
                    f"fits: {jobs[0]} and {job} model the censoring differently, so their "
                    "likelihoods cannot be compared. Give both the same censoring."
                )
        super().check()
        ended = all(source.result(job) for source, job in zip(sources, jobs, strict=True))
        if self._is_small and ended and self.request.bayes_factors:
            self._check_priors()

    def _check_stated_rows(self) -> None:
        self._check_rows([source.study.sample for source in self._sources], same_rows)

    def _check_priors(self) -> None:
        for job, fit in zip(self.request.fits, self._fits, strict=True):
            if names := fit.without_priors():
                raise InvalidInputError(
                    f"bayes_factors: they depend on the priors, and {job} states none for "
                    f"{quoted(names)}. Declare these in parameters, with a prior or min and max."
                )

    @cached_property
    def _fits(self) -> list[MixtureFit]:
        fits = [source.restored(job) for source, job in self._with_common_replicate()]
        self._check_rows([fit.sample for fit in fits], same_rows)
        return on_common_cells(fits, self.seed)

    @cached_property
    def _comparison(self) -> FitComparison[MixtureFit]:
        if self.request.bayes_factors:
            self._check_priors()
        cells = self._fits[0].sample.n_cells
        return FitComparison(self._fits, Pair, cells, self.request.fits, self.seed)

    def evidence(self, place: int) -> Evidence:
        return evidence_of(self._fits[place], self.seed)


def finished_fit(job: str, fit: MixtureFit, attempts: Sequence[FitAttempt], seed: int) -> Finished:
    """Return the result of a fit, with the columns of its dataset but not yet the rows."""
    fitted, warnings = report(fit, attempts)
    result = MixtureResult(
        **dict(fitted),
        rows=fit.sample.selection.counts,
        dataset=derived_id("dataset", job, "dataset"),
        seed=seed,
        warnings=warnings,
    )
    columns = with_gates(membership.table_of(fit).declared(), fit.sample.selection.gates)
    return Finished(result, kept=kept_of(fit), columns={"dataset": columns})
