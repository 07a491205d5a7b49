"""The tick labels and the label of one axis, fitted to its length. Lengths are in points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axis import Axis
from matplotlib.scale import AsinhTransform
from matplotlib.ticker import FixedFormatter, FixedLocator, Locator

from heterocell.engine.arrays import Floats
from heterocell.engine.plots.options import axis_label, font_size
from heterocell.engine.plots.scales import asinh_ticks, ticks
from heterocell.engine.plots.wrapping import (
    LINE,
    height_of,
    longest_word,
    width_of,
    wrapped,
    wrapped_names,
)

TICK_LENGTH = 2.5
# In multiples of the font's size: the gap after a tick, and the one between two tick labels.
TICK_PAD, _GAP = 0.4, 0.6
_LABEL_PAD = 3
_LABEL_LINES, _NAME_LINES = 5, 6
# The longest line of a name on the x axis, in multiples of the font's size.
_NAME_LENGTH = 15


def is_on_right(axis: Axis) -> bool:
    """Tell whether an axis stands on the right of its panel, as that of a colour bar does."""
    return str(axis.get_label_position()) == "right"


class RoundValues(Locator):
    """Puts up to `most` ticks at round values."""

    def __init__(self, axis: Axis, most: int) -> None:
        self._axis = axis
        self.most = most

    def __call__(self) -> Sequence[float]:
        return self.at_most(self.most)

    def at_most(self, most: int) -> Sequence[float]:
        low, high = sorted(self._axis.get_view_interval())
        if isinstance(transform := self._axis.get_transform(), AsinhTransform):
            return asinh_ticks(low, high, transform.linear_width, most)
        return ticks(low, high, self._axis.get_scale() == "log", most)


class AxisText:
    """Chooses the texts of an axis for a length, says what room they take, and then writes them.

    An axis with `names` shows them all. Any other shows as many numbers as fit. Its label
    has one line more than `lines` at most.
    """

    def __init__(self, axis: Axis, names: Sequence[str] | None, lines: int) -> None:
        self._label_lines = min(lines + 1, _LABEL_LINES)
        self._axis = axis
        self._is_x = axis is axis.axes.xaxis
        self._names = None if names is None else [axis_label(name) for name in names]
        self._size, self._label_size = font_size(), font_size(8)
        self._full_label = axis.get_label_text()
        self._label = ""
        self._values: Floats = np.zeros(0)
        self._texts: list[str] = []
        self._upright = self._label_upright = False
        self._length = 1.0
        self._span = axis.get_transform().transform(np.array(axis.get_view_interval()))
        # False where the axis is too short for a line of each name.
        self.fits = True

    def needed_length(self, room: float, spacing: float) -> float:
        """Return how long a y axis must be for its whole label, and for names `room` wide."""
        size = self._label_size
        label = wrapped(self._full_label, math.inf, size)
        # Each line beyond the second would take its room from the panel's width.
        words = label.split()
        halves = ((" ".join(words[:k]), " ".join(words[k:])) for k in range(len(words) + 1))
        two_lines = min(max(width_of(line, size) for line in pair) for pair in halves)
        needed = min(two_lines + bool(words), 16 * size)
        if self._names:
            texts = (wrapped(name, room, self._size, _NAME_LINES) for name in self._names)
            step = max(height_of(text, self._size) for text in texts) + self._size / 2
            needed = max(needed, max(step, spacing) * abs(self._span[1] - self._span[0]))
        return needed

    def fit(self, length: float, room: float) -> None:
        """Choose the texts for an axis of this length. Names reach up to `room` away from it."""
        self._length = length
        label, size = self._full_label, self._label_size
        self._label_upright = self._is_x and longest_word(label, size) > length < 8 * size
        if self._label_upright:
            lines = max(int(length / (LINE * size)), 1)
            self._label = wrapped(label, min(room, _NAME_LENGTH * size), size, lines)
        else:
            self._label = wrapped(label, length, size, self._label_lines)
        if self._names is None:
            self._fit_numbers()
        else:
            self._fit_names(self._names, room)

    def _fit_names(self, names: list[str], room: float) -> None:
        size = self._size
        step = self._length / abs(self._span[1] - self._span[0])
        self._values = np.arange(len(names), dtype=float)
        if self._is_x:
            width = min(step - _GAP * size, _NAME_LENGTH * size)
            most = max(min(int(room / (LINE * size)), _NAME_LINES), 1)
            self._texts = [wrapped(name, width, size, most + 1) for name in names]
            self._upright = (
                any(
                    longest_word(name, size) > width or text.count("\n") >= most
                    for name, text in zip(names, self._texts, strict=True)
                )
                and width < _NAME_LENGTH * size / 2
            )
            # Upright names are longer where there is room for few lines of them.
            longest = _NAME_LENGTH * size * (2 if step < 3 * LINE * size else 1)
            room = min(room, longest)
        lines = min(int(step / (LINE * size)), _NAME_LINES)
        self.fits = lines > 0 or (self._is_x and not self._upright)
        if self._upright or not self._is_x:
            self._texts = wrapped_names(names, room, size, max(lines, 1))

    def _fit_numbers(self) -> None:
        locator = self._axis.get_major_locator()
        choices: Any = [locator()]
        if isinstance(locator, RoundValues):
            choices = map(locator.at_most, range(locator.most, 1, -1))
        for place, choice in enumerate(choices):
            values = np.array(choice, dtype=float)
            texts = self._axis.get_major_formatter().format_ticks(list(values))
            shown = np.flatnonzero(np.abs(self._shares(values) - 0.5) < 0.5 + 1e-9)
            if place and len(shown) < 2:
                break
            self._values, self._texts = values[shown], [texts[k] for k in shown]
            if self._blank_crowded():
                break

    def _blank_crowded(self) -> bool:
        """Keep every second, third or later tick label if they touch. Tell whether all stay."""
        centres, halves = self._shares(self._values) * self._length, self._sizes()[0] / 2
        order = np.argsort(centres)
        gap = self._size * (_GAP if self._is_x else 0.1)
        for stride in range(1, len(order) + 1):
            kept = order[::stride]
            if (np.diff(centres[kept]) >= halves[kept][1:] + halves[kept][:-1] + gap).all():
                self._texts = [text if k in kept else "" for k, text in enumerate(self._texts)]
                return stride == 1
        return True

    def _shares(self, values: Floats) -> Floats:
        start, end = self._span
        return np.asarray((self._axis.get_transform().transform(values) - start) / (end - start))

    def _sizes(self) -> Floats:
        """Return the size of each tick label along the axis and across it, shape (2, ticks)."""
        sizes = [(width_of(text, self._size), height_of(text, self._size)) for text in self._texts]
        widths_first = np.reshape(sizes, (-1, 2)).T
        return widths_first if self._is_x and not self._upright else widths_first[::-1]

    @property
    def tick_depth(self) -> float:
        """How far the ticks and their labels reach away from the axis."""
        labels = float(self._sizes()[1].max(initial=0))
        return TICK_LENGTH + TICK_PAD * self._size + labels if labels else 0

    @property
    def label_depth(self) -> float:
        measure = width_of if self._label_upright else height_of
        return _LABEL_PAD + measure(self._label, self._label_size) if self._label else 0

    @property
    def overhang(self) -> Floats:
        """How far tick labels reach beyond the start and the end of the axis, shape (2,)."""
        centres, halves = self._shares(self._values) * self._length, self._sizes()[0] / 2
        beyond = np.array([halves - centres, centres + halves - self._length])
        return np.asarray(beyond.max(axis=1, initial=0))

    def write(self, offset: float, breadth: float) -> None:
        """Write the texts, with the label `offset` away from a panel that is `breadth` across."""
        axis = self._axis
        axis.set_major_locator(FixedLocator(self._values.tolist()))
        axis.set_major_formatter(FixedFormatter(self._texts))
        if self._upright:
            axis.set_tick_params(labelrotation=90)
            for label in axis.get_majorticklabels():
                label.set_multialignment("right")
        away = (offset + _LABEL_PAD) / breadth
        across = 1 + away if is_on_right(axis) else -away
        axis.set_label_text(self._label)
        if self._label_upright:
            axis.label.set(rotation=90, multialignment="right")
        axis.set_label_coords(*((0.5, across) if self._is_x else (across, 0.5)))
