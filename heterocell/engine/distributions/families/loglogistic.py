"""The log-logistic family, also called Fisk's."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.family import Bounds, DataRange, Family, Role
from heterocell.engine.formulas.expression import Expr, exp, log, select

_LOGISTIC_SD = math.pi / math.sqrt(3)


class LogLogisticFamily(Family):
    """F(x) = 1 / (1 + (x / scale)^-shape), for x > 0. The median is `scale`.

    The standard variable is the log odds of F, which is logistically distributed.
    """

    fields: ClassVar[dict[str, Role]] = {"shape": "positive", "scale": "positive"}
    positive = True
    centre = "scale"
    width, spike = "shape", 1

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return fields[0] * log(x * (1 / fields[1]))

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        return _tail_log_odds(z) - 2 * log(1 + exp(_tail_log_odds(z)))

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        return 1 + exp(_tail_log_odds(z))

    def cdf(self, x: Any, *fields: Any) -> Any:
        with np.errstate(divide="ignore"):
            return special.expit(fields[0] * np.log(np.maximum(x, 0) / fields[1]))

    def quantile(self, p: Any, *fields: Any) -> Any:
        with np.errstate(over="ignore"):
            return fields[1] * np.exp(special.logit(p) / fields[0])

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return _LOGISTIC_SD / spread, np.exp(centre)

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return (_LOGISTIC_SD / axis.spreads[1], _LOGISTIC_SD / axis.finest), axis.scales

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0], fields[1] * scale


def _tail_log_odds(z: Expr) -> Expr:
    """Return -|z|, the log odds of the nearer tail, in a form that has a derivative at 0."""
    return select(z > 0, -z, z)


FAMILY = LogLogisticFamily()
