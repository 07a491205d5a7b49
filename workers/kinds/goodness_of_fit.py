"""Tests a fit by parametric bootstrap, some draws in each chunk."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.analyses.goodness import (
    BinnedDistances,
    CellDistances,
    bootstrap_of_distances,
    distances,
    drawn_distances,
    goodness_of_fit,
)
from heterocell.engine.mixtures.analyses.resampling import check_bootstrap
from heterocell.schemas.fit_hypotheses import GoodnessRequest
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Output, Round
from heterocell.workers.fits.kind import FitKind, draw_tasks

# A chunk draws about so many rows in all. A round has no more than so many chunks.
_CHUNK_ROWS, _MOST_CHUNKS = 200_000, 200


class GoodnessOfFitJob(FitKind[GoodnessRequest]):
    """A test of one fit. Each task is a range of bootstrap draws."""

    def declare(self) -> dict[str, list[Column]]:
        if fitted := self.fitted:
            remedy = "Ask for fewer draws, or read misfit in the result of the fit."
            check_bootstrap(fitted.n_observations, self.request.draws, remedy)
        return {}

    @cached_property
    def _drawn(self) -> CellDistances | BinnedDistances:
        return drawn_distances(self.fit)

    def plan(self) -> Round | Finished:
        self.declare()
        observed = distances(self.fit, self.fit.sample.cells)
        return self._next(observed, np.empty((0, len(observed))))

    def _next(self, observed: Floats, drawn: Floats) -> Round | Finished:
        """Return a round of the draws that are still needed, or else the result."""
        bootstrap = bootstrap_of_distances(observed, drawn, self.request.draws)
        if not (draws := bootstrap.next_draws()):
            return Finished(goodness_of_fit(self.fit, bootstrap, self.seed))
        chunks = min(len(draws) * self._drawn.rows // _CHUNK_ROWS, _MOST_CHUNKS)
        shared = {"observed": observed, "drawn": drawn}
        progress = draws.stop / self.request.draws
        return Round(list(draw_tasks(draws, chunks)), shared=shared, progress=progress)

    def run(self, task: tuple[int, int], current: Round) -> Output:
        return Output(arrays={"drawn": self._drawn(self.seed, range(*task))})

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        drawn = [current.shared["drawn"], *(output.arrays["drawn"] for output in outputs)]
        return self._next(current.shared["observed"], np.vstack(drawn))


KIND = GoodnessOfFitJob
