"""A fit of several columns as its plots need it: the stored components, on the fitted scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.asinh import AsinhScale
from heterocell.engine.plots import colours
from heterocell.engine.plots.scales import asinh_ticks, ticks
from heterocell.schemas.mixture_results import FittedComponent, FittedMixture

# Where conditions are drawn together, so many stand for all.
_MOST_CONDITIONS = 24
# Subpopulations that lie this many standard deviations apart in a picture are told apart by it.
_APART = 4.0


@dataclass(frozen=True)
class PlottedColumn:
    """One observed column, with the scale on which it was fitted."""

    name: str
    label: str
    log: bool
    asinh: AsinhScale

    @property
    def axis_label(self) -> str:
        """Return its label, with its scale unless that is linear."""
        return self.label + (" (log)" if self.log else " (asinh)" if self.asinh.cofactor else "")

    def forward(self, values: Any) -> Any:
        """Return values in the column's units on the fitted scale. With logs, 0 is at -inf."""
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(values, 0)) if self.log else self.asinh.forward(values)

    def back(self, scaled: Any) -> Any:
        return np.exp(np.minimum(scaled, 700)) if self.log else self.asinh.back(scaled)

    def ticks(self, ends: Floats, most: int) -> list[float]:
        """Return round values in the column's units, between two ends on the fitted scale."""
        low, high = self.back(ends)
        if self.asinh.cofactor:
            return asinh_ticks(low, high, self.asinh.cofactor, most)
        return ticks(low, high, self.log, most)


class Cloud(NamedTuple):
    """Some components on the fitted scales, with their shares of all the cells that are drawn."""

    # Shapes (components,), (components, columns) and (components, columns, columns).
    weights: Floats
    centres: Floats
    covariances: Floats
    # Infinite for a normal.
    df: Floats

    def cdf(self, column: int, values: Floats) -> Floats:
        """Return the share of all cells that are in the cloud and at or below each value."""
        spreads = np.sqrt(self.covariances[:, column, column, None])
        scores = (values - self.centres[:, column, None]) / spreads
        return np.asarray(self.weights @ special.stdtr(self.df[:, None], scores))

    def quantiles(self, column: int, shares: Sequence[float]) -> Floats:
        spreads = np.sqrt(self.covariances[:, column, column, None])
        scores = special.stdtrit(self.df[:, None], special.ndtr(np.linspace(-4, 4, 33)))
        values = np.sort(self.centres[:, column, None] + spreads * scores, axis=None)
        values = values[np.linspace(0, len(values) - 1, min(len(values), 400)).astype(int)]
        return np.asarray(np.interp(shares, self.cdf(column, values) / self.weights.sum(), values))

    def density(self, pair: tuple[int, int], x: Floats, y: Floats) -> Floats:
        """Return the density in two columns, on a grid of shape (y, x)."""
        total = np.zeros((len(y), len(x)))
        for weight, centre, covariance, df in zip(*self, strict=True):
            own = covariance[np.ix_(pair, pair)]
            (xx, xy), (_, yy) = np.linalg.inv(own)
            u, v = x - centre[pair[0]], y[:, None] - centre[pair[1]]
            squares = xx * u * u + 2 * xy * u * v + yy * v * v
            logs = -squares / 2 if np.isinf(df) else -(df / 2 + 1) * np.log1p(squares / df)
            total += weight * np.exp(logs) / (2 * np.pi * np.sqrt(np.linalg.det(own)))
        return total

    @property
    def moments(self) -> tuple[Floats, Floats]:
        """Return the mean and the variance in each column."""
        shares = self.weights / self.weights.sum()
        mean = shares @ self.centres
        return mean, shares @ (np.einsum("kii->ki", self.covariances) + (self.centres - mean) ** 2)


def joined(clouds: Sequence[Cloud]) -> Cloud:
    """Return the components of several clouds as one."""
    return Cloud(*(np.concatenate(each) for each in zip(*clouds, strict=True)))


class FittedClouds:
    """The subpopulations of one fit. `labels` has the label of each column by its name."""

    def __init__(self, fit: FittedMixture, labels: dict[str, str]) -> None:
        self.fit = fit
        self.shades = colours.assign(list(fit.subpopulations))
        first = next(iter(next(iter(fit.conditions.values())).values()))
        read, log = fit.observations.columns, first.family == "lognormal"
        self.channels = [
            PlottedColumn(name, labels.get(name, name), log, AsinhScale(read[name].cofactor))
            for name in first.columns
        ]

    def clouds(self, cells: dict[str, float]) -> dict[str, Cloud]:
        """Return each subpopulation over some conditions, which have so many `cells`."""
        step = -(-len(cells) // _MOST_CONDITIONS)
        cells = dict(list(cells.items())[::step])
        found = {}
        for name, subpopulation in self.fit.subpopulations.items():
            parts = [
                _cloud(self.fit.conditions[condition][each], count / sum(cells.values()))
                for condition, count in cells.items()
                if condition in subpopulation.conditions
                for each in subpopulation.conditions[condition].components
            ]
            if parts and (cloud := joined(parts)).weights.sum() > 1e-9:
                found[name] = cloud
        return found

    @cached_property
    def overall(self) -> dict[str, Cloud]:
        """Each subpopulation, with all conditions weighted alike."""
        return self.clouds(dict.fromkeys(self.fit.conditions, 1.0))

    @cached_property
    def _distances(self) -> Floats:
        """How far each two subpopulations lie apart in each column, in squared deviations."""
        moments = [each.moments for each in self.overall.values()]
        rows = [2 * (a[0] - b[0]) ** 2 / (a[1] + b[1]) for a, b in combinations(moments, 2)]
        return np.reshape(rows, (-1, len(self.channels)))

    def ranked(self) -> list[int]:
        """Return the columns, each the one that best parts what those before it leave together."""
        order, reached = list[int](), np.zeros((len(self._distances), 1))
        while len(order) < len(self.channels):
            total = reached + self._distances
            # The second term orders the columns that part nothing new.
            gains = np.minimum(total, _APART**2).sum(axis=0) + 1e-3 * np.log1p(total).sum(axis=0)
            gains[order] = -1
            order.append(int(gains.argmax()))
            reached = total[:, order[-1:]]
        return order


def _cloud(component: FittedComponent, share: float) -> Cloud:
    centre, spread = np.array([(each.mu, each.sigma) for each in component.columns.values()]).T
    covariance = np.array(component.correlation) * np.outer(spread, spread)
    df = np.array([component.df or np.inf])
    return Cloud(np.array([component.weight * share]), centre[None], covariance[None], df)
