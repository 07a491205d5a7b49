"""Widens a likelihood about its optimum, until it agrees with the intervals of the fit.

After Chandler and Bate (2007, Biometrika 94:167).
"""

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.inference.fit import ObjectiveFit
from heterocell.engine.inference.objective import Objective


class Widening:
    """A linear map from a point to the one at which the likelihood is read."""

    def __init__(self, fit: ObjectiveFit, widen: bool) -> None:
        self._fit = fit
        self._matrix: Floats | None = None
        clusters = fit.uncertainty.clusters
        if clusters is None or not widen:
            return
        factors = np.nan_to_num(fit.parameter_widening(), nan=1).clip(1e-3)
        if clusters.tentative and (factors == 1).all():
            return
        root = fit.uncertainty.covariance.root.toarray()
        errors = np.linalg.norm(root, axis=1)
        free = np.flatnonzero(errors > 0)
        narrow = (root @ root.T)[np.ix_(free, free)]
        wide = (clusters.moves.T @ clusters.moves)[np.ix_(free, free)]
        # A few clusters span only a few directions, so the observations fill in the others.
        wide += narrow * clusters.independent_share
        sizes = factors[free] / np.sqrt(wide.diagonal())
        narrow /= np.outer(errors[free], errors[free])
        self._matrix = np.diag(1 / factors)
        inner = _power(narrow, 0.5) @ _power(wide * np.outer(sizes, sizes), -0.5)
        self._matrix[np.ix_(free, free)] = errors[free, None] * inner / errors[free]

    @property
    def is_identity(self) -> bool:
        """Whether the likelihood stays as it is."""
        return self._matrix is None

    def narrowed(self, x: Floats) -> Floats:
        """Return where the likelihood is read, for points of shape (points, parameters)."""
        if self._matrix is None:
            return x
        centre, objective = self._fit.x, self._fit.objective
        read = centre + (x - centre) @ self._matrix.T
        return np.asarray(read.clip(objective.lower, objective.upper))

    def widened(self, moves: Floats) -> Floats:
        """Return the moves from the optimum that `narrowed` turns into these."""
        if self._matrix is None:
            return moves
        return np.asarray(np.linalg.solve(self._matrix, moves.T).T, dtype=float)

    def values(self, objective: Objective, x: Floats) -> Floats:
        """Return the objective with its likelihood widened, and its priors as they are."""
        if self._matrix is None:
            return objective.values(x)
        parameters, read = objective.parameters, self.narrowed(x)
        values = objective.values(read)
        if parameters.priors.any():
            here, there = ([parameters.log_prior(p)[0] for p in points] for points in (x, read))
            values += np.subtract(here, there)
        return values


def _power(matrix: Floats, exponent: float) -> Floats:
    """Return a power of a covariance matrix, which counts as 1 where it is singular."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.where(values > 1e-12, values, 1) ** exponent @ vectors.T)
