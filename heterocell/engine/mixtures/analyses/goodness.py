"""Tests a fit: how far the data lie from it, against how far data drawn from it do."""

from copy import copy

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.comparison import bootstrap_p_value
from heterocell.engine.inference.objective import FINE
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.ratio_tests import MAX_TESTED_PARAMETERS
from heterocell.engine.mixtures.analyses.resampling import bootstrap_of
from heterocell.engine.mixtures.fitting.clusters import replicate_parameters, scales_and_offsets
from heterocell.engine.mixtures.fitting.dishes import with_own_fields
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.misfit import GRID, excess_cells, fitted_shares
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.sample import Groups, Sample
from heterocell.engine.mixtures.modelling.specification import CONDITION, Specification
from heterocell.engine.mixtures.search.seeds import with_strengths
from heterocell.engine.tables.groups import Levels
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_hypotheses import GoodnessResult, Misfit
from heterocell.schemas.mixture import Component

# A setting is a condition with one value of each covariate. Each is fitted freely, within these.
_CELLS_IN_SETTING, _MOST_SETTINGS = 10, 1000


def distances(fit: MixtureFit, cells: CellCounts) -> Floats:
    """Return Anderson and Darling's statistic by condition; with replicates, within dishes."""
    if fit.spec.replicate:
        fit = with_own_fields(fit, cells)
    conditions = len(fit.model.present)
    count = cells.rows.cells
    condition = fit.model.groups.condition[cells.group]
    excess = excess_cells(*fitted_shares(fit.cdf, cells), count, condition, conditions)
    total = np.maximum(np.bincount(condition, count, conditions), 1e-300)[:, None]
    return np.asarray(np.mean(excess**2 / (total * GRID * (1 - GRID)), axis=1))


def drawn_distances(fit: MixtureFit, seed: int, draws: range) -> Floats:
    """Return `distances` for data drawn from the fit and refitted, by draw and condition."""
    resampler = bootstrap_of(fit)
    found = []
    for draw in draws:
        cells = CellCounts.collapsed(*resampler.bootstrap(np.random.default_rng([seed, draw])))
        x = fit.objective_on(cells).maximise(fit.x).x[0]
        found.append(distances(fit.like(fit.model, x), cells))
        if fit.cancelled[0]:
            break
    return np.array(found)


def _without_formulas(fit: MixtureFit) -> MixtureFit | None:
    """Return the fit with free fields in place of formulas and shared ones, if it has a test.

    Each dish's own parameters hide a misfit of those from `distances`, so they are tested against
    this fit, by the spread between replicates.
    """
    model, spec = fit.model, fit.spec
    if not spec.replicate or (replicate_parameters(model) > scales_and_offsets(model)).any():
        return None
    inputs = [model.groups.condition, model.unscaled(model.slots), model.wiring.constants]
    table = np.column_stack(inputs)
    _, first, setting = np.unique(table, return_index=True, return_inverse=True, axis=0)
    if len(first) * _CELLS_IN_SETTING > fit.sample.n_cells or len(first) > _MOST_SETTINGS:
        return None
    sample, order = _regrouped(fit.sample, setting, spec.replicate)
    listed = [Component(name=part.name, family=part.family_name) for part in spec.components]
    request = spec.request.model_copy(update={"components": listed, "shared": [], "ode": None})
    present = model.present[model.groups.condition[first]]
    free = MixtureModel(Specification(request, spec.columns), sample, present)
    if not model.size < free.size <= MAX_TESTED_PARAMETERS:
        return None
    objective = MixtureObjective(free, sample.cells, fit.cancelled)
    start = np.array([each.searched(each.neutral or 0.0) for each in free.settings])
    targets = with_strengths(objective, fit.fields[None, order[objective.terms.groups]])
    x = objective.maximise(objective.match_fields(start, targets, tolerance=FINE), FINE).x[0]
    return fit.like(free, x)


def _regrouped(sample: Sample, condition: Ints, replicate: str) -> tuple[Sample, Ints]:
    """Return the sample with these conditions of its groups, and each new group's old number."""
    order = np.lexsort([sample.groups.levels[replicate].codes, condition])
    levels = {k: Levels(v.labels, v.codes[order]) for k, v in sample.groups.levels.items()}
    levels[CONDITION] = Levels(list(map(str, range(condition.max() + 1))), condition[order])
    twin = copy(sample)
    twin.groups = Groups(levels, {k: v[order] for k, v in sample.groups.covariates.items()})
    twin.group = np.argsort(order)[sample.group]
    twin.cells = CellCounts.collapsed(twin.group, sample.rows)
    return twin, order


def goodness_of_fit(fit: MixtureFit, drawn: Floats, seed: int) -> GoodnessResult:
    """Return the tests of a fit, given its `drawn_distances`."""
    own = distances(fit, fit.sample.cells)
    rows = zip(fit.model.groups.conditions, own, bootstrap_p_value(own, drawn), strict=True)
    result = GoodnessResult(
        statistic=own.sum(),
        p_value=float(bootstrap_p_value(own.sum(), drawn.sum(axis=1))),
        conditions={label: Misfit(statistic=s, p_value=p) for label, s, p in rows},
        seed=seed,
        warnings=[],
    )
    if (free := _without_formulas(fit)) and (test := Pair(fit, free).scaled):
        result.between_conditions_p_value = test.p_value
        # The chance that the lower of two independent p-values is as low (Tippett 1931).
        result.p_value = 1 - (1 - min(result.p_value, test.p_value)) ** 2
    elif free:
        message = (
            "Only the shape within each replicate was tested. To test the formulas and shared "
            "fields as well, measure each condition in two or more replicates."
        )
        result.warnings.append(Notice(code="too_few_replicates", message=message))
    return result
