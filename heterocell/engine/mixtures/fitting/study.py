"""From a request and its rows to a fitted model: which components there are, and which outliers."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Ints
from heterocell.engine.inference.optimum import Optimum
from heterocell.engine.mixtures.fitting import outliers
from heterocell.engine.mixtures.fitting.fit import MixtureFit, score
from heterocell.engine.mixtures.fitting.growth import (
    PATIENCE,
    Grower,
    Growth,
    assembled,
    can_grow,
    least_sure_starts,
)
from heterocell.engine.mixtures.fitting.naming import in_order, named_in_order, names_around_points
from heterocell.engine.mixtures.fitting.structure import Solution, aligned, pruned, refit_conditions
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.mixtures.search.multistart import best_fit
from heterocell.engine.tables.groups import subset
from heterocell.schemas.mixture_results import Candidate, Starts
from heterocell.schemas.observations import CensorType
from heterocell.schemas.problems import InvalidInputError

# In BIC: a larger model that lost all its extra components again must not win by rounding.
_TIE = 0.02
# In BIC: what a parameter costs in each further replicate. It is above the 2 or so that an
# unneeded component gains for each of its parameters.
_REPLICATE_COST = 3.0
# Each pass repeats the whole search, and each point mass multiplies its models.
_MOST_PASSES = 4
_MOST_POINTS = 3
# In BIC: what a pass must gain to win although its outliers were not confirmed. The fit that
# cleared them may be one that no search on all cells finds.
_UNCONFIRMED = 50.0


class ModelOrder(NamedTuple):
    """A number of components, and which of the sample's `piles` are point masses among them."""

    size: int
    points: Sequence[int] = ()


class FitAttempt(NamedTuple):
    """One attempt: the fit of one model order, in a form that can travel as JSON."""

    candidate: dict[str, Any]
    x: list[float]
    starts: dict[str, Any]
    points: list[int]
    # By condition and component.
    present: list[list[bool]]
    n_collapsed: int
    # The lowest BIC of an optimum with a collapsed component, if the search met one.
    collapsed_bic: float | None

    @property
    def size(self) -> int:
        """Return the number of components."""
        return int(self.candidate["components"])


class OutlierPass(NamedTuple):
    """The attempts with some rows set aside, and the outliers that their best fit confirms."""

    outliers: list[int]
    attempts: list[FitAttempt]
    confirmed: list[int]
    # Of all cells, so that passes can be compared.
    bic: float

    @classmethod
    def unpacked(cls, packed: Sequence[Any]) -> "OutlierPass":
        """Return the pass that has travelled as JSON."""
        rows, attempts, confirmed, bic = packed
        return cls(rows, [FitAttempt(*each) for each in attempts], confirmed, bic)


def attempt_of(model: MixtureModel, optimum: Optimum, starts: Starts) -> FitAttempt:
    """Return the record of a search that has ended at this optimum."""
    candidate = Candidate(
        **dict(score(model, optimum)),
        components=len(model.spec.components),
        collapsed=bool(len(optimum.collapsed)),
    )
    points = [model.sample.piles.index(each) for each in model.spec.points]
    x, present = optimum.x.tolist(), model.present.tolist()
    gaps = [end.gap for end in starts.ends if end.collapsed and end.gap]
    gaps += [0.0] if candidate.collapsed else []
    collapsed = len(optimum.collapsed), candidate.bic + 2 * min(gaps) if gaps else None
    return FitAttempt(dict(candidate), x, starts.model_dump(), points, present, *collapsed)


def _grown_attempt(model: MixtureModel, growth: Growth) -> FitAttempt:
    """Return the attempt of a model's size, in which each condition has its best fit."""
    fits = growth.chosen(model)
    model, x = assembled(model, fits)
    # An attempt keeps only the number of collapsed spreads.
    collapsed = np.arange(sum(each.collapsed for each in fits))
    optimum = Optimum(x, sum(each.log_likelihood for each in fits), collapsed)
    attempt = attempt_of(model, optimum, least_sure_starts(fits))
    scores = {each.condition: each.score for each in fits}
    gaps = [scores[c] - score for c, score in growth.collapsed_scores] + [0.0] * len(collapsed)
    return attempt._replace(
        collapsed_bic=attempt.candidate["bic"] + 2 * min(gaps) if gaps else None
    )


def _sizes_by_points(orders: Sequence[ModelOrder]) -> list[tuple[list[int], list[int]]]:
    """Return each set of point masses among the orders, with its sizes in rising order."""
    kinds = map(list, dict.fromkeys(tuple(each.points) for each in orders))
    return [
        (own, sorted(each.size for each in orders if list(each.points) == own)) for own in kinds
    ]


def best_attempt_of(attempts: Sequence[FitAttempt], size: int | None = None) -> FitAttempt:
    """Return the attempt with the lowest BIC, of any size or of the given one.

    It has no more collapsed spreads than it must: a condition of two cells has one in any model.
    """
    unavoidable = min((each.n_collapsed for each in attempts if each.size == 1), default=0)

    def rank(each: FitAttempt) -> tuple[bool, float]:
        return each.n_collapsed > unavoidable, each.candidate["bic"] + _TIE * each.size

    return min((each for each in attempts if size in (None, each.size)), key=rank)


class MixtureStudy:
    """Chooses the number of components and the outliers, for a request on one sample."""

    def __init__(self, spec: Specification, sample: Sample, sbml: str, cancelled: Ints) -> None:
        self.spec = spec
        self.sample = sample
        self.cancelled = cancelled
        self.automatic = spec.request.components == "auto"
        self._sbml = sbml
        self._models: dict[tuple[int, ...], MixtureModel] = {}
        self._fits: dict[str, MixtureFit] = {}
        self._without_outliers: MixtureStudy | None = None

    def without(self, rows: Sequence[int]) -> "MixtureStudy":
        """Return the same study with these rows of the sample set aside."""
        if not len(rows):
            return self
        if self._without_outliers is None or not np.array_equal(
            rows, self._without_outliers.sample.outliers
        ):
            sample = self.sample.without(np.array(rows, dtype=np.int64))
            self._without_outliers = MixtureStudy(self.spec, sample, self._sbml, self.cancelled)
        return self._without_outliers

    def model(
        self, size: int, points: Sequence[int] = (), present: Bools | None = None
    ) -> MixtureModel:
        """Return the model of this order. `present` has the shape (conditions, components)."""
        if (key := (size, *points)) not in self._models:
            spec = self.spec
            if size != len(spec.components) or points:
                piles = [self.sample.piles[each] for each in points]
                spec = Specification(spec.request, spec.columns, size, piles)
            self._models[key] = MixtureModel(spec, self.sample, sbml=self._sbml)
            _refuse_too_few_values(self._models[key])
        model = self._models[key]
        if present is None or np.array_equal(present, model.present):
            return model
        return model.with_structure(present)

    @cached_property
    def _piles(self) -> tuple[list[int], list[int]]:
        """The piles that may become point masses, largest first; and those of them that must."""
        largest = np.argsort([-each.cells for each in self.sample.piles], kind="stable")
        piles = largest[:_MOST_POINTS].tolist()
        return piles, [each for each in piles if self.sample.piles[each].apart]

    def next_orders(self, attempts: Sequence[FitAttempt]) -> list[ModelOrder]:
        """Return the model orders that are to be tried next, or none if the search is over."""
        most = len(self.spec.components)
        if not self.spec.numbered:
            return [] if attempts else [ModelOrder(most)]
        piles, apart = self._piles
        # The attempts whose point masses are just the piles that lie apart.
        plain = [each for each in attempts if each.points == sorted(apart[: each.size - 1])]
        sizes = range(0) if plain else range(most, most + 1)
        if self.automatic:
            best = best_attempt_of(plain).size if plain else 1
            sizes = range(len(plain) + 1, min(best + PATIENCE, most) + 1)
        if sizes:
            return [ModelOrder(size, sorted(apart[: size - 1])) for size in sizes]
        # Any other pile may be a subpopulation of its own: in place of a component, or beside them.
        tried = {(each.size, *each.points) for each in attempts}
        best_attempt = best_attempt_of(attempts)
        size, points = best_attempt.size, best_attempt.points
        options = [sorted([*points, each]) for each in piles if each not in points]
        orders = [ModelOrder(size, each) for each in options]
        if self.automatic:
            orders += [ModelOrder(size + 1, each) for each in options]
            if set(points) - set(apart):
                orders += [ModelOrder(size - 1, points), ModelOrder(size + 1, points)]
        return [
            each
            for each in orders
            if len(each.points) < each.size <= most and (each.size, *each.points) not in tried
        ]

    def grows(self, orders: Sequence[ModelOrder]) -> bool:
        """Return whether these orders are found by `grow`, one condition at a time."""
        return self.automatic and can_grow(self.model(*orders[0]))

    def attempts(self, orders: Sequence[ModelOrder], seed: int) -> list[FitAttempt]:
        """Return the attempts of these orders, and of any larger ones that they lead to."""
        if not self.grows(orders):
            return [self._attempt(order, seed) for order in orders]
        return self.attempts_of(orders, [self.grow(orders, range(len(self.sample.present)), seed)])

    def grow(self, orders: Sequence[ModelOrder], conditions: range, seed: int) -> list[Growth]:
        """Search some conditions, once for each set of point masses among the orders."""
        found = []
        for points, sizes in _sizes_by_points(orders):
            most = len(self.spec.components) if points == sorted(self._piles[1]) else sizes[-1]
            model_of = partial(self.model, points=points)
            grower = Grower(model_of, np.array(conditions), seed, self.cancelled)
            found.append(grower.run(len(points) + 1, sizes[-1], most))
        return found

    def attempts_of(
        self, orders: Sequence[ModelOrder], grown: Sequence[Sequence[Any]]
    ) -> list[FitAttempt]:
        """Return the attempts from what `grow` gave for each range of conditions."""
        attempts = []
        for (points, sizes), *parts in zip(_sizes_by_points(orders), *grown, strict=True):
            growth = Growth.joined(parts)
            sizes += range(sizes[-1] + 1, growth.size + 1)
            attempts += [_grown_attempt(self.model(size, points), growth) for size in sizes]
        return attempts

    def _attempt(self, order: ModelOrder, seed: int) -> FitAttempt:
        """Fit the model of this order. For `auto`, each condition keeps only what it needs."""
        model = self.model(*order)
        optimum, starts = best_fit(model, seed, self.cancelled)
        if self.automatic and len(model.present) > 1:
            model, optimum = pruned(Solution(model, optimum), self.cancelled)
        return attempt_of(model, optimum, starts)

    def fit(self, attempts: Sequence[FitAttempt]) -> MixtureFit:
        """Return the fit of the best attempt, with its components in the order of their names."""
        best = best_attempt_of(attempts)
        if (key := repr(best)) not in self._fits:
            solution = self._solution(best)
            fit = self._named(solution, attempts)
            if fit.model is solution.model and self.spec.numbered and not best.n_collapsed:
                # Renaming changed nothing, so a pass over the cells would only repeat this.
                fit.optimum = replace(solution.optimum, x=fit.x)
            self._fits = {key: fit}
        return self._fits[key]

    def _solution(self, attempt: FitAttempt) -> Solution:
        model = self.model(attempt.size, attempt.points, np.array(attempt.present))
        x = np.array(attempt.x, dtype=float)
        value = attempt.candidate["log_likelihood"] + model.parameters.log_prior(x)[0]
        return Solution(model, Optimum(x, value, np.zeros(0, dtype=np.int64)))

    def _named(self, solution: Solution, attempts: Sequence[FitAttempt]) -> MixtureFit:
        if self.automatic and self.spec.replicate:
            most = self._sizes_within_replicates(solution)
            if (most < solution.model.present.sum(axis=1)).any():
                fewer = [each for each in attempts if each.size == most.max()]
                start = self._solution(best_attempt_of(fewer)) if fewer else solution
                solution = pruned(start, self.cancelled, most)
        model = solution.model
        if model.spec.points or (self.automatic and not model.present.all()):
            model, optimum = aligned(solution, self.cancelled)
            names = names_around_points(model, optimum.x)
            return MixtureFit(model, optimum.x, names, self.cancelled)
        x = named_in_order(model, solution.optimum.x, self.cancelled)
        return MixtureFit(model, *in_order(model, x), self.cancelled)

    def _sizes_within_replicates(self, solution: Solution) -> Ints:
        """Return how many components each condition needs if each replicate is fitted alone.

        Replicates that lie apart look like subpopulations once they are pooled.
        """
        model = solution.model
        sample = self.sample
        sizes: Ints = model.present.sum(axis=1)
        points = model.present[:, model.spec.n_continuous :]
        objective = MixtureObjective(model, sample.thinned, self.cancelled)
        pooled = refit_conditions(objective, solution.optimum.x)[1]
        cost = math.log(sample.n_cells)
        request = self.spec.request.model_copy(
            update={"condition": self.spec.replicate, "replicate": None, "shared": [], "by": None}
        )
        spec = Specification(request, self.spec.columns)
        for c, rows in enumerate(sample.rows_by_condition()):
            if sizes[c] - points[c].sum() < 2:
                continue
            own = Sample(spec, subset(sample.selection, rows), sample.censoring())
            own = own.without(np.flatnonzero(np.isin(rows, sample.outliers)))
            study = MixtureStudy(spec, own, self._sbml, self.cancelled)
            piles = [each for each, held in zip(model.spec.points, points[c], strict=True) if held]
            places = [own.piles.index(each) for each in piles if each in own.piles]
            replicates = len(own.groups.conditions)
            fields = 1 + len(spec.components[0].fields)
            scores = {}
            best = np.full(replicates, -np.inf)
            for size in range(len(places) + 1, sizes[c] + 1):
                alone = study.model(size, places)
                x = best_fit(alone, request.seed or 0, self.cancelled)[0].x
                each = refit_conditions(MixtureObjective(alone, own.thinned, self.cancelled), x)[1]
                sound = (each.collapsed == 0) | np.isinf(best)
                best = np.where(sound, np.maximum(best, each.log_likelihood), best)
                parameters = fields * (size - len(places)) + len(places) - 1
                scores[size] = parameters * (cost + _REPLICATE_COST * (replicates - 1))
                scores[size] -= 2 * best.sum()
            together = parameters * cost - 2 * pooled.log_likelihood[c]
            scores[sizes[c]] = min(scores[sizes[c]], together)
            sizes[c] = min(scores, key=scores.__getitem__)
        return sizes

    @cached_property
    def _suspects(self) -> outliers.Suspects:
        return outliers.suspects(self.sample, self.spec.positive)

    @property
    def suspects(self) -> list[int]:
        """Return the rows that the first pass sets aside."""
        return [] if self.spec.request.outliers == "keep" else self._suspects.wild.tolist()

    def close_pass(self, rows: list[int], attempts: list[FitAttempt]) -> OutlierPass:
        """Return the pass that set these rows aside, with the outliers that it confirms."""
        bic = best_attempt_of(attempts).candidate["bic"]
        if self.spec.request.outliers == "keep":
            return OutlierPass(rows, attempts, rows, bic)
        fit = self.without(rows).fit(attempts)
        confirmed = outliers.confirmed(fit, self.sample, self._suspects).tolist()
        bic -= 2 * outliers.log_background(fit, self.sample)
        return OutlierPass(rows, attempts, confirmed, bic)

    def next_outliers(self, passes: Sequence[OutlierPass]) -> list[int] | None:
        """Return the rows that another pass should set aside, or None if none is needed.

        Once a pass confirms just its own outliers, a last one gives their clusters a chance.
        """
        rows = passes[-1].confirmed
        if settled := [each.outliers for each in passes if each.outliers == each.confirmed != []]:
            first = np.array(settled[0])
            rows = outliers.scattered(self.sample, first, self.spec.positive).tolist()
        tried = any(each.outliers == rows for each in passes)
        return None if tried or len(passes) == _MOST_PASSES else rows

    def best_of(self, passes: Sequence[OutlierPass]) -> tuple[MixtureFit, list[FitAttempt]]:
        """Return the fit of the pass with the lowest BIC, and its best attempt of each size."""

        def rank(own: OutlierPass) -> tuple[int, float]:
            justified = any(set(own.outliers) <= set(each.confirmed) for each in passes)
            penalty = 0 if justified else _UNCONFIRMED
            return best_attempt_of(own.attempts).n_collapsed, own.bic + penalty

        best = min(passes, key=rank)
        sizes = sorted({each.size for each in best.attempts})
        attempts = [best_attempt_of(best.attempts, size) for size in sizes]
        return self.without(best.outliers).fit(attempts), attempts

    def solve(self, seed: int) -> tuple[MixtureFit, list[FitAttempt]]:
        """Run all passes in this process, and return the best fit with its attempts."""
        passes: list[OutlierPass] = []
        rows: list[int] | None = self.suspects
        while rows is not None:
            study = self.without(rows)
            attempts: list[FitAttempt] = []
            while orders := study.next_orders(attempts):
                attempts += study.attempts(orders, seed)
            passes.append(self.close_pass(rows, attempts))
            rows = self.next_outliers(passes)
        return self.best_of(passes)


def _refuse_too_few_values(model: MixtureModel) -> None:
    rows = model.sample.cells.rows
    parts = model.spec.components
    free = any(model.spec.symbols_in([p.fields[p.family.width]]) for p in parts if p.family.width)
    if len(rows.kind) < 3 and free and model.size and CensorType.INTERVAL not in rows.censor_type:
        raise InvalidInputError(
            "observe: there are fewer than three different values, too few to fit a spread. "
            "If they were rounded, give observe.interval."
        )
