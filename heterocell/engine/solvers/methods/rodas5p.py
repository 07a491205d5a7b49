"""Rodas5P (Steinebach 2023, BIT 63:27): a Rosenbrock method of order 5, for stiff problems.

The stages are in the transformed form of Hairer and Wanner, Solving Ordinary Differential
Equations II, section IV.7. Each solves (shift - Jacobian) k = rates + coupling + weight * df/dt,
where shift = 1 / (gamma h), and the coupling sums up the earlier stages.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, ZERO, Expr, apply, select, symbol
from heterocell.engine.models.network import TIME
from heterocell.engine.native.lanes import Lanes, call, lane_bits, larger, spread, where
from heterocell.engine.native.machine import inner
from heterocell.engine.native.references import by_address
from heterocell.engine.solvers import linear
from heterocell.engine.solvers.step import StepKernels, StepMethod, lower_triangle
from heterocell.engine.solvers.workspace import Code, Space

_STAGES = 8
# fmt: off
_GAMMA = 0.21193756319429014
_NODES = np.array([
    0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1])
_TIME_WEIGHTS = np.array([
    _GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069, 0])
_A = lower_triangle([
    [3.0],
    [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946]])
_C = lower_triangle([
    [-14.155112264123755],
    [-17.97296035885952, -2.859693295451294],
    [147.12150275711716, -1.41221402718213, 71.68940251302358],
    [165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306],
    [24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
     -0.6610691825249471],
    [30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
     -19.097331116725623, -28.087943162872662],
    [37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
     -40.06618937091002, -54.66780262877968, -9.48861652309627]])
_DENSE = np.array([
    [25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
     0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493],
    [-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
     20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372],
    [11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
     -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722]])
# fmt: on

# The rows of the kernels' inputs, counted from that of the time.
_SHIFT, _TIME_WEIGHT, _COUPLING = range(1, 4)
# With fixed pivots, one that is this much below the shift would magnify rounding.
_SMALLEST_PIVOT = 1e-6
# Feedback that adds less than this share in a step is ignored.
_FEEDBACK = 1e-4


def _kernels(states: Sequence[Expr], rates: Sequence[Expr]) -> StepKernels:
    """Prepare whether the pivots are sound, the LU factors, and the rates' derivatives in time."""
    n = len(states)
    shift, time_weight, *coupling = inputs = [symbol(("step input", i)) for i in range(n + 2)]
    jacobian = linear.finite_jacobian(gradients(rates, [*states, TIME]))
    in_time = {i: row.pop(n) for i, row in enumerate(jacobian) if n in row}
    factors = linear.factorize(jacobian, shift)
    inverses = [factors.entries[i, i] for i in range(n)]
    largest = reduce(ex.maximum, map(abs, inverses), ZERO)
    # The determinant turns negative once a mode grows faster than the step can follow.
    sign = reduce(lambda so_far, each: select(each < 0, -so_far, so_far), inverses, ONE)
    sound = apply("and", largest * shift < 1 / _SMALLEST_PIVOT, sign > 0)
    prepare = [sound, *factors.entries.values(), *in_time.values()]
    prepared = [symbol(("prepared", row)) for row in range(len(prepare))]
    right_side = [rate + earlier for rate, earlier in zip(rates, coupling, strict=True)]
    for i, name in zip(in_time, prepared[1 + len(factors.entries) :], strict=True):
        right_side[i] += time_weight * name
    stage = linear.solve(factors, prepared[1 : 1 + len(factors.entries)], right_side)
    return StepKernels(stage, inputs, prepare, prepared)


@inner
def _stage(code: Code, space: Space, h: Lanes, per_h: Lanes, stage: int) -> None:
    n, trial, k = code.n, space.trial, space.stages
    for i in range(n):
        value, coupling = space.state[i], spread(0.0)
        for earlier in range(stage):
            value += _A[stage, earlier] * k[earlier * n + i]
            coupling += _C[stage, earlier] * k[earlier * n + i]
        trial[i] = value
        trial[n + _COUPLING + i] = coupling * per_h
    trial[n] = space.state[n] + _NODES[stage] * h
    trial[n + _TIME_WEIGHT] = _TIME_WEIGHTS[stage] * h
    call(code.stage, trial, space.constants, k + stage * n)


@inner
def _late_stage(code: Code, space: Space, per_h: Lanes, stage: int) -> None:
    """Compute a stage from the last one's point plus its increment, at the same time."""
    n, trial, k = code.n, space.trial, space.stages
    for i in range(n):
        coupling = spread(0.0)
        for earlier in range(stage):
            coupling += _C[stage, earlier] * k[earlier * n + i]
        trial[i] += k[(stage - 1) * n + i]
        trial[n + _COUPLING + i] = coupling * per_h
    call(code.stage, trial, space.constants, k + stage * n)


@by_address
def _step(code: Code, space: Space) -> None:
    n, h, k = code.n, space.h[0], space.stages
    prepared = space.constants + code.prepared_row
    per_h = 1 / h
    space.state[n + _SHIFT] = shift = per_h * (1 / _GAMMA)
    call(code.prepare, space.state, space.constants, prepared)
    for stage in range(_STAGES - 2):
        _stage(code, space, h, per_h, stage)
    _late_stage(code, space, per_h, _STAGES - 2)
    _late_stage(code, space, per_h, _STAGES - 1)
    last = k + (_STAGES - 1) * n
    for i in range(n):
        space.ahead[i] = space.trial[i] + last[i]
    space.ahead[n] = space.trial[n]
    needs_dense = space.needs_dense[0] > 0
    if lane_bits(needs_dense):
        _fit_dense_output(code, space, h, per_h)
    defect = k + _STAGES * n
    sound = prepared[0] > 0
    for i in range(n):
        error = larger(where(needs_dense, abs(defect[i]), 0.0), abs(last[i]))
        space.errors[i] = where(sound, error, np.inf)
        # Positive feedback, direct or through other states, shows as a pivot below the shift.
        ratio = prepared[1 + i] * shift
        space.feedback[i] = where((ratio > 1 + _FEEDBACK) | (ratio < 0), 1.0, 0.0)


@inner
def _fit_dense_output(code: Code, space: Space, h: Lanes, per_h: Lanes) -> None:
    """Fill `dense`, and put the defect at the middle of the step into a ninth stage.

    A stiff step can end right and yet be wrong inside.
    """
    n, k = code.n, space.stages
    for i in range(n):
        d1 = d2 = d3 = spread(0.0)
        for stage in range(_STAGES):
            d1 += _DENSE[0, stage] * k[stage * n + i]
            d2 += _DENSE[1, stage] * k[stage * n + i]
            d3 += _DENSE[2, stage] * k[stage * n + i]
        space.dense[3 * i], space.dense[3 * i + 1], space.dense[3 * i + 2] = d1, d2, d3
        change = space.ahead[i] - space.state[i]
        space.trial[i] = space.state[i] + 0.5 * change + 0.25 * (d1 + 0.5 * d2 + 0.25 * d3)
        space.trial[n + _COUPLING + i] = -(change + 0.25 * (d2 + d3)) * per_h
    space.trial[n] = space.state[n] + 0.5 * h
    space.trial[n + _TIME_WEIGHT] = spread(0.0)
    call(code.stage, space.trial, space.constants, k + _STAGES * n)


METHOD = StepMethod(_kernels, _step, n_stages=_STAGES + 1, error_order=5, stiff=True)
