"""A job's plots by name. Each is drawn only when it is asked for."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Item = TypeVar("Item")
Drawing = Callable[[], "Figure"]
Plots = Iterator[tuple[str, Drawing]]
PANELS, ROWS, _MOST_PAGES = 20, 40, 50


def by_name(plots: Iterable[tuple[str, Drawing]]) -> dict[str, Drawing]:
    """Names that are safe in a URL and as file names, also where case is ignored."""
    named: dict[str, Drawing] = {}
    taken: dict[str, int] = {}
    for wanted, drawing in plots:
        name = plain = re.sub(r"[^A-Za-z0-9_-]+", "_", wanted)[:100]
        while name.lower() in taken:
            taken[plain.lower()] += 1
            name = f"{plain}_{taken[plain.lower()]}"
        named[name], taken[name.lower()] = drawing, 1
    return named


def pages(
    name: str, items: Sequence[Item], size: int = PANELS
) -> Iterator[tuple[str, Sequence[Item]]]:
    """As many panels in each plot as stay legible."""
    for page, start in enumerate(range(0, len(items), size)[:_MOST_PAGES], 1):
        yield (name if page == 1 else f"{name}-page{page}"), items[start : start + size]
