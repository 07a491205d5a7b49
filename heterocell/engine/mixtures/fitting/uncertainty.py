"""Standard errors and intervals, of parameters and of anything that follows from them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse, special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.mixtures.likelihood.layout import Scale
from heterocell.engine.mixtures.modelling.objective import Objective
from heterocell.engine.statistics import Z_95
from heterocell.schemas.mixture_results import Estimate

Quantities = Callable[[Floats], tuple[Floats, sparse.csr_array]]
"""From a point to some values and their Jacobian."""

# Eigenvalues of the curvature, as a matrix of correlations: doubtful, and nil.
_DOUBTFUL, _NIL = 1e-5, 1e-9
# A parameter is flat if it can move a field by over 30 of its units.
_FLAT = 1e-3
# How much of a quantity's gradient may point along a ridge.
_STRAY = 1e-3
_LARGEST_DENSE = 150


class Covariance(NamedTuple):
    """The covariance is root @ root.T, apart from the ridges that the data say nothing about."""

    root: sparse.csr_array
    ridges: sparse.csr_array
    # The size of a step in each parameter, as the ridges count it.
    steps: Floats


class Linearised(NamedTuple):
    """Some quantities at the optimum, with their standard errors for independent cells."""

    quantities: Quantities
    values: Floats
    jacobian: sparse.csr_array
    errors: Floats
    logged: Bools


class Clusters(Protocol):
    """Sets of cells that vary together, such as replicates."""

    @property
    def moves(self) -> Floats:
        """Rows whose outer products sum to about the covariance of the parameters."""

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        """Return standard errors and half-widths of intervals; NaN where they cannot be known."""


class Uncertainty:
    """Treats cells as independent, until `clusters` is set."""

    def __init__(self, objective: Objective, x: Floats) -> None:
        self.x = x
        self.clusters: Clusters | None = None
        lower, upper = objective.unknowns[:2]
        slack = 1e-9 * np.where(np.isfinite(upper - lower), upper - lower, 0)
        self.at_bound: Bools = (x <= lower + slack) | (x >= upper - slack)
        gradient, self.covariance = self._inverted(objective, x, _DOUBTFUL)
        if self.covariance.ridges.shape[1]:
            # On a curved ridge the curvature is only as nil as the gradient across it.
            closer = x + self.covariance.root @ (self.covariance.root.T @ gradient)
            kept = objective.values(closer)[0] > objective.values(x)[0] - 1e-6
            self.covariance = self._inverted(objective, closer if kept else x, _NIL)[1]

    def _inverted(self, objective: Objective, x: Floats, least: float) -> tuple[Floats, Covariance]:
        gradient, curvature, metric = objective.derivatives(x)
        natural = metric / np.maximum(objective.model.reached_cells, 1)
        diagonal = np.nan_to_num(curvature.diagonal())
        steps = np.maximum(np.maximum(diagonal, _FLAT * natural), 1e-300) ** -0.5
        free = np.flatnonzero(~self.at_bound)
        curved = np.where(diagonal > _FLAT * natural, steps, 0)[free]
        scaled = sparse.csr_array(curvature[free][:, free] * curved[:, None] * curved)
        root, ridges = inverse_root(scaled, objective.model.home[free], least)
        spread = sparse.csr_array((steps[free], (free, np.arange(len(free)))), (len(x), len(free)))
        return gradient, Covariance(spread @ root, spread @ ridges, steps)

    def estimates(
        self,
        quantities: Quantities,
        scales: Ints,
        bounds: Floats | None = None,
        added: Floats | None = None,
    ) -> list[Estimate | None]:
        """Intervals are symmetric on each quantity's `Scale`. None for one that has no value.

        `added` holds standard deviations that come on top of those of the fit.
        """
        values, slopes = quantities(self.x)
        root, ridges, steps = self.covariance
        errors, size = row_norms(slopes @ root), row_norms(slopes, steps)
        pinned = (size > 0) & (row_norms(slopes, np.where(self.at_bound, 0, steps)) == 0)
        unknown = pinned | (row_norms(slopes @ ridges) > _STRAY * size)
        reach = Z_95 * errors
        if self.clusters:
            at = Linearised(quantities, values, slopes, errors, scales == Scale.LOG)
            errors, reach = self.clusters.widened(at)
        if added is not None:
            errors, reach = np.hypot(errors, added), np.hypot(reach, Z_95 * added)
        with np.errstate(all="ignore"):
            ends = np.array([[-1], [1]]) * reach
            logged = values * np.exp(ends / values)
            odds = special.expit(special.logit(values) + ends / (values * (1 - values)))
        ends = np.choose(scales, [values + ends, logged, odds])
        ends = np.where(reach == 0, values, ends if bounds is None else np.clip(ends, *bounds))
        unknown |= ~np.isfinite(ends).all(axis=0)
        rows = zip(*(a.tolist() for a in (values, errors, *ends, pinned, unknown)), strict=True)
        return [
            None
            if not -np.inf < value < np.inf
            else Estimate(estimate=value, se=None, lower=None, upper=None, at_bound=bound)
            if is_unknown
            else Estimate(estimate=value, se=error, lower=lower, upper=upper, at_bound=False)
            for value, error, lower, upper, bound, is_unknown in rows
        ]

    def widening(self, quantities: Quantities) -> Floats:
        """Return by what factor the clusters widen each interval; NaN where they cannot tell."""
        values, slopes = quantities(self.x)
        errors = row_norms(slopes @ self.covariance.root)
        if not self.clusters:
            return np.ones(len(values))
        at = Linearised(quantities, values, slopes, errors, np.zeros(len(values), dtype=bool))
        reach = self.clusters.widened(at)[1]
        with np.errstate(all="ignore"):
            return np.where((errors > 0) | np.isnan(reach), reach / (Z_95 * errors), 1)


def row_norms(matrix: sparse.csr_array, factors: Floats | None = None) -> Floats:
    """Of each row, after each column is multiplied by its factor."""
    entries = matrix.data if factors is None else matrix.data * factors[matrix.indices]
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return np.sqrt(np.bincount(rows, entries * entries, matrix.shape[0]))


def _split(matrices: Floats, least: float) -> tuple[Floats, Floats]:
    """Eigenvectors as columns, twice: scaled to invert the matrix, and where it is singular."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices))
    values = values[..., None, :]
    return vectors * np.where(values > least, values, np.inf) ** -0.5, vectors * (values <= least)


def inverse_root(
    matrix: sparse.csr_array, home: Ints, least: float
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Each condition's block is inverted alone, and the shared parameters by Schur's complement."""
    size = len(home)
    if size <= _LARGEST_DENSE:
        root, ridges = _split(matrix.toarray(), least)
        return sparse.csr_array(root), sparse.csr_array(ridges[:, ridges.any(axis=0)])
    own, shared = np.flatnonzero(home >= 0), np.flatnonzero(home < 0)
    _, first, sizes = np.unique(home[own], return_index=True, return_counts=True)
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
    def quantities(x: Floats) -> tuple[Floats, sparse.csr_array]:
        values = objective.model.natural(x)
        slopes = np.where(objective.unknowns.scale == Scale.LOG, values, 1)
        return values, sparse.csr_array(
            (slopes, np.arange(len(x)), np.arange(len(x) + 1)), (len(x),) * 2
        )

    return quantities
