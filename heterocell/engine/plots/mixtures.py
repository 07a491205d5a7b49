"""The plots of a fitted mixture."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.dimensions import natural_order
from heterocell.engine.plots.distributions import histogram_figure, survival_figure
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.measurements import Measurements
from heterocell.engine.plots.parallel import parallel_figure
from heterocell.engine.plots.population import Population, shown_columns
from heterocell.engine.plots.scales import short, spelled, suits_log
from heterocell.engine.tables.columns import labels
from heterocell.schemas.mixture_results import Candidate, Estimate, Incidence, Starts

_MOST_COLUMNS, _CURVE = 12, 121


def mixture_plots(fit: Measurements, cells: Population) -> Plots:
    """`cells` is the fit's own dataset."""
    result, conditions = fit.result, sorted(fit.result.conditions, key=natural_order)
    for name, figure in (("fit", histogram_figure), ("survival", survival_figure)):
        for page, part in pages(name, conditions):
            yield page, partial(figure, fit, part)
    for page, part in pages("incidence", list(result.cumulative_incidence)):
        yield page, partial(_incidence, {k: result.cumulative_incidence[k] for k in part})
    if len(fit.components) > 1:
        for page, part in pages("weights", conditions, ROWS) if len(conditions) > 1 else ():
            yield page, partial(_weights, fit, part)
        doses = _condition_columns(fit, cells)
        mixes = {tuple(round(c.weight, 9) for c in k.values()) for k in result.conditions.values()}
        for column in dict.fromkeys([*fit.weight_columns(), *(doses if len(mixes) > 1 else ())]):
            yield f"weight-{column}", partial(_weight_against, fit, cells, column, doses)
        yield "membership", partial(_membership, cells)
    if len(result.starts.ends) > 1:
        yield "starts", partial(_waterfall, result.starts)
    if len(result.candidates) > 1:
        yield "components", partial(_candidates, result.candidates)


def _membership(cells: Population) -> Figure:
    return parallel_figure(cells, cells.default_axes("component"), "component")


def _weight(fit: Measurements, condition: str, name: str) -> Estimate | None:
    component = fit.result.conditions[condition].get(name)
    return component.intervals["weight"] if component else None


def _ends(estimates: Sequence[Estimate | None], absent: float) -> Floats:
    """Lower ends, estimates and upper ends; NaN where there is no interval."""
    rows = [(e.lower, e.estimate, e.upper) if e else (None, absent, None) for e in estimates]
    return np.array(rows, dtype=float).reshape(-1, 3).T


def _weights(fit: Measurements, conditions: Sequence[str]) -> Figure:
    names = fit.components
    figure, (axes,) = figures.rows_of(conditions, ["Weight"])
    rows, left, entries = np.arange(len(conditions)), np.zeros(len(conditions)), dict[str, Any]()
    for name, colour in zip(names, colours.palette(len(names)), strict=True):
        weights = _ends([_weight(fit, each, name) for each in conditions], 0)[1]
        entries[name] = axes.barh(rows, weights, 0.7, left, color=colour, alpha=0.75)
        left = left + weights
    low, _, high = _ends([_weight(fit, each, names[0]) for each in conditions], 0)
    if (high > low).any():
        label = f"95% interval of {short(names[0], 16)}"
        entries[label] = axes.hlines(rows, low, high, color=colours.INK, linewidth=1)
    figures.shares(axes.xaxis)
    figures.legend(figure, entries)
    return figure


def _condition_columns(fit: Measurements, cells: Population) -> dict[str, dict[str, float]]:
    """The columns of numbers that differ between conditions only, with their values."""
    key = fit.spec.condition or fit.spec.by
    if not key or (fit.spec.condition and fit.spec.by) or len(fit.result.conditions) < 2:
        return {}
    numeric = [
        column.name
        for column in shown_columns(cells.columns)
        if column.type in ("number", "integer") and column.role not in ("observed", "membership")
    ]
    # The fit renames an input column whose name it needs.
    if key not in (column.name for column in cells.columns if column.role != "membership"):
        return {}
    conditions, found = labels(cells.series(key)), {}
    for series in cells.frame(numeric[:_MOST_COLUMNS]):
        pairs = pl.DataFrame({"condition": conditions, "value": series}).unique()
        known = pairs.drop_nulls().drop_nans()
        if pairs["condition"].is_unique().all() and known["value"].n_unique() > 1:
            found[series.name] = dict(known.iter_rows())
    return found


def _weight_against(
    fit: Measurements, cells: Population, column: str, doses: Mapping[str, Mapping[str, float]]
) -> Figure:
    """Each condition's weight; and the formula's, with the other columns at their medians."""
    names, entries = fit.components, dict[str, Any]()
    figure, axes = figures.single(column, "Weight, 95% interval", 4.8)
    own, used = doses.get(column, {}), fit.weight_columns()
    conditions = sorted(
        (each for each in fit.result.conditions if each in own), key=own.__getitem__
    )
    x = np.array([own[each] for each in conditions], dtype=float)
    shades = dict(zip(names, colours.palette(len(names)), strict=True))
    if len(names) == 2:
        # Of two weights, one says it all.
        stated = [part.name for part in fit.spec.components if part.weight and part.name in names]
        shown = str(next(iter(stated), names[0]))
        shades = {shown: shades[shown]}
    source = "the formula " * (column in used)
    for name, colour in shades.items() if conditions else ():
        low, middle, high = _ends([_weight(fit, each, name) for each in conditions], 0)
        axes.vlines(x, low, high, color=colour, linewidth=0.8)
        if column not in used and np.diff(x).all():
            # A weight of 0 or 1 has no interval. Where another has none, the band has a gap.
            band = np.where(np.isnan(low) & np.isin(middle.round(4), (0, 1)), middle, [low, high])
            axes.fill_between(x, *band, color=colour, alpha=0.15, linewidth=0)
            axes.plot(x, middle, color=colour, linewidth=0.8)
        (entries[f"{short(name, 20)}, {source}in a condition"],) = axes.plot(
            x, middle, "o", color=colour, markerfacecolor="white", zorder=3
        )
    if column in used:
        values = cells.numbers(column)
        x = np.unique(values[np.isfinite(values)])
        held = {
            k: float(np.nanmedian(cells.numbers(k))) for k in fit.spec.covariates if k != column
        }
        grid = _between(x)
        curves = fit.weight_curves(column, grid, held)
        for name, colour in shades.items():
            low, middle, high = _ends(curves[name], np.nan)
            axes.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
            (line,) = axes.plot(grid, middle, color=colour)
            entries[f"{short(name, 20)}, by formula"] = Patch(color=colour, alpha=0.2, lw=0), line
        others = ", ".join(f"{k} = {spelled(held[k], 4)}" for k in used if k != column)
        axes.set_title(short(f"The formula at {others}", 60) if others else "")
    figures.dose_axis(axes, column, x)
    figures.shares(axes.yaxis)
    figures.legend(figure, entries)
    return figure


def _between(levels: Floats) -> Floats:
    """Close enough for a smooth curve, also on a log scale."""
    even, positive = np.linspace(levels[0], levels[-1], _CURVE), levels[levels > 0]
    return (
        np.union1d(even, np.geomspace(positive[0], positive[-1], _CURVE))
        if suits_log(positive)
        else even
    )


def _incidence(conditions: Mapping[str, Incidence]) -> Figure:
    figure, grid = figures.panels(list(conditions), "Time", "Share of cells that met the fate")
    fates = list(dict.fromkeys(fate for each in conditions.values() for fate in each.fates))
    shades, entries = dict(zip(fates, colours.palette(len(fates)), strict=True)), {}
    for axes, each in zip(grid, conditions.values(), strict=True):
        for fate, shares in each.fates.items():
            times = [each.times[0], *each.times]
            (entries[fate],) = axes.step(times, [0, *shares], where="post", color=shades[fate])
        figures.shares(axes.yaxis)
    figures.legend(figure, entries)
    return figure


def _waterfall(starts: Starts) -> Figure:
    """A plateau is an optimum that several starts reached."""
    figure, axes = figures.single("Starts, best first", "Log posterior below the best")
    gaps = np.array([each.gap for each in starts.ends], dtype=float)
    collapsed = np.array([each.collapsed for each in starts.ends])
    ranks, entries = np.arange(1, len(gaps) + 1), {}
    best = ~collapsed & (ranks <= starts.reached_best)
    for label, chosen, mark, colour in (
        ("Best optimum", best, "D", colours.RED),
        ("Another", ~best & ~collapsed, "o", colours.BLUE),
        ("A component collapsed", collapsed, "x", colours.GREY),
    ):
        if np.isfinite(gaps[chosen]).any():
            (entries[label],) = axes.plot(ranks[chosen], gaps[chosen], mark, color=colour)
    low, high = np.nanmin([0, *gaps]), np.nanmax([1, *gaps])
    # Differences of about 1 matter, and others can be thousands.
    axes.set_yscale("symlog", linthresh=1)
    marks = [sign * 10.0**power for sign in (-1, 1) for power in range(16)]
    axes.set_yticks([0, *marks], [spelled(each) for each in (0, *marks)])
    axes.set(xlim=(0.5, len(gaps) + 0.5), ylim=(1.5 * high, 1.5 * low - 0.15))
    axes.set_xticks([each for each in axes.get_xticks() if each == round(each)])
    failed = f"; {count} failed" if (count := np.isnan(gaps).sum()) else ""
    axes.set_title(f"{starts.reached_best:,} of {starts.run:,} starts reached the best{failed}")
    figures.legend(figure, entries)
    return figure


def _candidates(candidates: Sequence[Candidate]) -> Figure:
    figure, axes = figures.single("Components", "BIC (lower is better)")
    counts, scores = np.array([(each.components, each.bic) for each in candidates]).T
    collapsed = np.array([each.collapsed for each in candidates])
    axes.plot(counts[~collapsed], scores[~collapsed], "o-", color=colours.BLUE)
    if collapsed.any():
        (marks,) = axes.plot(counts[collapsed], scores[collapsed], "x", color=colours.RED)
        figures.legend(figure, {"A component collapsed": marks})
    axes.set_xticks(counts)
    return figure
