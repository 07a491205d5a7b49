"""Newton's method within bounds, damped as Levenberg and Marquardt do, as one compiled loop.

The negative Hessian is kept in skyline form, so a step costs time in proportion to the number of
conditions.
"""

import math
from typing import NamedTuple

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.likelihood.evaluation import evaluate
from heterocell.engine.mixtures.likelihood.layout import Mode, Sums, Terms, Unknowns, Wiring
from heterocell.engine.native.lanes import Rows
from heterocell.engine.native.machine import compiled, inner

_LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e14
# For a parameter on the log or logit scale.
_LONGEST_STEP = 3.0
# A component with fewer cells than this is empty, and cannot collapse.
_EMPTY = 0.05
# A spread has collapsed if fewer cells than this lie outside its two heaviest rows.
_THIRD_VALUE = 0.5


class Work(NamedTuple):
    """The derivatives at the accepted point, and working memory for a step from it."""

    gradient: Floats
    curvature: Floats
    metric: Floats
    factor: Floats
    step: Floats
    held: Floats
    trial: Floats


class Maximisations(NamedTuple):
    """Maximisations to run: each start within each span of parameters and groups.

    `starts` has the shape (starts, parameters) and is overwritten with the optima. `values` has the
    shape (starts, spans), and `collapsed` that of `starts`.
    """

    starts: Floats
    spans: Ints
    targets: Floats
    values: Floats
    # Set to 1 for each spread that has collapsed.
    collapsed: Floats
    mode: int
    steps: int
    tolerance: float
    damping: float
    cancelled: Ints


@inner
def _solve(first: Ints, rows: Ints, work: Work, low: int, high: int, damping: float) -> bool:
    """Fill in the damped Newton step of the free parameters, by Cholesky factorisation.

    Return False if the damped matrix is not positive definite.
    """
    # The trial point is not yet needed, so its room holds the right-hand side.
    factor, step, held, right = work.factor, work.step, work.held, work.trial
    for i in range(low, high):
        right[i] = work.gradient[i]
        for j in range(max(low, first[i]), i):
            right[i] -= work.curvature[rows[i] + j] * step[j] * held[j]
            right[j] -= work.curvature[rows[i] + j] * step[i] * held[i]
    for i in range(low, high):
        begin, row = max(low, first[i]), rows[i]
        pivot = work.curvature[row + i] + damping * work.metric[i]
        for j in range(begin, i):
            entry = 0.0
            if not (held[i] or held[j]):
                entry = work.curvature[row + j]
                for k in range(max(begin, first[j]), j):
                    entry -= factor[row + k] * factor[rows[j] + k]
                entry *= factor[rows[j] + j]
            factor[row + j] = entry
            pivot -= entry * entry
            right[i] -= entry * right[j]
        if not (held[i] or pivot > 0):
            return False
        factor[row + i] = 0.0 if held[i] else 1 / math.sqrt(pivot)
        right[i] *= factor[row + i]
    for i in range(high - 1, low - 1, -1):
        if not held[i]:
            step[i] = right[i] * factor[rows[i] + i]
            for j in range(max(low, first[i]), i):
                right[j] -= factor[rows[i] + j] * step[i]
    return True


@inner
def _propose(
    unknowns: Unknowns, work: Work, x: Floats, low: int, high: int, damping: float
) -> float:
    """Fill in `work.trial` within the bounds, and return its predicted gain.

    The gain is negative if the step needs more damping.
    """
    lower, upper, step, held = unknowns.lower, unknowns.upper, work.step, work.held
    for i in range(low, high):
        at_bound = x[i] <= lower[i] if work.gradient[i] < 0 else x[i] >= upper[i]
        held[i], step[i] = 1.0 if at_bound or lower[i] == upper[i] else 0.0, 0.0
    for _ in range(4):
        if not _solve(unknowns.first, unknowns.row, work, low, high, damping):
            return -1.0
        stopped = False
        for i in range(low, high):
            if not (held[i] or lower[i] <= x[i] + step[i] <= upper[i]):
                step[i] = min(max(x[i] + step[i], lower[i]), upper[i]) - x[i]
                held[i], stopped = 1.0, True
            if unknowns.scale[i] != Scale.LINEAR and not abs(step[i]) <= _LONGEST_STEP:
                return -1.0
        if not stopped:
            break
    gain = 0.0
    for i in range(low, high):
        work.trial[i] = min(max(x[i] + step[i], lower[i]), upper[i])
        quadratic = 0.5 * work.curvature[unknowns.row[i] + i] * step[i]
        for j in range(max(low, unknowns.first[i]), i):
            quadratic += work.curvature[unknowns.row[i] + j] * step[j]
        gain += step[i] * (work.gradient[i] - quadratic)
    return gain


@inner
def _accept(unknowns: Unknowns, sums: Sums, work: Work, x: Floats, low: int, high: int) -> None:
    """Move x to the trial point, and keep that point's derivatives."""
    for i in range(low, high):
        x[i], work.gradient[i] = work.trial[i], sums.gradient[i]
        work.metric[i] = max(sums.metric[i], 0.5 * work.metric[i])
        for j in range(max(low, unknowns.first[i]), i + 1):
            work.curvature[unknowns.row[i] + j] = sums.curvature[unknowns.row[i] + j]


@compiled
def maximise(
    wiring: Wiring,
    unknowns: Unknowns,
    terms: Terms,
    runs: Maximisations,
    sums: Sums,
    work: Work,
    space: Rows,
    wired: Rows,
) -> None:
    """Maximise the log posterior from each start, and note which spreads have collapsed."""
    for start in range(len(runs.starts)):
        x, targets = runs.starts[start], runs.targets[min(start, len(runs.targets) - 1)]
        for i in range(len(x)):
            x[i] = min(max(x[i], unknowns.lower[i]), unknowns.upper[i])
            unknowns.natural[i] = math.exp(x[i]) if unknowns.scale[i] == Scale.LOG else x[i]
        for index in range(len(runs.spans)):
            span = runs.spans[index]
            low, high = span[0], span[1]
            for i in range(low, high):
                work.trial[i], work.metric[i] = x[i], 0.0
            mode = runs.mode
            value, gain = -math.inf, 0.0
            damping, growth = runs.damping, 4.0
            for steps in range(runs.steps + 2):
                found = evaluate(
                    wiring, unknowns, terms, span, work.trial, mode, targets, sums, space, wired
                )
                if mode == Mode.SUPPORT:
                    value = max(value, found)
                    for i in range(low, high):
                        cells = sums.support[i, 0]
                        heaviest = sums.support[i, 1] + sums.support[i, 2]
                        spike = not unknowns.narrowest[i, 0] < x[i] < unknowns.narrowest[i, 1]
                        if cells > _EMPTY and (spike or cells - heaviest < _THIRD_VALUE):
                            runs.collapsed[start, i] = 1.0
                    break
                rejected = not found > value
                if rejected:
                    damping, growth = max(damping, 1e-7) * growth, 2 * growth
                else:
                    # The actual gain over the predicted one, as in a trust-region method.
                    ratio = (found - value) / gain
                    if steps:
                        damping *= 0.15 if ratio > 0.7 else 0.6 if ratio > 0.3 else 2.0
                    value, growth = found, 4.0
                    if mode != Mode.VALUE:
                        _accept(unknowns, sums, work, x, low, high)
                if runs.steps == 0 or value == -math.inf or runs.cancelled[0]:
                    break
                enough, gain = runs.tolerance + 1e-14 * abs(value), 0.0
                while steps < runs.steps and damping < _MOST_DAMPING:
                    gain = _propose(unknowns, work, x, low, high, damping)
                    if not gain >= 0:
                        damping, rejected = max(damping, _LEAST_DAMPING) * 3, True
                    elif gain > enough or rejected or damping < _LEAST_DAMPING:
                        break
                    else:
                        damping *= 0.01
                if not gain > enough:
                    if mode == Mode.TARGETS:
                        break
                    mode = Mode.SUPPORT.value
                    for i in range(low, high):
                        work.trial[i] = x[i]
            runs.values[start, index] = value
