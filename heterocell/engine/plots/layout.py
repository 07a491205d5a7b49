"""Places a figure's panels, legend and texts so that none is cut off or hides another.

matplotlib's own layouts neither break text into lines nor let a figure grow, and measure every
text several times. Lengths are in points.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from heterocell.engine.arrays import Floats
from heterocell.engine.plots.axis_text import AxisText, is_on_right
from heterocell.engine.plots.grid import POINTS_PER_INCH, GridFigure, NoRoomError
from heterocell.engine.plots.legends import FittedLegend
from heterocell.engine.plots.options import axis_label, current, font_size, named
from heterocell.engine.plots.wrapping import height_of, wrapped, wrapped_names

_EDGE, _GAP, _TITLE_PAD = 3, 6, 3


class _Allowance(NamedTuple):
    """How much room texts may take."""

    # Of each title, note and label.
    lines: int
    # Of the figure's width for the names of rows, and of its height for upright names.
    share: float
    # The least side of a panel, in multiples of the font's size.
    smallest: float


# Texts are shortened only if the size that the user chose leaves the panels too little room.
_ALLOWANCES = _Allowance(6, 0.42, 3.5), _Allowance(2, 0.33, 3), _Allowance(1, 0.22, 1.5)
_MOST_PASSES = 12
_UPRIGHT = {"ha": "center", "va": "top", "rotation": "vertical", "rotation_mode": "anchor"}


def arrange(figure: GridFigure, width: float, height: float | None) -> None:
    """Lay a figure out at this size in inches. Without a height, it takes what it needs."""
    _set_title(figure)
    for side in "xy":
        _set_labels(figure, side)
    allowances = _ALLOWANCES if current().width or height else _ALLOWANCES[:1]
    for allowance in allowances:
        size = width * POINTS_PER_INCH, height and height * POINTS_PER_INCH
        layout = _Layout(figure, *size, allowance)
        try:
            layout.settle()
            break
        except NoRoomError:
            if allowance is allowances[-1]:
                raise
            figure.legends.clear()
    layout.write()
    for step in figure.after_layout:
        step()


def _set_title(figure: GridFigure) -> None:
    if len(figure.axes) == 1 and not figure.title:
        figure.title = figure.axes[0].get_title("left")
        figure.axes[0].set_title("")
    title = current().title
    figure.title = named(figure.title) if title is None else title


def _set_labels(figure: GridFigure, side: str) -> None:
    """Give the x or the y axes the user's label and unit. Panels share a label that is equal."""
    label, unit = getattr(current(), f"{side}_label"), getattr(current(), f"{side}_unit")
    every = [getattr(axes, f"{side}axis") for axes in figure.axes]
    every = [axis for axis in every if not is_on_right(axis)]
    own_labels = {axis.get_label_text() for axis in every}
    if len(every) > 1 and len(own_labels) == 1 and not figure.shared_labels[side]:
        figure.shared_labels[side] = own_labels.pop()
        for axis in every:
            axis.set_label_text("")
    if label is not None:
        for axis in every:
            axis.set_label_text("")
        own = f"{label} ({unit})".strip() if unit else label
        figure.shared_labels[side] = own if len(every) > 1 else ""
        every[0].set_label_text("" if len(every) > 1 else own)
        return
    figure.shared_labels[side] = axis_label(figure.shared_labels[side], unit)
    for axis in every:
        axis.set_label_text(axis_label(axis.get_label_text(), unit))


class _Panel:
    """The texts around one pair of axes."""

    def __init__(self, figure: GridFigure, axes: Axes, lines: int) -> None:
        self.axes, self.place = axes, figure.places[axes]
        self.x, self.y = (
            AxisText(a, figure.tick_names.get(a), lines) for a in (axes.xaxis, axes.yaxis)
        )
        # 1 if the y axis is on the right.
        self.side = int(is_on_right(axes.yaxis))
        self._lines = lines
        self.full_title = named(axes.get_title("left"))
        self._full_note = self.place.note.get_text() if self.place.note else ""
        self.title = self.note = ""

    def fit(self, size: tuple[float, float], room: tuple[float, float]) -> None:
        """Fit the texts to a panel of this size. Names have `room` below it and on its left."""
        self.x.fit(size[0], room[0])
        self.y.fit(size[1], room[1])
        self.note = wrapped(self._full_note, size[0], font_size(6), 2 * self._lines - 1)

    @property
    def note_height(self) -> float:
        return height_of(self.note, font_size(6)) + _TITLE_PAD * bool(self.note)

    @property
    def title_height(self) -> float:
        return height_of(self.title, font_size()) + _TITLE_PAD * bool(self.title)


class _Layout:
    def __init__(
        self, figure: GridFigure, width: float, height: float | None, allowance: _Allowance
    ) -> None:
        self._allowance = allowance
        self._figure, self._width, self._fixed_height = figure, width, height
        self._panels = [_Panel(figure, axes, allowance.lines) for axes in figure.places]
        rows, columns = np.max([(p.place.row + 1, p.place.column + 1) for p in self._panels], 0)
        # By column: left and right. By row: below and above.
        self._margins, self._row_margins = np.zeros((columns, 2)), np.zeros((rows, 2))
        # How far tick labels reach, so that the labels of the axes stand in line.
        self._y_ticks, self._x_ticks = np.zeros((columns, 2)), np.zeros(rows)
        self._notes = np.zeros(rows)
        self._widths, self._heights = np.zeros(columns), np.zeros(rows)
        self._size = font_size(8)
        inner = width - 2 * _EDGE
        self._title = wrapped(figure.title, inner, self._size, allowance.lines + 1)
        self._legend = FittedLegend(figure, inner, 0.85 * (height or 0.7 * width), allowance.lines)
        beside = self._legend.width * self._legend.beside
        self._room = allowance.share * (height or 2 * width), allowance.share * (inner - beside)
        self._labels = {"x": "", "y": ""}
        # Around the grid, for the shared labels: on the left and below.
        self._label_room = np.zeros(2)

    @property
    def _head(self) -> float:
        """The height of the figure's title, with the gap under it."""
        return _EDGE + height_of(self._title, self._size) + _GAP * bool(self._title)

    @property
    def _top(self) -> float:
        legend = 0 if self._legend.beside else self._legend.height
        return self._head + legend + _GAP * bool(legend)

    @property
    def _taken_height(self) -> float:
        gaps = _GAP * (len(self._heights) - 1)
        return float(self._top + self._row_margins.sum() + gaps + self._label_room[1] + _EDGE)

    def settle(self) -> None:
        """Find the sizes of the panels and the room for texts, which depend on each other."""
        for _ in range(_MOST_PASSES):
            self._size_panels()
            if not self._widen_margins():
                break
        for length, side in (("width", "x"), ("height", "y")):
            if not all(getattr(panel, side).fits for panel in self._panels):
                raise NoRoomError(length)

    def _size_panels(self) -> None:
        """Share out among the panels what the margins leave."""
        figure, fixed = self._figure, self._figure.column_widths
        beside = (self._legend.width + _GAP) * self._legend.beside
        taken = 2 * _EDGE + self._label_room[0] + self._margins.sum() + beside
        taken += _GAP * (len(self._widths) - 1) + sum(fixed.values())
        each = (self._width - taken) / (len(self._widths) - len(fixed))
        if each < self._allowance.smallest * font_size():
            raise NoRoomError("width")
        self._widths[:] = [fixed.get(column, each) for column in range(len(self._widths))]
        least = [figure.row_heights.get(row, 4 * font_size()) for row in range(len(self._heights))]
        self._heights[:] = np.maximum(least, figure.aspect * each)
        for panel in self._panels:
            needed = panel.y.needed_length(self._room[1], figure.name_spacing)
            self._heights[panel.place.row] = max(self._heights[panel.place.row], needed)
        if figure.aspect:
            self._heights[:] = self._heights.max()
        legend = (self._head + self._legend.height + _EDGE) * self._legend.beside
        height = self._fixed_height or max(self._taken_height + self._heights.sum(), legend)
        self._heights *= (height - self._taken_height) / self._heights.sum()
        if self._heights.min() < self._allowance.smallest * font_size() or height < legend:
            raise NoRoomError("height")

    def _widen_margins(self) -> bool:
        """Fit the texts to the panels, and tell whether they need more room than they have."""
        before = self._margins.sum() + self._taken_height + self._label_room[0]
        titled = [panel for panel in self._panels if panel.full_title]
        width = min((self._widths[panel.place.column] for panel in titled), default=1)
        full = [panel.full_title for panel in titled]
        titles = wrapped_names(full, width, font_size(), self._allowance.lines)
        for panel, title in zip(titled, titles, strict=True):
            panel.title = title
        for panel in self._panels:
            row, column = panel.place.row, panel.place.column
            panel.fit((self._widths[column], self._heights[row]), self._room)
            labelled = bool(panel.y.label_depth)
            _raise(self._y_ticks, (column, panel.side), panel.y.tick_depth * labelled)
            _raise(self._notes, row, panel.note_height)
            _raise(self._x_ticks, row, panel.x.tick_depth)
        for panel in self._panels:
            row, column = panel.place.row, panel.place.column
            _raise(self._margins, column, np.maximum(panel.x.overhang, panel.place.margins))
            beside = max(
                self._y_ticks[column, panel.side] + panel.y.label_depth, panel.y.tick_depth
            )
            _raise(self._margins, (column, panel.side), beside)
            _raise(self._row_margins, row, panel.y.overhang)
            head = self._notes[row] + panel.title_height
            _raise(self._row_margins, row, [self._x_ticks[row] + panel.x.label_depth, head])
        lengths = (
            _span(self._widths, self._margins),
            _span(self._heights, self._row_margins[:, ::-1]),
        )
        for place, (side, length) in enumerate(zip("xy", lengths, strict=True)):
            text = wrapped(
                self._figure.shared_labels[side], length, self._size, self._allowance.lines + 1
            )
            self._labels[side] = text
            _raise(self._label_room, 1 - place, height_of(text, self._size) + 4 * bool(text))
        return bool(self._margins.sum() + self._taken_height + self._label_room[0] > before + 0.1)

    def write(self) -> None:
        """Give the figure its size, and the panels and texts their places."""
        figure, width = self._figure, self._width
        height = self._fixed_height or math.ceil(self._taken_height + self._heights.sum())
        figure.set_size_inches(width / POINTS_PER_INCH, height / POINTS_PER_INCH)
        lefts = _EDGE + self._label_room[0] + _starts(self._widths, self._margins)
        tops = height - self._top - _starts(self._heights, self._row_margins[:, ::-1])
        for panel in self._panels:
            row, column = panel.place.row, panel.place.column
            across, up = self._widths[column], self._heights[row]
            box = np.array([lefts[column], tops[row] - up, across, up]) / ([width, height] * 2)
            panel.axes.set_position(tuple(box))
            panel.x.write(self._x_ticks[row], up)
            panel.y.write(self._y_ticks[column, panel.side], across)
            panel.axes.set_title(panel.title, pad=_TITLE_PAD + self._notes[row], va="bottom")
            if panel.place.note:
                panel.place.note.set(text=panel.note, y=1 + _TITLE_PAD / up)
        right, bottom = lefts[-1] + self._widths[-1], tops[-1] - self._heights[-1]
        texts: tuple[tuple[str, float, float, dict[str, Any]], ...] = (
            (self._title, _EDGE, height - _EDGE, {"ha": "left", "va": "top"}),
            (self._labels["x"], (lefts[0] + right) / 2, _EDGE, {"ha": "center", "va": "bottom"}),
            (self._labels["y"], _EDGE, (tops[0] + bottom) / 2, _UPRIGHT),
        )
        for text, x, y, style in texts:
            if text:
                figure.text(x / width, y / height, text, size=self._size, **style)
        spare = width - _EDGE - self._legend.width
        left = spare if self._legend.beside else min(lefts[0], spare)
        self._legend.place(left / width, 1 - self._head / height)


def _raise(
    array: Floats, place: int | tuple[int, int], least: Floats | list[float] | float
) -> None:
    array[place] = np.maximum(array[place], least)


def _starts(lengths: Floats, margins: Floats) -> Floats:
    """Return where each panel of a row or a column begins, given the margins before and after."""
    steps = lengths + margins.sum(axis=1) + _GAP
    return np.asarray(steps.cumsum() - steps + margins[:, 0])


def _span(lengths: Floats, margins: Floats) -> float:
    """Return the distance from the start of the first panel to the end of the last."""
    return float(_starts(lengths, margins)[-1] + lengths[-1] - margins[0, 0])
