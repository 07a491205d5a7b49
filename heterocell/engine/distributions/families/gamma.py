"""The gamma family."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.family import Bounds, DataRange, Family, Role
from heterocell.engine.formulas.expression import ZERO, Expr, log, select


class GammaFamily(Family):
    """f(x) = rate^shape x^(shape - 1) exp(-rate x) / Gamma(shape), for x > 0."""

    fields: ClassVar[dict[str, Role]] = {"shape": "positive", "rate": "positive"}
    positive = True
    shape = "shape"
    centre = "rate"
    width, spike = "shape", 1
    # The continued fraction takes about the square root of the shape in terms.
    _LARGEST_SHAPE = 1e7

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return fields[1] * x

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        return (shape - 1) * log(z) - z - log_gamma(shape)

    def in_upper_tail(self, z: Expr, shape: Expr) -> Expr:
        return z > shape + 1

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        return select(self.in_upper_tail(z, shape), 1, z / shape) * fraction

    def fraction_terms(self, z: Expr, shape: Expr, m: Expr) -> tuple[Expr, Expr]:
        """Return terms of the incomplete gamma function's continued fractions (DLMF 8.9)."""
        upper = self.in_upper_tail(z, shape)
        odd, even = gamma_fraction_terms(z, shape, m)
        return select(upper, (m + 1 - shape) / z, odd), select(upper, (m + 1) / z, even)

    def cdf(self, x: Any, *fields: Any) -> Any:
        return special.gammainc(fields[0], fields[1] * np.maximum(x, 0))

    def quantile(self, p: Any, *fields: Any) -> Any:
        return special.gammaincinv(fields[0], p) / fields[1]

    def draw(self, count: int, random: np.random.Generator, *fields: Any) -> Any:
        return random.standard_gamma(fields[0], count) / fields[1]

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        shape = (1 + np.sqrt(1 + 4 * spread**2)) / (2 * spread**2)
        return shape, np.exp(special.digamma(shape) - centre)

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        largest = min(max(axis.finest**-2, 100), self._LARGEST_SHAPE)
        low, high = axis.scales
        return (1e-3, largest), (1e-3 / high, largest / low)

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0], fields[1] / scale


def gamma_fraction_terms(x: Expr, a: Expr, m: Expr) -> tuple[Expr, Expr]:
    """Return terms 2m + 1 and 2m + 2 of the lower incomplete gamma function's fraction."""
    step = x / (a + 2 * m + 1)
    return -(a + m) * step / (a + 2 * m), (m + 1) * step / (a + 2 * m + 2)


def log_gamma(x: Expr) -> Expr:
    """Return log Gamma(x), by Stirling's series (DLMF 5.11.1) at x + 10 for full precision."""
    shifted = x + 10
    rising = x
    for k in range(1, 10):
        rising = rising * (x + k)
    inverse = 1 / shifted
    series = ZERO
    for coefficient in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * inverse * inverse + coefficient
    stirling = (shifted - 0.5) * log(shifted) - shifted + 0.5 * math.log(2 * math.pi)
    return stirling + series * inverse - log(rising)


FAMILY = GammaFamily()
