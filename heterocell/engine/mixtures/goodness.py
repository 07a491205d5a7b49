"""How far the data lie from a fit, against how far data drawn from the fit do."""

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.cells import Cells
from heterocell.engine.mixtures.fit import Fit
from heterocell.engine.mixtures.objective import Objective
from heterocell.engine.mixtures.resampling import Resampler

_POINTS = 100
_GRID = (np.arange(_POINTS) + 0.5) / _POINTS
# A range that holds less probability than this counts as a point.
_NARROW = 1e-7


def distances(fit: Fit, cells: Cells) -> Floats:
    """Anderson and Darling's statistic, by condition.

    Under the fitted CDF, a cell is spread evenly over its range. If the model is right, all cells
    together are then spread evenly from 0 to 1, whatever their censoring and covariates.
    """
    lower, upper = cells.rows.bounds()
    low, wide = fit.cdf(lower, cells.group), lower < upper
    high = low.copy()
    high[wide] = fit.cdf(upper[wide], cells.group[wide])
    if cells.rows.window:
        first, last = (fit.cdf(bound, cells.group) for bound in cells.rows.window)
        low, high = ((each - first) / np.maximum(last - first, 1e-300) for each in (low, high))
    conditions, count = len(fit.model.present), cells.rows.cells
    condition = fit.model.groups.condition[cells.group]

    def below_grid(shares: Floats, amounts: Floats) -> Floats:
        places: Ints = condition * (_POINTS + 1) + np.searchsorted(_GRID, shares)
        sums = np.bincount(places, amounts, conditions * (_POINTS + 1))
        return np.asarray(sums.reshape(conditions, -1).cumsum(axis=1)[:, :-1], dtype=float)

    point = high - low < _NARROW
    slope = np.where(point, 0, count / np.maximum(high - low, _NARROW))
    found = below_grid(high, count * point + slope * high) - below_grid(low, slope * low)
    found += _GRID * (below_grid(low, slope) - below_grid(high, slope))
    total = np.maximum(np.bincount(condition, count, conditions), 1e-300)[:, None]
    return np.asarray(np.mean((found - total * _GRID) ** 2 / (total * _GRID * (1 - _GRID)), axis=1))


def drawn_distances(fit: Fit, seed: int, draws: range) -> Floats:
    """By draw and condition. The model is fitted again to each."""
    resampler, found = Resampler(fit), []
    for draw in draws:
        cells = Cells.collapsed(*resampler.bootstrap(np.random.default_rng([seed, draw])))
        x = Objective(fit.model, cells, fit.cancelled).climb(fit.x).x[0]
        found.append(distances(Fit(fit.model, x, fit.names, fit.cancelled), cells))
        if fit.cancelled[0]:
            break
    return np.array(found)
