"""Parallel coordinates as figures: by class or quantity, and split into percentile bands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch
from PIL import Image

from heterocell.engine.plots import colours, figures
from heterocell.engine.plots.grid import POINTS_PER_INCH, GridFigure
from heterocell.engine.plots.options import font_size, named, ordered
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.parallel.classes import ColourClasses, classes_of, one_class
from heterocell.engine.plots.parallel.dimensions import TOP, Dimension, dimension
from heterocell.engine.plots.parallel.painting import Pixels, paint
from heterocell.engine.plots.scales import spelled
from heterocell.engine.plots.wrapping import LINE, height_of, width_of, wrapped_names
from heterocell.engine.tables.order import in_order
from heterocell.schemas.plots import ParallelAxis

_BANDS = ((0, 10), (45, 55), (90, 100))
# More axes than this make the figure wider than a page.
_AXES_TO_A_PAGE = 20
# A line is one pixel wide, so that at a higher resolution it would not show.
_FINEST_DPI = 300
# In points: a tick, how far from the axis its label starts, and the widest line of a label.
_TICK, _OFFSET, _WIDEST_LABEL = 2, 3.5, 75
_BACKING = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}


class _Picture(Artist):
    """An image that is painted for its panel pixel for pixel, as resampling in `imshow` is slow."""

    def __init__(self, axes: Axes, painter: Callable[[tuple[int, int]], Pixels]) -> None:
        super().__init__()
        self._panel, self._painter = axes, painter
        self.set_zorder(-1)

    def draw(self, renderer: RendererBase) -> None:
        box, magnification = self._panel.bbox, renderer.get_image_magnification()
        dpi = self._panel.figure.dpi * magnification
        width, height = (
            np.maximum(np.array(box.size) * magnification, 1).round().astype(int).tolist()
        )
        share = min(_FINEST_DPI / dpi, 1)
        image = Image.fromarray(self._painter((round(width * share), round(height * share))))
        pixels = np.asarray(
            image.resize((width, height), Image.Resampling.BILINEAR).convert("RGBA")
        )
        context = renderer.new_gc()
        renderer.draw_image(context, box.x0, box.y0, pixels[::-1].copy())
        context.restore()


def parallel_figure(
    cells: PlottedCells,
    names: Sequence[str],
    colour: str | None,
    among: int | None = None,
    order: Sequence[str] = (),
) -> GridFigure:
    """Draw the named columns as parallel coordinates, coloured by a column in this `order`.

    The title says if they are only some of `among` axes, by default of all that the dataset has.
    """
    cells.frame([*names, colour] if colour else names)
    dimensions = _labelled(cells, names)
    classes = _classes(cells, colour, order)
    figure = _figure(dimensions, 0.42)
    _panel(figure, 0, dimensions, partial(paint, dimensions, classes), is_last=True)
    figure.title = f"{cells.cells:,} cells" + (
        f", by {named(cells.label(colour))}" if colour else ""
    )
    figure.title += _part(names, among or len(cells.axis_columns(colour)))
    shares = classes.sizes / max(cells.cells, 1)
    entries = zip(classes.labels, shares, classes.colours, strict=True) if colour else ()
    figures.legend(figure, {f"{k} ({share:.1%})": Patch(color=c) for k, share, c in entries})
    return figure


def percentile_figure(
    cells: PlottedCells, names: Sequence[str], quantity: str, among: int
) -> GridFigure:
    """Draw parallel coordinates of the cells with a low, a middling and a high `quantity`."""
    dimensions = _labelled(cells, names)
    values = cells.numbers(quantity)
    known = np.flatnonzero(np.isfinite(values))
    order = known[np.argsort(values[known], kind="stable")].astype(np.uint32)
    figure = _figure(dimensions, 0.24)
    figure.title = f"{cells.label(quantity)}, by percentile" + _part(names, among)
    shades = colours.ordered(5)[::2]
    for place, (low, high) in enumerate(_BANDS):
        rows = order[len(order) * low // 100 : math.ceil(len(order) * high / 100)]
        painter = partial(paint, dimensions, one_class(cells.cells, shades[place]), rows=rows)
        axes = _panel(figure, place, dimensions, painter, is_last=place == len(_BANDS) - 1)
        found = "no cells"
        if len(rows):
            ends = " to ".join(spelled(each, 3) for each in values[rows[[0, -1]]])
            found = f"{ends}; {len(rows):,} cells and their mean line"
            means = [each.heights[rows].mean() / TOP for each in dimensions]
            for shade, thickness in (("white", 3.2), (colours.INK, 1.6)):
                axes.plot(means * (1 + (len(means) == 1)), color=shade, linewidth=thickness)
        axes.set_title(f"Percentiles {low} to {high}: {found}")
    return figure


def _labelled(cells: PlottedCells, names: Sequence[str]) -> list[Dimension]:
    """Return the columns as axes in the user's order, named with their stains and units."""
    found = []
    for name, each in zip(names, cells.dimensions(names), strict=True):
        labels = [tick.label for tick in each.axis.ticks if each.axis.scale == "labels"]
        wanted = ordered(labels)
        own = each if wanted == labels else dimension(cells.series(name), None, first=wanted)
        found.append(replace(own, axis=own.axis.model_copy(update={"name": cells.label(name)})))
    return found


def _classes(cells: PlottedCells, colour: str | None, order: Sequence[str]) -> ColourClasses:
    classes = cells.classes(colour)
    wanted = ordered(in_order(classes.labels, order))
    if colour is None or classes.steps or wanted == classes.labels:
        return classes
    return classes_of(cells.series(colour), first=wanted)


def _part(names: Sequence[str], among: int) -> str:
    return f"; {len(names)} of {among:,} axes" if len(names) < among else ""


def _figure(dimensions: Sequence[Dimension], aspect: float) -> GridFigure:
    pages = max(len(dimensions) / _AXES_TO_A_PAGE, 1)
    return GridFigure(figures.WIDTH * pages, aspect / pages)


def _panel(
    figure: GridFigure,
    row: int,
    dimensions: Sequence[Dimension],
    painter: Callable[[tuple[int, int]], Pixels],
    is_last: bool,
) -> Axes:
    """Add a panel with its picture. The last one has the names of the axes under it."""
    axes = figure.add_panel(row, ylim=(0, 1), yticks=[], frame_on=False)
    figure.add_artist(_Picture(axes, painter))
    every = [each.axis for each in dimensions]
    scales = (f" ({each.scale})" * (each.scale in ("log", "asinh")) for each in every)
    names = [(each.name + scale) * is_last for each, scale in zip(every, scales, strict=True)]
    figures.name_axis(figure, axes.xaxis, names, pad=0)
    size = font_size(6.5 if len(every) <= 10 else 5)
    labels = (_texts(each) for each in every if each.scale == "labels")
    lines = (len(own) * min(max(map(len, own), default=0) // 16 + 1, 4) for own in labels)
    figure.row_heights[row] = max(13 * font_size(), LINE * size * min(max(lines, default=0), 24))
    axes.tick_params("x", pad=1 + 0.6 * size)
    left, right = (
        _OFFSET + min(max((width_of(text, size) for text in _texts(each)), default=0), _widest())
        for each in (every[0], every[-1])
    )
    figure.places[axes].margins = left, right
    figure.after_layout.append(partial(_draw_axes, figure, axes, every, size))
    return axes


def _widest() -> float:
    """Return the widest line of a tick's label, in points."""
    return min(figures.chosen_width() * POINTS_PER_INCH / 5, _WIDEST_LABEL)


def _texts(axis: ParallelAxis) -> list[str]:
    """Return the labels of an axis's slots, and then of its ticks."""
    ticks = [named(each.label) if axis.scale == "labels" else each.label for each in axis.ticks]
    return [each.label for each in axis.slots] + ticks


def _draw_axes(figure: GridFigure, axes: Axes, every: Sequence[ParallelAxis], size: float) -> None:
    """Draw the axes with the ticks whose labels find room. Those of the last are on its right."""
    width, height = figure.size_of(axes)
    step = width / max(len(every) - 1, 1)
    segments: list[list[tuple[float, float]]] = []
    for x, axis in enumerate(every):
        segments.append([(x, 0.0), (x, 1.0)])
        side = 1 if 0 < x == len(every) - 1 else -1
        room = _widest() if x == 0 or side > 0 else min(step - 1.5 * _OFFSET, _widest())
        marks, texts = [*axis.slots, *axis.ticks], _texts(axis)
        lines = max(int(height / max(len(marks), 1) / (LINE * size)), 1)
        # A number is never broken, and a word not into single letters.
        widest = max((width_of(text, size) for text in texts), default=0)
        upright = room < (min(widest, 5 * size) if axis.scale == "labels" else widest)
        if axis.scale == "labels":
            along = height / max(len(marks), 1) - size
            limits = (max(along, 3 * size), size, 1) if upright else (room, size, min(lines, 5))
            texts = wrapped_names(texts, *limits)
        taken: list[tuple[float, float]] = []
        for mark, text in zip(marks, texts, strict=True):
            half = (width_of(text, size) + 2 if upright else height_of(text, size)) / 2
            # Of a level label, half a line may stand beyond the axis.
            inside = max(half - LINE * size / 2, 0)
            y = float(np.clip(mark.at * height, inside, height - inside))
            if all(abs(y - other) >= half + own for other, own in taken):
                taken.append((y, half))
                segments.append([(x + side * _TICK / step, mark.at), (x, mark.at)])
                style: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center"}
                at = x + side * (1 if upright else _OFFSET) / step, y / height
                axes.text(*at, text, size=size, bbox=_BACKING, rotation=90 * upright, **style)
    lines_of_axes = LineCollection(segments, colors=colours.INK, linewidths=0.6, clip_on=False)
    axes.add_collection(lines_of_axes, autolim=False)
