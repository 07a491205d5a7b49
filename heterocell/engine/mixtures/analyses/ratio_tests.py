"""Likelihood-ratio tests of formulas and shared fields, where cells are not independent."""

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.comparison import NO_GAIN, FTest, f_test, whitening_of
from heterocell.engine.inference.uncertainty import Quantities
from heterocell.engine.mixtures.fitting.clusters import field_precisions
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.schemas.problems import InvalidInputError

MAX_TESTED_PARAMETERS = 3000


def scaled_test(
    smaller: MixtureFit,
    larger: MixtureFit,
    groups: tuple[Ints, Ints],
    cells: Floats,
    statistic: float,
) -> FTest | None:
    """Return the F-test, or None if the replicates cannot tell the two fits apart.

    `groups` holds the smaller and the larger model's group for each set of `cells`.
    """
    if abs(statistic) < NO_GAIN and larger.uncertainty.at_bound.any():
        return FTest(1.0, 1.0, 0.0)
    if (found := _contrasts(smaller, larger, groups, cells)) is None:
        return None
    contrasts, main_share = found
    return f_test(larger, contrasts, statistic, cells.sum(), main_share)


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
        found, jacobian = fit.model.of_groups(x, own)
        return found.ravel() * weights, sparse.csr_array(sparse.diags_array(weights) @ jacobian)

    precisions = field_precisions(larger.model, larger.fields[groups[1]])
    weights = np.nan_to_num(precisions * np.sqrt(cells)[:, None]).ravel()
    inner, outer = fields(smaller, groups[0], smaller.x)[1], fields(larger, groups[1], larger.x)[1]
    inner_basis, outer_basis = (whitening_of((each.T @ each).toarray()) for each in (inner, outer))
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
