"""Names the components that a selection leaves, where the likelihood cannot tell them apart."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.mixtures.fitting.structure import unlikeness
from heterocell.engine.mixtures.modelling.model import MixtureModel, ParameterKey

# A component takes a name that no other has yet if it is more unlike the others than this.
_NEW_NAME = 0.5


class Positions(NamedTuple):
    """Where components lie. The last two have the shape (conditions, components, columns)."""

    present: Bools
    centres: Floats
    spreads: Floats

    def unlike(self, own: tuple[Ints, Ints], others: "Positions", at: tuple[Ints, Ints]) -> Floats:
        """Return the `unlikeness` of components, each given as a condition and a place in it."""
        variances = self.spreads[own] ** 2, others.spreads[at] ** 2
        return unlikeness((self.centres[own] - others.centres[at]) ** 2, *variances, axis=-1)


class Renaming:
    """Matches the components of a reduced structure between conditions.

    `full` is the fit before any removal, and `weights` the model of its weights. Components of
    equal `kinds` have the same family and formulas, and no parameter that conditions share.
    """

    def __init__(self, full: Positions, kinds: Sequence[Hashable], weights: MixtureModel) -> None:
        self._full = full
        self._kinds = np.array([kinds.index(each) for each in kinds])
        logits = weights.spec.logits
        self._own_weight = np.array(
            [k in logits and logits[k].column is not None for k in range(len(kinds))]
        )
        self._conditions = list(weights.groups.conditions)
        held = np.where(full.present, full.centres[..., 0], 0)
        self._rank = (held.sum(axis=0) / full.present.sum(axis=0).clip(1)).argsort().argsort()

    def places(self, reduced: Positions) -> Ints:
        """Return the component that each is to be, or -1 if absent, as (conditions, components).

        Conditions that have lost no component keep their names, and guide the others.
        """
        present, count = reduced.present, len(self._kinds)
        conditions, components = np.nonzero(present)
        held = conditions, components
        allowed = self._allowed(present)[held]
        names = components.copy()
        if allowed.sum() > len(names):
            whole = (present == self._full.present).all(axis=1)
            costs = reduced.unlike((conditions[:, None], components[:, None]), reduced, held)
            # By component and name: whether it has been given that name.
            given = np.eye(count)[names] * whole[conditions, None]
            unused = ~given.any(axis=0)
            changed = np.flatnonzero(~whole)
            for c in changed[np.argsort(-present[changed].sum(axis=1), kind="stable")]:
                own, counts = np.flatnonzero(conditions == c), given.sum(axis=0)
                means = np.where(counts, costs[own] @ given / counts.clip(1), _NEW_NAME)
                names[own] = linear_sum_assignment(np.where(allowed[own], means, np.inf))[1]
                given[own, names[own]] = 1
            for kind in np.unique(self._kinds[unused]):
                free = np.flatnonzero(unused & (self._kinds == kind))
                names = self._as_in_full_fit(reduced, names, free, allowed)
            # In one column, components keep their order even if a condition shifts them all.
            for c in changed if reduced.centres.shape[2] == 1 else ():
                own = np.flatnonzero((conditions == c) & (allowed.sum(axis=1) > 1))
                for kind in set(self._kinds[names[own]].tolist()) if len(own) > 1 else ():
                    alike = own[self._kinds[names[own]] == kind]
                    centres = reduced.centres[c, components[alike], 0]
                    names[alike] = self._in_order(names[alike], centres)
        places = np.full(present.shape, -1)
        places[held] = names
        return places

    def _allowed(self, present: Bools) -> Bools:
        """Return which component each could be at the same likelihood, by condition."""
        # The weight of a lone component is 1, whatever its formula.
        movable = self._own_weight | (present.sum(axis=1, keepdims=True) == 1)
        movable &= self._full.present
        alike = (self._kinds[:, None] == self._kinds) & movable[:, :, None] & movable[:, None]
        return np.asarray(alike | np.eye(len(self._kinds), dtype=bool))

    def _in_order(self, names: Ints, centres: Floats) -> Ints:
        """Deal names out to centres so that they rise as they do in the full fit."""
        return np.asarray(names[self._rank[names].argsort()][centres.argsort().argsort()])

    def _as_in_full_fit(self, reduced: Positions, names: Ints, free: Ints, allowed: Bools) -> Ints:
        """Choose among the `free` names, which no whole condition has, as the full fit does."""
        conditions, components = np.nonzero(reduced.present)
        used = np.intersect1d(free, names)
        members = (names == used[:, None]) / np.bincount(names)[used, None]
        column = conditions[:, None]
        costs = reduced.unlike((column, components[:, None]), self._full, (column, free))
        barred = members @ ~allowed[:, free] > 0
        nearest = free[linear_sum_assignment(np.where(barred, np.inf, members @ costs))[1]]
        ordered = self._in_order(nearest, members @ reduced.centres[conditions, components, 0])
        is_barred = barred[np.arange(len(used)), np.searchsorted(free, ordered)].any()
        table = np.arange(len(self._kinds))
        table[used] = nearest if is_barred else ordered
        return np.asarray(table[names])

    def moved(
        self, keys: Sequence[ParameterKey], x: Floats, places: Ints
    ) -> dict[ParameterKey, float]:
        """Return a point's coordinates by key, with the components in their `places`."""
        known = dict(zip(keys, x.tolist(), strict=True))
        rows = dict(zip(self._conditions, places.tolist(), strict=True))
        moved = {}
        for key, value in known.items():
            row = rows.get(key.level, []) if key.level is not None else []
            owner = row[key.owner] if 0 <= key.owner < len(row) else key.owner
            moved[key._replace(owner=owner)] = value
        for level, row in rows.items():
            # Log odds are against the first component of a condition, which may now be another.
            odds = {
                place: known.get(ParameterKey(k, "weight", level), 0.0)
                for k, place in enumerate(row)
                if place >= 0 and self._own_weight[k]
            }
            for place, value in odds.items():
                moved[ParameterKey(place, "weight", level)] = value - odds[min(odds)]
        return moved


def present_in(places: Ints) -> Bools:
    """Return which components each condition has, once they are in their `places`."""
    return np.asarray((places[:, :, None] == np.arange(places.shape[1])).any(axis=1))
