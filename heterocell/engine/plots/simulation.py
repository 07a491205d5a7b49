"""The plots of a simulation."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.gallery import Plots, pages
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.options import ordered
from heterocell.engine.plots.parallel.cells import PlottedCells, shown_columns
from heterocell.engine.plots.parallel.figure import parallel_figure, percentile_figure
from heterocell.engine.plots.responses import Read, response_plots
from heterocell.engine.plots.scales import bin_edges, suits_log
from heterocell.schemas.plots import MAX_AXES
from heterocell.schemas.resources import Column
from heterocell.schemas.simulation import SimulationRequest, SimulationResult

_SINGLE_CELLS = 20
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def simulation_plots(
    request: SimulationRequest,
    result: SimulationResult,
    cells: PlottedCells,
    read: Read,
    followed: Sequence[Column],
) -> Plots:
    """Yield a simulation's parallel coordinates, histograms, trajectories and responses.

    `followed` has the columns of its trajectories.
    """
    columns = shown_columns(cells.columns)
    conditions = ordered(result.conditions) or [""]
    quantities = [name for name, each in request.readouts.items() if each.type != "reaches"]
    given = [c.name for c in columns if c.role == "varied"]
    given += [c.name for c in columns if c.role == "group" and c.type != "text"]
    axes = given or quantities
    succeeded = result.cells > result.failed_cells
    groups = ["condition"] * bool(request.conditions)
    groups += ["subpopulation"] * _has_subpopulations(cells)
    if axes and succeeded:
        for name in (*request.readouts, *groups) or (None,):
            own = quantities if name in groups else [each for each in quantities if each == name]
            order = conditions if name == "condition" else ()
            every = list(dict.fromkeys(axes + own))
            for page, part in _axis_pages(f"parallel-{name}" if name else "parallel", every):
                yield page, partial(parallel_figure, cells, part, name, len(every), order)
        for name in quantities if given else ():
            for page, part in _axis_pages(f"percentiles-{name}", axes):
                yield page, partial(percentile_figure, cells, part, name, len(axes))
    for name in quantities if succeeded else ():
        for page, part in pages(f"histogram-{name}", conditions):
            yield page, partial(_histograms, request, cells, name, part)
    for name in request.trajectories.of if request.trajectories else ():
        for page, part in pages(f"trajectories-{name}", conditions):
            yield page, partial(_trajectories, request, result, read, followed, name, part)
    yield from response_plots(request, result, cells, read)


def _has_subpopulations(cells: PlottedCells) -> bool:
    return any(c.name == "subpopulation" and c.role == "group" for c in cells.columns)


def _axis_pages(name: str, axes: Sequence[str]) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield pages of about equal length, so that no axis is left alone on the last."""
    return pages(name, axes, math.ceil(len(axes) / math.ceil(len(axes) / MAX_AXES)))


def _histograms(
    request: SimulationRequest, cells: PlottedCells, name: str, conditions: Sequence[str]
) -> GridFigure:
    values = cells.numbers(name)
    known = values[np.isfinite(values)]
    log = suits_log(known)
    edges = bin_edges(known, log, len(known) // len(conditions))
    classes = cells.classes("subpopulation" if _has_subpopulations(cells) else None)
    figure, grid = figures.panels(
        conditions, cells.label(name) + " (log scale)" * log, "Share of cells"
    )
    for axes, condition in zip(grid, conditions, strict=True):
        own = (cells.series("condition") == condition).to_numpy() if condition else slice(None)
        inside = values[own]
        codes = classes.codes[own]
        base = np.zeros(len(edges) - 1)
        for code, colour in enumerate(classes.colours):
            top = base + np.histogram(inside[codes == code], edges)[0] / max(len(inside), 1)
            axes.stairs(top, edges, baseline=base, fill=True, color=colour, alpha=0.85, linewidth=0)
            base = top
        if len(inside) and (absent := (~np.isfinite(inside)).mean()):
            is_time = request.readouts[name].type == "time_to"
            # A few cells must not be rounded to none.
            shown = absent if absent == 1 else np.clip(absent, 0.001, 0.999)
            note = f"{shown:.1%} {'not reached' if is_time else 'undefined'}"
            figures.note(figure, axes, [note])
        figures.format_axis(axes.xaxis, log)
        figures.format_axis(axes.yaxis, percent=True)
        axes.set(xlim=edges[[0, -1]], ylim=(0, 1.05 * base.max() or 1))
    if _has_subpopulations(cells):
        patches = [Patch(color=colour) for colour in classes.colours]
        figures.legend(figure, dict(zip(classes.labels, patches, strict=True)))
    return figure


def _trajectories(
    request: SimulationRequest,
    result: SimulationResult,
    read: Read,
    followed: Sequence[Column],
    name: str,
    keys: Sequence[str],
) -> GridFigure:
    by = ["condition"] * bool(request.conditions)
    paths = read(result.trajectories, [*by, "cell", "time", name]) if result.trajectories else None
    bands = read(result.bands, None).filter(of=name) if result.bands else None
    levels = sorted(set(request.trajectories.quantiles)) if request.trajectories else []
    labels = {column.name: column.label for column in followed}
    time = labels.get("time", "time").replace("t", "T", 1)
    figure, grid = figures.panels(keys, time, labels.get(name, name))
    entries: dict[str, Line2D | Patch] = {}
    for axes, condition in zip(grid, keys, strict=True):
        own = [pl.col(column) == condition for column in by] or [pl.lit(True)]
        if paths is not None and len(tracks := paths.filter(own).sort("cell", "time")):
            times = tracks["time"].unique().sort().to_numpy()
            values = tracks[name].to_numpy().reshape(-1, len(times))
            lines = axes.plot(times, values[:_SINGLE_CELLS].T, c=colours.GREY, lw=0.35, zorder=1.5)
            entries["Single cells"] = lines[0]
            whole = values[np.isfinite(values).all(axis=1)]
            if bands is None and len(whole) > 1:
                quantiles = np.quantile(whole, _QUANTILES, axis=0)
                entries |= _bands(axes, times, whole.mean(0), _QUANTILES, quantiles, "followed")
        if bands is not None:
            table = bands.filter(own).drop(*by, "of").to_numpy().T
            entries |= _bands(axes, table[0], table[1], levels, table[2:], "all")
        axes.margins(x=0)
    limits = np.array([axes.get_ylim() for axes in grid])
    for axes in grid:
        axes.set_ylim(limits.min(), limits.max())
    figures.legend(figure, entries)
    return figure


def _bands(
    axes: Axes, times: Floats, mean: Floats, levels: Sequence[float], quantiles: Floats, of: str
) -> dict[str, Line2D | Patch]:
    """Draw the mean and the quantiles (levels, times), and return their legend entries.

    Quantiles are paired into bands from the outside in; one that is left over is a line.
    """
    entries: dict[str, Line2D | Patch] = {}
    pairs = len(levels) // 2
    marker = "o" if len(times) == 1 else ""
    for outer in range(pairs):
        alpha = 0.5 / pairs
        low, high = quantiles[outer], quantiles[-1 - outer]
        axes.fill_between(times, low, high, color=colours.BLUE, alpha=alpha, lw=0)
        if outer in (0, pairs - 1):
            label = f"{100 * levels[outer]:g}% to {100 * levels[-1 - outer]:g}%"
            entries[label] = Patch(color=colours.BLUE, alpha=1 - (1 - alpha) ** (outer + 1), lw=0)
    if len(levels) % 2:
        label = "Median" if levels[pairs] == 0.5 else f"{100 * levels[pairs]:g}% quantile"
        (entries[label],) = axes.plot(times, quantiles[pairs], color=colours.BLUE, marker=marker)
    (line,) = axes.plot(times, mean, color=colours.RED, linestyle="--", marker=marker)
    return entries | {f"Mean of {of} cells": line}
