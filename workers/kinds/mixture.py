"""Fits a mixture. Chunks are starts, numbers of components, conditions, groups or rows to label."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from heterocell.engine.inference.optimum import Optimum
from heterocell.engine.mixtures.fitting import membership
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.report import report
from heterocell.engine.mixtures.fitting.study import (
    FitAttempt,
    MixtureStudy,
    ModelOrder,
    OutlierPass,
    attempt_of,
)
from heterocell.engine.mixtures.modelling.ode import solvers
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.mixtures.search.multistart import (
    best_of_blocks,
    blocks_of_starts,
    row_work,
    search_block,
)
from heterocell.engine.subpopulations.columns import MembershipTable
from heterocell.engine.tables.selection import RowFilter, SelectedRows
from heterocell.schemas.base import Notice
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import FittedMixture
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Arrays, Finished, Inputs, Output, Round, shared_out
from heterocell.workers.fits.mixture import Source, finished_fit
from heterocell.workers.fits.multivariate_job import MultivariateJob
from heterocell.workers.fits.separate import MOST_VALUES, MixtureKind
from heterocell.workers.fits.source import CHECKED_ROWS

# Up to this size a submission also checks the model that the rows give.
_MODELLED_ROWS = 20_000
# Densities in one pass, above which each number of components is worth a chunk.
_HEAVY = 20_000
# With `auto`, two chunks are worthwhile for each so many independent conditions.
_CONDITIONS_IN_PAIR, _MOST_CHUNKS = 8, 16


class MixtureJob(MixtureKind):
    """Runs a `MixtureStudy` in rounds. A round's state says in `step` what its tasks are."""

    def __new__(cls, job: str, request: MixtureRequest, inputs: Inputs) -> Any:
        """Hand a request for several columns to its own job."""
        if isinstance(request.observe, list):
            return MultivariateJob(job, request, inputs)
        return super().__new__(cls)

    def declare(self) -> dict[str, list[Column]]:
        source = self._source
        rows = self.inputs.n_rows(self.request.dataset)
        solvers(source.spec, source.sbml)
        if rows is not None and rows <= CHECKED_ROWS:
            if self.request.by:
                _ = self._groups
            elif (study := source.study) and rows <= _MODELLED_ROWS:
                study.model(*study.next_orders([])[0])
        return self._declared()

    def plan(self) -> Round | Finished:
        if self.request.by:
            return self._round_of_groups()
        return self._search(self._source.study.suspects, [], [])

    def run(self, task: Any, current: Round) -> Output:
        step = current.state["step"]
        if step == "groups":
            return self._fit_groups(*task)
        if step == "rows":
            fit = self._source.study.fit([FitAttempt(*each) for each in current.state["attempts"]])
            return self._written(self._source.membership_table(fit, slice(*task)), current)
        study = self._source.study.without(current.state["outliers"])
        if step == "conditions":
            orders = [ModelOrder(*each) for each in current.state["orders"]]
            return Output(study.grow(orders, range(*task), self.seed))
        if step == "shapes":
            return Output(study.attempts([ModelOrder(*order) for order in task], self.seed))
        model = study.model(*study.next_orders([])[0])
        found = search_block(model, self.seed, task, self.cancelled)
        return Output([each.packed() for each in found])

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        state = current.state
        if state["step"] == "groups":
            return self._gather(list(outputs))
        if state["step"] == "rows":
            return self._after_rows(current)
        study = self._source.study.without(state["outliers"])
        values = [output.value for output in outputs]
        if state["step"] == "conditions":
            found = study.attempts_of([ModelOrder(*each) for each in state["orders"]], values)
        elif state["step"] == "shapes":
            found = [FitAttempt(*each) for each in chain(*values)]
        else:
            model = study.model(*study.next_orders([])[0])
            ends = map(Optimum.unpacked, chain(*values))
            found = [attempt_of(model, *best_of_blocks(model, ends, self.seed, self.cancelled))]
        attempts = [*(FitAttempt(*each) for each in state["attempts"]), *found]
        attempts.sort(key=lambda each: each.size)
        passes = [OutlierPass.unpacked(each) for each in state["passes"]]
        return self._search(state["outliers"], attempts, passes)

    @classmethod
    def warm_up(cls) -> None:
        values = np.exp(np.sin(np.arange(24.0)))
        frame = pl.DataFrame({"low": values, "high": values * np.resize([1, 1, 1.1, np.nan], 24)})
        columns = [Column(name=name, type="number") for name in frame.columns]
        selection = RowFilter(None, columns).select(lambda _: frame, frame.columns)
        for family in ("lognormal", "normal"):
            given = {"observe": {"lower": "low", "upper": "high"}, "family": family, "starts": 1}
            request = MixtureRequest.model_validate({"dataset": "any", "components": 2, **given})
            spec = Specification(request, columns)
            study = MixtureStudy(spec, Sample(spec, selection), "", np.zeros(1, dtype=np.int64))
            report(*study.solve(0))

    @cached_property
    def _source(self) -> Source:
        return Source(self.request, self.inputs, self.cancelled)

    def _search(
        self, outliers: list[int], attempts: list[FitAttempt], passes: list[OutlierPass]
    ) -> Round | Finished:
        """Go on with the pass that sets these rows aside, or start the next, or finish."""
        whole = self._source.study
        study = whole.without(outliers)
        orders = study.next_orders(attempts)
        if not orders:
            passes = [*passes, whole.close_pass(outliers, attempts)]
            others = whole.next_outliers(passes)
            if others is None:
                return self._finish(*whole.best_of(passes))
            return self._search(others, [], passes)
        state = {"outliers": outliers, "attempts": attempts, "passes": passes}
        model = study.model(*orders[-1])
        if not (study.automatic or attempts):
            blocks = list(range(len(blocks_of_starts(model))))
            return Round(blocks, {"step": "starts", **state}, progress=0.8)
        if study.grows(orders):
            count = len(model.present)
            ranges = shared_out(count, min(count // _CONDITIONS_IN_PAIR * 2, _MOST_CHUNKS))
            return Round(
                list(ranges), {"step": "conditions", "orders": orders, **state}, progress=0.9
            )
        # The largest take longest and so go early, but the one that is quickest shows progress.
        queue = [*reversed(orders)]
        queue.sort(key=lambda each: each.size > 1)
        tasks = [[each] for each in queue] if row_work(model) > _HEAVY else [orders]
        progress = 0.9 * orders[-1].size / len(study.spec.components)
        return Round(list(tasks), {"step": "shapes", **state}, progress=progress)

    def _finish(self, fit: MixtureFit, attempts: list[FitAttempt]) -> Round | Finished:
        """Return the result, or first a round that writes its dataset if that is large."""
        finished = finished_fit(self.job, fit, attempts, self.seed)
        rows = len(fit.sample.group)
        pieces = -(-rows * len(finished.columns["dataset"]) // MOST_VALUES)
        if pieces > 1 and not (self._source.study.automatic or len(fit.sample.outliers)):
            return self._round_of_rows(finished, 2 * pieces, attempts=attempts)
        parts = [slice(*part) for part in shared_out(rows, pieces)]
        tables = [self._source.membership_table(fit, part) for part in parts]
        finished.tables["dataset"] = pl.concat(tables, rechunk=False)
        return finished

    @property
    def _design(self) -> Specification:
        return self._source.spec

    def _layout(
        self, components: Sequence[str], subpopulations: Sequence[str], outliers: bool
    ) -> MembershipTable:
        return membership.membership_table(self._design, components, subpopulations, outliers)

    def _fit_alone(self, selection: SelectedRows) -> tuple[FittedMixture, list[Notice], Arrays]:
        fit, attempts = self._source.study_of(selection).solve(self.seed)
        fitted, warnings = report(fit, attempts)
        shares, summed = membership.memberships(fit, slice(None))
        arrays = {"rows": fit.sample.selection.rows.to_numpy(), "shares": shares}
        return fitted, warnings, arrays | ({"summed": summed} if fit.grouping.merged else {})


KIND = MixtureJob
