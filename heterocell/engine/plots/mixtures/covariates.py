"""A fit whose components follow a column, drawn against that column."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.distributions.families import NEVER
from heterocell.engine.mixtures.fitting import marginal
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import PANELS
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.mixtures import estimates
from heterocell.engine.plots.mixtures.measurements import Measurements, Panel
from heterocell.engine.plots.scales import AxisRange, spelled, suits_log
from heterocell.engine.tables.groups import places_by_code
from heterocell.schemas.observations import CensorType

_MOST_CELLS = 1500
_FEWEST_CELLS = 15
# A component's curve has this many points, and each averages over this many groups at most.
_CURVE_POINTS = 40
_NEIGHBOURS = 200
_BAND = np.array([0.05, 0.5, 0.95])
_BISECTIONS = 24
# Of many cells, this share at each end is left outside the axis.
_TAIL = 0.0005


class _Condition(NamedTuple):
    """What is drawn of one condition."""

    # Some of its cells, and their values in the column.
    cells: Observations
    cells_at: Floats
    # Shape (5, ranges): the column's median; the lower end, the estimate and the upper end of
    # the cells' median; and the model's median.
    medians: Floats
    # By component, shape (4, points): the column, and the quantiles of `_BAND`.
    bands: dict[str, Floats]
    # The columns of the formulas of fields that have one value in all its cells.
    constant: dict[str, float]


def covariate_figure(measured: Measurements, column: str, keys: Sequence[str]) -> GridFigure:
    """Draw the cells, their medians and the components, in the conditions that `keys` name."""
    measured.fits.selection()
    columns = measured.field_columns()
    found = {key: _condition(measured, key, column, columns, len(keys)) for key in keys}
    series = _panels(measured, column, found)
    panels = dict(list(series.items())[:PANELS])
    y = np.concatenate([each.cells.upper for each in found.values()])
    x = np.concatenate([each.cells_at for each in found.values()])
    log = measured.spec.positive and suits_log(y[y > 0])
    titles = list(panels) if len(measured.result.conditions) > 1 else [""]
    ends = np.quantile(y[y > 0] if log else y, [_TAIL, 1 - _TAIL], method="nearest")
    span = AxisRange.around(ends, log, measured.scale, 0.06)
    limits = np.array([span.low, span.high])
    figure, grid = figures.panels(titles, "", measured.value_name + span.note)
    shades = colours.assign(measured.components)
    entries: dict[str, Any] = {}
    for axes, conditions in zip(grid, panels.values(), strict=True):
        figures.format_axis(axes.yaxis, log, cofactor=span.scale.cofactor)
        entries |= _draw_cells(axes, conditions)
        entries |= _draw_components(axes, conditions, shades)
        entries |= _draw_medians(axes, conditions, limits)
        figures.dose_axis(axes, measured.label(column), x)
        axes.set_ylim(*limits)
    left_out = f"The first {PANELS} of {len(series):,} series" if len(series) > PANELS else None
    figures.legend(figure, entries, left_out)
    return figure


def _panels(
    measured: Measurements, column: str, found: dict[str, _Condition]
) -> dict[str, list[_Condition]]:
    """Return each panel's conditions by its title.

    If the column is constant within each condition, those that differ in it alone share a panel.
    """
    if any(column not in each.constant for each in found.values()):
        return {key: [each] for key, each in found.items()}
    series: dict[str, list[_Condition]] = {}
    by_fit: dict[str, list[_Condition]] = {}
    for key, each in found.items():
        group = measured.fits.places[key][0] if measured.spec.condition else None
        others = [f"{k} = {spelled(v, 4)}" for k, v in each.constant.items() if k != column]
        series.setdefault(", ".join(filter(None, [group, *others])), []).append(each)
        by_fit.setdefault(group or "", []).append(each)
    series = {k: own for k, own in series.items() if len({c.constant[column] for c in own}) > 1}
    # Where other columns move in step with this one, no conditions differ in it alone.
    return series or by_fit


def _condition(
    measured: Measurements, key: str, column: str, columns: list[str], conditions: int
) -> _Condition:
    fit = measured.fits.fit(key)
    sample = fit.sample
    counts = fit.model.cells
    values = sample.groups.covariates[column]
    places = measured.places(key)
    places = places[sample.rows.cells[places] > 0]
    at, cells = values[sample.group[places]], sample.rows.cells[places]
    replicates = sample.groups.levels[fit.spec.replicate].codes if fit.spec.replicate else None
    untruncated = marginal.cells_before_truncation(fit)
    medians = []
    for own in places_by_code(estimates.ranges_of(at, cells, _FEWEST_CELLS)):
        rows, groups = sample.measured[places[own]], sample.group[places[own]]
        codes = None if replicates is None else replicates[groups]
        observed = estimates.median_with_interval(rows, codes)
        groups = np.unique(groups)
        parts = marginal.marginal_parts(fit, groups, fit.fields[groups], untruncated[groups])
        middle = _quantiles(Panel(rows, parts), np.array([0.5]))[0]
        medians.append([estimates.weighted_median(at[own], cells[own]), *observed, middle])
    groups = measured.fits.groups(key)
    bands = _bands(fit, groups[counts[groups] > 0], column)
    count = min(max(_MOST_CELLS // conditions, _MOST_CELLS // 10), len(at))
    shown = np.random.default_rng(0).choice(len(at), count, replace=False, p=cells / cells.sum())
    own_values = {name: sample.groups.covariates[name][groups] for name in columns}
    constant = {name: float(each[0]) for name, each in own_values.items() if np.ptp(each) == 0}
    return _Condition(
        sample.measured[places[shown]], at[shown], np.array(medians).T, bands, constant
    )


def _bands(fit: MixtureFit, groups: Ints, column: str) -> dict[str, Floats]:
    """Return each component's quantiles along a column (4, points), with the points first.

    At each point, the other columns are those of the cells that lie nearest in this one.
    """
    model = fit.model
    values = model.groups.covariates[column]
    groups = groups[np.argsort(values[groups], kind="stable")]
    ordered = values[groups]
    points = np.unique(ordered)
    neighbours = 0
    if len(points) > _CURVE_POINTS:
        half = _CURVE_POINTS // 2
        even = np.linspace(points[0], points[-1], half)
        points = np.union1d(even, np.quantile(points, np.linspace(0, 1, half)))
        neighbours = max(len(groups) // 20, 10)
    place = len(fit.spec.components) + fit.spec.covariates.index(column)
    bands: dict[str, list[list[float]]] = {}
    for point in points.tolist():
        start, stop = (np.searchsorted(ordered, point, side) for side in ("left", "right"))
        near = groups[max(start - neighbours, 0) : stop + neighbours]
        near = near[:: 1 + len(near) // _NEIGHBOURS]
        constants = model.wiring.constants[near]
        constants[:, place] = point
        fields = model.linearised(fit.x, model.slots[near], constants)[0]
        for name, part in marginal.marginal_parts(fit, near, fields, model.cells[near]).items():
            if part.family is not NEVER:
                # Where it holds under one cell, a component has nothing to be compared with.
                populated = part.weights.sum() * model.cells[groups].sum() >= 1
                found = _part_quantiles(part) if populated else np.full(len(_BAND), np.nan)
                bands.setdefault(name, []).append([point, *found])
    return {name: np.array(rows).T for name, rows in bands.items()}


def _part_quantiles(part: marginal.MarginalComponent) -> Floats:
    own = part.quantile(_BAND)
    shares = _BAND * part.weights.sum()
    return _bisect(part.cdf, shares, own.min(axis=1), own.max(axis=1))


def _quantiles(model: Panel, shares: Floats) -> Floats:
    """Return the model's quantiles within the window of truncation; NaN for cells of `never`."""
    tails = np.array([1e-3, 1 - 1e-3])
    parts = [part for part in model.parts.values() if part.family is not NEVER]
    ends = [part.quantile(tails).ravel() for part in parts]
    # Ranks, not values, are halved, since the ends can be orders of magnitude apart.
    nodes = np.unique(np.concatenate([model.rows.lower, model.rows.upper, *ends]))
    nodes = nodes[np.isfinite(nodes)]

    def value(rank: Floats) -> Floats:
        return np.asarray(np.interp(rank, np.arange(len(nodes)), nodes))

    first, last = np.zeros(len(shares)), np.full(len(shares), len(nodes) - 1.0)
    found = value(_bisect(lambda rank: model.cdf(value(rank)), shares, first, last))
    return np.where(model.cdf(nodes[-1:]) < shares, np.nan, found)


def _bisect(cdf: Callable[[Floats], Floats], shares: Floats, low: Floats, high: Floats) -> Floats:
    for _ in range(_BISECTIONS if (high > low).any() else 0):
        middle = (low + high) / 2
        below = cdf(middle) < shares
        low = np.where(below, middle, low)
        high = np.where(below, high, middle)
    return (low + high) / 2


def _draw_cells(axes: Axes, conditions: Sequence[_Condition]) -> dict[str, Any]:
    x = np.concatenate([each.cells_at for each in conditions])
    y = np.concatenate([(each.cells.lower + each.cells.upper) / 2 for each in conditions])
    censor_types = np.concatenate([each.cells.censor_type for each in conditions])
    kinds = (
        ("Cells", np.isin(censor_types, (CensorType.EXACT, CensorType.INTERVAL)), "o"),
        ("Censored here", censor_types == CensorType.RIGHT, "^"),
        ("Left-censored here", censor_types == CensorType.LEFT, "v"),
    )
    style: dict[str, Any] = {"color": "#999999", "ms": 2.2, "mew": 0, "alpha": 0.6, "zorder": 1}
    return {
        label: axes.plot(x[chosen], y[chosen], mark, **style)[0]
        for label, chosen, mark in kinds
        if chosen.any()
    }


def _draw_components(
    axes: Axes, conditions: Sequence[_Condition], shades: dict[str, Any]
) -> dict[str, Any]:
    entries = {}
    for name, colour in shades.items():
        if own := [each.bands[name] for each in conditions if name in each.bands]:
            band = np.hstack(own)
            x, low, middle, high = band[:, np.argsort(band[0], kind="stable")]
            axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0, zorder=2)
            (line,) = axes.plot(x, middle, color=colour, linewidth=1)
            label = f"{name}, median and 90% of cells"
            entries[label] = Patch(color=colour, alpha=0.2, lw=0), line
    return entries


def _draw_medians(axes: Axes, conditions: Sequence[_Condition], limits: Floats) -> dict[str, Any]:
    medians = np.hstack([each.medians for each in conditions])
    x, low, middle, high, model = medians[:, np.isfinite(medians[2])]
    if not len(x):
        return {}
    (dashes,) = axes.plot(x, model, "_", color=colours.INK, markersize=10, mew=0.8, zorder=3)
    axes.vlines(x, low.clip(*limits), high.clip(*limits), colours.INK, linewidth=0.8, zorder=4)
    (dots,) = axes.plot(x, middle, "o", color=colours.INK, markersize=2.5, zorder=4)
    return {"Median of the cells, 95% interval": dots, "Median by the model": dashes}
