"""Support vector machines with a Gaussian kernel, by the solver that suits the kernel's rank."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.markers.kernel import Factor, Machine, Singles, columns_at, kernel
from heterocell.engine.markers.newton import Goal, solve
from heterocell.engine.markers.outcomes import Quantity
from heterocell.engine.markers.ridge import fit_ridge

# The solution's error follows C times the diagonal that a factor leaves out: its sum, and its mean.
_WANTED, _ACCEPTED = (0.3, 5e-4), (10.0, 2e-3)
_FINEST_TOLERANCE = 1e-9
# A kernel that is this close is as good a kernel for any number of cells.
_AMPLE_CELLS = 20_000
_MAX_RANK = 600
_MAX_BASIS_VALUES = 80_000_000
# LIBSVM's time grows with the square of the cells.
_MAX_LIBSVM_CELLS = 20_000
_MAX_STORED_KERNEL_CELLS = 4000
_NOTICEABLE_ERROR = 1e-2
# The step from the typical value to the mean is smooth, so a factor's first rows can draw it.
RIDGE_RANK = 64


class Hyperparameters(NamedTuple):
    gamma: float
    C: float


def _max_rank(n_cells: int) -> int:
    """Above it LIBSVM is faster, or the basis too large."""
    return int(min(max(128, 7 * n_cells**0.5), _MAX_RANK, _MAX_BASIS_VALUES / n_cells))


def estimated_seconds(n_cells: int, n_dimensions: int) -> float:
    """Roughly, of one fit under the default setting. Only for sharing out and limiting work."""
    rank = 6 * 2.7 ** (min(n_dimensions, 8) - 1)
    if rank > 2 * _max_rank(n_cells) and n_cells <= _MAX_LIBSVM_CELLS:
        return 2e-3 + 2e-8 * n_cells**2
    rank = min(rank, _max_rank(n_cells))
    return float(4e-4 + n_cells * (1e-7 + rank * (6e-9 + rank * 8e-11)))


def _with_cost(goal: Goal, c: float) -> Goal:
    return goal._replace(costs=goal.costs * np.float32(c))


def _step(basis: Singles, residuals: Floats, training: Bools) -> Floats:
    """Return the coefficients of the basis, whose last row is ones, that fit the residuals."""
    rank = min(len(basis) - 1, RIDGE_RANK)
    fit = fit_ridge(basis[:rank], residuals, training)
    return np.concatenate([fit.coefficients, np.zeros(len(basis) - 1 - rank), [fit.bias]])


class Trainer:
    """Fits machines on one pool of cells, with the setting's gamma and a C up to the setting's."""

    def __init__(self, x: Floats, setting: Hyperparameters) -> None:
        self._x, self._gamma = x, setting.gamma
        n = x.shape[1]
        tolerance, accepted = (
            max(min(trace / min(n, _AMPLE_CELLS), mean) / max(setting.C, 1), _FINEST_TOLERANCE)
            for trace, mean in (_WANTED, _ACCEPTED)
        )
        self._factor = Factor(x, setting.gamma, tolerance, _max_rank(n))
        error = self._factor.error
        close = error <= accepted
        self._basis = self._factor.basis() if close or n > _MAX_LIBSVM_CELLS else None
        stored = self._basis is None and n <= _MAX_STORED_KERNEL_CELLS
        self._matrix = kernel(x, x, setting.gamma) if stored else None
        # Whether a machine may differ noticeably from the exact solution.
        self.approximate = self._basis is not None and not close and error > _NOTICEABLE_ERROR

    def fit(self, goals: Sequence[Goal], c: float, rough: bool = False) -> Machine:
        """One function for each goal. A `rough` one is good enough to compare settings."""
        goals = [_with_cost(goal, c) for goal in goals]
        if self._basis is not None:
            return self._factor.machine(np.array([solve(self._basis, g, rough) for g in goals]))
        weights, bias = map(np.array, zip(*map(self._libsvm, goals), strict=True))
        support = np.flatnonzero(weights.any(axis=0))
        return Machine(columns_at(self._x, support), weights[:, support], bias, self._gamma)

    def fit_quantity(self, goal: Goal, c: float, pool: Quantity, training: Bools) -> Machine:
        """Fit the support vector regression, and then its residuals by least squares.

        The first follows the median, and so ignores a tail that may hold most of the variance.
        """
        if self._basis is not None:
            solution = solve(self._basis, _with_cost(goal, c))
            residuals = pool.residuals(solution.astype(np.float32) @ self._basis)
            return self._factor.machine(
                np.array([solution, _step(self._basis, residuals, training)])
            )
        typical = self.fit([goal], c)
        factor, basis = self._coarse
        step = factor.machine(_step(basis, pool.residuals(typical(self._x)[0]), training)[None])
        return Machine(
            np.hstack([typical.centres, step.centres]),
            block_diag(typical.weights, step.weights),
            np.r_[typical.bias, step.bias],
            self._gamma,
        )

    @cached_property
    def _coarse(self) -> tuple[Factor, Singles]:
        factor = Factor(self._x, self._gamma, 1e-4, RIDGE_RANK)
        return factor, factor.basis()

    def _libsvm(self, goal: Goal) -> tuple[Floats, float]:
        # Importing takes a second, which most jobs need not pay.
        from sklearn import config_context
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import SVC, SVR

        cells = np.flatnonzero(goal.costs)
        lower, upper = goal.lower[cells].astype(float), goal.upper[cells].astype(float)
        options = {
            "kernel": "rbf" if self._matrix is None else "precomputed",
            "gamma": self._gamma,
            "cache_size": 500,
            "max_iter": 100_000 + 100 * len(cells),
        }
        if goal.is_hinge:
            model, y = SVC(**options), np.isinf(upper)
        else:
            model, y = SVR(epsilon=np.mean(upper - lower) / 2, **options), (lower + upper) / 2
        x = self._x.T[cells] if self._matrix is None else self._matrix[cells].take(cells, axis=1)
        unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
        with unchecked, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(x, y, sample_weight=goal.costs[cells])
        self.approximate |= bool(model.fit_status_)
        weights = np.zeros(len(goal.costs))
        weights[cells[model.support_]] = model.dual_coef_[0]
        return weights, float(model.intercept_[0])
