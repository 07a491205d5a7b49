"""Measures a step's error against the tolerances, and chooses the size of the next step.

It follows Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8.
"""

import math

from heterocell.engine.native.lanes import Lanes, Mask, larger, root, smaller, spread, where
from heterocell.engine.native.machine import inner
from heterocell.engine.solvers import registers as reg
from heterocell.engine.solvers.workspace import Code, LoopSettings, Space, Status

# The bound of Hairer and Wanner's RODAS on the growth of a step.
_MAX_GROWTH = 6.0
# The error of a step that is not finite. It shrinks the next try as far as is allowed.
_HOPELESS = 1e10


@inner
def error_norm(code: Code, space: Space, settings: LoopSettings) -> Lanes:
    """Return the step's largest error as a multiple of its tolerance, so that up to 1 passes."""
    error = total = spread(0.0)
    for i in range(code.n):
        size = larger(abs(space.state[i]), abs(space.ahead[i]))
        # An error in a value that feeds its own growth grows with it, however small the value.
        level = where(space.feedback[i] > 0, 0.0, space.levels[i])
        error = larger(error, space.errors[i] / (size + level))
        total += abs(space.ahead[i]) + space.errors[i]
    return where(total < math.inf, error * (1 / settings.rtol), _HOPELESS)


@inner
def _step_factor(error: Lanes, order: int) -> Lanes:
    """Return 0.9 error^(-1/order), the exponent rounded to sixteenths so that square roots do."""
    sixteenths = (32 + order) // (2 * order)
    factor = larger(error, 1e-10)
    power = spread(1.0)
    for digit in range(4):
        factor = root(factor)
        if sixteenths & 8 >> digit:
            power *= factor
    return larger(0.9 / power, 0.1)


@inner
def choose_next_step(code: Code, space: Space, h: Lanes, error: Lanes, arrives: Mask) -> None:
    """Set each lane's next step size, and fail a cell whose step has shrunk to rounding."""
    lanes = space.lanes
    passed = error <= 1
    ideal = h * _step_factor(error, code.error_order)
    # Gustafsson (1994, ACM TOMS 20:496): where the ideal step has been shrinking, it will go on.
    last = lanes[reg.LAST_IDEAL]
    trend = where(passed & (last > ideal), larger(ideal / last, 0.5), 1.0)
    lanes[reg.LAST_IDEAL] = where(passed, smaller(ideal, 2 * h), last)
    step = smaller(ideal * trend, h * lanes[reg.GROWTH])
    # A step that was shortened to arrive says nothing against the longer one.
    lanes[reg.STEP] = where(passed & arrives, larger(step, lanes[reg.STEP]), step)
    lanes[reg.GROWTH] = where(passed, _MAX_GROWTH, 1.0)
    lanes[reg.STEPS] += 1
    stuck = ~passed & ~(step > 2e-16 * space.state[code.n] + 1e-200)
    lanes[reg.STATUS] = where(stuck, Status.NOT_FINITE.value, lanes[reg.STATUS])
