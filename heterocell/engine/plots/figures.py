"""The kinds of figure and of axis that plots share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.container import BarContainer
from matplotlib.ticker import NullFormatter, NullLocator

from heterocell.engine.arrays import Floats
from heterocell.engine.plots import colours
from heterocell.engine.plots.axis_text import RoundValues
from heterocell.engine.plots.grid import POINTS_PER_INCH, GridFigure, LegendEntries
from heterocell.engine.plots.options import current, font_size, named
from heterocell.engine.plots.scales import spelled, suits_log, ticks
from heterocell.engine.plots.wrapping import LINE, width_of
from heterocell.schemas.plots import inches

# Two columns of a journal, in inches.
WIDTH = 7.2
SURVIVAL = "Share of cells above the value"
# The narrowest panel with its tick labels, in multiples of the font's size.
_NARROWEST = 14


def single_panel(
    x: str, y: str, width: float = 4.4, aspect: float = 0.7
) -> tuple[GridFigure, Axes]:
    """Return a figure of this width in inches, and its one pair of axes, labelled x and y."""
    figure = GridFigure(width, aspect)
    axes = figure.add_panel(xlabel=x, ylabel=y)
    for axis in (axes.xaxis, axes.yaxis):
        format_axis(axis)
    return figure, axes


def chosen_width() -> float:
    """Return the width in inches that the user chose, or else that of two columns."""
    width = current().width
    return inches(width) if width else WIDTH


def fitting_columns(count: int, usual: int) -> int:
    """Return how many of `count` panels stand side by side, at the size that the user chose."""
    options, width, narrowest = current(), chosen_width(), float(_NARROWEST)
    if options.height:
        # Panels that are half again as wide as high.
        usual = math.ceil(math.sqrt(count * width / inches(options.height) / 1.5))
        # Panels may be narrower where the figure cannot grow downwards.
        narrowest *= 0.7
    most = int(width * POINTS_PER_INCH / (narrowest * font_size()))
    return math.ceil(count / math.ceil(count / max(min(usual, most), 1)))


def panels(titles: Sequence[str], x: str = "", y: str = "") -> tuple[GridFigure, list[Axes]]:
    """Return a figure with a panel for each title, and with the axis labels written once."""
    count = len(titles)
    columns = fitting_columns(count, 2 if count == 4 else 3 if count <= 9 else 4)
    figure = GridFigure(4.8 if count == 1 else WIDTH, 0.62 if columns < 3 else 0.72)
    grid = [figure.add_panel(*divmod(k, columns), title=title) for k, title in enumerate(titles)]
    for axes in grid:
        for axis in (axes.xaxis, axes.yaxis):
            format_axis(axis, most=5 if columns > 2 else 7)
    if count == 1:
        grid[0].set(xlabel=x, ylabel=y)
    else:
        figure.shared_labels = {"x": x, "y": y}
    return figure, grid


def condition_title(condition: str, columns: Sequence[str]) -> str:
    """Return a condition's name, after that of its columns if it is a bare number."""
    is_bare = not any(map(str.isalpha, condition)) and named(condition) == condition
    return f"{'/'.join(map(named, columns))} = {condition}" if is_bare and columns else condition


def note(figure: GridFigure, axes: Axes, lines: Sequence[str]) -> None:
    """Write small lines of text above a panel, under its title and under any earlier ones."""
    place = figure.places[axes]
    place.note = place.note or axes.text(
        0, 1, "", transform=axes.transAxes, va="bottom", size=font_size(6)
    )
    place.note.set_text("\n".join(filter(None, [place.note.get_text(), *lines])))


def format_axis(
    axis: Axis,
    log: bool = False,
    percent: bool = False,
    most: int | None = None,
    cofactor: float | None = None,
) -> None:
    """Give an axis up to `most` round ticks, written as plain numbers or as percentages.

    A `cofactor` puts it on the asinh scale.
    """
    most = most or getattr(axis.get_major_locator(), "most", None) or 7
    if log:
        axis.axes.set(**{"xscale" if axis is axis.axes.xaxis else "yscale": "log"})
    elif cofactor:
        axes: Any = axis.axes
        (axes.set_xscale if axis is axes.xaxis else axes.set_yscale)("asinh", linear_width=cofactor)
    axis.set_major_locator(RoundValues(axis, most))
    axis.set_major_formatter(lambda x, _: f"{spelled(100 * x, 6)}%" if percent else spelled(x))
    axis.set_minor_locator(NullLocator())


def label_outer(axis: Axis, label: str | None) -> None:
    """Label an axis at the edge of a grid. For None, it is an inner one, with bare ticks."""
    if label is None:
        axis.set_major_formatter(NullFormatter())
    else:
        axis.set_label_text(label)


def share_axis(axis: Axis) -> None:
    """Make an axis run from 0 to 100%."""
    format_axis(axis, percent=True)
    axis.axes.set(**{"xlim" if axis is axis.axes.xaxis else "ylim": (-0.03, 1.03)})


def dose_axis(axes: Axes, name: str, doses: Floats) -> None:
    """Set up the x axis for doses: logarithmic for a dilution series, with a place for 0."""
    levels = np.unique(doses[doses > 0])
    log = doses.min() >= 0 and suits_log(levels) and levels[-1] > 25 * levels[0]
    axes.set_xlabel(name + " (log scale)" * bool(log))
    format_axis(axes.xaxis, log and doses.min() > 0)
    if log and doses.min() == 0:
        axes.set_xscale("symlog", linthresh=levels[0], linscale=0.4)
        marks = [0, *ticks(levels[0], levels[-1], log, 5)]
        axes.set_xticks(marks, [spelled(each) for each in marks])
        axes.set_xlim(-0.2 * levels[0], 1.2 * levels[-1])


def name_axis(figure: GridFigure, axis: Axis, names: Sequence[str], pad: float = 0.5) -> None:
    """Mark an axis with names at 0, 1, 2 and so on, from the left or from the top."""
    ends = -pad, max(len(names) - 1 + pad, 1 - pad)
    axis.axes.set(**({"xlim": ends} if axis is axis.axes.xaxis else {"ylim": ends[::-1]}))
    axis.set_tick_params(length=0, pad=3)
    figure.tick_names[axis] = names


def row_panel(figure: GridFigure, row: int, column: int, labels: Sequence[str]) -> Axes:
    """Add a panel with a row for each label, from y = 0 downwards. The first column names them."""
    axes = figure.add_panel(row, column, axisbelow=True)
    name_axis(figure, axes.yaxis, [""] * len(labels) if column else labels, 0.6)
    axes.grid(color=colours.PALE, linewidth=0.4)
    axes.spines.left.set_visible(False)
    format_axis(axes.xaxis, most=6)
    return axes


def row_panels(labels: Sequence[str], columns: Sequence[str]) -> tuple[GridFigure, list[Axes]]:
    """Return a figure with a `row_panel` for each of the labels of x in `columns`."""
    is_wide = len(columns) > 1 or max(map(len, labels)) > 36
    figure = GridFigure(WIDTH if is_wide else 4.8)
    grid = [row_panel(figure, 0, column, labels) for column in range(len(columns))]
    for axes, label in zip(grid, columns, strict=True):
        axes.set_xlabel(label)
    return figure, grid


def label_bars(figure: GridFigure, axes: Axes, bars: BarContainer, labels: list[str]) -> None:
    """Write a label after each of a panel's level bars, and make the axis long enough for them."""
    size, longest = font_size(), max(bar.get_width() for bar in bars) or 1
    axes.bar_label(bars, labels, padding=2, size=size)
    room = max(width_of(label, size) for label in labels) + 3
    axes.set_xlim(0, longest)
    figure.places[axes].margins = (0, room)


def heat_map(
    figure: GridFigure,
    table: Floats,
    names: tuple[Sequence[str], Sequence[str]],
    texts: Mapping[tuple[int, int], str],
    **style: Any,
) -> Any:
    """Draw a table as a figure's first panel, with the `names` of its columns and of its rows.

    `texts` are by row and column. They are written if all of them fit their fields.
    """
    axes = figure.add_panel()
    rows, columns = table.shape
    image = axes.pcolormesh(np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, table, **style)
    name_axis(figure, axes.xaxis, names[0])
    name_axis(figure, axes.yaxis, names[1])
    axes.spines[:].set_visible(False)
    size = font_size(6.5)

    def write() -> None:
        width, height = figure.size_of(axes)
        widest = max((width_of(text, size) for text in texts.values()), default=0)
        if widest + 1 <= width / columns and LINE * size <= height / rows:
            for (row, column), text in texts.items():
                ink = "white" if image.to_rgba(table[row, column])[1] < 0.62 else "black"
                axes.text(column, row, text, ha="center", va="center", size=size, color=ink)

    figure.after_layout.append(write)
    return image


def colour_bar(figure: GridFigure, image: Any, label: str) -> Axis:
    """Add the key to an image's colours in a column of its own, and return its axis."""
    column = 1 + max(place.column for place in figure.places.values())
    figure.column_widths[column] = 7
    bar = figure.colorbar(image, figure.add_panel(0, column), label=label)
    bar.outline.set_visible(False)
    return bar.ax.yaxis


def legend(
    figure: GridFigure, entries: Mapping[str, Any], title: str | None = None, beside: bool = False
) -> None:
    """Give a figure a legend outside its panels, where it hides nothing."""
    figure.entries = LegendEntries(dict(entries), title or "", beside)
