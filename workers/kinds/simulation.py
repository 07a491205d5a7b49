"""Simulates a population, a range of rows in each chunk."""

import json
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.models.model_files import built_in_sbml
from heterocell.engine.populations.accuracy.pilot import SolverChoice
from heterocell.engine.populations.accuracy.report import CheckedRun, solving_report
from heterocell.engine.populations.design import Design
from heterocell.engine.populations.experiment import Experiment
from heterocell.engine.populations.sampling import CellSampler, fitted_distributions
from heterocell.engine.populations.summary import summarise
from heterocell.engine.tables.selection import RowFilter, SelectedRows
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.population import Fitted
from heterocell.schemas.problems import InvalidInputError, suggestion
from heterocell.schemas.readouts import Crossing
from heterocell.schemas.resources import Column
from heterocell.schemas.simulation import Method, SimulationRequest, SimulationResult
from heterocell.workers.contract import Arrays, Finished, Kind, Output, Reference, Round

if TYPE_CHECKING:
    from heterocell.workers.fits.population import CalibratedCells

# Cells that lie far apart in a table are read in spans of this many rows.
_ROWS_AT_ONCE = 1_000_000


class SimulationJob(Kind[SimulationRequest]):
    """One round, whose tasks are ranges of rows."""

    def references(self) -> Iterator[Reference]:
        yield Reference("model", "model", self.request.model)
        for field, dataset in self._datasets.items():
            yield Reference(field, "dataset", dataset)
        if self.request.population:
            yield Reference("population", "job", self.request.population)
        for field, spec in fitted_distributions(self.request).items():
            yield Reference(f"{field}.fit", "job", spec.fit)

    def declare(self) -> dict[str, list[Column]]:
        _ = self._fits
        if any(self.inputs.n_rows(dataset) is None for dataset in self._datasets.values()):
            self.design.check_size(self.request.cells, len(self.request.inline_conditions()) or 1)
            _ = self._sampler({}), self._filter
        else:
            _ = self._experiment
        return self.design.tables()

    def plan(self) -> Round:
        shared = self.shared()
        return Round(list(self.experiment(shared).chunks()), shared=shared)

    def run(self, task: tuple[int, int], current: Round) -> Output:
        given = self.given(np.arange(*self._experiment.cell_range(*task)))
        tables, checks = self.experiment(current.shared).run(*task, given, self.cancelled)
        return Output(checks, tables=tables)

    def shared(self, rows: int | None = None) -> Arrays:
        """Return what is worked out once for all chunks, and that `experiment` takes.

        `rows` is about how many will be run, if that is not the request's own number.
        """
        shared = {str(i): self._cdf_table(*fit) for i, fit in enumerate(self._fits.values())}
        experiment = self.experiment(shared)
        rows = rows or experiment.rows
        if solver := experiment.choose_solver(rows, self.given, self.cancelled):
            shared["solver"] = np.array([json.dumps(solver)])
        if steps := experiment.count_steps(rows, self.given, self.cancelled):
            shared["steps"] = np.array([steps])
        return shared

    def experiment(self, shared: Arrays) -> Experiment:
        """Return the experiment, ready to draw and run cells."""
        tables = {spec: shared[str(place)] for place, spec in enumerate(self._fits)}
        experiment = self._experiment_with(tables) if tables else self._experiment
        if "solver" in shared:
            experiment.solver = SolverChoice(*json.loads(shared["solver"][0]))
        if "steps" in shared:
            experiment.steps = float(shared["steps"][0])
        return experiment

    def given(self, cells: Ints) -> pl.DataFrame | None:
        """Return these cells' rows of `cells_from`, if the request has it."""
        if not (dataset := self.request.cells_from):
            return None
        rows = self._selection.rows[cells].to_numpy() if self._selection else cells
        wanted, places = np.unique(rows, return_inverse=True)
        spans = np.split(wanted, np.flatnonzero(np.diff(wanted // _ROWS_AT_ONCE)) + 1)
        read = partial(self.inputs.frame, dataset, None)
        parts: list[pl.DataFrame] = [read(int(s[0]), int(s[-1]) + 1)[s - s[0]] for s in spans]
        return pl.concat(parts)[places]

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        ids = {name: self.dataset_id(name) for name in self.design.tables()}
        checks: list[CheckedRun] = []
        sketches = []
        for output in outputs:
            checks += [CheckedRun(*each) for each in output.value]
            sketches.append(output.tables)
        bands = self._experiment.band_table(sketches)
        report, inexact = solving_report(self.request, checks)
        read = partial(self.inputs.frame, ids["dataset"])
        whole, conditions, warnings = summarise(self._experiment, read, self._selection)
        result = SimulationResult(
            **dict(whole),
            **dict(report),
            conditions=conditions,
            dataset=ids["dataset"],
            trajectories=ids.get("trajectories"),
            bands=ids.get("bands"),
            vary_all=self.design.vary_all,
            seed=self.seed,
            warnings=[*warnings, *inexact],
        )
        return Finished(result, {} if bands is None else {"bands": bands})

    @classmethod
    def warm_up(cls) -> None:
        simulate_one_cell(built_in_sbml("caspase"), "C3a")

    @cached_property
    def _datasets(self) -> dict[str, str]:
        named = {"cells_from": self.request.cells_from, "conditions": self.request.conditions}
        return {field: dataset for field, dataset in named.items() if isinstance(dataset, str)}

    @cached_property
    def design(self) -> Design:
        """The request, checked against its model and the columns of its datasets."""
        columns = {field: self.inputs.columns(each) for field, each in self._datasets.items()}
        cells, conditions = columns.get("cells_from", []), columns.get("conditions", [])
        sbml = self.inputs.sbml(self.request.model)
        if self._calibrated:
            return self._calibrated.design(sbml, cells, conditions)
        return Design(self.request, sbml, cells, conditions)

    @cached_property
    def _calibrated(self) -> "CalibratedCells | None":
        if not self.request.population:
            return None
        # Imported here, so that other simulations start without the code of calibrations.
        from heterocell.workers.fits.population import CalibratedCells

        return CalibratedCells(self.request, self.inputs, self.cancelled)

    def _sampler(self, fits: dict[Fitted, Floats]) -> CellSampler:
        design = self.design
        if self._calibrated:
            return self._calibrated.sampler(design, fits, self._given_columns)
        return CellSampler(design.request, design.network, fits)

    def _given_columns(self, names: list[str]) -> pl.DataFrame:
        frame = self.inputs.frame(self._datasets["cells_from"], names)
        return frame[self._selection.rows] if self._selection else frame

    @cached_property
    def _filter(self) -> RowFilter | None:
        dataset, where = self.request.cells_from, self.request.where
        return RowFilter(where, self.inputs.columns(dataset)) if dataset and where else None

    @cached_property
    def _selection(self) -> SelectedRows | None:
        if self._filter is None:
            return None
        dataset = self._datasets["cells_from"]
        any_column = self.inputs.columns(dataset)[0].name
        return self._filter.select(partial(self.inputs.frame, dataset), [any_column])

    @cached_property
    def _fits(self) -> dict[Fitted, tuple[str, MixtureRequest, MixtureResult, str]]:
        """The job, request, result and chosen condition of each fit to draw from that has ended."""
        fits = {}
        for field, spec in fitted_distributions(self.request).items():
            request, result = self.inputs.request(spec.fit), self.inputs.result(spec.fit)
            if not isinstance(request, MixtureRequest):
                raise InvalidInputError(
                    f"{field}.fit: {spec.fit} is a {request.kind} job. Give a mixture job."
                )
            if not isinstance(result, MixtureResult):
                continue
            conditions = list(result.conditions)
            chosen = spec.condition or (conditions[0] if len(conditions) == 1 else "")
            if chosen not in conditions:
                hint = suggestion(chosen, conditions)
                raise InvalidInputError(
                    f"{field}: give one of the fit's conditions as condition. {hint}"
                )
            fits[spec] = spec.fit, request, result, chosen
        return fits

    def _cdf_table(
        self, job: str, request: MixtureRequest, result: MixtureResult, condition: str
    ) -> Floats:
        """Tabulate the fitted distribution of all the cells that were measured in a condition."""
        # Imported here, so that other simulations start without the code of mixtures.
        from heterocell.engine.mixtures.fitting import marginal
        from heterocell.workers.fits.mixture import Source

        source = Source(request, self.inputs, self.cancelled)
        fits = source.reported(result, lambda: self.inputs.kept(job))
        return marginal.cdf_table(list(fits.parts(condition, as_measured=False).values()))

    @cached_property
    def _experiment(self) -> Experiment:
        """The experiment without the tables of fits, which only drawing cells needs."""
        return self._experiment_with({})

    def _experiment_with(self, fits: dict[Fitted, Floats]) -> Experiment:
        rows = {field: self.inputs.n_rows(each) or 0 for field, each in self._datasets.items()}
        for field in (field for field, count in rows.items() if not count):
            raise InvalidInputError(f"{field}: the dataset has no rows.")
        if self._selection:
            rows["cells_from"] = self._selection.counts.used
        cells = self.request.cells or rows["cells_from"]
        conditions = rows.get("conditions", len(self.request.inline_conditions()) or 1)
        self.design.check_size(cells, conditions)
        table = self.inputs.frame(self._datasets["conditions"]) if "conditions" in rows else None
        return Experiment(self.design, self._sampler(fits), cells, table)


def simulate_one_cell(sbml: str, symbol: str, method: Method = "ode") -> None:
    """Run a model briefly, so that the code which it needs is compiled or loaded."""
    readouts = {"reached": Crossing(type="time_to", of=symbol, threshold=5000)}
    request = SimulationRequest(model="any", cells=1, t_end=1, readouts={**readouts}, method=method)
    design = Design(request, sbml)
    experiment = Experiment(design, CellSampler(request, design.network, {}), 1, None)
    experiment.run(0, 1, None, np.zeros(1, dtype=np.int64))


KIND = SimulationJob
