"""Variances for observations that come in clusters: the jackknife and the sandwich."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse, special

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.inference.leverage import Leverage
from heterocell.engine.inference.uncertainty import (
    Clusters,
    Linearised,
    Quantities,
    Variation,
    row_norms,
)
from heterocell.engine.statistics import Z_95

# The least share of an interval, and of a test, that other clusters must be able to check.
_CHECKED_INTERVAL, _CHECKED_TEST = 0.5, 0.02


class Jackknife(Clusters):
    """The variance between refits that each leave out one cluster.

    `points` are those refits, of shape (clusters, parameters). `leverage` takes the parameters to
    hold. `own` marks those of a single cluster, and `known` those that intervals take as given.
    """

    def __init__(
        self,
        x: Floats,
        points: Floats,
        leverage: Callable[[Bools], Leverage],
        own: Bools,
        known: Bools,
    ) -> None:
        self._x, self.points = x, points
        self._own, self._known = own, known
        self._leverage_holding = leverage

    @cached_property
    def _leverage(self) -> Leverage:
        return self._leverage_holding(self._known)

    @property
    def moves(self) -> Floats:
        return np.asarray((self.points - self._x) * np.sqrt(1 - 1 / len(self.points)))

    def _between(self, at: Linearised) -> tuple[Floats, Floats]:
        """Return the standard errors, NaN where the clusters cannot tell, and their df."""
        common = sparse.csr_array(at.jacobian @ sparse.diags_array(1.0 * ~self._own))
        weights = self._leverage.separately(common)
        others = np.array([at.quantities(point)[0] for point in self.points])
        with np.errstate(all="ignore"):
            moves = np.where(at.logged, at.values * np.log(others / at.values), others - at.values)
        errors = np.sqrt((weights.factors * moves**2).sum(axis=0)) * (row_norms(common) > 0)
        return np.where(weights.checked < _CHECKED_INTERVAL, np.nan, errors), weights.df

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        errors, df = self._between(at)
        half_width = special.stdtrit(df, 0.975) * errors
        return np.maximum(at.errors, errors), np.maximum(Z_95 * at.errors, half_width)

    def variation(self, contrasts: Quantities) -> Variation | None:
        leverage = self._leverage_holding(np.zeros_like(self._own))
        values, jacobian = contrasts(self._x)
        weights, summed_df = leverage.jointly(jacobian.toarray())
        if weights.checked[0] < _CHECKED_TEST:
            return None
        moves = np.sqrt(weights.factors) * [contrasts(point)[0] - values for point in self.points]
        return Variation(moves.T @ moves, float(weights.df[0]), summed_df)


class Sandwich(Clusters):
    """The covariance from each cluster's summed scores (Liang and Zeger 1986, Biometrika 73:13).

    `scores` returns them, in the shape (clusters, parameters), when they are first needed.
    `root @ root.T` is the covariance for independent observations.
    """

    independent_share = 1e-6

    def __init__(
        self, x: Floats, root: sparse.csr_array, scores: Callable[[], sparse.csr_array], count: int
    ) -> None:
        self._x, self._root, self._scores = x, root, scores
        self._df = count - 1.0

    @cached_property
    def moves(self) -> Floats:
        scores = self._scores()
        if scores.shape[0] > scores.shape[1]:
            gram = self._root.T @ (scores.T @ scores) @ self._root
            values, vectors = np.linalg.eigh(gram.toarray())
            whitened = vectors * np.sqrt(values.clip(0))
        else:
            whitened = self._root.T @ scores.toarray().T
        return np.asarray((self._root @ whitened).T * np.sqrt(1 + 1 / self._df))

    def variation(self, contrasts: Quantities) -> Variation:
        moves = self.moves @ contrasts(self._x)[1].T
        return Variation(moves.T @ moves, self._df, self._df * moves.shape[1])

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        errors = np.sqrt(sum((at.jacobian @ move) ** 2 for move in self.moves) + 0 * at.errors)
        return errors, special.stdtrit(self._df, 0.975) * errors
