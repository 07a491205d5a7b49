"""Support vector machines with a Gaussian kernel, by the solver that suits the kernel's rank."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.markers.svm.dual import DualSolver
from heterocell.engine.markers.svm.kernel import (
    CholeskyFactor,
    KernelModel,
    KernelRows,
    Singles,
    columns_at,
    kernel_rows,
)
from heterocell.engine.markers.svm.newton import Loss, solve
from heterocell.engine.markers.svm.ridge import fit_ridge

# The solution's error follows C times the diagonal that a factor leaves out: its sum, and its mean.
_WANTED, _ACCEPTED = (0.3, 5e-4), (10.0, 2e-3)
_FINEST_TOLERANCE = 1e-9
# A kernel that is this close is as good a kernel for any number of cells.
_AMPLE_CELLS = 20_000
_MAX_RANK = 600
_MAX_BASIS_VALUES = 80_000_000
# The dual's time grows with the square of the cells.
_MAX_DUAL_CELLS = 20_000
# Its steps grow in number with a cell's cost, and Newton's hardly do.
_MAX_DUAL_COST = 256
_NOTICEABLE_ERROR = 1e-2
# The correction from the median to the mean is smooth, so a factor's first rows can fit it.
RIDGE_RANK = 64


class Hyperparameters(NamedTuple):
    """The kernel's gamma, as in exp(-gamma * squared distance), and the SVM's cost C."""

    gamma: float
    C: float


def _max_rank(n_cells: int) -> int:
    """Return the rank above which the dual is faster, or the basis too large."""
    return int(min(max(128, 7 * n_cells**0.5), _MAX_RANK, _MAX_BASIS_VALUES / n_cells))


def estimated_seconds(n_cells: int, n_dimensions: int, narrowing: float) -> float:
    """Return the rough CPU time of one fit, with `narrowing` times the default gamma."""
    rank = 6 * 2.7 ** (min(n_dimensions, 8) - 1) * narrowing ** (min(n_dimensions, 8) / 3)
    if rank > 2 * _max_rank(n_cells) and n_cells <= _MAX_DUAL_CELLS:
        return 1e-3 + 2e-9 * n_cells**2
    rank = min(rank, _max_rank(n_cells))
    return float(4e-4 + n_cells * (1e-7 + rank * (6e-9 + rank * 8e-11)))


def _with_cost(loss: Loss, c: float) -> Loss:
    return loss._replace(costs=loss.costs * np.float32(c))


def _fit_residuals(basis: Singles, residuals: Floats, training: Bools) -> Floats:
    """Return the coefficients of the basis, whose last row is ones, that fit the residuals."""
    rank = min(len(basis) - 1, RIDGE_RANK)
    fit = fit_ridge(basis[:rank], residuals, training)
    return np.concatenate([fit.coefficients, np.zeros(len(basis) - 1 - rank), [fit.bias]])


class Trainer:
    """Fits SVMs on the cells x (dimensions, cells), with one gamma and C up to the given one.

    `approximate` tells whether a model so far may differ noticeably from the exact solution.
    """

    def __init__(self, x: Floats, params: Hyperparameters) -> None:
        self._x = x
        self._params = params
        self.approximate = False

    def fit(self, losses: Sequence[Loss], c: float) -> KernelModel:
        """Return a model with a function for each loss."""
        if low_rank := self._low_rank:
            factor, basis = low_rank
            return factor.model(np.array([self._coefficients(basis, each, c) for each in losses]))
        solvers = [self._solved(loss, c) for loss in losses]
        weights, bias = np.array([s.weights for s in solvers]), np.array([s.bias for s in solvers])
        support = np.flatnonzero(weights.any(axis=0))
        centres = columns_at(self._x, support)
        return KernelModel(centres, weights[:, support], bias, self._params.gamma)

    def fit_quantity(
        self, loss: Loss, c: float, residuals_of: Callable[[Singles], Floats], training: Bools
    ) -> KernelModel:
        """Return a model of two functions: the SVR, and a ridge regression of its residuals.

        The SVR follows the median, and so ignores a tail that may hold most of the variance.
        `residuals_of` maps its decision values (cells,) to the residuals.
        """
        if low_rank := self._low_rank:
            factor, basis = low_rank
            solution = self._coefficients(basis, loss, c)
            residuals = residuals_of(solution.astype(np.float32) @ basis)
            return factor.model(np.array([solution, _fit_residuals(basis, residuals, training)]))
        svr = self._solved(loss, c)
        factor, basis = self._ridge_factor
        ridge = factor.model(_fit_residuals(basis, residuals_of(svr.values), training)[None])
        support = np.flatnonzero(svr.weights)
        centres = np.hstack([columns_at(self._x, support), ridge.centres])
        weights = np.zeros((2, centres.shape[1]))
        weights[0, : len(support)], weights[1, len(support) :] = svr.weights[support], ridge.weights
        return KernelModel(centres, weights, np.array([svr.bias, *ridge.bias]), self._params.gamma)

    def rough_values(self, loss: Loss, costs: Sequence[float]) -> Iterator[Singles]:
        """Yield the decision values (cells,) for each C, in rising order, well enough to tune."""
        solver, heaviest = DualSolver(self._rows, loss), loss.costs.max()
        for c in costs:
            if c * heaviest > _MAX_DUAL_COST and (low_rank := self._low_rank):
                basis = low_rank[1]
                yield solve(basis, _with_cost(loss, c), rough=True).astype(np.float32) @ basis
            else:
                solver.solve(c, rough=True)
                yield solver.values

    @cached_property
    def _low_rank(self) -> tuple[CholeskyFactor, Singles] | None:
        """Return a factor of the kernel matrix and its basis, or None if its rank is too high."""
        n = self._x.shape[1]
        tolerance, accepted = (
            max(min(trace / min(n, _AMPLE_CELLS), mean) / max(self._params.C, 1), _FINEST_TOLERANCE)
            for trace, mean in (_WANTED, _ACCEPTED)
        )
        has_dual = n <= _MAX_DUAL_CELLS
        factor = CholeskyFactor(self._x, self._params.gamma, tolerance, _max_rank(n), has_dual)
        if factor.error > accepted and has_dual:
            return None
        self.approximate |= factor.error > _NOTICEABLE_ERROR
        return factor, factor.basis()

    @cached_property
    def _ridge_factor(self) -> tuple[CholeskyFactor, Singles]:
        factor = CholeskyFactor(self._x, self._params.gamma, 1e-4, RIDGE_RANK)
        return factor, factor.basis()

    @cached_property
    def _rows(self) -> KernelRows:
        return kernel_rows(self._x, self._params.gamma)

    def _solved(self, loss: Loss, c: float) -> DualSolver:
        solver = DualSolver(self._rows, loss)
        solver.solve(c)
        self.approximate |= not solver.converged
        return solver

    def _coefficients(self, basis: Singles, loss: Loss, c: float) -> Floats:
        """Return the SVM's coefficients of the basis, by the solver that is faster."""
        rank, n = basis.shape
        # Measured: the dual's time grows with the cells and with C, and Newton's with the rank.
        if n > 800 + 15 * rank or c * loss.costs.max() > _MAX_DUAL_COST:
            return solve(basis, _with_cost(loss, c))
        solver = self._solved(loss, c)
        return np.append(basis[:-1] @ solver.weights.astype(np.float32), solver.bias).astype(float)
