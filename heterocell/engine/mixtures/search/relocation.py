"""Improves a mixture by taking out one component and putting it back somewhere else.

It goes where the others leave cells unexplained (Verbeek, Vlassis and Kröse 2003, Neural Comput.
15:469), or takes half of another one (Ueda et al. 2000, Neural Comput. 12:2109).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.inference.objective import ROUGH
from heterocell.engine.inference.optimum import Optimum, distinct, optima, ranked
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.search.excess import Scan
from heterocell.engine.mixtures.search.moves import VANISHED, inserted, splits, with_weight
from heterocell.engine.mixtures.search.seeds import with_strengths


class Effort(NamedTuple):
    """How widely to search. The amounts are in log-likelihood."""

    # Whether a component may move to cells that lie close by chance.
    chance_clusters: bool
    # How many stretches of cells are tried for a component.
    stretches: int
    # By how much a stretch may gain more than the scan says.
    underestimate: float
    # How far below the best an optimum may be, and still have its components moved.
    margin: float = 0.0
    # The most that taking a component out may cost, if it is to split another.
    loss_to_split: float = -math.inf


# Tuned on problems of benchmarks/mixtures_search.py, with other seeds than it reports on.
THOROUGH = Effort(True, stretches=40, underestimate=4.0, margin=3.0, loss_to_split=9.0)
BRIEF = Effort(True, stretches=5, underestimate=1.0)
SIGNIFICANT = Effort(False, stretches=3, underestimate=3.0)

# A component that costs more log-likelihood than this to take out stays, unless cells stand out.
_MOST_LOSS = 12.0
_LEAST_GAIN = 0.1
_OPTIMA_FOR_EACH_COMPONENT = 6
_MOST_OPTIMA = 30
_FEWEST_CELLS_TO_SPLIT = 8
_TOLERANCE = 1e-3


class Relocation:
    """Moves the components of a model with one condition."""

    def __init__(self, objective: MixtureObjective, thinned: bool, effort: Effort) -> None:
        self._objective = objective
        self._model = objective.model
        self._effort = effort
        self._scan = Scan(self._model, objective.cells, thinned)
        self._parts = self._model.spec.components
        self._weights = self._model.offsets[: len(self._parts)]
        self._movable = [k for k, part in enumerate(self._parts) if part.fields]
        self._reduced: list[Optimum] = []

    @np.errstate(all="ignore")
    def improved(self, x: Floats, others: Sequence[Optimum]) -> Optimum | None:
        """Return a better optimum than the one at x, if there is one. `others` are best first."""
        notable = bool(self._scan.excesses(self._fields(x), self._scan.notable, 1))
        if not self._movable or not (notable or self._effort.chance_clusters):
            return None
        most = min(_OPTIMA_FOR_EACH_COMPONENT * (len(self._parts) - 1), _MOST_OPTIMA)
        margin = self._effort.margin
        near = [each for each in others if each.value > others[0].value - margin]
        starts = np.array([x, *(each.x for each in distinct(near)[1:most])])
        pool = optima(self._objective.maximise(starts, _TOLERANCE, near=True))
        first = best = pool[0]
        done: list[Optimum] = []
        while len(done) < most:
            best = ranked(pool)[0]
            each = next((e for e in ranked(pool) if not any(map(e.matches, done))), None)
            if each is None or each.rank[:2] > best.rank[:2] or each.value < best.value - margin:
                break
            done.append(each)
            pool += self._neighbours(each, best, math.inf if notable else _MOST_LOSS)
        best = ranked(pool)[0]
        return None if best.matches(first) else best

    def _neighbours(self, optimum: Optimum, best: Optimum, most_loss: float) -> list[Optimum]:
        """Return the optima that moving one component leads to, where that may beat `best`."""
        fields = self._fields(optimum.x)
        without = [with_weight(self._model, fields, k, VANISHED) for k in self._movable]
        found = []
        for k, reduced in zip(self._movable, self._maximised(optimum.x, without), strict=True):
            loss = best.value - reduced.value
            if not loss < most_loss or len(reduced.collapsed) > len(best.collapsed):
                continue
            if self._model.spec.interchangeable and any(map(reduced.matches, self._reduced)):
                continue
            self._reduced.append(reduced)
            found += self._maximised(
                reduced.x, self._reinsertions(self._fields(reduced.x), k, loss)
            )
        return found

    def _reinsertions(self, fields: Floats, k: int, loss: float) -> list[Floats]:
        """Return fields in which the vanished component k is back, and may make up for `loss`."""
        effort = self._effort if loss < _MOST_LOSS else SIGNIFICANT
        least = _LEAST_GAIN if effort.chance_clusters else self._scan.significant
        least = max(least, loss - effort.underestimate)
        excesses = self._scan.excesses(fields, least, effort.stretches)
        excesses += self._scan.at_open_ends() if effort.chance_clusters else []
        halves = []
        if loss < effort.loss_to_split:
            cells = self._objective.terms.cells @ fields[:, self._weights]
            large = [j for j in self._movable if j != k and cells[j] > _FEWEST_CELLS_TO_SPLIT]
            halves = [each for j in large for each in splits(self._model, fields, k, j)]
        targets = [*(inserted(self._model, fields, k, *each) for each in excesses), *halves]
        return [each for each in targets if np.isfinite(each).all()]

    def _fields(self, x: Floats) -> Floats:
        return self._model.fields(x, self._objective.terms.groups)

    def _maximised(self, x: Floats, targets: list[Floats]) -> list[Optimum]:
        objective = self._objective
        if not targets:
            return []
        wanted = with_strengths(objective, np.array(targets))
        starts = objective.match_fields(np.tile(x, (len(targets), 1)), wanted, tolerance=ROUGH)
        return optima(objective.maximise(starts, _TOLERANCE, near=True))
