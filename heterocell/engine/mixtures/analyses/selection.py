"""Backward selection: one component at a time leaves one condition."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools
from heterocell.engine.inference.multistart import polish
from heterocell.engine.inference.optimum import Optimum
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.criteria import Correction, correction
from heterocell.engine.mixtures.fitting.fit import MixtureFit, score
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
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
        """Return a key that sorts the best first. With `lrt`, candidates go by BIC."""
        return self.collapsed, self.score["aic" if criterion == "aic" else "bic"]


@dataclass
class SelectionPath:
    """The steps that were tried, with the indices of the current one and of one under test."""

    tried: list[Step]
    current: int = 0
    on_trial: int | None = None
    # The statistics that the bootstrap of the trial has drawn so far.
    drawn: list[float] = field(default_factory=list)

    @property
    def step(self) -> Step:
        """The current step."""
        return self.tried[self.current]

    def add(self, candidates: list[Step], criterion: str) -> bool:
        """Move to the best candidate or put it on trial. Return False if none is an improvement."""
        places = range(len(self.tried), len(self.tried) + len(candidates))
        self.tried += candidates
        best = min(places, key=lambda k: self.tried[k].rank(criterion), default=self.current)
        # Only these two can be fitted from again, so the others' points are dropped.
        kept = best, self.current
        self.tried = [s if k in kept else s._replace(x=[]) for k, s in enumerate(self.tried)]
        if criterion == "lrt" and candidates and self.tried[best].collapsed == self.step.collapsed:
            self.on_trial = best
        elif self.tried[best].rank(criterion) < self.step.rank(criterion):
            self.current = best
        else:
            return False
        return True

    def decide(self, p_value: float, alpha: float) -> bool:
        """End the trial. Move to its step and return True, unless the test rejects it."""
        trial, self.on_trial, self.drawn = self.on_trial, None, []
        assert trial is not None
        self.tried[trial] = self.tried[trial]._replace(p_value=p_value)
        if p_value > alpha:
            self.current = trial
        return self.current == trial

    def ranking(self, criterion: str) -> list[Step]:
        """Return the current step, and then the others from the best on."""
        others = (each for k, each in enumerate(self.tried) if k != self.current)
        return [self.step, *sorted(others, key=lambda each: each.rank(criterion))]


def removals(present: Bools) -> list[list[int]]:
    """Return each pair of a condition and a component that can leave it. One must stay."""
    return list(np.argwhere(present & (present.sum(axis=1, keepdims=True) > 1)).tolist())


def check_removals(count: int) -> None:
    """Refuse a selection with too many candidates."""
    if count > MAX_REMOVALS:
        raise InvalidInputError(
            f"fit: {count:,} components could be removed from their conditions; the limit is "
            f"{MAX_REMOVALS}. Select among fewer conditions, or fit with by and components auto."
        )


class Backward:
    """Fits and tests the candidates of a backward selection that starts from `fit`."""

    def __init__(self, fit: MixtureFit, seed: int) -> None:
        self._fit, self._seed = fit, seed

    def start(self) -> SelectionPath:
        """Return the path that holds only the full fit."""
        return SelectionPath([_step(self._fit.model, self._fit.optimum)])

    def fit_of(self, step: Step) -> MixtureFit:
        """Return the fit that a step describes."""
        model = self._fit.model.with_structure(np.array(step.present))
        return self._fit.like(model, np.array(step.x, dtype=float))

    def without(self, step: Step, pairs: Sequence[Sequence[int]]) -> list[Step]:
        """Return the step after each removal, unless it leaves cells that nothing explains."""
        current = self.fit_of(step)
        found = []
        for condition, component in pairs:
            present = current.model.present.copy()
            present[condition, component] = False
            model = current.model.with_structure(present)
            random = np.random.default_rng([self._seed, int(present.sum()), condition, component])
            objective = MixtureObjective(model, model.sample.cells, current.cancelled)
            optimum = refit(
                objective, model.point_from(current.x, current.model), random, [condition]
            )
            if optimum.value > -np.inf:
                found.append(self._corrected(_step(model, optimum), step, current))
        return found

    def _corrected(self, candidate: Step, step: Step, current: MixtureFit) -> Step:
        """Return the candidate with criteria that respect replicates and repeated cells."""
        if not self._fit.spec.replicate and self._fit.ids is None:
            return candidate
        raw = score(current.model, current.optimum)
        change = correction(Pair(self.fit_of(candidate), current))
        aic = step.score["aic"] - raw.aic - change.aic
        bic = step.score["bic"] - raw.bic - change.bic
        corrected = Correction(aic, bic).applied(Score(**candidate.score))
        return candidate._replace(score=dict(corrected))

    def _pair(self, path: SelectionPath) -> Pair:
        assert path.on_trial is not None
        return Pair(self.fit_of(path.tried[path.on_trial]), self.fit_of(path.step))

    def drawn_statistics(self, path: SelectionPath, draws: range) -> list[float]:
        """Return bootstrap statistics for the test of the removal that is on trial."""
        pair = self._pair(path)
        present = pair.smaller.model.present
        changed = np.flatnonzero((present != pair.larger.model.present).any(axis=1)).tolist()
        return pair.drawn_statistics([self._seed, int(present.sum())], draws, changed)

    def observed(self, path: SelectionPath) -> float:
        """Return the counterpart of `drawn_statistics` in the measured cells."""
        return self._pair(path).observed

    def tried(self, step: Step) -> Tried:
        """Return a step as the result lists it."""
        structure, collapsed = self._structure(step), step.collapsed > 0
        return Tried(**step.score, structure=structure, collapsed=collapsed, p_value=step.p_value)

    def winner(self, step: Step) -> MixtureFit:
        """Return a step as the fit of a request of its own, which names its structure."""
        won = self.fit_of(step)
        named = [
            each.model_copy(update={"name": name})
            for each, name in zip(won.spec.listed, won.names, strict=True)
        ]
        changes = {"components": named, "structure": self._structure(step)}
        spec = Specification(won.spec.request.model_copy(update=changes), won.spec.columns)
        model = MixtureModel(spec, won.sample, won.model.present, won.model.sbml)
        start = Optimum(
            model.point_from(won.x, won.model), won.optimum.value, won.optimum.collapsed
        )
        optimum = polish(MixtureObjective(model, model.sample.cells, won.cancelled), start)
        return won.like(model, optimum.x)

    def _structure(self, step: Step) -> dict[str, list[str]]:
        fit = self._fit
        return {
            label: [name for name in fit.spec.names if row[fit.names.index(name)]]
            for label, row in zip(fit.model.groups.conditions, step.present, strict=True)
        }


def _step(model: MixtureModel, optimum: Optimum) -> Step:
    """Return the step of a model at its optimum."""
    scored = dict(score(model, optimum))
    return Step(model.present.tolist(), optimum.x.tolist(), len(optimum.collapsed), scored)
