"""A weighted subsample of rows that keeps the rare ones, for data that cannot be binned.

A row is the likelier to be taken the fewer cells lie near it, in its value or in its distance from
the trend. It then counts for its cells over that chance (Horvitz and Thompson 1952, JASA 47:663).
"""

from collections.abc import Sequence

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.observations import Observations

# For each row that is wanted: the cells at each end that are all kept, and the steps of a grid.
_END_CELLS = 0.02
_GRID_STEPS = 0.04
_FEWEST_END_CELLS = 8
# The cells that are kept in each step of that grid, however few it holds.
_STEP_CELLS = 8
# The fewest rows whose mean marks a point of the trend.
_FEWEST_AVERAGED = 16


def subsample_counts(rows: Observations, covariates: Sequence[Floats], wanted: float) -> Floats:
    """Return how many cells each row stands for in the subsample, which is 0 for most.

    About `wanted` rows are taken evenly, and the rare ones besides. Each covariate is by row.
    """
    cells = rows.cells
    values = (rows.lower + rows.upper) / 2
    covariates = [each for each in covariates if each.min() < each.max()]
    rates = _rates(values, cells, wanted)
    if covariates:
        # Both count, since rare cells with like covariates can pull the smooth trend to them.
        off_plane = _plane_residuals(values, covariates)
        values = _smooth_residuals(off_plane, covariates)
        for residuals in (off_plane, values):
            rates = np.maximum(rates, _rates(residuals, cells, wanted))
    chances = np.minimum(rates * cells, 1)
    ends = [end for end in rows.window or () if end.min() < end.max()]
    order = _stratified_order(rows.kind, [values, *covariates, *ends], chances)
    # Systematic sampling: a row is taken whenever the summed chances pass a whole number.
    taken = order[np.diff(np.floor(chances[order].cumsum() + 0.5), prepend=0) > 0]
    counts = np.where(chances == 1, cells, 0.0)
    drawn = taken[chances[taken] < 1]
    counts[drawn] = cells[drawn] / chances[drawn]
    if len(drawn):
        counts[drawn] *= cells[chances < 1].sum() / counts[drawn].sum()
    return counts


def _rates(values: Floats, cells: Floats, wanted: float) -> Floats:
    """Return each row's chance of being taken, for one cell: higher at the ends and in gaps."""
    order = np.argsort(values)
    values = values[order]
    cells = cells[order]
    below = cells.cumsum() - cells / 2
    total = cells.sum()
    kept = max(_END_CELLS * wanted, _FEWEST_END_CELLS)
    at_ends = kept / np.minimum(below, total - below)
    # The grid leaves out the ends, so that a wild value cannot stretch it.
    low, high = np.interp([kept, total - kept], below, values)
    step = np.searchsorted(np.linspace(low, high, int(_GRID_STEPS * wanted) + 2), values)
    in_gaps = _STEP_CELLS / np.bincount(step, cells)[step]
    rates = np.empty(len(values))
    rates[order] = np.maximum(np.maximum(at_ends, in_gaps), wanted / total)
    return rates


def _plane_residuals(values: Floats, covariates: Sequence[Floats]) -> Floats:
    """Return the residuals from a plane, fitted to the logarithms if that suits them better."""
    design = np.column_stack([(each - each.mean()) / each.std() for each in covariates])
    scales = [values, np.log(values)] if values.min() > 0 else [values]
    return min((_least_squares(each, design) for each in scales), key=lambda each: each[0])[1]


def _smooth_residuals(residuals: Floats, covariates: Sequence[Floats]) -> Floats:
    """Return the distances from a smooth additive trend, in units of the local spread."""
    orders = [np.argsort(each, kind="stable") for each in covariates]
    for covariate, order in zip(covariates, orders, strict=True):
        residuals = residuals - _local_mean(residuals, covariate, order)
    for covariate, order in zip(covariates, orders, strict=True):
        spread = _local_mean(np.abs(residuals), covariate, order)
        residuals = residuals / np.where(spread > 0, spread, 1)
    return residuals


def _least_squares(values: Floats, design: Floats) -> tuple[float, Floats]:
    """Return the share of the variance that least squares leaves, and the residuals."""
    clipped = _winsorised(values)
    clipped = clipped - clipped.mean()
    plane = design @ np.linalg.lstsq(design.T @ design, design.T @ clipped)[0]
    return float(np.var(clipped - plane) / (clipped.var() or 1)), values - plane


def _winsorised(values: Floats) -> Floats:
    """Return the values with the most extreme few moved in, so that they distort no trend."""
    ends = [_FEWEST_AVERAGED, len(values) - 1 - _FEWEST_AVERAGED]
    return np.asarray(np.clip(values, *np.partition(values, ends)[ends]))


def _local_mean(values: Floats, covariate: Floats, order: np.ndarray) -> Floats:
    """Interpolate between the means of blocks of rows that are neighbours in the covariate."""
    blocks = int(np.sqrt(len(values)) / 2)
    # Blocks are smaller at the ends, where a covariate's values lie further apart.
    shares = (1 - np.cos(np.linspace(0, np.pi, blocks, endpoint=False))) / 2
    starts = (shares * (len(values) // _FEWEST_AVERAGED)).astype(np.int64) * _FEWEST_AVERAGED
    ordered = covariate[order]
    starts = np.unique(np.searchsorted(ordered, ordered[starts]))
    sizes = np.diff(starts, append=len(values))
    places = np.add.reduceat(ordered, starts) / sizes
    means = np.add.reduceat(_winsorised(values)[order], starts) / sizes
    return np.asarray(np.interp(covariate, places, means))


def _stratified_order(kind: np.ndarray, coordinates: list[Floats], chances: Floats) -> np.ndarray:
    """Order the rows in slices of each coordinate in turn, so that a sample is even in all."""
    first_slices = np.sqrt(chances.sum())
    stratum = kind.astype(np.int64)
    picks = first_slices
    for coordinate in coordinates:
        order = np.argsort(coordinate)
        order = order[np.argsort(stratum[order].astype(np.uint16), kind="stable")]
        stratum[order] = chances[order].cumsum() / picks
        picks /= first_slices ** (1 / max(len(coordinates) - 1, 1))
    return order
