"""The Weibull family."""

import math
from typing import Any

import numpy as np

from heterocell.engine.distributions.family import ShapeScaleFamily
from heterocell.engine.formulas.expression import ZERO, Expr, exp, minimum, select


class WeibullFamily(ShapeScaleFamily):
    """F(x) = 1 - exp(-(x / scale)^shape), for x > 0.

    The standard variable is the logarithm of the cumulative hazard, which is Gumbel distributed.
    """

    z_mean, z_sd = -np.euler_gamma, math.pi / math.sqrt(6)

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        return z - self._hazard(z)

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        hazard = self._hazard(z)
        series = ZERO
        for k in range(18, 0, -1):  # expm1(hazard) / hazard
            series = series * hazard + 1 / math.factorial(k)
        return select(z > 0, 1 / hazard, series)

    @staticmethod
    def _hazard(z: Expr) -> Expr:
        """Return the cumulative hazard, capped so that its square does not overflow."""
        return exp(minimum(z, 200))

    def cdf(self, x: Any, *fields: Any) -> Any:
        with np.errstate(over="ignore"):
            return -np.expm1(-((np.maximum(x, 0) / fields[1]) ** fields[0]))

    def quantile(self, p: Any, *fields: Any) -> Any:
        with np.errstate(divide="ignore", over="ignore"):
            return fields[1] * (-np.log1p(-p)) ** (1 / fields[0])


FAMILY = WeibullFamily()
