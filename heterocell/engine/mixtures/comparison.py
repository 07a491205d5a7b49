"""Likelihood-ratio tests between fits of the same rows."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.cells import Cells
from heterocell.engine.mixtures.fit import Fit, score
from heterocell.engine.mixtures.objective import FINE, Objective
from heterocell.engine.mixtures.resampling import Resampler
from heterocell.engine.mixtures.sample import Sample
from heterocell.engine.mixtures.search import SAME, Optimum, refit
from heterocell.engine.mixtures.seeds import weighed

Refit = Callable[[Fit, Cells, np.random.Generator], Optimum]
_LARGEST_RANK_CHECK = 1500


def same_rows(one: Sample, other: Sample) -> bool:
    """Whether both likelihoods are of the same observations, read in the same way."""

    def arrays(sample: Sample) -> list[np.ndarray]:
        rows = sample.rows
        return [sample.selection.rows.to_numpy(), *rows.bounds(), rows.cells, *(rows.window or ())]

    first, second = arrays(one), arrays(other)
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def _searched_again(fit: Fit, cells: Cells, random: np.random.Generator) -> Optimum:
    return refit(Objective(fit.model, cells, fit.cancelled), fit.x, random)


class Pair:
    def __init__(self, smaller: Fit, larger: Fit) -> None:
        self.smaller, self.larger = smaller, larger
        width = len(larger.model.cells)
        joint, group = np.unique(
            smaller.sample.group * width + larger.sample.group, return_inverse=True
        )
        self._group: Ints = group
        # For each pair of groups that has rows: that of the smaller model, and that of the larger.
        self._own = np.divmod(joint, width)

    def _twice_the_gain(self, smaller: Optimum, larger: Optimum) -> float:
        gain = score(self.larger.model, larger).log_likelihood
        return 2 * (gain - score(self.smaller.model, smaller).log_likelihood)

    def follows_chi_squared(self) -> bool:
        """Whether the smaller model lies inside the larger, clear of its bounds and its ridges."""
        smaller, larger = self.smaller, self.larger
        families = [[part.family for part in fit.spec.parts] for fit in (smaller, larger)]
        if families[0] != families[1] or larger.model.unknowns.priors.any():
            return False
        present = [
            fit.model.present[fit.model.groups.condition[own]]
            for fit, own in zip((smaller, larger), self._own, strict=True)
        ]
        if not np.array_equal(present[0], present[1]):
            return False
        objective, targets = larger.objective, np.empty_like(larger.fields)
        targets[self._own[1]] = smaller.fields[self._own[0]]
        wanted = weighed(objective, targets[None, objective.terms.groups])
        x = objective.aim(larger.x, wanted, tolerance=FINE)[0]
        lower, upper = objective.unknowns[:2]
        inside = (lower + 1e-6 < x) & (x < upper - 1e-6)
        if abs(objective.values(x)[0] - smaller.optimum.value) > SAME or not inside.all():
            return False
        return len(x) > _LARGEST_RANK_CHECK or self._has_full_rank(x)

    def _has_full_rank(self, x: Floats) -> bool:
        """Each parameter must still move the fields, about as it does in its own fit."""
        model = self.larger.model
        own, here = (
            model.linearised(at, model.slots, model.wiring.constants)[1]
            for at in (self.larger.x, x)
        )
        sizes = np.sqrt((own * own).sum(axis=0)) + 1e-150
        return bool(
            np.linalg.eigvalsh((here.T @ here).toarray() / sizes / sizes[:, None])[0] > 1e-9
        )

    @cached_property
    def _resampler(self) -> Resampler:
        cells = Cells.collapsed(self._group, self.smaller.sample.rows)
        return Resampler(self.smaller, cells, self._own[0])

    def drawn_statistics(
        self, key: list[int], draws: range, again: Refit = _searched_again
    ) -> list[float]:
        """On data from the smaller model."""
        found = []
        for draw in draws:
            random = np.random.default_rng([*key, draw])
            group, rows = self._resampler.bootstrap(random)
            smaller, larger = (
                again(fit, Cells.collapsed(own[group], rows), random)
                for fit, own in zip((self.smaller, self.larger), self._own, strict=True)
            )
            # A draw that cannot be fitted counts against the larger model.
            fitted = np.isfinite([smaller.value, larger.value]).all()
            found.append(self._twice_the_gain(smaller, larger) if fitted else np.finfo(float).max)
            if self.smaller.cancelled[0]:
                break
        return found
