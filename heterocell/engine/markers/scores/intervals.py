"""Confidence intervals of scores, paired comparisons, and the correction of the winner's curse.

`blocks` (sets, blocks) holds the cells' influence values on each set's score, summed in blocks.
Sets share their cells, so the products of its rows give the covariance of the scores.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.statistics import Z_95

# With their antithetic copies, these leave 40 draws beyond the 95% quantile.
_DRAWS = 400
# The noise that is added to pick a winner, in standard errors. Less would mimic the real choice
# better, but would make the score of that choice noisier.
_FISSION_SCALE = 0.6
# A set that is this many standard errors behind the best does not win in any draw.
_HOPELESS_GAP = 6


@dataclass(frozen=True)
class BlockDesign:
    """How many blocks hold cells, and whether the cells of a block may share their errors."""

    n_blocks: int
    clustered: bool

    @property
    def inflation(self) -> float:
        """Return the factor on a standard error that is estimated from G blocks.

        It holds Student's t on G − 1 degrees of freedom and the correction G/(G − 1), as for
        clustered errors (Cameron and Miller 2015, J. Hum. Resour. 50:317).
        """
        degrees = max(self.n_blocks - 1, 1)
        return float(special.stdtrit(degrees, 0.975) / Z_95 * (1 + 1 / degrees) ** 0.5)

    def errors(self, variance: Floats, blocks: Floats) -> Floats:
        """Return standard errors: that of independent cells, or a larger one between clusters."""
        between = np.linalg.norm(blocks, axis=-1) * self.inflation if self.clustered else 0
        return np.maximum(np.sqrt(variance), between)

    def paired_errors(self, blocks: Floats, reference: Floats) -> Floats:
        """Return the standard error of each set's difference from the `reference` (blocks,)."""
        return np.asarray(np.linalg.norm(blocks - reference, axis=-1) * self.inflation)


def _auc_variance(auc: Floats, m: float, n: float) -> Floats:
    """Return the variance of an AUC on classes of m and n cells, under an exponential model.

    The formula is Hanley and McNeil's (1982, Radiology 143:29), made symmetric in the class sizes
    by Newcombe (2006, Stat. Med. 25:559).
    """
    shared = ((m + n) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
    return auc * (1 - auc) * (1 + shared) / (m * n)


def auc_interval(auc: Floats, error: Floats, class_sizes: Floats) -> Floats:
    """Return 95% score intervals (sets, 2) of AUCs (sets,) with standard errors `error`.

    As in Newcombe (2006, Stat. Med. 25:559), the variance changes with the hypothesised AUC. So the
    interval stays within 0 and 1, and keeps a width under perfect separation. Here that variance is
    rescaled to the estimated one.
    """
    m = float(len(class_sizes) / (1 / class_sizes).sum())
    m, n = class_sizes if len(class_sizes) == 2 else (m, m * (len(class_sizes) - 1))
    # The estimated variance rests on the cells of the smaller class that are out of order, so its
    # ratio to the model's is shrunk towards 1 where they are few. The weights 4 and 2 have no
    # published source; the tests check the coverage that they give.
    information = 4 * min(m, n) * np.minimum(auc, 1 - auc)
    ratio = (information * error**2 / (_auc_variance(auc, m, n) + 1e-300) + 2) / (information + 2)
    inside, outside = np.array([auc, auc]), np.array([0 * auc, 0 * auc + 1])
    # Bisection finds both ends to 2⁻³².
    for _ in range(32):
        middle = (inside + outside) / 2
        holds = (middle - auc) ** 2 <= Z_95**2 * ratio * _auc_variance(middle, m, n)
        inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
    return inside.T


class GapsToBest(NamedTuple):
    """How far each set's score lies below the best, and the best score without selection bias."""

    # What the winner can be expected to score on new cells.
    debiased_score: float
    gaps: Floats
    # Half-widths of intervals around the gaps that hold all at once.
    margins: Floats


def compare_with_best(
    scores: Floats, blocks: Floats, design: BlockDesign, rng: Generator
) -> GapsToBest:
    """Compare scores (sets,) with the first, which is the best.

    The simultaneous intervals are Dunnett's (1955, JASA 50:1096), with the critical value from a
    Gaussian multiplier bootstrap (Chernozhukov et al. 2013, Ann. Stat. 41:2786).
    """
    gaps, errors = scores[0] - scores, design.paired_errors(blocks, blocks[0])
    normal = rng.standard_normal((blocks.shape[1], _DRAWS), dtype=np.float32)
    contenders = np.flatnonzero(gaps <= _HOPELESS_GAP * errors)
    noise = blocks[contenders].astype(np.float32) @ normal
    noise = np.hstack([noise, -noise])
    contrasts = (noise - noise[0]) * (design.inflation / (errors[contenders, None] + 1e-30))
    critical = max(float(np.quantile(contrasts.max(axis=0), 0.95)), Z_95)
    margins = critical * errors
    tied = (gaps <= margins)[contenders]
    return GapsToBest(_debiased_score(scores[contenders], noise.astype(float), tied), gaps, margins)


def _debiased_score(scores: Floats, noise: Floats, tied: Bools) -> float:
    """Return the score that the winner can expect on new cells, from `noise` (sets, draws).

    By data fission (Leiner et al., arXiv:2112.11079), score + t·noise and score − noise/t are
    independent, so the first can pick a winner and the second score it.
    """
    spreads = noise.std(axis=1)
    if not spreads.any():
        return float(scores[0])
    # Scores vary less near the top, so a rival that got there would vary as the winner does.
    at_top = max(spreads[0], spreads[spreads > 0].min())
    noise = noise * (at_top / np.maximum(spreads, at_top))[:, None]
    picked = (scores[:, None] + _FISSION_SCALE * noise).argmax(axis=0)
    fair = (scores[picked] - noise[picked, np.arange(len(picked))] / _FISSION_SCALE).mean()
    # The winner is no worse than a set drawn blindly from its equals.
    return float(min(max(fair, np.median(scores[tied]) - at_top / 2), scores[0]))


def group_ranks(scores: Floats, among: Floats) -> Floats:
    """Rank scores (sets, groups) `among` others in each group, from 1. Ties get their mean rank."""
    ranks = np.empty(scores.shape)
    for group, others in enumerate(np.sort(-among, axis=0).T):
        sides = (np.searchsorted(others, -scores[:, group], side) for side in ("left", "right"))
        ranks[:, group] = (sum(sides) + 1) / 2
    return ranks


def concordance(ranks: Floats) -> float | None:
    """Return Kendall's W of ranks (sets, groups), or None if they are all tied.

    The source is Kendall and Babington Smith (1939, Ann. Math. Stat. 10:275).
    """
    deviations = ranks - ranks.mean(axis=0)
    spread = (deviations**2).sum() * ranks.shape[1]
    return float((deviations.sum(axis=1) ** 2).sum() / spread) if spread else None
