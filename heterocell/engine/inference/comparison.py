"""Compares fits of the same data: criteria, their weights, and likelihood-ratio tests."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.inference.clusters import Jackknife
from heterocell.engine.inference.fit import ObjectiveFit
from heterocell.engine.inference.optimum import Optimum
from heterocell.engine.inference.parameters import Parameters
from heterocell.engine.inference.uncertainty import Quantities, Variation
from heterocell.schemas.fit_hypotheses import Compared
from heterocell.schemas.mixture_results import Score

# A statistic below this is rounding error.
NO_GAIN = 1e-6
# So is an eigenvalue below this share of the largest.
_NIL = 1e-10
# A few clusters can agree exactly by luck, so no p is below that of this many times the data.
_MOST_GAIN = 25


def score_of(parameters: Parameters, optimum: Optimum, n_observations: int) -> Score:
    """Return the log-likelihood at an optimum, without the priors, and its AIC and BIC."""
    likelihood = optimum.value - parameters.log_prior(optimum.x)[0]
    size = len(optimum.x)
    aic, bic = (penalty * size - 2 * likelihood for penalty in (2, math.log(n_observations)))
    return Score(log_likelihood=likelihood, n_parameters=size, aic=aic, bic=bic)


def compared(
    names: Sequence[str], scores: Sequence[Score], log_evidence: Floats | None = None
) -> list[Compared]:
    """Return each fit's criteria against the best, with Akaike weights and any Bayes factors."""
    columns = {}
    for criterion in ("aic", "bic"):
        values = np.array([getattr(each, criterion) for each in scores])
        columns[f"delta_{criterion}"] = values - values.min()
        columns[f"{criterion}_weight"] = special.softmax(-values / 2)
    if log_evidence is not None:
        columns["log_evidence"] = log_evidence
        columns["log_bayes_factor"] = log_evidence - log_evidence.max()
        columns["probability"] = special.softmax(log_evidence)
    return [
        Compared(fit=name, **dict(each), **{key: column[k] for key, column in columns.items()})
        for k, (name, each) in enumerate(zip(names, scores, strict=True))
    ]


def next_smaller(scores: Sequence[Score], larger: int) -> int | None:
    """Return the index of the best of the fits with the next fewer parameters, if any."""
    below = [k for k, each in enumerate(scores) if each.n_parameters < scores[larger].n_parameters]
    return max(
        below, key=lambda k: (scores[k].n_parameters, scores[k].log_likelihood), default=None
    )


def chi2_p_value(statistic: float, df: int) -> float:
    """Return the p-value of twice a gain in log-likelihood, for regular nested models (Wilks)."""
    return float(special.chdtrc(df, max(statistic, 0)))


class FTest(NamedTuple):
    """A likelihood-ratio test that allows for clusters."""

    p_value: float
    # How many times larger the variance is than independent observations would give.
    design_effect: float
    # The statistic that gives independent observations this p; below 0 if the smaller fits better.
    equivalent: float


def f_test(
    larger: ObjectiveFit,
    contrasts: Quantities,
    statistic: float,
    n_observations: float,
    main_share: float = 0.0,
) -> FTest | None:
    """Return the likelihood-ratio test for a fit with clusters, or None if they cannot tell.

    The ratio is divided by its design effect and referred to an F distribution (Rao and Scott 1984,
    Annals of Statistics 12:46). For a shift between equal clusters, that is Student's t-test.
    `contrasts` are what only the larger model can move. `main_share` is the largest share of them
    that is expected to vary as one.
    """
    sign, statistic = math.copysign(1, statistic), abs(statistic)
    clusters, root = larger.uncertainty.clusters, larger.uncertainty.covariance.root
    assert clusters is not None
    whitened = (contrasts(larger.x)[1] @ root).toarray()
    whitening = whitening_of(whitened @ whitened.T)
    variation = clusters.variation(contrasts) if whitening.size else None
    if variation is None:
        return None
    covariance = whitening.T @ variation.covariance @ whitening
    effect = max(float(np.trace(covariance)) / len(covariance), _NIL)
    if statistic < NO_GAIN:
        return FTest(1.0, effect, 0.0)
    count = len(whitened)
    # Effects of clusters also widen the fitted spread, which flattens the ratio. This undoes it.
    unflattened = n_observations * math.expm1(min(statistic / n_observations, 50))
    sphericity = _sphericity(covariance, variation, main_share)
    ratio = unflattened / (effect * count)
    p_value = special.fdtrc(sphericity * count, max(sphericity * variation.summed_df, 1), ratio)
    if isinstance(clusters, Jackknife):
        p_value = max(p_value, special.chdtrc(count, _MOST_GAIN * statistic))
    equivalent = special.chdtri(count, p_value) if p_value > 1e-300 else statistic / effect
    return FTest(float(p_value) if sign > 0 else 1.0, effect, sign * float(equivalent))


def whitening_of(gram: Floats) -> Floats:
    """Return columns c with c.T @ gram @ c the identity, as many as the matrix's rank."""
    sizes = np.sqrt(gram.diagonal().clip(1e-300))
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > _NIL * values.max(initial=1)
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None])


def _sphericity(covariance: Floats, variation: Variation, main_share: float) -> float:
    """Return Box's epsilon: 1 if all contrasts vary alike, and less if a few dominate.

    The estimate is freed of its bias as in Huynh and Feldt (1976, J. Educ. Statist. 1:69).
    """
    count, df, summed_df = len(covariance), variation.df, variation.summed_df
    if df < 1.5:
        # Two clusters cannot show it, so the main share of the contrasts is taken to dominate.
        return max(1 / count, main_share)
    unevenness = np.sum(covariance**2) / max(np.trace(covariance) ** 2, 1e-300)
    excess = unevenness - 1 / df
    if excess <= 0:
        return 1.0
    estimate = (1 / count + (1 - 2 * unevenness) / summed_df) / excess
    return float(np.clip(estimate, 1 / count, 1))


def chi2_mixture_p_value(statistic: float, df: int) -> float:
    """Return the p-value where the smaller model has a variance of 0, the edge of the larger.

    Half of the ratios then have one degree of freedom less (Stram and Lee 1994, Biometrics
    50:1171). With several such variances the p-value is an upper bound.
    """
    if statistic < NO_GAIN:
        return 1.0
    return (chi2_p_value(statistic, df) + (chi2_p_value(statistic, df - 1) if df > 1 else 0)) / 2
