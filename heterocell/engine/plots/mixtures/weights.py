"""How the weights of a mixture differ between its conditions, and respond to a dose."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.analyses.prediction import MixturePredictor
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.specification import Slot
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.mixtures.estimates import MOST_RANGES, ranges_of, weighted_median
from heterocell.engine.plots.mixtures.free_weights import free_weights
from heterocell.engine.plots.mixtures.measurements import Measurements
from heterocell.engine.plots.options import named
from heterocell.engine.plots.scales import spelled, suits_log
from heterocell.engine.plots.shares import Doses, dose_figure, finished_dose_figure, interval_ends
from heterocell.engine.tables.groups import places_by_code
from heterocell.schemas.mixture_results import Estimate

_CURVE_POINTS = 121
_MOST_DOTS = 60
_FEWEST_CELLS = 40


def weight_plots(fit: Measurements, conditions: Sequence[str], doses: Mapping[str, Doses]) -> Plots:
    """Yield the plots of the weights. `doses` has the columns that are constant in a condition."""
    for page, part in pages("weights", conditions, ROWS) if len(conditions) > 1 else ():
        yield page, partial(_by_condition, fit, part)
    # One condition stands for each separate fit.
    separate = {group: key for key, (group, _) in fit.fits.places.items()}
    used = [name for name in fit.weight_columns() if not (fit.spec.by and name in doses)]
    for column in used:
        for group, key in separate.items():
            name = f"weight-{column}" if group is None else f"weight-{column}-{group}"
            yield name, partial(formula_figure, fit, key, column, None)
    results = fit.result.conditions.values()
    mixes = {tuple(round(part.weight, 9) for part in each.values()) for each in results}
    stated = any(part.weight is not None for part in fit.spec.components)
    for column in (name for name in doses if name not in used and len(mixes) > 1):
        if stated and not fit.spec.by:
            drawing = partial(formula_figure, fit, conditions[0], column, doses[column])
        else:
            drawing = partial(_reported_figure, fit, column, doses[column])
        yield f"weight-{column}", drawing


def _by_condition(fit: Measurements, conditions: Sequence[str]) -> GridFigure:
    names = fit.weighed
    figure, (axes,) = figures.row_panels(conditions, ["Share of cells"])
    axes.set_ylabel("/".join(fit.keys))
    rows = np.arange(len(conditions))
    left = np.zeros(len(conditions))
    entries = dict[str, Any]()
    for name, colour in colours.assign(names).items():
        weights = interval_ends([fit.weight(each, name) for each in conditions], 0)[1]
        entries[name] = axes.barh(rows, weights, 0.7, left, color=colour, alpha=0.75)
        left = left + weights
    low, _, high = interval_ends([fit.weight(each, names[0]) for each in conditions], 0)
    if (high > low).any():
        label = f"95% interval of {named(names[0])}"
        entries[label] = axes.hlines(rows, low, high, color=colours.INK, linewidth=1)
    figures.share_axis(axes.xaxis)
    figures.legend(figure, entries)
    return figure


def _shades(fit: Measurements) -> dict[str, Any]:
    """Return the components to draw, with their colours. Of two, the one with a formula."""
    names = fit.weighed
    shades = colours.assign(names)
    if len(names) != 2:
        return shades
    stated = [part.name for part in fit.spec.components if part.weight and part.name in names]
    shown = str(next(iter(stated), names[0]))
    return {shown: shades[shown]}


def _reported_figure(fit: Measurements, column: str, doses: Doses) -> GridFigure:
    conditions = fit.result.conditions
    weights = {
        k: {c: found for c in conditions if (found := fit.weight(c, k))} for k in fit.weighed
    }
    return dose_figure(weights, fit.weighed, fit.label(column), doses)


def formula_figure(
    measured: Measurements, key: str, column: str, doses: Doses | None
) -> GridFigure:
    """Draw the formula's weights beside estimates that do not use it, in the fit that holds `key`.

    `doses` is given if the formula does not use the column, which then has no curve.
    """
    figure, axes = figures.single_panel(column, "Share of cells, 95% interval", 4.8)
    others = [name for name in measured.weight_columns() if name != column]
    measured.fits.selection()
    fit = measured.fits.fit(key)
    groups, cells = fit.model.groups, fit.model.cells
    if doses is None:
        values = groups.covariates[column]
    else:
        values = np.array([doses.get(k, np.nan) for k in groups.conditions])[groups.condition]
    formulas = [part.weight for part in fit.spec.components if part.weight]
    slots = [each.value for each in fit.spec.symbols_in(formulas)]
    per_level = any(isinstance(slot, Slot) and slot.column for slot in slots)
    sets = _sets(fit, values)
    free = free_weights(fit, sets)
    held = {k: weighted_median(v, cells) for k, v in groups.covariates.items() if k != column}
    grid = _curve_grid(np.unique(values)) if doses is None else np.empty(0)
    curves = _curves(fit, column, grid, held) if doses is None else {}
    stated = fit.fields[:, fit.model.offsets[: len(fit.names)]]
    x = np.array([weighted_median(values[own], cells[own]) for own in places_by_code(sets)])
    entries: dict[str, Any] = {}
    for name, colour in _shades(measured).items():
        k = fit.names.index(name)
        if curves:
            low, middle, high = interval_ends(curves[name], np.nan)
            axes.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
            (line,) = axes.plot(grid, middle, color=colour)
            if np.isfinite(middle).any():
                entries[f"{name}, by formula"] = Patch(color=colour, alpha=0.2, lw=0), line
        means = np.bincount(sets, stated[:, k] * cells) / np.bincount(sets, cells)
        # Other columns, and parameters for each level, move the formula off its curve.
        if others or per_level or not curves:
            chosen = ~free.fixed[k]
            (dashes,) = axes.plot(x[chosen], means[chosen], "_", color=colour, markersize=8)
            entries[f"{name}, by formula for these cells"] = dashes
        dots = _dots(axes, x, free.ends[k], free.fixed[k], colour)
        entries |= {f"{name}, {kind}": mark for kind, mark in dots.items()}
    if curves and others:
        at = ", ".join(f"{named(name)} = {spelled(held[name], 4)}" for name in others)
        axes.set_title(f"The curve is at {at}")
    return finished_dose_figure(
        figure, measured.label(column), values[np.isfinite(values)], entries
    )


def _sets(fit: MixtureFit, values: Floats) -> Ints:
    """Number the groups by the dot that they are part of: a range of values in one condition."""
    model = fit.model
    sets = np.zeros(len(values), dtype=np.int64)
    most = int(np.clip(_MOST_DOTS // len(model.present), 2, MOST_RANGES))
    count = 0
    for own in places_by_code(model.groups.condition):
        counted = own[model.cells[own] > 0]
        sets[own] = count
        sets[counted] += ranges_of(values[counted], model.cells[counted], _FEWEST_CELLS, most)
        count = sets[own].max() + 1
    return sets


def _dots(axes: Axes, x: Floats, ends: Floats, fixed: np.ndarray, colour: Any) -> dict[str, Any]:
    low, middle, high = ends
    known = ~fixed & (low <= high)
    axes.vlines(x[known], low[known], high[known], color=colour, linewidth=0.8)
    kinds = (
        ("without the formula", known, "o"),
        ("left open by the data", ~fixed & ~known, "x"),
        ("fixed by structure", fixed, "s"),
    )
    return {
        kind: axes.plot(x[chosen], middle[chosen], mark, color=colour, mfc="white", zorder=3)[0]
        for kind, chosen, mark in kinds
        if chosen.any()
    }


def _curves(
    fit: MixtureFit, column: str, values: Floats, held: Mapping[str, float]
) -> dict[str, list[Estimate | None]]:
    """Return each component's weight at each value of a column, with the other columns held."""
    at = {str(k): {**held, column: value} for k, value in enumerate(values.tolist())}
    found = MixturePredictor(fit, at, [1.0]).predictions().values()
    return {k: [each.components.get(k, {}).get("weight") for each in found] for k in fit.names}


def _curve_grid(levels: Floats) -> Floats:
    """Return points over the levels' range that give a smooth curve, also on a log scale."""
    even = np.linspace(levels[0], levels[-1], _CURVE_POINTS)
    positive = levels[levels > 0]
    if not suits_log(positive):
        return even
    return np.union1d(even, np.geomspace(positive[0], positive[-1], _CURVE_POINTS))
