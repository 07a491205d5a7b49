"""Draws synthetic cells from a fit, a range of rows in each chunk."""

from collections.abc import Iterable
from functools import cached_property

from heterocell.engine.mixtures.analyses.synthesis import Synthesiser, rows_of, synthetic_columns
from heterocell.schemas.fit_uses import SynthesisRequest, SynthesisResult
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Output, Round
from heterocell.workers.fits import FitKind, shared_out

_ROWS_IN_CHUNK = 500_000


class SynthesisJob(FitKind[SynthesisRequest]):
    """A synthetic dataset from one fit. Each task is a range of its rows."""

    def declare(self) -> dict[str, list[Column]]:
        if fitted := self.fitted:
            rows_of(self.request.cells, len(fitted.conditions), fitted.n_observations)
        return {"dataset": synthetic_columns(self.source.spec)}

    @cached_property
    def _synthesiser(self) -> Synthesiser:
        return Synthesiser(self.fit, self.request.cells, self.seed)

    def plan(self) -> Round:
        rows = self._synthesiser.rows
        return Round(list(shared_out(rows, -(-rows // _ROWS_IN_CHUNK))))

    def run(self, task: tuple[int, int], current: Round) -> Output:
        return Output(tables={"dataset": self._synthesiser.table(*task)})

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        rows, dataset = self._synthesiser.rows, self.dataset_id()
        return Finished(SynthesisResult(cells=rows, dataset=dataset, seed=self.seed, warnings=[]))


KIND = SynthesisJob
