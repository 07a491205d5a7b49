"""The interface between a model and every method of inference."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.optimum import Points
from heterocell.engine.inference.parameters import Parameters
from heterocell.engine.inference.priors import log_density_derivatives
from heterocell.engine.inference.scale import Scale

# The gain in log-likelihood at which a maximisation stops: while searching, and for the result.
ROUGH, FINE = 1e-4, 1e-10
# About the cube root of the machine's precision, which is best for a central difference.
_DIFFERENCE_STEP = 6e-6
# Each run of the optimiser takes up to 100 steps.
_MOST_RUNS = 20


class Derivatives(NamedTuple):
    """The derivatives of an objective at a point, on the scale of the search."""

    gradient: Floats
    # The negative Hessian.
    curvature: sparse.csr_array
    # By parameter: about the curvature that one observation gives. Far less counts as flat.
    unit_curvature: Floats


class Objective(ABC):
    """A log-likelihood plus the varying term of the log prior, as a function of a point `x`.

    A subclass gives `value_and_gradient`, and overrides whatever else it can do better. Its value
    is -inf where the model has none. Long work stops once `cancelled[0]` is set.
    """

    def __init__(self, parameters: Parameters, cancelled: Ints | None = None) -> None:
        self.parameters = parameters
        self.lower, self.upper = parameters.lower, parameters.upper
        self.cancelled = np.zeros(1, dtype=np.int64) if cancelled is None else cancelled

    @abstractmethod
    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        """Return the value and the gradient at one point."""

    def values(self, x: Floats) -> Floats:
        """Return the values at points of shape (points, parameters), or at one point."""
        points = np.atleast_2d(x).clip(self.lower, self.upper)
        return np.array([self.value_and_gradient(point)[0] for point in points])

    def derivatives(self, x: Floats) -> Derivatives:
        """Return the derivatives at one point, the Hessian by differences of the gradient."""
        steps = np.diag(_DIFFERENCE_STEP * np.maximum(np.abs(x), 1e-2))
        ends = np.clip([x - steps, x + steps], self.parameters.lower, self.parameters.upper)
        below, above = np.array([[self.value_and_gradient(p)[1] for p in side] for side in ends])
        rows = (below - above) / (ends[1] - ends[0]).diagonal()[:, None]
        curvature = sparse.csr_array((rows + rows.T) / 2)
        gradient = self.value_and_gradient(x)[1]
        return Derivatives(gradient, curvature, self.parameters.least_curvature)

    def assess(self, x: Floats) -> Points:
        """Return the points as they are, with their values and their collapsed parameters."""
        x = np.atleast_2d(x)
        return Points(x, self.values(x)[:, None], np.zeros(x.shape, dtype=bool))

    def maximise(self, x: Floats, tolerance: float = ROUGH, *, near: bool = False) -> Points:
        """Return the local maximum from each start, of shape (starts, parameters).

        `near` says that the starts are close to their optima, which a subclass may make use of.
        """
        starts = np.atleast_2d(x).clip(self.lower, self.upper)
        return self.assess(np.array([self._maximised(start, tolerance) for start in starts]))

    def _maximised(self, x: Floats, tolerance: float) -> Floats:
        """Return the maximum from one start, by running SciPy's SLSQP until it gains no more.

        It stops early if parameters differ in size, so each run measures them by the curvature.
        """
        # Imported here, since it is slow to load and a compiled objective never needs it.
        from scipy.optimize import Bounds, minimize

        def loss(step: Floats, start: Floats, units: Floats) -> tuple[float, Floats]:
            value, gradient = self.value_and_gradient(start + units * step)
            return -value, -gradient * units

        value = self.values(x)[0]
        for _ in range(_MOST_RUNS):
            if value == -np.inf or self.cancelled[0]:
                break
            curvature = np.abs(self.derivatives(x).curvature.diagonal())
            units = np.where((curvature > 0) & (curvature < np.inf), curvature, 1) ** -0.5
            bounds = Bounds((self.lower - x) / units, (self.upper - x) / units)
            found = minimize(loss, 0 * x, (x, units), "SLSQP", True, bounds=bounds, tol=tolerance)
            if not -found.fun > value:
                break
            # A parameter that ends at a bound must lie on it exactly, to be reported so.
            at_bounds = [found.x < bounds.lb + 1e-8, found.x > bounds.ub - 1e-8]
            x = np.select(at_bounds, [self.lower, self.upper], x + units * found.x)
            before, value = value, -found.fun
            if value < before + tolerance:
                break
        return x

    def holding(self, held: Bools, x: Floats) -> Self:
        """Return a copy in which the `held` parameters stay as they are in x."""
        twin = copy(self)
        twin.lower, twin.upper = np.where(held, x, self.lower), np.where(held, x, self.upper)
        return twin

    def tied_to(self, collapsed: Ints) -> Bools:
        """Return which parameters must be held to keep the given ones from collapsing."""
        return np.isin(np.arange(len(self.lower)), collapsed)


class FunctionObjective(Objective):
    """The objective of a function of the natural values. It applies the scales and the priors.

    `log_likelihood` returns a value and a gradient, and `hessian` a square matrix.
    """

    def __init__(
        self,
        parameters: Parameters,
        log_likelihood: Callable[[Floats], tuple[float, Floats]],
        hessian: Callable[[Floats], Floats] | None = None,
        cancelled: Ints | None = None,
    ) -> None:
        super().__init__(parameters, cancelled)
        self._log_likelihood, self._hessian = log_likelihood, hessian
        self._logged = parameters.scale == Scale.LOG

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        values = self.parameters.natural(x)
        with np.errstate(all="ignore"):
            value, gradient = self._log_likelihood(values)
            value += self.parameters.log_prior(x)[0]
            gradient = gradient + log_density_derivatives(self.parameters.priors, values)[0]
            gradient *= np.where(self._logged, values, 1)
        return value if np.isfinite(value) else -np.inf, gradient

    def derivatives(self, x: Floats) -> Derivatives:
        if self._hessian is None:
            return super().derivatives(x)
        values, gradient = self.parameters.natural(x), self.value_and_gradient(x)[1]
        of_priors = np.diag(log_density_derivatives(self.parameters.priors, values)[1])
        chain = np.where(self._logged, values, 1)
        hessian = (self._hessian(values) + of_priors) * np.outer(chain, chain)
        curvature = sparse.csr_array(-hessian - np.diag(self._logged * gradient))
        return Derivatives(gradient, curvature, self.parameters.least_curvature)


class QuadraticObjective(Objective):
    """The quadratic with its maximum of 0 at `x`. It stands for a fit whose curvature is known."""

    def __init__(self, parameters: Parameters, x: Floats, curvature: Floats) -> None:
        super().__init__(parameters)
        self._x, self._curvature = x, curvature

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        gradient = self._curvature @ (self._x - x)
        return float(gradient @ (x - self._x) / 2), gradient

    def derivatives(self, x: Floats) -> Derivatives:
        gradient, curvature = self.value_and_gradient(x)[1], sparse.csr_array(self._curvature)
        return Derivatives(gradient, curvature, self.parameters.least_curvature)


class CorrectedObjective(Objective):
    """A cheap objective plus the quadratic that makes it agree with an exact one around x.

    The two then have the same value, gradient and Hessian there, given as `value` and `exact`.
    """

    def __init__(self, cheap: Objective, x: Floats, value: float, exact: Derivatives) -> None:
        super().__init__(cheap.parameters, cheap.cancelled)
        self._cheap, self._x = cheap, x
        own = cheap.derivatives(x)
        self._offset = value - float(cheap.values(x)[0])
        self._slope = exact.gradient - own.gradient
        self._curvature = (exact.curvature - own.curvature).toarray()

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        gradient = self._cheap.value_and_gradient(x)[1] + self._slope
        return float(self.values(x)[0]), gradient - self._curvature @ (x - self._x)

    def values(self, x: Floats) -> Floats:
        moves = np.atleast_2d(x).clip(self.lower, self.upper) - self._x
        added = np.sum(moves * (self._slope - moves @ self._curvature / 2), axis=1)
        return np.asarray(self._cheap.values(x) + self._offset + added)
