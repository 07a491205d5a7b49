"""From a request and its rows to a fitted model."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.kernels import Seen
from heterocell.engine.mixtures.mirrors import alike_pairs, mirror_image
from heterocell.engine.mixtures.model import Model
from heterocell.engine.mixtures.objective import FINE, Objective
from heterocell.engine.mixtures.sample import Sample
from heterocell.engine.mixtures.search import Optimum, best_fit
from heterocell.engine.mixtures.specification import CONDITION, REPLICATE, Specification
from heterocell.engine.mixtures.uncertainty import Jackknife, Uncertainty
from heterocell.engine.tables.selection import Selection
from heterocell.schemas.mixture_results import Candidate, Score, Starts
from heterocell.schemas.problems import InvalidInputError

# `auto` stops once this many larger models have not improved on the best.
_PATIENCE = 2


class Attempt(NamedTuple):
    """The fit of one number of components, in a form that can travel as JSON."""

    candidate: dict[str, Any]
    x: list[float]
    starts: dict[str, Any]


def score(model: Model, optimum: Optimum) -> Score:
    with_constant, constant = model.log_prior(optimum.x)
    likelihood = optimum.value - (with_constant - constant)
    return Score(
        log_likelihood=likelihood,
        n_parameters=model.size,
        aic=2 * model.size - 2 * likelihood,
        bic=math.log(model.sample.n_cells) * model.size - 2 * likelihood,
    )


def attempt_of(model: Model, optimum: Optimum, starts: Starts) -> Attempt:
    candidate = Candidate(
        **dict(score(model, optimum)),
        components=len(model.spec.components),
        collapsed=bool(len(optimum.collapsed)),
    )
    return Attempt(dict(candidate), optimum.x.tolist(), starts.model_dump())


class Study:
    """A request on one set of rows, before the number of components is settled."""

    def __init__(
        self, spec: Specification, selection: Selection, sbml: str, cancelled: Ints
    ) -> None:
        self.spec, self.sample = spec, Sample(spec, selection)
        self._sbml, self.cancelled = sbml, cancelled
        self._models: dict[int, Model] = {}
        self.automatic = spec.request.components == "auto"

    def model(self, count: int) -> Model:
        if count not in self._models:
            spec = self.spec
            if count != len(spec.components):
                spec = Specification(spec.request, spec.columns, count)
            self._models[count] = model = Model(spec, self.sample, sbml=self._sbml)
            _refuse_too_few_values(model)
        return self._models[count]

    def next_counts(self, attempts: Sequence[Attempt]) -> list[int]:
        """The numbers of components that are still to be tried."""
        most = len(self.spec.components)
        if not self.automatic:
            return [] if attempts else [most]
        best = winner(attempts).candidate["components"] if attempts else 1
        return list(range(len(attempts) + 1, min(best + _PATIENCE, most) + 1))

    def attempt(self, count: int, seed: int) -> Attempt:
        return attempt_of(self.model(count), *best_fit(self.model(count), seed, self.cancelled))

    def all_attempts(self, seed: int) -> list[Attempt]:
        attempts: list[Attempt] = []
        while counts := self.next_counts(attempts):
            attempts += [self.attempt(count, seed) for count in counts]
        return attempts

    def fit(self, attempts: Sequence[Attempt]) -> "Fit":
        best = winner(attempts)
        model = self.model(best.candidate["components"])
        x = _named_in_order(model, np.array(best.x, dtype=float), self.cancelled)
        return Fit(model, *in_order(model, x), self.cancelled)


def winner(attempts: Sequence[Attempt]) -> Attempt:
    def rank(attempt: Attempt) -> tuple[bool, float]:
        each = attempt.candidate
        return each["collapsed"] and each["components"] > 1, each["bic"]

    return min(attempts, key=rank)


def _refuse_too_few_values(model: Model) -> None:
    rows, parts = model.sample.cells.rows, model.spec.components
    free = any(model.spec.symbols_in([p.fields[p.family.width]]) for p in parts if p.family.width)
    if len(rows.kind) < 3 and free and model.size and (rows.seen != Seen.BETWEEN).all():
        raise InvalidInputError(
            "observe: there are fewer than three different values, too few to fit a spread. "
            "If they were rounded, give observe.interval."
        )


def medians(model: Model, fields: Floats) -> Floats:
    """By component, on the last axis of fields."""
    starts, parts = model.offsets, model.spec.components
    half, columns = np.full(fields.shape[:-1], 0.5), np.moveaxis(fields, -1, 0)
    found = [
        p.family.quantile(half, *columns[starts[k] + 1 : starts[k + 1]])
        for k, p in enumerate(parts)
    ]
    return np.stack(found, axis=-1)


def _medians_at(model: Model, x: Floats) -> tuple[Floats, Floats]:
    """By group and component, and their means over all cells."""
    by_group = medians(model, model.fields(x))
    with np.errstate(invalid="ignore"):
        overall = model.cells / model.cells.sum() @ by_group
    return by_group, np.nan_to_num(overall, nan=np.inf, posinf=np.inf)


def _named_in_order(model: Model, x: Floats, cancelled: Ints) -> Floats:
    """Of mirror images, the nearest to the stated starts, else that whose medians rise."""
    spec = model.spec
    if spec.interchangeable or spec.request.structure:
        return x
    starts = np.array([each.stated and each.stated.start for each in model.settings], dtype=float)

    def disorder(point: Floats, pair: tuple[int, int]) -> tuple[float, float]:
        away = np.abs(model.natural(point) - starts) / (np.abs(starts) + np.abs(model.natural(x)))
        first, second = _medians_at(model, point)[1][list(pair)]
        return round(float(np.nansum(away)), 3), first - second

    for pair in alike_pairs(model):
        if any(spec.components[k].name for k in pair):
            image = mirror_image(model, x, pair, cancelled)
            if image is not None and disorder(image, pair) < disorder(x, pair):
                exact = Objective(model, model.sample.cells, cancelled)
                x = exact.climb(image, FINE, near=True).x[0]
    return x


def in_order(model: Model, x: Floats) -> tuple[Floats, list[str]]:
    """The point and the names, such that unnamed or interchangeable components rise in median."""
    spec, condition = model.spec, model.groups.condition
    unnamed = [k for k, part in enumerate(spec.components) if part.name is None]
    if len(spec.components if spec.interchangeable else unnamed) < 2 or spec.request.structure:
        return x, spec.names
    by_group, overall = _medians_at(model, x)
    if not spec.interchangeable:
        names = list(spec.names)
        for k, name in zip(
            sorted(unnamed, key=overall.__getitem__), (spec.names[k] for k in unnamed), strict=True
        ):
            names[k] = name
        return x, names
    order = np.tile(np.argsort(overall, kind="stable"), (len(condition), 1))
    if all(
        slot.column == CONDITION for slot in spec.slots if 0 <= slot.owner < len(spec.components)
    ):
        order = np.argsort(by_group[np.searchsorted(condition, condition)], axis=1, kind="stable")
    return _permuted(model, x, order), spec.names


def _permuted(model: Model, x: Floats, order: Ints) -> Floats:
    """`order` is by group: which component takes each place."""
    spec, values, result = model.spec, np.append(x, model.fixed), np.append(x, model.fixed)
    places = {slot[:2]: s for s, slot in enumerate(spec.slots)}
    reference = np.full(len(order), len(values) - 2)
    for name in ("weight", *spec.components[0].fields):
        if (1, name) in places:
            columns = [places.get((k, name)) for k in range(order.shape[1])]
            slots = np.column_stack(
                [reference if s is None else model.slots[:, s] for s in columns]
            )
            moved = np.take_along_axis(values[slots], order, axis=1)
            result[slots] = moved - moved[:, :1] if name == "weight" else moved
    return np.clip(result[: model.size], *model.unknowns[:2])


class Fit:
    def __init__(self, model: Model, x: Floats, names: list[str], cancelled: Ints) -> None:
        self.model, self.x, self.names, self.cancelled = model, x, names, cancelled
        self.spec, self.sample = model.spec, model.sample

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.model, self.sample.cells, self.cancelled)

    @cached_property
    def optimum(self) -> Optimum:
        _, values, collapsed = self.objective.judged(self.x)
        return Optimum(self.x, float(values[0, 0]), np.flatnonzero(collapsed[0]))

    @cached_property
    def mirrored(self) -> list[tuple[int, int]]:
        """The pairs of components that could swap places."""
        return [
            pair
            for pair in alike_pairs(self.model)
            if self.spec.interchangeable
            or mirror_image(self.model, self.x, pair, self.cancelled) is not None
        ]

    @cached_property
    def labels(self) -> list[str]:
        return [self.model.label(key, self.names) for key in self.model.keys]

    @cached_property
    def fields(self) -> Floats:
        """By group."""
        return self.model.fields(self.x)

    def fields_of(self, part: int, groups: Ints) -> Floats:
        """By field of its family, and by group."""
        return self.fields[groups, self.model.offsets[part] + 1 : self.model.offsets[part + 1]].T

    def cdf(self, values: Floats, groups: Ints) -> Floats:
        weights = self.fields[:, self.model.offsets[:-1]]
        shares = [
            weights[groups, k] * part.family.cdf(values, *self.fields_of(k, groups))
            for k, part in enumerate(self.spec.components)
        ]
        return np.asarray(sum(shares))

    @cached_property
    def _averaging(self) -> sparse.csr_array:
        condition, cells = self.model.groups.condition, self.model.cells + 1e-300
        shares = cells / np.bincount(condition, cells)[condition]
        return sparse.csr_array((shares, (condition, np.arange(len(cells)))))

    def by_condition(self, x: Floats) -> tuple[Floats, sparse.csr_array]:
        """Each condition's fields in a row, as their means over its cells; with the Jacobian."""
        model = self.model
        fields, slopes = model.linearised(x, model.unscaled(model.slots), model.wiring.constants)
        if len(fields) == len(model.present):
            return fields.ravel(), slopes
        means = sparse.kron(self._averaging, sparse.eye_array(fields.shape[1]), format="csr")
        return means @ fields.ravel(), means @ slopes

    @cached_property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(
            self.objective, self.x, self._jackknife() if self.spec.replicate else None
        )

    def on_replicates(self, chosen: np.ndarray) -> tuple[Objective, Floats]:
        """Refitted to some replicates, whose scales and offsets stay as they are."""
        model, cells = self.model, self.sample.cells
        codes = model.groups.levels[str(self.spec.replicate)].codes
        objective = Objective(model, cells[chosen[codes][cells.group]], self.cancelled)
        held = np.array([key.owner == REPLICATE for key in model.keys], dtype=bool)
        held |= ~np.isin(np.arange(model.size), model.slots[objective.terms.groups])
        objective = objective.holding(held, self.x)
        return objective, objective.climb(self.x, FINE).x[0]

    def _jackknife(self) -> Jackknife:
        model, column = self.model, str(self.spec.replicate)
        labels, codes = model.groups.levels[column]
        places = np.arange(len(labels))
        points = np.array([self.on_replicates(places != each)[1] for each in places])
        pairs = np.unique(model.slots * len(labels) + codes[:, None])
        counts = np.bincount(pairs // len(labels), minlength=model.size)[: model.size].astype(float)
        for s, slot in enumerate(self.spec.slots):
            if slot.column == column:
                counts[model.slots[model.slots[:, s] < model.size, s]] = np.inf
        return Jackknife(points, counts)
