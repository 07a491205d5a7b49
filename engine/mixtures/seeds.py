"""Where searches start: each component is given a slice of the data to resemble."""

import math

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.families import NEVER
from heterocell.engine.mixtures.layout import Scale
from heterocell.engine.mixtures.objective import Objective
from heterocell.engine.mixtures.parameters import Setting

# The shares at which a sample is cut into bins, finer in the tails.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 65))) / 2
_MIDDLES = (_EDGES[1:] + _EDGES[:-1]) / 2
_VANISHED = 1e-11
# A component that is alone in a condition says most about what it shares with others.
_LONE_STRENGTH = 1000.0
_FEWEST_CELLS = 20


class _Bins:
    """`middles` is by stratum and bin."""

    def __init__(self, middles: Floats, finest: float) -> None:
        self.middles, self._finest = middles, finest
        self._centres, self._spreads = np.median(middles, axis=1), middles.std(axis=1)
        powers = np.diff(_EDGES) * (middles - self._centres[:, None]) ** np.arange(3)[:, None, None]
        self._sums = np.pad(powers.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))

    def moments(self, strata: Ints, low: Ints, high: Ints) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the bins from `low` up to `high`."""
        share, first, second = self._sums[:, strata, high] - self._sums[:, strata, low]
        spread = np.sqrt(np.maximum(second / share - (first / share) ** 2, 0))
        # A slice of tied or censored values has no spread of its own.
        tied = self.middles[strata, high - 1] == self.middles[strata, low]
        spread = np.maximum(np.where(tied, 0.3 * self._spreads[strata], spread), 5 * self._finest)
        return self._centres[strata] + first / share, spread


class Seeder:
    """Targets are fields by start and group. `points` turns them into parameters."""

    def __init__(self, objective: Objective, random: np.random.Generator) -> None:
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

    def _quantiles(self, logarithm: bool) -> _Bins:
        """For each stratum and then for all cells together."""
        cells, axis = self._objective.cells, self._model.sample.axis(logarithm)
        values = np.nan_to_num(cells.typical(logarithm), nan=axis.low)
        stratum = self._stratum[np.searchsorted(self._objective.terms.groups, cells.group)]
        tables = []
        for strata in (stratum, 0 * stratum):
            order, sizes = np.lexsort([values, strata]), np.bincount(strata, cells.rows.cells)
            wanted = (sizes.cumsum() - sizes)[:, None] + sizes[:, None] * _MIDDLES
            places = np.searchsorted(cells.rows.cells[order].cumsum(), wanted)
            tables.append(values[order][np.minimum(places, len(order) - 1)])
        return _Bins(np.vstack(tables), axis.finest)

    def fresh(self, starts: int, plain_first: bool = True) -> Floats:
        """The groups of one start are cut alike, so that a component means the same in all."""
        random, count, index = self._random, self._count, np.arange(starts)
        pooled = self._bins[self._model.spec.components[0].family.positive].middles[-1]
        gaps = np.diff(pooled) / (np.ptp(pooled) or 1)
        liking = np.where(index[:, None] % 2, gaps**2 + 1e-4, np.diff(_MIDDLES) + 0.2 * gaps)
        chosen = np.argsort(random.exponential(size=liking.shape) / liking, axis=1)[:, : count - 1]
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
        together = (index % 3 == 2) & (self._stratum.max() > 0)
        strata = np.where(together[:, None], -1, self._stratum)
        return self._resembling(np.where(wide, 0, begins), np.where(wide, 1, ends), weights, strata)

    def lone(self) -> Floats:
        """For each component, a start in which the others have vanished, and so cannot collapse."""
        weights = np.where(np.eye(self._count)[~self._never][:, None], 1, _VANISHED) * self._present
        weights /= weights.sum(axis=2, keepdims=True)
        strata = np.broadcast_to(self._stratum, weights.shape[:2])
        return self._resembling(0 * weights, 0 * weights + 1, weights, strata)

    def varied(self, fields: Floats, starts: int) -> Floats:
        """From a solution's fields: two components swap, or one moves, or splits another."""
        random, offsets, parts = self._random, self._model.offsets, self._model.spec.components
        fresh, targets = self.fresh(starts, plain_first=False), np.tile(fields, (starts, 1, 1))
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
                self._part(target, fields, one, other)
            else:
                target[:, own] = fresh[start, :, own]
        weights = np.clip(targets[..., offsets[: self._count]], 0.02, None) * self._present
        targets[..., offsets[: self._count]] = weights / weights.sum(axis=2, keepdims=True)
        return targets

    def _part(self, target: Floats, fields: Floats, one: int, other: int) -> None:
        """Give two components the halves of what the second one was."""
        family, offsets = self._model.spec.components[other].family, self._model.offsets
        given = fields[:, offsets[other] + 1 : offsets[other + 1]].T
        quartiles = family.quantile(np.array([[0.25], [0.75]]), *given)
        with np.errstate(all="ignore"):
            quartiles = np.log(quartiles) if family.positive else quartiles
            for k, centre in zip((one, other), self._random.permutation(quartiles), strict=True):
                halves = family.resembling(centre, (quartiles[1] - quartiles[0]) / 2)
                for place, value in enumerate(halves, offsets[k] + 1):
                    target[:, place] = np.where(np.isfinite(value), value, target[:, place])

    def _resembling(self, begins: Floats, ends: Floats, weights: Floats, strata: Ints) -> Floats:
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
            moments = self._bins[part.family.positive].moments(strata, lows[..., k], highs[..., k])
            for place, value in enumerate(part.family.resembling(*moments), model.offsets[k] + 1):
                targets[..., place] = value
        return targets

    def blind(self, starts: int) -> Floats:
        """Points that know nothing of the cells. The first takes the stated start values."""
        model, x = self._model, np.empty((starts, self._model.size))
        columns: dict[int, list[int]] = {}
        for p, setting in enumerate(model.settings):
            columns.setdefault(id(setting), []).append(p)
        for places in columns.values():
            x[:, places] = self._guesses(model.settings[places[0]], starts)[:, None]
        return x

    def _guesses(self, setting: Setting, starts: int) -> Floats:
        random, (mean, precision, logged) = self._random, setting.prior
        scores = random.standard_normal(starts) * (np.arange(starts) > 0)
        start = setting.stated and setting.stated.start
        low, high = setting.searched(setting.lower), setting.searched(setting.upper)
        if start is not None:
            values = start * np.exp(0.5 * scores)
        elif setting.neutral is not None:
            values = np.full(starts, setting.neutral)
        elif precision:
            values = mean + 0.5 * scores / math.sqrt(precision)
            values = np.exp(values) if logged else values
        elif high - low < (100 if setting.scale == Scale.LOG else math.inf):
            return np.asarray((low + high) / 2 + (high - low) / 2 * np.tanh(0.6 * scores))
        else:
            values = random.choice(self._magnitudes(), starts) * np.exp(scores)
            values[0] = 1
            if setting.scale == Scale.LINEAR:
                values *= np.where((random.random(starts) < 0.2) & (scores != 0), -1, 1)
            inside = (setting.lower < values) & (values < setting.upper)
            from_bound = (
                setting.lower + abs(values)
                if setting.lower > -1e99
                else setting.upper - abs(values)
            )
            values = np.where(inside, values, from_bound)
        values = np.clip(values, setting.lower, setting.upper)
        return np.log(values) if setting.scale == Scale.LOG else values

    def _magnitudes(self) -> list[float]:
        """The sizes that a constant in a formula is likely to have."""
        axis, sizes = self._model.sample.axis(False), []
        for values in self._model.groups.covariates.values():
            if values.any():
                sizes.append(float(np.median(np.abs(values[values != 0]))))
        return [1.0, *sizes, *(1 / size for size in sizes), max(-axis.low, axis.high)]


def weighed(objective: Objective, targets: Floats) -> Floats:
    """The targets, each beside how much it counts."""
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
