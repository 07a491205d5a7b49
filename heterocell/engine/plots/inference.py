"""The plots of the jobs on a fit."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import ordered
from heterocell.engine.plots.scales import spelled, suits_log
from heterocell.engine.statistics import Z_95
from heterocell.schemas.fit_hypotheses import (
    ComparisonResult,
    GoodnessResult,
    SelectionResult,
    Tried,
)
from heterocell.schemas.fit_uses import PosteriorResult, PredictionResult, Profile, ProfileResult

_MODELS = 24
_PAIRED = 6
_BINS = 40
_LARGEST_DROP = 6
_BLUES = LinearSegmentedColormap.from_list("blues", ["white", colours.BLUE, "#00283f"])


def selection_plots(result: SelectionResult, criterion: str) -> Plots:
    """Yield the plots of the models that a selection ranked."""
    score = "aic" if criterion == "aic" else "bic"
    conditions = ordered(result.ranking[0].structure)
    for page, part in pages("selection", conditions, ROWS):
        yield page, partial(_selection, result.ranking, part, score)


def _selection(ranking: Sequence[Tried], conditions: Sequence[str], score: str) -> GridFigure:
    """Draw a column for each of the best models: its score, and each condition's components."""
    shown = ranking[:_MODELS]
    # The fullest list has the components in the order that gives them their colours elsewhere.
    lists = sorted((own for m in ranking for own in m.structure.values()), key=len, reverse=True)
    names = list(dict.fromkeys(name for own in lists for name in own))
    figure = GridFigure(
        min(3.4 + 0.05 * max(map(len, conditions)) + 0.15 * len(shown), figures.WIDTH)
    )
    figure.row_heights = {0: 60}
    limits = (0.4, len(shown) + 0.6)
    above, matrix = figure.add_panel(0, xlim=limits, xticks=[]), figure.add_panel(1, xlim=limits)
    ranks = np.arange(1, len(shown) + 1)
    entries = dict[str, Patch]()
    gaps = [getattr(each, score) - getattr(shown[0], score) for each in shown]
    above.bar(ranks, gaps, color=[colours.PALE if m.collapsed else colours.GREY for m in shown])
    above.set_ylabel(f"{score.upper()} above the first")
    figures.format_axis(above.yaxis, most=4)
    for k, (name, colour) in enumerate(colours.assign(names).items()):
        included = np.array([[name in m.structure[each] for m in shown] for each in conditions])
        row, column = np.nonzero(included)
        width = 0.8 / len(names)
        matrix.barh(row, width, 0.8, ranks[column] - 0.4 + k * width, color=colour)
        entries[name] = Patch(color=colour)
    figures.name_axis(figure, matrix.yaxis, conditions)
    matrix.set_xticks(ranks)
    matrix.set_xlabel(f"Rank among the {len(ranking):,} models tried")
    matrix.tick_params(length=0)
    matrix.spines[:].set_visible(False)
    if any(each.collapsed for each in shown):
        entries["A component collapsed"] = Patch(color=colours.PALE)
    figures.legend(figure, entries)
    return figure


def comparison_plots(result: ComparisonResult, names: Sequence[str]) -> Plots:
    """Yield the plot of the compared fits' BIC and AIC. `names` has a name for each fit."""
    yield "comparison", partial(_comparison, result, names)


def _comparison(result: ComparisonResult, names: Sequence[str]) -> GridFigure:
    counts = (each.n_parameters for each in result.models)
    names = [
        f"{name} ({k} parameter{'s' * (k != 1)})" for name, k in zip(names, counts, strict=True)
    ]
    figure, grid = figures.row_panels(names, ["BIC above the best", "AIC above the best"])
    for axes, field in zip(grid, ("delta_bic", "delta_aic"), strict=True):
        gaps = [getattr(each, field) for each in result.models]
        bars = axes.barh(range(len(gaps)), gaps, 0.6, color=colours.BLUE)
        figures.label_bars(figure, axes, bars, [f"{gap:,.1f}" if gap else "best" for gap in gaps])
    return figure


def goodness_plots(result: GoodnessResult) -> Plots:
    """Yield the plots of each condition's p-value."""
    for page, part in pages("p-values", ordered(result.conditions), ROWS):
        yield page, partial(_p_values, result, part)


def _p_values(result: GoodnessResult, conditions: Sequence[str]) -> GridFigure:
    figure, (axes,) = figures.row_panels(conditions, ["p-value of the misfit (log scale)"])
    values = [result.conditions[each].p_value for each in conditions]
    axes.plot(values, range(len(values)), "o", color=colours.BLUE)
    figures.format_axis(axes.xaxis, log=True)
    axes.set_xlim(min(*values, 0.01) / 1.3, 1.2)
    axes.set_title(f"Overall, p = {spelled(result.p_value, 2)}")
    figures.legend(figure, {"p = 0.05": axes.axvline(0.05, color=colours.RED, ls="--", lw=0.8)})
    return figure


def profile_plots(result: ProfileResult) -> Plots:
    """Yield the plots of the profile likelihoods."""
    for page, part in pages("profiles", list(result.parameters)):
        yield page, partial(_profiles, {name: result.parameters[name] for name in part})


def _profiles(profiles: Mapping[str, Profile]) -> GridFigure:
    figure, grid = figures.panels([""] * len(profiles), y="Log-likelihood, from its best")
    entries: dict[str, Artist] = {}
    for axes, (name, each) in zip(grid, profiles.items(), strict=True):
        x, y = np.array(sorted((point.value, point.log_likelihood) for point in each.curve)).T
        y -= y.max()
        low = x[0] if each.lower is None else each.lower
        high = x[-1] if each.upper is None else each.upper
        shade = axes.axvspan(low, high, color=colours.BLUE, alpha=0.12, lw=0)
        label = "Profile" if each.identifiable else "Not identifiable"
        colour = colours.BLUE if each.identifiable else colours.RED
        (entries[label],) = axes.plot(x, y, ".-", color=colour, markersize=2.5)
        entries["Estimate"] = axes.axvline(each.estimate, color=colours.INK, linewidth=0.6)
        entries["95% threshold"] = axes.axhline(-(Z_95**2) / 2, color=colours.INK, ls=":", lw=0.8)
        entries["95% interval"] = shade
        figures.format_axis(axes.xaxis, suits_log(x) or 0 < x[0] < x[-1] / 100)
        axes.set(xlabel=name, ylim=(max(min(y.min(), -2.2) - 0.2, -_LARGEST_DROP), 0.3))
    figures.legend(figure, entries)
    return figure


def posterior_plots(result: PosteriorResult, read: Callable[[], pl.DataFrame]) -> Plots:
    """Yield corner plots. `read` returns the samples, in the order of the result's parameters."""
    names = list(result.parameters)
    for page, part in pages("pairs", range(len(names)), _PAIRED):
        yield page, partial(_pairs, result, read, part)


def _pairs(
    result: PosteriorResult, read: Callable[[], pl.DataFrame], places: Sequence[int]
) -> GridFigure:
    count = len(places)
    everything = list(result.parameters.items())
    samples = read().to_numpy().T[list(places)]
    logs = [suits_log(each) for each in samples]
    edges = [
        (np.geomspace if log else np.linspace)(*_central_range(each), _BINS + 1)
        for each, log in zip(samples, logs, strict=True)
    ]
    figure = GridFigure(min(1.6 + 1.1 * count, figures.WIDTH), aspect=1)
    for row, column in np.argwhere(np.tri(count)).tolist():
        axes = figure.add_panel(row, column)
        name, marginal = everything[places[column]]
        if row == column:
            counts = np.histogram(samples[row], edges[row])[0]
            axes.stairs(counts, edges[row], fill=True, color=colours.BLUE, alpha=0.6)
            for end in (marginal.lower, marginal.upper):
                interval = axes.axvline(end, color=colours.INK, linestyle=":", linewidth=0.8)
            axes.set_yticks([])
            axes.spines.left.set_visible(False)
        else:
            counts = np.histogram2d(samples[row], samples[column], [edges[row], edges[column]])[0]
            smooth = gaussian_filter(counts, 0.8)
            axes.pcolormesh(edges[column], edges[row], smooth, cmap=_BLUES, rasterized=True)
            figures.format_axis(axes.yaxis, logs[row], most=4)
            figures.label_outer(axes.yaxis, None if column else everything[places[row]][0])
        figures.format_axis(axes.xaxis, logs[column], most=4)
        axes.set_xlim(edges[column][0], edges[column][-1])
        figures.label_outer(axes.xaxis, name if row == count - 1 else None)
    density = Patch(color=colours.BLUE)
    figures.legend(figure, {"95% interval": interval, "Posterior density": density})
    return figure


def _central_range(samples: Floats) -> tuple[float, float]:
    low, high = np.quantile(samples, [0.001, 0.999])
    return (low, high) if low < high else (low - 0.5, high + 0.5)


def prediction_plots(result: PredictionResult, value: str) -> Plots:
    """Yield the plots of the predicted densities and survival curves. `value` labels the x axis."""
    for field in ("density", "survival"):
        known = [name for name, each in result.conditions.items() if getattr(each, field)]
        for page, part in pages(field, ordered(known)):
            yield page, partial(_prediction, result, field, part, value)


def _prediction(
    result: PredictionResult, field: str, conditions: Sequence[str], value: str
) -> GridFigure:
    order = np.argsort(result.values)
    x = np.array(result.values)[order]
    log = suits_log(x)
    y = "Density" if field == "density" else figures.SURVIVAL
    figure, grid = figures.panels(conditions, value + " (log scale)" * log, y)
    for axes, name in zip(grid, conditions, strict=True):
        band = getattr(result.conditions[name], field)
        low, middle, high = np.array([band.lower, band.estimate, band.upper], dtype=float)[:, order]
        shade = axes.fill_between(x, low, high, color=colours.BLUE, alpha=0.2, linewidth=0)
        (line,) = axes.plot(x, middle, color=colours.BLUE, marker="o" if len(x) < 10 else "")
        figures.format_axis(axes.xaxis, log)
        if field == "survival":
            figures.share_axis(axes.yaxis)
        else:
            axes.set_ylim(0, 1.5 * middle.max() or 1)
    figures.legend(figure, {"Prediction": line, "95% interval": shade})
    return figure
