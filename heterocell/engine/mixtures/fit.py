"""A model at its optimum."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.mirrors import alike_pairs, mirror_image
from heterocell.engine.mixtures.model import Model
from heterocell.engine.mixtures.objective import FINE, Objective
from heterocell.engine.mixtures.search import Optimum
from heterocell.engine.mixtures.specification import REPLICATE
from heterocell.engine.mixtures.uncertainty import Jackknife, Uncertainty
from heterocell.schemas.mixture_results import Score


def score(model: Model, optimum: Optimum) -> Score:
    with_constant, constant = model.log_prior(optimum.x)
    likelihood = optimum.value - (with_constant - constant)
    return Score(
        log_likelihood=likelihood,
        n_parameters=model.size,
        aic=2 * model.size - 2 * likelihood,
        bic=math.log(model.sample.n_cells) * model.size - 2 * likelihood,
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
