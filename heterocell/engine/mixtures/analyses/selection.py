"""Backward selection: one component at a time leaves one condition."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools
from heterocell.engine.inference.multistart import polish
from heterocell.engine.inference.optimum import Optimum
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.criteria import Correction, correction
from heterocell.engine.mixtures.fitting.fit import MixtureFit, score
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import Objective
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.mixtures.search.multistart import refit
from heterocell.schemas.fit_hypotheses import Tried
from heterocell.schemas.mixture_results import Score
from heterocell.schemas.problems import InvalidInputError

MAX_REMOVALS = 200


class Step(NamedTuple):
    """A structure and its fit, in a form that can travel as JSON."""

    present: list[list[bool]]
    x: list[float]
    collapsed: int
    score: dict[str, Any]
    p_value: float | None = None

    def rank(self, criterion: str) -> tuple[int, float]:
        return self.collapsed, self.score["aic" if criterion == "aic" else "bic"]


def removals(present: Bools) -> list[list[int]]:
    """Pairs of a condition and a component. A condition keeps one."""
    found: list[list[int]] = np.argwhere(
        present & (present.sum(axis=1, keepdims=True) > 1)
    ).tolist()
    return found


def check_removals(count: int) -> None:
    if count > MAX_REMOVALS:
        raise InvalidInputError(
            f"fit: {count:,} components could be removed from their conditions; the limit is "
            f"{MAX_REMOVALS}. Select among fewer conditions, or fit with by and components auto."
        )


class Backward:
    def __init__(self, fit: MixtureFit, seed: int) -> None:
        self._fit, self._seed = fit, seed

    def first(self) -> Step:
        return _step(self._fit.model, self._fit.optimum)

    def fit_of(self, step: Step) -> MixtureFit:
        model = self._fit.model.with_structure(np.array(step.present))
        return MixtureFit(
            model, np.array(step.x, dtype=float), self._fit.names, self._fit.cancelled
        )

    def without(self, step: Step, pairs: Sequence[Sequence[int]]) -> list[Step]:
        """The fit after each removal, unless it leaves cells that nothing explains."""
        current, found = self.fit_of(step), []
        for condition, component in pairs:
            present = current.model.present.copy()
            present[condition, component] = False
            model = current.model.with_structure(present)
            random = np.random.default_rng([self._seed, int(present.sum()), condition, component])
            objective = Objective(model, model.sample.cells, current.cancelled)
            optimum = refit(objective, model.carried(current.x, current.model), random, [condition])
            if optimum.value > -np.inf:
                found.append(self._corrected(_step(model, optimum), step, current))
        return found

    def _corrected(self, candidate: Step, step: Step, current: MixtureFit) -> Step:
        """Return the candidate with criteria that respect replicates and repeated cells."""
        if not self._fit.spec.replicate and self._fit.ids is None:
            return candidate
        raw = score(current.model, current.optimum)
        change = correction(Pair(self.fit_of(candidate), current))
        total = Correction(
            step.score["aic"] - raw.aic - change.aic, step.score["bic"] - raw.bic - change.bic
        )
        return candidate._replace(score=dict(total.applied(Score(**candidate.score))))

    def p_value(self, smaller: Step, larger: Step, drawn: Sequence[float]) -> float | None:
        return Pair(self.fit_of(smaller), self.fit_of(larger)).p_value(drawn)

    def drawn_statistics(self, smaller: Step, larger: Step, draws: range) -> list[float]:
        changed = np.not_equal(smaller.present, larger.present).any(axis=1)

        def again(fit: MixtureFit, cells: CellCounts, random: np.random.Generator) -> Optimum:
            objective = Objective(fit.model, cells, fit.cancelled)
            return refit(objective, fit.x, random, np.flatnonzero(changed).tolist())

        pair = Pair(self.fit_of(smaller), self.fit_of(larger))
        return pair.drawn_statistics([self._seed, int(np.sum(smaller.present))], draws, again)

    def tried(self, step: Step) -> Tried:
        structure, collapsed = self._structure(step), step.collapsed > 0
        return Tried(**step.score, structure=structure, collapsed=collapsed, p_value=step.p_value)

    def winner(self, step: Step) -> MixtureFit:
        """The step as the fit of a request of its own, which names its structure."""
        won = self.fit_of(step)
        named = [
            each.model_copy(update={"name": name})
            for each, name in zip(won.spec.listed, won.names, strict=True)
        ]
        changes = {"components": named, "structure": self._structure(step)}
        spec = Specification(won.spec.request.model_copy(update=changes), won.spec.columns)
        model = MixtureModel(spec, won.sample, won.model.present, won.model.sbml)
        start = Optimum(model.carried(won.x, won.model), won.optimum.value, won.optimum.collapsed)
        optimum = polish(Objective(model, model.sample.cells, won.cancelled), start)
        return MixtureFit(model, optimum.x, won.names, won.cancelled)

    def _structure(self, step: Step) -> dict[str, list[str]]:
        fit = self._fit
        return {
            label: [name for name in fit.spec.names if row[fit.names.index(name)]]
            for label, row in zip(fit.model.groups.conditions, step.present, strict=True)
        }


def _step(model: MixtureModel, optimum: Optimum) -> Step:
    return Step(
        model.present.tolist(),
        optimum.x.tolist(),
        len(optimum.collapsed),
        dict(score(model, optimum)),
    )
