"""Dormand and Prince's explicit Runge-Kutta pair 5(4), for problems that are not stiff.

The pair is from Dormand and Prince (1980, J. Comput. Appl. Math. 6:19). Its dense output of order
4 is that of Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I, section II.6.
"""

from collections.abc import Sequence

import numpy as np

from heterocell.engine.formulas.expression import Expr
from heterocell.engine.native.lanes import Lanes, call, spread, where
from heterocell.engine.native.machine import inner
from heterocell.engine.native.references import by_address
from heterocell.engine.solvers.loops.dense_output import dense_value
from heterocell.engine.solvers.step import StepKernels, StepMethod, lower_triangle
from heterocell.engine.solvers.workspace import Code, Space

_STAGES = 7
# fmt: off
NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
# The last row holds the weights of the solution, so the last stage is the rate at the end.
A = lower_triangle([
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84]])
ERROR = np.array([-71 / 57600, 0, 71 / 16695, -71 / 1920, 17253 / 339200, -22 / 525, 1 / 40])
DENSE = np.array([
    -12715105075 / 11282082432, 0, 87487479700 / 32700410799, -10690763975 / 1880347072,
    701980252875 / 199316789632, -1453857185 / 822651844, 69997945 / 29380423])
# fmt: on

# At the same error estimate, the global error is about twice that of Rodas5P on exponential
# decay and growth. With this factor on the estimate, rtol means much the same for both.
_SAFETY = 2.0
# Growth by less than this share in a step is ignored, so that a short enough step always passes.
_GROWTH = 1e-4


@inner
def _increment(code: Code, space: Space, weights: np.ndarray, count: int, i: int) -> Lanes:
    """Return h times the weighted sum of the first `count` stages of state i."""
    total = spread(0.0)
    for stage in range(count):
        total += weights[stage] * space.stages[stage * code.n + i]
    return space.h[0] * total


@by_address
def _step(code: Code, space: Space) -> None:
    """Take a step. The last step's final rate is not reused: an event may have outdated it."""
    n, h, k = code.n, space.h[0], space.stages
    for stage in range(_STAGES):
        for i in range(n):
            space.ahead[i] = space.state[i] + _increment(code, space, A[stage], stage, i)
        space.ahead[n] = space.state[n] + NODES[stage] * h
        call(code.stage, space.ahead, space.constants, k + stage * n)
    for i in range(n):
        change = space.ahead[i] - space.state[i]
        quartic = _increment(code, space, DENSE, _STAGES, i)
        space.dense[3 * i] = h * k[i] - change
        space.dense[3 * i + 1] = 2 * change - h * (k[i] + k[(_STAGES - 1) * n + i]) + quartic
        space.dense[3 * i + 2] = -quartic
        space.trial[i] = dense_value(space, i, spread(0.25))
    space.trial[n] = space.state[n] + 0.25 * h
    call(code.stage, space.trial, space.constants, k + _STAGES * n)
    for i in range(n):
        # On a long step the embedded estimate can pass through 0, so the defect of the dense
        # output, a quarter of the way, is held to the tolerance too.
        d = space.dense + 3 * i
        derivative = space.ahead[i] - space.state[i] + (d[0] / 2 + d[1] * (5 / 16) + d[2] / 8)
        defect = h * k[_STAGES * n + i] - derivative
        space.errors[i] = _SAFETY * (abs(defect) + abs(_increment(code, space, ERROR, _STAGES, i)))
        # Without a Jacobian, any growth has to count as feedback.
        grows = (space.ahead[i] / space.state[i] > 1 + _GROWTH) & (abs(space.state[i]) > 0)
        space.feedback[i] = where(grows, 1.0, 0.0)


def _kernels(states: Sequence[Expr], rates: Sequence[Expr]) -> StepKernels:
    return StepKernels(stage=rates)


METHOD = StepMethod(_kernels, _step, n_stages=_STAGES + 1, error_order=5, stiff=False)
