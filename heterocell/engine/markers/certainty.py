"""How sure scores are: intervals, paired comparisons, and the bias of having won.

`blocks` has a row for each set: the cells' influences on its score, summed in blocks. Sets share
their cells, so the rows' products give the covariance of their errors.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import special

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.statistics import Z_95

_DRAWS = 400
# The noise that a redrawn choice of the winner sees, in standard errors.
_JITTER = 0.6


@dataclass(frozen=True)
class BlockDesign:
    """How many blocks hold cells, and whether the cells of a block may share their errors."""

    n_blocks: int
    clustered: bool

    @property
    def widening(self) -> float:
        """From the normal distribution to Student's, for a spread seen in so few blocks."""
        degrees = max(self.n_blocks - 1, 1)
        return float(special.stdtrit(degrees, 0.975) / Z_95 * (1 + 1 / degrees) ** 0.5)

    def errors(self, variance: Floats, blocks: Floats) -> Floats:
        """Standard errors, from the `variance` that independent cells would give."""
        between = np.linalg.norm(blocks, axis=-1) * self.widening if self.clustered else 0
        return np.maximum(np.sqrt(variance), between)

    def paired_errors(self, blocks: Floats, reference: Floats) -> Floats:
        return np.asarray(np.linalg.norm(blocks - reference, axis=-1) * self.widening)


def _auc_variance(auc: Floats, m: float, n: float) -> Floats:
    """Hanley and McNeil's, with Newcombe's symmetry in the class sizes."""
    shared = ((m + n) / 2 - 1) * ((1 - auc) / (2 - auc) + auc / (1 + auc))
    return auc * (1 - auc) * (1 + shared) / (m * n)


def auc_interval(auc: Floats, error: Floats, class_sizes: Floats) -> Floats:
    """A score interval: the variance is the estimated one at `auc`, and changes as a model's does.

    So it stays within 0 and 1, and keeps a width where the classes were split without a mistake.
    """
    m = float(len(class_sizes) / (1 / class_sizes).sum())
    m, n = class_sizes if len(class_sizes) == 2 else (m, m * (len(class_sizes) - 1))
    # The estimate rests on the cells of the smaller class that are out of order.
    evidence = 4 * min(m, n) * np.minimum(auc, 1 - auc)
    ratio = (evidence * error**2 / (_auc_variance(auc, m, n) + 1e-300) + 2) / (evidence + 2)
    inside, outside = np.array([auc, auc]), np.array([0 * auc, 0 * auc + 1])
    for _ in range(32):
        middle = (inside + outside) / 2
        holds = (middle - auc) ** 2 <= Z_95**2 * ratio * _auc_variance(middle, m, n)
        inside, outside = np.where(holds, middle, inside), np.where(holds, outside, middle)
    return inside.T


@dataclass(frozen=True)
class Contest:
    # What the winner can be expected to score on new cells.
    fair_score: float
    gaps: Floats
    # Half-widths of intervals around the gaps that hold all at once.
    margins: Floats


def contest(scores: Floats, blocks: Floats, sampling: BlockDesign, rng: Generator) -> Contest:
    """The first set is the winner."""
    gaps, errors = scores[0] - scores, sampling.paired_errors(blocks, blocks[0])
    normal = rng.standard_normal((blocks.shape[1], _DRAWS), dtype=np.float32)
    rivals = np.flatnonzero(gaps <= 6 * errors)
    noise = blocks[rivals].astype(np.float32) @ normal
    noise = np.hstack([noise, -noise])
    contrasts = (noise - noise[0]) * (sampling.widening / (errors[rivals, None] + 1e-30))
    critical = max(float(np.quantile(contrasts.max(axis=0), 0.95)), Z_95)
    margins = critical * errors
    fair_score = _fair_score(scores[rivals], noise.astype(float), (gaps <= margins)[rivals])
    return Contest(fair_score, gaps, margins)


def _fair_score(scores: Floats, noise: Floats, tied: Bools) -> float:
    """By data fission: score + t·noise and score − noise/t are independent, so the first can
    pick a winner and the second score it."""
    spreads = noise.std(axis=1)
    if not spreads.any():
        return float(scores[0])
    # Scores vary less near the top, so a rival that got there would vary as the winner does.
    at_top = max(spreads[0], spreads[spreads > 0].min())
    noise = noise * (at_top / np.maximum(spreads, at_top))[:, None]
    picked = (scores[:, None] + _JITTER * noise).argmax(axis=0)
    fair = (scores[picked] - noise[picked, np.arange(len(picked))] / _JITTER).mean()
    # The winner is no worse than a set drawn blindly from its equals.
    return float(min(max(fair, np.median(scores[tied]) - at_top / 2), scores[0]))


def concordance(ranks: Floats) -> float | None:
    """Kendall's W of the sets' ranks, one column for each group."""
    deviations = ranks - ranks.mean(axis=0)
    spread = (deviations**2).sum() * ranks.shape[1]
    return float((deviations.sum(axis=1) ** 2).sum() / spread) if spread else None
