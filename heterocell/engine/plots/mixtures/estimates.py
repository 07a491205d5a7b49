"""Estimates that assume no model, to draw beside a fitted one."""

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.censoring.turnbull import Steps, turnbull
from heterocell.engine.statistics import Z_95
from heterocell.schemas.observations import CensorType

MOST_RANGES = 12


def ranges_of(values: Floats, cells: Floats, fewest_cells: int, most: int = MOST_RANGES) -> Ints:
    """Number the values by range, from 0. Few distinct values get a range each.

    Otherwise the ranges hold about equally many cells, and equal values stay together.
    """
    levels, codes = np.unique(values, return_inverse=True)
    counts = np.bincount(codes, cells)
    if len(levels) <= most or (len(levels) <= 2 * most and counts.min() >= fewest_cells):
        return codes
    ranges = int(np.clip(counts.sum() // fewest_cells, min(3, most), most))
    ranks = (counts.cumsum() - counts / 2) / counts.sum()
    range_of_level = (ranks * ranges).astype(int).clip(max=ranges - 1)
    return np.unique(range_of_level, return_inverse=True)[1][codes]


def weighted_median(values: Floats, cells: Floats) -> float:
    """Return the median of values that each stand for a number of cells."""
    return float(np.quantile(values, 0.5, weights=cells, method="inverted_cdf"))


def median_with_interval(rows: Observations, replicates: Ints | None) -> Floats:
    """Return the lower end, the median and the upper end. One beyond the censoring is infinite.

    The 95% interval spans the ranks that a sign test allows, counting the cells whose side of
    the median is known. With replicates it is at least the t interval of their own medians.
    """
    steps = turnbull(rows)
    median = _quantiles(steps, 0.5)
    unknown = (rows.censor_type == CensorType.RIGHT) & (rows.lower < median)
    unknown |= (rows.censor_type == CensorType.LEFT) & (rows.upper > median)
    if rows.window:
        unknown |= (rows.window[0] > median) | (rows.window[1] < median)
    known = max(rows.cells[~unknown].sum(), 1)
    # The half cell is the continuity correction of the binomial count.
    half_width = min((Z_95 * np.sqrt(known) + 1) / (2 * known), 0.5 - 1e-9)
    low, high = _quantiles(steps, np.array([0.5 - half_width, 0.5 + half_width]))
    labels = np.empty(0) if replicates is None else np.unique(replicates[rows.cells > 0])
    if len(labels) > 1 and np.isfinite(median):
        own = [_quantiles(turnbull(rows[np.flatnonzero(replicates == k)]), 0.5) for k in labels]
        error = np.std(own, ddof=1) / np.sqrt(len(own)) if np.isfinite(own).all() else np.inf
        half_width = special.stdtrit(len(own) - 1, 0.975) * error
        low = min(low, median - half_width)
        high = max(high, median + half_width)
    return np.array([low, median, high])


def _quantiles(steps: Steps, shares: Floats | float) -> Floats:
    """Return quantiles of the estimate: interpolated in a closed range, infinite in an open one."""
    reached = steps.shares.cumsum()
    place = np.searchsorted(reached, shares).clip(max=len(reached) - 1)
    lower, upper = steps.lower[place], steps.upper[place]
    with np.errstate(invalid="ignore"):
        inside = upper - (upper - lower) * (reached[place] - shares) / steps.shares[place]
    return np.asarray(np.where(np.isinf(upper), upper, np.where(np.isinf(lower), lower, inside)))
