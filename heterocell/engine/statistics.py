"""Statistics that several kinds of job report."""

from collections.abc import Sequence

import numpy as np

from heterocell.engine.arrays import Floats

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
# The 97.5% quantile of the standard normal distribution.
Z_95 = 1.959963984540054


def quantiles_of(values: Floats, levels: Sequence[float] = _LEVELS) -> dict[str, float | None]:
    """Return the quantiles by their level as text. They are None if there are no values."""
    found = np.quantile(values, levels).tolist() if len(values) else [None] * len(levels)
    return dict(zip(map(str, levels), found, strict=True))


def finite(value: float | Floats) -> float | None:
    """Return the value, or None if it is NaN or infinite."""
    return float(value) if np.isfinite(value) else None
