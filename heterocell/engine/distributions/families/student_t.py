"""Student's t family, with a location and a scale."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.families.gamma import gamma_fraction_terms, log_gamma
from heterocell.engine.distributions.families.normal import NormalFamily
from heterocell.engine.distributions.family import Bounds, DataRange, Role
from heterocell.engine.formulas.expression import Expr, exp, log, select


class StudentTFamily(NormalFamily):
    """f(x) is proportional to (1 + z^2 / df)^(-(df + 1) / 2), where z = (x - mu) / sigma."""

    fields: ClassVar[dict[str, Role]] = {"mu": "location", "sigma": "positive", "df": "positive"}
    shape = "df"
    has_fitted_tail = True

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        half = 0.5 * shape
        height = log_gamma(half + 0.5) - log_gamma(half) - 0.5 * log(math.pi * shape)
        return height - (half + 0.5) * log(1 + z * z / shape)

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        central = 0.5 * exp(-self.log_density(z, shape)) - abs(z) * fraction
        return select(self._is_far(z, shape), abs(z) * fraction / shape, central)

    def fraction_terms(self, z: Expr, shape: Expr, m: Expr) -> tuple[Expr, Expr]:
        """Return terms of the incomplete beta function (DLMF 8.17.22), on its converging side."""
        far = self._is_far(z, shape)
        a, b = select(far, 0.5 * shape, 0.5), select(far, 0.5, 0.5 * shape)
        x = select(far, shape, z * z) / (shape + z * z)
        odd, even = gamma_fraction_terms(x, a, m)
        return odd * (a + b + m), even * (b - m - 1)

    @staticmethod
    def _is_far(z: Expr, shape: Expr) -> Expr:
        return z * z * (shape + 2) > 3 * shape

    def cdf(self, x: Any, *fields: Any) -> Any:
        return special.stdtr(fields[2], (x - fields[0]) / fields[1])

    def quantile(self, p: Any, *fields: Any) -> Any:
        return fields[0] + fields[1] * special.stdtrit(fields[2], p)

    def draw(self, count: int, random: np.random.Generator, *fields: Any) -> Any:
        return fields[0] + fields[1] * random.standard_t(fields[2], count)

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return centre, 0.8 * spread, 6.0

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return axis.locations, axis.spreads, (0.3, 1000)


FAMILY = StudentTFamily()
