"""Likelihood-ratio tests of formulas and shared fields, where cells are not independent.

The ratio is divided by its design effect and referred to an F distribution (Rao and Scott 1984,
Annals of Statistics 12:46). For a shift between equal dishes, that is Student's t-test on them.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.fitting.clusters import Jackknife, Sandwich, Variation
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.leverage import field_precisions
from heterocell.engine.mixtures.fitting.uncertainty import Quantities
from heterocell.schemas.problems import InvalidInputError

MAX_TESTED_PARAMETERS = 3000
# A statistic below this is rounding error, and so is an eigenvalue below this share of the largest.
_NO_GAIN, _NIL = 1e-6, 1e-10
# A few replicates can agree exactly by luck, so no p is below that of this many times the cells.
_MOST_GAIN = 25


class Scaled(NamedTuple):
    p_value: float
    # How many times larger the variance is than independent cells would give.
    design_effect: float
    # The statistic that gives independent cells the same p; below 0 if the smaller fits better.
    equivalent: float


def scaled_test(
    smaller: MixtureFit,
    larger: MixtureFit,
    groups: tuple[Ints, Ints],
    cells: Floats,
    statistic: float,
) -> Scaled | None:
    """Return None if the replicates cannot tell the two apart from their own differences.

    `groups` holds the smaller and the larger model's group for each set of `cells`.
    """
    sign, statistic = math.copysign(1, statistic), abs(statistic)
    clusters, root = larger.uncertainty.clusters, larger.uncertainty.covariance.root
    assert isinstance(clusters, Jackknife | Sandwich)
    if statistic < _NO_GAIN and larger.uncertainty.at_bound.any():
        return Scaled(1.0, 1.0, 0.0)
    if (found := _contrasts(smaller, larger, groups, cells)) is None:
        return None
    contrasts, main_share = found
    whitened = (contrasts(larger.x)[1] @ root).toarray()
    whitening = _inverse_root(whitened @ whitened.T)
    variation = clusters.variation(contrasts) if whitening.size else None
    if variation is None:
        return None
    covariance = whitening.T @ variation.covariance @ whitening
    effect = max(float(np.trace(covariance)) / len(covariance), _NIL)
    if statistic < _NO_GAIN:
        return Scaled(1.0, effect, 0.0)
    count = len(whitened)
    # Dish effects also widen the fitted spread, which flattens the ratio. This undoes it.
    unflattened = cells.sum() * math.expm1(min(statistic / cells.sum(), 50))
    evenness = _evenness(covariance, variation, main_share)
    ratio = unflattened / (effect * count)
    p_value = special.fdtrc(evenness * count, max(evenness * variation.summed_df, 1), ratio)
    if isinstance(clusters, Jackknife):
        p_value = max(p_value, special.chdtrc(count, _MOST_GAIN * statistic))
    equivalent = special.chdtri(count, p_value) if p_value > 1e-300 else statistic / effect
    return Scaled(float(p_value) if sign > 0 else 1.0, effect, sign * float(equivalent))


def _inverse_root(gram: Floats) -> Floats:
    """Return columns c with c.T @ gram @ c the identity, as many as the matrix's rank."""
    sizes = np.sqrt(gram.diagonal().clip(1e-300))
    values, vectors = np.linalg.eigh(gram / sizes / sizes[:, None])
    kept = values > _NIL * values.max(initial=1)
    return np.asarray(vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None])


def _contrasts(
    smaller: MixtureFit, larger: MixtureFit, groups: tuple[Ints, Ints], cells: Floats
) -> tuple[Quantities, float] | None:
    """Return the combinations of fields that the larger model can move and the smaller cannot.

    If neither model contains the other, they are those that the smaller can follow least.
    Also return the largest share of them that one field has.
    """
    if larger.model.size > MAX_TESTED_PARAMETERS:
        raise InvalidInputError(
            f"With replicates or repeated cells, a test takes up to {MAX_TESTED_PARAMETERS:,} "
            f"parameters, and this has {larger.model.size:,}. Fit fewer conditions, with where."
        )

    def fields(fit: MixtureFit, own: Ints, x: Floats) -> tuple[Floats, sparse.csr_array]:
        model = fit.model
        found, jacobian = model.linearised(x, model.slots[own], model.wiring.constants[own])
        return found.ravel() * weights, sparse.csr_array(sparse.diags_array(weights) @ jacobian)

    precisions = field_precisions(larger.model, larger.fields[groups[1]])
    weights = np.nan_to_num(precisions * np.sqrt(cells)[:, None]).ravel()
    inner, outer = fields(smaller, groups[0], smaller.x)[1], fields(larger, groups[1], larger.x)[1]
    inner_basis, outer_basis = (_inverse_root((each.T @ each).toarray()) for each in (inner, outer))
    cosines = outer_basis.T @ (outer.T @ inner @ inner_basis)
    followed, directions = np.linalg.eigh(cosines @ cosines.T)
    count = max(outer_basis.shape[1] - inner_basis.shape[1], 1)
    if not len(followed) or followed[0] > 1 - 1e-8:
        return None
    chosen = outer_basis @ directions[:, :count]

    def contrasts(x: Floats) -> tuple[Floats, sparse.csr_array]:
        found, jacobian = fields(larger, groups[1], x)
        return chosen.T @ (outer.T @ found), sparse.csr_array(chosen.T @ (outer.T @ jacobian))

    width = precisions.shape[1]
    parts = (outer[field::width] for field in range(width))
    by_field = np.array([np.sum(chosen * (part.T @ part @ chosen)) for part in parts])
    return contrasts, float(by_field.max() / count)


def _evenness(covariance: Floats, variation: Variation, main_share: float) -> float:
    """Return Box's epsilon: 1 if all contrasts vary alike, and less if a few dominate.

    The estimate is freed of its bias as in Huynh and Feldt (1976, J. Educ. Statist. 1:69).
    """
    count, df, summed_df = len(covariance), variation.df, variation.summed_df
    if df < 1.5:
        # Two replicates cannot show it. Take one field to dominate, in all conditions alike.
        return max(1 / count, main_share)
    unevenness = np.sum(covariance**2) / max(np.trace(covariance) ** 2, 1e-300)
    excess = unevenness - 1 / df
    if excess <= 0:
        return 1.0
    estimate = (1 / count + (1 - 2 * unevenness) / summed_df) / excess
    return float(np.clip(estimate, 1 / count, 1))
