"""The plots of jobs that yield or describe a table."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import Plots, pages
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.parallel.dimensions import natural_order
from heterocell.engine.plots.parallel.figure import parallel_figure
from heterocell.engine.plots.scales import suits_log
from heterocell.schemas.table_jobs import DescribeRequest, DescribeResult

_OVERLAID = 6


def dataset_plots(cells: PlottedCells, colour: str | None = None) -> Plots:
    """Yield a dataset's plot of parallel coordinates, coloured by a column."""

    def drawing() -> Figure:
        chosen = colour or cells.default_colour()
        return parallel_figure(cells, cells.default_axes(chosen), chosen)

    yield "parallel", drawing


def description_plots(request: DescribeRequest, result: DescribeResult) -> Plots:
    """Yield the survival curves of a describe job."""
    labels = {label for each in result.datasets for label in each.conditions}
    observe = request.observe[0] if isinstance(request.observe, list) else request.observe
    for page, part in pages("survival", sorted(labels, key=lambda k: (natural_order(k), k))):
        yield page, partial(_survival, result, part, observe.value or "Value")


def _survival(result: DescribeResult, conditions: Sequence[str], column: str) -> Figure:
    """Draw a panel for each condition, or one for a few conditions of one dataset."""
    curves = [
        (number, place, np.array(each.conditions[label].curve.values), each.conditions[label])
        for number, each in enumerate(result.datasets)
        for place, label in enumerate(conditions)
        if label in each.conditions
    ]
    values = np.concatenate([x for _, _, x, _ in curves])
    log = suits_log(values)
    together = len(result.datasets) == 1 and len(conditions) <= _OVERLAID
    titles = [""] if together else conditions
    figure, grid = figures.panels(titles, column + " (log scale)" * log, figures.SURVIVAL)
    names = conditions if together else [f"Dataset {k + 1}" for k in range(len(result.datasets))]
    shades = colours.palette(len(names))
    entries = {}
    for number, place, x, each in curves:
        axes, line = (grid[0], place) if together else (grid[place], number)
        if len(x):
            curve = [values.min(), *x], [1, *each.curve.survival]
            (entries[names[line]],) = axes.step(*curve, where="post", color=shades[line])
    for axes in grid:
        axes.update_datalim([(x, 1) for x in np.sort(values)[:: max(len(values) - 1, 1)]])
        figures.format_axis(axes.xaxis, log)
        figures.share_axis(axes.yaxis)
    figures.legend(figure, entries if len(names) > 1 else {})
    return figure
