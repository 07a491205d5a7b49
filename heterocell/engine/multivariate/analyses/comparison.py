"""Likelihood-ratio tests between fits of the same columns in the same rows."""

from collections.abc import Sequence
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.comparison import (
    FTest,
    f_test,
    whitening_of,
)
from heterocell.engine.inference.objective import ROUGH
from heterocell.engine.mixtures.analyses.pairs import UNFITTED, RatioPair
from heterocell.engine.mixtures.analyses.ratio_tests import MAX_TESTED_PARAMETERS
from heterocell.engine.multivariate.analyses.synthesis import MeasuredSampler
from heterocell.engine.multivariate.fitting.fit import MultivariateFit
from heterocell.engine.multivariate.fitting.starts import StartFinder
from heterocell.engine.multivariate.fitting.study import fit_from, maximised
from heterocell.engine.multivariate.likelihood.cells import Components
from heterocell.engine.multivariate.modelling.model import MultivariateModel
from heterocell.engine.multivariate.modelling.objective import MultivariateObjective
from heterocell.engine.multivariate.modelling.sample import MultivariateSample
from heterocell.schemas.problems import InvalidInputError

# In log-likelihood: the larger model has reproduced the smaller if it comes this close.
_REPRODUCED = 0.05


def same_rows(one: MultivariateSample, other: MultivariateSample) -> bool:
    """Return whether two samples hold the same cells, read in the same way."""
    if one.spec.observed != other.spec.observed or not one.selection.rows.equals(
        other.selection.rows
    ):
        return False
    pairs = zip(one.columns, other.columns, strict=True)
    step = 1 + len(one.whole) // 10_000
    values = [
        [
            column.to_column_units(own[::step])
            for column, own in zip(each.columns, each.values, strict=True)
        ]
        for each in (one, other)
    ]
    exact = one.read_as[:, ::step] == 0
    return (
        np.array_equal(one.read_as, other.read_as)
        and np.array_equal(one.whole.count, other.whole.count)
        and all((a.reach, a.reading.gate) == (b.reach, b.reading.gate) for a, b in pairs)
        and np.allclose(np.array(values[0])[exact], np.array(values[1])[exact])
        and [o.truncation for o in one.spec.request.observed]
        == [o.truncation for o in other.spec.request.observed]
    )


def on_common_cells(fits: Sequence[MultivariateFit]) -> list[MultivariateFit]:
    """Return the fits with just those cells set aside that are outliers to all of them."""
    outliers = reduce(np.intersect1d, [fit.sample.outliers for fit in fits])
    common = []
    for fit in fits:
        if len(fit.sample.outliers) > len(outliers):
            model = MultivariateModel(
                fit.sample.without(outliers), len(fit.names), fit.model.present
            )
            finder = StartFinder(model.sample, np.random.default_rng(0), fit.cancelled)
            fit = fit_from(model, [fit.x, *finder.points(model)], ROUGH, fit.cancelled)
        common.append(fit)
    return common


def in_dishes(fit: MultivariateFit) -> MultivariateFit:
    """Return a fit with each replicate of each condition as a condition of its own."""
    sample, source = fit.sample.by_dish.without(fit.sample.outliers), fit.model
    group = np.zeros(len(sample.groups.conditions), dtype=np.int64)
    group[sample.condition] = fit.sample.cells.group
    model = MultivariateModel(
        sample, len(fit.names), source.present[source.groups.condition[group]]
    )
    weights, means, covariances, df = source.components(fit.x)
    counts = weights[group] * np.bincount(sample.condition, sample.cells.count)[:, None]
    stratum = source.stratum[group]
    start = Components(counts, means[stratum], covariances[stratum], df[stratum])
    x = model.point_of(start, model.weights.fitted(counts, np.random.default_rng(0)).x)
    return fit_from(model, [x], ROUGH, fit.cancelled)


class MultivariatePair(RatioPair[MultivariateFit]):
    """Two fits of several columns."""

    def __init__(self, smaller: MultivariateFit, larger: MultivariateFit) -> None:
        gain = larger.score.log_likelihood - smaller.score.log_likelihood
        super().__init__(smaller, larger, 2 * gain, larger.sample.n_cells)

    @cached_property
    def _joint(self) -> tuple[Ints, Ints, Floats]:
        """For each combination of groups: the smaller's, the larger's, and its cells."""
        width, cells = len(self.larger.model.stratum), self.larger.sample.cells
        joint, codes = np.unique(
            self.smaller.sample.cells.group * width + cells.group, return_inverse=True
        )
        return joint // width, joint % width, np.bincount(codes, cells.count).astype(float)

    @cached_property
    def _same_shape(self) -> bool:
        shapes = [
            (f.spec.family_name, len(f.names), [c.scale for c in f.sample.columns])
            for f in self._fits
        ]
        present = [
            f.present[f.model.groups.condition[g]]
            for f, g in zip(self._fits, self._joint[:2], strict=True)
        ]
        return shapes[0] == shapes[1] and np.array_equal(present[0], present[1])

    @cached_property
    def is_independent(self) -> bool:
        own = [fit.model.of_replicates.sum() for fit in self._fits]
        return not self.larger.spec.replicates or bool(
            0 < self.df <= own[1] - own[0] and self._same_shape
        )

    @cached_property
    def _tested(self) -> "MultivariatePair":
        """The pair that a bootstrap tests. Shapes are compared within replicates."""
        return self if self.is_independent else MultivariatePair(*map(in_dishes, self._fits))

    def needs_bootstrap(self) -> bool:
        return not self.is_scaled and not self._is_regular()

    def _is_regular(self) -> bool:
        """Return whether the larger model can reproduce the smaller, clear of its bounds."""
        smaller, larger, (inner, outer, cells) = self.smaller, self.larger, self._joint
        model = larger.model
        if not self._same_shape or model.parameters.priors.any():
            return False
        counts, ranks = np.zeros((len(model.stratum), len(larger.names))), np.argsort(larger.order)
        order = smaller.order[ranks]
        np.add.at(
            counts, outer, smaller.model.weights_at(smaller.x)[0][inner][:, order] * cells[:, None]
        )
        condition = np.zeros(len(larger.conditions), dtype=np.int64)
        condition[model.groups.condition[outer]] = smaller.model.groups.condition[inner]
        components = smaller.components(slice(None)).at(np.ix_(condition, ranks))
        # Counted up, the table outweighs the few cells that a start adds to it.
        weights = model.weights.fitted(1e4 * counts, np.random.default_rng(0)).x
        known = dict(zip(smaller.model.keys, smaller.x.tolist(), strict=True))
        rescaling = np.array([known.get(key, 0.0) for key in model.keys])[model.of_replicates]
        x = model.point_of(components, weights, rescaling)
        inside = (model.parameters.lower + 1e-6 < x) & (x < model.parameters.upper - 1e-6)
        reproduced = abs(larger.objective.values(x)[0] - smaller.score.log_likelihood) < _REPRODUCED
        return bool(reproduced and inside[model.weight_slots].all())

    @cached_property
    def scaled(self) -> FTest | None:
        larger, (inner_groups, outer_groups, cells) = self.larger, self._joint
        if larger.model.size > MAX_TESTED_PARAMETERS:
            raise InvalidInputError(
                f"With replicates, a test takes up to {MAX_TESTED_PARAMETERS:,} parameters, and "
                f"this has {larger.model.size:,}. Fit fewer conditions or columns."
            )
        dish = (
            self.smaller.sample.dishes[inner_groups] * len(larger.model.stratum)
            + larger.sample.dishes[outer_groups]
        )
        precisions = sparse.diags_array(larger.precisions(outer_groups, dish, cells))
        inner = precisions @ self.smaller.jacobian(inner_groups, dish)
        outer = precisions @ larger.jacobian(outer_groups, dish)
        gram = (outer.T @ outer).toarray()
        inner_basis, outer_basis = whitening_of((inner.T @ inner).toarray()), whitening_of(gram)
        cosines = outer_basis.T @ (outer.T @ inner @ inner_basis)
        followed, directions = np.linalg.eigh(cosines @ cosines.T)
        if followed[0] > 1 - 1e-8:
            return None
        # The combinations of fields that the larger can move, and the smaller can follow least.
        count = max(outer_basis.shape[1] - inner_basis.shape[1], 1)
        contrasts = sparse.csr_array((outer_basis @ directions[:, :count]).T @ gram)
        # Each cell has a value in every column, so there are as many more observations.
        observations = cells.sum() * len(larger.sample.columns)
        return f_test(larger, lambda x: (contrasts @ x, contrasts), self.statistic, observations)

    @property
    def observed(self) -> float:
        return self._tested.statistic

    def _support_of_shape(self) -> tuple[float, float]:
        return self._support_in_dishes(self._tested.statistic, self._tested.df)

    @cached_property
    def _sampler(self) -> MeasuredSampler:
        return MeasuredSampler(self._tested.smaller)

    def _drawn_statistic(self, random: np.random.Generator) -> float:
        count = self._tested.smaller.sample.cells.count
        like = np.repeat(np.arange(len(count)), count.astype(np.int64))
        bounds = self._sampler.recorded(self._sampler.draw(like, random)[0], like)
        smaller, larger = (_refitted(fit, bounds, like, random) for fit in self._tested._fits)
        return 2 * (larger - smaller) if np.isfinite(larger - smaller) else UNFITTED


def _refitted(
    fit: MultivariateFit, bounds: Floats, like: Ints, random: np.random.Generator
) -> float:
    """Return the greatest log-likelihood of a fit's model on drawn cells."""
    cells, log_jacobian = fit.sample.cells_within(bounds, like)
    if not np.isfinite(log_jacobian):
        return -np.inf
    starts = [fit.x, *StartFinder(fit.sample, random, fit.cancelled, cells).points(fit.model)]
    optimum = maximised(MultivariateObjective(fit.model, fit.cancelled, cells), starts, 100 * ROUGH)
    return optimum.value - fit.model.parameters.log_prior(optimum.x)[0] + log_jacobian
