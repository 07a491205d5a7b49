"""Reads the states inside a step, from the polynomial that the step method has fitted."""

from heterocell.engine.arrays import Ints
from heterocell.engine.native.lanes import Lanes
from heterocell.engine.native.machine import inner
from heterocell.engine.solvers.workspace import Code, Space


@inner
def dense_value(space: Space, i: int, x: Lanes) -> Lanes:
    """Return state i at the fraction x of the step.

    It is the chord from `state` to `ahead`, plus x (1 - x) (d1 + d2 x + d3 x^2).
    """
    quadratic = space.dense[3 * i] + x * (space.dense[3 * i + 1] + x * space.dense[3 * i + 2])
    return space.state[i] + x * (space.ahead[i] - space.state[i] + (1 - x) * quadratic)


@inner
def interpolate(code: Code, space: Space, states: Ints, x: Lanes, h: Lanes) -> None:
    """Put the time and the listed states at the fraction x of the step into `trial`."""
    for index in range(len(states)):
        i = states[index]
        space.trial[i] = space.state[i] if code.jumps else dense_value(space, i, x)
    space.trial[code.n] = space.state[code.n] + x * h
