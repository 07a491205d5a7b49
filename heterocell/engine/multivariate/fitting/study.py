"""From a request and its rows to a fit: how many components there are, and which outliers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.multistart import polish
from heterocell.engine.inference.objective import FINE, ROUGH
from heterocell.engine.inference.optimum import SAME, Optimum, optima
from heterocell.engine.mixtures.fitting.growth import PATIENCE
from heterocell.engine.multivariate.fitting import outliers
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.starts import StartFinder
from heterocell.engine.multivariate.modelling.collapse import Collapse
from heterocell.engine.multivariate.modelling.model import MultivariateModel
from heterocell.engine.multivariate.modelling.objective import MultivariateObjective
from heterocell.engine.multivariate.modelling.sample import MultivariateSample
from heterocell.schemas.mixture_results import Candidate, Starts
from heterocell.schemas.problems import InvalidInputError

# A sample is maximised first if it has this many rows for each parameter, and is so much smaller.
_ROWS_PER_PARAMETER, _FEWEST_ROWS, _THINNING = 100, 20_000, 8
_COARSE_GAIN = 5.0
# In log-likelihood: `auto` needs its candidates no more exactly than this.
_CANDIDATE_TOLERANCE = 1e-2
# `auto` takes a component out of a condition in which it has fewer cells than this.
_VANISHING = 0.5
_MOST_PASSES = 4
# A component is small if its rows would hold up fewer covariances than this.
_FEW_COVARIANCES = 10


class SearchOutcome(NamedTuple):
    """A fit, where its starts ended, and what `auto` tried."""

    fit: MultivariateFit
    starts: Starts
    candidates: list[Candidate]
    # The best fit of fewer components that `auto` tried.
    smaller: MultivariateFit | None = None


def maximised(
    objective: MultivariateObjective, starts: Sequence[Floats], tolerance: float
) -> Optimum:
    """Return the best optimum from some starts. Among equals, the earlier one wins."""
    cells, x = objective.cells, np.array(starts)
    rows = max(_ROWS_PER_PARAMETER * x.shape[1], _FEWEST_ROWS)
    if len(cells) > _THINNING * rows:
        some = cells.thinned(max(rows, len(cells) // (2 * _THINNING)), np.random.default_rng(0))
        # Counted up, a sample of these cells overstates each gain so many times.
        coarse = MultivariateObjective(objective.model, objective.cancelled, some)
        found = optima(coarse.maximise(x, _COARSE_GAIN * len(cells) / len(some)))
        sound = [each.x for each in found if not len(each.collapsed) and each.value > -np.inf]
        x = np.array(sound) if len(sound) == len(x) else x
    best, *others = optima(objective.maximise(x, tolerance))
    for each in others:
        if Optimum(each.x, each.value - SAME, each.collapsed).rank < best.rank:
            best = each
    return best


def fit_from(
    model: MultivariateModel,
    starts: Sequence[Floats],
    tolerance: float,
    cancelled: Ints,
    order: Ints | None = None,
) -> MultivariateFit:
    """Return the best fit of a model from some starts."""
    objective = MultivariateObjective(model, cancelled)
    return MultivariateFit(objective, maximised(objective, starts, tolerance).x, order)


def _attempt(
    finder: StartFinder, sample: MultivariateSample, size: int, cancelled: Ints
) -> MultivariateFit | None:
    """Fit so many components as `auto` does, in which each condition keeps only those it needs.

    Return None if no condition needs them all.
    """
    spec, present = sample.spec, None
    most = (
        finder.sizes_within_replicates(size) if spec.replicates and size > 1 else np.array([size])
    )
    if finder.own_centres and not spec.request.shared:
        most = np.minimum(finder.sizes_by_condition(size), most)
        present = finder.structure_of(most)
    if most.max() < size:
        return None
    model = MultivariateModel(sample, size, present)
    fit = fit_from(model, finder.points(model), _CANDIDATE_TOLERANCE, cancelled)
    if len(model.present) == 1 or present is not None or "weight" in spec.request.shared:
        return fit
    sums = fit.objective.sums(fit.x)
    rows = np.zeros(model.present.shape)
    np.add.at(rows, model.stratum_condition, sums.support)
    own_covariance = "sigma" not in spec.request.shared and spec.request.covariance != "shared"
    needed = rows >= (
        max(Collapse.of(sample).fewest_rows, _VANISHING) if own_covariance else _VANISHING
    )
    needed[np.arange(len(rows)), rows.argmax(axis=1)] = True
    if needed.all() or not needed.any(axis=0).all():
        return fit
    fewer = model.with_structure(needed)
    start = fewer.point_from(fit.x, model, fit.objective.counts(fit.x))
    return min(fit, fit_from(fewer, [start], _CANDIDATE_TOLERANCE, cancelled), key=_rank)


def _rank(fit: MultivariateFit) -> tuple[bool, int, float]:
    return *fit.optimum.rank[:2], fit.score.bic


def _searched(sample: MultivariateSample, seed: int, cancelled: Ints) -> SearchOutcome:
    """Return the best fit of the sample's cells."""
    finder = StartFinder(sample, np.random.default_rng(seed), cancelled)
    most, candidates, smaller = len(sample.spec.names), [], None
    if not sample.spec.automatic:
        model = MultivariateModel(sample, most)
        best = fit_from(model, finder.points(model), ROUGH, cancelled)
    else:
        fits: list[MultivariateFit] = []
        for size in range(1, most + 1):
            if (fit := _attempt(finder, sample, size, cancelled)) and fit.optimum.value > -np.inf:
                collapsed = bool(len(fit.optimum.collapsed))
                candidates.append(
                    Candidate(**dict(fit.score), components=size, collapsed=collapsed)
                )
            if fit and (not fits or _rank(fit) < _rank(fits[0])):
                fits = [fit, *fits[:1]]
            best, smaller = fits[0], fits[1] if fits[1:] else None
            if size == len(best.names) + PATIENCE or cancelled[0]:
                break
    if best.optimum.value == -np.inf:
        raise InvalidInputError(
            "No start gives every cell a likelihood. Check that the weights are not below 0, and "
            "that they leave each condition a component."
        )
    fit = MultivariateFit(best.objective, polish(best.objective, best.optimum, FINE).x)
    final = [
        Candidate(**dict(each) | dict(fit.score)) if each.components == len(fit.names) else each
        for each in candidates
    ]
    return SearchOutcome(fit, finder.summary(len(fit.names)), final, smaller)


def _least_rows(fit: MultivariateFit) -> float:
    return float(fit.objective.sums(fit.x).support.sum(axis=0).min())


def solve(sample: MultivariateSample, seed: int, cancelled: Ints) -> SearchOutcome:
    """Return the best fit of a sample, with its outliers set aside unless the request keeps them.

    Wild values are left out at first, since they can ruin a fit and so hide. Each fit then names
    the outliers for the next. If those are enough for a component, a fit of all cells competes.
    """
    if sample.spec.request.outliers == "keep":
        return _searched(sample, seed, cancelled)
    wild = outliers.wild_rows(sample)
    waiting, passes = [wild], []
    tried: list[Ints] = []
    while waiting and len(tried) < _MOST_PASSES:
        rows = waiting.pop(0)
        if any(np.array_equal(rows, each) for each in tried):
            continue
        tried.append(rows)
        outcome = _searched(sample.without(rows), seed, cancelled)
        confirmed = outliers.confirmed(outcome.fit, wild)
        waiting += [confirmed] + [rows[:0]] * (len(confirmed) >= sample.spec.fewest_rows)
        if (
            outcome.smaller
            and _least_rows(outcome.fit) < _FEW_COVARIANCES * sample.spec.fewest_rows
        ):
            # A small component may have been added just to hold an outlier.
            waiting.append(outliers.confirmed(outcome.smaller, wild))
        bic = outcome.fit.score.bic - 2 * outliers.log_background(outcome.fit)
        justified = np.isin(rows, confirmed).all()
        passes.append(((not justified, len(outcome.fit.optimum.collapsed), bic), outcome))
        # Only the best is kept, since each holds arrays as long as the sample.
        passes = [min(passes, key=lambda each: each[0])]
    return passes[0][1]
