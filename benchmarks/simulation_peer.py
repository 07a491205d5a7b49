"""Tight libRoadRunner loops, one process on each core. Loading the model is not timed."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context

import numpy as np
import roadrunner
from numpy.typing import NDArray

from harness import CORES, Comparison

Floats = NDArray[np.float64]
_BATCH = 250
_LOOSEST_RTOL, _TIGHTEST_RTOL = 1e-3, 5e-9


@dataclass
class Loop:
    """A row of cells holds the `parameters`, then the values of the `species`."""

    sbml: str
    parameters: list[str]
    species: list[str]
    recorded: list[str]
    t_end: float
    points: int = 2
    # These two are libRoadRunner's defaults.
    rtol: float = 1e-6
    atol: float = 1e-12
    stochastic: bool = False
    # Needed where events change values that a row does not give.
    reset: bool = False

    def matching(
        self, ours: float, error: float, error_of: Callable[["Loop"], float]
    ) -> tuple["Loop", float]:
        """The loop at the loosest rtol whose error is no larger than ours, and that error.

        `error` is this loop's. If no rtol is as exact as we are, it returns the tightest.
        """
        loop = self
        while error <= ours and 2 * loop.rtol <= _LOOSEST_RTOL:
            looser = replace(loop, rtol=2 * loop.rtol)
            if (its_error := error_of(looser)) > ours:
                break
            loop, error = looser, its_error
        while error > ours and loop.rtol / 2 >= _TIGHTEST_RTOL:
            loop = replace(loop, rtol=loop.rtol / 2)
            error = error_of(loop)
        return loop, error

    def on_all_cores(self, cells: Floats) -> tuple[float, Floats]:
        """The seconds, as if the cores had shared the cells evenly; and the values by cell."""
        with ProcessPoolExecutor(CORES, mp_context=get_context("spawn")) as pool:
            seconds, values = zip(*pool.map(self.run, np.array_split(cells, CORES)), strict=True)
        return float(np.mean(seconds)), np.concatenate(values)

    def run(self, cells: Floats) -> tuple[float, Floats]:
        """Delayed events slow the loop as it goes on, so each batch loads the model anew."""
        batches = np.array_split(cells, len(cells) // _BATCH + 1)
        seconds, values = zip(*map(self._run_batch, batches), strict=True)
        return sum(seconds), np.concatenate(values)

    def _run_batch(self, cells: Floats) -> tuple[float, Floats]:
        roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
        runner = roadrunner.RoadRunner(self.sbml)
        runner.timeCourseSelections = self.recorded
        if self.stochastic:
            runner.setIntegrator("gillespie")
            runner.integrator.variable_step_size = False
        else:
            runner.integrator.relative_tolerance = self.rtol
            runner.integrator.absolute_tolerance = self.atol
            runner.integrator.maximum_num_steps = 10**7
        model, count = runner.model, len(self.parameters)
        parameters = _places(self.parameters, model.getGlobalParameterIds())
        species = _places(
            [name.strip("[]") for name in self.species], model.getFloatingSpeciesIds()
        )
        volumes = np.array([_volume(runner, name) for name in self.species])
        values = np.full((len(cells), self.points, len(self.recorded)), np.nan)
        began = time.perf_counter()
        for number, cell in enumerate(cells):
            if self.reset:
                runner.resetAll()
            if count:
                model.setGlobalParameterValues(parameters, cell[:count])
            model.setFloatingSpeciesAmounts(species, cell[count:] * volumes)
            # CVODE gives up on a rare cell.
            with suppress(RuntimeError):
                values[number] = runner.simulate(0, self.t_end, self.points)
        return time.perf_counter() - began, values


def at_both_settings(
    job: Comparison,
    ours: float,
    loop: Loop,
    error_of: Callable[[Loop], float],
    seconds_of: Callable[[Loop], float],
) -> list[Comparison]:
    """Return a job beside the peer at its defaults, and beside the peer with an error like `ours`.

    The job's target is held against the faster of the two.
    """
    error = error_of(loop)
    settings = {
        "the peer's defaults": (loop, error),
        "equal accuracy": loop.matching(ours, error, error_of),
    }
    both = [
        replace(
            job,
            name=f"{job.name}; at {setting}",
            peer_name=f"{job.peer_name} at rtol {each.rtol:.2g}",
            peer=seconds_of(each),
            target=None,
            accuracy=f"99% of errors under {ours:.1e}, against {theirs:.1e}{job.accuracy}",
        )
        for setting, (each, theirs) in settings.items()
    ]
    min(both, key=lambda each: each.peer).target = job.target
    return both


def _places(names: list[str], among: list[str]) -> NDArray[np.int32]:
    return np.array([among.index(name) for name in names], dtype=np.int32)


def _volume(runner: roadrunner.RoadRunner, selection: str) -> float:
    """The amount that one unit of the selection stands for."""
    runner[selection] = 1.0
    return float(runner[selection.strip("[]")])
