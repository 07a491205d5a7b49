"""Compares fits by AIC, BIC, evidence and tests, also where their cells are not independent.

Each fit is then scored against a neighbour. The likelihood ratio between them is replaced by the
one that independent cells would need for the same support, and BIC counts the effective cells.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import compress
from typing import Any, Generic, NamedTuple

import numpy as np

from heterocell.engine.inference.bootstrap import Bootstrap
from heterocell.engine.inference.comparison import compared, next_smaller, score_of
from heterocell.engine.mixtures.analyses.density import MixtureDensity
from heterocell.engine.mixtures.analyses.pairs import Fit, RatioPair
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_hypotheses import ComparisonResult, RatioTest
from heterocell.schemas.mixture_results import Score
from heterocell.schemas.problems import quoted

# With fewer cells than this, BIC would ask less of a parameter than AIC does.
_FEWEST_CELLS = 8
_EVIDENCE_ESS = 1000
_WARNINGS = {
    "too_few_replicates": "The effect that {} adds could just as well be a difference between "
    "replicates. So it has no p-value, and gains nothing in AIC or BIC. Measure each treatment in "
    "two or more replicates. If the fit has a scale or an offset for each replicate, then each "
    "replicate must also hold several treatments.",
    "collapsed_component": "A component of {} has shrunk onto one or two values, which makes the "
    "fit look better than it is. Fit it again with fewer components, or with a shared spread.",
    "not_converged": "The sampling of {} did not settle, so its Bayes factor is uncertain. Give "
    "its parameters narrower priors or bounds, or go by the BIC.",
}


class Correction(NamedTuple):
    """What to add to a fit's criteria. Half of that for BIC comes off its log evidence."""

    aic: float = 0.0
    bic: float = 0.0

    def applied(self, raw: Score) -> Score:
        """Return the score with its criteria corrected."""
        return raw.model_copy(update={"aic": raw.aic + self.aic, "bic": raw.bic + self.bic})


def correction(pair: RatioPair[Any]) -> Correction:
    """Return the correction of the larger fit, if the smaller has none."""
    if pair.is_independent:
        return Correction()
    equivalent, design_effect = pair.support()
    cells = pair.n_cells
    effective_cells = min(max(cells / design_effect, _FEWEST_CELLS), cells)
    excess = pair.statistic - equivalent
    return Correction(excess, excess + pair.df * math.log(effective_cells / cells))


def evidence_of(fit: MixtureFit, seed: int) -> tuple[float | None, bool]:
    """Return a fit's log evidence, and whether its chains converged."""
    if not fit.model.size:
        return fit.optimum.value, True
    # Imported here, since its libraries take a second to load.
    from heterocell.engine.inference.mcmc import PosteriorSampler

    summary = PosteriorSampler(MixtureDensity(fit, widen=False), seed, _EVIDENCE_ESS).run()
    return summary.log_evidence, not summary.unconverged(_EVIDENCE_ESS)


class FitComparison(Generic[Fit]):
    """Compares fits of the same `n_cells` cells, which have these `names` in the result."""

    def __init__(
        self,
        fits: Sequence[Fit],
        pair_type: Callable[[Fit, Fit], RatioPair[Fit]],
        n_cells: int,
        names: Sequence[str],
        seed: int,
    ) -> None:
        self._fits, self._names, self._seed = fits, names, seed
        self._scores = [score_of(fit.objective.parameters, fit.optimum, n_cells) for fit in fits]
        self._pair = cache(lambda smaller, larger: pair_type(fits[smaller], fits[larger]))

    def pair(self, smaller: int, larger: int) -> RatioPair[Fit]:
        """Return the pair of the fits with these indices."""
        return self._pair(smaller, larger)

    def tested_pairs(self) -> list[tuple[int, int]]:
        """Return the indices of each fit's next smaller one, if it has one, and of itself."""
        below = [next_smaller(self._scores, k) for k in range(len(self._fits))]
        return [(smaller, k) for k, smaller in enumerate(below) if smaller is not None]

    def result(
        self,
        tested: Mapping[tuple[int, int], Bootstrap | None],
        evidence: Sequence[tuple[float | None, bool]],
    ) -> ComparisonResult:
        """Return the result, given the pairs to test with their bootstraps, and any evidence."""
        names = self._names
        changes, untestable = self._corrections()
        tests = [self._test(*pair, bootstrap) for pair, bootstrap in tested.items()]
        untested = {names[k] for k in untestable} | {t.larger for t in tests if t.p_value is None}
        collapsed = [len(fit.optimum.collapsed) for fit in self._fits]
        flagged = {
            "too_few_replicates": [name for name in names if name in untested],
            "collapsed_component": list(compress(names, collapsed)),
            "not_converged": list(compress(names, (not converged for _, converged in evidence))),
        }
        warnings = [
            Notice(code=code, message=_WARNINGS[code].format(quoted(fits)))
            for code, fits in flagged.items()
            if fits
        ]
        scores = [change.applied(each) for change, each in zip(changes, self._scores, strict=True)]
        values = [value for value, _ in evidence]
        log_evidence = None
        if values and None not in values:
            log_evidence = np.array(values) - [change.bic / 2 for change in changes]
        models = compared(names, scores, log_evidence)
        return ComparisonResult(models=models, tests=tests, seed=self._seed, warnings=warnings)

    def _test(self, smaller: int, larger: int, bootstrap: Bootstrap | None) -> RatioTest:
        pair = self.pair(smaller, larger)
        scaled = pair.is_scaled and not bootstrap
        return RatioTest(
            smaller=self._names[smaller],
            larger=self._names[larger],
            statistic=pair.statistic,
            df=pair.df,
            method="bootstrap" if bootstrap else "F" if scaled else "chi2",
            p_value=float(bootstrap.p_value()) if bootstrap else pair.p_value(),
            draws=bootstrap.made if bootstrap else None,
            design_effect=pair.scaled.design_effect if scaled and pair.scaled else None,
        )

    def _corrections(self) -> tuple[list[Correction], list[int]]:
        """Return each fit's correction, and the fits that the replicates cannot test."""
        scores = self._scores
        found = [Correction()] * len(scores)
        untestable = []
        best_of_size: dict[int, int] = {}
        ranks = [(each.n_parameters, -each.log_likelihood) for each in scores]
        for k in sorted(range(len(scores)), key=ranks.__getitem__):
            best = best_of_size.setdefault(scores[k].n_parameters, k)
            neighbour = next_smaller(scores, k) if best == k else best
            if neighbour is None:
                continue
            # Of two fits of one size, the better shows how the replicates vary.
            pair = self.pair(neighbour, k) if best == k else self.pair(k, neighbour)
            sign = 1 if best == k else -1
            step, base = correction(pair), found[neighbour]
            found[k] = Correction(base.aic + sign * step.aic, base.bic + sign * step.bic)
            if pair.is_scaled and pair.scaled is None and (pair.df or pair.statistic > 1e-3):
                untestable.append(k)
        return found, untestable
