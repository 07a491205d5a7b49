"""Backward selection: one component at a time leaves one condition."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Ints
from heterocell.engine.inference.multistart import polish
from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.criteria import Correction, correction
from heterocell.engine.mixtures.analyses.pairs import Fit, RatioPair
from heterocell.engine.mixtures.analyses.renaming import Positions, Renaming, present_in
from heterocell.engine.mixtures.fitting.fit import MixtureFit, score
from heterocell.engine.mixtures.fitting.structure import positions
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.specification import CONDITION, Slot, Specification
from heterocell.engine.mixtures.search.multistart import refit
from heterocell.schemas.fit_hypotheses import Tried
from heterocell.schemas.mixture_results import Score
from heterocell.schemas.problems import InvalidInputError

MAX_REMOVALS = 200
# Where bins and cells agree this well in log-likelihood, they have the same optimum.
_BINS_AGREE = 0.02


class Step(NamedTuple):
    """A structure and its fit, in a form that can travel as JSON."""

    present: list[list[bool]]
    x: list[float]
    collapsed: int
    score: dict[str, Any]
    p_value: float | None = None
    # The `Renaming.places` of the components, if some are reported under another name.
    renamed: list[list[int]] | None = None

    @property
    def places(self) -> Ints:
        """The component that each is reported as, or -1 if it is absent, by condition."""
        own = np.where(self.present, np.arange(len(self.present[0])), -1)
        return own if self.renamed is None else np.array(self.renamed)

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
        """Return the current step, and then the best of each other structure, best first."""
        others = (each for k, each in enumerate(self.tried) if k != self.current)
        best: dict[bytes, Step] = {}
        for step in (self.step, *sorted(others, key=lambda each: each.rank(criterion))):
            best.setdefault(present_in(step.places).tobytes(), step)
        return list(best.values())


def removals(present: Bools) -> list[list[int]]:
    """Return each pair of a condition and a component that can leave it. One must stay."""
    return list(np.argwhere(present & (present.sum(axis=1, keepdims=True) > 1)).tolist())


def check_removals(count: int) -> None:
    """Refuse a selection with too many candidates."""
    if count > MAX_REMOVALS:
        raise InvalidInputError(
            f"fit: selection would have to try {count:,} removals of a component from a condition, "
            f"and the limit is {MAX_REMOVALS}. Fit fewer conditions, with where. Or fit with by "
            'and "components": "auto", which counts the components of each group.'
        )


class BackwardSelection(ABC, Generic[Fit]):
    """Fits and tests the candidates of a backward selection that starts from `fit`."""

    def __init__(self, fit: Fit, seed: int) -> None:
        self._fit, self._seed = fit, seed
        self._trials: dict[int, RatioPair[Fit]] = {}

    @abstractmethod
    def _step(self, fit: Fit) -> Step:
        """Return the step of a fit."""

    @abstractmethod
    def _fit_of(self, step: Step) -> Fit:
        """Return the fit that a step describes."""

    @abstractmethod
    def _refitted(self, current: Fit, present: Bools, condition: int, component: int) -> Fit:
        """Return the fit with the components `present`, which lack this one of `current`."""

    @abstractmethod
    def _pair(self, smaller: Fit, larger: Fit) -> RatioPair[Fit]:
        """Return the pair of two fits that differ in one removal."""

    @abstractmethod
    def _positions(self, fit: Fit) -> Positions:
        """Return where a fit's components lie."""

    @property
    @abstractmethod
    def _renaming(self) -> Renaming:
        """What matches the components that are left between conditions."""

    @abstractmethod
    def _structure(self, step: Step) -> dict[str, list[str]]:
        """Return the names of the components that each condition has."""

    @abstractmethod
    def winner(self, step: Step) -> Fit:
        """Return a step as the fit of a request of its own, which names its structure."""

    def start(self) -> SelectionPath:
        """Return the path that holds only the full fit."""
        return SelectionPath([self._step(self._fit)])

    def without(self, step: Step, pairs: Sequence[Sequence[int]]) -> list[Step]:
        """Return the step after each removal, unless it leaves cells that nothing explains."""
        current, found = self._fit_of(step), []
        for condition, component in pairs:
            present = np.array(step.present)
            present[condition, component] = False
            fit = self._refitted(current, present, condition, component)
            if fit.optimum.value == -np.inf:
                continue
            candidate, pair = self._step(fit), self._pair(fit, current)
            if not pair.is_independent:
                # The criteria then carry on from the corrected ones of the step before.
                raw, change = self._step(current).score, correction(pair)._asdict()
                shift = Correction(**{k: step.score[k] - raw[k] - v for k, v in change.items()})
                candidate = candidate._replace(score=dict(shift.applied(Score(**candidate.score))))
            # The search keeps its own numbers, in which each step is nested in the one before.
            places = self._renaming.places(self._positions(fit))
            if (places != candidate.places).any():
                candidate = candidate._replace(renamed=places.tolist())
            found.append(candidate)
        return found

    def trial(self, path: SelectionPath) -> RatioPair[Fit]:
        """Return the pair of the step that is on trial and the current one."""
        assert path.on_trial is not None
        if path.on_trial not in self._trials:
            fits = map(self._fit_of, (path.tried[path.on_trial], path.step))
            self._trials = {path.on_trial: self._pair(*fits)}
        return self._trials[path.on_trial]

    def drawn_statistics(self, path: SelectionPath, draws: range) -> list[float]:
        """Return bootstrap statistics for the test of the removal that is on trial."""
        key = [self._seed, int(np.sum(path.step.present)) - 1]
        return self.trial(path).drawn_statistics(key, draws)

    def tried(self, step: Step) -> Tried:
        """Return a step as the result lists it."""
        structure, collapsed = self._structure(step), step.collapsed > 0
        return Tried(**step.score, structure=structure, collapsed=collapsed, p_value=step.p_value)


class Backward(BackwardSelection[MixtureFit]):
    """The backward selection in a mixture of one column."""

    def _step(self, fit: MixtureFit) -> Step:
        scored, collapsed = dict(score(fit.model, fit.optimum)), len(fit.optimum.collapsed)
        return Step(fit.model.present.tolist(), fit.x.tolist(), collapsed, scored)

    def _fit_of(self, step: Step) -> MixtureFit:
        model = self._fit.model.with_structure(np.array(step.present))
        return self._fit.like(model, np.array(step.x, dtype=float))

    def _refitted(
        self, current: MixtureFit, present: Bools, condition: int, component: int
    ) -> MixtureFit:
        model = current.model.with_structure(present)
        random = np.random.default_rng([self._seed, int(present.sum()), condition, component])
        binned = MixtureObjective(model, model.sample.finely_binned, current.cancelled)
        optimum = refit(binned, model.point_from(current.x, current.model), random, [condition])
        fit = current.like(model, optimum.x)
        if math.isclose(fit.optimum.value, optimum.value, rel_tol=0, abs_tol=_BINS_AGREE):
            return fit
        return current.like(model, polish(fit.objective, optimum).x)

    def _pair(self, smaller: MixtureFit, larger: MixtureFit) -> Pair:
        changed = (smaller.model.present != larger.model.present).any(axis=1)
        return Pair(smaller, larger, np.flatnonzero(changed).tolist())

    def _positions(self, fit: MixtureFit) -> Positions:
        centres, spreads = positions(fit.model, fit.x)
        return Positions(fit.model.present, centres[..., None], spreads[..., None])

    @cached_property
    def _renaming(self) -> Renaming:
        kinds: list[Hashable] = []
        for k, part in enumerate(self._fit.spec.components):
            fields = part.fields.items()
            stated = [None if v.value == Slot(k, name, CONDITION) else v for name, v in fields]
            kinds.append((part.family_name, *stated))
        return Renaming(self._positions(self._fit), kinds, self._fit.model)

    def winner(self, step: Step) -> MixtureFit:
        won = self._fit_of(step)
        named = [
            each.model_copy(update={"name": name})
            for each, name in zip(won.spec.listed, won.names, strict=True)
        ]
        changes = {"components": named, "structure": self._structure(step)}
        spec = Specification(won.spec.request.model_copy(update=changes), won.spec.columns)
        model = MixtureModel(spec, won.sample, present_in(step.places), won.model.sbml)
        known = self._renaming.moved(won.model.keys, won.x, step.places)
        start = won.like(model, np.array([known.get(key, 0.0) for key in model.keys])).optimum
        optimum = polish(MixtureObjective(model, model.sample.cells, won.cancelled), start)
        return won.like(model, optimum.x)

    def _structure(self, step: Step) -> dict[str, list[str]]:
        fit = self._fit
        return {
            label: [name for name in fit.spec.names if row[fit.names.index(name)]]
            for label, row in zip(fit.model.groups.conditions, present_in(step.places), strict=True)
        }
