"""`auto` for conditions that share no parameter: each gains one component at a time.

Each size starts from the optimum of the size before, as well as from new cuts of the data (Verbeek,
Vlassis and Kröse 2003, Neural Comput. 15:469). Only a size that may lower a condition's BIC is
searched further.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.multistart import polish
from heterocell.engine.inference.optimum import SAME, Optimum
from heterocell.engine.mixtures.fitting.structure import (
    ByCondition,
    point_of,
    refit_conditions,
    scores_by_condition,
    shrunk,
    table_of,
)
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.search.enlarging import enlarged
from heterocell.engine.mixtures.search.restarts import ConditionRestarts
from heterocell.schemas.mixture_results import Starts

# `auto` stops once this many larger models have not improved on the best.
PATIENCE = 2
# A size is searched further if its first starts come this near, in log-likelihood, to lowering BIC.
_PROMISING = 4.0


class ConditionFit(NamedTuple):
    """One condition's fit on all its cells, in a form that can travel as JSON."""

    condition: int
    # The rows of a `table_of` for its continuous components; and for each point mass, or None.
    continuous: list[list[float]]
    points: list[list[float] | None]
    log_likelihood: float
    # The log-likelihood less half of BIC's penalty.
    score: float
    collapsed: int
    # Of the search that found it.
    starts: dict[str, Any]

    @property
    def rank(self) -> tuple[int, float]:
        """A key that sorts the best first."""
        return self.collapsed, -self.score


class Growth(NamedTuple):
    """The fits that some conditions may take, and the largest size that was searched."""

    fits: list[ConditionFit]
    size: int
    # By condition, the best score of an optimum that was passed over for having collapsed.
    collapsed_scores: list[tuple[int, float]]

    @classmethod
    def joined(cls, parts: Iterable[Sequence[Any]]) -> "Growth":
        """Return the growth of all conditions, from parts that may have travelled as JSON."""
        fits, sizes, scores = zip(*parts, strict=True)
        every = [ConditionFit(*each) for part in fits for each in part]
        return cls(every, max(sizes), [each for part in scores for each in part])

    def chosen(self, model: MixtureModel) -> list[ConditionFit]:
        """Return each condition's best fit within the model's size. A lone one has just that."""
        most = model.spec.n_continuous
        fewest = most if len(model.present) == 1 else 0
        fits = [each for each in self.fits if fewest <= len(each.continuous) <= most]
        fits.sort(key=lambda each: each.rank, reverse=True)
        return list({each.condition: each for each in fits}.values())


def least_sure_starts(fits: Iterable[ConditionFit]) -> Starts:
    """Return the starts of a fit that was found once, or else the least sure of the largest."""

    def sureness(each: ConditionFit) -> tuple[bool, int, int]:
        return each.starts["reached_best"] > 1, -len(each.continuous), each.starts["reached_best"]

    return Starts(**min(fits, key=sureness).starts)


def can_grow(model: MixtureModel) -> bool:
    """Return whether every parameter is a component's own in one condition, on binnable cells."""
    request = model.spec.request
    own = all(0 <= key.owner < len(model.spec.components) for key in model.keys)
    return own and not request.shared and model.sample.cells.can_be_binned(model.groups.condition)


def assembled(model: MixtureModel, fits: Iterable[ConditionFit]) -> tuple[MixtureModel, Floats]:
    """Return the model with just the components of these fits, and its point."""
    table = table_of(model, np.zeros(model.size))
    present = np.zeros_like(model.present)
    present[:, 0] = True
    for each in fits:
        absent = [None] * (model.spec.n_continuous - len(each.continuous))
        for k, row in enumerate([*each.continuous, *absent, *each.points]):
            present[each.condition, k] = row is not None
            table[each.condition, k] = row or 0
    if not present.all():
        model = model.with_structure(present)
    return model, point_of(model, table)


class Grower:
    """Grows some `conditions`. `model_of` gives the model of a size, with all its components."""

    def __init__(
        self, model_of: Callable[[int], MixtureModel], conditions: Ints, seed: int, cancelled: Ints
    ) -> None:
        self._model_of = model_of
        self._conditions = conditions
        self._random = np.random.default_rng([seed, int(conditions[0])])
        self._cancelled = cancelled
        self._fits: list[ConditionFit] = []
        self._best: dict[int, ConditionFit] = {}
        # The score of each condition's best fit on the finely binned cells.
        self._to_beat = np.full(conditions[-1] + 1, -np.inf)
        self._collapsed_scores = self._to_beat.copy()

    def run(self, first: int, through: int, most: int) -> Growth:
        """Search every size from `first` `through` another, and up to `most` while that helps."""
        conditions, smaller = self._conditions, None
        for size in range(first, most + 1):
            model = self._model_of(size)
            restarts = self._search(model, conditions, smaller)
            self._keep(model, conditions, restarts)
            smaller = model, restarts.x
            if size >= through:
                counts = np.array([len(self._best[c].continuous) for c in conditions.tolist()])
                conditions = conditions[counts + PATIENCE > model.spec.n_continuous]
            if not len(conditions) or self._cancelled[0]:
                break
        self._polish(model)
        scores = [each for each in enumerate(self._collapsed_scores.tolist()) if each[1] > -np.inf]
        return Growth(self._fits, size, scores)

    def _objective(
        self, model: MixtureModel, cells: CellCounts, conditions: Ints, rough: bool = True
    ) -> MixtureObjective:
        if len(conditions) < len(model.present):
            cells = cells[np.isin(model.groups.condition, conditions)[cells.group]]
        return MixtureObjective(model, cells, self._cancelled, rough)

    def _search(
        self, model: MixtureModel, conditions: Ints, smaller: tuple[MixtureModel, Floats] | None
    ) -> ConditionRestarts:
        sample = model.sample
        coarse = fine = self._objective(model, sample.thinned, conditions)
        if sample.finely_binned is not sample.thinned:
            fine = self._objective(model, sample.finely_binned, conditions)
        penalties = _cost(model) * np.diff(coarse.spans[:, :2])[:, 0]
        needed = self._to_beat[conditions] + penalties - _PROMISING
        restarts = enlarged(coarse, fine, smaller, needed, self._random)
        if (spiked := restarts.spike_values > needed).any():
            # A spike gains much from a midpoint that it does not gain from the interval.
            which = conditions[spiked]
            judge = self._objective(model, sample.finely_binned, which, rough=False)
            scores = judge.assess(restarts.spike_x, judge.spans).values[0] - penalties[spiked]
            self._collapsed_scores[which] = np.maximum(self._collapsed_scores[which], scores)
        return restarts

    def _keep(self, model: MixtureModel, conditions: Ints, restarts: ConditionRestarts) -> None:
        """Prune the optima of one size, and keep those that may be better than what there is."""
        fine, x, lone = restarts.judge, restarts.x, len(model.present) == 1
        if not lone:
            model, x = shrunk(model, x, fine.cells, self._cancelled)
            fine = MixtureObjective(model, fine.cells, self._cancelled, rough=True)
        x, binned = refit_conditions(fine, x)
        scores = binned.log_likelihood - _cost(model) * binned.parameters

        def beats(c: int, collapsed: int, gain: float) -> bool:
            return c not in self._best or (collapsed, SAME - gain) < (self._best[c].collapsed, 0)

        places = {
            c: place
            for place, c in enumerate(conditions.tolist())
            if lone or beats(c, binned.collapsed[c], scores[c] - self._to_beat[c])
        }
        if not places:
            return
        exact = self._objective(model, model.sample.cells, np.array(list(places)), rough=False)
        found = scores_by_condition(exact, exact.assess(x, exact.all_spans))
        starts = {c: restarts.starts(place).model_dump() for c, place in places.items()}
        for each in _fits_of(model, x, found, starts):
            c = each.condition
            better = c not in self._best or beats(
                c, each.collapsed, each.score - self._best[c].score
            )
            if better:
                self._best[c], self._to_beat[c] = each, scores[c]
            if better or lone:
                self._fits.append(each)

    def _polish(self, largest: MixtureModel) -> None:
        """Replace each condition's best fit by the optimum near it on all cells."""
        best = list(self._best.values())
        size = max(len(each.continuous) for each in best) or 1
        model, x = assembled(self._model_of(size + len(largest.spec.points)), best)
        exact = self._objective(model, model.sample.cells, self._conditions, rough=False)
        collapsed = np.flatnonzero(exact.assess(x).collapsed[0])
        x = polish(exact, Optimum(x, 0.0, collapsed)).x
        found = scores_by_condition(exact, exact.assess(x, exact.all_spans))
        self._fits = [each for each in self._fits if each is not self._best[each.condition]]
        self._fits += _fits_of(model, x, found, {each.condition: each.starts for each in best})


def _cost(model: MixtureModel) -> float:
    """Return what BIC charges for a parameter, in log-likelihood."""
    return math.log(model.sample.n_cells) / 2


def _fits_of(
    model: MixtureModel, x: Floats, found: ByCondition, starts: dict[int, dict[str, Any]]
) -> list[ConditionFit]:
    """Return the fits of the conditions that `starts` names."""
    table, count = table_of(model, x), model.spec.n_continuous
    scores = found.log_likelihood - _cost(model) * found.parameters
    fits = []
    for c, own in starts.items():
        rows = [
            row if held else None
            for row, held in zip(table[c].tolist(), model.present[c], strict=True)
        ]
        continuous = [row for row in rows[:count] if row]
        values = float(found.log_likelihood[c]), float(scores[c]), int(found.collapsed[c])
        fits.append(ConditionFit(c, continuous, rows[count:], *values, own))
    return fits
