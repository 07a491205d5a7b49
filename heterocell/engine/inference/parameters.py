"""The parameters of an objective, with their bounds, scales and priors.

A point `x` holds the parameters on the scale of the search: the logarithms of those on the LOG
scale, and the others as they are. Their natural values are those that the user sees.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.priors import Prior, log_density, prior_of
from heterocell.engine.inference.scale import Scale
from heterocell.schemas.mixture import Parameter

# The bounds of a positive parameter that has no others. Their squares are still finite and not 0.
_TINY, _HUGE = 1e-100, 1e100
# Bounds this far apart are searched on the log scale.
_WIDE_RATIO = 50


@dataclass(frozen=True)
class ParameterSpec:
    """One parameter's bounds, in natural values, with its scale and what the request states."""

    lower: float = -math.inf
    upper: float = math.inf
    scale: Scale = Scale.LINEAR
    # A start that will do because the data soon correct it; None if starts must be guessed.
    neutral: float | None = None
    # The bound (0: lower, 1: upper) at which the likelihood collapses into a spike, if any.
    spike: int | None = None
    stated: Parameter | None = None

    def searched(self, value: float) -> float:
        """Return a natural value on the scale of the search."""
        return math.log(value) if self.scale == Scale.LOG else value

    @property
    def prior(self) -> Prior:
        """The stated prior, or else the flat one."""
        return prior_of(self.stated)

    @property
    def is_proper(self) -> bool:
        """Whether the request states a prior, or both bounds of a flat one."""
        given = self.stated
        return bool(given and (given.prior or None not in (given.min, given.max)))

    @property
    def log_prior_mass(self) -> float:
        """The log of what a proper prior is divided by, to integrate to 1 between its bounds."""
        given = self.stated or Parameter()
        if given.min is not None and given.max is not None and not given.prior:
            logged = given.scale == "log"
            return math.log(math.log(given.max / given.min) if logged else given.max - given.min)
        # Bounds that only the data's scale suggests do not count. A weight's are natural.
        is_weight = self.lower == 0
        least = 0.0 if is_weight or self.scale == Scale.LOG else -math.inf
        most = self.upper if is_weight else math.inf
        least = least if given.min is None else max(given.min, least)
        return self.prior.log_mass((least, most if given.max is None else given.max))

    @property
    def least_curvature(self) -> float:
        """The least curvature that one observation is taken to give, which limits steps."""
        return 0.01 if self.scale != Scale.LINEAR else max((self.upper - self.lower) ** -2, 1e-200)


def as_stated(default: ParameterSpec, stated: Parameter) -> ParameterSpec:
    """Return `default` with the bounds, scale and prior that a request states in their place."""
    positive = default.scale == Scale.LOG or stated.scale == "log" or prior_of(stated).logged
    least = None if positive and (stated.min or 0) <= 0 else stated.min
    most = None if positive and (stated.max or 0) <= 0 else stated.max
    lower = default.lower if least is None else least
    upper = default.upper if most is None else most
    if least is None and (lower >= upper or (stated.start is not None and stated.start < lower)):
        lower = -math.inf
    if most is None and (upper <= lower or (stated.start is not None and stated.start > upper)):
        upper = math.inf
    if positive or (stated.scale is None and lower > 0 and upper > _WIDE_RATIO * lower):
        lower, upper = lower if lower > 0 else _TINY, upper if 0 < upper < math.inf else _HUGE
        default = replace(default, scale=Scale.LOG)
    # A bound that the user chose is no sign of a collapse.
    chosen = default.spike is not None and (least, most)[default.spike] is not None
    spike = None if chosen else default.spike
    neutral = None if default.neutral is None else min(max(default.neutral, lower), upper)
    return ParameterSpec(lower, upper, default.scale, neutral, spike, stated)


class Parameters:
    """The free parameters of an objective. `lower` and `upper` are on the scale of the search.

    `block` numbers sets of adjacent parameters whose Hessian has no entries between the sets, and
    is -1 for a parameter that any other may depend on. It makes large problems quick.
    """

    def __init__(
        self, keys: Sequence[Hashable], specs: Sequence[ParameterSpec], block: Ints | None = None
    ) -> None:
        self.keys, self.specs = keys, specs
        self.block = np.full(len(specs), -1) if block is None else block
        # Thousands of parameters may share one spec, so each row is computed once.
        rows = {
            key: (s.searched(s.lower), s.searched(s.upper), s.scale, s.least_curvature, *s.prior)
            for key, s in {id(spec): spec for spec in specs}.items()
        }
        table = np.array([rows[id(spec)] for spec in specs]).reshape(-1, 7)
        self.lower, self.upper, scale, self.least_curvature = table.T[:4].copy()
        self.scale = scale.astype(np.int64)
        self.priors = table[:, 4:].copy()

    def natural(self, x: Floats) -> Floats:
        """Return the natural values of points of shape (..., parameters)."""
        logged = self.scale == Scale.LOG
        return np.where(logged, np.exp(np.where(logged, x, 0)), x)

    def log_prior(self, x: Floats) -> tuple[float, float]:
        """Return the term of the log prior that an objective includes, and the constant one."""
        return log_density(self.priors, self.natural(x))
