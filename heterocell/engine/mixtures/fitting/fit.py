"""A model at its optimum."""

import math
from functools import cached_property

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.fitting.clusters import (
    ConditionJackknife,
    Jackknife,
    Sandwich,
    climbed_on,
    repeated_ids,
    scales_and_offsets,
)
from heterocell.engine.mixtures.fitting.uncertainty import Uncertainty
from heterocell.engine.mixtures.modelling.misfit import check_fit, matters
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import Objective
from heterocell.engine.mixtures.modelling.specification import DECLARED
from heterocell.engine.mixtures.search.label_switching import alike_pairs, mirror_image
from heterocell.engine.mixtures.search.multistart import Optimum
from heterocell.schemas.mixture_results import FitCheck, Score

# Conditions stand in for replicates only if there are at most so many, on cells in so many bins.
_MOST_CONDITIONS, _BINS = 200, 256


def score(model: MixtureModel, optimum: Optimum) -> Score:
    with_constant, constant = model.log_prior(optimum.x)
    likelihood = optimum.value - (with_constant - constant)
    return Score(
        log_likelihood=likelihood,
        n_parameters=model.size,
        aic=2 * model.size - 2 * likelihood,
        bic=math.log(model.sample.n_cells) * model.size - 2 * likelihood,
    )


def medians(model: MixtureModel, fields: Floats) -> Floats:
    """By component, on the last axis of fields."""
    starts, parts = model.offsets, model.spec.components
    half, columns = np.full(fields.shape[:-1], 0.5), np.moveaxis(fields, -1, 0)
    found = [
        p.family.quantile(half, *columns[starts[k] + 1 : starts[k + 1]])
        for k, p in enumerate(parts)
    ]
    return np.stack(found, axis=-1)


class MixtureFit:
    def __init__(self, model: MixtureModel, x: Floats, names: list[str], cancelled: Ints) -> None:
        self.model, self.x, self.names, self.cancelled = model, x, names, cancelled
        self.spec, self.sample = model.spec, model.sample

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.model, self.sample.cells, self.cancelled)

    @cached_property
    def optimum(self) -> Optimum:
        _, values, collapsed = self.objective.assess(self.x)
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
    def ids(self) -> Ints | None:
        """Each row's simulated cell, if some have several rows and there are no replicates."""
        return None if self.spec.replicate else repeated_ids(self.model)

    @cached_property
    def misfit(self) -> FitCheck:
        rows_per_cell = 1.0
        if self.ids is not None:
            rows_per_cell = max(len(self.ids) / (self.ids.max() + 1) / len(self.model.present), 1)
        return check_fit(self.model, self.cdf, rows_per_cell)

    @cached_property
    def uncertainty(self) -> Uncertainty:
        found = Uncertainty(self.objective, self.x)
        if self.spec.replicate:
            codes = self.model.groups.levels[self.spec.replicate].codes
            found.clusters = Jackknife(self.objective, self.x, codes)
        elif self.ids is not None:
            found.clusters = Sandwich(self.model, self.x, found.covariance.root, self.ids)
        else:
            found.clusters = self._missed_conditions()
        return found

    def _missed_conditions(self) -> ConditionJackknife | None:
        """Where a formula plainly misses, more cells would not make its parameters more certain."""
        model, cells = self.model, self.sample.cells
        unit = model.groups.condition if self.spec.condition else np.arange(len(model.cells))
        has_formula = self.spec.covariates and any(key.owner == DECLARED for key in model.keys)
        if not (has_formula and 2 <= unit[-1] < _MOST_CONDITIONS and matters(self.misfit)):
            return None
        if cells.can_be_binned(model.groups.condition):
            cells = cells.binned(_BINS)
        return ConditionJackknife(Objective(model, cells, self.cancelled), self.x, unit)

    def on_replicates(self, chosen: np.ndarray) -> tuple[Objective, Floats]:
        """Refitted to some replicates, whose scales and offsets stay as they are."""
        cells = self.sample.cells
        codes = self.model.groups.levels[str(self.spec.replicate)].codes
        held = scales_and_offsets(self.model)
        return climbed_on(self.objective, cells[chosen[codes][cells.group]], self.x, held)
