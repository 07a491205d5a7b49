"""A linear support vector machine, by Newton's method on a loss whose corners are rounded off.

It minimises |w|²/2 + Σ cost · (the distance of w·x + b from [lower, upper]). The interval is
[1, ∞) or (−∞, −1] for the hinge loss, and [y − ε, y + ε] for regression.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.markers.kernel import Singles
from heterocell.engine.native.machine import compiled

# The widths over which a corner is rounded, for targets with a spread of about 1.
_HINGE_WIDTHS = (4.0, 1.0, 0.25, 0.06, 0.015)
_TUBE_WIDTHS = (1.0, 0.25, 0.06, 0.015, 0.004)
_MAX_STEPS = 60


class Goal(NamedTuple):
    """One value for each cell. A cell whose cost is 0 takes no part."""

    lower: Singles
    upper: Singles
    costs: Singles

    @property
    def is_hinge(self) -> bool:
        return bool(np.isinf(self.upper[0] - self.lower[0]))


@compiled
def _slopes(
    values: Singles,
    change: Singles,
    step: float,
    lower: Singles,
    upper: Singles,
    costs: Singles,
    width: float,
    slopes: Singles,
) -> None:
    """Of each cell's loss, at values + step * change."""
    length, sharpness, half = np.float32(step), np.float32(1 / width), np.float32(0.5)
    for i in range(len(values)):
        value = values[i] + length * change[i]
        above, below = (value - upper[i]) * sharpness, (lower[i] - value) * sharpness
        above = above if above > -half else -half
        below = below if below > -half else -half
        above = above if above < half else half
        below = below if below < half else half
        slopes[i] = costs[i] * (above - below)


@compiled
def _find_corners(
    values: Singles, lower: Singles, upper: Singles, costs: Singles, width: float, found: Ints
) -> int:
    """A cell is listed once for each rounded corner that it lies in."""
    count, reach = 0, np.float32(width / 2)
    for i in range(len(values)):
        found[count] = i
        count += (abs(values[i] - lower[i]) < reach) & (costs[i] > 0)
        found[count] = i
        count += (abs(values[i] - upper[i]) < reach) & (costs[i] > 0)
    return count


@compiled
def _gather(basis: Singles, cells: Ints, costs: Singles, roots: Floats, taken: Floats) -> None:
    for k in range(len(cells)):
        roots[k] = np.sqrt(costs[cells[k]])
    for j in range(len(basis)):
        source, row = basis[j], taken[j]
        for k in range(len(cells)):
            row[k] = source[np.uint64(cells[k])] * roots[k]


class _Descent:
    def __init__(self, basis: Singles, goal: Goal) -> None:
        self.basis, self.goal, self.solution = basis, goal, np.zeros(len(basis))
        self.values = np.zeros_like(goal.costs)
        self.slopes = np.empty_like(self.values)
        self.corners = np.empty(2 * len(self.values) + 1, dtype=np.int64)
        self.identity = np.eye(len(basis), order="F")
        # The bias has no penalty. A little curvature keeps its step finite.
        self.identity[-1, -1] = 1e-3 * min(1.0, float(goal.costs.max()))

    def settle(self, width: float, last_width: float, precision: float) -> None:
        """Step until the cells' values move by under `precision` times the width."""
        _slopes(self.values, self.values, 0.0, *self.goal, width, self.slopes)
        for _ in range(_MAX_STEPS):
            gradient = (self.basis @ self.slopes).astype(np.float64)
            gradient[:-1] += self.solution[:-1]
            _, direction, failed = lapack.dposv(self._hessian(last_width), -gradient, 1, 1, 1)
            last_width = width
            descent = float(gradient @ direction)
            if failed or not descent < 0:
                return
            change = direction.astype(np.float32) @ self.basis
            step = self._line_search(direction, change, descent, width)
            self.solution += step * direction
            blas.saxpy(change, self.values, a=step)
            if max(step, 1) ** 2 * (change @ change) < (precision * width) ** 2 * len(change):
                return

    def centre_bias(self, width: float) -> None:
        """With next to no cell on the margin, a whole range of biases may be equally good."""
        if _find_corners(self.values, *self.goal, width, self.corners) > 2:
            return
        lower, upper, costs = self.goal
        shifts, jumps = np.r_[lower - self.values, upper - self.values], np.tile(costs, 2)
        order = shifts.argsort()
        slopes = jumps[order].cumsum(dtype=float) - costs.sum(dtype=float)
        noise = 1e-3 * costs[costs > 0].min()
        first, last = shifts[order[slopes.searchsorted([-noise, noise])]]
        if last - first > width:
            self.solution[-1] += (first + last) / 2

    def _hessian(self, width: float) -> Floats:
        count = _find_corners(self.values, *self.goal, width, self.corners)
        if not count:
            return self.identity.copy()
        # Among many cells a sample gives the curvature well enough.
        stride = 1 + count // (12 * len(self.basis) + 300)
        cells = np.ascontiguousarray(self.corners[:count:stride])
        taken = np.empty((len(self.basis), len(cells)))
        _gather(self.basis, cells, self.goal.costs, np.empty(len(cells)), taken)
        hessian: Floats = blas.dsyrk(stride / width, taken.T, 1.0, self.identity, 1, 1)
        return hessian

    def _line_search(
        self, direction: Floats, change: Singles, descent: float, width: float
    ) -> float:
        """Where the derivative along the line is near 0. It leaves that point's `slopes`."""
        weights = direction[:-1]
        offset, curvature = float(weights @ self.solution[:-1]), float(weights @ weights)
        short, short_slope, long, long_slope = 0.0, descent, np.inf, 0.0
        trial = 1.0
        for _ in range(_MAX_STEPS):
            step = trial
            _slopes(self.values, change, step, *self.goal, width, self.slopes)
            slope = offset + step * curvature + float(self.slopes @ change)
            if abs(slope) <= -0.1 * descent or long - short < 1e-3 * step:
                break
            if slope < 0:
                short, short_slope = step, slope
            else:
                long, long_slope = step, slope
            if long == np.inf:
                trial = step * descent / min(descent - slope, descent / 4)
            else:
                share = short_slope / (short_slope - long_slope)
                trial = short + (long - short) * min(max(share, 0.1), 0.9)
        return step


def solve(basis: Singles, goal: Goal, rough: bool = False) -> Floats:
    """The coefficients of the basis, whose last row is the bias's ones."""
    widths = (_HINGE_WIDTHS if goal.is_hinge else _TUBE_WIDTHS)[: 3 if rough else None]
    descent = _Descent(basis, goal)
    # A first step on the wider corners' cells moves most of them into the narrower ones.
    for last_width, width in zip((widths[0], *widths), widths, strict=False):
        descent.settle(width, last_width, 0.2 if width == widths[-1] else 0.7)
    descent.centre_bias(widths[-1])
    return descent.solution
