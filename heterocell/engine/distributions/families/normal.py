"""The normal family."""

import math
from typing import Any, ClassVar

from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.family import Bounds, DataRange, Family, Role
from heterocell.engine.formulas.expression import Expr, apply


class NormalFamily(Family):
    """f(x) = exp(-z^2 / 2) / (sigma sqrt(2 pi)), where z = (x - mu) / sigma."""

    fields: ClassVar[dict[str, Role]] = {"mu": "location", "sigma": "positive"}
    width = "sigma"
    spike: int | None = 0

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return (x - fields[0]) * (1 / fields[1])

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        return -0.5 * z * z - 0.5 * math.log(2 * math.pi)

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        return math.sqrt(math.pi / 2) * apply("erfcx", abs(z) * math.sqrt(0.5))

    def cdf(self, x: Any, *fields: Any) -> Any:
        return special.ndtr((x - fields[0]) / fields[1])

    def quantile(self, p: Any, *fields: Any) -> Any:
        return fields[0] + fields[1] * special.ndtri(p)

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return centre, spread

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return axis.locations, axis.spreads

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return scale * fields[0] + offset, scale * fields[1], *fields[2:]


FAMILY = NormalFamily()
