"""The log-logistic family, also called Fisk's."""

import math
from typing import Any

import numpy as np
from scipy import special

from heterocell.engine.distributions.family import ShapeScaleFamily
from heterocell.engine.formulas.expression import Expr, exp, log, select


class LogLogisticFamily(ShapeScaleFamily):
    """F(x) = 1 / (1 + (x / scale)^-shape), for x > 0. The median is `scale`.

    The standard variable is the log odds of F, which is logistically distributed.
    """

    z_mean, z_sd = 0.0, math.pi / math.sqrt(3)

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


def _tail_log_odds(z: Expr) -> Expr:
    """Return -|z|, the log odds of the nearer tail, in a form that has a derivative at 0."""
    return select(z > 0, -z, z)


FAMILY = LogLogisticFamily()
