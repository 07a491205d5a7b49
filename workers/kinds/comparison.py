"""Compares fits of the same rows. Chunks are bootstrap draws, and each fit's evidence."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from heterocell.engine.mixtures.analyses.common_cells import on_common_cells, same_rows
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.criteria import Correction, corrections, next_smaller
from heterocell.engine.mixtures.analyses.density import unstated
from heterocell.engine.mixtures.analyses.resampling import bootstrap_chunks, check_bootstrap
from heterocell.engine.mixtures.fitting.fit import MixtureFit, score
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_hypotheses import (
    Compared,
    ComparisonRequest,
    ComparisonResult,
    RatioTest,
)
from heterocell.schemas.mixture_results import MixtureResult, Score
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Kind, Output, Reference, Round
from heterocell.workers.fits import CHECKED_ROWS, Source, shared_out, source_of

_EVIDENCE_ESS = 1000


class ComparisonJob(Kind[ComparisonRequest]):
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
            if names := unstated(fit):
                raise InvalidInputError(
                    f"bayes_factors: they depend on the priors, and {job} states none for "
                    f"{quoted(names)}. Declare these in parameters, with a prior or min and max."
                )

    @cached_property
    def _sources(self) -> list[Source]:
        return [
            source_of(each.id, each.field, self.inputs, self.cancelled)
            for each in self.references()
        ]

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
    def _scores(self) -> list[Score]:
        return [score(fit.model, fit.optimum) for fit in self._fits]

    def _pair(self, smaller: int, larger: int) -> Pair:
        return Pair(self._fits[smaller], self._fits[larger])

    def plan(self) -> Round:
        self._check_rows()
        request, scores, cells = self.request, self._scores, self._fits[0].sample.n_cells
        tasks: list[dict[str, Any]] = []
        if request.bayes_factors:
            self._check_priors()
            tasks += [{"evidence": place} for place in range(len(scores))]
        tests = []
        for larger in range(len(scores) if request.tests else 0):
            if (smaller := next_smaller(scores, larger)) is None:
                continue
            tests.append((smaller, larger))
            if self._pair(smaller, larger).method == "bootstrap":
                check_bootstrap(cells, request.draws, "Give tests as false.")
                parts = shared_out(request.draws, bootstrap_chunks(cells, request.draws))
                tasks += [{"pair": (smaller, larger), "draws": part} for part in parts]
        return Round(tasks, tests)

    def run(self, task: dict[str, Any], current: Round) -> Output:
        if "pair" in task:
            pair = self._pair(*task["pair"])
            return Output(pair.drawn_statistics([self.seed, *task["pair"]], range(*task["draws"])))
        fit = self._fits[task["evidence"]]
        if not fit.model.size:
            return Output((fit.optimum.value, True))
        # Here, since its libraries take a second to load.
        from heterocell.engine.mixtures.analyses.posterior import PosteriorSampler

        summary = PosteriorSampler(fit, self.seed, _EVIDENCE_ESS, widen=False).whole()
        return Output((summary.log_evidence, not summary.falls_short(_EVIDENCE_ESS)))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        jobs, evidence = self.request.fits, []
        drawn: dict[int, list[float]] = {}
        for task, output in zip(current.tasks, outputs, strict=True):
            if "pair" in task:
                drawn.setdefault(task["pair"][1], []).extend(output.value)
            else:
                evidence.append(output.value)
        changes, unjudged = corrections(self._fits)
        tests = [
            self._test(smaller, larger, drawn.get(larger, [])) for smaller, larger in current.state
        ]
        untested = {jobs[k] for k in unjudged} | {t.larger for t in tests if t.p_value is None}
        flagged = {
            "too_few_replicates": (
                [job for job in jobs if job in untested],
                "What {} adds cannot be told from differences between replicates, so it has no "
                "p-value and gains nothing in the criteria. Each treatment needs two or more "
                "replicates, and a scale or offset needs replicates that span the treatments.",
            ),
            "collapsed_component": (
                [
                    job
                    for job, fit in zip(jobs, self._fits, strict=True)
                    if len(fit.optimum.collapsed)
                ],
                "A component of {} has collapsed, so its likelihood is too high.",
            ),
            "not_converged": (
                [job for job, (_, converged) in zip(jobs, evidence, strict=False) if not converged],
                "The chains of {} did not converge, so its evidence is in doubt.",
            ),
        }
        result = ComparisonResult(
            models=self._models([value for value, _ in evidence], changes),
            tests=tests,
            seed=self.seed,
            warnings=[
                Notice(code=code, message=message.format(quoted(names)))
                for code, (names, message) in flagged.items()
                if names
            ],
        )
        return Finished(result)

    def _models(self, evidence: list[float | None], changes: list[Correction]) -> list[Compared]:
        scores = [change.applied(each) for change, each in zip(changes, self._scores, strict=True)]
        columns = {}
        for name in ("aic", "bic"):
            values = np.array([getattr(each, name) for each in scores])
            columns[f"delta_{name}"] = values - values.min()
            columns[f"{name}_weight"] = special.softmax(-values / 2)
        if evidence and None not in evidence:
            values = np.array(evidence) - [change.bic / 2 for change in changes]
            columns["log_evidence"] = values
            columns["log_bayes_factor"] = values - values.max()
            columns["probability"] = special.softmax(values)
        return [
            Compared(fit=job, **dict(each), **{name: column[k] for name, column in columns.items()})
            for k, (job, each) in enumerate(zip(self.request.fits, scores, strict=True))
        ]

    def _test(self, smaller: int, larger: int, drawn: list[float]) -> RatioTest:
        pair = self._pair(smaller, larger)
        scaled = pair.is_scaled and not drawn
        return RatioTest(
            smaller=self.request.fits[smaller],
            larger=self.request.fits[larger],
            statistic=pair.statistic,
            df=pair.df,
            method="bootstrap" if drawn else "F" if scaled else "chi2",
            p_value=pair.p_value(drawn),
            design_effect=pair.scaled.design_effect if scaled and pair.scaled else None,
        )


KIND = ComparisonJob
