"""Backward selection in a fit of several columns: one component at a time leaves one condition."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Bools
from heterocell.engine.inference.objective import FINE, ROUGH
from heterocell.engine.mixtures.analyses.renaming import Positions, Renaming, present_in
from heterocell.engine.mixtures.analyses.selection import BackwardSelection, Step
from heterocell.engine.multivariate.analyses.comparison import MultivariatePair
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.study import fit_from
from heterocell.engine.multivariate.modelling.model import MultivariateModel
from heterocell.engine.multivariate.modelling.sample import MultivariateSample
from heterocell.engine.multivariate.modelling.specification import MultivariateSpecification
from heterocell.schemas.mixture import Component


class MultivariateBackward(BackwardSelection[MultivariateFit]):
    """The backward selection in a mixture of several columns."""

    def __init__(self, fit: MultivariateFit, seed: int) -> None:
        super().__init__(fit, seed)
        # The name of each of the model's components.
        self._names = [fit.names[place] for place in np.argsort(fit.order)]

    def _step(self, fit: MultivariateFit) -> Step:
        collapsed = len(fit.optimum.collapsed)
        return Step(fit.model.present.tolist(), fit.x.tolist(), collapsed, dict(fit.score))

    def _fit_of(self, step: Step) -> MultivariateFit:
        model = self._fit.model.with_structure(np.array(step.present))
        return self._fit.like(model, np.array(step.x, dtype=float))

    def _refitted(
        self, current: MultivariateFit, present: Bools, condition: int, component: int
    ) -> MultivariateFit:
        model = current.model.with_structure(present)
        start = model.point_from(current.x, current.model, current.objective.counts(current.x))
        return fit_from(model, [start], ROUGH, current.cancelled, current.order)

    def _pair(self, smaller: MultivariateFit, larger: MultivariateFit) -> MultivariatePair:
        return MultivariatePair(smaller, larger)

    def _positions(self, fit: MultivariateFit) -> Positions:
        fields, places = fit.model.fields(fit.x), fit.model.places
        return Positions(
            fit.model.present, fields[..., places.mu], np.exp(fields[..., places.sigma])
        )

    @cached_property
    def _renaming(self) -> Renaming:
        model = self._fit.model
        shared = {key.owner for key in model.keys if key.level is None and key.name != "weight"}
        listed = model.spec.listed or [Component()] * len(model.names)
        kinds: list[Hashable] = [(k if k in shared else None, c.df) for k, c in enumerate(listed)]
        return Renaming(self._positions(self._fit), kinds, model.weights.model)

    def _renamed(self, step: Step) -> MultivariateFit:
        """Return the fit of a step with its components in their places."""
        fit = self._fit_of(step)
        model = fit.model.with_structure(present_in(step.places))
        known = self._renaming.moved(fit.model.keys, fit.x, step.places)
        return fit.like(model, np.array([known.get(key, 0.0) for key in model.keys]))

    def winner(self, step: Step) -> MultivariateFit:
        won, order = self._renamed(step), self._fit.order
        listed = won.spec.listed or [Component()] * len(order)
        named = [listed[k].model_copy(update={"name": self._names[k]}) for k in order]
        request = won.spec.request.model_copy(
            update={"components": named, "structure": self._structure(step)}
        )
        spec = MultivariateSpecification(request, won.spec.columns)
        sample = MultivariateSample(spec, won.sample.selection, won.sample.censoring())
        model = MultivariateModel(sample.without(won.sample.outliers), len(order))
        known = dict(zip(won.labels, won.x.tolist(), strict=True))
        start = np.array([known.get(model.label(key, model.names), 0.0) for key in model.keys])
        counts = won.objective.counts(won.x)[:, order]
        start[model.weight_slots] = model.weights.fitted(counts, None, start[model.weight_slots]).x
        return fit_from(model, [start], FINE, won.cancelled)

    def _structure(self, step: Step) -> dict[str, list[str]]:
        return {
            label: [self._names[k] for k in self._fit.order if row[k]]
            for label, row in zip(self._fit.conditions, present_in(step.places), strict=True)
        }
