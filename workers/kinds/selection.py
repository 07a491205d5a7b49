"""Backward selection. Each step is a round, whose chunks are candidates or bootstrap draws."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from heterocell.engine.mixtures.analyses.resampling import bootstrap_chunks, check_bootstrap
from heterocell.engine.mixtures.analyses.selection import Backward, Step, check_removals, removals
from heterocell.engine.mixtures.fitting.study import attempt_of
from heterocell.engine.mixtures.search.multistart import row_work
from heterocell.schemas.fit_hypotheses import SelectionRequest, SelectionResult
from heterocell.schemas.mixture_results import Starts
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Child, Finished, Output, Round, derived_id
from heterocell.workers.fits import FitKind, finished_fit, shared_out

# Densities in one pass over all of a chunk's candidates.
_CHUNK_WORK, _MOST_CHUNKS = 8000, 8


class SelectionJob(FitKind[SelectionRequest]):
    """The state holds the steps `tried`, and the places among them of the `current` one and of
    one `on_trial`."""

    def declare(self) -> dict[str, list[Column]]:
        request = self.request
        if request.criterion == "lrt" and request.alpha * (request.draws + 1) < 1:
            raise InvalidInputError("draws: too few for a p-value to reach alpha. Give more.")
        if fitted := self.fitted:
            check_removals(sum(len(each) for each in fitted.conditions.values() if len(each) > 1))
            if request.criterion == "lrt":
                check_bootstrap(fitted.n_observations, request.draws, "Use the criterion bic.")
        return {}

    @cached_property
    def _backward(self) -> Backward:
        return Backward(self.fit, self.seed)

    def plan(self) -> Round | Finished:
        self.declare()
        return self._from([self._backward.first()], 0)

    def _from(self, tried: list[Step], current: int) -> Round | Finished:
        pairs = removals(np.array(tried[current].present))
        if not pairs:
            return self._finish(tried, current)
        chunks = min(len(pairs) * row_work(self.fit.model) // _CHUNK_WORK, _MOST_CHUNKS) // 2 * 2
        tasks = [pairs[start:stop] for start, stop in shared_out(len(pairs), chunks)]
        left = len(pairs) / len(removals(self.fit.model.present))
        return Round(tasks, {"tried": tried, "current": current}, progress=1 - 0.9 * left**2)

    def run(self, task: Any, current: Round) -> Output:
        tried, on_trial = current.state["tried"], current.state.get("on_trial")
        step = Step(*tried[current.state["current"]])
        if on_trial is None:
            return Output(self._backward.without(step, task))
        return Output(self._backward.drawn_statistics(Step(*tried[on_trial]), step, range(*task)))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        values, criterion = (
            [each for output in outputs for each in output.value],
            self.request.criterion,
        )
        tried, held = [Step(*each) for each in current.state["tried"]], current.state["current"]
        if (trial := current.state.get("on_trial")) is not None:
            chance = self._backward.p_value(tried[trial], tried[held], values)
            tried[trial] = tried[trial]._replace(p_value=chance)
            return (
                self._from(tried, trial)
                if chance is None or chance > self.request.alpha
                else self._finish(tried, held)
            )
        places = range(len(tried), len(tried) + len(values))
        # Only the best candidate can be fitted from again, so the others' points are dropped.
        tried += [Step(*each) for each in values]
        best = min(places, key=lambda place: tried[place].rank(criterion), default=held)
        tried = [
            each if place in (best, held) else each._replace(x=[])
            for place, each in enumerate(tried)
        ]
        if criterion == "lrt" and best != held and tried[best].collapsed == tried[held].collapsed:
            chunks = bootstrap_chunks(self.fit.sample.n_cells, self.request.draws)
            state = {"tried": tried, "current": held, "on_trial": best}
            return Round(
                list(shared_out(self.request.draws, chunks)), state, progress=current.progress
            )
        better = tried[best].rank(criterion) < tried[held].rank(criterion)
        return self._from(tried, best) if better else self._finish(tried, held)

    def _finish(self, tried: list[Step], winner: int) -> Finished:
        step, backward = tried.pop(winner), self._backward
        ranking = [step, *sorted(tried, key=lambda each: each.rank(self.request.criterion))]
        fit = backward.winner(step)
        child = derived_id("job", self.job, "fit")
        attempts = [attempt_of(fit.model, fit.optimum, Starts(run=0, reached_best=0))]
        finished = finished_fit(child, fit, attempts, fit.spec.request.seed or 0)
        finished.tables["dataset"] = self.source.membership_table(fit)
        result = SelectionResult(
            ranking=[backward.tried(each) for each in ranking],
            fit=child,
            seed=self.seed,
            warnings=finished.result.warnings,
        )
        return Finished(result, children=[Child(child, fit.spec.request, finished)])


KIND = SelectionJob
