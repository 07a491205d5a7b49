"""Calibrates a population. Chunks are first the starts of the search, then blocks of cells."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from heterocell.engine.calibration.fitting.cell_table import cell_columns, cell_table
from heterocell.engine.calibration.fitting.report import reported
from heterocell.engine.calibration.fitting.study import CalibrationStudy, Stage
from heterocell.engine.calibration.integrals.likelihood import MarginalLikelihood
from heterocell.engine.calibration.modelling.influence import refuse_idle_names, unused_columns
from heterocell.engine.calibration.uses.checks import checks_of
from heterocell.engine.calibration.uses.panels import packed_checks
from heterocell.engine.calibration.uses.replicas import Replicas
from heterocell.schemas.calibration import CalibrationRequest
from heterocell.schemas.calibration_results import CalibrationResult
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Kind, Output, Reference, Round
from heterocell.workers.fits.calibration import CalibrationSource


class CalibrationJob(Kind[CalibrationRequest]):
    """Each stage of a `CalibrationStudy` is a round."""

    def references(self) -> Iterator[Reference]:
        yield Reference("model", "model", self.request.model)
        for place, item in enumerate(self.request.data):
            yield Reference(f"data.{place}.dataset", "dataset", item.dataset)

    @cached_property
    def _source(self) -> CalibrationSource:
        return CalibrationSource(self.request, self.inputs, self.cancelled)

    @cached_property
    def _study(self) -> CalibrationStudy:
        return CalibrationStudy(MarginalLikelihood(self._source.cells, self.seed, self.cancelled))

    def declare(self) -> dict[str, list[Column]]:
        refuse_idle_names(self._source.spec)
        columns = cell_columns(self._source.spec)
        if self._source.is_small:
            # Building the study reads and checks the rows, and compiles nothing.
            assert self._study
        return {"dataset": columns}

    def plan(self) -> Round:
        return Round(*self._study.plan())

    def run(self, task: Any, current: Round) -> Output:
        return Output(*self._study.run(task, current.state, current.shared))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        yielded = [(output.value, output.arrays) for output in outputs]
        outcome = self._study.advance(current.state, current.shared, yielded)
        if isinstance(outcome, Stage):
            return Round(*outcome)
        result = CalibrationResult(**reported(outcome), dataset=self.dataset_id(), seed=self.seed)
        table, columns = cell_table(outcome, self._source.read)
        carried = [column.name for column in columns if column.role is None]
        result.warnings += unused_columns(self._source.cells, table.select(carried))
        replicas = Replicas(outcome.fit.population, self._source.cells, self.cancelled)
        checks, misfits = checks_of(replicas, table, self.seed)
        result.warnings += misfits
        kept = outcome.fit.kept() | packed_checks(checks)
        return Finished(result, {"dataset": table}, kept, columns={"dataset": columns})


KIND = CalibrationJob
