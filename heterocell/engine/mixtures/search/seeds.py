"""Start values for a search: each component is made to resemble a slice of the sorted data."""

from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.distributions.families import NEVER
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.specification import ComponentFormulas
from heterocell.schemas.observations import CensorType

# The shares at which a sample is cut into bins, finer in the tails.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2
# The weight of a component that is switched off, and the least weight of any other.
_VANISHED = 1e-11
_LEAST_SHARE = 0.02
# A component that is alone in a condition says most about what it shares with others.
_LONE_STRENGTH = 1000.0
_FEWEST_CELLS = 20


class _Bins:
    """Quantiles of the data, with the shape (strata, bins), and the moments of any slice."""

    def __init__(self, middles: Floats, finest: float) -> None:
        self.middles, self._finest = middles, finest
        self._centres, self.spreads = np.median(middles, axis=1), middles.std(axis=1)
        powers = np.diff(_EDGES) * (middles - self._centres[:, None]) ** np.arange(3)[:, None, None]
        self._sums = np.pad(powers.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))

    @cached_property
    def below_pooled(self) -> Floats:
        """Each stratum's share below each bin edge of the last stratum, which pools all cells."""
        edges = np.concatenate(
            [[-np.inf], (self.middles[-1, 1:] + self.middles[-1, :-1]) / 2, [np.inf]]
        )
        return np.array([_EDGES[np.searchsorted(row, edges)] for row in self.middles])

    def moments(self, strata: Ints, low: Ints, high: Ints) -> tuple[Floats, Floats]:
        """Return the mean and standard deviation of the bins from `low` up to `high`."""
        share, first, second = self._sums[:, strata, high] - self._sums[:, strata, low]
        spread = np.sqrt(np.maximum(second / share - (first / share) ** 2, 0))
        # A slice of tied or censored values has no spread of its own.
        tied = self.middles[strata, high - 1] == self.middles[strata, low]
        spread = np.maximum(np.where(tied, 0.3 * self.spreads[strata], spread), 5 * self._finest)
        return self._centres[strata] + first / share, spread


class Seeder:
    """Proposes fields for starts, with the shape (starts, groups, fields).

    `match_fields` of the objective then finds the parameters that come closest to them.
    """

    def __init__(self, objective: MixtureObjective, random: np.random.Generator) -> None:
        self._objective, self._model, self._random = objective, objective.model, random
        model, terms = self._model, objective.terms
        self._count = len(model.spec.components)
        self._present = model.present[objective.condition]
        self._never = np.array([part.family is NEVER for part in model.spec.components])
        # Groups of few cells share the sample of their condition.
        own = np.median(terms.cells) >= _FEWEST_CELLS
        self._stratum = np.unique(
            terms.groups if own else objective.condition, return_inverse=True
        )[1]
        axes = {part.family.positive for part in model.spec.parts}
        self._bins = {logarithm: self._quantiles(logarithm) for logarithm in axes}
        self._trends = [
            np.zeros(0) if own else self._standardised(part) for part in model.spec.parts
        ]
        self._first = self._bins[model.spec.components[0].family.positive]

    def _standardised(self, part: ComponentFormulas) -> Floats:
        """Return the standardised covariates of a component's centre, as (covariates, groups).

        A slice of the data has no trend, so some starts are given a random one along these.
        """
        model, centre = self._model, part.fields.get(part.family.centre)
        names = [each.value for each in model.spec.symbols_in([centre] if centre else [])]
        rows = np.array(
            [
                v[self._objective.terms.groups]
                for k, v in model.groups.covariates.items()
                if k in names
            ],
            ndmin=2,
        )
        if not rows.size:
            return rows
        rows -= rows.mean(axis=1, keepdims=True)
        return np.asarray(np.clip(rows / (rows.std(axis=1, keepdims=True) + 1e-300), -2, 2))

    def _quantiles(self, logarithm: bool) -> _Bins:
        """Return the quantiles of each stratum, and then of all cells together."""
        cells, axis = self._objective.cells, self._model.sample.axis(logarithm)
        values = np.nan_to_num(cells.midpoints(logarithm), nan=axis.low)
        stratum = self._stratum[np.searchsorted(self._objective.terms.groups, cells.group)]
        tables = []
        for strata in (stratum, 0 * stratum):
            order, sizes = np.lexsort([values, strata]), np.bincount(strata, cells.rows.cells)
            wanted = (sizes.cumsum() - sizes)[:, None] + sizes[:, None] * _MIDDLES
            places = np.searchsorted(cells.rows.cells[order].cumsum(), wanted)
            tables.append(values[order][np.minimum(places, len(order) - 1)])
        return _Bins(np.vstack(tables), axis.finest)

    def fresh(self, starts: int, plain_first: bool = False, pooling: bool = False) -> Floats:
        """Return starts from random cuts of the data, preferring cuts at gaps.

        All groups of one start are cut alike, so that a component means the same in each.
        """
        random, count = self._random, self._count
        index = np.arange(starts)
        pooled = self._first.middles[-1]
        gaps = np.diff(pooled) / (np.ptp(pooled) or 1)
        odds = np.where(index[:, None] % 2, gaps**2 + 1e-4, np.diff(_MIDDLES) + 0.2 * gaps)
        chosen = np.argsort(random.exponential(size=odds.shape) / odds, axis=1)[:, : count - 1]
        shares = np.diff(np.sort(_EDGES[1 + chosen], axis=1), prepend=0, append=1)
        ranks = random.permuted(np.tile(np.arange(count), (starts, 1)), axis=1)
        if plain_first:
            shares[:2], ranks[0], ranks[1:2] = 1 / count, np.arange(count), np.arange(count)[::-1]
        order = np.argsort(ranks + count * self._never, axis=1)[:, None]
        sizes = (
            np.take_along_axis(self._present[None], order, axis=2).astype(float) * shares[:, None]
        )
        sizes = sizes / sizes.sum(axis=2, keepdims=True)
        back = np.argsort(order, axis=2)
        ends, weights = (np.take_along_axis(a, back, axis=2) for a in (sizes.cumsum(axis=2), sizes))
        begins = ends - weights
        # In some starts one component lies under all the others.
        wide = (index[:, None, None] % 4 == 3) & (weights == weights.max(axis=2, keepdims=True))
        # In some, all groups are cut at the same values, and differ in their weights alone.
        together = (index % 5 >= 2) & (index % 5 < 4) & (pooling and self._stratum.max() > 0)
        strata = np.where(together[:, None], -1, self._stratum)
        if together.any():
            cuts = np.searchsorted(_MIDDLES, [begins[together], ends[together]])
            below = self._first.below_pooled[self._stratum[:, None], cuts]
            held = (below[1] - below[0] + _LEAST_SHARE) * self._present
            weights[together] = held / held.sum(axis=2, keepdims=True)
        return self._resembling(np.where(wide, 0, begins), np.where(wide, 1, ends), weights, strata)

    @cached_property
    def lone(self) -> Floats:
        """For each component, a start in which it holds all cells, so that none can collapse."""
        weights = np.where(np.eye(self._count)[~self._never][:, None], 1, _VANISHED) * self._present
        weights /= weights.sum(axis=2, keepdims=True)
        strata = np.broadcast_to(self._stratum, weights.shape[:2])
        return self._resembling(0 * weights, 0 * weights + 1, weights, strata)

    def varied(self, fields: Floats, fresh: Floats) -> Floats:
        """Return variations of a fit's fields: two components swap, one splits, or one restarts."""
        random, offsets, parts = self._random, self._model.offsets, self._model.spec.components
        targets = np.tile(fields, (len(fresh), 1, 1))
        weights = fields[:, offsets[: self._count]].mean(axis=0)
        for start, target in enumerate(targets):
            one, other = random.permutation(self._count)[:2]
            if start % 2 and one != weights.argmin() and other != weights.argmin():
                one = weights.argmin()
            own, others = (slice(offsets[k], offsets[k + 1]) for k in (one, other))
            alike = parts[one].family is parts[other].family and parts[one].fields
            both = self._present[:, one] & self._present[:, other]
            if alike and start == 0 and not self._model.spec.interchangeable:
                target[both, own], target[both, others] = fields[both, others], fields[both, own]
            elif alike and start % 3 == 1:
                target[both, own] = fields[both, others]
                self._split(target, fields, one, other)
            else:
                target[:, own] = fresh[start, :, own]
        weights = np.clip(targets[..., offsets[: self._count]], _LEAST_SHARE, None) * self._present
        targets[..., offsets[: self._count]] = weights / weights.sum(axis=2, keepdims=True)
        return targets

    @cached_property
    def hidden(self) -> Floats:
        """With right censoring, a start for each component in which it lies beyond all cells."""
        model, offsets = self._model, self._model.offsets
        movable = np.flatnonzero(
            ~self._never & (self._objective.cells.rows.censor_type == CensorType.RIGHT).any()
        )
        targets = np.tile(self.lone[-1], (len(movable), 1, 1))
        for target, k in zip(targets, movable, strict=True):
            family = model.spec.components[k].family
            low, high, _ = model.sample.axis(family.positive)
            beyond = family.from_moments(np.array(2 * high - low), np.array((high - low) / 10))
            target[:, offsets[k] + 1 : offsets[k + 1]] = beyond
            weights = self._present * np.where(np.arange(self._count) == k, 0.3, 1)
            target[:, offsets[: self._count]] = weights / weights.sum(axis=1, keepdims=True)
        return targets

    def _split(self, target: Floats, fields: Floats, one: int, other: int) -> None:
        """Give two components the lower and upper half of what the second one was."""
        family, offsets = self._model.spec.components[other].family, self._model.offsets
        given = fields[:, offsets[other] + 1 : offsets[other + 1]].T
        quartiles = family.quantile(np.array([[0.25], [0.75]]), *given)
        with np.errstate(all="ignore"):
            quartiles = np.log(quartiles) if family.positive else quartiles
            for k, centre in zip((one, other), self._random.permutation(quartiles), strict=True):
                halves = family.from_moments(centre, (quartiles[1] - quartiles[0]) / 2)
                for place, value in enumerate(halves, offsets[k] + 1):
                    target[:, place] = np.where(np.isfinite(value), value, target[:, place])

    def _resembling(self, begins: Floats, ends: Floats, weights: Floats, strata: Ints) -> Floats:
        """Return fields that match each component to its slice, given as shares of the cells."""
        model = self._model
        targets = np.ones((*strata.shape, model.offsets[-1]))
        targets[..., model.offsets[: self._count]] = weights
        # The law of the censoring times resembles the whole sample.
        lows = np.zeros((*strata.shape, len(model.spec.parts)), dtype=np.int64)
        highs = lows + len(_MIDDLES)
        lows[..., : self._count] = np.minimum(np.searchsorted(_MIDDLES, begins), len(_MIDDLES) - 2)
        highs[..., : self._count] = np.searchsorted(_MIDDLES, ends)
        highs = np.maximum(highs, lows + 2)
        for k, part in enumerate(model.spec.parts):
            bins = self._bins[part.family.positive]
            centre, spread = bins.moments(strata, lows[..., k], highs[..., k])
            if self._trends[k].size:
                gradients = self._random.standard_normal((len(strata), len(self._trends[k])))
                gradients[::2] = 0
                centre = centre + gradients @ self._trends[k] * bins.spreads[strata]
            for place, value in enumerate(
                part.family.from_moments(centre, spread), model.offsets[k] + 1
            ):
                targets[..., place] = value
        return targets


def with_strengths(objective: MixtureObjective, targets: Floats) -> Floats:
    """Return the target fields beside the strength of each, on a new last axis of length 2."""
    model = objective.model
    present, count = model.present[objective.condition], len(model.spec.components)
    lone = present.sum(axis=1, keepdims=True) == 1
    strengths = np.ones_like(targets)
    for k in range(count):
        weight = targets[..., model.offsets[k], None]
        share = present[:, k, None] * np.where(lone, _LONE_STRENGTH, weight + 1e-3)
        strengths[..., model.offsets[k] : model.offsets[k + 1]] = share
        strengths[..., model.offsets[k]] = 0.2 * (present[:, k] & ~lone[:, 0])
    strengths[..., model.offsets[count:-1]] = 0
    targets = np.where(
        model.field_kinds[:, 0] == Scale.LOGIT, targets.clip(1e-13, 1 - 1e-13), targets
    )
    return np.stack([targets, strengths * objective.terms.cells[:, None]], axis=-1)
