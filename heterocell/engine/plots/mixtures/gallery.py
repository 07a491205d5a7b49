"""The plots of a fitted mixture."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import PANELS, Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.mixtures.covariates import covariate_figure
from heterocell.engine.plots.mixtures.distributions import histogram_figure, survival_figure
from heterocell.engine.plots.mixtures.measurements import Measurements
from heterocell.engine.plots.mixtures.weights import weight_plots
from heterocell.engine.plots.options import ordered
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.parallel.figure import parallel_figure
from heterocell.engine.plots.scales import spelled
from heterocell.engine.plots.shares import Doses, dose_columns, share_plots
from heterocell.engine.subpopulations.columns import leading_column
from heterocell.schemas.mixture_results import Candidate, FittedMixture, Incidence, Starts


def mixture_plots(fit: Measurements, cells: PlottedCells) -> Plots:
    """Yield a fit's plots. `cells` is the fit's own dataset."""
    result = fit.result
    conditions = ordered(result.conditions)
    for name, figure in (("fit", histogram_figure), ("survival", survival_figure)):
        for page, part in pages(name, conditions):
            yield page, partial(figure, fit, part)
    for page, part in pages("incidence", ordered(result.cumulative_incidence)):
        yield page, partial(_incidence, fit, {k: result.cumulative_incidence[k] for k in part})
    doses = _condition_columns(fit, cells) if fit.spec.covariates or len(fit.components) > 1 else {}
    for column in fit.field_columns():
        # A column that is constant within each condition puts all conditions in one panel.
        size = len(conditions) if column in doses else PANELS
        for page, part in pages(f"value-{column}", conditions, size):
            yield page, partial(covariate_figure, fit, column, part)
    if len(fit.components) > 1:
        yield from share_plots(result, conditions, fit.keys)
        yield from weight_plots(fit, conditions, doses)
        yield "membership", partial(membership_figure, cells, fit.weighed != fit.components)
    yield from search_plots(result)


def search_plots(result: FittedMixture) -> Plots:
    """Yield the plots of the starts, and of the numbers of components that were tried."""
    if len(result.starts.ends) > 1:
        yield "starts", partial(_waterfall, result.starts)
    if len(result.candidates) > 1:
        yield "components", partial(_candidates, result.candidates)


def membership_figure(cells: PlottedCells, by_subpopulation: bool) -> GridFigure:
    """Draw a fit's cells in parallel coordinates, coloured by subpopulation or by component."""
    column = leading_column(cells.columns) if by_subpopulation else "component"
    return parallel_figure(cells, cells.default_axes(column), column)


def _condition_columns(fit: Measurements, cells: PlottedCells) -> dict[str, Doses]:
    keys = [fit.spec.by] if fit.spec.by else fit.spec.condition_columns
    if not keys or (fit.spec.condition and fit.spec.by) or len(fit.result.conditions) < 2:
        return {}
    return dose_columns(cells, keys, fit.spec.covariates)


def _incidence(fit: Measurements, conditions: Mapping[str, Incidence]) -> GridFigure:
    titles = [figures.condition_title(k, fit.keys) if fit.keys else "" for k in conditions]
    figure, grid = figures.panels(titles, fit.value_name, "Share of cells that met the fate")
    fates = list(dict.fromkeys(fate for each in conditions.values() for fate in each.fates))
    shades = colours.assign(fates)
    entries = {}
    for axes, each in zip(grid, conditions.values(), strict=True):
        for fate, shares in each.fates.items():
            times = [each.times[0], *each.times]
            (entries[fate],) = axes.step(times, [0, *shares], where="post", color=shades[fate])
        figures.share_axis(axes.yaxis)
    figures.legend(figure, entries)
    return figure


def _waterfall(starts: Starts) -> GridFigure:
    """Draw the waterfall plot of the starts. A plateau is an optimum that several reached."""
    figure, axes = figures.single_panel("Starts, best first", "Log posterior below the best")
    gaps = np.array([each.gap for each in starts.ends], dtype=float)
    collapsed = np.array([each.collapsed for each in starts.ends])
    ranks = np.arange(1, len(gaps) + 1)
    entries = {}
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


def _candidates(candidates: Sequence[Candidate]) -> GridFigure:
    figure, axes = figures.single_panel("Components", "BIC (lower is better)")
    counts, scores = np.array([(each.components, each.bic) for each in candidates]).T
    collapsed = np.array([each.collapsed for each in candidates])
    axes.plot(counts[~collapsed], scores[~collapsed], "o-", color=colours.BLUE)
    if collapsed.any():
        (marks,) = axes.plot(counts[collapsed], scores[collapsed], "x", color=colours.RED)
        figures.legend(figure, {"A component collapsed": marks})
    axes.set_xticks(counts)
    return figure
