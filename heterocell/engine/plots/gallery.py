"""A job's plots by name. Each is drawn only when it is asked for."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from heterocell.engine.plots.grid import GridFigure

Item = TypeVar("Item")
Drawing = Callable[[], "GridFigure"]
Plots = Iterator[tuple[str, Drawing]]
PANELS = 20
ROWS = 40


def by_name(plots: Iterable[tuple[str, Drawing]], until: str | None = None) -> dict[str, Drawing]:
    """Return the plots under names that are safe in URLs and distinct as file names in any case.

    Those after the name `until` are left out, since finding them may take a pass over the cells.
    """
    named: dict[str, Drawing] = {}
    taken: dict[str, int] = {}
    for wanted, drawing in plots:
        name = plain = re.sub(r"[^A-Za-z0-9_-]+", "_", wanted)[:100]
        while name.lower() in taken:
            taken[plain.lower()] += 1
            name = f"{plain}_{taken[plain.lower()]}"
        named[name] = drawing
        taken[name.lower()] = 1
        if name == until:
            break
    return named


def pages(
    name: str, items: Sequence[Item], size: int = PANELS
) -> Iterator[tuple[str, Sequence[Item]]]:
    """Yield each page's name and items, with few enough on a page to stay legible."""
    for page, start in enumerate(range(0, len(items), size), 1):
        yield (name if page == 1 else f"{name}-page{page}"), items[start : start + size]
