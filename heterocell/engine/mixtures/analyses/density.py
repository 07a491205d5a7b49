"""The posterior density of a fit, on coordinates that have no bounds."""

import math
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse, special
from scipy.sparse import csgraph

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.mixtures.analyses.stretch import Stretch
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.report import free_weights
from heterocell.engine.mixtures.likelihood.layout import Scale
from heterocell.engine.mixtures.modelling.objective import Objective
from heterocell.engine.mixtures.modelling.parameters import ParameterSpec
from heterocell.engine.mixtures.modelling.specification import CONDITION


def unstated(fit: MixtureFit) -> list[str]:
    """The parameters whose prior the request leaves to a default."""

    def is_stated(setting: ParameterSpec) -> bool:
        given = setting.stated
        return bool(given and (given.prior or None not in (given.min, given.max)))

    pairs = zip(fit.labels, fit.model.settings, strict=True)
    return [label for label, setting in pairs if not is_stated(setting)]


def _log_prior_mass(setting: ParameterSpec) -> float:
    """What a stated prior must be divided by, to hold all its mass between the bounds."""
    given, (mean, precision, logged) = setting.stated, setting.prior
    if given and given.min is not None and given.max is not None and not precision:
        return math.log(
            math.log(given.max / given.min) if given.scale == "log" else given.max - given.min
        )
    ends = np.array(setting.admissible)
    with np.errstate(divide="ignore"):
        low, high = ((np.log(ends) if logged else ends) - mean) * math.sqrt(precision)
    low, high = (-high, -low) if low > 0 else (low, high)
    return float(
        special.log_ndtr(high) + np.log1p(-np.exp(special.log_ndtr(low) - special.log_ndtr(high)))
    )


class PosteriorDensity:
    """With `widen`, it respects replicates, and its integral is no longer the evidence."""

    def __init__(self, fit: MixtureFit, widen: bool = True) -> None:
        self.fit, model = fit, fit.model
        self.stretch = Stretch(fit, widen)
        self._lower, self._upper, scales = model.unknowns[:3]
        self._closed = np.isfinite(self._lower), np.isfinite(self._upper)
        # Searched on the log scale, but with a prior on the value itself.
        self._stretched = (scales == Scale.LOG) & np.array(
            [bool(s.stated and (s.stated.prior or s.stated.scale != "log")) for s in model.settings]
        )
        self._logits = np.flatnonzero(scales == Scale.LOGIT)
        levels = np.unique([str(model.keys[p].level) for p in self._logits], return_inverse=True)[1]
        self._sets = (levels[:, None] == np.unique(levels)).astype(float)
        self._groups = fit.objective.terms.groups[
            np.unique(fit.objective.condition, return_index=True)[1]
        ]
        self._order, self.log_mirrors = self._labelling()

    def point(self, u: Floats) -> tuple[Floats, Floats]:
        """The parameters, and the log of the Jacobian."""
        (low, high), lower, upper = self._closed, self._lower, self._upper
        with np.errstate(all="ignore"):
            between = lower + (upper - lower) * special.expit(u)
            x = np.select(
                [low & high, low, high], [between, lower + np.exp(u), upper - np.exp(u)], u
            )
            inner = np.log(upper - lower) + special.log_expit(u) + special.log_expit(-u)
        return x, np.select([low & high, low | high], [inner, u], 0).sum(axis=-1)

    def coordinates(self, x: Floats) -> Floats:
        (low, high), lower, upper = self._closed, self._lower, self._upper
        with np.errstate(all="ignore"):
            between = special.logit(np.clip((x - lower) / (upper - lower), 1e-4, 1 - 1e-4))
            outer = np.log(np.maximum(np.where(low, x - lower, upper - x), 1e-10))
        return np.asarray(np.select([low & high, low | high], [between, outer], x))

    def __call__(self, u: Floats, objective: Objective) -> Floats:
        x, values = self.point(u)
        possible = np.asarray(np.isfinite(x).all(axis=1))
        if possible.any():
            possible[possible] = self.keeps_labels(x[possible])
        values[~possible] = -np.inf
        values[possible] += self.stretch.values(objective, x[possible])
        values[possible] += self._log_prior(x[possible])
        return values

    def _log_prior(self, x: Floats) -> Floats:
        """What the objective lacks. Free weights are uniform over their simplex."""
        logits = x[:, self._logits]
        shares = logits.sum(axis=1) - np.log1p(np.exp(logits) @ self._sets) @ (
            1 + self._sets.sum(axis=0)
        )
        return np.asarray(x[:, self._stretched].sum(axis=1) + shares)

    @cached_property
    def log_constant(self) -> float:
        """Makes the integral of the density the evidence, if every prior is stated."""
        model = self.fit.model
        masses = sum(map(_log_prior_mass, model.settings))
        return model.log_prior(self.fit.x)[1] - masses + self.log_mirrors

    def keeps_labels(self, x: Floats) -> Bools:
        if not self._order.shape[0]:
            return np.ones(len(x), dtype=bool)
        fields = self.fit.model.fields(x, self._groups).reshape(len(x), -1)
        return np.asarray((self._order @ fields.T >= 0).all(axis=0))

    def _labelling(self) -> tuple[sparse.csr_array, float]:
        """Components that could swap places are held in the order of the fit.

        Gives differences of fields that must stay positive, and the log of how many mirror images
        of the posterior that leaves out.
        """
        fit, model, offsets = self.fit, self.fit.model, self.fit.model.offsets
        fields, slopes = model.linearised(
            fit.x, model.slots[self._groups], model.wiring.constants[self._groups]
        )
        spreads, (groups, width) = slopes @ fit.uncertainty.covariance.root, fields.shape
        mirrors, rows = np.zeros((len(fit.names),) * 2), []
        for one, other in combinations(range(len(fit.names)), 2):
            both = np.flatnonzero(model.wiring.constants[self._groups][:, [one, other]].all(axis=1))
            alone = self._swap_in_each_condition(one, other)
            if not len(both) or not (alone or (one, other) in fit.mirrored):
                continue
            mirrors[one, other] = 1
            own = np.arange(1, offsets[one + 1] - offsets[one]) + width * both[:, None]
            first, second = (own + offsets[one]).ravel(), (own + offsets[other]).ravel()
            gaps, errors = (
                fields.ravel()[first] - fields.ravel()[second],
                spreads[first] - spreads[second],
            )
            clarity = np.abs(gaps) / (np.sqrt((errors * errors).sum(axis=1)) + 1e-300)
            best = clarity.reshape(own.shape).argmax(axis=1) + own.shape[1] * np.arange(len(both))
            rows += [
                (first[i], second[i], gaps[i]) for i in (best if alone else [clarity.argmax()])
            ]
        order = sparse.lil_array((len(rows), groups * width))
        for row, (first, second, gap) in enumerate(rows):
            order[row, first], order[row, second] = np.sign(gap), -np.sign(gap)
        sizes = np.bincount(csgraph.connected_components(mirrors, directed=False)[1])
        return order.tocsr(), float(special.gammaln(sizes + 1).sum())

    def _swap_in_each_condition(self, one: int, other: int) -> bool:
        parts = [self.fit.spec.components[k] for k in (one, other)]
        columns = {slot.column for slot in self.fit.spec.slots if slot.owner in (one, other)}
        left_out = all(
            part.weight is None and getattr(field.value, "owner", None) in (one, other)
            for part in parts
            for field in part.fields.values()
        )
        return (
            parts[0].family is parts[1].family
            and left_out
            and columns == {CONDITION}
            and bool(parts[0].fields)
        )

    def quantities(self, u: Floats) -> dict[str, Floats]:
        """The parameters as the fit names them, with free weights in place of their logits."""
        fit, x = self.fit, self.point(u)[0]
        natural, shown = fit.model.natural(x), fit.model.unknowns.scale != Scale.LOGIT
        found = {fit.labels[p]: natural[:, p] for p in np.flatnonzero(shown)}
        if weights := free_weights(fit):
            fields = fit.model.fields(x, self._groups)
            conditions = fit.model.groups.condition[self._groups].tolist()
            for name, (condition, k) in weights.items():
                if condition in conditions:
                    found[name] = fields[:, conditions.index(condition), fit.model.offsets[k]]
        return found
