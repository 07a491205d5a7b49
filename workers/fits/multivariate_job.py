"""The job that fits a mixture of several columns. Chunks are groups of `by`, or rows to label."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.report import report
from heterocell.engine.multivariate.fitting.study import solve
from heterocell.engine.multivariate.modelling.sample import MultivariateSample
from heterocell.engine.multivariate.modelling.specification import MultivariateSpecification
from heterocell.engine.subpopulations.columns import MembershipTable
from heterocell.engine.tables.selection import RowFilter, SelectedRows
from heterocell.schemas.base import Notice
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import FittedMixture
from heterocell.schemas.observations import Censoring
from heterocell.schemas.resources import Column
from heterocell.workers.contract import CHECKED_VALUES, Arrays, Finished, Output, Round
from heterocell.workers.fits.multivariate import MultivariateSource
from heterocell.workers.fits.separate import MOST_VALUES, MixtureKind


class MultivariateJob(MixtureKind):
    """Fits in its first step. A large dataset of memberships is then written in a round."""

    # The fit, in the process that has made it or rebuilt it.
    _fit: MultivariateFit | None = None

    @cached_property
    def _source(self) -> MultivariateSource:
        return MultivariateSource(self.request, self.inputs, self.cancelled)

    @property
    def _design(self) -> Specification:
        return self._source.spec.design

    def declare(self) -> dict[str, list[Column]]:
        source, rows = self._source, self.inputs.n_rows(self.request.dataset)
        if rows is not None and rows * len(source.spec.observed) <= CHECKED_VALUES:
            _ = self._groups if self.request.by else source.sample
        return self._declared()

    def plan(self) -> Round | Finished:
        if self.request.by:
            return self._round_of_groups()
        outcome = solve(self._source.sample, self.seed, self.cancelled)
        finished, self._fit = self._source.finished(self.job, outcome, self.seed), outcome.fit
        values = len(outcome.fit.sample.whole) * len(finished.columns["dataset"])
        if values > MOST_VALUES:
            return self._round_of_rows(finished, 2 * values // MOST_VALUES)
        finished.tables["dataset"] = self._source.membership_table(outcome.fit)
        return finished

    def run(self, task: tuple[int, int], current: Round) -> Output:
        if current.state["step"] == "groups":
            return self._fit_groups(*task)
        if self._fit is None:
            reading = Censoring.model_validate(current.state["result"]["observations"])
            self._fit = self._source.rebuilt(reading, current.shared)
        return self._written(self._source.membership_table(self._fit, slice(*task)), current)

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        if current.state["step"] == "groups":
            return self._gather(list(outputs))
        return self._after_rows(current)

    @classmethod
    def warm_up(cls) -> None:
        frame = pl.DataFrame({"a": np.sin(np.arange(24.0)), "b": np.cos(np.arange(24.0) ** 2)})
        columns = [Column(name=name, type="number") for name in frame.columns]
        selection = RowFilter(None, columns).select(lambda _: frame, frame.columns)
        given = {"observe": frame.columns, "family": "normal", "components": 1}
        request = MixtureRequest.model_validate({"dataset": "any", **given})
        sample = MultivariateSample(MultivariateSpecification(request, columns), selection)
        solve(sample, 0, np.zeros(1, dtype=np.int64))

    def _layout(
        self, components: Sequence[str], subpopulations: Sequence[str], outliers: bool
    ) -> MembershipTable:
        return self._source.layout(components, subpopulations, outliers)

    def _fit_alone(self, selection: SelectedRows) -> tuple[FittedMixture, list[Notice], Arrays]:
        outcome = solve(MultivariateSample(self._source.spec, selection), self.seed, self.cancelled)
        shares, summed = outcome.fit.memberships(slice(None))
        arrays = {"rows": outcome.fit.sample.selection.rows.to_numpy(), "shares": shares}
        return *report(outcome), arrays | (
            {"summed": summed} if outcome.fit.grouping.merged else {}
        )
