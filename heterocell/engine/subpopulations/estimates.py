"""The share and the median of each subpopulation, with their intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.optimize import elementwise

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.censoring.asinh import UNSCALED, AsinhScale
from heterocell.engine.distributions.family import Family
from heterocell.engine.inference.scale import Scale
from heterocell.engine.inference.uncertainty import Quantities, Uncertainty, without_interval
from heterocell.engine.subpopulations.columns import subpopulation_names
from heterocell.engine.subpopulations.tally import MembershipTally
from heterocell.schemas.mixture_results import (
    Estimate,
    FittedSubpopulation,
    GroupedComponents,
    SubpopulationInCondition,
)

# A component or a subpopulation with fewer cells than this has vanished.
VANISHED = 0.01
# The step of a numerical derivative, against the size that its field has.
_STEP = 1e-5


class ColumnMarginals(NamedTuple):
    """Each component's law in one column: its family, and where its fields lie among all.

    A fit of one column gives no name.
    """

    name: str | None
    families: Sequence[Family]
    places: Sequence[Sequence[int]]
    scale: AsinhScale = UNSCALED


def unless_vanished(share: Estimate, cells: float) -> Estimate:
    """Return a share of so many cells, which is at its bound if it or the rest has vanished."""
    if share.se != 0 and cells * min(share.estimate, 1 - share.estimate) < VANISHED:
        return without_interval(share.estimate, at_bound=True)
    return share


@dataclass(frozen=True)
class Grouping:
    """Which subpopulation each component belongs to, in each condition."""

    # Shape (conditions, components): a place in `names`, or -1 where the component is absent.
    labels: Ints
    names: list[str]
    components: list[str]

    @classmethod
    def as_named(cls, present: np.ndarray, components: Sequence[str]) -> Self:
        """Return the grouping in which each component is a subpopulation."""
        labels = np.where(present, np.arange(len(components)), -1)
        return cls(labels, list(components), list(components))

    @classmethod
    def of(cls, labels: Ints, components: Sequence[str], renamed: bool = False) -> Self:
        """Return the grouping of `group_components`, in the components' names if it merged none.

        `renamed` gives it names of its own in any case, so that separate fits agree in them.
        """
        pairs = {(k, label) for row in labels.tolist() for k, label in enumerate(row) if label >= 0}
        if not renamed and len(pairs) == labels.max() + 1 == len(dict(pairs)) == len(components):
            return cls.as_named(labels >= 0, components)
        return cls(labels, subpopulation_names(labels.max() + 1), list(components))

    @property
    def merged(self) -> bool:
        """Whether the subpopulations differ from the components."""
        return self.names != self.components

    def summed(self, shares: Floats, condition: Ints) -> Floats:
        """Return memberships (components, rows) as (subpopulations, rows)."""
        if not self.merged:
            return shares
        total = np.zeros((len(self.names), shares.shape[1]))
        for labels, share in zip(self.labels.T, shares, strict=True):
            for label in set(labels.tolist()) - {-1}:
                total[label] += (
                    share if (labels == label).all() else share * (labels == label)[condition]
                )
        total[:, np.isnan(shares[0])] = np.nan
        return total

    def report(
        self,
        conditions: Sequence[str],
        uncertainty: Uncertainty,
        by_condition: Quantities,
        weights: Ints,
        columns: Sequence[ColumnMarginals],
        tally: MembershipTally,
    ) -> GroupedComponents:
        """Return the subpopulations as a result has them.

        `by_condition` gives the fields of one condition after another, and `weights` says where
        each component's weight lies among those of one condition.
        """
        entries = _Entries(self.labels, uncertainty, by_condition, weights)
        shares = entries.shares()
        medians = {column.name: entries.medians(column) for column in columns}
        found = {name: FittedSubpopulation(conditions={}) for name in self.names}
        for row, (c, label) in enumerate(
            zip(entries.condition.tolist(), entries.label.tolist(), strict=True)
        ):
            members = [self.components[k] for k in np.flatnonzero(entries.members[row])]
            found[self.names[label]].conditions[conditions[c]] = SubpopulationInCondition(
                share=unless_vanished(shares[row], tally.cells(c)),
                median=medians[None][row] if None in medians else None,
                medians={name: each[row] for name, each in medians.items() if name},
                assigned_share=tally.assigned_share(c, label),
                difference=tally.difference(c, label, shares[row].estimate),
                components=members,
            )
        found = {name: each for name, each in found.items() if each.conditions}
        return GroupedComponents(n_subpopulations=len(found), subpopulations=found)


def gathered_subpopulations(
    fits: Mapping[str, GroupedComponents], place: Callable[[str, str], str]
) -> GroupedComponents:
    """Return the subpopulations of separate fits by name. `place` names a fit's condition."""
    found: dict[str, FittedSubpopulation] = {}
    for group, fit in fits.items():
        for name, each in fit.subpopulations.items():
            own = {place(group, condition): entry for condition, entry in each.conditions.items()}
            found.setdefault(name, FittedSubpopulation(conditions={})).conditions.update(own)
    return GroupedComponents(n_subpopulations=len(found), subpopulations=found)


class _Entries:
    """A row for each subpopulation in each condition that has it."""

    def __init__(
        self, labels: Ints, uncertainty: Uncertainty, by_condition: Quantities, weights: Ints
    ) -> None:
        members = labels[:, None] == np.arange(labels.max() + 1)[:, None]
        self.condition, self.label = np.nonzero(members.any(axis=2))
        # Shape (rows, components).
        self.members = members[self.condition, self.label]
        self._uncertainty, self._by_condition, self._weights = uncertainty, by_condition, weights
        self._count = len(labels)
        self._known: dict[bytes, Floats] = {}

    @cached_property
    def _jacobian(self) -> sparse.csr_array:
        return self._by_condition(self._uncertainty.x)[1]

    def _fields(self, x: Floats) -> Floats:
        """Return the fields of each row's condition. Every column asks at the same refits."""
        if (key := x.tobytes()) not in self._known:
            self._known[key] = self._by_condition(x)[0].reshape(self._count, -1)
        return self._known[key][self.condition]

    def _chained(self, slopes: Floats, places: Ints) -> sparse.csr_array:
        """Return the Jacobian of values with these slopes (rows, places) in their own fields."""
        width = self._jacobian.shape[0] // self._count
        rows, own = np.nonzero(slopes)
        entries = slopes[rows, own], (rows, self.condition[rows] * width + places[own])
        return sparse.csr_array(entries, (len(slopes), self._jacobian.shape[0])) @ self._jacobian

    def shares(self) -> list[Estimate]:
        lone = np.bincount(self.condition)[self.condition] == 1
        jacobian = self._chained(1.0 * (self.members & ~lone[:, None]), self._weights)

        def quantities(x: Floats) -> tuple[Floats, sparse.csr_array]:
            total = (self._fields(x)[:, self._weights] * self.members).sum(axis=1)
            return np.where(lone, 1, total.clip(0, 1)), jacobian

        found = self._uncertainty.estimates(quantities, np.full(len(lone), Scale.LOGIT))
        # The fit cannot say how many cells of another kind a lone subpopulation may hide.
        whole = without_interval(1.0, at_bound=True)
        return [whole if only else each for each, only in zip(found, lone, strict=True) if each]

    def medians(self, column: ColumnMarginals) -> list[Estimate | None]:
        fields = self._fields(self._uncertainty.x)
        places, steps = self._steps(column, fields)
        moves = np.zeros((len(places), *fields.shape))
        moves[np.arange(len(places)), :, places] = steps
        below, above = self._medians(column, np.stack([fields - moves, fields + moves]))
        with np.errstate(invalid="ignore"):
            slopes = np.nan_to_num((above - below) / (2 * steps), posinf=0, neginf=0)
        jacobian = self._chained(slopes.T, places)
        positive = (~self.members | [family.positive for family in column.families]).all(axis=1)
        found = self._uncertainty.estimates(
            lambda x: (self._medians(column, self._fields(x)), jacobian),
            np.where(positive, Scale.LOG, Scale.LINEAR),
        )
        return [each and _in_units(each, column.scale) for each in found]

    def _steps(self, column: ColumnMarginals, fields: Floats) -> tuple[Ints, Floats]:
        """Return the fields that the medians follow, and a small step in each, by row."""
        units = {place: place for place in self._weights.tolist()}
        for family, places in zip(column.families, column.places, strict=True):
            own = dict(zip(family.fields, places, strict=True))
            for name, role in family.fields.items():
                units[own[name]] = own[
                    family.width if role == "location" and family.width else name
                ]
        sizes = np.abs(fields[:, list(units.values())].T)
        return np.array(list(units)), _STEP * np.where(sizes > 0, sizes, 1)

    def _medians(self, column: ColumnMarginals, fields: Floats) -> Floats:
        """Return each row's median, given its fields in the shape (..., rows, fields)."""
        flat = fields.reshape(-1, fields.shape[-1]).T
        members = np.resize(self.members, (flat.shape[1], len(self._weights))).T
        laws = [
            (family, flat[list(p)])
            for family, p in zip(column.families, column.places, strict=True)
        ]
        own = np.array(
            [family.quantile(np.full(flat.shape[1], 0.5), *given) for family, given in laws]
        )
        low, high = (
            own.min(0, where=members, initial=np.inf),
            own.max(0, where=members, initial=-np.inf),
        )
        weights = flat[self._weights] * members

        def excess(values: Floats, rows: Ints) -> Floats:
            below = [family.cdf(values, *given[:, rows]) - 0.5 for family, given in laws]
            return np.asarray((weights[:, rows] * below).sum(axis=0))

        if len(rows := np.flatnonzero(low < high)):
            ends = low[rows], high[rows].clip(max=1e300)
            root = elementwise.find_root(excess, ends, args=(rows,))
            # Rounding can put the root a hair beyond an end.
            nearer = np.where(np.abs(root.f_bracket[0]) < np.abs(root.f_bracket[1]), *ends)
            low[rows] = np.where(np.isfinite(root.x), root.x, nearer)
        return np.asarray(low.reshape(fields.shape[:-1]))


def _in_units(scaled: Estimate, scale: AsinhScale) -> Estimate | None:
    """Return an estimate on the asinh scale in the units of its column."""
    if scale.cofactor is None:
        return scaled
    value, lower, upper = scale.back(np.array([scaled.estimate, scaled.lower, scaled.upper], float))
    if scaled.se is None or not np.isfinite([lower, upper]).all():
        return without_interval(value, scaled.at_bound) if np.isfinite(value) else None
    error = scaled.se / scale.slope(value)
    return Estimate(estimate=value, se=error, lower=lower, upper=upper, at_bound=False)
