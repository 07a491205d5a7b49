"""Standard errors and intervals, of parameters and of anything that follows from them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.objective import Objective
from heterocell.engine.inference.scale import Scale
from heterocell.engine.statistics import Z_95
from heterocell.schemas.mixture_results import Estimate

Quantities = Callable[[Floats], tuple[Floats, sparse.csr_array]]
"""A function from a point to some values and their Jacobian, of shape (values, parameters)."""

# Eigenvalues of the curvature, as a matrix of correlations: small enough for a second look, and 0.
_DOUBTFUL, _NIL = 1e-5, 1e-9
# A parameter is flat if its curvature is below this share of what one observation gives.
_FLAT = 1e-3
# How much of a quantity's gradient may point along a ridge.
_ALONG_RIDGE = 1e-3
# Up to this many parameters, a dense matrix is the quicker to invert.
_LARGEST_DENSE = 150


class Covariance(NamedTuple):
    """The covariance is root @ root.T, apart from the ridges that the data say nothing about."""

    root: sparse.csr_array
    ridges: sparse.csr_array
    # The size of a step in each parameter, as the ridges count it.
    steps: Floats


class Linearised(NamedTuple):
    """Some quantities at the optimum, with their standard errors for independent observations."""

    quantities: Quantities
    values: Floats
    jacobian: sparse.csr_array
    errors: Floats
    logged: Bools


class Variation(NamedTuple):
    """The covariance of some contrasts, and how well it is known."""

    covariance: Floats
    # The degrees of freedom of one contrast's variance, and those of the sum over all.
    df: float
    summed_df: float


class Clusters(ABC):
    """A variance that allows for sets of observations that vary together, such as replicates."""

    # How much of the covariance for independent observations fills the directions that `moves`
    # do not span.
    independent_share = 1.0
    # Whether the clusters count only if they widen some interval.
    tentative = False

    @property
    @abstractmethod
    def moves(self) -> Floats:
        """Rows whose outer products sum to about the covariance of the parameters."""

    @abstractmethod
    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        """Return standard errors and half-widths of intervals; NaN where they cannot be known."""

    @abstractmethod
    def variation(self, contrasts: Quantities) -> Variation | None:
        """Return the covariance of contrasts, or None if no cluster can check another in them."""


class Uncertainty:
    """Wald intervals from the curvature at the optimum `x`, by the delta method.

    Observations count as independent until `clusters` is set.
    """

    def __init__(self, objective: Objective, x: Floats) -> None:
        self.x = x
        self.clusters: Clusters | None = None
        lower, upper = objective.lower, objective.upper
        slack = 1e-9 * np.where(np.isfinite(upper - lower), upper - lower, 0)
        self.at_bound: Bools = (x <= lower + slack) | (x >= upper - slack)
        gradient, self.covariance = self._inverted(objective, x, _DOUBTFUL)
        if self.covariance.ridges.shape[1]:
            # On a curved ridge the curvature is only as close to 0 as the gradient across it.
            closer = x + self.covariance.root @ (self.covariance.root.T @ gradient)
            kept = objective.values(closer)[0] > objective.values(x)[0] - 1e-6
            self.covariance = self._inverted(objective, closer if kept else x, _NIL)[1]

    def _inverted(self, objective: Objective, x: Floats, least: float) -> tuple[Floats, Covariance]:
        """Return the gradient and the covariance. Eigenvalues up to `least` count as ridges."""
        gradient, curvature, unit_curvature = objective.derivatives(x)
        diagonal = np.nan_to_num(curvature.diagonal())
        steps = np.maximum(np.maximum(diagonal, _FLAT * unit_curvature), 1e-300) ** -0.5
        free = np.flatnonzero(~self.at_bound)
        curved = np.where(diagonal > _FLAT * unit_curvature, steps, 0)[free]
        scaled = sparse.csr_array(curvature[free][:, free] * curved[:, None] * curved)
        root, ridges = inverse_root(scaled, objective.parameters.block[free], least)
        spread = sparse.csr_array((steps[free], (free, np.arange(len(free)))), (len(x), len(free)))
        return gradient, Covariance(spread @ root, spread @ ridges, steps)

    def estimates(
        self,
        quantities: Quantities,
        scales: Ints,
        bounds: Floats | None = None,
        added: Floats | None = None,
    ) -> list[Estimate | None]:
        """Return each quantity with its 95% interval, or None for one that has no value.

        An interval is symmetric on the quantity's `Scale`, and cut to `bounds`, of shape (2,
        quantities). `added` holds standard deviations that come on top of those of the fit.
        """
        values, jacobian = quantities(self.x)
        root, ridges, steps = self.covariance
        errors = row_norms(jacobian @ root)
        size = row_norms(jacobian, steps)
        pinned = (size > 0) & (row_norms(jacobian, np.where(self.at_bound, 0, steps)) == 0)
        unknown = pinned | (row_norms(jacobian @ ridges) > _ALONG_RIDGE * size)
        half_width = Z_95 * errors
        if self.clusters:
            at = Linearised(quantities, values, jacobian, errors, scales == Scale.LOG)
            errors, half_width = self.clusters.widened(at)
        if added is not None:
            errors, half_width = np.hypot(errors, added), np.hypot(half_width, Z_95 * added)
        with np.errstate(all="ignore"):
            ends = np.array([[-1], [1]]) * half_width
            logged = values * np.exp(ends / values)
            odds = special.expit(special.logit(values) + ends / (values * (1 - values)))
        ends = np.choose(scales, [values + ends, logged, odds])
        ends = np.where(half_width == 0, values, ends if bounds is None else np.clip(ends, *bounds))
        unknown |= ~np.isfinite(ends).all(axis=0)
        rows = zip(*(a.tolist() for a in (values, errors, *ends, pinned, unknown)), strict=True)
        return [
            None
            if not -np.inf < value < np.inf
            else without_interval(value, bound)
            if is_unknown
            else Estimate(estimate=value, se=error, lower=lower, upper=upper, at_bound=False)
            for value, error, lower, upper, bound, is_unknown in rows
        ]

    def widening(self, quantities: Quantities) -> Floats:
        """Return by what factor the clusters widen each interval; NaN where they cannot tell."""
        values, jacobian = quantities(self.x)
        if not self.clusters:
            return np.ones(len(values))
        errors = row_norms(jacobian @ self.covariance.root)
        at = Linearised(quantities, values, jacobian, errors, np.zeros(len(values), dtype=bool))
        half_width = self.clusters.widened(at)[1]
        with np.errstate(all="ignore"):
            return np.where((errors > 0) | np.isnan(half_width), half_width / (Z_95 * errors), 1)


def without_interval(value: float, at_bound: bool) -> Estimate:
    """Return the estimate of a value that is at a bound, or that the data leave open."""
    return Estimate(estimate=value, se=None, lower=None, upper=None, at_bound=at_bound)


def row_norms(matrix: sparse.csr_array, factors: Floats | None = None) -> Floats:
    """Return the norm of each row, after each column is multiplied by its factor."""
    entries = matrix.data if factors is None else matrix.data * factors[matrix.indices]
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return np.sqrt(np.bincount(rows, entries * entries, matrix.shape[0]))


def _split(matrices: Floats, least: float) -> tuple[Floats, Floats]:
    """Return eigenvectors as columns, twice: scaled to invert the matrix, and its null space."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    values = values[..., None, :]
    return vectors * np.where(values > least, values, np.inf) ** -0.5, vectors * (values <= least)


def inverse_root(
    matrix: sparse.csr_array, block: Ints, least: float
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return a root of the pseudo-inverse of a matrix, and columns that span its null space.

    Each of `Parameters.block` is inverted alone, and the rest by the Schur complement.
    """
    size = len(block)
    if size <= _LARGEST_DENSE:
        root, ridges = _split(matrix.toarray(), least)
        return sparse.csr_array(root), sparse.csr_array(ridges[:, ridges.any(axis=0)])
    own, shared = np.flatnonzero(block >= 0), np.flatnonzero(block < 0)
    _, first, sizes = np.unique(block[own], return_index=True, return_counts=True)
    parts = [sparse.csr_array((size, size))] * 2
    for length in np.unique(sizes):
        places = own[first[sizes == length], None] + np.arange(length)
        rows, columns = (a.ravel() for a in np.broadcast_arrays(places[..., None], places[:, None]))
        blocks = _split(matrix[rows, columns].reshape(-1, length, length), least)
        parts = [
            so_far + sparse.csr_array((block.ravel(), (rows, columns)), (size, size))
            for so_far, block in zip(parts, blocks, strict=True)
        ]
    coupling = matrix[:, shared].toarray()
    following = -(parts[0] @ (parts[0].T @ coupling))
    following[shared] = np.eye(len(shared))
    rest = _split(coupling.T @ following, least)
    root, ridges = (
        sparse.hstack([part, sparse.csr_array(following @ each)], format="csr")
        for part, each in zip(parts, rest, strict=True)
    )
    return root, ridges[:, np.unique(ridges.indices)]


def parameter_quantities(objective: Objective) -> Quantities:
    """Return the natural values of the parameters as `Quantities`."""

    def quantities(x: Floats) -> tuple[Floats, sparse.csr_array]:
        values = objective.parameters.natural(x)
        chain = np.where(objective.parameters.scale == Scale.LOG, values, 1)
        places = np.arange(len(x) + 1)
        return values, sparse.csr_array((chain, places[:-1], places), (len(x), len(x)))

    return quantities
