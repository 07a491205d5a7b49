"""Profile likelihoods of a mixture, whose free weights are no parameters of the search."""

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.inference import objective as interface
from heterocell.engine.inference.objective import FINE
from heterocell.engine.inference.profile import ProfileLikelihood, Profiler
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.objective import MixtureObjective

# A weight of 1.5e-8, which is less than one cell of the largest samples.
_LARGEST_LOGIT = 18.0
# How much more curved than the likelihood the penalty is that holds a weight in place.
_STIFFNESS = 1e4


class MixtureProfiles(ProfileLikelihood):
    """The profiles of a mixture's parameters and free weights."""

    _fit: MixtureFit

    def _profiler(self, name: str, objective: interface.Objective) -> Profiler:
        if name not in self._fit.free_weights:
            return super()._profiler(name, objective)
        assert isinstance(objective, MixtureObjective)
        return _WeightProfiler(self._fit, objective, *self._fit.free_weights[name])


class _WeightProfiler(Profiler):
    """Walks along the logit of a free weight, which a quadratic penalty holds in place.

    Wherever the penalty lets it settle, the others are at their best: a point of the profile.
    """

    _objective: MixtureObjective

    def __init__(
        self, fit: MixtureFit, objective: MixtureObjective, condition: int, component: int
    ) -> None:
        self.fit, self._objective = fit, objective
        self.bounds = -_LARGEST_LOGIT, _LARGEST_LOGIT
        self._place = int(np.searchsorted(objective.condition, condition))
        self._field = fit.model.offsets[component]
        self.start = self._logit(fit.x)
        cells = fit.model.cells[fit.model.groups.condition == condition].sum()
        weight = special.expit(self.start)
        self.step = min((cells * weight * (1 - weight)) ** -0.5, 3)
        self._strength = _STIFFNESS * cells

    def _logit(self, x: Floats) -> float:
        group = self._objective.terms.groups[[self._place]]
        weight = self._objective.model.fields(x, group)[0, self._field]
        return float(np.clip(special.logit(weight), *self.bounds))

    def natural(self, place: float) -> float:
        return float(special.expit(place))

    def maximise(self, place: float, x: Floats) -> tuple[float, float, Floats]:
        objective = self._objective
        targets = np.zeros((1, len(objective.terms.groups), objective.model.offsets[-1], 2))
        targets[0, self._place, self._field] = self.natural(place), self._strength
        x = objective.maximise(x, FINE, targets=targets).x[0]
        return self._logit(x), float(objective.values(x)[0]), x
