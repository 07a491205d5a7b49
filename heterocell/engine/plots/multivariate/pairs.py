"""Pairs of columns as densities of the measured cells, under each subpopulation's contours."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.patheffects import withStroke
from scipy import ndimage

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.grid import GridFigure
from heterocell.engine.plots.multivariate.fitted import Cloud, FittedClouds, PlottedColumn, joined
from heterocell.engine.plots.multivariate.measured import FitRows, ShownCells
from heterocell.engine.plots.options import font_size, named
from heterocell.engine.plots.scales import bin_count, compact, padded
from heterocell.engine.plots.wrapping import height_of, width_of, wrapped

# The shares of a subpopulation that its contours enclose, and the widths of their lines.
_ENCLOSED, _WIDTHS = (0.9, 0.5), (0.5, 1.1)
_GRID = 56
# Up to so many rows are drawn as dots.
_MOST_DOTS = 2500
# Of many cells, this share at each end is left outside an axis.
_TAIL = 0.0005
_MOST_UNNAMED = 6
_HALO: list[Any] = [withStroke(linewidth=1.2, foreground="white")]
_GREYS = LinearSegmentedColormap.from_list(
    "cells", [(0, "white"), (0.12, "#d0d0d0"), (1, "#404040")]
)


def matrix_figure(fit: FittedClouds, rows: FitRows, columns: Sequence[int]) -> GridFigure:
    """Draw all pairs of some columns, and each one's histogram, with all conditions together."""
    channels = [fit.channels[k] for k in columns]
    found = rows.shown(channels, fit.fit, None)
    cells = ShownCells(
        *(np.concatenate(each, axis=-1) for each in zip(*found.values(), strict=True))
    )
    clouds = fit.clouds({key: each.cells.sum() for key, each in found.items()})
    ends = [_ends([cells], k, clouds, column) for k, column in enumerate(columns)]
    count = len(columns)
    figure = GridFigure(min(figures.WIDTH, 1 + 1.7 * count), aspect=1)
    most = 3 if count > 5 else 4
    for x, y in [*combinations(range(count), 2), *((k, k) for k in range(count))]:
        axes = figure.add_panel(y, x)
        if x == y:
            _draw_histogram(axes, cells, x, ends[x], clouds, columns[x], fit.shades)
        else:
            _draw_cells(axes, cells, (x, y), (ends[x], ends[y]), 64 if count > 4 else 110)
            _draw_contours(
                axes, clouds, (columns[x], columns[y]), fit.shades, 0.75 if count > 4 else 1
            )
            _format(axes.yaxis, channels[y], ends[y], most, None if x else channels[y].axis_label)
        label = channels[x].axis_label if y == count - 1 else None
        _format(axes.xaxis, channels[x], ends[x], most, label)
    together = f", {len(found):,} conditions together" if len(found) > 1 else ""
    figure.title = f"n = {fit.fit.n_observations:,}{together}"
    figures.legend(figure, _legend(fit, clouds))
    return figure


def pair_figure(
    fit: FittedClouds, rows: FitRows, pair: tuple[int, int], conditions: Sequence[str]
) -> GridFigure:
    """Draw one pair of columns in a panel for each condition, all on the same axes."""
    channels = [fit.channels[k] for k in pair]
    found = rows.shown(channels, fit.fit, conditions)
    together = fit.clouds(dict.fromkeys(conditions, 1.0))
    ends = [_ends(list(found.values()), k, together, column) for k, column in enumerate(pair)]
    titles = [figures.condition_title(key, rows.condition_columns) for key in conditions]
    x, y = (each.axis_label for each in channels)
    figure, grid = figures.panels(titles if rows.condition_columns else [""], x, y)
    figure.aspect = 0.92
    across = 1 + max(place.column for place in figure.places.values())
    for place, (axes, condition) in enumerate(zip(grid, conditions, strict=True)):
        if condition in found:
            _draw_cells(
                axes, found[condition], (0, 1), (ends[0], ends[1]), 130 if across < 3 else 90
            )
        clouds = fit.clouds({condition: 1.0})
        _draw_contours(axes, clouds, pair, fit.shades, 1)
        if len(fit.shades) > _MOST_UNNAMED:
            figure.after_layout.append(partial(_write_names, figure, axes, clouds, pair))
        labelled = place + across >= len(grid), place % across == 0
        for axis, channel, span, shown in zip(
            (axes.xaxis, axes.yaxis), channels, ends, labelled, strict=True
        ):
            _format(axis, channel, span, 6 if across < 3 else 4, "" if shown else None)
    figures.legend(figure, _legend(fit, together))
    return figure


def _ends(found: Sequence[ShownCells], k: int, clouds: Mapping[str, Cloud], column: int) -> Floats:
    """Return the ends of an axis that holds nearly all cells, and each subpopulation's bulk."""
    values = np.concatenate([[], *(each.values[k] for each in found)])
    values = values[np.isfinite(values)]
    bulk = np.concatenate([each.quantiles(column, (0.02, 0.98)) for each in clouds.values()])
    if len(values):
        inner = np.quantile(values, [_TAIL, 1 - _TAIL], method="nearest")
        bulk = np.append(bulk.clip(values.min(), values.max()), inner)
    return padded(np.array([bulk.min(), bulk.max()]), False, 0.04)


def _format(axis: Axis, channel: PlottedColumn, ends: Floats, most: int, label: str | None) -> None:
    """Mark an axis in the column's units. One whose label is None has bare ticks."""
    marks = channel.ticks(ends, most)
    axis.set_ticks(channel.forward(np.array(marks)), [compact(k) for k in marks])
    axis.axes.set(**{"xlim" if axis is axis.axes.xaxis else "ylim": ends})
    if label != "":
        figures.label_outer(axis, label)


def _draw_cells(
    axes: Axes, shown: ShownCells, pair: tuple[int, int], ends: tuple[Floats, Floats], bins: int
) -> None:
    """Draw dots or, for many cells, their density. Censored cells lie along their dashed limit."""
    for k, line in zip(pair, (axes.axvline, axes.axhline), strict=True):
        limits = np.unique(shown.values[k, shown.censored[k]])
        for limit in limits[np.isfinite(limits)] if len(limits) <= 2 else ():
            line(limit, color=colours.GREY, linewidth=0.4, dashes=(2, 2))
    x, y = shown.values[list(pair)]
    known = np.isfinite(x) & np.isfinite(y)
    x, y, cells = x[known], y[known], shown.cells[known]
    if cells.sum() <= _MOST_DOTS:
        size = 12 / max(len(x), 30) ** 0.4 * (bins / 100) ** 2
        axes.scatter(x, y, 2 * size * cells, "#707070", linewidths=0, alpha=0.7, rasterized=True)
        return
    # One bin of margin on each side takes the cells beyond the axes.
    column, row = (
        ((v - e[0]) / (e[1] - e[0]) * bins + 1).clip(0, bins + 1).astype(int)
        for v, e in zip((x, y), ends, strict=True)
    )
    counts = np.bincount(row * (bins + 2) + column, cells, (bins + 2) ** 2).reshape(bins + 2, -1)
    shades = np.log1p(ndimage.gaussian_filter(counts[1:-1, 1:-1] / cells[cells > 0].min(), 0.6))
    style: dict[str, Any] = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
    axes.imshow(shades, _GREYS, extent=(*ends[0], *ends[1]), vmin=0, **style)


def _draw_contours(
    axes: Axes,
    clouds: Mapping[str, Cloud],
    pair: tuple[int, int],
    shades: Mapping[str, str],
    weight: float,
) -> None:
    for name, cloud in clouds.items():
        # Each has a grid of its own, so that a tight one is drawn as finely as a wide one.
        first, last = np.transpose([cloud.quantiles(k, (0.002, 0.998)) for k in pair])
        x, y = np.linspace(first, last, _GRID).T
        density = cloud.density(pair, x, y)
        falling = np.sort(density, axis=None)[::-1]
        enclosed = falling.cumsum() * (x[1] - x[0]) * (y[1] - y[0]) / cloud.weights.sum()
        levels = np.interp(_ENCLOSED, enclosed, falling)
        if levels[0] < levels[1]:
            axes.contour(
                x, y, density, levels, colors=shades[name], linewidths=weight * np.array(_WIDTHS)
            )


def _write_names(
    figure: GridFigure, axes: Axes, clouds: Mapping[str, Cloud], pair: tuple[int, int]
) -> None:
    """Name the contours, as many colours look alike. A name that finds no room is left out."""
    size, panel = font_size(6), np.array(figure.size_of(axes))
    style: dict[str, Any] = {"ha": "center", "va": "center", "path_effects": _HALO, "size": size}
    taken: list[tuple[Floats, Floats]] = []
    for name, cloud in clouds.items():
        text = wrapped(named(name), panel[0] / 3, size, 2)
        half = np.array([width_of(text, size) + 1, height_of(text, size)]) / 2
        peak = axes.transLimits.transform(cloud.centres[cloud.weights.argmax(), list(pair)]) * panel
        for lines in (0, 1, -1, 2, -2):
            at = (peak + np.array([0, 2 * lines * half[1]])).clip(half, panel - half)
            if all((np.abs(at - other) >= half + own).any() for other, own in taken):
                taken.append((at, half))
                x, y = at / panel
                axes.text(x, y, text, transform=axes.transAxes, **style)
                break


def _draw_histogram(
    axes: Axes,
    shown: ShownCells,
    k: int,
    ends: Floats,
    clouds: Mapping[str, Cloud],
    column: int,
    shades: Mapping[str, str],
) -> None:
    """Draw the cells that are not censored, which the curves should then match."""
    known = ~np.isnan(shown.values[k])
    seen, bins = known & ~shown.censored[k], min(bin_count(shown.cells.sum()), 50)
    counts, edges = np.histogram(
        shown.values[k, seen], bins, tuple(ends), weights=shown.cells[seen]
    )
    axes.stairs(counts / max(shown.cells[known].sum(), 1), edges, fill=True, color=colours.PALE)
    fine = np.linspace(ends[0], ends[1], 4 * bins + 1)
    for name, cloud in clouds.items():
        curve = 4 * np.diff(cloud.cdf(column, fine))
        axes.plot(
            (fine[1:] + fine[:-1]) / 2,
            np.where(curve > 1e-3 * curve.max(), curve, np.nan),
            color=shades[name],
            lw=0.8,
        )
    total = 4 * np.diff(joined(list(clouds.values())).cdf(column, fine))
    axes.plot((fine[1:] + fine[:-1]) / 2, total, color=colours.INK, lw=0.4, zorder=1.5)
    axes.set_yticks([])
    axes.set_ylim(0)
    axes.spines.left.set_visible(False)


def _legend(fit: FittedClouds, clouds: Mapping[str, Cloud]) -> dict[str, Any]:
    entries: dict[str, Any] = {f"{k} ": Line2D([], [], color=fit.shades[k]) for k in clouds}
    for share, width in zip(_ENCLOSED[::-1], _WIDTHS[::-1], strict=True):
        entries[f"{share:.0%} of its cells"] = Line2D([], [], color=colours.INK, linewidth=width)
    return entries | {"Cells": Patch(color="#b8b8b8", linewidth=0)}
