"""Restarts of each condition on its own, with the parameters that conditions share held."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.optimum import SAME
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.search.seeds import Seeder, with_strengths
from heterocell.schemas.mixture_results import End, Starts

# How many starts must reach a condition's best optimum.
_CONFIRMATIONS = 4
_FRESH_STARTS = 4


def collapsed_by_span(collapsed: Bools, spans: Ints) -> Ints:
    """Return how many spreads have collapsed, as (points, spans), from (points, parameters)."""
    before = np.pad(collapsed.cumsum(axis=1), ((0, 0), (1, 0)))
    return np.asarray(before[:, spans[:, 1]] - before[:, spans[:, 0]])


class ConditionRestarts:
    """Keeps each condition's best optimum in `x`, and its log-likelihood in `values`.

    Conditions are given by their places in the objective's `spans`. Optima are compared on the
    `judge`, which has the same groups in finer bins: on coarse ones, a narrow component gains much
    from rows that each stand for many cells.
    """

    def __init__(
        self,
        objective: MixtureObjective,
        seeder: Seeder,
        x: Floats,
        judge: MixtureObjective | None = None,
    ) -> None:
        self._objective, self._seeder, self.judge = objective, seeder, judge or objective
        self.x = x.copy()
        count = len(objective.spans)
        self.values = np.full(count, -np.inf)
        self.collapsed = np.full(count, len(x) + 1)
        # The highest optimum of each condition in which a spread has collapsed.
        self.spike_x, self.spike_values = x.copy(), self.values.copy()
        # Where the starts ended, as (starts, conditions). NaN marks one that does not count there.
        self._end_values, self._end_collapsed = np.zeros((2, 0, count))

    def starts_like(self, targets: Floats, chosen: Ints) -> Floats:
        """Return copies of `x` in which the chosen conditions have about these fields."""
        objective = self._objective
        wanted = with_strengths(objective, targets)
        return objective.match_fields(
            np.tile(self.x, (len(wanted), 1)), wanted, objective.spans[chosen]
        )

    def variations(self, count: int) -> Floats:
        """Return fields for starts: so many variations of `x`, and a few from new cuts."""
        objective = self._objective
        fields = objective.model.fields(self.x, objective.terms.groups)
        fresh = self._seeder.fresh(_FRESH_STARTS + count)
        varied = self._seeder.varied(fields, fresh[_FRESH_STARTS:])
        return np.concatenate([varied, fresh[:_FRESH_STARTS]])

    def run(self, starts: Floats, chosen: Ints, known: int = 0, on_judge: bool = False) -> None:
        """Maximise the chosen conditions from each start, and keep what is better.

        The first `known` starts are earlier optima, so they confirm nothing.
        """
        spans = self._objective.spans[chosen]
        objective = self.judge if on_judge else self._objective
        x, values, collapsed = objective.maximise(starts, SAME / 10, spans)
        if objective is not self.judge:
            _, values, also = self.judge.assess(x, spans)
            collapsed |= also
        counts = collapsed_by_span(collapsed, spans)
        ends = np.full((2, len(x) - known, len(self.values)), np.nan)
        ends[:, :, chosen] = values[known:], counts[known:]
        self._end_values = np.vstack([self._end_values, ends[0]])
        self._end_collapsed = np.vstack([self._end_collapsed, ends[1]])
        spikes = np.where(counts > 0, values, -np.inf)
        for place in np.flatnonzero(spikes.max(axis=0) > self.spike_values[chosen]).tolist():
            own, start = slice(*spans[place, :2]), spikes[:, place].argmax()
            self.spike_x[own], self.spike_values[chosen[place]] = (
                x[start, own],
                spikes[start, place],
            )
        x = np.vstack([self.x, x])
        values = np.vstack([self.values[chosen], values])
        counts = np.vstack([self.collapsed[chosen], counts])
        # An optimum that was there before does not give way to its equal.
        head_start = SAME / 10 * (np.arange(len(x)) <= min(known, 1))[:, None]
        winners = np.lexsort([-values - head_start, counts, np.isneginf(values)], axis=0)[0]
        for (low, high), winner in zip(spans[:, :2], winners, strict=True):
            self.x[low:high] = x[winner, low:high]
        best = winners, np.arange(len(spans))
        self.values[chosen], self.collapsed[chosen] = values[best], counts[best]

    def _reached_best(self) -> Bools:
        same = self._end_values >= self.values - SAME
        return np.asarray(same & (self._end_collapsed == self.collapsed))

    def unsure(self, chosen: Ints) -> Ints:
        """Return those of the chosen conditions whose best optimum has not recurred enough."""
        # Where starts collapse, a sound optimum may be hiding close to them.
        wanted = _CONFIRMATIONS * (1 + (self._end_values > self.values + SAME).any(axis=0))
        return np.compress((self._reached_best().sum(axis=0) < wanted)[chosen], chosen)

    def starts(self, place: int) -> Starts:
        """Return where the starts of one condition ended."""
        run = ~np.isnan(self._end_values[:, place])
        gaps = self.values[place] - self._end_values[run, place]
        worse = self._end_collapsed[run, place] > self.collapsed[place]
        order = np.lexsort([gaps, worse, np.isinf(gaps)])
        ends = [
            End(gap=gap if gap < np.inf else None, collapsed=collapsed)
            for gap, collapsed in zip(gaps[order].tolist(), worse[order].tolist(), strict=True)
        ]
        reached = int(self._reached_best()[:, place].sum())
        return Starts(run=len(ends), reached_best=reached, ends=ends)
