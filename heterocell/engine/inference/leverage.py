"""How much each cluster counts in an estimate, and the degrees of freedom that this leaves.

The formulas are those of Bell and McCaffrey (2002, Survey Methodology 28:169) for a weighted mean,
with each cluster's share and leverage taken from the design of the experiment.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.uncertainty import inverse_root

# A cluster with more leverage than this decides its part of an estimate alone.
_ALONE = 0.995
_NUMBERS_IN_CHUNK = 2_000_000


class JackknifeWeights(NamedTuple):
    """How the moves of a jackknife add up to a variance, for each of some quantities."""

    # By cluster and quantity: the factor of its squared move.
    factors: Floats
    # By cluster and quantity: its term of one over the degrees of freedom.
    inverse_df: Floats
    # By quantity: the share of it that rests on clusters which others can check.
    checked: Floats

    @property
    def df(self) -> Floats:
        """The degrees of freedom of each quantity's variance."""
        return np.asarray(1 / self.inverse_df.sum(axis=0).clip(1e-9, 1))


def _weights(shares: Floats, leverages: Floats) -> JackknifeWeights:
    """Return the weights for shares and leverages of shape (clusters, quantities).

    A cluster that no other can check is taken to vary as the others do.
    """
    total = shares.sum(axis=0)
    alone = leverages > _ALONE
    shares = np.where(alone, 0, shares)
    leverages = np.where(alone, 0, leverages)
    checked = np.where(total > 0, shares.sum(axis=0) / total.clip(1e-300), 1)
    shares = shares / shares.sum(axis=0).clip(1e-300)

    def mean_of_others(values: Floats) -> Floats:
        terms = shares * values
        return np.asarray((terms.sum(axis=0) - terms) / (1 - shares).clip(1e-9))

    # This is unbiased if clusters vary alike, whatever their sizes.
    factors = (1 - leverages) / (1 - leverages + mean_of_others(leverages))
    inverse_df = shares**2 * (1 + mean_of_others(leverages / (1 - leverages)))
    return JackknifeWeights(np.where(alone, 0, factors) / checked.clip(1e-9), inverse_df, checked)


class Leverage:
    """The leverage of clusters in a design. The parameters that are `held` count as known.

    `jacobian` is that of the model's predictions over their standard errors, of shape (rows,
    parameters), and `cluster` numbers each row's cluster from 0.
    """

    def __init__(self, jacobian: sparse.csr_array, cluster: Ints, block: Ints, held: Bools) -> None:
        sizes = np.sqrt((jacobian * jacobian).sum(axis=0))
        self._scaling = sparse.diags_array(np.where(held | (sizes == 0), 0, 1 / sizes.clip(1e-300)))
        jacobian = sparse.csr_array(jacobian @ self._scaling)
        self._root = inverse_root(sparse.csr_array(jacobian.T @ jacobian), block, 1e-10)[0]
        # For each cluster: its parameters, its information on them, and their rows of the root.
        self._parts = []
        for each in range(cluster.max() + 1):
            own = jacobian[np.flatnonzero(cluster == each)]
            used = np.unique(own.indices)
            root = self._root[used]
            information = (own.T @ own)[used][:, used]
            self._parts.append((used, information, root[:, np.unique(root.indices)]))

    def _terms(self, directions: Floats) -> tuple[Floats, Floats]:
        """Return each cluster's share in each direction, and that share times its leverage."""
        shares = np.empty((len(self._parts), directions.shape[1]))
        products = np.empty_like(shares)
        for each, (used, information, root) in enumerate(self._parts):
            product = information @ directions[used]
            shares[each] = (directions[used] * product).sum(axis=0)
            products[each] = ((root.T @ product) ** 2).sum(axis=0)
        return shares.clip(0), products

    def separately(self, jacobian: sparse.csr_array) -> JackknifeWeights:
        """Return the weights for each row of a Jacobian of shape (quantities, parameters)."""
        whitened = sparse.csr_array(jacobian @ self._scaling @ self._root)
        step = max(_NUMBERS_IN_CHUNK // max(jacobian.shape[1], 1), 1)
        chunks = [
            self._terms(self._root @ whitened[start : start + step].toarray().T)
            for start in range(0, max(jacobian.shape[0], 1), step)
        ]
        shares, products = (np.hstack(each) for each in zip(*chunks, strict=True))
        return _weights(shares, products / shares.clip(1e-300))

    def jointly(self, contrasts: Floats) -> tuple[JackknifeWeights, float]:
        """Return one set of weights for all contrasts, of shape (contrasts, parameters).

        Also return the degrees of freedom of their summed variance, if all vary alike.
        """
        basis = np.linalg.qr(self._root.T @ (self._scaling @ contrasts.T))[0]
        directions = self._root @ basis
        shares, products = (each.sum(axis=1, keepdims=True) for each in self._terms(directions))
        weights = _weights(shares, products / shares.clip(1e-300))
        squares = [
            np.sum((directions[used].T @ (information @ directions[used])) ** 2)
            for used, information, _ in self._parts
        ]
        ranks = (shares[:, 0] ** 2 / np.maximum(squares, 1e-300)).clip(1)
        return weights, 1 / float(np.clip(np.sum(weights.inverse_df[:, 0] / ranks), 1e-9, 1))
