"""The priors of parameters: their densities, derivatives, quantiles and masses."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.distributions.stated import from_prior
from heterocell.schemas.mixture import Parameter


class Prior(NamedTuple):
    """A normal distribution of a value or, if `logged`, of its logarithm. The default is flat.

    The functions below take a table of priors, of shape (parameters, 3), with one in each row.
    """

    mean: float = 0.0
    precision: float = 0.0
    logged: bool = False

    def value_at(self, scores: Floats) -> Floats:
        """Return the quantiles that lie at these standard normal scores."""
        values = self.mean + scores / math.sqrt(self.precision)
        return np.exp(values) if self.logged else values

    def linearised(self) -> tuple[float, float]:
        """Return the median, and the standard deviation by the delta method around it."""
        median = math.exp(self.mean) if self.logged else self.mean
        return median, (median if self.logged else 1) / math.sqrt(self.precision)

    def log_mass(self, bounds: tuple[float, float]) -> float:
        """Return the log of the probability between two bounds."""
        with np.errstate(divide="ignore"):
            ends = np.log(bounds) if self.logged else np.array(bounds)
        low, high = (ends - self.mean) * math.sqrt(self.precision)
        # The lower tail keeps its precision, so an interval in the upper one is mirrored.
        below, up_to = special.log_ndtr((-high, -low) if low > 0 else (low, high))
        return float(up_to + np.log1p(-np.exp(below - up_to)))


def prior_of(stated: Parameter | None) -> Prior:
    """Return the prior that a request states for a parameter, or else the flat one."""
    if stated is None or stated.prior is None:
        return Prior()
    family, (mean, sd) = from_prior(stated.prior)
    return Prior(mean, sd**-2, family.positive)


def _deviations(priors: Floats, values: Floats) -> Floats:
    mean, _, logged = priors.T
    return np.asarray(np.where(logged, np.log(np.where(logged, values, 1)), values) - mean)


def log_density(priors: Floats, values: Floats) -> tuple[float, float]:
    """Return the joint log density at `values` in two terms: the varying one, and the constant."""
    stated = priors[:, 1] > 0
    mean, precision, logged = priors[stated].T
    deviations = _deviations(priors[stated], values[stated])
    varying = -0.5 * precision * deviations**2 - logged * deviations
    constant = 0.5 * np.log(precision / (2 * np.pi)) - logged * mean
    return float(varying.sum()), float(constant.sum())


def log_density_derivatives(priors: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return the first and the second derivative of each prior's log density at its value."""
    _, precision, logged = priors.T
    unit = np.where(logged, values, 1)
    first = -(precision * _deviations(priors, values) + logged) / unit
    return first, -precision / unit**2 - logged * first / unit
