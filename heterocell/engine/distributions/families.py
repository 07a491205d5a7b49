"""The distributions that a component can have."""

import math
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas.expression import ZERO, Expr, apply, exp, log, minimum, select

Role = Literal["location", "positive", "plain"]
Bounds = tuple[float, float]
_REACH = 20.0
_GUMBEL_SD = math.pi / math.sqrt(6)


class DataRange(NamedTuple):
    """Where the data lie, and the narrowest spread that they can show."""

    low: float
    high: float
    finest: float

    @property
    def locations(self) -> Bounds:
        return self.low - self.spreads[1], self.high + self.spreads[1]

    @property
    def spreads(self) -> Bounds:
        return self.finest, _REACH * (self.high - self.low)


class Family:
    """A value maps to a standard variable z, whose law depends on the field `shape` alone."""

    fields: ClassVar[dict[str, Role]] = {}
    # Its values lie above 0, and its axis is their logarithm.
    positive = False
    shape: str | None = None
    # The field that moves it along its axis.
    centre = "mu"
    # The field that sets the width, and at which of its bounds (0: lower) that is a spike.
    width: str | None = None
    spike: int | None = None

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        raise NotImplementedError

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        raise NotImplementedError

    def log_slope(self, slope: Expr, x: Expr, *fields: Expr) -> Expr:
        """The log of dz/dx, which some families can give more cheaply."""
        return log(slope)

    def in_upper_tail(self, z: Expr, shape: Expr) -> Expr:
        return z > 0

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        """The nearer tail's probability over the density."""
        raise NotImplementedError

    def fraction_terms(self, z: Expr, shape: Expr, m: Expr) -> tuple[Expr, Expr]:
        """With a shape: d[2m+1] and d[2m+2] of `fraction`, which is 1/(1 + d1/(1 + d2/...))."""
        raise NotImplementedError

    def cdf(self, x: Any, *fields: Any) -> Any:
        raise NotImplementedError

    def quantile(self, p: Any, *fields: Any) -> Any:
        raise NotImplementedError

    def draw(self, count: int, random: np.random.Generator, *fields: Any) -> Any:
        return self.quantile(random.random(count), *fields)

    def resembling(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        """Fields that give about this mean and standard deviation on the family's axis."""
        return ()

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return ()

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        """The fields of scale * value + offset. A positive family takes no offset."""
        return ()


class Normal(Family):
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

    def resembling(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return centre, spread

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return axis.locations, axis.spreads

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return scale * fields[0] + offset, scale * fields[1], *fields[2:]


class LogNormal(Normal):
    positive = True

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return super().standard(log(x), *fields)

    def log_slope(self, slope: Expr, x: Expr, *fields: Expr) -> Expr:
        return -log(fields[1]) - log(x)

    def cdf(self, x: Any, *fields: Any) -> Any:
        with np.errstate(divide="ignore"):
            return super().cdf(np.log(np.maximum(x, 0)), *fields)

    def quantile(self, p: Any, *fields: Any) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(super().quantile(p, *fields))

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0] + log(scale), fields[1]


class JohnsonSU(Normal):
    fields: ClassVar[dict[str, Role]] = {
        "gamma": "plain",
        "delta": "positive",
        "xi": "location",
        "lambda": "positive",
    }
    centre = "xi"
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

    def resembling(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return 0.0, 1.5, centre, 1.2 * spread

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return (-100, 100), (0.05, 100), axis.locations, axis.spreads

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return *fields[:2], *super().rescaled(scale, offset, *fields[2:])


class StudentT(Normal):
    fields: ClassVar[dict[str, Role]] = {"mu": "location", "sigma": "positive", "df": "positive"}
    shape = "df"

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        half = 0.5 * shape
        height = _log_gamma(half + 0.5) - _log_gamma(half) - 0.5 * log(math.pi * shape)
        return height - (half + 0.5) * log(1 + z * z / shape)

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        central = 0.5 * exp(-self.log_density(z, shape)) - abs(z) * fraction
        return select(self._is_far(z, shape), abs(z) * fraction / shape, central)

    def fraction_terms(self, z: Expr, shape: Expr, m: Expr) -> tuple[Expr, Expr]:
        """Of the incomplete beta function, from the side where it converges."""
        far = self._is_far(z, shape)
        a, b = select(far, 0.5 * shape, 0.5), select(far, 0.5, 0.5 * shape)
        x = select(far, shape, z * z) / (shape + z * z)
        odd, even = _gamma_terms(x, a, m)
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

    def resembling(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return centre, 0.8 * spread, 6.0

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return axis.locations, axis.spreads, (0.3, 1000)


class Gamma(Family):
    fields: ClassVar[dict[str, Role]] = {"shape": "positive", "rate": "positive"}
    positive, shape, centre = True, "shape", "rate"
    width, spike = "shape", 1
    # The continued fraction takes about the square root of the shape in terms.
    _LARGEST_SHAPE = 1e7

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return fields[1] * x

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        return (shape - 1) * log(z) - z - _log_gamma(shape)

    def in_upper_tail(self, z: Expr, shape: Expr) -> Expr:
        return z > shape + 1

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        return select(self.in_upper_tail(z, shape), 1, z / shape) * fraction

    def fraction_terms(self, z: Expr, shape: Expr, m: Expr) -> tuple[Expr, Expr]:
        upper, (odd, even) = self.in_upper_tail(z, shape), _gamma_terms(z, shape, m)
        return select(upper, (m + 1 - shape) / z, odd), select(upper, (m + 1) / z, even)

    def cdf(self, x: Any, *fields: Any) -> Any:
        return special.gammainc(fields[0], fields[1] * np.maximum(x, 0))

    def quantile(self, p: Any, *fields: Any) -> Any:
        return special.gammaincinv(fields[0], p) / fields[1]

    def draw(self, count: int, random: np.random.Generator, *fields: Any) -> Any:
        return random.standard_gamma(fields[0], count) / fields[1]

    def resembling(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        shape = (1 + np.sqrt(1 + 4 * spread**2)) / (2 * spread**2)
        return shape, np.exp(special.digamma(shape) - centre)

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        largest = min(max(axis.finest**-2, 100), self._LARGEST_SHAPE)
        low, high = _positive_bounds(axis)
        return (1e-3, largest), (1e-3 / high, largest / low)

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0], fields[1] / scale


class Weibull(Family):
    """Its standard variable is the logarithm of the cumulative hazard."""

    fields: ClassVar[dict[str, Role]] = {"shape": "positive", "scale": "positive"}
    positive, centre = True, "scale"
    width, spike = "shape", 1

    def standard(self, x: Expr, *fields: Expr) -> Expr:
        return fields[0] * log(x * (1 / fields[1]))

    def log_density(self, z: Expr, shape: Expr) -> Expr:
        return z - self._hazard(z)

    def mills_ratio(self, z: Expr, shape: Expr, fraction: Expr) -> Expr:
        hazard, series = self._hazard(z), ZERO
        for k in range(18, 0, -1):  # expm1(hazard) / hazard
            series = series * hazard + 1 / math.factorial(k)
        return select(z > 0, 1 / hazard, series)

    @staticmethod
    def _hazard(z: Expr) -> Expr:
        """Capped, so that its square is a number."""
        return exp(minimum(z, 200))

    def cdf(self, x: Any, *fields: Any) -> Any:
        with np.errstate(over="ignore"):
            return -np.expm1(-((np.maximum(x, 0) / fields[1]) ** fields[0]))

    def quantile(self, p: Any, *fields: Any) -> Any:
        with np.errstate(divide="ignore", over="ignore"):
            return fields[1] * (-np.log1p(-p)) ** (1 / fields[0])

    def resembling(self, centre: Floats, spread: Floats) -> tuple[Any, ...]:
        return _GUMBEL_SD / spread, np.exp(centre + np.euler_gamma * spread / _GUMBEL_SD)

    def bounds(self, axis: DataRange) -> tuple[Bounds, ...]:
        return (_GUMBEL_SD / axis.spreads[1], _GUMBEL_SD / axis.finest), _positive_bounds(axis)

    def rescaled(self, scale: Expr, offset: Expr, *fields: Expr) -> tuple[Expr, ...]:
        return fields[0], fields[1] * scale


class Never(Family):
    """Cells that never have the event."""

    def cdf(self, x: Any, *fields: Any) -> Any:
        return np.isposinf(x).astype(float)

    def quantile(self, p: Any, *fields: Any) -> Any:
        return np.full(np.shape(p), math.inf)


NEVER = Never()
FAMILIES: dict[str, Family] = {
    "normal": Normal(),
    "lognormal": LogNormal(),
    "gamma": Gamma(),
    "johnsonsu": JohnsonSU(),
    "weibull": Weibull(),
    "student_t": StudentT(),
    "never": NEVER,
}


def _positive_bounds(axis: DataRange) -> Bounds:
    reach = min(axis.spreads[1], 50)
    return math.exp(axis.low - reach), math.exp(axis.high + reach)


def _gamma_terms(x: Expr, a: Expr, m: Expr) -> tuple[Expr, Expr]:
    step = x / (a + 2 * m + 1)
    return -(a + m) * step / (a + 2 * m), (m + 1) * step / (a + 2 * m + 2)


def _log_gamma(x: Expr) -> Expr:
    """Stirling's series, from far enough up for full precision."""
    shifted, rising, series = x + 10, x, ZERO
    for k in range(1, 10):
        rising = rising * (x + k)
    inverse = 1 / shifted
    for coefficient in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * inverse * inverse + coefficient
    stirling = (shifted - 0.5) * log(shifted) - shifted + 0.5 * math.log(2 * math.pi)
    return stirling + series * inverse - log(rising)
