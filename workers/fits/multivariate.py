"""A mixture of several columns, as its own job and the jobs on its fit need it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import polars as pl

from heterocell.engine.inference.profile import ProfileLikelihood
from heterocell.engine.mixtures.analyses.criteria import FitComparison
from heterocell.engine.multivariate.analyses.comparison import (
    MultivariatePair,
    on_common_cells,
    same_rows,
)
from heterocell.engine.multivariate.analyses.synthesis import (
    MultivariateSynthesiser,
    synthetic_columns,
)
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.report import report
from heterocell.engine.multivariate.fitting.study import SearchOutcome
from heterocell.engine.multivariate.modelling.sample import MultivariateSample
from heterocell.engine.multivariate.modelling.specification import MultivariateSpecification
from heterocell.engine.subpopulations.columns import MembershipTable
from heterocell.engine.tables.gate_ranges import with_gates
from heterocell.schemas.fit_hypotheses import ComparisonRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.observations import Censoring
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Arrays, Finished, derived_id
from heterocell.workers.fits.any_mixture import MixtureComparisonPlan, MixtureSource


class MultivariateSource(MixtureSource[MultivariateSpecification]):
    """A request for a mixture of several columns, with its inputs."""

    @property
    def replicate(self) -> str | None:
        return self.spec.design.replicate

    def _specification(self, columns: list[Column]) -> MultivariateSpecification:
        return MultivariateSpecification(self.request, columns)

    @cached_property
    def sample(self) -> MultivariateSample:
        """Return the sample of all selected rows."""
        return MultivariateSample(self.spec, self.selection)

    def layout(
        self, components: Sequence[str], subpopulations: Sequence[str], outliers: bool = False
    ) -> MembershipTable:
        """Return the layout of the dataset of a fit that has these names."""
        spec = self.spec
        return MembershipTable(
            spec.columns,
            set(spec.read_columns),
            components,
            subpopulations,
            spec.automatic,
            outliers,
        )

    def _layout_of(self, fit: MultivariateFit) -> MembershipTable:
        return self.layout(fit.names, fit.grouping.names, len(fit.sample.outliers) > 0)

    def membership_table(self, fit: MultivariateFit, places: slice = slice(None)) -> pl.DataFrame:
        """Return some rows of the fit's dataset."""
        frame = self.whole_rows(fit.sample.selection, places)
        return self._layout_of(fit).filled(frame, *fit.memberships(places))

    def finished(self, job: str, outcome: SearchOutcome, seed: int) -> Finished:
        """Return the result of a fit, with the columns of its dataset but not yet the rows."""
        fitted, warnings = report(outcome)
        selection = outcome.fit.sample.selection
        dataset = derived_id("dataset", job, "dataset")
        result = MixtureResult(
            **dict(fitted), rows=selection.counts, dataset=dataset, seed=seed, warnings=warnings
        )
        columns = with_gates(self._layout_of(outcome.fit).declared(), selection.gates)
        return Finished(result, kept=outcome.fit.kept(), columns={"dataset": columns})

    def rebuilt(self, reading: Censoring, kept: Arrays) -> MultivariateFit:
        """Return the fit that read its rows in this way, and left these arrays."""
        return MultivariateFit.restored(
            MultivariateSample(self.spec, self.selection, reading), kept, self.cancelled
        )

    def restored(self, job: str) -> MultivariateFit:
        """Return the fit of a mixture job that has ended, and has no `by`."""
        result = self.result(job)
        assert result is not None
        return self.rebuilt(result.observations, self.inputs.kept(job))

    def parameter_names(self, job: str) -> list[str] | None:
        if (result := self.result(job)) is None:
            return None
        # A free weight is no parameter of the search.
        return [name for name in result.parameters if not name.split("[")[0].endswith(".weight")]

    def profiles(self, job: str) -> ProfileLikelihood:
        return ProfileLikelihood(self.restored(job))

    def _synthetic_columns(self) -> list[Column]:
        return synthetic_columns(self.spec)

    def synthetic_rows(self, job: str, cells: int | None, seed: int) -> MultivariateSynthesiser:
        return MultivariateSynthesiser(self.restored(job), cells, seed)

    @classmethod
    def comparison(
        cls, request: ComparisonRequest, sources: Sequence[Self], seed: int
    ) -> "MultivariateComparisonPlan":
        return MultivariateComparisonPlan(request, sources, seed)


class MultivariateComparisonPlan(MixtureComparisonPlan[MultivariateSource]):
    """Compares mixtures of several columns."""

    def check(self) -> None:
        if self.request.bayes_factors:
            raise InvalidInputError(
                "bayes_factors: they are computed only for mixtures of one column. "
                "Leave this field out, and go by the BIC."
            )
        super().check()

    def _check_stated_rows(self) -> None:
        self._check_rows([source.sample for source in self._sources], same_rows)

    @cached_property
    def _comparison(self) -> FitComparison[MultivariateFit]:
        fits = [source.restored(job) for source, job in self._with_common_replicate()]
        self._check_rows([fit.sample for fit in fits], same_rows)
        fits = on_common_cells(fits)
        cells = fits[0].sample.n_cells
        return FitComparison(fits, MultivariatePair, cells, self.request.fits, self.seed)
