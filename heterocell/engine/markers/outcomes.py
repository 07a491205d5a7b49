"""The known answers of some cells: what a machine is trained to give, and how well it does.

A machine's `values` have a row for each of its functions and a column for each cell. `runs` are
the stretches of cells that got their values from one machine.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.markers.kernel import Singles
from heterocell.engine.markers.newton import Goal
from heterocell.engine.markers.variables import Standardisation, Variable, robust_scale
from heterocell.engine.native.machine import compiled
from heterocell.engine.statistics import Z_95

# Denser where the curve of a good marker bends.
FALSE_POSITIVE_RATES = np.linspace(0, 1, 51) ** 2
ERROR_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_ALL = (slice(None),)
# Sums of squares of errors must stay finite.
_LARGEST_ERROR = 1e12
# A variance that rests on fewer cells than this, or than a tenth of all, cannot rank sets.
_FEWEST_EFFECTIVE_CELLS = 30


class ScoreEstimate(NamedTuple):
    """Higher is better. Its error is about the sum of the cells' `influence`."""

    score: float
    influence: Floats

    def lead_over(self, other: "ScoreEstimate") -> tuple[float, float]:
        """The difference on the same cells, and its standard error."""
        return self.score - other.score, float(np.linalg.norm(self.influence - other.influence))


class Assessment(NamedTuple):
    # The first is what sets are ranked by.
    estimates: list[ScoreEstimate]
    figures: dict[str, Floats]


@compiled
def _place(order: Ints, values: Singles, member: Bools, rates: Floats, placed: Floats) -> Floats:
    """For each cell, the share of the other class that it is ranked rightly against.

    Returns how many members are found at each of the false positive `rates`.
    """
    n_members = 0
    for each in member:
        n_members += each
    n_others, found = len(order) - n_members, np.empty(len(rates))
    hits = alarms = point = 0
    stop = len(order)
    while stop:
        start, tied_hits = stop, 0
        while start and not values[order[start - 1]] < values[order[stop - 1]]:
            start -= 1
            tied_hits += member[order[start]]
        tied_alarms = stop - start - tied_hits
        for_member = 1 - (alarms + tied_alarms / 2) / n_others
        for_other = (hits + tied_hits / 2) / n_members
        for k in range(start, stop):
            placed[order[k]] = for_member if member[order[k]] else for_other
        while point < len(rates) - 1 and rates[point] * n_others < alarms + tied_alarms:
            found[point] = hits + tied_hits * (rates[point] * n_others - alarms) / tied_alarms
            point += 1
        hits, alarms, stop = hits + tied_hits, alarms + tied_alarms, start
    found[-1] = hits
    return found


def predicted_classes(values: Singles) -> Ints:
    return np.asarray(values[0] > 0 if len(values) == 1 else values.argmax(axis=0), dtype=np.int64)


@dataclass(frozen=True)
class Classes:
    """Two classes take one function; more take one each, against the rest."""

    strata: Ints
    n_classes: int
    balanced: bool = True

    def at(self, cells: Ints | slice) -> "Classes":
        return replace(self, strata=self.strata[cells])

    @cached_property
    def _wanted(self) -> Ints:
        return np.arange(self.n_classes == 2, self.n_classes)

    @cached_property
    def answers(self) -> Bools:
        return np.asarray(self.strata == self._wanted[:, None])

    def has_all(self, cells: Bools | slice) -> bool:
        return bool(np.bincount(self.strata[cells], minlength=self.n_classes).all())

    def goals(self, training: Bools) -> list[Goal]:
        goals = []
        for member in self.answers:
            share = member[training].mean() if self.balanced else 0.5
            lower, upper = np.where(member, 1, -np.inf), np.where(member, np.inf, -1)
            costs = training * np.where(member, 0.5 / share, 0.5 / (1 - share))
            goals.append(Goal(*(each.astype(np.float32) for each in (lower, upper, costs))))
        return goals

    def estimate(self, values: Singles, runs: Sequence[slice] = _ALL) -> ScoreEstimate:
        return self._areas(values, runs)[0]

    def ranking_score(self, values: Singles) -> ScoreEstimate:
        return self.estimate(values)

    def assess(self, values: Singles, runs: Sequence[slice] = _ALL) -> Assessment:
        estimate, areas, curves = self._areas(values, runs)
        called = predicted_classes(values) == self._wanted[:, None]
        hits, members = (called & self.answers).sum(axis=1), self.answers.sum(axis=1)
        false_rates = (called.sum(axis=1) - hits) / (len(self.strata) - members)
        rates = np.array([(hits / members).mean(), false_rates.mean()])
        return Assessment([estimate], {"rates": rates, "class_auc": areas, "roc": curves})

    def _areas(
        self, values: Singles, runs: Sequence[slice]
    ) -> tuple[ScoreEstimate, Floats, Floats]:
        """DeLong's placements. Where they can be, cells are compared within their own run."""
        if len(runs) > 1 and not all(map(self.has_all, runs)):
            runs = _ALL
        n, n_functions = len(self.strata), len(values)
        influence, placed = np.zeros(n), np.empty(n)
        areas, curves = np.empty(n_functions), np.zeros((n_functions, len(FALSE_POSITIVE_RATES)))
        for k, (own, member) in enumerate(zip(values, self.answers, strict=True)):
            for run in runs:
                order = own[run].argsort()
                curves[k] += _place(order, own[run], member[run], FALSE_POSITIVE_RATES, placed[run])
            n_members = int(np.count_nonzero(member))
            areas[k] = placed @ member / n_members
            curves[k] /= n_members
            weights = [max(m * (m - 1), 1) ** -0.5 for m in (n_members, n - n_members)]
            influence += (placed - areas[k]) * np.where(member, *weights)
        return (
            ScoreEstimate(float(areas.sum()) / n_functions, influence / n_functions),
            areas,
            curves,
        )


@dataclass(frozen=True)
class Quantity:
    """Machines work on the standardised scale; `unit` is its length where C and epsilon hold.

    A machine's first function is the support vector regression, which predicts the typical value.
    Its second, if it has one, is the step from there to the mean, which is what explains variance.
    """

    y: Floats
    variable: Variable
    scale: Standardisation
    epsilon: float = 0.0
    unit: float = 1.0
    # R² clips the values and their predictions to these.
    limits: tuple[float, float] = (-np.inf, np.inf)

    def at(self, cells: Ints | slice) -> "Quantity":
        return replace(self, y=self.y[cells])

    @cached_property
    def strata(self) -> Ints:
        return np.zeros(len(self.y), dtype=np.int64)

    @cached_property
    def answers(self) -> Floats:
        return self.variable.coordinates(self.y, self.scale)

    def has_all(self, cells: Bools | slice) -> bool:
        return len(self.y[cells]) > 1

    def goals(self, training: Bools) -> list[Goal]:
        y = self.answers[0]
        tube = min(self.epsilon / self.unit, float(np.ptp(y)))
        costs = training * min(max(1 / self.unit, 1e-12), 1e6)
        return [Goal(*(each.astype(np.float32) for each in (y - tube, y + tube, costs)))]

    def mean_coordinates(self, values: Singles) -> Singles:
        """Return the predicted means (1, cells) on the scale that machines are trained on."""
        means = expected_values(values, self.variable, self.scale)
        return self.variable.coordinates(means, self.scale).astype(np.float32)

    def residuals(self, typical: Singles) -> Floats:
        """Return what a second function should give, where the first gives `typical` (cells,)."""
        predicted = self.variable.restored(typical.astype(float), self.scale)
        return (self._clipped(self.y) - self._clipped(predicted)) / _step_unit(
            self.variable, self.scale
        )

    def _clipped(self, values: Floats) -> Floats:
        return values.clip(*self.limits) if self.limits[1] < np.inf else values

    def estimate(self, values: Singles, runs: Sequence[slice] = _ALL) -> ScoreEstimate:
        """Return R² on the scale that machines are trained on, to compare their settings."""
        return _r2(self.answers[0], values[0] - self.answers[0])

    def assess(self, values: Singles, runs: Sequence[slice] = _ALL) -> Assessment:
        errors = np.abs(self.variable.restored(values[0], self.scale) - self.y)
        nonzero = self.y != 0
        relative = np.minimum(errors[nonzero] / np.abs(self.y[nonzero]), _LARGEST_ERROR)
        influence, quantiles = np.zeros(len(errors)), np.full(len(ERROR_LEVELS) + 1, np.nan)
        if len(relative):
            reach = min(Z_95 / 2 / len(relative) ** 0.5, 0.5)
            *levels, low, high = _quantiles(relative, (*ERROR_LEVELS, 0.5 - reach, 0.5 + reach))
            quantiles = np.array([relative.mean(), *levels])
            # The spacing of the values around the median gives its standard error.
            side = np.sign(levels[ERROR_LEVELS.index(0.5)] - relative)
            influence[nonzero] = side * (high - low) / (4 * reach * len(relative))
        median = ScoreEstimate(-quantiles[1 + ERROR_LEVELS.index(0.5)], influence)
        absolute = np.array([*_quantiles(errors, (0.5,)), errors.mean()])
        figures = {"relative": quantiles, "absolute": absolute}
        return Assessment([self.ranking_score(values), median], figures)

    def ranking_score(self, values: Singles) -> ScoreEstimate:
        """Return the share of the variance that is explained, on the target's own scale."""
        y = self._clipped(self.y)
        return _r2(y, self._clipped(expected_values(values, self.variable, self.scale)) - y)


def expected_values(values: Singles, variable: Variable, scale: Standardisation) -> Floats:
    """Return each cell's predicted mean from a machine's values (functions, cells)."""
    typical = variable.restored(values[0], scale)
    if len(values) == 1:
        return typical
    means: Floats = typical + values[1].astype(float) * _step_unit(variable, scale)
    # The mean of a positive quantity is positive, though a step from its median need not be.
    return np.maximum(means, np.minimum(typical, np.exp(scale.low))) if variable.logged else means


def _step_unit(variable: Variable, scale: Standardisation) -> float:
    """Return a typical spread of the target on its own scale."""
    low, high = variable.restored(np.array([-1.0, 1.0]), scale)
    return float(high - low) or 1.0


def variance_limits(y: Floats) -> tuple[float, float]:
    """Return limits for R²: infinite ones, unless a few far values hold most of the variance."""
    scaled = y / (np.abs(y).max() or 1.0)
    squares = (scaled - scaled.mean()) ** 2
    # Kish's effective sample size, with each cell weighted by its part of the variance.
    if squares.sum() ** 2 >= min(_FEWEST_EFFECTIVE_CELLS, len(y) / 10) * (squares @ squares):
        return -np.inf, np.inf
    scale = robust_scale(y)
    return scale.low, scale.high


def _quantiles(values: Floats, levels: Sequence[float]) -> Floats:
    """As np.quantile, several times faster."""
    places = np.arange(len(values), dtype=float)
    return np.asarray(np.interp(np.multiply(levels, places[-1]), places, np.sort(values)))


def _r2(y: Floats, errors: Floats) -> ScoreEstimate:
    unit = np.abs(y).max() or 1.0
    total, residual = (y / unit - (y / unit).mean()) ** 2, (errors / unit) ** 2
    if y.min() == y.max():
        return ScoreEstimate(0.0, np.zeros(len(y)))
    unexplained = min(residual.sum() / total.sum(), _LARGEST_ERROR)
    return ScoreEstimate(float(1 - unexplained), (unexplained * total - residual) / total.sum())


Outcome = Classes | Quantity
