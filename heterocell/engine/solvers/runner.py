"""Runs a program on a matrix of cells."""

import math
from collections.abc import Sequence

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.solvers.integrator import integrate
from heterocell.engine.solvers.program import Program
from heterocell.engine.solvers.random_walk import walk
from heterocell.engine.solvers.workspace import Batch, LoopSettings, Status
from heterocell.schemas.simulation import SimulationRequest

MAX_STEPS = {"ode": 1e6, "cle": 1e8, "ssa": 1e10}
_DEPTH, _FAINTEST = 1e-6, 1e-3
# How much further down a doubtful cell's further runs follow its species.
_CLOSER_LOOKS = (1e-12, 1e-100)
# A species that rises from 0 late in the run can ask for steps finer than time can resolve.
_COARSER_LOOKS = (1e6, 1e12)
_MAX_RETRY_STEPS = 2e4
# A closer look may also take this many times the steps of the first.
_CLOSER_STEPS = 10
# Rounding alone moves a state by about this much of its peak.
_NOISE = 1e-15
# A rate that depends on time may hide a pulse, so no step is longer than this share of the run.
_LONGEST_TIMED_STEP = 0.02
# In units of t_end, and as shares of each of those.
_REST_HORIZONS = (1e3, 1e6, 1e9, 1e12)
_REST_SAMPLES = (0, 1e-12, 1e-9, 1e-6, 1e-3, 0.5, 1)
# The most that a state moves in the second half of such a run, as a share of its size.
_AT_REST, _NEARLY_AT_REST = 1e-10, 1e-5


def settings_for(request: SimulationRequest, program: Program) -> LoopSettings:
    longest = _LONGEST_TIMED_STEP * request.t_end if program.timed else math.inf
    return LoopSettings(
        t_end=request.t_end,
        rtol=request.rtol,
        atol=request.atol or 0.0,
        depth=0.0 if request.atol else max(_DEPTH, _NOISE / request.rtol),
        faintest=_FAINTEST,
        max_step=request.max_step or longest,
        max_steps=MAX_STEPS[program.method],
    )


class Runner:
    """`samples` lists what to record, each as a time and the number of a sampled value."""

    def __init__(
        self,
        program: Program,
        settings: LoopSettings,
        samples: Sequence[tuple[float, int]],
        cancelled: Ints,
    ) -> None:
        self._program, self._settings, self._cancelled = program, settings, cancelled
        times = np.array([time for time, _ in samples], dtype=float)
        self._order = np.argsort(times, kind="stable")
        self._times, first = np.unique(np.append(times[self._order], math.inf), return_index=True)
        self._first = first.astype(np.int64)
        self._rows = np.array([row for _, row in samples], dtype=np.int64)[self._order]

    def run(self, inputs: Floats, random: Ints) -> tuple[Floats, Ints]:
        """By cell: times of crossing, peaks, times of peaks and the samples; and a status."""
        results, statuses, doubts = self._once(self._settings, inputs, random)
        if self._program.method == "ode" and not self._settings.atol:
            doubtful = np.flatnonzero(doubts)
            steps = _MAX_RETRY_STEPS + _CLOSER_STEPS * float(doubts.max(initial=0))
            for closer in _CLOSER_LOOKS:
                settings = self._settings._replace(
                    depth=_DEPTH * closer, faintest=_FAINTEST * closer, max_steps=steps
                )
                again, outcomes, doubts = self._once(settings, inputs[doubtful], random[doubtful])
                # Where this fails, the small value was rounding noise, and the last run stands.
                good = outcomes == Status.OK
                results[doubtful[good]], statuses[doubtful[good]] = again[good], Status.OK
                doubtful = doubtful[good & (doubts > 0)]
            for coarser in _COARSER_LOOKS:
                stuck = np.flatnonzero(statuses == Status.NOT_FINITE)
                settings = self._settings._replace(
                    faintest=_FAINTEST * coarser, max_steps=_MAX_RETRY_STEPS
                )
                again, outcomes, doubts = self._once(settings, inputs[stuck], random[stuck])
                good = (outcomes == Status.OK) & (doubts == 0)
                results[stuck[good]], statuses[stuck[good]] = again[good], Status.OK
        sampled = results[:, results.shape[1] - len(self._order) :]
        sampled[:, self._order] = sampled.copy()
        return results, statuses

    def _once(
        self, settings: LoopSettings, inputs: Floats, random: Ints
    ) -> tuple[Floats, Ints, Ints]:
        program, code = self._program, self._program.code
        width = code.n_crossings + 2 * code.n_peaks + len(self._rows)
        batch = Batch(
            inputs=np.ascontiguousarray(inputs),
            random=random.copy(),
            times=self._times,
            first=self._first,
            rows=self._rows,
            windows=program.windows,
            first_edge=float(program.windows[program.windows > 0].min(initial=math.inf)),
            tracked_states=program.tracked_states,
            sampled_states=program.sampled_states,
            results=np.full((len(inputs), width), math.nan),
            statuses=np.zeros(len(inputs), dtype=np.int64),
            doubtful=np.zeros(len(inputs), dtype=np.int64),
            cancelled=self._cancelled,
        )
        if len(inputs):
            loop = integrate if program.method == "ode" else walk
            loop(code, program.new_space(), settings, program.new_events(), batch)
        return batch.results, batch.statuses, batch.doubtful


def rest(
    program: Program, settings: LoopSettings, inputs: Floats, random: Ints, cancelled: Ints
) -> tuple[Floats, Ints]:
    """The state that each cell settles to, by a program that samples all of its states."""
    n = len(program.states)
    states = np.full((len(inputs), n), math.nan)
    statuses = np.full(len(inputs), Status.NO_STEADY_STATE, dtype=np.int64)
    moving, least = np.arange(len(inputs)), np.full(len(inputs), _NEARLY_AT_REST)
    for horizon in np.multiply(_REST_HORIZONS, settings.t_end):
        long_run = settings._replace(t_end=horizon, max_step=math.inf, max_steps=_MAX_RETRY_STEPS)
        samples = [(share * horizon, i) for share in _REST_SAMPLES for i in range(n)]
        values, outcomes = Runner(program, long_run, samples, cancelled).run(
            inputs[moving], random[moving]
        )
        path = values.reshape(len(moving), len(_REST_SAMPLES), n)
        end, peaks = path[:, -1], abs(path).max(axis=1)
        scale = abs(end) + 1e-3 * peaks + 1e-12 * peaks.max(axis=1, initial=1e-280)[:, None]
        drift = (abs(end - path[:, -2]) / scale).max(axis=1, initial=0)
        # Over very long times rounding itself drifts, so the stillest run is the one to keep.
        better = (outcomes == Status.OK) & (drift < least[moving])
        cells = moving[better]
        states[cells], statuses[cells], least[cells] = end[better], Status.OK, drift[better]
        moving = moving[(outcomes == Status.OK) & (drift > _AT_REST)]
    return states, statuses
