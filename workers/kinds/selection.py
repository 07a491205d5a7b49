"""Backward selection. Each step is a round, whose chunks are candidates or bootstrap draws."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.engine.mixtures.analyses.resampling import check_bootstrap
from heterocell.engine.mixtures.analyses.selection import (
    Backward,
    SelectionPath,
    Step,
    check_removals,
    removals,
)
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.study import attempt_of
from heterocell.engine.mixtures.search.multistart import row_work
from heterocell.engine.multivariate.analyses.selection import MultivariateBackward
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.study import SearchOutcome
from heterocell.schemas.fit_hypotheses import SelectionRequest, SelectionResult
from heterocell.schemas.mixture_results import Starts
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Child, Finished, Output, Round, derived_id, shared_out
from heterocell.workers.fits.kind import MixtureFitKind, draw_tasks
from heterocell.workers.fits.mixture import Source, finished_fit
from heterocell.workers.fits.multivariate import MultivariateSource

# Densities in one pass over all of a chunk's candidates.
_CHUNK_WORK = 8000
_MOST_CHUNKS = 8


class SelectionJob(MixtureFitKind[SelectionRequest]):
    """A backward selection. A round's state is its `SelectionPath`."""

    def declare(self) -> dict[str, list[Column]]:
        request = self.request
        if request.criterion == "lrt" and request.alpha * (request.draws + 1) < 1:
            raise InvalidInputError(
                f"draws: too few for a p-value to get as low as alpha, which is {request.alpha:g}. "
                f"Give {math.ceil(1 / request.alpha) - 1:,} or more, or raise alpha."
            )
        if fitted := self.source.result(request.fit):
            check_removals(sum(len(each) for each in fitted.conditions.values() if len(each) > 1))
            if request.criterion == "lrt":
                check_bootstrap(fitted.n_observations, request.draws, "Use the criterion bic.")
        return {}

    @cached_property
    def _fit(self) -> MixtureFit | MultivariateFit:
        return self.source.restored(self.request.fit)

    @cached_property
    def _backward(self) -> Backward | MultivariateBackward:
        if isinstance(self._fit, MixtureFit):
            return Backward(self._fit, self.seed)
        return MultivariateBackward(self._fit, self.seed)

    def plan(self) -> Round | Finished:
        self.declare()
        return self._next(self._backward.start())

    def _next(self, path: SelectionPath) -> Round | Finished:
        """Return the round that tries each removal from the current step, if there is any."""
        pairs = removals(np.array(path.step.present))
        if not pairs:
            return self._finish(path)
        fit = self._fit
        work = row_work(fit.model) if isinstance(fit, MixtureFit) else len(fit.sample.cells)
        chunks = min(len(pairs) * work // _CHUNK_WORK, _MOST_CHUNKS) // 2 * 2
        tasks = [pairs[start:stop] for start, stop in shared_out(len(pairs), chunks)]
        left = len(pairs) / len(removals(self._fit.model.present))
        return Round(tasks, vars(path), progress=1 - 0.9 * left**2)

    def run(self, task: Any, current: Round) -> Output:
        path = _path(current)
        if path.on_trial is None:
            return Output(self._backward.without(path.step, task))
        return Output(self._backward.drawn_statistics(path, range(*task)))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        request = self.request
        path = _path(current)
        values = [each for output in outputs for each in output.value]
        if path.on_trial is None:
            goes_on = path.add([Step(*each) for each in values], request.criterion)
        else:
            path.drawn = path.drawn + values
        if path.on_trial is not None:
            observed = self._backward.trial(path).observed
            test = Bootstrap(observed, path.drawn, request.draws, request.alpha)
            if tasks := draw_tasks(test.next_draws()):
                return Round(list(tasks), vars(path), progress=current.progress)
            goes_on = path.decide(float(test.p_value()), request.alpha)
        return self._next(path) if goes_on else self._finish(path)

    def _finish(self, path: SelectionPath) -> Finished:
        fit = self._backward.winner(path.step)
        child = derived_id("job", self.job, "fit")
        seed, starts, source = (
            fit.spec.request.seed or 0,
            Starts(run=0, reached_best=0),
            self.source,
        )
        if isinstance(fit, MixtureFit):
            assert isinstance(source, Source)
            finished = finished_fit(child, fit, [attempt_of(fit.model, fit.optimum, starts)], seed)
            finished.tables["dataset"] = source.membership_table(fit)
        else:
            source = MultivariateSource(fit.spec.request, self.inputs, self.cancelled)
            finished = source.finished(child, SearchOutcome(fit, starts, []), seed)
            finished.tables["dataset"] = source.membership_table(fit)
        result = SelectionResult(
            ranking=[self._backward.tried(each) for each in path.ranking(self.request.criterion)],
            fit=child,
            seed=self.seed,
            warnings=finished.result.warnings,
        )
        return Finished(result, children=[Child(child, fit.spec.request, finished)])


def _path(current: Round) -> SelectionPath:
    tried = [Step(*each) for each in current.state["tried"]]
    return SelectionPath(**current.state | {"tried": tried})


KIND = SelectionJob
