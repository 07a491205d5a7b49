"""Profile likelihoods: the best fit at each value of one parameter."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.analyses.binning import holds_at
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.fitting.report import free_weights
from heterocell.engine.mixtures.likelihood.layout import Scale
from heterocell.engine.mixtures.modelling.objective import FINE, Objective
from heterocell.engine.mixtures.search.multistart import Optimum, polish
from heterocell.engine.statistics import Z_95
from heterocell.schemas.fit_uses import Profile, ProfilePoint

# Depths are square roots of twice the drop in log-likelihood, so a normal profile is straight.
_DEPTH_STEP, _LAST_DEPTH, _PRECISION = 0.3, 2.6, 1e-3
_MOST_POINTS, _MOST_REFINEMENTS, _MOST_HALVINGS = 60, 12, 12
_LARGEST_LOGIT = 18.0
# From each end inwards, one point in so many is checked on all cells.
_CHECK_STRIDE = 4
# How much stiffer than the likelihood the spring is that holds a weight in place.
_STIFFNESS = 1e4


class _Point(NamedTuple):
    place: float
    depth: float
    value: float
    x: Floats


class _Profiler:
    """Walks along one parameter, on the scale of its search."""

    def __init__(self, fit: MixtureFit, objective: Objective, index: int) -> None:
        self.fit, self._objective, self._index = fit, objective, index
        self.bounds = fit.objective.unknowns.lower[index], fit.objective.unknowns.upper[index]
        self.start = float(fit.x[index])
        root, _, steps = fit.uncertainty.covariance
        self.step = float(np.linalg.norm(root[[index]].data) or steps[index])

    def natural(self, place: float) -> float:
        setting = self.fit.model.settings[self._index]
        value = math.exp(place) if setting.scale == Scale.LOG else place
        return min(max(value, setting.lower), setting.upper)

    def maximise(self, place: float, x: Floats) -> tuple[float, float, Floats]:
        """Where it ended, its value, and all parameters."""
        held = np.arange(len(x)) == self._index
        x = np.where(held, place, x)
        best = polish(self._objective.holding(held, x), Optimum(x, 0, self.fit.optimum.collapsed))
        return place, best.value, best.x

    def _point(self, place: float, guesses: list[Floats]) -> _Point:
        place, value, x = max((self.maximise(place, x) for x in guesses), key=lambda each: each[1])
        return _Point(place, math.sqrt(2 * max(self.fit.optimum.value - value, 0)), value, x)

    def side(self, direction: int) -> tuple[float | None, list[_Point]]:
        points = [_Point(self.start, 0, self.fit.optimum.value, self.fit.x)]
        step, end, halvings = _DEPTH_STEP * self.step, self.bounds[direction > 0], 0
        while (
            len(points) < _MOST_POINTS
            and points[-1].depth < _LAST_DEPTH
            and not self.fit.cancelled[0]
        ):
            last, before = points[-1], points[max(len(points) - 2, 0)]
            if direction * (end - last.place) < 1e-3 * step:
                break
            place = min(max(last.place + direction * step, self.bounds[0]), self.bounds[1])
            # Along a ridge the others must move too, and the last step shows how.
            ahead = (
                (place - last.place) / (last.place - before.place)
                if last.place != before.place
                else 0
            )
            point = self._point(
                place, [last.x, last.x + ahead * (last.x - before.x)][: 1 + (ahead != 0)]
            )
            rise = point.depth - last.depth
            if rise > 3 * _DEPTH_STEP and halvings < _MOST_HALVINGS:
                step, halvings = step / 3, halvings + 1
                continue
            points.append(point)
            step *= min(_DEPTH_STEP / max(rise, 1e-9), 2)
        outer = next((i for i, each in enumerate(points) if each.depth > Z_95), None)
        limit = None if outer is None else self._limit(points[outer - 1], points[outer])
        return limit, points[1:]

    def _limit(self, inner: _Point, outer: _Point) -> float:
        for _ in range(_MOST_REFINEMENTS):
            share = (Z_95 - inner.depth) / (outer.depth - inner.depth) or 0.5
            point = self._point(inner.place + share * (outer.place - inner.place), [inner.x])
            if abs(point.depth - Z_95) < _PRECISION:
                break
            inner, outer = (point, outer) if point.depth < Z_95 else (inner, point)
        return point.place

    def stretched(self, place: float, factor: float) -> float | None:
        """Return the place that is `factor` times as far from the estimate, if it is in bounds."""
        if factor == 1:
            return place
        if self.bounds == (0, 1) and 0 < self.start < 1:
            start, end = special.logit([self.start, place])
            moved = float(special.expit(start + factor * (end - start)))
            return moved if math.isfinite(moved) else None
        place = self.start + factor * (place - self.start)
        return place if self.bounds[0] <= place <= self.bounds[1] else None


class _WeightProfiler(_Profiler):
    """A free weight is no parameter of the search, so a spring holds it.

    Wherever the spring lets it settle, the others are at their best: a point of the profile.
    """

    def __init__(
        self, fit: MixtureFit, objective: Objective, condition: int, component: int
    ) -> None:
        self.fit, self._objective = fit, objective
        self.bounds = -_LARGEST_LOGIT, _LARGEST_LOGIT
        self._place = int(np.searchsorted(fit.objective.condition, condition))
        self._field = fit.model.offsets[component]
        self.start = self._logit(fit.x)
        cells, weight = (
            fit.model.cells[fit.model.groups.condition == condition].sum(),
            special.expit(self.start),
        )
        self.step, self._strength = (
            min((cells * weight * (1 - weight)) ** -0.5, 3),
            _STIFFNESS * cells,
        )

    def _logit(self, x: Floats) -> float:
        group = self.fit.objective.terms.groups[[self._place]]
        weight = self.fit.model.fields(x, group)[0, self._field]
        return float(np.clip(special.logit(weight), *self.bounds))

    def natural(self, place: float) -> float:
        return float(special.expit(place))

    def maximise(self, place: float, x: Floats) -> tuple[float, float, Floats]:
        objective = self._objective
        targets = np.zeros((1, len(objective.terms.groups), self.fit.model.offsets[-1], 2))
        targets[0, self._place, self._field] = self.natural(place), self._strength
        x = objective.maximise(x, FINE, targets=targets).x[0]
        return self._logit(x), float(objective.values(x)[0]), x


def profile(
    fit: MixtureFit, objectives: list[Objective], name: str, widening: float = 1.0
) -> tuple[Profile, float]:
    """Profile on the first of the stand-ins that holds, and return how far it rose above the fit.

    The curve is stretched about the estimate by `widening`. If that is NaN, there are no limits.
    """
    weights = free_weights(fit)
    for objective in objectives:
        walker = (
            _WeightProfiler(fit, objective, *weights[name])
            if name in weights
            else _Profiler(fit, objective, fit.labels.index(name))
        )
        (lower, below), (upper, above) = walker.side(-1), walker.side(1)
        checked = [each.x for side in (below, above) for each in side[::-_CHECK_STRIDE]]
        if holds_at(objective, fit, np.array(checked or [fit.x])):
            break
    constant = fit.model.log_prior(fit.x)[1]
    points = [(each.place, each.value) for each in below + above if each.value > -np.inf]
    rise = max((value for _, value in points), default=fit.optimum.value) - fit.optimum.value
    stretched = [(walker.stretched(place, widening), value) for place, value in points]
    curve = [(place, value) for place, value in stretched if place is not None]
    ends = [None if end is None else walker.stretched(end, widening) for end in (lower, upper)]
    lower, upper = (None if end is None else walker.natural(end) for end in ends)
    found = Profile(
        estimate=walker.natural(walker.start),
        lower=lower,
        upper=upper,
        identifiable=lower is not None and upper is not None,
        curve=[
            ProfilePoint(value=walker.natural(place), log_likelihood=value + constant)
            for place, value in sorted([*curve, (walker.start, fit.optimum.value)])
        ],
    )
    return found, max(rise, 0)
