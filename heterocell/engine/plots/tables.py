"""The plots of jobs that yield or describe a table."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import ROWS, Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import named, ordered
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.parallel.figure import parallel_figure
from heterocell.engine.plots.scales import suits_follow_up, suits_log
from heterocell.schemas.table_jobs import (
    ConditionSummary,
    Described,
    DescribeRequest,
    DescribeResult,
    ShareSummary,
)

_OVERLAID = 6
_END = "End of the follow-up"


def dataset_plots(cells: PlottedCells, colour: str | None = None) -> Plots:
    """Yield a dataset's plot of parallel coordinates, coloured by a column."""

    def drawing() -> GridFigure:
        chosen = colour or cells.default_colour()
        return parallel_figure(cells, cells.default_axes(chosen), chosen)

    yield "parallel", drawing


def description_plots(
    request: DescribeRequest, result: DescribeResult, names: Sequence[str]
) -> Plots:
    """Yield the survival curves of a describe job, or its shares. `names` are of its datasets."""
    observe = request.observe[0] if isinstance(request.observe, list) else request.observe
    column = result.datasets[0].label or observe.value or "Value"
    conditions = ordered(dict.fromkeys(k for each in result.datasets for k in each.conditions))
    keys = [request.condition] if isinstance(request.condition, str) else request.condition or []
    by_name = dict(zip(names, result.datasets, strict=True))
    datasets = {name: by_name[name] for name in ordered(names)}
    if any(isinstance(each, ShareSummary) for each in result.datasets[0].conditions.values()):
        for page, part in pages("shares", conditions, ROWS):
            yield page, partial(_shares, datasets, part, keys, column)
        return
    for page, part in pages("survival", conditions):
        yield page, partial(_survival, datasets, part, keys, column)


def _survival(
    datasets: Mapping[str, Described], conditions: Sequence[str], keys: Sequence[str], column: str
) -> GridFigure:
    """Draw a panel for each condition, or one for a few conditions of one dataset."""
    curves = [
        (number, place, np.array(summary.curve.values), summary)
        for number, each in enumerate(datasets.values())
        for place, label in enumerate(conditions)
        if isinstance(summary := each.conditions.get(label), ConditionSummary)
    ]
    values = np.concatenate([x for _, _, x, _ in curves])
    ends = [each.curve.until for *_, each in curves if each.curve.until is not None]
    is_censored = any(each.observations.right for *_, each in curves)
    from_zero = is_censored and suits_follow_up(values)
    log = not from_zero and suits_log(values)
    values = np.array([*values, *ends, *[0] * from_zero])
    together = len(datasets) == 1 and len(conditions) <= _OVERLAID
    titles = (
        [""] if together or not keys else [figures.condition_title(k, keys) for k in conditions]
    )
    figure, grid = figures.panels(titles, column + " (log scale)" * log, figures.SURVIVAL)
    names = conditions if together else list(datasets)
    shades = colours.palette(len(names))
    entries, marks = {}, {}
    for number, place, x, each in curves:
        axes, line = (grid[0], place) if together else (grid[place], number)
        x, y = np.append(values.min(initial=np.inf), x), np.append(1, each.curve.survival)
        if (until := each.curve.until) is not None:
            x, y = np.append(x, until), np.append(y, y[-1])
            (marks[_END],) = axes.plot(
                until, y[-1], "|", color=colours.INK, ms=5, mew=0.8, zorder=3
            )
        (entries[names[line]],) = axes.step(x, y, where="post", color=shades[line])
    for axes in grid:
        axes.update_datalim([(x, 1) for x in np.sort(values)[:: max(len(values) - 1, 1)]])
        figures.format_axis(axes.xaxis, log)
        figures.share_axis(axes.yaxis)
    entries = {name: entries[name] for name in names if name in entries and len(names) > 1}
    figures.legend(figure, entries | marks, "/".join(keys) if together and entries else None)
    return figure


def _shares(
    datasets: Mapping[str, Described], conditions: Sequence[str], keys: Sequence[str], column: str
) -> GridFigure:
    """Draw each condition's share with its interval, and each replicate's share beside it."""
    figure, (axes,) = figures.row_panels(conditions, [f"Share with {named(column)}, 95% interval"])
    axes.set_ylabel("/".join(keys))
    count = len(datasets)
    figure.name_spacing = max(figure.name_spacing, 8 * count)
    entries = {}
    for number, (name, colour) in enumerate(colours.assign(list(datasets)).items()):
        for row, label in enumerate(conditions):
            if not isinstance(each := datasets[name].conditions.get(label), ShareSummary):
                continue
            y = row + 0.6 * ((number + 0.5) / count - 0.5)
            if own := [replicate.share for replicate in each.replicates]:
                (dots,) = axes.plot(own, [y] * len(own), "o", c=colours.GREY, mfc="none", mew=0.6)
                entries["One replicate"] = dots
            axes.plot(np.array([each.lower, each.upper], dtype=float), [y, y], color=colour)
            (mark,) = axes.plot(each.share, y, "D", color=colour)
            entries |= {name: mark} if count > 1 else {}
    figures.format_axis(axes.xaxis, percent=True)
    axes.set_xlim(left=-0.02 * axes.get_xlim()[1])
    figures.legend(figure, entries)
    return figure
