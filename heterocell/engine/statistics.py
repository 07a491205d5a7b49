"""Figures that several kinds of job report."""

from collections.abc import Sequence

import numpy as np

from heterocell.engine.arrays import Floats

_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)
Z_95 = 1.959963984540054


def quantiles_of(values: Floats, levels: Sequence[float] = _LEVELS) -> dict[str, float | None]:
    found = np.quantile(values, levels).tolist() if len(values) else [None] * len(levels)
    return dict(zip(map(str, levels), found, strict=True))
