"""One step of Rodas5P (Steinebach 2023, BIT 63:27) in every lane, with its dense output."""

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.native.lanes import Lanes, Mask, call, lane_bits, larger, root, spread, where
from heterocell.engine.native.machine import inner
from heterocell.engine.solvers.workspace import Code, LoopSettings, Space

_STAGES = 8


def _lower_triangle(rows: list[list[float]]) -> Floats:
    return np.array([row + [0.0] * (_STAGES - len(row)) for row in [[], *rows]])


# fmt: off
_GAMMA = 0.21193756319429014
_NODES = np.array([
    0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1])
_TIME_WEIGHTS = np.array([
    _GAMMA, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734, 2.325825639765069, 0])
_A = _lower_triangle([
    [3.0],
    [2.849394379747939, 0.45842242204463923],
    [-6.954028509809101, 2.489845061869568, -10.358996098473584],
    [2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641],
    [-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
     0.030198172008377946]])
_C = _lower_triangle([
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

_FEEDBACK = 1e-4
_HOPELESS = 1e10


@inner
def _stage(code: Code, space: Space, h: Lanes, per_h: Lanes, stage: int) -> None:
    n, trial, k = code.n, space.trial, space.stages
    for i in range(n):
        value, memory = space.state[i], spread(0.0)
        for earlier in range(stage):
            value += _A[stage, earlier] * k[earlier * n + i]
            memory += _C[stage, earlier] * k[earlier * n + i]
        trial[i] = value
        trial[n + 2 + i] = memory * per_h
    trial[n] = space.state[n] + _NODES[stage] * h
    trial[n + 1] = _TIME_WEIGHTS[stage] * h
    call(code.stage, trial, space.constants, k + stage * n)


@inner
def _late_stage(code: Code, space: Space, per_h: Lanes, stage: int) -> None:
    """It sets out from the last stage's point plus its increment, at the same time."""
    n, trial, k = code.n, space.trial, space.stages
    for i in range(n):
        memory = spread(0.0)
        for earlier in range(stage):
            memory += _C[stage, earlier] * k[earlier * n + i]
        trial[i] += k[(stage - 1) * n + i]
        trial[n + 2 + i] = memory * per_h
    call(code.stage, trial, space.constants, k + stage * n)


@inner
def attempt(code: Code, space: Space, settings: LoopSettings, h: Lanes, inside: Mask) -> Lanes:
    """Fill `ahead` and, if a lane is to be read inside the step, `dense`. Errors up to 1 pass."""
    n, k, linear = code.n, space.stages, space.constants + code.linear_row
    per_h = 1 / h
    space.state[n + 1] = per_h * (1 / _GAMMA)
    call(code.factor, space.state, space.constants, linear)
    for stage in range(_STAGES - 2):
        _stage(code, space, h, per_h, stage)
    _late_stage(code, space, per_h, _STAGES - 2)
    _late_stage(code, space, per_h, _STAGES - 1)
    last = k + (_STAGES - 1) * n
    for i in range(n):
        space.ahead[i] = space.trial[i] + last[i]
    space.ahead[n] = space.trial[n]
    if lane_bits(inside):
        _fit_dense_output(code, space, h, per_h)
    defect = k + _STAGES * n
    error, everything = spread(0.0), spread(0.0)
    for i in range(n):
        size = larger(abs(space.state[i]), abs(space.ahead[i]))
        # An error in a value that feeds its own growth grows with it, however small the value.
        level = where(feeds_itself(code, space, i), 0.0, space.levels[i])
        space.errors[i] = larger(where(inside, abs(defect[i]), 0.0), abs(last[i]))
        error = larger(error, space.errors[i] / (size + level))
        everything += abs(space.ahead[i]) + space.errors[i]
    sound = (everything < np.inf) & (linear[0] > 0)
    return where(sound, error * (1 / settings.rtol), _HOPELESS)


@inner
def feeds_itself(code: Code, space: Space, i: int) -> Mask:
    """Positive feedback, direct or through other states, shows as a pivot below the shift."""
    ratio = space.constants[code.linear_row + 1 + i] * space.state[code.n + 1]
    return (ratio > 1 + _FEEDBACK) | (ratio < 0)


@inner
def _fit_dense_output(code: Code, space: Space, h: Lanes, per_h: Lanes) -> None:
    """A stiff step can end right and be wrong inside, so a ninth stage checks its middle."""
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
        space.trial[n + 2 + i] = -(change + 0.25 * (d2 + d3)) * per_h
    space.trial[n] = space.state[n] + 0.5 * h
    space.trial[n + 1] = spread(0.0)
    call(code.stage, space.trial, space.constants, k + _STAGES * n)


@inner
def dense_value(space: Space, i: int, x: Lanes) -> Lanes:
    """State i at the fraction x of the step."""
    bend = space.dense[3 * i] + x * (space.dense[3 * i + 1] + x * space.dense[3 * i + 2])
    return space.state[i] + x * (space.ahead[i] - space.state[i] + (1 - x) * bend)


@inner
def interpolate(code: Code, space: Space, states: Ints, x: Lanes, h: Lanes) -> None:
    """Put the time and the listed states at the fraction x of the step into `trial`."""
    for index in range(len(states)):
        i = states[index]
        space.trial[i] = space.state[i] if code.jumps else dense_value(space, i, x)
    space.trial[code.n] = space.state[code.n] + x * h


@inner
def step_factor(error: Lanes) -> Lanes:
    """0.9 error^(-3/16): near the order's 1/5, and made of square roots."""
    eighth = root(root(root(larger(error, 1e-10))))
    return larger(0.9 / (eighth * root(eighth)), 0.1)
