"""The plots of scored markers."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import Plots
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import named, ordered
from heterocell.engine.plots.regions import label_of, region_figure
from heterocell.schemas.marker_results import (
    ClassificationScore,
    LearningCurve,
    MarkerScore,
    MarkersResult,
    PairTable,
    RegressionScore,
    RocCurves,
    Stability,
)
from heterocell.schemas.resources import Column

_METRICS = {"auc": "AUC", "median_relative_error": "Median relative error", "r2": "R²"}
_CURVES = 10
_ROWS = 32
_TABLE = 40
_NUMBERED_TABLE = 14
_RATES = ("False positive rate", "True positive rate")
_MARKS = "os^Dv"


def marker_plots(
    result: MarkersResult,
    cells: Callable[[list[str]], pl.DataFrame],
    columns: Sequence[Column] = (),
) -> Plots:
    """Yield a markers job's plots. `cells` returns the named columns of the scored cells."""
    classified = [each for each in result.scores if isinstance(each, ClassificationScore)]
    regressed = [each for each in result.scores if isinstance(each, RegressionScore)]
    if result.roc:
        yield "roc", partial(_roc, result, result.roc, classified)
    yield "ranking", partial(_ranking, result)
    if classified:
        yield "roc-space", partial(_roc_space, result, classified)
    if regressed and regressed[0].median_relative_error is not None:
        yield "errors", partial(_errors, result, regressed)
    if result.pairs:
        yield "pairs", partial(_pairs, result, result.pairs)
    for region in result.regions:
        name = f"regions-{region.x.marker}-{region.y.marker}"
        yield name, partial(region_figure, result, region, cells, columns)
    if result.learning_curve:
        yield "learning-curve", partial(_learning_curve, result, result.learning_curve)
    if result.by and result.by.groups:
        yield "groups", partial(_groups, result, result.by)


def _sets_to_show(scores: Sequence[Any], most: int) -> list[Any]:
    """Return `most` scores in order: the best of each size, of the single markers and overall."""
    first_of_size = {len(each.markers): k for k, each in reversed(list(enumerate(scores)))}
    singles = [k for k, each in enumerate(scores) if len(each.markers) == 1]
    best = [k for _, k in sorted(first_of_size.items())]
    wanted = dict.fromkeys([0, *best, *singles[: most // 2], *range(most)])
    return [scores[k] for k in sorted(k for k in list(wanted)[:most] if k < len(scores))]


def _set_name(score: MarkerScore) -> str:
    return "+".join(map(named, score.markers))


def _roc_figure(scores: Iterable[MarkerScore]) -> tuple[GridFigure, Axes]:
    """Return a figure for square ROC axes, wide enough for a legend beside them."""
    width = 4.6 + 0.07 * max(len(_set_name(each)) for each in scores)
    return figures.single_panel(*_RATES, min(width, figures.WIDTH), aspect=1)


def _roc_axes(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color=colours.PALE, linewidth=0.8, zorder=0)
    for axis in (axes.xaxis, axes.yaxis):
        figures.share_axis(axis)


def _target_label(result: MarkersResult) -> str:
    positive = "" if result.positive is None else f" = {label_of(result.positive)}"
    return named(result.target) + positive


def _roc(
    result: MarkersResult, roc: RocCurves, scores: Sequence[ClassificationScore]
) -> GridFigure:
    """Draw ROC curves; with more than two classes, in a panel for each against the rest."""
    shown = _sets_to_show([each for each in scores if each.name in roc.tpr], _CURVES)
    entries = {}
    if several := len(result.classes) > 2:
        titles = [f"{named(label_of(each.label))} against the rest" for each in result.classes]
        figure, grid = figures.panels(titles, *_RATES)
        figure.aspect = 1
    else:
        figure, only = _roc_figure(shown)
        only.set_title(f"Predicting {_target_label(result)}")
        grid = [only]
    for place, axes in enumerate(grid):
        _roc_axes(axes)
        for k, each in enumerate(shown):
            label = f"{each.auc:.3f}  {_set_name(each)}"
            x, y = [0, *roc.fpr], [0, *roc.tpr[each.name][place]]
            dashes = "--" if len(each.markers) == 1 else "-"
            (entries[label],) = axes.plot(x, y, color=colours.DISTINCT[k], linestyle=dashes)
    figures.legend(figure, entries, "Mean AUC" if several else "AUC", beside=not several)
    return figure


def _roc_space(result: MarkersResult, scores: Sequence[ClassificationScore]) -> GridFigure:
    figure, axes = _roc_figure(scores)
    axes.set_title(f"{len(scores):,} sets predicting {_target_label(result)}")
    _roc_axes(axes)
    sizes = sorted({len(each.markers) for each in scores})
    entries = {}
    for k, (size, colour) in enumerate(colours.assign(sizes).items()):
        own = [each for each in scores if len(each.markers) == size]
        style: dict[str, Any] = {"marker": _MARKS[k % len(_MARKS)], "ls": "", "color": colour}
        x, y = [each.fpr for each in own], [each.tpr for each in own]
        axes.plot(x, y, markerfacecolor="none", markeredgewidth=0.7, **style)
        label = f"{size}: {_set_name(own[0])}"
        (entries[label],) = axes.plot(x[0], y[0], markersize=5, zorder=3, **style)
    figures.legend(figure, entries, "Size, and its best set (filled)", beside=True)
    return figure


def _ranking(result: MarkersResult) -> GridFigure:
    shown = _sets_to_show(result.scores, _ROWS)
    metric = result.metric
    label = f"{_METRICS[metric]} for {_target_label(result)}, 95% interval"
    figure, (axes,) = figures.row_panels([_set_name(each) for each in shown], [label])
    entries = {}
    for row, each in enumerate(shown):
        colour = colours.RED if each.tied_with_best else colours.BLUE
        axes.plot(getattr(each, f"{metric}_ci") or [np.nan] * 2, [row, row], color=colour)
        label, mark = ("Best, or tied with it", "D") if each.tied_with_best else ("Worse", "o")
        (entries[label],) = axes.plot([getattr(each, metric)], [row], mark, color=colour)
    figures.format_axis(axes.xaxis, percent=metric == "median_relative_error")
    figures.legend(figure, entries)
    _note_left_out(axes, len(shown), len(result.scores))
    return figure


def _note_left_out(axes: Axes, shown: int, count: int, what: str = "sets") -> None:
    if shown < count:
        axes.set_title(f"{shown} of {count:,} {what}")


def _errors(result: MarkersResult, scores: Sequence[RegressionScore]) -> GridFigure:
    shown = _sets_to_show(scores, _ROWS)
    names = [_set_name(each) for each in shown]
    all_features = result.all_features
    if isinstance(all_features, RegressionScore) and _set_name(all_features) not in names:
        shown, names = [all_features, *shown], ["All features", *names]
    figure, (axes,) = figures.row_panels(names, [f"Relative error in {named(result.target)}"])
    levels = sorted(shown[0].relative_error_quantiles, key=float)
    box = levels[0], "0.25", "0.5", "0.75", levels[-1]
    quantiles = [[each.relative_error_quantiles[level] for each in shown] for level in box]
    low, first, median, third, high = np.array(quantiles, dtype=float)
    rows = np.arange(len(shown))
    axes.hlines(rows, low, high, color=colours.INK, linewidth=0.7)
    axes.barh(rows, third - first, 0.6, first, color=colours.DISTINCT[5], zorder=2)
    axes.vlines(median, rows - 0.3, rows + 0.3, color=colours.INK, linewidth=1.4, zorder=3)
    figures.format_axis(axes.xaxis, percent=True)
    axes.set_xlim(left=0)
    whiskers = f"{float(levels[0]):.0%} to {float(levels[-1]):.0%} of cells"
    entries = {
        "Median": Line2D([], [], color=colours.INK, marker="|", ls="", ms=7, mew=1.4),
        "Quartiles": Patch(color=colours.DISTINCT[5]),
        whiskers: Line2D([], [], color=colours.INK, linewidth=0.7),
    }
    figures.legend(figure, entries)
    _note_left_out(axes, min(_ROWS, len(scores)), len(scores))
    return figure


def _heat_map(
    result: MarkersResult, table: Any, across: Sequence[str], down: Sequence[str]
) -> tuple[GridFigure, Axes]:
    """Draw a table of scores (down, across), with better ones darker."""
    cell = 0.45 if max(table.shape) <= 8 else 0.32 if max(table.shape) <= _NUMBERED_TABLE else 0.14
    names = 0.06 * min(max(map(len, down)), 40)
    figure = GridFigure(min(1.4 + names + cell * max(len(across), 4), figures.WIDTH))
    figure.name_spacing = 60 * cell
    is_error = result.metric == "median_relative_error"
    spelling = ".0%" if is_error else ".3f" if cell > 0.4 else ".2f"
    texts = {(i, j): format(table[i, j], spelling) for i, j in np.argwhere(np.isfinite(table))}
    cmap = "viridis" if is_error else "viridis_r"
    image = figures.heat_map(figure, table, (across, down), texts, cmap=cmap, edgecolors="none")
    key = figures.colour_bar(figure, image, _METRICS[result.metric])
    figures.format_axis(key, percent=is_error)
    return figure, image.axes


def _pairs(result: MarkersResult, pairs: PairTable) -> GridFigure:
    small = (name for each in result.scores if len(each.markers) <= 2 for name in each.markers)
    best = [name for name in dict.fromkeys(small) if name in pairs.features][:_TABLE]
    kept = [k for k, name in enumerate(pairs.features) if name in best]
    names = [pairs.features[k] for k in kept]
    table = np.array(pairs.scores, float)[np.ix_(kept, kept)]
    figure, _ = _heat_map(result, table, names, names)
    part = f"; the best {len(names)} of {len(pairs.features):,}"
    figure.title = "Pairs; single markers on the diagonal" + part * (
        len(names) < len(pairs.features)
    )
    return figure


def _groups(result: MarkersResult, by: Stability) -> GridFigure:
    by_label = {each.label: each for each in by.groups}
    groups = [by_label[label] for label in ordered(by_label)[:_TABLE]]
    count = min(len(by.groups[0].scores), _NUMBERED_TABLE)
    table = np.array([each.scores[:count] for each in groups], dtype=float).T
    names = [_set_name(each) for each in result.scores[:count]]
    figure, axes = _heat_map(result, table, [each.label for each in groups], names)
    axes.set_xlabel(by.column)
    _note_left_out(axes, len(groups), len(by.groups), "groups")
    if count < len(result.scores):
        axes.set_ylabel(f"The best {count} of {len(result.scores):,} sets")
    return figure


def _learning_curve(result: MarkersResult, curve: LearningCurve) -> GridFigure:
    label = f"{_METRICS[result.metric]}, 95% interval"
    figure, axes = figures.single_panel("Training cells (log scale)", label)
    sizes = [each.train_size for each in curve.points]
    low, high = np.array([each.score_ci for each in curve.points], dtype=float).T
    axes.fill_between(sizes, low, high, color=colours.BLUE, alpha=0.2, linewidth=0)
    axes.plot(sizes, [each.score for each in curve.points], "o-", color=colours.BLUE)
    figures.format_axis(axes.xaxis, log=True)
    figures.format_axis(axes.yaxis, percent=result.metric == "median_relative_error")
    axes.set_xticks(sizes)
    verdict = "would help" if curve.more_cells_would_help else "would add little"
    axes.set_title(f"{curve.name}: more cells {verdict}")
    return figure
