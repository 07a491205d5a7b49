"""One condition's fitted components, and sets of them as they lie along a line."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats

# Keeps the covariance of a point mass invertible, against the spread of all cells.
_NARROWEST = 1e-12
_FEWEST_SAMPLED = 30


@dataclass(frozen=True, eq=False)
class ConditionMixture:
    """The components of one condition, on the scale of the fit. An absent one has the weight 0."""

    cells: float
    # Shapes (components,), (components, columns) and (components, columns, columns).
    weights: Floats
    centres: Floats
    covariances: Floats
    # From components, a direction (columns,) and places along it, to CDFs (components, places).
    cdfs: Callable[[list[int], Floats, Floats], Floats]
    # With one column: the values beyond which all cells are censored.
    limits: tuple[float, float] = (-np.inf, np.inf)
    # Components that are subpopulations of their own in any case.
    alone: tuple[int, ...] = ()
    # From a part, a direction and places along it, to how many of its cells were measured up to
    # each. With one column they are the cells of all components.
    counted: Callable[["ComponentSet", Floats, Floats], Floats] | None = None
    # With one column on a coarse grid: the ends of the cells' ranges.
    grid: Floats | None = None

    @classmethod
    def elliptical(
        cls, cells: float, weights: Floats, centres: Floats, covariances: Floats, df: Floats
    ) -> "ConditionMixture":
        """Return a mixture of Student's t, given its scale matrices. An infinite `df` is normal."""

        def cdfs(members: list[int], direction: Floats, places: Floats) -> Floats:
            spreads = np.sqrt(covariances[members] @ direction @ direction)
            scores = (places - (centres[members] @ direction)[:, None]) / spreads[:, None]
            if np.isinf(df[members]).all():
                return np.asarray(special.ndtr(scores))
            return np.asarray(special.stdtr(df[members, None], scores))

        return cls(cells, weights, centres, covariances, cdfs)

    def with_cells(self, values: Floats, counts: Floats, df: Floats) -> "ConditionMixture":
        """Return an `elliptical` mixture that knows its cells, or an even sample of them.

        `values` has the shape (rows, columns), with NaN for what is censored or missing. Such
        cells are taken to lie as their components do, and so are those of a barely sampled one.
        """
        complete, total = ~np.isnan(values).any(axis=1), counts.sum()
        values, counts = values[complete], counts[complete]

        @cache
        def memberships() -> Floats:
            logs = np.full((len(self.weights), len(values)), -np.inf)
            for k in self.whole.members if len(values) else ():
                logs[k] = np.log(self.weights[k]) + _log_density(
                    values - self.centres[k], self.covariances[k], df[k]
                )
            shares = special.softmax(logs, axis=0) * counts
            if total < self.cells / 2:
                shares[shares.sum(axis=1) < _FEWEST_SAMPLED] = 0
            return np.asarray(shares)

        def counted(part: ComponentSet, direction: Floats, places: Floats) -> Floats:
            own = memberships()[part.members]
            others = (total * self.weights[part.members] - own.sum(axis=1)).clip(0)
            seen = (values @ direction <= places[:, None]) @ own.sum(axis=0)
            return np.asarray(seen + others @ self.cdfs(part.members, direction, places))

        return replace(self, counted=counted)

    @cached_property
    def whole(self) -> "ComponentSet":
        """All components that are present."""
        return ComponentSet(self, np.flatnonzero(self.weights > 0).tolist())

    def components(self) -> list["ComponentSet"]:
        """Return each component that is present, as a part of its own."""
        return [ComponentSet(self, [k]) for k in self.whole.members]


@dataclass(frozen=True, eq=False)
class ComponentSet:
    """Some components of one condition, taken together."""

    mixture: ConditionMixture
    members: list[int]

    def __or__(self, other: "ComponentSet") -> "ComponentSet":
        return ComponentSet(self.mixture, sorted(self.members + other.members))

    @cached_property
    def share(self) -> float:
        return float(self.mixture.weights[self.members].sum())

    @property
    def cells(self) -> float:
        return self.share * self.mixture.cells

    @cached_property
    def _weights(self) -> Floats:
        return self.mixture.weights[self.members] / self.share

    @cached_property
    def centre(self) -> Floats:
        return self._weights @ self.mixture.centres[self.members]

    @cached_property
    def covariance(self) -> Floats:
        if len(self.members) == 1:
            return np.asarray(self.mixture.covariances[self.members[0]])
        offsets = self.mixture.centres[self.members] - self.centre
        within = np.tensordot(self._weights, self.mixture.covariances[self.members], 1)
        return np.asarray(within + (offsets.T * self._weights) @ offsets)

    @cached_property
    def spreads(self) -> Floats:
        """The standard deviation in each column."""
        return np.sqrt(self.covariance.diagonal())

    def along(self, direction: Floats) -> tuple[float, float]:
        """Return the centre and the standard deviation in a direction."""
        variance = max(float(direction @ self.covariance @ direction), 0)
        return float(self.centre @ direction), variance**0.5

    def tallest(self, direction: Floats) -> tuple[float, float]:
        """Return `along` for the component with the highest density: the part's peak."""
        if len(self.members) == 1:
            return self.along(direction)
        spreads = np.sqrt(self.mixture.covariances[self.members] @ direction @ direction)
        return ComponentSet(self.mixture, [self.members[(spreads / self._weights).argmin()]]).along(
            direction
        )

    def cdf(self, direction: Floats, places: Floats) -> Floats:
        """Return the share of this part's cells that lie up to each place in a direction."""
        return self._weights @ self.mixture.cdfs(self.members, direction, places)

    def halves(self) -> Iterator[tuple["ComponentSet", "ComponentSet"]]:
        """Yield the cuts across the components' main axis; with several columns, each one alone."""
        if len(self.members) < 2:
            return
        offsets = (self.mixture.centres[self.members] - self.centre) / (self.spreads + 1e-300)
        axis = np.linalg.svd(offsets * np.sqrt(self._weights)[:, None], full_matrices=False)[2][0]
        order = [self.members[k] for k in np.argsort(offsets @ axis, kind="stable")]
        for cut in range(1, len(order)):
            yield ComponentSet(self.mixture, order[:cut]), ComponentSet(self.mixture, order[cut:])
        for k in order[1:-1] if len(axis) > 1 else ():
            yield (
                ComponentSet(self.mixture, [k]),
                ComponentSet(self.mixture, [each for each in order if each != k]),
            )


def _log_density(offsets: Floats, scale: Floats, df: float) -> Floats:
    """Return the log density of Student's t, at offsets (rows, columns) from its centre."""
    # Imported here, since only fits of several columns need it, and it is slow to load.
    from scipy.stats import multivariate_t

    unit = np.sqrt(scale.diagonal())
    law = multivariate_t(shape=scale / np.outer(unit, unit), df=df, allow_singular=True)
    return np.asarray(law.logpdf(offsets / unit) - np.log(unit).sum())


def discriminant(one: ComponentSet, other: ComponentSet) -> Floats:
    """Return Fisher's direction, in which two parts overlap least. With one column it is 1."""
    gap = other.centre - one.centre
    if len(gap) == 1 or not gap.any():
        return np.eye(1, len(gap)).ravel()
    floor = np.diag(_NARROWEST * (one | other).spreads ** 2)
    return np.asarray(np.linalg.solve(one.covariance + other.covariance + floor, gap), dtype=float)
