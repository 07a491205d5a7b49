"""An SVM by sequential minimal optimisation of its dual, for kernels of a high rank.

Each step moves weight between the two cells that the second-order rule of Fan, Chen and Lin (2005,
JMLR 6:1889) picks, as in LIBSVM. Here the loops over the cells are vectorised, and a solution
starts from that of the last C. The loss is that of `newton`: a cell has a positive weight where the
function is below its interval, and a negative one where it is above.
"""

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.svm.kernel import KernelRows, Singles, slot_of
from heterocell.engine.markers.svm.newton import Loss
from heterocell.engine.native.machine import compiled, inner

# The largest violation of the conditions for an optimum. The first is LIBSVM's default.
_TOLERANCE, _ROUGH_TOLERANCE = 1e-3, 0.1
# A weight counts as at its limit from this share on, or rounded costs would decide the bias.
_AT_LIMIT = 0.9999
# A key holds a cell's merit above its index, so that one maximum finds both.
_INDEX_BITS = 32
_LOWEST_KEY = np.int64(-(2**63))


@inner
def _sort_key(value: np.float32) -> np.int32:
    """Return an integer in the order of the floats, as only a maximum of integers is vectorised."""
    bits = np.float32(value).view(np.int32)
    return np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))


@inner
def _set_targets(i: int, weight: float, loss: Loss, c: float, up: Singles, down: Singles) -> None:
    """Set the values below which cell i's weight should rise, and above which it should fall."""
    lower, upper, limit = loss.lower[i], loss.upper[i], _AT_LIMIT * c * loss.costs[i]
    up[i] = -np.inf if weight >= limit else upper if weight < 0 else lower
    down[i] = np.inf if weight <= -limit else lower if weight > 0 else upper


@inner
def _move(values: Singles, step: np.float32, gains: Singles, loses: Singles, up: Singles) -> int:
    """Add step * (gains - loses) to the values, and return the cell that is furthest below `up`."""
    best = _LOWEST_KEY
    for k in range(len(values)):
        values[k] += step * (gains[k] - loses[k])
        best = max(best, np.int64(_sort_key(up[k] - values[k])) << _INDEX_BITS | k)
    return int(best & (2**_INDEX_BITS - 1))


@inner
def _partner(
    values: Singles, highest: np.float32, row: Singles, down: Singles
) -> tuple[int, np.float32]:
    """Return the cell whose weight is best lowered, and the largest violation of any pair."""
    best, worst = _LOWEST_KEY, np.int32(0)
    for k in range(len(values)):
        gap = highest - (down[k] - values[k])
        gap = gap if gap > 0 else np.float32(0)
        gain = np.float32(gap * gap / (np.float32(1.000001) - row[k]))
        best = max(best, np.int64(gain.view(np.int32)) << _INDEX_BITS | k)
        worst = max(worst, np.float32(gap).view(np.int32))
    return int(best & (2**_INDEX_BITS - 1)), np.int32(worst).view(np.float32)


@compiled
def _optimise(
    rows: KernelRows,
    loss: Loss,
    c: float,
    tolerance: float,
    weights: Floats,
    values: Singles,
    targets: Singles,
) -> tuple[float, bool]:
    """Improve the weights and their values in place. Return the bias, and whether it converged."""
    up, down = targets[0], targets[1]
    for k in range(len(values)):
        _set_targets(k, weights[k], loss, c, up, down)
    i = _move(values, np.float32(0), values, values, up)
    bias = 0.0
    for _ in range(1_000_000 + 100 * len(values)):
        highest = up[i] - values[i]
        gains = rows.cache[slot_of(rows, i, False)]
        j, violation = _partner(values, highest, gains, down)
        if not violation > 0:
            # Every bias in a range is optimal, so take its middle.
            lowest = np.inf
            for k in range(len(values)):
                lowest = min(lowest, down[k] - values[k])
            return (highest + lowest) / 2, True
        bias = highest - violation / 2
        if violation < tolerance:
            return bias, True
        # The loss has a corner at a weight of 0, so a step ends there.
        top = 0.0 if weights[i] < 0 else c * loss.costs[i]
        bottom = 0.0 if weights[j] > 0 else -c * loss.costs[j]
        rise, fall = top - weights[i], weights[j] - bottom
        step = min((highest - (down[j] - values[j])) / max(2 - 2 * gains[j], 1e-12), rise, fall)
        weights[i] = top if step == rise else weights[i] + step
        weights[j] = bottom if step == fall else weights[j] - step
        _set_targets(i, weights[i], loss, c, up, down)
        _set_targets(j, weights[j], loss, c, up, down)
        i = _move(values, np.float32(step), gains, rows.cache[slot_of(rows, j, True)], up)
    return bias, False


class DualSolver:
    """Solves one loss for one C after another.

    The `weights` (cells,) and the `bias` define the function, and `values` holds it at the cells.
    """

    def __init__(self, rows: KernelRows, loss: Loss) -> None:
        self._rows = rows
        self._loss = loss
        self._c = 1.0
        self._sums = np.zeros_like(loss.costs)
        self._targets = np.empty((2, len(loss.costs)), dtype=np.float32)
        self.weights = np.zeros(len(loss.costs))
        self.bias = 0.0
        self.converged = True

    @property
    def values(self) -> Singles:
        return self._sums + np.float32(self.bias)

    def solve(self, c: float, rough: bool = False) -> None:
        # Most weights are at their limit, which grows with C.
        self.weights *= c / self._c
        self._sums *= np.float32(c / self._c)
        self._c = c
        tolerance = _ROUGH_TOLERANCE if rough else _TOLERANCE
        self.bias, self.converged = _optimise(
            self._rows, self._loss, float(c), tolerance, self.weights, self._sums, self._targets
        )
