"""What a family of distributions must define. The families themselves are in `families/`."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas.expression import Expr, log

Role = Literal["location", "positive", "plain"]
Bounds = tuple[float, float]
# The widest spread that is searched, in ranges of the data: wide enough for heavy censoring.
_REACH = 20.0


class DataRange(NamedTuple):
    """The range of the data on a family's axis, and the narrowest spread that they can show."""

    low: float
    high: float
    finest: float

    @property
    def locations(self) -> Bounds:
        """Return the bounds within which a location is searched."""
        return self.low - self.spreads[1], self.high + self.spreads[1]

    @property
    def spreads(self) -> Bounds:
        """Return the bounds within which a spread is searched."""
        return self.finest, _REACH * (self.high - self.low)

    @property
    def scales(self) -> Bounds:
        """Return the bounds of a positive family's scale, when the range is of logarithms."""
        reach = min(self.spreads[1], 50)
        return math.exp(self.low - reach), math.exp(self.high + reach)


class Family:
    """A family maps a value to a standard variable z, whose law depends on one field at most.

    Methods on `Expr` build the formulas that `kernels` differentiates and compiles. The others
    work on arrays. All take the fields in the order of `fields`.

    Attributes:
        fields: The name and the role of each field.
        positive: Whether all values lie above 0. The family's axis is then their logarithm.
        shape: The field that the law of z depends on, if any.
        centre: The field that moves the distribution along its axis.
        width: The field that sets its width.
        spike: The bound of `width` (0: lower, 1: upper) at which it collapses to a point, if any.
        has_fitted_tail: Whether a field sets the weight of the tails, apart from the width.
    """

    fields: ClassVar[dict[str, Role]] = {}
    positive = False
    shape: str | None = None
    centre = "mu"
    width: str | None = None
    spike: int | None = None
    has_fitted_tail = False

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        """Return the standard variable z of the value x. It must rise with x."""
        raise NotImplementedError

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        """Return the log density of the standard variable."""
        raise NotImplementedError

    def log_jacobian(self, derivative: Expr, x: Expr, *fields: Expr) -> Expr:
        """Return the log Jacobian, log(dz/dx). A family may know a cheaper form than this."""
        return log(derivative)

    def in_upper_tail(self, z: Expr, shape: Expr) -> Expr:
        """Return whether the upper tail is the nearer one at z, and so the one computed."""
        return z > 0

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        """Return the nearer tail's probability over the density, both of the standard variable.

        `fraction` is the value of the continued fraction, if the family has a `shape`.
        """
        raise NotImplementedError

    def fraction_terms(self, z: Expr, shape: Expr, m: Expr) -> tuple[Expr, Expr]:
        """Return d[2m+1] and d[2m+2] of the continued fraction 1/(1 + d1/(1 + d2/...)).

        Only a family with a `shape` needs them.
        """
        raise NotImplementedError

    def cdf(self, x: Any, *fields: Any) -> Any:
        """Return the probability at or below x. All arguments broadcast."""
        raise NotImplementedError

    def quantile(self, p: Any, *fields: Any) -> Any:
        """Return the value at which the CDF is p. All arguments broadcast."""
        raise NotImplementedError

    def draw(self, count: int, random: np.random.Generator, *fields: Any) -> Any:
        """Return `count` random values."""
        return self.quantile(random.random(count), *fields)

    def from_normal_scores(self, scores: Floats, *fields: float) -> Floats:
        """Return the values that have the same CDF as these standard normal scores."""
        return np.asarray(self.quantile(special.ndtr(scores), *fields))

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        """Return fields that give about this mean and standard deviation on the family's axis."""
        return ()

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        """Return the bounds within which each field is searched."""
        return ()

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        """Return the fields of scale * value + offset. A positive family takes no offset."""
        return ()


class ShapeScaleFamily(Family):
    """A positive family whose standard variable is z = shape * log(x / scale).

    Attributes:
        z_mean: The mean of z.
        z_sd: The standard deviation of z.
    """

    fields: ClassVar[dict[str, Role]] = {"shape": "positive", "scale": "positive"}
    positive = True
    centre = "scale"
    width, spike = "shape", 1
    z_mean: float
    z_sd: float

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return fields[0] * log(x * (1 / fields[1]))

    def from_moments(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return self.z_sd / spread, np.exp(centre - self.z_mean * spread / self.z_sd)

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return (self.z_sd / axis.spreads[1], self.z_sd / axis.finest), axis.scales

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0], fields[1] * scale
