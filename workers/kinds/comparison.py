"""Compares fits of the same rows, in rounds of bootstrap draws."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import cached_property
from typing import Any

from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.schemas.fit_hypotheses import ComparisonRequest
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Kind, Output, Reference, Round
from heterocell.workers.fits.kind import draw_tasks, source_of
from heterocell.workers.fits.source import ComparisonPlan
from heterocell.workers.titles import fit_titles


class ComparisonJob(Kind[ComparisonRequest]):
    """A comparison of fits of one type. A round's state holds the draws and evidence so far."""

    def references(self) -> Iterator[Reference]:
        for place, fit in enumerate(self.request.fits):
            yield Reference(f"fits.{place}", "job", fit)

    def declare(self) -> dict[str, list[Column]]:
        if len(set(self.request.fits)) < len(self.request.fits):
            raise InvalidInputError("fits: a fit is listed twice. List each once.")
        self._comparison.check()
        return {}

    @cached_property
    def _comparison(self) -> ComparisonPlan:
        jobs = self.request.fits
        sources = [source_of(r.id, r.field, self.inputs, self.cancelled) for r in self.references()]
        for job, source in zip(jobs, sources, strict=True):
            if type(source) is not type(sources[0]):
                raise InvalidInputError(
                    f"fits: {jobs[0]} and {job} are different types of fit, so their likelihoods "
                    "cannot be compared. Compare calibrations, or mixtures of the same columns."
                )
        return sources[0].comparison(self.request, sources, self.seed)

    def plan(self) -> Round | Finished:
        observed = self._comparison.bootstrapped()
        tests = [{"pair": pair, "observed": each, "drawn": []} for pair, each in observed.items()]
        places = range(len(self.request.fits) if self.request.bayes_factors else 0)
        return self._next({"tests": tests, "evidence": []}, [{"evidence": k} for k in places])

    def _next(self, state: dict[str, Any], tasks: list[dict[str, Any]]) -> Round | Finished:
        """Return a round of these tasks and of the draws still needed, or else the result."""
        bootstraps, drawn = {}, 0
        for place, test in enumerate(state["tests"]):
            bootstrap = Bootstrap(test["observed"], test["drawn"], self.request.draws)
            bootstraps[tuple(test["pair"])] = bootstrap
            draws = bootstrap.next_draws()
            tasks += [{"test": place, "draws": part} for part in draw_tasks(draws)]
            drawn = max(drawn, draws.stop)
        if tasks:
            return Round(tasks, state, progress=drawn / self.request.draws or 1.0)
        result = self._comparison.result(bootstraps, state["evidence"])
        titles = fit_titles(self.inputs, self.request.fits)
        for model, title in zip(result.models, titles, strict=True):
            model.name = title
        return Finished(result)

    def run(self, task: dict[str, Any], current: Round) -> Output:
        if "evidence" in task:
            return Output(self._comparison.evidence(task["evidence"]))
        pair = tuple(current.state["tests"][task["test"]]["pair"])
        return Output(self._comparison.drawn_statistics(pair, range(*task["draws"])))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        state = deepcopy(current.state)
        for task, output in zip(current.tasks, outputs, strict=True):
            if "evidence" in task:
                state["evidence"].append(output.value)
            else:
                state["tests"][task["test"]]["drawn"] += output.value
        return self._next(state, [])


KIND = ComparisonJob
