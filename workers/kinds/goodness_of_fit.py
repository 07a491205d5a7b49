"""Tests a fit by parametric bootstrap, some draws in each chunk."""

from collections.abc import Iterable

import numpy as np

from heterocell.engine.mixtures.analyses.goodness import (
    combined,
    distances,
    drawn_distances,
    lack_of_fit,
)
from heterocell.engine.mixtures.analyses.resampling import (
    bootstrap_chunks,
    check_bootstrap,
    p_value,
)
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_hypotheses import GoodnessRequest, GoodnessResult, Misfit
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Output, Round
from heterocell.workers.fits import FitKind, shared_out


class GoodnessOfFitJob(FitKind[GoodnessRequest]):
    def declare(self) -> dict[str, list[Column]]:
        if fitted := self.fitted:
            check_bootstrap(fitted.n_observations, self.request.draws)
        return {}

    def plan(self) -> Round:
        self.declare()
        chunks = bootstrap_chunks(self.fit.sample.n_cells, self.request.draws)
        return Round(list(shared_out(self.request.draws, chunks)))

    def run(self, task: tuple[int, int], current: Round) -> Output:
        return Output(arrays={"distances": drawn_distances(self.fit, self.seed, range(*task))})

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        drawn = np.vstack([output.arrays["distances"] for output in outputs])
        own = distances(self.fit, self.fit.sample.cells)
        rows = zip(self.fit.model.groups.conditions, own, p_value(own, drawn), strict=True)
        result = GoodnessResult(
            statistic=own.sum(),
            p_value=float(p_value(own.sum(), drawn.sum(axis=1))),
            conditions={label: Misfit(statistic=s, p_value=p) for label, s, p in rows},
            seed=self.seed,
            warnings=[],
        )
        if (between := lack_of_fit(self.fit)) and between.p_value is not None:
            result.between_conditions_p_value = between.p_value
            result.p_value = combined(result.p_value, between.p_value)
        elif between:
            message = (
                "Only the shape within each replicate was tested. To test the formulas and shared "
                "fields as well, measure each condition in two or more replicates."
            )
            result.warnings.append(Notice(code="too_few_replicates", message=message))
        return Finished(result)


KIND = GoodnessOfFitJob
