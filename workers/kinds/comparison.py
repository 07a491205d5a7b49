"""Compares fits of the same rows. Chunks are bootstrap draws, and each fit's evidence."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from heterocell.engine.mixtures.analyses.common_cells import on_common_cells, same_rows
from heterocell.engine.mixtures.analyses.criteria import FitComparison
from heterocell.engine.mixtures.analyses.resampling import bootstrap_chunks, check_bootstrap
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.schemas.fit_hypotheses import (
    ComparisonRequest,
)
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Kind, Output, Reference, Round
from heterocell.workers.fits import CHECKED_ROWS, Source, shared_out, source_of


class ComparisonJob(Kind[ComparisonRequest]):
    """A comparison of fits, which are first brought to the same cells."""

    def references(self) -> Iterator[Reference]:
        for place, fit in enumerate(self.request.fits):
            yield Reference(f"fits.{place}", "job", fit)

    def declare(self) -> dict[str, list[Column]]:
        jobs, sources = self.request.fits, self._sources
        if len(set(jobs)) < len(jobs):
            raise InvalidInputError("fits: a fit is listed twice. List each once.")
        laws = [(c.family, c.side) if (c := s.request.censoring) else None for s in sources]
        for job, law in zip(jobs, laws, strict=True):
            if law != laws[0]:
                raise InvalidInputError(
                    f"fits: {jobs[0]} and {job} model the censoring differently, so their "
                    "likelihoods cannot be compared. Give both the same censoring."
                )
        named = {source.spec.replicate for source in sources if source.spec.replicate}
        if len(named) > 1:
            raise InvalidInputError(
                f"fits: they take replicates from different columns, {quoted(sorted(named))}. "
                "Give all the same replicate."
            )
        sizes = [self.inputs.n_rows(source.request.dataset) for source in sources]
        if all(rows is not None and rows <= CHECKED_ROWS for rows in sizes):
            self._check_rows()
            ended = all(isinstance(self.inputs.result(job), MixtureResult) for job in jobs)
            if ended and self.request.bayes_factors:
                self._check_priors()
        return {}

    def _check_rows(self) -> None:
        jobs, samples = self.request.fits, [source.study.sample for source in self._sources]
        for job, sample in zip(jobs[1:], samples[1:], strict=True):
            if not same_rows(samples[0], sample):
                raise InvalidInputError(
                    f"fits: {jobs[0]} and {job} are of different rows, or read them differently, "
                    "so they cannot be compared. Give both the same dataset, where and observe."
                )

    def _check_priors(self) -> None:
        for job, fit in zip(self.request.fits, self._fits, strict=True):
            if names := fit.without_priors():
                raise InvalidInputError(
                    f"bayes_factors: they depend on the priors, and {job} states none for "
                    f"{quoted(names)}. Declare these in parameters, with a prior or min and max."
                )

    @cached_property
    def _sources(self) -> list[Source]:
        return [source_of(r.id, r.field, self.inputs, self.cancelled) for r in self.references()]

    @cached_property
    def _fits(self) -> list[MixtureFit]:
        # The rows are the same, so replicates that one fit names hold for all.
        column = next(filter(None, (source.spec.replicate for source in self._sources)), None)
        fits = []
        for source, job in zip(self._sources, self.request.fits, strict=True):
            if source.spec.replicate != column:
                request = source.request.model_copy(update={"replicate": column})
                source = Source(request, self.inputs, self.cancelled)
            fits.append(source.restored(job))
        return on_common_cells(fits, self.seed)

    @cached_property
    def _comparison(self) -> FitComparison:
        return FitComparison(self._fits, self.request.fits, self.seed)

    def plan(self) -> Round:
        self._check_rows()
        request, cells = self.request, self._fits[0].sample.n_cells
        tasks: list[dict[str, Any]] = []
        if request.bayes_factors:
            self._check_priors()
            tasks += [{"evidence": place} for place in range(len(request.fits))]
        tests = self._comparison.tested_pairs() if request.tests else []
        for pair in tests:
            if self._comparison.pair(*pair).needs_bootstrap():
                check_bootstrap(cells, request.draws, "Give tests as false.")
                parts = shared_out(request.draws, bootstrap_chunks(cells, request.draws))
                tasks += [{"pair": pair, "draws": part} for part in parts]
        return Round(tasks, tests)

    def run(self, task: dict[str, Any], current: Round) -> Output:
        if "evidence" in task:
            return Output(self._comparison.evidence(task["evidence"]))
        pair = self._comparison.pair(*task["pair"])
        return Output(pair.drawn_statistics([self.seed, *task["pair"]], range(*task["draws"])))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        evidence = []
        drawn: dict[tuple[int, int], list[float]] = {tuple(pair): [] for pair in current.state}
        for task, output in zip(current.tasks, outputs, strict=True):
            if "evidence" in task:
                evidence.append(output.value)
            else:
                drawn[tuple(task["pair"])] += output.value
        return Finished(self._comparison.result(drawn, evidence))


KIND = ComparisonJob
