"""The variance of estimates where cells are not independent: in replicates, or by their ids."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse, special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.mixtures.fitting.leverage import Leverage
from heterocell.engine.mixtures.fitting.uncertainty import Linearised, Quantities, row_norms
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import FINE, Objective
from heterocell.engine.mixtures.modelling.scores import summed_scores
from heterocell.engine.mixtures.modelling.specification import REPLICATE
from heterocell.engine.statistics import Z_95

# The least share of an interval, and of a test, that replicates must be able to check.
_CHECKED_INTERVAL, _CHECKED_TEST = 0.5, 0.02
# Conditions widen an interval only if chance gives their spread less often than this.
_BEYOND_CHANCE = 0.01
# A refit without one condition takes so many steps. Further on, it would only drift along a ridge.
_NEAR_STEPS = 4


class Variation(NamedTuple):
    """The covariance of some contrasts, and how well it is known."""

    covariance: Floats
    # The degrees of freedom of one contrast's variance, and those of the sum over all.
    df: float
    summed_df: float


def repeated_ids(model: MixtureModel) -> Ints | None:
    """Return each row's simulated cell, numbered from 0, or None if no cell has two rows."""
    if model.spec.cell_id is None:
        return None
    ids = model.sample.selection.frame[model.spec.cell_id]
    if ids.has_nulls() or not 1 < ids.n_unique() < len(ids):
        return None
    numbers = ids.to_numpy()
    if ids.dtype.is_integer() and numbers.min() >= 0 and numbers.max() < 4 * len(numbers):
        # As a simulation numbers them, which needs no sorting.
        return np.asarray(np.cumsum(np.bincount(numbers) > 0)[numbers] - 1)
    return np.unique(numbers, return_inverse=True)[1]


def scales_and_offsets(model: MixtureModel) -> Bools:
    """Return which parameters are a replicate's scale or offset."""
    return np.array([key.owner == REPLICATE for key in model.keys], dtype=bool)


def replicate_parameters(model: MixtureModel) -> Bools:
    """Return which parameters belong to one replicate: a scale, an offset or `name[replicate]`."""
    column = model.spec.replicate
    own = [s for s, slot in enumerate(model.spec.slots) if column and slot.column == column]
    return np.isin(np.arange(model.size), model.slots[:, own])


def climbed_on(
    objective: Objective, cells: CellCounts, x: Floats, held: Bools, steps: int = 0
) -> tuple[Objective, Floats]:
    """Refit to some of the cells, in `steps` if given. What does not reach them is held."""
    model = objective.model
    part = Objective(model, cells, objective.cancelled)
    part = part.holding(held | ~np.isin(np.arange(model.size), model.slots[part.terms.groups]), x)
    return part, part.maximise(x, FINE, near=steps > 0, steps=steps).x[0]


class Jackknife:
    """Refits without each replicate in turn. `unit` is each group's replicate."""

    _steps = 0

    def __init__(self, objective: Objective, x: Floats, unit: Ints) -> None:
        self._model, self._x = objective.model, x
        self._own = replicate_parameters(self._model)
        scaling = scales_and_offsets(self._model)
        filled = np.unique(unit[self._model.cells > 0])
        count = len(filled)
        self._unit = np.searchsorted(filled, unit).clip(max=count - 1)
        # By replicate: which scales and offsets are its own. A reference has none.
        self._scales = np.array(
            [
                scaling & np.isin(np.arange(len(x)), self._model.slots[self._unit == each])
                for each in range(count if scaling.any() else 0)
            ]
        )
        self.points = np.array([self._without(objective, each) for each in range(count)])

    def _without(self, objective: Objective, unit: int) -> Floats:
        cells = objective.cells[self._unit[objective.cells.group] != unit]
        held = np.zeros(len(self._x), dtype=bool)
        if len(self._scales) and not self._scales[unit].any():
            # Without the reference, the next replicate fixes the scale.
            following = np.roll(self._scales, -unit, axis=0)
            held = following[following.any(axis=1).argmax()]
        return (
            climbed_on(objective, cells, self._x, held, self._steps)[1] if len(cells) else self._x
        )

    @cached_property
    def _leverage(self) -> Leverage:
        """With one reference, values are on its scale by definition. Several are a chance draw."""
        references = np.sum(~self._scales.any(axis=1)) if len(self._scales) else 0
        return Leverage(
            self._model, self._x, self._unit, scales_and_offsets(self._model) & (references == 1)
        )

    @property
    def moves(self) -> Floats:
        """Rows whose outer products sum to about the covariance of the parameters."""
        return np.asarray((self.points - self._x) * np.sqrt(1 - 1 / len(self.points)))

    def _between(self, at: Linearised) -> tuple[Floats, Floats]:
        """Return the standard errors, NaN where replicates cannot tell, and their df."""
        common = sparse.csr_array(at.jacobian @ sparse.diags_array(1.0 * ~self._own))
        weights = self._leverage.separately(common)
        others = np.array([at.quantities(point)[0] for point in self.points])
        with np.errstate(all="ignore"):
            moves = np.where(at.logged, at.values * np.log(others / at.values), others - at.values)
        errors = np.sqrt((weights.factors * moves**2).sum(axis=0)) * (row_norms(common) > 0)
        return np.where(weights.checked < _CHECKED_INTERVAL, np.nan, errors), weights.df

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        errors, df = self._between(at)
        reach = special.stdtrit(df, 0.975) * errors
        return np.maximum(at.errors, errors), np.maximum(Z_95 * at.errors, reach)

    def variation(self, contrasts: Quantities) -> Variation | None:
        """Return None if no replicate can be checked against another in these contrasts."""
        leverage = Leverage(self._model, self._x, self._unit, np.zeros_like(self._own))
        values, jacobian = contrasts(self._x)
        weights, summed_df = leverage.jointly(jacobian.toarray())
        if weights.checked[0] < _CHECKED_TEST:
            return None
        moves = np.sqrt(weights.factors) * [contrasts(point)[0] - values for point in self.points]
        return Variation(moves.T @ moves, float(weights.df[0]), summed_df)


class ConditionJackknife(Jackknife):
    """For a formula that misses its conditions. They count as replicates where they disagree."""

    _steps = _NEAR_STEPS

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        errors, df = self._between(at)
        disagree = df * errors**2 > special.chdtri(df, _BEYOND_CHANCE) * at.errors**2
        reach = np.where(disagree, special.stdtrit(df, 0.975) * errors, Z_95 * at.errors)
        return np.where(disagree, errors, at.errors), reach


class Sandwich:
    """The covariance from each cell's summed scores (Liang and Zeger 1986, Biometrika 73:13).

    `root @ root.T` is the covariance for independent rows.
    """

    def __init__(self, model: MixtureModel, x: Floats, root: sparse.csr_array, ids: Ints) -> None:
        self._model, self._x, self._root, self._ids = model, x, root, ids
        self._df = float(ids.max())

    @cached_property
    def moves(self) -> Floats:
        """Rows whose outer products sum to the covariance of the parameters."""
        scores = summed_scores(self._model, self._x, self._ids)
        if scores.shape[0] > scores.shape[1]:
            values, vectors = np.linalg.eigh(
                (self._root.T @ (scores.T @ scores) @ self._root).toarray()
            )
            whitened = vectors * np.sqrt(values.clip(0))
        else:
            whitened = self._root.T @ scores.toarray().T
        return np.asarray((self._root @ whitened).T * np.sqrt(1 + 1 / self._df))

    @cached_property
    def changes_intervals(self) -> bool:
        """Whether any parameter rests on two rows of one cell."""
        model = self._model
        if (model.home < 0).any():
            return True
        pairs = pl.Series(
            self._ids * len(model.present) + model.groups.condition[model.sample.group]
        )
        return pairs.n_unique() < len(pairs)

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        if not self.changes_intervals:
            return at.errors, Z_95 * at.errors
        errors = np.sqrt(sum((at.jacobian @ move) ** 2 for move in self.moves) + 0 * at.errors)
        return errors, special.stdtrit(self._df, 0.975) * errors

    def variation(self, contrasts: Quantities) -> Variation:
        moves = self.moves @ contrasts(self._x)[1].T
        return Variation(moves.T @ moves, self._df, self._df * moves.shape[1])
