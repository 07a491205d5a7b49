"""Colours that stay apart for colour-blind readers."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from heterocell.engine.arrays import Floats

Key = TypeVar("Key")
INK, GREY, PALE = "#222222", "#8c8c8c", "#d9d9d9"
# Okabe and Ito's (2008, Color Universal Design) set without its yellow, which is faint on white;
# then four of Paul Tol's muted set.
DISTINCT = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733"),
)
BLUE, RED = DISTINCT[:2]
# After plasma, without its pale end. Lightness rises all the way.
_RAMP = ("#0d0887", "#6a00a8", "#b12a90", "#e16462", "#fca636")


def rgb(colour: str) -> Floats:
    """Return the red, green and blue (0 to 255) of a colour such as `#0072b2`."""
    return np.array(list(bytes.fromhex(colour[1:])), dtype=float)


def ramp(shares: Floats) -> Floats:
    """Return the colour map's red, green and blue (3, n) at shares (n,) from 0 to 1."""
    stops = np.array([rgb(colour) for colour in _RAMP]).T
    return np.array([np.interp(shares, np.linspace(0, 1, len(_RAMP)), each) for each in stops])


def ordered(count: int) -> list[str]:
    """Return evenly spaced colours of the colour map, from dark to light."""
    steps = ramp(np.linspace(0, 1, count)).T.round().astype(np.uint8)
    return [f"#{each.tobytes().hex()}" for each in steps]


def palette(count: int) -> list[str]:
    """Return distinct hues, or ordered colours where there are too many to tell hues apart."""
    return list(DISTINCT[:count]) if count <= len(DISTINCT) else ordered(count)


def assign(keys: Sequence[Key]) -> dict[Key, str]:
    """Return a colour of the palette for each key."""
    return dict(zip(keys, palette(len(keys)), strict=True))
