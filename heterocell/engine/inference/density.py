"""The posterior density of a fit, on coordinates `u` that have no bounds."""

import numpy as np
from scipy import special

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.inference.fit import ObjectiveFit
from heterocell.engine.inference.objective import Objective
from heterocell.engine.inference.scale import Scale
from heterocell.engine.inference.widening import Widening
from heterocell.schemas.problems import InvalidInputError

MAX_SAMPLED = 200


def check_size(parameters: int) -> None:
    """Refuse a fit with no parameters, or with too many to sample."""
    if not 0 < parameters <= MAX_SAMPLED:
        raise InvalidInputError(
            f"fit: it has {parameters:,} free parameters, and sampling takes 1 to {MAX_SAMPLED}."
        )


class PosteriorDensity:
    """The log posterior, up to `log_constant`. A subclass can restrict it, and add to its prior.

    With `widen`, it allows for the fit's clusters, and its integral is no longer the evidence.
    """

    def __init__(self, fit: ObjectiveFit, widen: bool = True) -> None:
        check_size(len(fit.x))
        self.fit = fit
        self.widening = Widening(fit, widen)
        factors = fit.named_widening() if widen else {}
        # What one cluster alone decides has no posterior beyond that cluster.
        self.unreplicated = [name for name, factor in factors.items() if np.isnan(factor)]
        self._parameters = parameters = fit.objective.parameters
        self._lower, self._upper = parameters.lower, parameters.upper
        self._closed = low, high = np.isfinite(self._lower), np.isfinite(self._upper)
        self._between, self._one_sided = np.flatnonzero(low & high), np.flatnonzero(low ^ high)
        self._widths = (self._upper - self._lower)[self._between]
        self._ends = np.where(low, self._lower, self._upper)[self._one_sided]
        self._signs = np.where(low, 1, -1)[self._one_sided]
        # Searched on the log scale, but with a prior on the value itself.
        stated = [spec.stated for spec in parameters.specs]
        on_value = np.array([bool(s and (s.prior or s.scale != "log")) for s in stated])
        self._needs_jacobian = (parameters.scale == Scale.LOG) & on_value

    def point(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the points x at coordinates u, and the log of the Jacobian determinant."""
        both, one = self._between, self._one_sided
        x, inner, outer = u.copy(), u[..., both], u[..., one]
        with np.errstate(all="ignore"):
            x[..., both] = self._lower[both] + self._widths * special.expit(inner)
            x[..., one] = self._ends + self._signs * np.exp(outer)
            log_slopes = np.log(self._widths) + 2 * special.log_expit(inner) - inner
        return x, log_slopes.sum(axis=-1) + outer.sum(axis=-1)

    def coordinates(self, x: Floats) -> Floats:
        """Return the coordinates u of points x, moved a little inside their bounds."""
        (low, high), lower, upper = self._closed, self._lower, self._upper
        with np.errstate(all="ignore"):
            between = special.logit(np.clip((x - lower) / (upper - lower), 1e-4, 1 - 1e-4))
            outer = np.log(np.maximum(np.where(low, x - lower, upper - x), 1e-10))
        return np.asarray(np.select([low & high, low | high], [between, outer], x))

    def __call__(self, u: Floats, objective: Objective) -> Floats:
        """Return the log density at u, of shape (points, parameters), on one approximation."""
        x, values = self.point(u)
        possible = np.asarray(np.isfinite(x).all(axis=1))
        if possible.any():
            possible[possible] = self.allows(x[possible])
        values[~possible] = -np.inf
        values[possible] += self.widening.values(objective, x[possible])
        values[possible] += self._log_prior(x[possible])
        return values

    def approximations(self) -> list[Objective]:
        """Return objectives whose `values` may stand for the fit's, from the cheapest to that."""
        return self.fit.approximations()

    def allows(self, x: Floats) -> Bools:
        """Return which of the points x lie in the region that is sampled."""
        return np.ones(len(x), dtype=bool)

    def _log_prior(self, x: Floats) -> Floats:
        """Return the terms of the log prior density in x that the objective lacks."""
        return np.asarray(x[:, self._needs_jacobian].sum(axis=1))

    def log_constant(self) -> float:
        """Return what makes the integral of the density the evidence, if all priors are proper."""
        masses = sum(spec.log_prior_mass for spec in self._parameters.specs)
        return self._parameters.log_prior(self.fit.x)[1] - masses

    def quantities(self, x: Floats) -> dict[str, Floats]:
        """Return what is reported of the points x, by name."""
        return dict(zip(self.fit.labels, self._parameters.natural(x).T, strict=True))
