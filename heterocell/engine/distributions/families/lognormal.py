"""The log-normal family."""

from typing import Any

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.families.normal import NormalFamily
from heterocell.engine.formulas.expression import Expr, log


class LogNormalFamily(NormalFamily):
    """F(x) = Phi((log x - mu) / sigma) for x > 0, where Phi is the standard normal CDF."""

    positive = True

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return super().standard(log(x), *fields)

    def log_jacobian(self, derivative: Expr, x: Expr, *fields: Expr) -> Expr:
        return -log(fields[1]) - log(x)

    def cdf(self, x: Any, *fields: Any) -> Any:
        with np.errstate(divide="ignore"):
            return super().cdf(np.log(np.maximum(x, 0)), *fields)

    def quantile(self, p: Any, *fields: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(super().quantile(p, *fields))

    def from_normal_scores(self, scores: Floats, *fields: float) -> Floats:
        return np.exp(fields[0] + fields[1] * scores)

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0] + log(scale), fields[1]


FAMILY = LogNormalFamily()
