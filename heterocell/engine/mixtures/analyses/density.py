"""The posterior density of a mixture, kept from label switching."""

from itertools import combinations

import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.inference.density import PosteriorDensity
from heterocell.engine.inference.objective import CorrectedObjective, Objective
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.specification import CONDITION

# The copies of the cells that are tried in turn: by their bins, or else by their rows.
_BINS = (12, 32, 96, 384, 2048)
_SUBSAMPLES = (400, 1500, 6000, 24_000)


class MixtureDensity(PosteriorDensity):
    """Free weights are uniform over their simplex, and components keep the labels of the fit."""

    fit: MixtureFit

    def __init__(self, fit: MixtureFit, widen: bool = True) -> None:
        super().__init__(fit, widen)
        model = fit.model
        self._logits = np.flatnonzero(model.parameters.scale == Scale.LOGIT)
        levels = np.unique([str(model.keys[p].level) for p in self._logits], return_inverse=True)[1]
        self._sets = (levels[:, None] == np.unique(levels)).astype(float)
        first_groups = np.unique(fit.objective.condition, return_index=True)[1]
        self._groups = fit.objective.terms.groups[first_groups]
        self._order, self._log_permutations = self._labelling()

    def _log_prior(self, x: Floats) -> Floats:
        logits = x[:, self._logits]
        totals = np.log1p(np.exp(logits) @ self._sets) @ (1 + self._sets.sum(axis=0))
        return np.asarray(super()._log_prior(x) + (logits.sum(axis=1) - totals))

    def log_constant(self) -> float:
        return super().log_constant() + self._log_permutations

    def approximations(self) -> list[Objective]:
        fit, found = self.fit, []
        cells, groups = fit.sample.cells, fit.model.groups
        if cells.can_be_binned(groups.condition):
            copies = [cells.binned(bins) for bins in _BINS]
        else:
            covariates = groups.covariates.values()
            copies = [cells.thinned(groups.condition, covariates, rows) for rows in _SUBSAMPLES]
        if copies := [each for each in copies if 2 * len(each) < len(cells)]:
            exact = fit.x, fit.optimum.value, fit.objective.derivatives(fit.x)
            found = [CorrectedObjective(fit.objective_on(each), *exact) for each in copies]
        return [*found, fit.objective]

    def allows(self, x: Floats) -> Bools:
        if not self._order.shape[0]:
            return np.ones(len(x), dtype=bool)
        fields = self.fit.model.fields(x, self._groups).reshape(len(x), -1)
        return np.asarray((self._order @ fields.T >= 0).all(axis=0))

    def _labelling(self) -> tuple[sparse.csr_array, float]:
        """Return the order constraints that hold swappable components as they are in the fit.

        Each row of the matrix is a difference of fields that must stay positive: that in which the
        two differ most clearly. Also return the log of how many copies of the posterior exist under
        permutations of the labels.
        """
        fit, model, offsets = self.fit, self.fit.model, self.fit.model.offsets
        fields, jacobian = model.of_groups(fit.x, self._groups)
        spreads = jacobian @ fit.uncertainty.covariance.root
        groups, width = fields.shape
        swappable = np.zeros((len(fit.names),) * 2)
        rows = []
        for one, other in combinations(range(len(fit.names)), 2):
            both = np.flatnonzero(model.wiring.constants[self._groups][:, [one, other]].all(axis=1))
            alone = self._swap_in_each_condition(one, other)
            if not len(both) or not (alone or (one, other) in fit.swappable_pairs):
                continue
            swappable[one, other] = 1
            own = np.arange(1, offsets[one + 1] - offsets[one]) + width * both[:, None]
            first, second = (own + offsets[one]).ravel(), (own + offsets[other]).ravel()
            gaps = fields.ravel()[first] - fields.ravel()[second]
            errors = spreads[first] - spreads[second]
            z_scores = np.abs(gaps) / (np.sqrt((errors * errors).sum(axis=1)) + 1e-300)
            best = z_scores.reshape(own.shape).argmax(axis=1) + own.shape[1] * np.arange(len(both))
            chosen = best if alone else [z_scores.argmax()]
            rows += [(first[i], second[i], gaps[i]) for i in chosen]
        order = sparse.lil_array((len(rows), groups * width))
        for row, (first, second, gap) in enumerate(rows):
            order[row, first], order[row, second] = np.sign(gap), -np.sign(gap)
        sizes = np.bincount(csgraph.connected_components(swappable, directed=False)[1])
        return order.tocsr(), float(special.gammaln(sizes + 1).sum())

    def _swap_in_each_condition(self, one: int, other: int) -> bool:
        """Return whether two components can swap in any one condition alone."""
        parts = [self.fit.spec.components[k] for k in (one, other)]
        columns = {slot.column for slot in self.fit.spec.slots if slot.owner in (one, other)}
        all_free = all(
            part.weight is None and getattr(field.value, "owner", None) in (one, other)
            for part in parts
            for field in part.fields.values()
        )
        alike = parts[0].family is parts[1].family and bool(parts[0].fields)
        return alike and all_free and columns == {CONDITION}

    def quantities(self, x: Floats) -> dict[str, Floats]:
        """Return the parameters by name, with free weights in place of their logits."""
        fit = self.fit
        natural, shown = fit.model.parameters.natural(x), fit.model.unknowns.scale != Scale.LOGIT
        found = {fit.labels[p]: natural[:, p] for p in np.flatnonzero(shown)}
        if weights := fit.free_weights:
            fields = fit.model.fields(x, self._groups)
            conditions = fit.model.groups.condition[self._groups].tolist()
            for name, (condition, k) in weights.items():
                if condition in conditions:
                    found[name] = fields[:, conditions.index(condition), fit.model.offsets[k]]
        return found
