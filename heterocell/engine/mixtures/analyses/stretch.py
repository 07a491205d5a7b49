"""Widens a likelihood about its optimum, until it agrees with the intervals of the fit.

After Chandler and Bate (2007, Biometrika 94:167).
"""

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.fitting.clusters import ConditionJackknife
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.report import free_weights
from heterocell.engine.mixtures.modelling.objective import Objective


def parameter_widening(fit: MixtureFit) -> Floats:
    """Return each parameter's factor; NaN for one that a single replicate decides."""
    identity = sparse.eye_array(len(fit.x), format="csr")
    found = fit.uncertainty.widening(lambda x: (x, identity))
    # A parameter at a bound has no spread to measure, so it is given the largest of the others.
    largest = np.fmax.reduce(found, initial=1)
    return np.where(fit.uncertainty.at_bound & ~np.isnan(found), largest, found)


def named_widening(fit: MixtureFit) -> dict[str, float]:
    """Return the factors by the names in the fit's result, or none if cells are independent."""
    if fit.uncertainty.clusters is None:
        return {}
    found = dict(zip(fit.labels, parameter_widening(fit).tolist(), strict=True))
    if weights := free_weights(fit):
        factors = fit.uncertainty.widening(fit.by_condition).reshape(len(fit.model.present), -1)
        for name, (condition, component) in weights.items():
            found[name] = float(factors[condition, fit.model.offsets[component]])
    return found


class Stretch:
    """A linear map from a point to the one at which the likelihood is read."""

    def __init__(self, fit: MixtureFit, widen: bool) -> None:
        self._fit = fit
        self._matrix: Floats | None = None
        clusters = fit.uncertainty.clusters
        if clusters is None or not widen:
            return
        factors = np.nan_to_num(parameter_widening(fit), nan=1).clip(1e-3)
        if isinstance(clusters, ConditionJackknife) and (factors == 1).all():
            return
        root = fit.uncertainty.covariance.root.toarray()
        errors = np.linalg.norm(root, axis=1)
        free = np.flatnonzero(errors > 0)
        narrow = (root @ root.T)[np.ix_(free, free)]
        wide = (clusters.moves.T @ clusters.moves)[np.ix_(free, free)]
        # A few replicates span only a few directions, so the cells fill in the others.
        wide += narrow * (1 if fit.ids is None else 1e-6)
        sizes = factors[free] / np.sqrt(wide.diagonal())
        narrow /= np.outer(errors[free], errors[free])
        self._matrix = np.diag(1 / factors)
        inner = _power(narrow, 0.5) @ _power(wide * np.outer(sizes, sizes), -0.5)
        self._matrix[np.ix_(free, free)] = errors[free, None] * inner / errors[free]

    @property
    def is_identity(self) -> bool:
        return self._matrix is None

    def narrowed(self, x: Floats) -> Floats:
        """Return where the likelihood is read, for points of shape (points, parameters)."""
        if self._matrix is None:
            return x
        fit = self._fit
        return np.asarray(np.clip(fit.x + (x - fit.x) @ self._matrix.T, *fit.model.unknowns[:2]))

    def widened(self, moves: Floats) -> Floats:
        """Return the moves from the optimum that `narrowed` turns into these."""
        if self._matrix is None:
            return moves
        return np.asarray(np.linalg.solve(self._matrix, moves.T).T, dtype=float)

    def values(self, objective: Objective, x: Floats) -> Floats:
        """Return the objective with its likelihood widened, and its priors as they are."""
        if self._matrix is None:
            return objective.values(x)
        model, read = self._fit.model, self.narrowed(x)
        values = objective.values(read)
        if model.unknowns.priors.any():
            values += [
                model.log_prior(one)[0] - model.log_prior(other)[0]
                for one, other in zip(x, read, strict=True)
            ]
        return values


def _power(matrix: Floats, exponent: float) -> Floats:
    """Return a power of a covariance matrix, which counts as 1 where it is singular."""
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors * np.where(values > 1e-12, values, 1) ** exponent @ vectors.T)
