"""An objective at its optimum: what profiles, posteriors and comparisons start from."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats
from heterocell.engine.inference.multistart import local_optima
from heterocell.engine.inference.objective import Objective
from heterocell.engine.inference.optimum import Optimum
from heterocell.engine.inference.uncertainty import Uncertainty

# The most that an approximation may be off in log-likelihood.
_TOLERANCE = 2e-3
_OTHER_STARTS = 16


class ObjectiveFit:
    """An objective and the point `x` of its maximum. A model overrides what it knows better."""

    def __init__(self, objective: Objective, x: Floats) -> None:
        self._objective, self.x = objective, x

    @cached_property
    def objective(self) -> Objective:
        """What was maximised. A subclass may put off building it until it is needed."""
        return self._objective

    @cached_property
    def optimum(self) -> Optimum:
        """The point with its value and its collapsed parameters."""
        _, values, collapsed = self.objective.assess(self.x)
        return Optimum(self.x, float(values[0, 0]), np.flatnonzero(collapsed[0]))

    @cached_property
    def labels(self) -> list[str]:
        """The names of the parameters in results."""
        return list(map(str, self.objective.parameters.keys))

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The standard errors and intervals."""
        return Uncertainty(self.objective, self.x)

    def approximations(self) -> list[Objective]:
        """Return objectives with the same value at `x`, from the cheapest to the fit's own."""
        return [self.objective]

    def holds_at(self, approximation: Objective, x: Floats) -> bool:
        """Return whether an approximation agrees with the objective at all of the points x."""
        return self.first_holding([approximation, self.objective], x) == 0

    def first_holding(self, approximations: Sequence[Objective], x: Floats) -> int:
        """Return the place of the first that holds at the points x. The last is the fit's own."""
        if approximations[0] is self.objective:
            return 0
        exact = self.objective.values(x)
        for place, each in enumerate(approximations[:-1]):
            if np.allclose(each.values(x), exact, rtol=0, atol=_TOLERANCE):
                return place
        return len(approximations) - 1

    def other_optima(self, seed: int) -> list[Optimum]:
        """Return where some new starts end, best first, to look for other modes."""
        return local_optima(self.objective, _OTHER_STARTS, seed)

    def without_priors(self) -> list[str]:
        """Return the names of the parameters that have no proper prior."""
        pairs = zip(self.labels, self.objective.parameters.specs, strict=True)
        return [label for label, spec in pairs if not spec.is_proper]

    def parameter_widening(self) -> Floats:
        """Return by what factor clusters widen each parameter's interval; NaN if one decides it."""
        identity = sparse.eye_array(len(self.x), format="csr")
        found = self.uncertainty.widening(lambda x: (x, identity))
        # A parameter at a bound has no spread to measure, so it is given the largest of the others.
        largest = np.fmax.reduce(found, initial=1)
        return np.where(self.uncertainty.at_bound & ~np.isnan(found), largest, found)

    def named_widening(self) -> dict[str, float]:
        """Return those factors by the names in results, or none if there are no clusters."""
        if self.uncertainty.clusters is None:
            return {}
        return dict(zip(self.labels, self.parameter_widening().tolist(), strict=True))
