"""Likelihood-ratio tests between fits of the same rows."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.inference.comparison import FTest, bootstrap_p_value, chi2_p_value
from heterocell.engine.inference.objective import FINE
from heterocell.engine.inference.optimum import SAME, Optimum
from heterocell.engine.mixtures.analyses.ratio_tests import scaled_test
from heterocell.engine.mixtures.analyses.resampling import Resampler, bootstrap_of
from heterocell.engine.mixtures.fitting.clusters import replicate_parameters
from heterocell.engine.mixtures.fitting.dishes import (
    dish_of_groups,
    evened_counts,
    fit_dish,
    with_counts,
)
from heterocell.engine.mixtures.fitting.fit import MixtureFit, score
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.objective import Objective
from heterocell.engine.mixtures.modelling.scores import row_scores
from heterocell.engine.mixtures.search.multistart import refit
from heterocell.engine.mixtures.search.seeds import weighed
from heterocell.engine.tables.groups import places_by_code

Refit = Callable[[MixtureFit, CellCounts, np.random.Generator], Optimum]
_LARGEST_RANK_CHECK = 1500


def _searched_again(fit: MixtureFit, cells: CellCounts, random: np.random.Generator) -> Optimum:
    return refit(Objective(fit.model, cells, fit.cancelled), fit.x, random)


class Pair:
    """Two fits of the same rows. Both must have the same `replicate` column, or none."""

    def __init__(self, smaller: MixtureFit, larger: MixtureFit) -> None:
        self.smaller, self.larger = smaller, larger
        self.df = larger.model.size - smaller.model.size
        self.statistic = self._twice_the_gain(smaller.optimum, larger.optimum)

    @cached_property
    def _joint(self) -> tuple[Ints, tuple[Ints, Ints]]:
        """Each row's pair of groups, and for each pair the smaller's group and the larger's."""
        width = len(self.larger.model.cells)
        joint, group = np.unique(
            self.smaller.sample.group * width + self.larger.sample.group, return_inverse=True
        )
        return group, (joint // width, joint % width)

    @property
    def _own(self) -> tuple[Ints, Ints]:
        return self._joint[1]

    def _twice_the_gain(self, smaller: Optimum, larger: Optimum) -> float:
        gain = score(self.larger.model, larger).log_likelihood
        return 2 * (gain - score(self.smaller.model, smaller).log_likelihood)

    @cached_property
    def _other_shape(self) -> Bools:
        """By pair of groups: whether the two models give it different families or components."""
        fits = self.smaller, self.larger
        families = [[part.family for part in fit.spec.parts] for fit in fits]
        if families[0] != families[1]:
            return np.ones(len(self._own[0]), dtype=bool)
        present = [
            fit.model.present[fit.model.groups.condition[own]]
            for fit, own in zip(fits, self._own, strict=True)
        ]
        return np.asarray((present[0] != present[1]).any(axis=1))

    @cached_property
    def is_independent(self) -> bool:
        """Whether cells count one by one, as they also do in a test for replicate effects."""
        if not self.larger.spec.replicate:
            return self.larger.ids is None
        own = [replicate_parameters(fit.model).sum() for fit in (self.smaller, self.larger)]
        return bool(0 < self.df <= own[1] - own[0]) and not self._other_shape.any()

    @property
    def is_scaled(self) -> bool:
        """Whether the models differ in formulas or sharing, to be judged by `scaled`."""
        return not self.is_independent and not self._other_shape.any()

    @property
    def _within_dishes(self) -> bool:
        return bool(self.larger.spec.replicate and self._other_shape.any())

    def needs_bootstrap(self) -> bool:
        """Return whether neither the F-test nor the chi-squared test applies."""
        return not (self.larger.spec.replicate and self.is_scaled) and not self._is_regular()

    @cached_property
    def scaled(self) -> FTest | None:
        pair, group = self, self._joint[0]
        if self.larger.spec.replicate:
            counts = evened_counts(self.larger.sample.rows.cells, self._dish[group])
            if counts is not None:
                pair = Pair(with_counts(self.smaller, counts), with_counts(self.larger, counts))
        cells = np.bincount(group, pair.larger.sample.rows.cells).astype(float)
        return scaled_test(pair.smaller, pair.larger, self._own, cells, pair.statistic)

    def p_value(self, drawn: Sequence[float] = ()) -> float | None:
        """Return None if replicates cannot tell. A bootstrap needs its `drawn_statistics`."""
        if drawn:
            return float(bootstrap_p_value(self._observed, np.array(drawn)))
        if not self.is_scaled:
            return chi2_p_value(self.statistic, self.df)
        return self.scaled.p_value if self.scaled else None

    def support(self) -> tuple[float, float]:
        """Return the statistic that independent cells would need, and the design effect."""
        if self.is_scaled:
            if self.scaled is None:
                return 0.0, 1.0
            return self.scaled.equivalent, self.scaled.design_effect
        if not self._within_dishes:
            effect = self._effect_of_repeats()
            return self.statistic / effect, effect
        gain, extra = self._observed, self._fields_gained_in_dishes()
        if gain > 0 and extra > 0 and self.df > 0:
            # Each dish gains by chance from its extra fields, and pooled cells from the dishes.
            chance = special.chdtrc(extra, gain)
            gain = special.chdtri(self.df, chance) if chance > 1e-300 else gain - extra
            gain = min(gain, self.statistic)
        return float(gain), 1.0

    def _effect_of_repeats(self) -> float:
        """Return the variance of the likelihood ratio by cell, over that by row."""
        ids, places = self.larger.ids, np.flatnonzero(self.larger.sample.rows.cells)
        assert ids is not None
        places = places[self._other_shape[self._joint[0][places]]]
        gains = row_scores(self.larger.model, self.larger.fields, places)[0]
        gains -= row_scores(self.smaller.model, self.smaller.fields, places)[0]
        gains -= gains.mean()
        return max(
            float(np.sum(np.bincount(ids[places], gains) ** 2) / (gains @ gains + 1e-300)), 1
        )

    @cached_property
    def _dish(self) -> Ints:
        """By pair of groups: its dish, as the finer of the two models divides the replicates."""
        smaller = dish_of_groups(self.smaller.model)[self._own[0]]
        larger = dish_of_groups(self.larger.model)[self._own[1]]
        return np.unique(smaller * (larger.max() + 1) + larger, return_inverse=True)[1]

    def _fields_gained_in_dishes(self) -> int:
        first = np.unique(self._dish, return_index=True)[1]
        counts = []
        for fit, own in zip((self.smaller, self.larger), self._own, strict=True):
            present = fit.model.present[fit.model.groups.condition[own[first]]]
            counts.append(int(np.sum(present * np.diff(fit.model.offsets)[: present.shape[1]])))
        return counts[1] - counts[0]

    def _gain_in_dishes(self, group: Ints, rows: Observations, points: Sequence[Floats]) -> float:
        """Return the statistic with each dish fitted alone, from the two pooled optima."""
        totals = [0.0, 0.0]
        used = np.flatnonzero((rows.cells > 0) & self._other_shape[group])
        for places in filter(len, places_by_code(self._dish[group[used]])):
            for k, fit in enumerate((self.smaller, self.larger)):
                cells = CellCounts.collapsed(self._own[k][group[used[places]]], rows[used[places]])
                totals[k] += fit_dish(fit, points[k], cells)[2]
        return 2 * (totals[1] - totals[0])

    @cached_property
    def _observed(self) -> float:
        """The counterpart of `drawn_statistics` in the measured cells."""
        if not self._within_dishes:
            return self.statistic
        points = self.smaller.x, self.larger.x
        return self._gain_in_dishes(self._joint[0], self.larger.sample.rows, points)

    def _is_regular(self) -> bool:
        """Whether the smaller model lies inside the larger, clear of its bounds and its ridges."""
        smaller, larger = self.smaller, self.larger
        if self._other_shape.any() or larger.model.unknowns.priors.any():
            return False
        objective, targets = larger.objective, np.empty_like(larger.fields)
        targets[self._own[1]] = smaller.fields[self._own[0]]
        wanted = weighed(objective, targets[None, objective.terms.groups])
        x = objective.match_fields(larger.x, wanted, tolerance=FINE)[0]
        lower, upper = objective.lower, objective.upper
        inside = (lower + 1e-6 < x) & (x < upper - 1e-6)
        if abs(objective.values(x)[0] - smaller.optimum.value) > SAME or not inside.all():
            return False
        return len(x) > _LARGEST_RANK_CHECK or self._has_full_rank(x)

    def _has_full_rank(self, x: Floats) -> bool:
        """Each parameter must still move the fields, about as it does in its own fit."""
        own, here = (self.larger.model.of_groups(at)[1] for at in (self.larger.x, x))
        sizes = np.sqrt((own * own).sum(axis=0)) + 1e-150
        return bool(
            np.linalg.eigvalsh((here.T @ here).toarray() / sizes / sizes[:, None])[0] > 1e-9
        )

    @cached_property
    def _resampler(self) -> Resampler:
        return bootstrap_of(self.smaller, self._joint[0], self._own[0])

    def drawn_statistics(
        self, key: list[int], draws: range, again: Refit = _searched_again
    ) -> list[float]:
        """On data from the smaller model."""
        found = []
        for draw in draws:
            random = np.random.default_rng([*key, draw])
            group, rows = self._resampler.bootstrap(random)
            smaller, larger = (
                again(fit, CellCounts.collapsed(own[group], rows), random)
                for fit, own in zip((self.smaller, self.larger), self._own, strict=True)
            )
            # A draw that cannot be fitted counts against the larger model.
            fitted = np.isfinite([smaller.value, larger.value]).all()
            if not fitted:
                found.append(float(np.finfo(float).max))
            elif self._within_dishes:
                found.append(self._gain_in_dishes(group, rows, (smaller.x, larger.x)))
            else:
                found.append(self._twice_the_gain(smaller, larger))
            if self.smaller.cancelled[0]:
                break
        return found
