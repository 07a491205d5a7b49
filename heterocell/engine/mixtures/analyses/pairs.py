"""Two fits of the same cells, as a test sees them, whether they are of one column or several."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
from scipy import special

from heterocell.engine.inference.comparison import FTest, chi2_p_value
from heterocell.engine.inference.fit import ObjectiveFit

Fit = TypeVar("Fit", bound=ObjectiveFit)
# The statistic of a draw that cannot be fitted, which so counts against the larger model.
UNFITTED = float(np.finfo(float).max)


class RatioPair(ABC, Generic[Fit]):
    """A smaller and a larger fit of `n_cells` cells, with the same `replicate` column or none.

    `statistic` is twice the larger one's gain in log-likelihood.
    """

    def __init__(self, smaller: Fit, larger: Fit, statistic: float, n_cells: int) -> None:
        self.smaller, self.larger = self._fits = smaller, larger
        self.df = len(larger.x) - len(smaller.x)
        self.statistic, self.n_cells = statistic, n_cells

    @property
    @abstractmethod
    def is_independent(self) -> bool:
        """Whether cells count one by one, as they also do in a test for replicate effects."""

    @property
    @abstractmethod
    def _same_shape(self) -> bool:
        """Whether the two give all cells the same families, scales and components."""

    @property
    @abstractmethod
    def scaled(self) -> FTest | None:
        """The F-test, or None if the replicates cannot tell the two apart."""

    @property
    @abstractmethod
    def observed(self) -> float:
        """The counterpart of `drawn_statistics` in the measured cells."""

    @abstractmethod
    def needs_bootstrap(self) -> bool:
        """Return whether neither the F-test nor the chi-squared test applies."""

    @abstractmethod
    def _drawn_statistic(self, random: np.random.Generator) -> float:
        """Return the statistic on one dataset that is drawn from the smaller model."""

    @abstractmethod
    def _support_of_shape(self) -> tuple[float, float]:
        """Return `support` where the models differ in shape."""

    @property
    def is_scaled(self) -> bool:
        """Whether cells are clustered and the models differ only in formulas or sharing."""
        return not self.is_independent and self._same_shape

    def p_value(self) -> float | None:
        """Return the p-value of a pair that needs no bootstrap; None if it is unknown."""
        if not self.is_scaled:
            return chi2_p_value(self.statistic, self.df)
        return self.scaled.p_value if self.scaled else None

    def support(self) -> tuple[float, float]:
        """Return the statistic that independent cells would need, and the design effect."""
        if not self.is_scaled:
            return self._support_of_shape()
        return (self.scaled.equivalent, self.scaled.design_effect) if self.scaled else (0.0, 1.0)

    def _support_in_dishes(self, gain: float, extra: int) -> tuple[float, float]:
        """Return `support`, given the statistic within dishes and the fields that they gain."""
        if gain > 0 and extra > 0 and self.df > 0:
            # Each dish gains by chance from its extra fields, and pooled cells from the dishes.
            chance = special.chdtrc(extra, gain)
            gain = special.chdtri(self.df, chance) if chance > 1e-300 else gain - extra
            gain = min(gain, self.statistic)
        return float(gain), 1.0

    def drawn_statistics(self, key: list[int], draws: range) -> list[float]:
        """Return the statistic on data drawn from the smaller model, seeded by `key` and draw.

        A statistic below `observed` may be too high, which does not change the p-value.
        """
        found = []
        for draw in draws:
            found.append(self._drawn_statistic(np.random.default_rng([*key, draw])))
            if self.smaller.objective.cancelled[0]:
                break
        return found
