"""Likelihood-ratio tests between fits of the same rows."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.inference.comparison import NO_GAIN, FTest
from heterocell.engine.inference.objective import FINE
from heterocell.engine.inference.optimum import SAME, Optimum, optima
from heterocell.engine.mixtures.analyses.binned_draws import BinCounts, BinnedDraws, binned_draws
from heterocell.engine.mixtures.analyses.pairs import UNFITTED, RatioPair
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
from heterocell.engine.mixtures.modelling.scores import row_scores
from heterocell.engine.mixtures.search.multistart import refit
from heterocell.engine.mixtures.search.seeds import with_strengths
from heterocell.engine.tables.groups import places_by_code

# Above this many parameters the check of the rank, whose cost is cubic, is skipped.
_LARGEST_RANK_CHECK = 1500
# Draws are binned from so many cells on, if that leaves one row for so many cells or more.
_FEWEST_BINNED_CELLS, _CELLS_FOR_BIN = 10_000, 8
# In standard deviations of a component. Only in a single group does a fit seek tight clusters.
_BIN_WIDTH, _BIN_WIDTH_IN_ONE_GROUP = 0.1, 0.03
# A component has about so many parameters.
_FEWEST_DF = 3


class Pair(RatioPair[MixtureFit]):
    """Two fits of one column. If `conditions` are given, refits of draws search only those anew."""

    def __init__(
        self, smaller: MixtureFit, larger: MixtureFit, conditions: Sequence[int] | None = None
    ) -> None:
        few, many = (score(fit.model, fit.optimum).log_likelihood for fit in (smaller, larger))
        super().__init__(smaller, larger, 2 * (many - few), larger.sample.n_cells)
        self._conditions = conditions

    @cached_property
    def _joint(self) -> tuple[Ints, tuple[Ints, Ints]]:
        """Each row's joint group, and each joint group's group in the smaller and in the larger."""
        width = len(self.larger.model.cells)
        codes = self.smaller.sample.group * width + self.larger.sample.group
        joint, group = np.unique(codes, return_inverse=True)
        return group, (joint // width, joint % width)

    @property
    def _own(self) -> tuple[Ints, Ints]:
        return self._joint[1]

    @cached_property
    def _other_shape(self) -> Bools:
        """For each joint group, whether the models give it other families, scales or components."""
        families = [[part.family for part in fit.spec.parts] for fit in self._fits]
        if families[0] != families[1] or self.smaller.sample.scale != self.larger.sample.scale:
            return np.ones(len(self._own[0]), dtype=bool)
        return np.asarray((self._present(0) != self._present(1)).any(axis=1))

    def _present(self, which: int) -> Bools:
        """Return the components that the smaller (0) or the larger model gives each joint group."""
        model = self._fits[which].model
        return model.present[model.groups.condition[self._own[which]]]

    @cached_property
    def is_independent(self) -> bool:
        if not self.larger.spec.replicate:
            return self.larger.ids is None
        own = [replicate_parameters(fit.model).sum() for fit in self._fits]
        return bool(0 < self.df <= own[1] - own[0]) and self._same_shape

    @property
    def _same_shape(self) -> bool:
        return not self._other_shape.any()

    @property
    def _within_dishes(self) -> bool:
        return bool(self.larger.spec.replicate and self._other_shape.any())

    def needs_bootstrap(self) -> bool:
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

    def _support_of_shape(self) -> tuple[float, float]:
        if self._within_dishes:
            return self._support_in_dishes(self._exact, self._fields_gained_in_dishes())
        effect = self._effect_of_repeats()
        return self.statistic / effect, effect

    def _effect_of_repeats(self) -> float:
        """Return the variance of the likelihood ratio by cell, over that by row."""
        ids, places = self.larger.ids, np.flatnonzero(self.larger.sample.rows.cells)
        assert ids is not None
        places = places[self._other_shape[self._joint[0][places]]]
        smaller, larger = (
            row_scores(fit.model, fit.fields, places)[0]
            + fit.sample.scale.log_jacobians(fit.sample.rows[places])
            for fit in self._fits
        )
        gains = larger - smaller
        gains -= gains.mean()
        by_cell = np.sum(np.bincount(ids[places], gains) ** 2)
        return max(float(by_cell / (gains @ gains + 1e-300)), 1)

    @cached_property
    def _dish(self) -> Ints:
        """Each joint group's dish, as the finer of the two models divides the replicates."""
        smaller = dish_of_groups(self.smaller.model)[self._own[0]]
        larger = dish_of_groups(self.larger.model)[self._own[1]]
        return np.unique(smaller * (larger.max() + 1) + larger, return_inverse=True)[1]

    def _fields_gained_in_dishes(self) -> int:
        first = np.unique(self._dish, return_index=True)[1]
        counts = []
        for k, fit in enumerate(self._fits):
            present = self._present(k)[first]
            counts.append(int(np.sum(present * np.diff(fit.model.offsets)[: present.shape[1]])))
        return counts[1] - counts[0]

    def _for_both(self, rows: Observations) -> list[Observations]:
        """Return rows that are on the smaller fit's scale, on that of each fit."""
        return [fit.sample.scale.converted(rows, self.smaller.sample.scale) for fit in self._fits]

    def _gain_in_dishes(
        self, group: Ints, rows: Sequence[Observations], points: Sequence[Floats]
    ) -> float:
        """Return the statistic with each dish fitted alone, from the two pooled optima."""
        totals = [0.0, 0.0]
        used = np.flatnonzero((rows[0].cells > 0) & self._other_shape[group])
        for places in filter(len, places_by_code(self._dish[group[used]])):
            for k, fit in enumerate(self._fits):
                cells = CellCounts.collapsed(
                    self._own[k][group[used[places]]], rows[k][used[places]]
                )
                totals[k] += fit_dish(fit, points[k], cells)[2]
        return 2 * (totals[1] - totals[0])

    @cached_property
    def _exact(self) -> float:
        """The statistic of the measured cells; within dishes, if the test is."""
        if not self._within_dishes:
            return self.statistic
        points = self.smaller.x, self.larger.x
        return self._gain_in_dishes(self._joint[0], [fit.sample.rows for fit in self._fits], points)

    @cached_property
    def observed(self) -> float:
        """The counterpart of `drawn_statistics` in the measured cells.

        Where draws are binned, these cells are binned alike. Or else they alone could gain from a
        chance cluster that is narrower than a bin. What no such cluster could gain still counts.
        """
        if not self._bins:
            return self._exact
        measured = self._resampler.cells
        group, rows = measured.group, self._for_both(self._bins.coarsened(measured.rows))
        smaller, larger = (
            _nearest_optimum(fit, CellCounts.collapsed(own[group], each))
            for fit, own, each in zip(self._fits, self._own, rows, strict=True)
        )
        # Among n cells, chance adds under log(n) / 3 for each parameter of such a cluster.
        beyond_chance = self._exact - max(self.df, _FEWEST_DF) * math.log(self.n_cells) / 3
        return max(beyond_chance, self._statistic_of(group, rows, smaller, larger, -np.inf))

    def _statistic_of(
        self,
        group: Ints,
        rows: Sequence[Observations],
        smaller: Optimum,
        larger: Optimum,
        if_unfitted: float,
    ) -> float:
        """Return the statistic of some rows, given each model's optimum on them."""
        if not np.isfinite([smaller.value, larger.value]).all():
            return if_unfitted
        if self._within_dishes:
            return self._gain_in_dishes(group, rows, (smaller.x, larger.x))
        gain = score(self.larger.model, larger).log_likelihood
        return 2 * (gain - score(self.smaller.model, smaller).log_likelihood)

    def _is_regular(self) -> bool:
        """Return whether the smaller model lies inside the larger, clear of bounds and ridges.

        Only then does the statistic follow the chi-squared distribution.
        """
        smaller, larger = self.smaller, self.larger
        if self._other_shape.any() or larger.model.parameters.priors.any():
            return False
        objective = larger.objective
        targets = np.empty_like(larger.fields)
        targets[self._own[1]] = smaller.fields[self._own[0]]
        wanted = with_strengths(objective, targets[None, objective.terms.groups])
        x = objective.match_fields(larger.x, wanted, tolerance=FINE)[0]
        inside = (objective.lower + 1e-6 < x) & (x < objective.upper - 1e-6)
        if abs(objective.values(x)[0] - smaller.optimum.value) > SAME or not inside.all():
            return False
        return len(x) > _LARGEST_RANK_CHECK or self._has_full_rank(x)

    def _has_full_rank(self, x: Floats) -> bool:
        """Return whether each parameter still moves the fields at x, as in its own fit."""
        own, here = (self.larger.model.of_groups(at)[1] for at in (self.larger.x, x))
        sizes = np.sqrt((own * own).sum(axis=0)) + 1e-150
        gram = (here.T @ here).toarray() / sizes / sizes[:, None]
        return bool(np.linalg.eigvalsh(gram)[0] > 1e-9)

    @cached_property
    def _resampler(self) -> Resampler:
        return bootstrap_of(self.smaller, self._joint[0], self._own[0])

    @cached_property
    def _bins(self) -> BinnedDraws | None:
        if self.n_cells < _FEWEST_BINNED_CELLS:
            return None
        # Each group is kept, since a formula's misfit depends on where its covariates lie.
        block = np.arange(len(self._own[0]))
        width = _BIN_WIDTH if len(block) > 1 else _BIN_WIDTH_IN_ONE_GROUP
        return binned_draws(self._resampler, block, width, self.n_cells / _CELLS_FOR_BIN)

    def _drawn_statistic(self, random: np.random.Generator) -> float:
        conditions = self._conditions
        group, drawn = (self._bins or self._resampler).bootstrap(random)
        rows = self._for_both(drawn)
        counts = BinCounts if self._bins and self._bins.is_fine else CellCounts
        cells = [counts.collapsed(self._own[k][group], rows[k]) for k in (0, 1)]
        larger = refit(self.larger.objective_on(cells[1]), self.larger.x, random, conditions)
        # A search can only raise the smaller model, so a draw that falls short needs none.
        smaller = _nearest_optimum(self.smaller, cells[0])
        statistic = self._statistic_of(group, rows, smaller, larger, UNFITTED)
        if statistic + NO_GAIN < self.observed and not len(smaller.collapsed):
            return statistic
        smaller = refit(self.smaller.objective_on(cells[0]), self.smaller.x, random, conditions)
        return self._statistic_of(group, rows, smaller, larger, UNFITTED)


def _nearest_optimum(fit: MixtureFit, cells: CellCounts) -> Optimum:
    """Return the optimum on other cells that the fit's own leads to, without a search."""
    return optima(fit.objective_on(cells).maximise(fit.x))[0]
