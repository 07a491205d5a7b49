"""The curvature of the log-likelihood at its maximum, from scores and from second differences."""

from collections.abc import Callable

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.calibration.integrals.likelihood import MarginalLikelihood
from heterocell.engine.inference.parameters import Parameters
from heterocell.engine.inference.scale import Scale
from heterocell.engine.inference.scoring import Ascent

# With this many cells for each parameter, the covariance of their scores stands for the Hessian.
_MANY = 20
# With this many, a direction in which no cell has a score is a ridge.
_ENOUGH = 4
# This many must do for both where traces have jumps. Each trace has few draws, and second
# differences would mostly show which of them jump.
_FEW = 2
# Eigenvalues of the scores' correlations: of a ridge, and of a direction that is nearly flat.
_RIDGE, _FLAT = 1e-8, 1e-3
# Two parameters whose scores correlate more than this have one and the same effect.
_ALIKE = 0.975
# The steps in standard errors, for a smooth likelihood and for one with jumps.
_STEP, _WIDE_STEP = 0.3, 0.8
_LONGEST_LOG_STEP = 0.2


class CurvatureProbe:
    """Chooses steps from an ascent's end along which the scores are uncorrelated, and uses them.

    `steps`, of shape (directions, parameters), is empty if the scores alone will do.
    """

    def __init__(self, likelihood: MarginalLikelihood, ascent: Ascent) -> None:
        parameters, cells = likelihood.spec.parameters, likelihood.cells
        x, scores = ascent.x, ascent.scores
        assert scores is not None
        self._x, self._products = x, scores.products
        self._free = free = (ascent.lower < x) & (x < parameters.upper)
        self._vanished = (x <= ascent.lower) & likelihood.spec.has_role("cv", "sd", "noise")
        is_rough = cells.jumps and len(likelihood.traces) > 0
        self._reliable = cells.n_observations >= (_FEW if is_rough else _ENOUGH) * len(x)
        size = np.sqrt(scores.products.diagonal()[free].clip(1e-200))
        values, vectors = np.linalg.eigh(scores.products[np.ix_(free, free)] / size / size[:, None])
        kept = values > (_RIDGE if self._reliable else -np.inf)
        roots = np.sqrt(values[kept].clip(0 if self._reliable else 0.1))
        # The curvature is root @ (the one along the directions) @ root.T.
        self._root, directions = np.zeros((2, len(x), len(roots)))
        self._root[free] = vectors[:, kept] * roots * size[:, None]
        directions[free] = vectors[:, kept] / roots / size[:, None]
        step = _WIDE_STEP if cells.jumps else _STEP
        room = (_room(parameters, x)[:, None] / np.abs(directions).clip(1e-300))[free]
        self._lengths = np.minimum(step, room.min(axis=0, initial=np.inf))
        truncated = len(cells.count) > cells.n_cells
        enough = cells.n_observations >= (_FEW if is_rough else _MANY) * len(x)
        # Along a direction that is nearly flat, a step within reach would show only noise.
        self._probed = ((self._lengths > step / 10) & (values[kept] > _FLAT)) | (not self._reliable)
        self._probed &= truncated or not enough
        if enough and not truncated and ascent.flattening:
            # As in Huber's sandwich, a variance is the scatter over the square of the curvature.
            self._root *= np.square(ascent.flattening)[:, None]
        self.steps = (directions * self._lengths).T[self._probed]

    def differences(self, value: Callable[[Floats], float]) -> Floats:
        """Return a function's negative second differences, shape (directions, directions)."""
        x, steps = self._x, self.steps
        middle = value(x)
        ahead, behind = (np.array([value(x + sign * step) for step in steps]) for sign in (1, -1))
        found = np.diag(2 * middle - ahead - behind)
        for i, j in zip(*np.tril_indices(len(steps), -1), strict=True):
            found[i, j] = found[j, i] = (
                ahead[i] + ahead[j] - middle - value(x + steps[i] + steps[j])
            )
        return np.asarray(found)

    def curvature(self, differences: Floats) -> Floats:
        """Return the negative Hessian, given the differences of the whole log posterior."""
        inner, lengths = np.eye(len(self._lengths)), self._lengths[self._probed]
        if np.isfinite(differences).all():
            inner[np.ix_(self._probed, self._probed)] = differences / lengths / lengths[:, None]
        values, vectors = np.linalg.eigh(inner)
        half = self._root @ vectors * np.sqrt(values.clip(0.02 if self._reliable else 1e-6))
        for k in self._confounded():
            # The others keep their errors, and this one is left with no curvature.
            half -= np.outer(half @ half[k], half[k]) / max(half[k] @ half[k], 1e-300)
        held = np.diag(np.where(self._free, 0, self._products.diagonal()))
        return np.asarray(half @ half.T + held)

    def _confounded(self) -> Ints:
        """Return the free parameters that the data cannot tell from a spread that ended at 0."""
        size = np.sqrt(self._products.diagonal().clip(1e-300))
        alike = np.abs(self._products / size / size[:, None])[self._vanished] > _ALIKE
        return np.flatnonzero(self._free & alike.any(axis=0))


def _room(parameters: Parameters, x: Floats) -> Floats:
    """Return how far each parameter may move in one step, so that two stay within its bounds."""
    room = np.minimum(x - parameters.lower, parameters.upper - x) / 2.5
    longest = np.where(parameters.scale == Scale.LOG, _LONGEST_LOG_STEP, np.inf)
    return np.asarray(np.minimum(room, longest))
