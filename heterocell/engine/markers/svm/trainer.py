"""Support vector machines with a Gaussian kernel, by the solver that suits the kernel's rank."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.markers.svm import kernel
from heterocell.engine.markers.svm.kernel import CholeskyFactor, KernelModel, Singles, columns_at
from heterocell.engine.markers.svm.newton import Loss, solve
from heterocell.engine.markers.svm.ridge import fit_ridge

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
# The correction from the median to the mean is smooth, so a factor's first rows can fit it.
RIDGE_RANK = 64


class Hyperparameters(NamedTuple):
    """The kernel's gamma, as in exp(-gamma * squared distance), and the SVM's cost C."""

    gamma: float
    C: float


def _max_rank(n_cells: int) -> int:
    """Return the rank above which LIBSVM is faster, or the basis too large."""
    return int(min(max(128, 7 * n_cells**0.5), _MAX_RANK, _MAX_BASIS_VALUES / n_cells))


def estimated_seconds(n_cells: int, n_dimensions: int) -> float:
    """Return the rough CPU time of one fit with the default gamma and C, for planning work."""
    rank = 6 * 2.7 ** (min(n_dimensions, 8) - 1)
    if rank > 2 * _max_rank(n_cells) and n_cells <= _MAX_LIBSVM_CELLS:
        return 2e-3 + 2e-8 * n_cells**2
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
    """Fits SVMs on the cells x (dimensions, cells), with one gamma and C up to the given one."""

    def __init__(self, x: Floats, params: Hyperparameters) -> None:
        self._x = x
        self._gamma = params.gamma
        n = x.shape[1]
        tolerance, accepted = (
            max(min(trace / min(n, _AMPLE_CELLS), mean) / max(params.C, 1), _FINEST_TOLERANCE)
            for trace, mean in (_WANTED, _ACCEPTED)
        )
        self._factor = CholeskyFactor(x, params.gamma, tolerance, _max_rank(n))
        error = self._factor.error
        close = error <= accepted
        self._basis = self._factor.basis() if close or n > _MAX_LIBSVM_CELLS else None
        stored = self._basis is None and n <= _MAX_STORED_KERNEL_CELLS
        self._matrix = kernel.kernel(x, x, params.gamma) if stored else None
        # Whether a model may differ noticeably from the exact solution.
        self.approximate = self._basis is not None and not close and error > _NOTICEABLE_ERROR

    def fit(self, losses: Sequence[Loss], c: float, rough: bool = False) -> KernelModel:
        """Return a model with a function for each loss. A `rough` one is good enough for tuning."""
        losses = [_with_cost(loss, c) for loss in losses]
        if self._basis is not None:
            return self._factor.model(np.array([solve(self._basis, g, rough) for g in losses]))
        weights, bias = map(np.array, zip(*map(self._libsvm, losses), strict=True))
        support = np.flatnonzero(weights.any(axis=0))
        return KernelModel(columns_at(self._x, support), weights[:, support], bias, self._gamma)

    def fit_quantity(
        self, loss: Loss, c: float, residuals_of: Callable[[Singles], Floats], training: Bools
    ) -> KernelModel:
        """Return a model of two functions: the SVR, and a ridge regression of its residuals.

        The SVR follows the median, and so ignores a tail that may hold most of the variance.
        `residuals_of` maps its decision values (cells,) to the residuals.
        """
        if self._basis is not None:
            solution = solve(self._basis, _with_cost(loss, c))
            residuals = residuals_of(solution.astype(np.float32) @ self._basis)
            correction = _fit_residuals(self._basis, residuals, training)
            return self._factor.model(np.array([solution, correction]))
        svr = self.fit([loss], c)
        factor, basis = self._ridge_factor
        ridge = factor.model(_fit_residuals(basis, residuals_of(svr(self._x)[0]), training)[None])
        centres = np.hstack([svr.centres, ridge.centres])
        weights = block_diag(svr.weights, ridge.weights)
        return KernelModel(centres, weights, np.r_[svr.bias, ridge.bias], self._gamma)

    @cached_property
    def _ridge_factor(self) -> tuple[CholeskyFactor, Singles]:
        factor = CholeskyFactor(self._x, self._gamma, 1e-4, RIDGE_RANK)
        return factor, factor.basis()

    def _libsvm(self, loss: Loss) -> tuple[Floats, float]:
        """Return the dual coefficients (cells,) and the bias, as LIBSVM finds them."""
        # Importing takes a second, which most jobs need not pay.
        from sklearn import config_context
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import SVC, SVR

        cells = np.flatnonzero(loss.costs)
        lower, upper = loss.lower[cells].astype(float), loss.upper[cells].astype(float)
        options = {
            "kernel": "rbf" if self._matrix is None else "precomputed",
            "gamma": self._gamma,
            "cache_size": 500,
            "max_iter": 100_000 + 100 * len(cells),
        }
        if loss.is_hinge:
            model, y = SVC(**options), np.isinf(upper)
        else:
            model, y = SVR(epsilon=np.mean(upper - lower) / 2, **options), (lower + upper) / 2
        x = self._x.T[cells] if self._matrix is None else self._matrix[cells].take(cells, axis=1)
        unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
        with unchecked, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(x, y, sample_weight=loss.costs[cells])
        self.approximate |= bool(model.fit_status_)
        weights = np.zeros(len(loss.costs))
        weights[cells[model.support_]] = model.dual_coef_[0]
        return weights, float(model.intercept_[0])
