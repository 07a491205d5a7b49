"""Integrates many cells at once, each with its own step size."""

import math

from heterocell.engine.native.lanes import Lanes, Mask, lane_bits, larger, smaller, spread, where
from heterocell.engine.native.machine import compiled, inner
from heterocell.engine.native.references import by_reference
from heterocell.engine.solvers import saturation, tracking
from heterocell.engine.solvers.events import INSTANT, Events
from heterocell.engine.solvers.lane_queue import FAINT, attend
from heterocell.engine.solvers.recording import record_samples
from heterocell.engine.solvers.rosenbrock import attempt, dense_value, feeds_itself, step_factor
from heterocell.engine.solvers.workspace import (
    CELL,
    CUT,
    DOUBT,
    DUE,
    GROWTH,
    LANDMARK,
    LAST_IDEAL,
    SAMPLE_TIME,
    STATUS,
    STEP,
    STEPS,
    Batch,
    Code,
    LoopSettings,
    Space,
    Status,
)

_MAX_GROWTH = 6.0
_SHORTEST_JUMP = 1e-14


@compiled
def integrate(
    code: Code, space: Space, settings: LoopSettings, events: Events, batch: Batch
) -> None:
    code, space, settings = by_reference(code), by_reference(space), by_reference(settings)
    events, batch = by_reference(events), by_reference(batch)
    space.lanes[CELL] = spread(-1.0)
    stopped = next_cell = 0
    while not batch.cancelled[0]:
        next_cell = attend(code, space, settings, events, batch, stopped, next_cell)
        active = space.lanes[CELL] >= 0
        if not lane_bits(active):
            return
        stopped = _advance(code, space, settings, batch, active)


@inner
def _advance(code: Code, space: Space, settings: LoopSettings, batch: Batch, active: Mask) -> int:
    """Try a step in each lane. Returns the lanes that came to a switch, an event or the end."""
    lanes, time = space.lanes, space.state[code.n]
    limit = smaller(smaller(lanes[DUE], lanes[LANDMARK]), settings.t_end)
    wanted = smaller(lanes[STEP], settings.max_step)
    arrives = time + 1.05 * wanted >= limit
    h = where(arrives, limit - time, wanted)
    tracked = code.n_crossings + code.n_peaks + code.n_guards + code.n_landmarks > 0
    sampled = active & (lanes[SAMPLE_TIME] < (time + h) * (1 - INSTANT / 2))
    error = attempt(code, space, settings, h, active if tracked else sampled)
    if code.n_denominators:
        # The shortest steps may pass, since the ratio may be one that no rate uses just now.
        jumped = saturation.is_jumped(code, space) & (h > _SHORTEST_JUMP * settings.t_end)
        error = where(jumped, larger(error, 100.0), error)
    if tracked:
        error = larger(error, tracking.fit_curves(code, space, settings, batch, h))
    good = active & (error <= 1)
    _choose_next_step(space, time, h, error, arrives)
    if code.n_landmarks:
        good = good & ~tracking.passes_landmark(code, space, settings, good, h)
    lanes[CUT] = spread(1.0)
    switched = good & ~good
    if code.n_guards:
        switched = tracking.cut_at_guards(code, space, settings, good, h)
    if tracked:
        tracking.record_extremes(code, space, settings, batch, good, h)
    stop = where(arrives & (lanes[CUT] >= 1), limit, time + lanes[CUT] * h)
    instant = INSTANT * (time + h)
    record_samples(code, space, batch, good, h, stop - instant)
    stopped = switched | good & arrives
    # A sample at the instant of a switch decides between "after" and "from" by its exact time.
    snapped = where(stopped & (lanes[SAMPLE_TIME] <= stop + instant), lanes[SAMPLE_TIME], stop)
    lanes[LANDMARK] = where(good & (stop + instant >= lanes[LANDMARK]), math.inf, lanes[LANDMARK])
    _move(code, space, settings, good, switched)
    space.state[code.n] = where(good, snapped, time)
    return int(lane_bits(stopped))


@inner
def _choose_next_step(space: Space, time: Lanes, h: Lanes, error: Lanes, arrives: Mask) -> None:
    lanes, passed = space.lanes, error <= 1
    ideal = h * step_factor(error)
    # Gustafsson's prediction: where the ideal step has been shrinking, it will go on.
    trend = where(passed & (lanes[LAST_IDEAL] > ideal), larger(ideal / lanes[LAST_IDEAL], 0.5), 1.0)
    lanes[LAST_IDEAL] = where(passed, smaller(ideal, 2 * h), lanes[LAST_IDEAL])
    step = smaller(ideal * trend, h * lanes[GROWTH])
    # A step that was shortened to arrive says nothing against the longer one.
    lanes[STEP] = where(passed & arrives, larger(step, lanes[STEP]), step)
    lanes[GROWTH] = where(passed, _MAX_GROWTH, 1.0)
    lanes[STEPS] += 1
    stuck = ~passed & ~(step > 2e-16 * time + 1e-200)
    lanes[STATUS] = where(stuck, Status.NOT_FINITE.value, lanes[STATUS])


@inner
def _move(code: Code, space: Space, settings: LoopSettings, good: Mask, switched: Mask) -> None:
    any_cut, doubtful = lane_bits(switched) != 0, good & ~good
    for i in range(code.n):
        value = space.ahead[i]
        if any_cut:
            value = where(switched, dense_value(space, i, space.lanes[CUT]), value)
        # Growth from far below the peak magnifies what the tolerances let pass on the way down.
        size = abs(space.state[i])
        sunk = (size < FAINT * settings.depth * space.peaks[i]) & (size > 0)
        doubtful = doubtful | sunk & feeds_itself(code, space, i)
        space.state[i] = where(good, value, space.state[i])
        size = abs(space.state[i])
        space.peaks[i] = peak = larger(space.peaks[i], size)
        if not settings.atol:
            floor = space.floors[i]
            space.levels[i] = where(peak > floor, settings.depth * peak, floor)
        error = where(good, space.errors[i], 0.0)
        space.worst_errors[i] = larger(space.worst_errors[i], error)
    space.lanes[DOUBT] = where(doubtful, 1.0, space.lanes[DOUBT])
