"""A figure as a grid of panels, with the texts that `layout` then finds room for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

from heterocell.schemas.problems import InvalidInputError

POINTS_PER_INCH = 72


class NoRoomError(InvalidInputError):
    """The texts of a plot do not fit its width or its height."""

    def __init__(self, length: str) -> None:
        super().__init__(
            f"{length}: it leaves no room for this plot's labels. "
            f"Give a larger {length} or none, or a smaller font_size."
        )
        self.length = length


@dataclass
class GridPlace:
    """Where a panel stands, and the text around it that matplotlib does not know of."""

    row: int
    column: int
    # They stand between the title and the panel, where they hide nothing.
    note: Text | None = None
    # Room to keep on the left and on the right, in points.
    margins: tuple[float, float] = (0, 0)


@dataclass
class LegendEntries:
    """The marks of a legend by their labels. One that stands `beside` is on the right."""

    marks: dict[str, Any] = field(default_factory=dict)
    title: str = ""
    beside: bool = False


class GridFigure(Figure):
    """A figure whose panels get their places, and whose texts their line breaks, when it is drawn.

    `width` is in inches. A panel is `aspect` times as high as wide, unless its labels need more.
    """

    def __init__(self, width: float, aspect: float = 0) -> None:
        super().__init__((width, width))
        self.aspect = aspect
        self.places: dict[Axes, GridPlace] = {}
        # In points: the columns that have a fixed width, and the least height of some rows.
        self.column_widths: dict[int, float] = {}
        self.row_heights: dict[int, float] = {}
        # The axes that are marked with names, at the places 0, 1, 2 and so on.
        self.tick_names: dict[Axis, Sequence[str]] = {}
        # The least distance between two names on a y axis, in points.
        self.name_spacing = 13.5
        self.title = ""
        self.shared_labels = {"x": "", "y": ""}
        self.entries = LegendEntries()
        # These draw what depends on the size of a panel.
        self.after_layout: list[Callable[[], None]] = []

    def add_panel(self, row: int = 0, column: int = 0, **settings: Any) -> Axes:
        """Add a pair of axes at a place in the grid. Rows count from the top."""
        axes = self.add_axes((0, 0, 1, 1), **settings)
        self.places[axes] = GridPlace(row, column)
        return axes

    def size_of(self, axes: Axes) -> tuple[float, float]:
        """Return the width and the height of a panel in points."""
        width, height = axes.get_position().size * self.get_size_inches() * POINTS_PER_INCH
        return width, height
