"""Turns a distribution that a request states, such as a prior, into a family and its fields."""

import math

from heterocell.engine.distributions.families import FAMILIES
from heterocell.engine.distributions.family import Family
from heterocell.schemas.mixture import NormalPrior, Prior


def log_variance(cv: float) -> float:
    """Return the variance of the logarithm of a log-normal with this coefficient of variation."""
    return math.log1p(cv**2)


def from_prior(prior: Prior) -> tuple[Family, tuple[float, ...]]:
    """Return the prior's family, and the values of the family's fields in their order."""
    if isinstance(prior, NormalPrior):
        return FAMILIES["normal"], (prior.mean, prior.sd)
    return FAMILIES["lognormal"], (math.log(prior.median), math.sqrt(log_variance(prior.cv)))
