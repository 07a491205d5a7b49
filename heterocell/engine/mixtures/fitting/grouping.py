"""A one-column fit's components in the form in which they are grouped into subpopulations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.misfit import Cdf, fitted_shares
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.subpopulations.estimates import Grouping
from heterocell.engine.subpopulations.grouping import group_components
from heterocell.engine.subpopulations.shapes import ComponentSet, ConditionMixture
from heterocell.schemas.observations import CensorType

# The median, and the quantiles that lie one standard deviation from it in a normal.
_LEVELS = np.array([0.1587, 0.5, 0.8413])
# A pile that adjoins the other cells is a subpopulation, and no tail, if it holds this share.
_LARGE_PILE = 0.05
_BINS, _MOST_RANGES = 256, 2000


def grouping_of(model: MixtureModel, fields: Floats, order: Sequence[int], cdf: Cdf) -> Grouping:
    """Return the subpopulations, given the fields of each condition and the fitted `cdf`.

    `order` has the model's component for each of `spec.names`. Those that the request describes
    stay as they are.
    """
    spec, cells = model.spec, model.sample.cells
    if not spec.numbered:
        return Grouping.as_named(model.present[:, order], spec.names)
    if len(order) == 1:
        return Grouping.of(np.zeros((len(fields), 1), dtype=np.int64), spec.names, bool(spec.by))
    few = cache(
        lambda: cells.binned(_BINS) if cells.can_be_binned(model.groups.condition) else cells
    )

    @cache
    def fitted_ranges(condition: int) -> tuple[Floats, Floats, Floats]:
        own = _in_condition(model, few(), condition)
        return *fitted_shares(cdf, own), own.rows.cells

    def counted(condition: int, part: ComponentSet, direction: Floats, places: Floats) -> Floats:
        """Count the cells up to some places. Each is spread over its range as fitted."""
        shares = part.mixture.whole.cdf(direction, places)
        low, high, count = fitted_ranges(condition)
        below = ((shares[:, None] - low) / np.maximum(high - low, 1e-300)).clip(0, 1)
        return np.asarray(below @ count)

    mixtures = [
        replace(
            _mixture(model, own, order, model.present[c], _in_condition(model, cells, c).rows),
            counted=partial(counted, c),
        )
        for c, own in enumerate(fields)
    ]
    return Grouping.of(group_components(mixtures), spec.names, bool(spec.by))


def _in_condition(model: MixtureModel, cells: CellCounts, condition: int) -> CellCounts:
    groups = np.searchsorted(model.groups.condition, [condition, condition + 1])
    starts = cells.runs[:-1]
    return cells[slice(*cells.runs[np.searchsorted(cells.group[starts], groups)])]


def _mixture(
    model: MixtureModel,
    fields: Floats,
    order: Sequence[int],
    present: np.ndarray,
    rows: Observations,
) -> ConditionMixture:
    """Return one condition's components on the axis of their family, within its window."""
    spec = model.spec
    laws = [(spec.components[k].family, fields[model.places_of(k)]) for k in order]
    window = np.array(
        [rows.window[0].min(), rows.window[1].max()] if rows.window else [-np.inf, np.inf]
    )
    span = _span(rows, spec.positive)

    def on_axis(values: Floats) -> Floats:
        return np.log(values.clip(*span)) if spec.positive else values.clip(*span)

    cut = np.array([family.cdf(window, *own) for family, own in laws])
    inside = np.maximum(cut[:, 1] - cut[:, 0], 1e-300)
    pairs = zip(laws, cut[:, :1] + inside[:, None] * _LEVELS, strict=True)
    low, centres, high = on_axis(np.array([law.quantile(p, *own) for (law, own), p in pairs])).T

    def fitted(members: list[int], places: Floats) -> Floats:
        with np.errstate(over="ignore"):
            values = (np.exp(places) if spec.positive else places).clip(*window)
        found = np.array([laws[k][0].cdf(values, *laws[k][1]) for k in members])
        return np.asarray((found - cut[members, :1]) / inside[members, None])

    edges = on_axis(_edges_of_ranges(rows))

    def cdfs(members: list[int], _: Floats, places: Floats) -> Floats:
        """Return the CDFs, straight between the `edges`, as the data show no finer detail."""
        found = fitted(members, places)
        if len(edges):
            within = (edges[0] < places) & (places < edges[-1])
            found[:, within] = [np.interp(places[within], edges, k) for k in fitted(members, edges)]
        return found

    weights = np.where(present[order], np.maximum(fields[model.offsets[order]] * inside, 1e-100), 0)
    weights /= weights.sum()
    first, last = on_axis(span)
    limits = (
        first if (rows.censor_type == CensorType.LEFT).any() else -np.inf,
        last if (rows.censor_type == CensorType.RIGHT).any() else np.inf,
    )
    points = {order.index(spec.n_continuous + k): pile for k, pile in enumerate(spec.points)}
    alone = tuple(k for k, pile in points.items() if pile.apart or weights[k] >= _LARGE_PILE)
    spreads = np.maximum((high - low) / 2, 1e-6 * (last - first or 1))
    cells = float(rows.cells.sum())
    covariances, grid = spreads[:, None, None] ** 2, edges if len(edges) else None
    return ConditionMixture(
        cells, weights, centres[:, None], covariances, cdfs, limits, alone, grid=grid
    )


def _edges_of_ranges(rows: Observations) -> Floats:
    """Return the ends of the cells' ranges if these are few, as on a coarse grid; or else none."""
    if len(rows.kind) > _MOST_RANGES or (rows.kind == CensorType.EXACT).any():
        return np.zeros(0)
    ranged = rows[rows.kind == CensorType.INTERVAL]
    return np.union1d(ranged.lower, ranged.upper)


def _span(rows: Observations, positive: bool) -> Floats:
    """Return the least and the greatest bound of any cell. A `positive` family has none up to 0."""
    if not len(rows.kind):
        return np.ones(2)
    least = rows.lower.min()
    if positive and least <= 0:
        least = min(end.min(where=end > 0, initial=np.inf) for end in (rows.lower, rows.upper))
    return np.array([least, rows.upper.max()]) if np.isfinite(least) else np.ones(2)
