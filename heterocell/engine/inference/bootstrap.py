"""A bootstrap test that stops drawing once its answer is plain."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.comparison import NO_GAIN

# The first look comes after a tenth of the draws, and after at least so many.
_FIRST_DRAWS = 20
# Each later look comes after this many times the draws of the one before.
_GROWTH = 1.5
# No p-value is settled as large by fewer draws that reach the statistic.
_FEWEST_REACHING = 10
_LEVEL = 0.05


@dataclass(frozen=True)
class Bootstrap:
    """The `observed` statistics, and those `drawn` so far, which have the draws as a first axis.

    It takes `draws` draws, unless every p-value is settled earlier in one of two ways:

    - So many draws have reached the statistic that p would end above `level` and 0.05, whatever the
      rest gave (Besag and Clifford 1991, Biometrika 78:301).
    - The statistic lies sqrt(draws) standard deviations above the mean of the draws. By Cantelli's
      inequality no distribution has more than 1 / (draws + 1) out there, the least possible p.
    """

    observed: Floats | float
    drawn: Floats | list[float]
    draws: int
    level: float = _LEVEL
    # Draws can agree by luck, so their standard deviation counts as at least this. The default is
    # for a likelihood ratio, and is that of chi-squared with two degrees of freedom.
    least_spread: float = 2.0

    @cached_property
    def _drawn(self) -> Floats:
        return np.asarray(self.drawn, dtype=float)

    @property
    def made(self) -> int:
        """The number of draws so far."""
        return len(self._drawn)

    @property
    def _reaching(self) -> Ints:
        return np.asarray(np.sum(self._drawn + NO_GAIN >= self.observed, axis=0))

    @property
    def _is_far_out(self) -> Bools:
        # A draw that could not be fitted has the largest number, and so leaves nothing far out.
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.maximum(self._drawn.std(axis=0, ddof=1), self.least_spread)
            bound = self._drawn.mean(axis=0) + math.sqrt(self.draws) * spread
        return np.asarray(bound < self.observed)

    def next_draws(self) -> range:
        """Return the numbers of the draws to make before the next look; none once it is done."""
        if not self.made:
            return range(min(max(_FIRST_DRAWS, self.draws // 10), self.draws))
        enough = max(_FEWEST_REACHING, int(max(self.level, _LEVEL) * (self.draws + 1) + 1e-9))
        if ((self._reaching >= enough) | self._is_far_out).all():
            return range(0)
        return range(self.made, min(math.ceil(_GROWTH * self.made), self.draws))

    def p_value(self) -> Floats:
        """Return the share of draws that reach each observed statistic.

        The observed one counts as a draw (Davison and Hinkley 1997, Bootstrap Methods, ch. 4).
        """
        draws = np.where(self._is_far_out, self.draws, self.made)
        return np.asarray((1 + self._reaching) / (1 + draws))
