"""Fits in which each dish has parameters of its own. A dish is one replicate of one condition.

Dishes that differ make their pooled cells look wider, skewed or mixed. So questions about the shape
of a distribution, such as its family and its number of components, are asked within dishes.
"""

from copy import copy
from dataclasses import replace
from itertools import pairwise

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.objective import FINE
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.misfit import MATTERS, check_fit, largest_gap, matters
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.schemas.mixture_results import FitCheck

# Each field is shrunk to its pooled value as by so many cells, or small dishes would collapse.
_SHRINKAGE = 1.0
# Dishes are weighted as is best if their variance is this share of the cells', an SD of about 0.3.
_DISH_VARIANCE = 0.1
# Weights that differ by less than this factor are not worth a refit.
_NEARLY_EVEN = 1.05


def dish_of_groups(model: MixtureModel) -> Ints:
    """Return a number for each group's dish. The numbers rise with the groups."""
    labels, codes = model.groups.levels[str(model.spec.replicate)]
    return model.groups.condition * len(labels) + codes


def evened_counts(counts: Floats, dish: Ints) -> Floats | None:
    """Return rows' counts by which large dishes weigh about alike, or None if they already do.

    Otherwise the largest dish would decide a test nearly alone, and leave it little power.
    """
    sizes = np.bincount(dish, counts)
    weights = 1 / (1 + _DISH_VARIANCE * sizes)
    if weights[sizes > 0].max() < _NEARLY_EVEN * weights.min():
        return None
    return np.asarray(counts * weights[dish] * sizes.sum() / (weights @ sizes))


def with_counts(fit: MixtureFit, counts: Floats) -> MixtureFit:
    """Return the fit of the same rows with other counts."""
    sample = copy(fit.sample)
    sample.rows = replace(sample.rows, count=counts)
    sample.cells = CellCounts.collapsed(sample.group, sample.rows)
    model = copy(fit.model)
    model.sample = sample
    model.cells = sample.cells.per_group(len(model.cells))
    x = MixtureObjective(model, sample.cells, fit.cancelled).maximise(fit.x, FINE).x[0]
    return fit.like(model, x)


def split(cells: CellCounts, dish: Ints) -> list[CellCounts]:
    """Return the cells of each dish. `dish` is by group, and must not fall."""
    edges = np.flatnonzero(np.diff(dish[cells.group], prepend=-1, append=-1))
    return [cells[start:stop] for start, stop in pairwise(edges)]


def fit_dish(fit: MixtureFit, x: Floats, cells: CellCounts) -> tuple[Ints, Floats, float]:
    """Refit one dish from the pooled optimum x. Return its groups, their fields and its score.

    The score is the log-likelihood, and the fields have the shape (groups, fields).
    """
    model = fit.model
    objective = fit.objective_on(cells)
    groups, sizes = objective.terms.groups, objective.terms.cells
    objective = objective.holding(~np.isin(np.arange(model.size), model.slots[groups]), x)
    targets = np.empty((1, len(groups), model.offsets[-1], 2))
    targets[0, ..., 0] = model.fields(x, groups)
    targets[0, ..., 1] = _SHRINKAGE * (sizes / sizes.sum())[:, None]
    # The weight of an absent or a lone component has no logit.
    weights = targets[0][:, model.offsets[:-1]]
    weights[..., 1] *= (weights[..., 0] > 0) & (weights[..., 0] < 1)
    weights[..., 0] = weights[..., 0].clip(1e-13, 1 - 1e-13)
    targets[0][:, model.offsets[:-1]] = weights
    own = objective.maximise(x, targets=targets).x[0]
    likelihood = float(objective.values(own)[0]) - model.parameters.log_prior(own)[0]
    return groups, model.fields(own, groups), likelihood


def with_own_fields(fit: MixtureFit, cells: CellCounts) -> MixtureFit:
    """Return a copy of the fit whose `fields`, and so its CDF and draws, are each dish's own."""
    twin = copy(fit)
    twin.fields = fit.fields.copy()
    for dish in split(cells, dish_of_groups(fit.model)):
        groups, fields, _ = fit_dish(fit, fit.x, dish)
        twin.fields[groups] = fields
    return twin


def checked_with_dishes(fit: MixtureFit) -> FitCheck:
    """Return the check of misfit. A large gap that dishes could explain is sought within them."""
    gaps = dict(fit.misfit.conditions)
    doubtful = [label for label, each in gaps.items() if each.chance >= each.gap >= MATTERS]
    if not fit.spec.replicate or not doubtful:
        return fit.misfit
    within = check_fit(fit.model, with_own_fields(fit, fit.sample.cells).cdf, pooled=False)
    for label in doubtful:
        if matters(gap := within.conditions[label]):
            where = " and ".join(filter(None, [gap.where, "each replicate is fitted alone"]))
            gaps[label] = gap.model_copy(update={"where": where})
    return largest_gap(gaps)
