"""AIC, BIC and evidence for a choice between fits whose cells are not independent.

Each fit is scored against a neighbour. The likelihood ratio between them is replaced by the one
that independent cells would need for the same support, and BIC counts the effective cells.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.fitting.fit import MixtureFit, score
from heterocell.schemas.mixture_results import Score

# With fewer cells than this, BIC would ask less of a parameter than AIC does.
_FEWEST_CELLS = 8


class Correction(NamedTuple):
    """What to add to a fit's criteria. Half of that for BIC comes off its log evidence."""

    aic: float = 0.0
    bic: float = 0.0

    def applied(self, raw: Score) -> Score:
        return raw.model_copy(update={"aic": raw.aic + self.aic, "bic": raw.bic + self.bic})


def correction(pair: Pair) -> Correction:
    """Return the correction of the larger fit, if the smaller has none."""
    if pair.is_independent:
        return Correction()
    equivalent, design_effect = pair.support()
    cells = pair.larger.sample.n_cells
    worth = min(max(cells / design_effect, _FEWEST_CELLS), cells)
    unearned = pair.statistic - equivalent
    return Correction(unearned, unearned + pair.df * math.log(worth / cells))


def next_smaller(scores: Sequence[Score], larger: int) -> int | None:
    """Return the best of the fits with the next fewer parameters."""
    below = [k for k, each in enumerate(scores) if each.n_parameters < scores[larger].n_parameters]
    return max(
        below, key=lambda k: (scores[k].n_parameters, scores[k].log_likelihood), default=None
    )


def corrections(fits: Sequence[MixtureFit]) -> tuple[list[Correction], list[int]]:
    """Return each fit's correction, and the fits that the replicates cannot judge."""
    scores = [score(fit.model, fit.optimum) for fit in fits]
    found = [Correction()] * len(fits)
    unjudged = []
    best_of_size: dict[int, int] = {}
    ranks = [(each.n_parameters, -each.log_likelihood) for each in scores]
    for k in sorted(range(len(fits)), key=ranks.__getitem__):
        best = best_of_size.setdefault(scores[k].n_parameters, k)
        neighbour = next_smaller(scores, k) if best == k else best
        if neighbour is None:
            continue
        # Of two fits of one size, the better shows how the replicates vary.
        pair = Pair(fits[neighbour], fits[k]) if best == k else Pair(fits[k], fits[neighbour])
        sign = 1 if best == k else -1
        step, base = correction(pair), found[neighbour]
        found[k] = Correction(base.aic + sign * step.aic, base.bic + sign * step.bic)
        if pair.is_scaled and pair.scaled is None and (pair.df or pair.statistic > 1e-3):
            unjudged.append(k)
    return found, unjudged
