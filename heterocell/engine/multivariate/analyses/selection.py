"""Backward selection in a fit of several columns: one component at a time leaves one condition."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from heterocell.engine.inference.objective import FINE, ROUGH
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.criteria import Correction, correction
from heterocell.engine.mixtures.analyses.selection import SelectionPath, Step
from heterocell.engine.multivariate.analyses.comparison import MultivariatePair
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.study import fit_from
from heterocell.engine.multivariate.modelling.model import MultivariateModel
from heterocell.engine.multivariate.modelling.sample import MultivariateSample
from heterocell.engine.multivariate.modelling.specification import MultivariateSpecification
from heterocell.schemas.fit_hypotheses import Tried
from heterocell.schemas.mixture import Component


class MultivariateBackward:
    """Fits and tests the candidates of a selection, as `Backward` does for one column."""

    def __init__(self, fit: MultivariateFit, seed: int) -> None:
        self._fit, self._seed = fit, seed
        # The name of each of the model's components.
        self._names = [fit.names[place] for place in np.argsort(fit.order)]

    def start(self) -> SelectionPath:
        """Return the path that holds only the full fit."""
        return SelectionPath([_step(self._fit)])

    def _fit_of(self, step: Step) -> MultivariateFit:
        model = self._fit.model.with_structure(np.array(step.present))
        return self._fit.like(model, np.array(step.x, dtype=float))

    def without(self, step: Step, pairs: Sequence[Sequence[int]]) -> list[Step]:
        """Return the step after each removal, unless it leaves cells that nothing explains."""
        current, found = self._fit_of(step), []
        for condition, component in pairs:
            present = current.model.present.copy()
            present[condition, component] = False
            model = current.model.with_structure(present)
            start = model.point_from(current.x, current.model, current.objective.counts(current.x))
            fit = fit_from(model, [start], ROUGH, current.cancelled, current.order)
            if fit.optimum.value > -np.inf:
                # With replicates, the criteria carry on from those of the step before.
                change, raw = correction(cast(Pair, MultivariatePair(fit, current))), current.score
                aic, bic = (
                    step.score["aic"] - raw.aic - change.aic,
                    step.score["bic"] - raw.bic - change.bic,
                )
                found.append(
                    _step(fit)._replace(score=dict(Correction(aic, bic).applied(fit.score)))
                )
        return found

    def _pair(self, path: SelectionPath) -> MultivariatePair:
        assert path.on_trial is not None
        return MultivariatePair(self._fit_of(path.tried[path.on_trial]), self._fit_of(path.step))

    def drawn_statistics(self, path: SelectionPath, draws: range) -> list[float]:
        """Return bootstrap statistics for the test of the removal that is on trial."""
        pair = self._pair(path)
        return pair.drawn_statistics([self._seed, int(pair.smaller.present.sum())], draws)

    def observed(self, path: SelectionPath) -> float:
        """Return the counterpart of `drawn_statistics` in the measured cells."""
        return self._pair(path).observed

    def tried(self, step: Step) -> Tried:
        """Return a step as the result lists it."""
        return Tried(
            **step.score,
            structure=self._structure(step),
            collapsed=step.collapsed > 0,
            p_value=step.p_value,
        )

    def winner(self, step: Step) -> MultivariateFit:
        """Return a step as the fit of a request of its own, which names its structure."""
        won, order = self._fit_of(step), self._fit.order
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
            for label, row in zip(self._fit.conditions, step.present, strict=True)
        }


def _step(fit: MultivariateFit) -> Step:
    return Step(
        fit.model.present.tolist(), fit.x.tolist(), len(fit.optimum.collapsed), dict(fit.score)
    )
