"""The variance of estimates where cells are not independent: in replicates, or by their ids."""

from functools import cached_property, partial

import numpy as np
import polars as pl
from scipy import sparse, special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.clusters import Jackknife, Sandwich
from heterocell.engine.inference.leverage import Leverage
from heterocell.engine.inference.objective import FINE
from heterocell.engine.inference.scale import Scale
from heterocell.engine.inference.uncertainty import Linearised
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.scores import summed_scores
from heterocell.engine.mixtures.modelling.specification import REPLICATE
from heterocell.engine.statistics import Z_95

# Conditions widen an interval only if chance gives their spread less often than this.
_BEYOND_CHANCE = 0.01
# A refit without one condition takes so many steps. Further on, it would only drift along a ridge.
_NEAR_STEPS = 4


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


def field_precisions(model: MixtureModel, fields: Floats) -> Floats:
    """Return roughly one over the standard error that one cell gives, by group and field."""
    scale, unit = model.field_kinds.T
    weights = np.repeat(fields[:, model.offsets[:-1]], np.diff(model.offsets), axis=1)
    weights = weights.clip(1e-6, 1)
    units = np.where(unit >= 0, np.abs(fields[:, unit]), 1).clip(1e-300)
    return np.where(scale == Scale.LOGIT, weights**-0.5, weights**0.5 / units)


def _weighted_jacobian(model: MixtureModel, x: Floats) -> sparse.csr_array:
    """Return the Jacobian of all groups' fields, in units of their rough standard errors."""
    fields, jacobian = model.of_groups(x)
    weights = np.nan_to_num(field_precisions(model, fields)) * np.sqrt(model.cells)[:, None]
    return sparse.csr_array(sparse.diags_array(weights.ravel()) @ jacobian)


def refitted_on(
    objective: MixtureObjective, cells: CellCounts, x: Floats, held: Bools, steps: int = 0
) -> tuple[MixtureObjective, Floats]:
    """Return the objective on some of the cells and its optimum, after `steps` if given.

    Parameters that do not reach those cells are held.
    """
    model = objective.model
    part = MixtureObjective(model, cells, objective.cancelled)
    part = part.holding(held | ~np.isin(np.arange(model.size), model.slots[part.terms.groups]), x)
    return part, part.maximise(x, FINE, near=steps > 0, steps=steps).x[0]


class ReplicateJackknife(Jackknife):
    """Refits without each replicate in turn. `unit` is each group's replicate."""

    _steps = 0

    def __init__(self, objective: MixtureObjective, x: Floats, unit: Ints) -> None:
        model = objective.model
        scaling = scales_and_offsets(model)
        filled = np.unique(unit[model.cells > 0])
        count = len(filled)
        self._unit = np.searchsorted(filled, unit).clip(max=count - 1)
        # By replicate: which scales and offsets are its own. A reference has none.
        scaled = range(count if scaling.any() else 0)
        self._scales = np.array(
            [scaling & np.isin(np.arange(len(x)), model.slots[self._unit == k]) for k in scaled]
        )
        points = np.array([self._without(objective, x, each) for each in range(count)])
        rows = np.repeat(self._unit, model.offsets[-1])
        leverage = partial(Leverage, _weighted_jacobian(model, x), rows, model.home)
        # With one reference, values are on its scale by definition. Several are a chance draw.
        known = scaling & (sum(not own.any() for own in self._scales) == 1)
        super().__init__(x, points, leverage, replicate_parameters(model), known)

    def _without(self, objective: MixtureObjective, x: Floats, unit: int) -> Floats:
        cells = objective.cells[self._unit[objective.cells.group] != unit]
        held = np.zeros(len(x), dtype=bool)
        if len(self._scales) and not self._scales[unit].any():
            # Without the reference, the next replicate fixes the scale.
            following = np.roll(self._scales, -unit, axis=0)
            held = following[following.any(axis=1).argmax()]
        return refitted_on(objective, cells, x, held, self._steps)[1] if len(cells) else x


class ConditionJackknife(ReplicateJackknife):
    """The jackknife over conditions, for a formula that misses them.

    It widens an interval only where the conditions disagree by more than chance.
    """

    tentative = True
    _steps = _NEAR_STEPS

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        errors, df = self._between(at)
        disagree = df * errors**2 > special.chdtri(df, _BEYOND_CHANCE) * at.errors**2
        half_width = np.where(disagree, special.stdtrit(df, 0.975) * errors, Z_95 * at.errors)
        return np.where(disagree, errors, at.errors), half_width


class CellSandwich(Sandwich):
    """The sandwich over simulated cells that have several rows. `ids` is each row's cell."""

    def __init__(self, model: MixtureModel, x: Floats, root: sparse.csr_array, ids: Ints) -> None:
        super().__init__(x, root, partial(summed_scores, model, x, ids), int(ids.max()) + 1)
        self._model, self._ids = model, ids

    @cached_property
    def _changes_intervals(self) -> bool:
        """Whether any parameter rests on two rows of one cell."""
        model = self._model
        if (model.home < 0).any():
            return True
        pairs = self._ids * len(model.present) + model.groups.condition[model.sample.group]
        return pl.Series(pairs).n_unique() < len(pairs)

    def widened(self, at: Linearised) -> tuple[Floats, Floats]:
        return super().widened(at) if self._changes_intervals else (at.errors, Z_95 * at.errors)
