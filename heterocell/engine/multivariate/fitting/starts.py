"""Starts for a model of many conditions, from searches on all cells together and on each alone."""

import math
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.optimum import SAME
from heterocell.engine.mixtures.fitting.growth import PATIENCE
from heterocell.engine.multivariate.fitting.em import EmFit, Estimator
from heterocell.engine.multivariate.fitting.search import SplitMergeSearch
from heterocell.engine.multivariate.likelihood.cells import CellValues, Components, RowTerms
from heterocell.engine.multivariate.modelling.collapse import Collapse
from heterocell.engine.multivariate.modelling.model import MultivariateModel
from heterocell.engine.multivariate.modelling.objective import MultivariateObjective
from heterocell.engine.multivariate.modelling.sample import MultivariateSample
from heterocell.engine.tables.groups import places_by_code
from heterocell.schemas.mixture_results import End, Starts

# Student's t is searched with these degrees of freedom, which are fitted afterwards.
_SEARCHED_DF = 6.0
# Optima of the search within this of the best may win once they are polished; so many are tried.
_CLOSE, _MOST_TRIED = 3.0, 3
# In log-likelihood: the cost of a cell in a condition that its component is said to be absent from.
_MISPLACED = 10.0
# In BIC: what a parameter costs in each further replicate, as for one column.
_REPLICATE_COST = 3.0
# A condition's size is searched in full if its starts gain this share of what BIC asks for.
_PROMISING = 0.4
_STARTS_IF_DRAWN = 8
_TABLE_ROWS, _TABLE_STEPS = 100_000, 4


class StartFinder:
    """Finds starts on a sample, or on other `cells` in its groups. Searches are kept for reuse."""

    def __init__(
        self,
        sample: MultivariateSample,
        random: np.random.Generator,
        cancelled: Ints,
        cells: CellValues | None = None,
    ) -> None:
        self._sample, self._random, self._cancelled = sample, random, cancelled
        self._spec, self._request = sample.spec, sample.spec.request
        df = _SEARCHED_DF if self._spec.family_name == "student_t" else math.inf
        self._estimator = Estimator(self._request.covariance, df, Collapse.of(sample))
        self._starts = self._request.starts if cells is None else _STARTS_IF_DRAWN
        self._cells, self._rescaling = sample.cells if cells is None else cells, None
        if (given := self._spec.replicates) and (given.scale or given.offset):
            self._cells, self._rescaling = self._on_common_scale()
        self._pooled = self._search(self._cells)
        self._n_conditions = len(sample.groups.conditions)
        self.own_centres = self._n_conditions > 1 and "mu" not in self._request.shared
        self._scored: dict[tuple[int, int], EmFit] = {}

    def _search(self, cells: CellValues) -> SplitMergeSearch:
        return SplitMergeSearch(cells, self._estimator, self._random, self._cancelled, self._starts)

    def _on_common_scale(self) -> tuple[CellValues, Floats]:
        """Return the cells with each replicate's scale and offset roughly undone."""
        model, cells = (
            MultivariateModel(self._sample, 1, np.ones_like(self._sample.design.present[:, :1])),
            self._cells,
        )
        whole = self._search(cells).best(1)[0].components
        x = model.point_of(
            Components.stacked([whole] * len(model.present)), np.zeros(model.weights.model.size)
        )
        objective = MultivariateObjective(
            model, self._cancelled, cells.thinned(_TABLE_ROWS, self._random)
        )
        x = objective.maximise(x).x[0]
        factors, shifts = (each.T[:, model.stratum[cells.group]] for each in model.rescaling(x))
        values = cells.values._replace(
            value=np.ascontiguousarray((cells.values.value - shifts) / factors)
        )
        if values.half_width.size:
            values = values._replace(half_width=np.ascontiguousarray(values.half_width / factors))
        return CellValues(values, cells.count, cells.group), x[model.of_replicates]

    def _apart(self, unit: Ints) -> list[SplitMergeSearch]:
        """Return a search for each unit of groups."""
        return [self._search(self._cells[rows]) for rows in places_by_code(unit[self._cells.group])]

    @cached_property
    def _by_condition(self) -> list[SplitMergeSearch]:
        return self._apart(self._sample.groups.condition)

    def _fields(self, size: int) -> int:
        """Return how many numbers a mixture of so many components has."""
        columns, form = len(self._sample.columns), self._request.covariance
        entries = columns if form == "diagonal" else columns * (columns + 1) // 2
        return size * (1 + columns) + entries * (1 if form == "shared" else size)

    def _penalised(
        self, search: SplitMergeSearch, size: int, cost: float, worthwhile: float = -np.inf
    ) -> tuple[bool, float]:
        """Return whether a search's best mixture has collapsed, and its BIC at this `cost`."""
        key = id(search), size
        if key not in self._scored:
            best = search.best(size, worthwhile=worthwhile)[0]
            self._scored[key] = search.on_all_cells(best.components)
        found = self._scored[key]
        return found.collapsed, cost * self._fields(size) - 2 * found.value

    def sizes_by_condition(self, most: int) -> Ints:
        """Return how many components, up to `most`, BIC gives each condition alone."""
        return np.array([self._best_size(each, most) for each in self._by_condition])

    def _best_size(self, search: SplitMergeSearch, most: int) -> int:
        cost = math.log(self._sample.n_cells)
        best, (collapsed, bic) = 1, self._penalised(search, 1, cost)
        for size in range(2, most + 1):
            # The log-likelihood at which a size has made up for a part of its further fields.
            extra = _PROMISING * (self._fields(size) - self._fields(best))
            worthwhile = -np.inf if collapsed else (cost * (self._fields(best) + extra) - bic) / 2
            own = self._penalised(search, size, cost, worthwhile)
            if not own[0] and own < (collapsed, bic):
                best, (collapsed, bic) = size, own
            elif not collapsed and size >= best + PATIENCE:
                break
        return best

    @cached_property
    def _by_replicate(self) -> list[list[SplitMergeSearch]]:
        """The searches of each replicate, in sets whose components are to be counted together."""
        sample = self._sample
        nested = sample.dishes.max() == sample.replicate.max()
        apart = self.own_centres or nested
        unit = sample.dishes if apart else sample.replicate
        owner = np.zeros(unit.max() + 1, dtype=np.int64)
        owner[unit] = sample.groups.condition * apart
        searches = self._apart(unit)
        return [
            [searches[u] for u in units if searches[u].cells.count.any()]
            for units in places_by_code(owner)
        ]

    def sizes_within_replicates(self, most: int) -> Ints:
        """Return how many components each condition needs if each replicate is fitted alone.

        Replicates that lie apart look like subpopulations once they are pooled. Where conditions
        share their centres, there is one number for all.
        """

        def total(searches: list[SplitMergeSearch], size: int) -> float:
            cost = (math.log(self._sample.n_cells) + _REPLICATE_COST * (len(searches) - 1)) / len(
                searches
            )
            scores = [
                [self._penalised(each, k, cost) for k in range(1, size + 1)] for each in searches
            ]
            # A replicate may lack a component that the others need.
            return sum(min(own)[1] for own in scores)

        sizes = [
            min(range(1, most + 1), key=lambda k: total(each, k)) for each in self._by_replicate
        ]
        return np.array(sizes if self.own_centres else [sum(sizes)])

    def summary(self, size: int) -> Starts:
        """Return where the starts of the search on all cells together ended."""
        found = self._pooled.best(size)
        gaps = [found[0].value - each.value for each in found]
        ends = [
            End(gap=gap if np.isfinite(gap) else None, collapsed=each.collapsed)
            for gap, each in zip(gaps, found, strict=True)
        ]
        reached = sum(abs(gap) < max(0.1, 1e-3 * self._sample.n_cells) for gap in gaps)
        return Starts(run=len(found), reached_best=reached, ends=ends)

    def structure_of(self, sizes: Ints) -> Bools:
        """Return which components each condition has, if it has so many of its own."""
        return self._matched(sizes, None, None).weights > 0

    def points(self, model: MultivariateModel) -> list[Floats]:
        """Return the points from which a model should be maximised."""
        size = len(model.names)
        found = self._pooled.best(size)
        tried = found[:1]
        for each in found[1:] if self._n_conditions == 1 else ():
            close = each.collapsed == found[0].collapsed and each.value > found[0].value - _CLOSE
            if close and tried[-1].value - each.value > 10 * SAME and len(tried) < _MOST_TRIED:
                tried.append(each)
        points = []
        for each in tried:
            for reference, counts in self._named(model, each.components):
                cells = self._summed(counts) * model.present
                if not self.own_centres or self._request.shared or model.weights.has_formulas:
                    repeated = Components.stacked([reference] * self._n_conditions)
                    points.append(self._point(model, repeated._replace(weights=cells), counts))
                if self.own_centres:
                    own = self._matched(model.present.sum(axis=1), reference, model.present)
                    counts = (
                        own.weights[model.groups.condition] * model.weights.model.cells[:, None]
                    )
                    points.append(
                        self._point(model, own._replace(weights=self._summed(counts)), counts)
                    )
        return points

    def _summed(self, counts: Floats) -> Floats:
        totals = np.zeros((self._n_conditions, counts.shape[1]))
        np.add.at(totals, self._sample.groups.condition, counts)
        return totals

    def _point(self, model: MultivariateModel, by_condition: Components, counts: Floats) -> Floats:
        return model.point_of(
            by_condition, model.weights.fitted(counts, self._random).x, self._rescaling
        )

    def _counts(self, mixture: Components) -> Floats:
        """Return each group's cells in each component, with weights that suit its condition."""
        condition = self._sample.groups.condition
        weights = np.tile(mixture.weights, (len(condition), 1))
        if len(condition) == 1:
            return weights * self._sample.n_cells
        terms = RowTerms(self._cells.thinned(_TABLE_ROWS, self._random), 0 * condition)
        for _ in range(_TABLE_STEPS):
            sums = terms.sums(
                Components.stacked([mixture])._replace(weights=weights).laws(), rough=True
            )
            counts = (sums.counts + weights * sums.untruncated[:, None]).clip(0)
            weights = self._summed(counts)[condition] + 0.1
            weights /= weights.sum(axis=1, keepdims=True)
        return counts

    def _named(
        self, model: MultivariateModel, mixture: Components
    ) -> list[tuple[Components, Floats]]:
        """Return a mixture and its `_counts` in the orders that suit structure and formulas.

        Where orders fit equally well, the components rise in the first column.
        """
        mixture = mixture.at(np.argsort(mixture.means[:, 0], kind="stable"))
        counts, places = self._counts(mixture), np.arange(len(model.names))
        misplaced = _MISPLACED * (~model.present[model.groups.condition]).T @ counts
        order = linear_sum_assignment(misplaced + SAME * (places - places[:, None]) ** 2)[1]
        orders = [tuple(order)]
        if model.weights.has_formulas:
            scores: dict[tuple[int, ...], float] = {}

            def loss(order: tuple[int, ...]) -> float:
                if order not in scores:
                    fitted = model.weights.fitted(counts[:, order], self._random).value
                    scores[order] = (
                        misplaced[places, order].sum()
                        - fitted
                        + SAME * np.sum((places - order) ** 2)
                    )
                return scores[order]

            parts = model.weights.model.spec.components
            pairs = [
                (i, j)
                for i, j in combinations(range(len(places)), 2)
                if parts[i].weight is not parts[j].weight
            ]
            while (
                best := min([orders[0], *(_swapped(orders[0], *pair) for pair in pairs)], key=loss)
            ) != orders[0]:
                orders = [best]
            # The table blurs overlapping components, so the runner-up is fitted too.
            orders += [
                each for each in sorted(scores, key=loss)[1:2] if loss(each) > loss(best) + 1
            ]
        return [(mixture.at(list(each)), counts[:, each]) for each in orders]

    def _matched(
        self, sizes: Ints, reference: Components | None, present: Bools | None
    ) -> Components:
        """Return each condition's own best mixture, with its components in the reference's places.

        A place that a condition leaves empty has the weight 0.
        """
        pooled = self._pooled.best(int(sizes.max()))[0].components
        reference = reference or pooled.at(np.argsort(pooled.means[:, 0], kind="stable"))
        count = len(reference.weights)
        matched = Components.stacked([reference._replace(weights=np.zeros(count))] * len(sizes))
        units = np.sqrt(reference.weights @ reference.covariances.diagonal(0, 1, 2))
        for c, search in enumerate(self._by_condition):
            places = np.arange(count) if present is None else np.flatnonzero(present[c])
            given = reference.at(places)
            given = given._replace(weights=given.weights / given.weights.sum())
            own = search.best(int(sizes[c]), [given] * int(len(places) == sizes[c]))[0].components
            # Squared distances give the same match if all of a condition's components have shifted.
            distances = (((own.means[:, None] - given.means) / units) ** 2).sum(axis=2)
            own = own._replace(weights=own.weights.clip(1e-12))
            for field, values in zip(matched, own, strict=True):
                field[c, places[linear_sum_assignment(distances)[1]]] = values
        return matched


def _swapped(order: tuple[int, ...], first: int, second: int) -> tuple[int, ...]:
    swap = {first: second, second: first}
    return tuple(order[swap.get(place, place)] for place in range(len(order)))
