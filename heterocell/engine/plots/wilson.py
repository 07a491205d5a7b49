"""The interval of a share of counted cells."""

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.statistics import Z_95


def wilson_interval(shares: Floats, cells: Floats) -> tuple[Floats, Floats]:
    """Return the lower and the upper ends of the 95% score interval (Wilson 1927)."""
    extra = Z_95**2 / cells
    half_width = np.sqrt(extra * shares * (1 - shares) + extra**2 / 4)
    centre = shares + extra / 2
    return (centre - half_width) / (1 + extra), (centre + half_width) / (1 + extra)
