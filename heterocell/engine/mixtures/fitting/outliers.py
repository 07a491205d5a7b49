"""Finds outliers: a few cells that lie apart from all others, and that no component explains.

Gaps between the sorted values name the suspects before any fit, since one wild value can ruin a
fit and so hide itself. A fit without the suspects then confirms or clears them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.distributions.families import NEVER
from heterocell.engine.distributions.family import DataRange
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.likelihood.fields import probabilities
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.mixtures.search.multistart import best_fit
from heterocell.schemas.observations import CensorType

# A gap is compared with the spacings of this many cells next to it, and of some at least.
_NEIGHBOURS = 16
_FEWEST_NEIGHBOURS = 5
# How often an exponential tail would have a gap so wide that the cells beyond it are suspects.
_GAP_LEVEL = 0.01
# The same in any one of the strata, for cells that are wild.
_WILD_GAP_LEVEL = 1e-4
# Gaps narrower than this share of the interquartile range are not looked at.
_NARROW_GAP = 0.01
# More cells than this share are a subpopulation, or a misfit. Small samples may have a few.
_MOST_SHARE = 0.02
_FEW = 5
# The slope of a tail is measured from this share of the cells to the share above.
_TAIL_SHARE = 0.1
# How many cells the model may expect as far out as an outlier.
_EXPECTED = 0.002
# The same for a wild cell, whose gap is evidence too; and under a fit that included the cell.
_EXPECTED_IF_WILD = 0.02
_EXPECTED_IF_INCLUDED = 0.5
# A cell at z deviates, among n, raises its own log chance by z^4 / 2n. This is for z = 5.5 in a
# component that holds a tenth of the group.
_MASKING = 5000.0
# Outliers are taken to spread evenly over the data's range and log-uniformly beyond it, with a
# density of 1 / (_BACKGROUND * distance): the noise component of Banfield and Raftery (1993).
_BACKGROUND = 10.0
# A cell lies within a component up to this normal score. So many cells can be a subpopulation.
_WITHIN, _CLUSTER = 3.5, 3
# Newton steps for the fit that takes the suspects back.
_STEPS_BACK = 25
# Log odds in favour of a heavy tail, where a family has a field for it.
_ODDS_OF_HEAVY_TAIL = math.log(100)


class Suspects(NamedTuple):
    """Rows that gaps part from the others.

    `wild` ones could ruin a fit, so the first search leaves them out. `all` includes milder ones,
    which clean data often have, and which are judged after the search.
    """

    wild: Ints
    all: Ints


def suspects(sample: Sample, logarithm: bool) -> Suspects:
    """Return the rows that lie apart within their group, or their condition if groups are small."""
    cells = sample.cells
    strata = cells.group if _has_large_groups(sample) else sample.groups.condition[cells.group]
    values = cells.midpoints(logarithm)
    found = _isolated(cells, values, strata, logarithm)
    totals = np.bincount(strata, cells.rows.cells) if strata[-1] else None
    # A stratum may have too few different values to show a gap, as when most are piled.
    if totals is not None and (np.bincount(strata) < np.minimum(totals, _NEIGHBOURS)).any():
        wild = np.union1d(found.wild, _isolated(cells, values, 0 * strata, logarithm).wild)
        apart = np.bincount(strata[wild], cells.rows.cells[wild], len(totals))
        wild = np.union1d(found.wild, wild[(apart <= _most_outliers(totals))[strata[wild]]])
        found = Suspects(wild, np.union1d(wild, found.all))
    return Suspects(*(_rows_of(sample, cells, each) for each in found))


def _most_outliers(cells: np.ndarray) -> Floats:
    """Return how many of so many cells can be outliers."""
    few = np.minimum(_FEW, cells // (_FEWEST_NEIGHBOURS + 2))
    return np.asarray(np.maximum(_MOST_SHARE * cells, few))


def confirmed(fit: MixtureFit, whole: Sample, suspected: Suspects) -> Ints:
    """Return the outliers by a fit: among the `suspected` rows and its own, or by its residuals.

    `whole` is the fit's sample with no cell set aside.
    """
    fit = _without_unusual(fit, whole, np.setdiff1d(suspected.all, fit.sample.outliers))
    rows = _unexplained(fit, whole, suspected.wild)
    if _has_large_groups(whole):
        return rows
    return np.union1d(rows, _far_from_trend(fit, whole))


def _without_unusual(fit: MixtureFit, whole: Sample, included: Ints) -> MixtureFit:
    """Return the fit, refitted without those of some rows that it hardly expects."""
    # A cell that looks ordinary even though it helped to shape the fit needs no refit.
    # The more cells its group has, the less it has shaped the fit.
    influence = _MASKING * len(included) / np.maximum(fit.model.cells[whole.group[included]], 1)
    ordinary = np.minimum(_EXPECTED * np.exp(influence.clip(max=10)), _EXPECTED_IF_INCLUDED)
    unusual = included[_expected_cells(fit, whole, included) < ordinary]
    if not len(unusual):
        return fit
    start = _moved_to(fit, whole.without(np.union1d(fit.sample.outliers, unusual)))
    return fit.like(start.model, start.objective.maximise(start.x).x[0])


def _unexplained(fit: MixtureFit, whole: Sample, wild: Ints) -> Ints:
    """Return the rows that a fit set aside and does not expect, unless it can take them back."""
    rows = fit.sample.outliers
    if not len(rows):
        return rows
    with_all = _moved_to(fit, whole)
    most = np.where(np.isin(rows, wild), _EXPECTED_IF_WILD, _EXPECTED)
    rows = rows[_expected_cells(with_all, whole, rows) < most]
    rows = rows[~_known_elsewhere(with_all, whole, rows)]
    gain = len(rows) and _value_with_all_cells(with_all) - fit.optimum.value
    return rows[:0] if gain > log_background(fit, whole) else rows


def _known_elsewhere(fit: MixtureFit, whole: Sample, rows: Ints) -> Bools:
    """Return which rows lie within a component of another condition, as a control's responders do.

    They must be enough for `auto` to give them a component in their own condition.
    """
    model, known = fit.model, np.zeros(len(rows), dtype=bool)
    if fit.spec.request.components != "auto" or not len(rows):
        return known
    condition = model.groups.condition
    own = condition[whole.group[rows]]
    members = fit.fields[:, model.offsets[: len(fit.names)]] * model.cells[:, None]
    for k, group in enumerate(members.argmax(axis=0)):
        if members[group, k] > _NEIGHBOURS:
            there = CellCounts(np.full(len(rows), group), whole.rows[rows])
            inside = (np.abs(_normal_scores(fit, there)[k]) < _WITHIN) & (own != condition[group])
            known |= inside & (np.bincount(own, inside)[own] >= _CLUSTER)
    return known


def _far_from_trend(fit: MixtureFit, whole: Sample) -> Ints:
    """Return the rows whose residuals from the nearest component lie apart from the others."""
    cells = fit.sample.cells
    scores = _normal_scores(fit, cells)
    present = fit.model.present[fit.model.groups.condition[cells.group]].T
    nearest = np.where(present, np.abs(scores), np.inf).argmin(axis=0)
    residuals = np.take_along_axis(scores, nearest[None], axis=0)[0]
    return _rows_of(whole, cells, _isolated(cells, residuals, 0 * cells.group, None).all)


def _moved_to(fit: MixtureFit, sample: Sample) -> MixtureFit:
    """Return the same components on a sample that has other rows set aside."""
    model = MixtureModel(fit.spec, sample, fit.model.present, fit.model.sbml)
    return fit.like(model, model.point_from(fit.x, fit.model))


def _value_with_all_cells(start: MixtureFit) -> float:
    """Return the log-likelihood that a fit reaches once it has the suspects back."""
    model = start.model
    value = float(start.objective.maximise(start.x, steps=_STEPS_BACK).values[0, 0])
    if not any(part.family.has_fitted_tail for part in model.spec.components):
        return value
    # Without the suspects a tail may have been fitted so light that no step leads back from it.
    searched = best_fit(model, 0, start.cancelled)[0]
    found = -math.inf if len(searched.collapsed) else searched.value
    return max(value, found) + _ODDS_OF_HEAVY_TAIL


def scattered(whole: Sample, rows: Ints, logarithm: bool) -> Ints:
    """Return those of the rows that form no cluster, and so cannot be a small subpopulation."""
    cells = CellCounts(whole.group[rows], whole.rows[rows])
    values = cells.midpoints(logarithm)
    distinct = np.unique(values)
    others = whole.without(rows).axis(logarithm)
    distances = _distances(values, others)
    first, last = (np.searchsorted(distinct, values + side * distances / 2) for side in (-1, 1))
    near = last - first
    spreads = distinct[first + 3 * near // 4] - distinct[first + near // 4]
    # Values that scatter more widely than all the others, and than their own size, are debris.
    clustered = (near >= _CLUSTER) & (spreads < np.maximum(others.high - others.low, distances / 7))
    # Cells beyond a stated limit are tied, yet may be a subpopulation out of sight.
    censored = np.isin(cells.rows.censor_type, [CensorType.LEFT, CensorType.RIGHT])
    if whole.reading.pile is not None:
        censored &= whole.reading.pile[rows] < 0
    clustered |= censored & (cells.rows.cells[censored].sum() >= _CLUSTER)
    return np.compress(~clustered, rows)


def _distances(values: Floats, others: DataRange) -> Floats:
    """Return each value's distance from the middle of the others, or at least half their range."""
    low, high, _ = others
    return np.asarray(np.maximum(np.abs(values - (low + high) / 2), (high - low) / 2))


def _has_large_groups(sample: Sample) -> bool:
    """Return whether most cells have enough others with the same covariates to compare with."""
    sizes = sample.cells.per_group(0)
    return bool(sizes[sizes > _NEIGHBOURS].sum() >= 0.98 * sizes.sum())


def _isolated(cells: CellCounts, values: Floats, strata: Ints, logarithm: bool | None) -> Suspects:
    """Return the places of the few cells between wide gaps, beyond one, or far out in a tail.

    `logarithm` is None if the values are residuals, whose ranges have no width.
    """
    order = np.arange(len(cells))
    counts = cells.rows.cells
    # One run of cells is in order already.
    if len(cells.runs) > 2 or logarithm is None:
        order = order[np.isfinite(values)]
        order = order[np.argsort(values[order], kind="stable")]
        order = order[np.argsort(strata[order], kind="stable")]
        values, counts, strata = values[order], counts[order], strata[order]
    if len(values) <= _FEWEST_NEIGHBOURS:
        return Suspects(order[:0], order[:0])
    quartiles = np.quantile(values[:: 1 + len(values) // 1000], [0.25, 0.75])
    gaps = np.diff(values)
    places = np.flatnonzero(gaps > _NARROW_GAP * (quartiles[1] - quartiles[0]))
    places = places[strata[places] == strata[places + 1]]
    gaps = gaps[places]
    chances = np.ones(len(places))
    if logarithm is not None:
        gaps -= sum(_widths(cells[order[places + k]], logarithm) for k in (0, 1)) / 2
    for first, step in ((places, -1), (places + 1, 1)):
        chances = np.minimum(chances, _gap_chances(values, counts, strata, first, step, gaps))
    firsts = np.append(0, np.flatnonzero(strata[1:] != strata[:-1]) + 1)
    own = np.searchsorted(firsts, places, "right")
    ranges = values[np.append(firsts, len(values))[own] - 1] - values[firsts[own - 1]]
    # In a small stratum no gap is very unlikely, yet one over a third of its range ruins a fit.
    chances[(chances < _GAP_LEVEL) & (gaps > ranges / 3)] = 0
    far, excess = _beyond_fences(values, counts, firsts)

    def apart(level: float, found: Ints) -> Ints:
        if (chances < level).any():
            starts = np.union1d(firsts, places[chances < level] + 1)
            sizes = np.add.reduceat(counts, starts)
            few = sizes <= _most_outliers(np.bincount(strata[starts], sizes)[strata[starts]])
            lengths = np.diff(starts, append=len(order))
            found = np.union1d(found, np.flatnonzero(np.repeat(few, lengths)))
        # A bound says little if the cell may lie on the side where the others are.
        inward = np.where(values[found] > quartiles.mean(), CensorType.LEFT, CensorType.RIGHT)
        return np.compress(cells.rows[order[found]].censor_type != inward, order[found])

    wild = apart(_WILD_GAP_LEVEL / len(firsts), far if (excess > 1).any() else far[:0])
    return Suspects(wild, apart(_GAP_LEVEL, far))


def _beyond_fences(values: Floats, counts: Floats, starts: Ints) -> tuple[Ints, Floats]:
    """Return the places of values beyond the reach of an exponential tail, and by how many reaches.

    This finds debris that is too plentiful to leave a gap. Each stratum is in order from its start.
    """
    cumulative = counts.cumsum()
    lengths = np.diff(starts, append=len(values))
    before = cumulative[starts] - counts[starts]
    totals = cumulative[starts + lengths - 1] - before
    shares = np.array([_MOST_SHARE, _TAIL_SHARE, 1 - _TAIL_SHARE, 1 - _MOST_SHARE])
    places = np.searchsorted(cumulative, before + shares[:, None] * totals)
    low, inner_low, inner_high, high = values[places]
    reach = np.log(_MOST_SHARE * totals / _EXPECTED) / math.log(_TAIL_SHARE / _MOST_SHARE)
    usable = totals * _MOST_SHARE >= _FEWEST_NEIGHBOURS
    below = np.where(usable & (low < inner_low), (inner_low - low) * reach, np.inf)
    above = np.where(usable & (high > inner_high), (high - inner_high) * reach, np.inf)
    ends = [low - below, high + above]
    lower, upper = np.repeat(ends, lengths, axis=1) if len(starts) > 1 else ends
    far = np.flatnonzero((values < lower) | (values > upper))
    own = np.searchsorted(starts, far, "right") - 1
    excess = np.maximum(
        (low[own] - values[far]) / below[own], (values[far] - high[own]) / above[own]
    )
    return far, excess - 1


def _widths(cells: CellCounts, logarithm: bool) -> Floats:
    """Return the width of each row's range, or about that of its logarithms."""
    widths = cells.rows.upper - cells.rows.lower
    return widths / np.exp(cells.midpoints(True)) if logarithm else widths


def _gap_chances(
    values: Floats, counts: Floats, strata: Ints, first: Ints, step: int, gaps: Floats
) -> Floats:
    """Return each gap's p-value, if the cells from `first` on in direction `step` end in a tail.

    In an exponential tail, the spacing after the i-th cell times i has one mean for all i (Rényi
    1953), so the ratio of a gap to the mean of the next ones has an F distribution.
    """
    places = first[:, None] + step * np.arange(_NEIGHBOURS + 1)
    inside = (places >= 0) & (places < len(values))
    places = places.clip(0, len(values) - 1)
    inside &= strata[places] == strata[first, None]
    ranks = counts[places[:, :-1]].cumsum(axis=1)
    spacings = ranks * np.abs(np.diff(values[places], axis=1))
    chances = np.ones(len(gaps))
    # In a small sample, the wider window may reach across the gap between two groups.
    for window in (_NEIGHBOURS, _NEIGHBOURS // 2):
        used = inside[:, 1:] & ((ranks <= window) | (np.arange(_NEIGHBOURS) < 2))
        cells = (ranks * used).max(axis=1)
        degrees = np.minimum(cells, window)
        with np.errstate(all="ignore"):
            found = (1 + gaps * cells / (spacings * used).sum(axis=1) / degrees) ** -degrees
        chances = np.where(
            (cells >= _FEWEST_NEIGHBOURS) & (gaps > 0), np.fmin(chances, found), chances
        )
    return chances


def _rows_of(sample: Sample, cells: CellCounts, places: Ints) -> Ints:
    """Return the sample's rows that the distinct `cells` at these places stand for."""

    def keys(some: CellCounts) -> list[tuple[float, ...]]:
        rows = some.rows
        return list(zip(some.group, rows.kind, rows.lower, rows.upper, strict=True))

    if not len(places):
        return places
    wanted = set(keys(cells[places]))
    rows = np.flatnonzero(np.isin(sample.rows.lower, cells.rows.lower[places]))
    rows = rows[sample.rows[rows].cells > 0]
    return rows[[key in wanted for key in keys(CellCounts(sample.group[rows], sample.rows[rows]))]]


def _normal_scores(fit: MixtureFit, cells: CellCounts) -> Floats:
    """Return the normal score of the near end of each row's range, as (components, rows)."""
    lower, upper = cells.rows.bounds()
    scores = np.zeros((len(fit.names), len(cells)))
    for k, part in enumerate(fit.spec.components):
        if part.family is NEVER:
            scores[k] = np.where(np.isposinf(upper), 0, -np.inf)
            continue
        fields = fit.fields_of(k, np.arange(len(fit.fields)))
        for censor_type, bound, sign in (
            (CensorType.LEFT, upper, 1),
            (CensorType.RIGHT, lower, -1),
        ):
            rows = np.flatnonzero(np.isfinite(bound))
            bounds = np.tile(bound[rows], (2, 1))
            log_tail = probabilities(part.family, censor_type, bounds, fields, cells.group[rows])[0]
            scores[k, rows] += sign * special.ndtri_exp(np.minimum(log_tail, math.log(0.5)))
    return scores


def _expected_cells(fit: MixtureFit, sample: Sample, rows: Ints) -> Floats:
    """Return how many cells the model expects as far out as each of these, in the whole sample.

    Student's t allows for a spread that rests on few cells.
    """
    if not len(rows):
        return np.zeros(0)
    cells = CellCounts(sample.group[rows], sample.rows[rows])
    model = fit.model
    count = len(fit.names)
    weights = fit.fields[:, model.offsets[:count]].clip(0)
    owners = model.wiring.owners[:, :count]
    members = weights * model.cells[:, None]
    support = np.bincount(owners[owners >= 0], members[owners >= 0], model.size + 1)
    support = np.where(owners >= 0, support[owners.clip(0)], 1e9)[cells.group].T
    degrees = np.maximum(support - 2, 3)
    scores = np.abs(_normal_scores(fit, cells)) * np.sqrt(degrees / (degrees + 2))
    # A component with no cells in this condition still explains a cell that is like its others.
    sizes = np.maximum(weights[cells.group].T * model.sample.n_cells, 1)
    usable = model.present[model.groups.condition[cells.group]].T & (support >= 3)
    return np.asarray((usable * sizes * 2 * special.stdtr(degrees, -scores)).sum(axis=0))


def log_background(fit: MixtureFit, whole: Sample) -> float:
    """Return the log-likelihood of the cells that a fit set aside, less BIC's cost of a share."""
    rows = fit.sample.outliers
    if not len(rows):
        return 0.0
    logarithm = fit.spec.positive
    cells = CellCounts(whole.group[rows], whole.rows[rows])
    values = cells.midpoints(logarithm)
    distances = _distances(values, fit.sample.axis(logarithm))
    exact = np.exp(-values) if logarithm else np.ones(len(rows))
    extents = np.where(cells.rows.censor_type == CensorType.EXACT, exact, distances)
    ranged = cells.rows.censor_type == CensorType.INTERVAL
    extents[ranged] = _widths(cells, logarithm)[ranged]
    share = cells.rows.cells.sum() / whole.n_cells
    return float(
        cells.rows.cells @ np.log(share * extents / (_BACKGROUND * distances))
        + whole.scale.log_jacobian(cells.rows)
        + fit.sample.n_cells * math.log1p(-share)
        - math.log(whole.n_cells) / 2
    )
