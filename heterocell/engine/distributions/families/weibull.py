"""The Weibull family."""

import math
from typing import Any, ClassVar

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.family import Bounds, DataRange, Family, Role
from heterocell.engine.formulas.expression import ZERO, Expr, exp, log, minimum, select

_GUMBEL_SD = math.pi / math.sqrt(6)


class WeibullFamily(Family):
    """F(x) = 1 - exp(-(x / scale)^shape), for x > 0.

    The standard variable is the logarithm of the cumulative hazard, which is Gumbel distributed.
    """

    fields: ClassVar[dict[str, Role]] = {"shape": "positive", "scale": "positive"}
    positive = True
    centre = "scale"
    width, spike = "shape", 1

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return fields[0] * log(x * (1 / fields[1]))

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

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return _GUMBEL_SD / spread, np.exp(centre + np.euler_gamma * spread / _GUMBEL_SD)

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return (_GUMBEL_SD / axis.spreads[1], _GUMBEL_SD / axis.finest), axis.scales

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0], fields[1] * scale


FAMILY = WeibullFamily()
