"""Tests a fit: how far the data lie from it, against how far data drawn from it do."""

from copy import copy
from dataclasses import replace

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.engine.inference.objective import FINE
from heterocell.engine.mixtures.analyses.binned_draws import BinnedDraws, binned_draws
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.ratio_tests import MAX_TESTED_PARAMETERS
from heterocell.engine.mixtures.analyses.resampling import Resampler, bootstrap_of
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
from heterocell.engine.tables.groups import Levels, places_by_code
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_hypotheses import GoodnessResult, Misfit
from heterocell.schemas.mixture import Component

# A setting is a condition with one value of each covariate. Each is fitted freely, within these.
_CELLS_IN_SETTING, _MOST_SETTINGS = 10, 1000
# In standard deviations of a component. Such bins lose 0.3% of the information on its mean.
_BIN_WIDTH = 0.2
# A bin costs about as much to refit and score as so many cells do to draw, refit and score.
_CELLS_FOR_BIN = 2
# The gain in log-likelihood at which the refit of a draw stops.
_TOLERANCE = 1e-3
# About the standard deviation of the statistic where two components have been fitted.
_LEAST_SPREAD = 0.1


def _statistics(excess: Floats, cells: np.ndarray) -> Floats:
    """Return Anderson and Darling's statistics. `excess` has GRID as a further, last axis."""
    return np.asarray(np.mean(excess**2 / (GRID * (1 - GRID)), axis=-1) / cells.clip(1e-300))


def distances(fit: MixtureFit, cells: CellCounts) -> Floats:
    """Return Anderson and Darling's statistic by condition; with replicates, within dishes."""
    if fit.spec.replicate:
        fit = with_own_fields(fit, cells)
    conditions = len(fit.model.present)
    count = cells.rows.cells
    condition = fit.model.groups.condition[cells.group]
    excess = excess_cells(*fitted_shares(fit.cdf, cells), count, condition, conditions)
    return _statistics(excess, np.bincount(condition, count, conditions))


class CellDistances:
    """Gives `distances` for cells that are drawn from a fit one by one, and refitted."""

    def __init__(self, fit: MixtureFit, resampler: Resampler) -> None:
        self._fit, self._resampler = fit, resampler
        self.rows = fit.sample.n_cells

    def __call__(self, seed: int, draws: range) -> Floats:
        """Return the statistics, of shape (draws, conditions)."""
        fit, found = self._fit, []
        for draw in draws:
            random = np.random.default_rng([seed, draw])
            cells = CellCounts.collapsed(*self._resampler.bootstrap(random))
            x = fit.objective_on(cells).maximise(fit.x, _TOLERANCE, near=True).x[0]
            found.append(distances(fit.like(fit.model, x), cells))
            if fit.cancelled[0]:
                break
        return np.array(found)


class BinnedDistances:
    """Gives the same for counts that are drawn in bins."""

    def __init__(self, fit: MixtureFit, source: MixtureFit, bins: BinnedDraws) -> None:
        self._fit, self._bins = fit, bins
        cells = bins.expected
        self.rows = len(cells)
        self._objective = fit.objective_on(cells)
        self._groups, self._place = np.unique(cells.group, return_inverse=True)
        self._condition = fit.model.groups.condition[cells.group]
        self._conditions = len(fit.model.present)
        self._cells = np.bincount(self._condition, cells.rows.cells, self._conditions)
        self._roots = self._roots_within_bins(*fitted_shares(source.cdf, cells))

    def _roots_within_bins(self, low: Floats, high: Floats) -> Floats:
        """Return for each condition a root of the covariance on GRID that bins take from `excess`.

        The statistic spreads a bin's cells evenly over it, whereas real ones lie there at random.
        """
        hidden = self._bins.expected.rows.cells * self._bins.hidden
        lesser = np.minimum.outer(*[np.arange(len(GRID))] * 2)
        roots = np.zeros((self._conditions, len(GRID), len(GRID)))
        for condition, own in enumerate(places_by_code(self._condition)):
            below = ((GRID[:, None] - low[own]) / (high - low)[own].clip(1e-300)).clip(0, 1)
            covariance = (below @ hidden[own])[lesser] - below * hidden[own] @ below.T
            # The addition to the diagonal outweighs the rounding of that difference.
            jitter = 1e-12 * self._cells[condition] + 1e-300
            roots[condition] = np.linalg.cholesky(covariance + jitter * np.eye(len(GRID)))
        return roots

    def _refitted_fields(self, counts: Floats) -> Floats:
        """Return the fields of the fit to each row of `counts`, as (draws, groups, fields)."""
        fit, objective = self._fit, copy(self._objective)
        points = []
        for own in counts:
            # The windows' rows follow, and keep their counts, as every stratum does.
            all_counts = np.append(own, self._objective.terms.counts[len(own) :])
            objective.terms = objective.terms._replace(counts=all_counts)
            points.append(objective.maximise(fit.x, _TOLERANCE, near=True).x[0])
        if not fit.spec.replicate:
            return fit.model.fields(np.array(points), self._groups)
        cells, found = self._bins.expected, []
        for x, own in zip(points, counts, strict=True):
            drawn = CellCounts(cells.group, replace(cells.rows, count=own))[own > 0]
            found.append(with_own_fields(fit.like(fit.model, x), drawn).fields[self._groups])
        return np.array(found)

    def __call__(self, seed: int, draws: range) -> Floats:
        """Return the statistics, of shape (draws, conditions)."""
        randoms = [np.random.default_rng([seed, draw]) for draw in draws]
        counts = np.array([self._bins.counts(each) for each in randoms])
        # All draws are scored at once, as if each had groups and conditions of its own.
        stacked = copy(self._fit)
        stacked.fields = np.vstack(list(self._refitted_fields(counts)))
        draw, row = np.nonzero(counts)
        group = draw * len(self._groups) + self._place[row]
        low, high = fitted_shares(stacked.cdf, CellCounts(group, self._bins.expected.rows[row]))
        part = draw * self._conditions + self._condition[row]
        excess = excess_cells(low, high, counts[draw, row], part, len(draws) * self._conditions)
        scores = np.array([each.standard_normal((*self._roots.shape[:2], 1)) for each in randoms])
        noise = (self._roots @ scores)[..., 0]
        return _statistics(excess.reshape(noise.shape) + noise, self._cells)


def drawn_distances(fit: MixtureFit) -> CellDistances | BinnedDistances:
    """Return the faster way to draw the statistics. Its `rows` are those of one draw."""
    resampler = bootstrap_of(fit)
    # Groups that differ only in their covariates have the same parameters, and are neighbours.
    levels = np.array([each.codes for each in fit.model.groups.levels.values()])
    block = np.diff(levels, prepend=levels[:, :1]).any(axis=0).cumsum()
    most_rows = fit.sample.n_cells / _CELLS_FOR_BIN
    if bins := binned_draws(resampler, block, _BIN_WIDTH, most_rows):
        return BinnedDistances(fit, resampler.fit, bins)
    return CellDistances(fit, resampler)


def bootstrap_of_distances(observed: Floats, drawn: Floats, draws: int) -> Bootstrap:
    """Return the test of each condition's statistic, and in the last place that of their sum."""
    drawn = np.column_stack([drawn, drawn.sum(axis=1)])
    return Bootstrap(np.append(observed, observed.sum()), drawn, draws, least_spread=_LEAST_SPREAD)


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


def goodness_of_fit(fit: MixtureFit, bootstrap: Bootstrap, seed: int) -> GoodnessResult:
    """Return the tests of a fit, given the finished `bootstrap_of_distances`."""
    pairs = zip(np.asarray(bootstrap.observed), bootstrap.p_value(), strict=True)
    *conditions, overall = (Misfit(statistic=s, p_value=p) for s, p in pairs)
    result = GoodnessResult(
        **dict(overall),
        conditions=dict(zip(fit.model.groups.conditions, conditions, strict=True)),
        draws=bootstrap.made,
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
