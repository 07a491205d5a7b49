"""Samples the posterior, one chain in each chunk."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import polars as pl

from heterocell.engine.mixtures.analyses.density import unstated
from heterocell.engine.mixtures.analyses.posterior import (
    CHAINS,
    GOOD_RHAT,
    PosteriorSampler,
    Summary,
    check_size,
)
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_uses import PosteriorRequest, PosteriorResult
from heterocell.schemas.problems import quoted
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Output, Round
from heterocell.workers.fits import FitKind

_COUNTERS = ("chain", "step", "walker")


class PosteriorJob(FitKind[PosteriorRequest]):
    def declare(self) -> dict[str, list[Column]]:
        if fitted := self.fitted:
            check_size(fitted.n_parameters)
        return {
            "dataset": _columns(fitted.parameters if fitted else self.source.request.parameters)
        }

    @cached_property
    def _sampling(self) -> PosteriorSampler:
        return PosteriorSampler(self.fit, self.seed, self.request.ess)

    def plan(self) -> Round:
        return Round(list(range(CHAINS)), shared=self._sampling.begin(), progress=0.3)

    def run(self, task: int, current: Round) -> Output:
        return Output(arrays=self._sampling.run_chain(current.shared, task))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        summary = self._sampling.advance(current.shared, [output.arrays for output in outputs])
        if not isinstance(summary, Summary):
            return Round(current.tasks, shared=summary, progress=(1 + current.progress) / 2)
        result = PosteriorResult(
            parameters=summary.parameters,
            log_evidence=summary.log_evidence,
            log_evidence_se=summary.log_evidence_se,
            dataset=self.dataset_id(),
            seed=self.seed,
            warnings=self._warnings(summary),
        )
        arrays = [*np.indices(next(iter(summary.draws.values())).shape), *summary.draws.values()]
        columns = _columns(summary.draws)
        table = pl.DataFrame({c.name: a.ravel() for c, a in zip(columns, arrays, strict=True)})
        return Finished(result, {"dataset": table}, columns={"dataset": columns})

    def _warnings(self, summary: Summary) -> list[Notice]:
        warnings = []
        if alone := self._sampling.unreplicated:
            message = (
                f"One replicate alone decides {quoted(alone)}, so it is left out. "
                "Measure two or more."
            )
            warnings.append(Notice(code="too_few_replicates", message=message))
        if short := summary.falls_short(self.request.ess):
            message = (
                f"For {quoted(short)}, R-hat is above {GOOD_RHAT} or the effective sample size "
                f"below {self.request.ess}. Priors or narrower bounds would help."
            )
            warnings.append(Notice(code="not_converged", message=message))
        if self._sampling.is_widened:
            message = (
                "The cells are not independent, so evidence has a meaning only between two fits. "
                "Run a comparison with bayes_factors."
            )
            warnings.append(Notice(code="no_evidence", message=message))
        elif names := unstated(self.fit):
            message = f"The evidence needs a prior, or min and max, in the fit for {quoted(names)}."
            warnings.append(Notice(code="no_evidence", message=message))
        return warnings


def _columns(parameters: Iterable[str]) -> list[Column]:
    names = list(parameters)
    counters = [name + "_number" * (name in names) for name in _COUNTERS]
    return [Column(name=name, type="integer", role="id") for name in counters] + [
        Column(name=name, type="number") for name in names
    ]


KIND = PosteriorJob
