"""A distribution that is given as a table of its CDF."""

import math

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.schemas.problems import InvalidInputError


def quantiles(table: Floats, probabilities: Floats, lowest: float = -math.inf) -> Floats:
    """Return quantiles from a `cdf_table`, among the cells above `lowest` (0 or minus infinity)."""
    values, below = table[:, (table[0] >= lowest) & np.isfinite(table[0])]
    cut = below[0] if values[0] == lowest else 0.0
    if len(values) < 2 or cut > 1 - 1e-12:
        raise InvalidInputError(f"the fitted mixture has no values above {lowest:g}.")
    # Against normal scores the quantiles are all but straight, so that lines join them well.
    shares = np.clip((below - cut) / (1 - cut), 1e-300, 1 - 1e-16)
    found = np.interp(special.ndtri(probabilities), special.ndtri(shares), values)
    if np.isinf(table[0, -1]):
        found[probabilities > shares[-1]] = math.inf
    return np.asarray(found)
