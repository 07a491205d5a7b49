"""Kernel ridge regression, with its penalty chosen by the marginal likelihood.

It is the mean of a Gaussian process (Rasmussen and Williams 2006, Gaussian Processes for Machine
Learning, chapters 2 and 5), computed on a low-rank factor of the kernel matrix.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.markers.svm.kernel import Singles

# Ratios of the noise's variance to the function's.
_PENALTIES = (300.0, 30.0, 3.0, 0.3, 0.03, 0.003)
# Sums over this many cells are still accurate in single precision.
_BLOCK_CELLS = 4096


class RidgeFit(NamedTuple):
    """A ridge regression at the penalty with the highest marginal likelihood."""

    # One for each row of the basis.
    coefficients: Floats
    bias: float
    # The log of the marginal likelihood, up to a constant that depends on the cells alone.
    evidence: float
    penalty: float
    noise_variance: float


def fit_ridge(basis: Singles, y: Floats, training: Bools) -> RidgeFit:
    """Fit y (cells,) on the basis (rank, cells). The fit is a constant where nothing beats one."""
    if not training.all():
        basis = basis.compress(training, axis=1)
        y = y[training]
    rank, n = basis.shape
    mean = float(y.mean())
    centred = (y - mean).astype(np.float32)
    centres = basis @ np.full(n, 1 / n, dtype=np.float32)
    gram = np.zeros((rank, rank))
    moments = np.zeros(rank)
    for start in range(0, n, _BLOCK_CELLS):
        block = basis[:, start : start + _BLOCK_CELLS] - centres[:, None]
        gram += block @ block.T
        moments += block @ centred[start : start + _BLOCK_CELLS]
    total = float(np.square(centred, dtype=float).sum()) + 1e-30
    best = RidgeFit(np.zeros(rank), mean, -(n - 1) / 2 * np.log(total), np.inf, total / n)
    identity = np.eye(rank)
    for penalty in _PENALTIES:
        # The transpose is in LAPACK's order, so that it is factored in place.
        factor, coefficients, failed = lapack.dposv((gram + penalty * identity).T, moments, 1, 1)
        residual = total - moments @ coefficients
        if failed or residual <= 0:
            break
        complexity = np.log(factor.diagonal() / penalty**0.5).sum()
        evidence = float(-(n - 1) / 2 * np.log(residual) - complexity)
        if evidence > best.evidence:
            bias = mean - float(coefficients @ centres)
            best = RidgeFit(coefficients, bias, evidence, penalty, residual / n)
    return best
