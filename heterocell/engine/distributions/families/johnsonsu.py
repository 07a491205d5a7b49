"""Johnson's SU family (Johnson 1949, Biometrika 36:149)."""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.families.normal import NormalFamily
from heterocell.engine.distributions.family import Bounds, DataRange, Role
from heterocell.engine.formulas.expression import Expr, log, select


class JohnsonSUFamily(NormalFamily):
    """F(x) = Phi(gamma + delta asinh((x - xi) / lambda)), where Phi is the standard normal CDF."""

    fields: ClassVar[dict[str, Role]] = {
        "gamma": "plain",
        "delta": "positive",
        "xi": "location",
        "lambda": "positive",
    }
    centre = "xi"
    has_fitted_tail = True
    # A small lambda is the log-normal limit, not a spike.
    width, spike = "lambda", None

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        gamma, delta, xi, scale = fields
        y = (x - xi) * (1 / scale)
        sign = select(y < 0, -1, 1)
        return gamma + delta * sign * log(sign * y + (y * y + 1) ** 0.5)

    def cdf(self, x: Any, *fields: Any) -> Any:
        gamma, delta, xi, scale = fields
        return special.ndtr(gamma + delta * np.arcsinh((x - xi) / scale))

    def quantile(self, p: Any, *fields: Any) -> Any:
        gamma, delta, xi, scale = fields
        with np.errstate(over="ignore"):
            return xi + scale * np.sinh((special.ndtri(p) - gamma) / delta)

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return 0.0, 1.5, centre, 1.2 * spread

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return (-100, 100), (0.05, 100), axis.locations, axis.spreads

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return *fields[:2], *super().rescaled(scale, offset, *fields[2:])


FAMILY = JohnsonSUFamily()
