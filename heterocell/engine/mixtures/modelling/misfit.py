"""How far the share of cells below a value differs between the data and a fit."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.schemas.mixture_results import FitCheck, Gap

Cdf = Callable[[Floats, Ints], Floats]
"""From values and their groups to the fitted share of cells below them."""

_POINTS = 100
GRID = (np.arange(_POINTS) + 0.5) / _POINTS
# A range that holds less probability than this counts as a point.
_NARROW = 1e-7
# How many rows are checked: in all, in all if covariates divide them, and at least in a condition.
_ROWS, _ROWS_WITH_COVARIATES, _ROWS_IN_CONDITION = 3000, 10_000, 500
# How often a right model may exceed `chance` anywhere.
_FALSE_ALARMS = 0.01
# The least gap that is worth a warning, as a share of the cells.
MATTERS = 0.05
# A covariate with more values than this is cut into so many ranges.
_MOST_VALUES, _RANGES = 24, 5


def fitted_shares(cdf: Cdf, cells: CellCounts) -> tuple[Floats, Floats]:
    """Return the fitted CDF at both ends of each row's range, within its window of truncation."""
    lower, upper = cells.rows.bounds()
    low = cdf(lower, cells.group)
    high = low.copy()
    if (wide := lower < upper).any():
        high[wide] = cdf(upper[wide], cells.group[wide])
    if cells.rows.window:
        first, last = (cdf(bound, cells.group) for bound in cells.rows.window)
        low, high = ((each - first) / np.maximum(last - first, 1e-300) for each in (low, high))
    return low, high


def excess_cells(low: Floats, high: Floats, count: Floats, part: Ints, parts: int) -> Floats:
    """Return how many more cells than fitted lie below each share of GRID, as (parts, points).

    Under the fitted CDF, a cell is spread evenly over its range. If the model is right, all cells
    together are then spread evenly from 0 to 1, whatever their censoring and covariates.
    """

    def below_grid(shares: Floats, amounts: Floats) -> Floats:
        places: Ints = part * (_POINTS + 1) + np.searchsorted(GRID, shares)
        sums = np.bincount(places, amounts, parts * (_POINTS + 1))
        return np.asarray(sums.reshape(parts, -1).cumsum(axis=1)[:, :-1], dtype=float)

    point = high - low < _NARROW
    density = np.where(point, 0, count / np.maximum(high - low, _NARROW))
    found = below_grid(high, count * point + density * high)
    if not point.all():
        found -= below_grid(low, density * low)
        found += GRID * (below_grid(low, density) - below_grid(high, density))
    return np.asarray(found - np.bincount(part, count, parts)[:, None] * GRID)


def _subsample(model: MixtureModel) -> tuple[CellCounts, Floats]:
    """Return evenly spaced cells of each large condition, and by condition how many each is for."""
    cells = model.sample.cells
    budget = _ROWS_WITH_COVARIATES if model.spec.covariates else _ROWS
    wanted = max(budget // len(model.present), _ROWS_IN_CONDITION)
    first_groups = np.searchsorted(model.groups.condition, np.arange(len(model.present) + 1))
    edges = np.searchsorted(cells.group, first_groups)
    strides = np.ones(len(model.present))
    if np.diff(edges).max() <= wanted:
        return cells, strides
    places, counts = [], []
    for each, (start, stop) in enumerate(pairwise(edges)):
        own = cells.rows.cells[start:stop]
        if len(own) <= wanted:
            places.append(np.arange(start, stop))
            counts.append(own)
            continue
        strides[each] = own.sum() / wanted
        ranks = (np.arange(wanted) + 0.5) * strides[each]
        single = own.sum() == len(own)
        picked = ranks.astype(np.int64) if single else own.cumsum().searchsorted(ranks)
        places.append(start + picked)
        counts.append(np.full(wanted, strides[each]))
    chosen = cells[np.concatenate(places)]
    return CellCounts(chosen.group, replace(chosen.rows, count=np.concatenate(counts))), strides


def _divisions(model: MixtureModel, group: Ints) -> Iterator[tuple[Ints, list[str]]]:
    """Yield ways to divide each condition, as each row's part and the parts' descriptions.

    A formula can miss upwards at one dose and downwards at another, which cancels in the whole.
    """
    yield np.zeros(len(group), dtype=np.int64), [""]
    same_condition = np.diff(model.groups.condition[group]) == 0
    for name, by_group in model.groups.covariates.items():
        values = by_group[group]
        if not np.diff(values)[same_condition].any():
            continue
        distinct, codes = np.unique(values, return_inverse=True)
        if len(distinct) <= _MOST_VALUES:
            yield codes, [f"{name} is {value:g}" for value in distinct]
        else:
            ends = np.quantile(values, np.linspace(0, 1, _RANGES + 1))
            ranges = [f"{name} is {ends[k]:.3g} to {ends[k + 1]:.3g}" for k in range(_RANGES)]
            yield np.searchsorted(ends[1:-1], values), ranges


def check_fit(
    model: MixtureModel, cdf: Cdf, rows_per_cell: float = 1.0, pooled: bool = True
) -> FitCheck:
    """Return the largest gaps. `rows_per_cell` counts a simulated cell's rows in one condition.

    `pooled` says that the CDF is common to the replicates, so that their spread is part of chance.
    """
    cells, strides = _subsample(model)
    count = cells.rows.cells
    conditions = len(model.present)
    low, high = (np.nan_to_num(each) for each in fitted_shares(cdf, cells))
    condition = model.groups.condition[cells.group]
    divisions = list(_divisions(model, cells.group))
    width = sum(len(names) for _, names in divisions)
    level = _FALSE_ALARMS / (conditions * width)
    gaps, chances, points = [], [], []
    for codes, names in divisions:
        part = condition * len(names) + codes
        parts = conditions * len(names)
        total = np.bincount(part, count, parts).clip(1e-300)
        excess = excess_cells(low, high, count, part, parts) / total[:, None]
        point = np.abs(excess).argmax(axis=1)
        # Cells are sorted, so spacing them evenly is off by about one for each sorted run.
        stride = np.repeat(strides, len(names))
        runs = np.bincount(part[cells.runs[:-1]], minlength=parts)
        spacing = (stride > 1) * np.minimum(stride, runs * stride**2 / total.clip(1))
        # The inequality of Dvoretzky, Kiefer and Wolfowitz, with Massart's (1990) constant.
        chance = np.sqrt(np.log(2 / level) / 2 * (rows_per_cell + spacing) / total)
        if model.spec.replicate and pooled:
            replicate = model.groups.levels[model.spec.replicate].codes[cells.group]
            between = _between_replicates(low, high, count, part, replicate, point, level)
            chance = np.maximum(chance, between)
        gaps.append(excess[np.arange(parts), point].reshape(conditions, -1))
        chances.append(chance.clip(max=1).reshape(conditions, -1))
        points.append(GRID[point].reshape(conditions, -1))
    gap, chance, share = (np.hstack(each) for each in (gaps, chances, points))
    places = [name for _, names in divisions for name in names]
    # A part is shown in place of its whole condition only if its gap is beyond chance.
    shown = np.where((np.abs(gap) > chance) | (np.arange(width) == 0), np.abs(gap), 0)
    largest = {
        label: Gap(
            gap=abs(gap[c, k]),
            chance=chance[c, k],
            model_share=share[c, k],
            data_share=min(max(share[c, k] + gap[c, k], 0), 1),
            where=places[k] or None,
        )
        for c, (label, k) in enumerate(zip(model.groups.conditions, shown.argmax(1), strict=True))
    }
    return largest_gap(largest)


def _between_replicates(
    low: Floats, high: Floats, count: Floats, part: Ints, replicate: Ints, point: Ints, level: float
) -> Floats:
    """Return the gap that the spread between replicates allows in each part, at its `point`."""
    width = replicate.max() + 1
    pairs, pair = np.unique(part * width + replicate, return_inverse=True)
    owner = pairs // width
    excess = excess_cells(low, high, count, pair, len(pairs))[np.arange(len(pairs)), point[owner]]
    sizes = np.bincount(pair, count)
    total = np.bincount(owner, sizes, len(point)).clip(1e-300)
    residuals = excess - sizes * (np.bincount(owner, excess, len(point)) / total)[owner]
    df = (np.bincount(owner, minlength=len(point)) - 1).clip(1)
    errors = np.sqrt(np.bincount(owner, residuals**2, len(point)) * (1 + 1 / df)) / total
    # Parts lend each other their spread, or else three replicates could show no misfit at all.
    known = np.bincount(owner, minlength=len(point)) > 1
    if not known.any():
        return np.zeros(len(point))
    pooled = np.sqrt(np.mean(errors[known] ** 2))
    return np.asarray(special.stdtrit(df[known].sum(), 1 - level / 2) * np.maximum(errors, pooled))


def matters(gap: Gap) -> bool:
    """Return whether a gap is both beyond chance and large."""
    return gap.gap > gap.chance and gap.gap >= MATTERS


def largest_gap(conditions: dict[str, Gap]) -> FitCheck:
    """Return the check whose headline is the largest gap, by preference one beyond chance."""
    label, worst = max(
        conditions.items(), key=lambda pair: (pair[1].gap > pair[1].chance, pair[1].gap)
    )
    place = f" in {label!r}" if len(conditions) > 1 else ""
    place += f" where {worst.where}" if worst.where else ""
    verdict = "The model misses the data." if matters(worst) else "The misfit is real, but small."
    if not worst.gap > worst.chance:
        verdict = "That is within chance."
    summary = (
        f"The largest gap between data and model is {worst.gap:.1%} of the cells{place}: "
        f"{worst.data_share:.1%} lie below the value where the model expects "
        f"{worst.model_share:.1%}. Chance gives up to {worst.chance:.1%}. {verdict}"
    )
    return FitCheck(**dict(worst), summary=summary, conditions=conditions)
