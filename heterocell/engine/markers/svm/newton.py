"""A linear SVM by Newton's method in the primal (Chapelle 2007, Neural Comput. 19:1155).

It minimises |w|²/2 + Σ cost · (the distance of w·x + b from [lower, upper]). The interval is [1, ∞)
or (−∞, −1] for the hinge loss, and [y − ε, y + ε] for regression. As in Huber's loss, the corners
are rounded, over a width that shrinks from stage to stage.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.markers.svm.kernel import Singles
from heterocell.engine.native.machine import compiled

# The widths over which a corner is rounded, for targets with a spread of about 1.
_HINGE_WIDTHS = (4.0, 1.0, 0.25, 0.06, 0.015)
_TUBE_WIDTHS = (1.0, 0.25, 0.06, 0.015, 0.004)
_MAX_STEPS = 60
_SINGLE_PRECISION_CURVATURE = 1e5


class Loss(NamedTuple):
    """The interval of zero loss and the cost, each (cells,). A cell of cost 0 takes no part."""

    lower: Singles
    upper: Singles
    costs: Singles

    @property
    def is_hinge(self) -> bool:
        return bool(np.isinf(self.upper[0] - self.lower[0]))


@compiled
def _loss_derivatives(
    values: Singles, change: Singles, step: float, loss: Loss, width: float, derivatives: Singles
) -> None:
    """Fill in the derivative of each cell's smoothed loss at values + step * change."""
    lower, upper, costs = loss
    length = np.float32(step)
    inverse_width = np.float32(1 / width)
    half = np.float32(0.5)
    for i in range(len(values)):
        value = values[i] + length * change[i]
        above, below = (value - upper[i]) * inverse_width, (lower[i] - value) * inverse_width
        above = above if above > -half else -half
        below = below if below > -half else -half
        above = above if above < half else half
        below = below if below < half else half
        derivatives[i] = costs[i] * (above - below)


@compiled
def _find_corners(values: Singles, loss: Loss, width: float, found: Ints) -> int:
    """List in `found` the cells in a rounded corner, once for each, and return their number."""
    lower, upper, costs = loss
    count = 0
    half_width = np.float32(width / 2)
    for i in range(len(values)):
        found[count] = i
        count += (abs(values[i] - lower[i]) < half_width) & (costs[i] > 0)
        found[count] = i
        count += (abs(values[i] - upper[i]) < half_width) & (costs[i] > 0)
    return count


@compiled
def _gather(basis: Singles, cells: Ints, costs: Singles, roots: Singles, taken: Singles) -> None:
    """Fill `taken` with the cells' columns of the basis, times the roots of their costs."""
    for k in range(len(cells)):
        roots[k] = np.sqrt(costs[cells[k]])
    for j in range(len(basis)):
        source, row = basis[j], taken[j]
        for k in range(len(cells)):
            row[k] = source[np.uint64(cells[k])] * roots[k]


class _NewtonSolver:
    def __init__(self, basis: Singles, loss: Loss) -> None:
        self.basis = basis
        self.loss = loss
        self.solution = np.zeros(len(basis))
        self.values = np.zeros_like(loss.costs)
        self.derivatives = np.empty_like(self.values)
        self.corners = np.empty(2 * len(self.values) + 1, dtype=np.int64)
        self.identity = np.eye(len(basis), order="F")
        # The bias has no penalty. A little curvature keeps its step finite.
        self.identity[-1, -1] = 1e-3 * min(1.0, float(loss.costs.max()))

    def minimise(self, width: float, last_width: float, precision: float) -> None:
        """Take Newton steps until the decision values move by under `precision` times the width."""
        _loss_derivatives(self.values, self.values, 0.0, self.loss, width, self.derivatives)
        for _ in range(_MAX_STEPS):
            gradient = (self.basis @ self.derivatives).astype(np.float64)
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
        """Centre the bias in its optimal range, which is wide if few cells are on the margin."""
        if _find_corners(self.values, self.loss, width, self.corners) > 2:
            return
        lower, upper, costs = self.loss
        shifts, jumps = np.r_[lower - self.values, upper - self.values], np.tile(costs, 2)
        order = shifts.argsort()
        derivatives = jumps[order].cumsum(dtype=float) - costs.sum(dtype=float)
        noise = 1e-3 * costs[costs > 0].min()
        first, last = shifts[order[derivatives.searchsorted([-noise, noise])]]
        if last - first > width:
            self.solution[-1] += (first + last) / 2

    def _hessian(self, width: float) -> Floats:
        count = _find_corners(self.values, self.loss, width, self.corners)
        if not count:
            return self.identity.copy()
        # Among many cells a sample gives the curvature well enough.
        stride = 1 + count // (12 * len(self.basis) + 300)
        cells = np.ascontiguousarray(self.corners[:count:stride])
        taken = np.empty((len(self.basis), len(cells)), dtype=np.float32)
        roots = np.empty(len(cells), dtype=np.float32)
        _gather(self.basis, cells, self.loss.costs, roots, taken)
        # Single precision is twice as fast, and will do if its rounding is far below the identity.
        is_mild = stride / width * (roots @ roots) < _SINGLE_PRECISION_CURVATURE
        product = blas.ssyrk if is_mild else blas.dsyrk
        hessian: Floats = self.identity + product(stride / width, taken.T, trans=1, lower=1)
        return hessian

    def _line_search(
        self, direction: Floats, change: Singles, descent: float, width: float
    ) -> float:
        """Return a step at which the directional derivative is near 0, and update `derivatives`."""
        weights = direction[:-1]
        offset, curvature = float(weights @ self.solution[:-1]), float(weights @ weights)
        short, short_derivative = 0.0, descent
        long, long_derivative = np.inf, 0.0
        trial = 1.0
        for _ in range(_MAX_STEPS):
            step = trial
            _loss_derivatives(self.values, change, step, self.loss, width, self.derivatives)
            derivative = offset + step * curvature + float(self.derivatives @ change)
            if abs(derivative) <= -0.1 * descent or long - short < 1e-3 * step:
                break
            if derivative < 0:
                short, short_derivative = step, derivative
            else:
                long, long_derivative = step, derivative
            if long == np.inf:
                trial = step * descent / min(descent - derivative, descent / 4)
            else:
                share = short_derivative / (short_derivative - long_derivative)
                trial = short + (long - short) * min(max(share, 0.1), 0.9)
        return step


def solve(basis: Singles, loss: Loss, rough: bool = False) -> Floats:
    """Return the coefficients (rank + 1,) of the basis (rank + 1, cells); the last is the bias."""
    widths = (_HINGE_WIDTHS if loss.is_hinge else _TUBE_WIDTHS)[: 3 if rough else None]
    solver = _NewtonSolver(basis, loss)
    # A first step on the wider corners' cells moves most of them into the narrower ones.
    for last_width, width in zip((widths[0], *widths), widths, strict=False):
        solver.minimise(width, last_width, 0.2 if width == widths[-1] else 0.7)
    solver.centre_bias(widths[-1])
    return solver.solution
