"""The family of cells that never have the event."""

import math
from typing import Any

import numpy as np

from heterocell.engine.distributions.family import Family


class NeverFamily(Family):
    """All of its mass lies at infinity: F(x) = 0 for every finite x."""

    def cdf(self, x: Any, *fields: Any) -> Any:
        return np.isposinf(x).astype(float)

    def quantile(self, p: Any, *fields: Any) -> Any:
        return np.full(np.shape(p), math.inf)


FAMILY = NeverFamily()
