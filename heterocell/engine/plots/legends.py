"""A figure's legend, in as many columns as fit. Lengths are in points."""

import math

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.legend import Legend

from heterocell.engine.plots.grid import POINTS_PER_INCH, GridFigure
from heterocell.engine.plots.options import current, font_size, named
from heterocell.engine.plots.wrapping import height_of, width_of, wrapped

# In multiples of the font's size: a mark with the gap after it, and the gaps between entries.
_MARK, _BETWEEN_COLUMNS, _BETWEEN_ROWS = 2.1, 1.4, 0.35
# The most of a figure's width that a legend takes on the right.
_SHARE_BESIDE = 0.4
# In a figure that is narrower, in multiples of the font's size, it would leave the panel too small.
_NARROW = 42


class FittedLegend:
    """A legend for a figure of this size, with up to `lines` to an entry.

    It has no size if there is nothing to show.
    """

    def __init__(self, figure: GridFigure, width: float, height: float, lines: int) -> None:
        options, entries, size = current(), figure.entries, font_size()
        self.width = self.height = 0.0
        self.beside = False
        self._legend: Legend | None = None
        if not entries.marks or options.legend == "none":
            return
        labels = [named(label.strip()) for label in entries.marks]
        title = named(entries.title) if options.legend_title is None else options.legend_title
        room = _SHARE_BESIDE * width
        column = [wrapped(label, room - _MARK * size, size) for label in labels]
        fits = (
            sum(height_of(text, size) + _BETWEEN_ROWS * size for text in [title, *column]) < height
        )
        is_brief = all(text.count("\n") < 2 for text in column)
        by_default = entries.beside and fits and is_brief and width > _NARROW * size
        self.beside = options.legend == "right" if options.legend else by_default
        room = room if self.beside else width
        # Where each entry has one line, two stand side by side.
        widest = room if self.beside or lines > 1 else (room - _BETWEEN_COLUMNS * size) / 2
        labels = [wrapped(label, widest - _MARK * size, size, lines) for label in labels]
        self._legend = figure.legend(
            list(entries.marks.values()),
            labels,
            title=wrapped(title, room, size, lines),
            ncols=1 if self.beside else _columns(labels, room / size),
            loc="upper left",
            alignment="left",
            borderpad=0,
            borderaxespad=0,
            handlelength=_MARK - 0.5,
            handletextpad=0.5,
            columnspacing=_BETWEEN_COLUMNS,
            labelspacing=_BETWEEN_ROWS,
        )
        extent = self._legend.get_window_extent(RendererAgg(1, 1, figure.dpi))  # type: ignore[no-untyped-call]
        self.width, self.height = np.array(extent.size) * POINTS_PER_INCH / figure.dpi

    def place(self, left: float, top: float) -> None:
        """Put the top left corner at these shares of the figure's width and height."""
        if self._legend:
            self._legend.set_bbox_to_anchor((left, top))


def _columns(labels: list[str], room: float) -> int:
    """Return the number of columns that gives the fewest rows within `room`, in font sizes."""
    widths = np.array([_MARK + width_of(label, 1) + _BETWEEN_COLUMNS for label in labels])
    for rows in range(1, len(labels)):
        count = math.ceil(len(labels) / rows)
        if sum(each.max() for each in np.array_split(widths, count)) - _BETWEEN_COLUMNS <= room:
            return count
    return 1
