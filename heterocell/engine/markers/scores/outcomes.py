"""The true targets of some cells, as a loss to train on and as scores of predictions.

A model's `values` have the shape (functions, cells). `test_folds` are the slices of cells that got
their values from one model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.markers.data.variables import Standardisation, Variable, robust_scale
from heterocell.engine.markers.svm.kernel import Singles
from heterocell.engine.markers.svm.newton import Loss
from heterocell.engine.native.machine import compiled
from heterocell.engine.statistics import Z_95

# Denser where the curve of a good marker is steep.
FALSE_POSITIVE_RATES = np.linspace(0, 1, 51) ** 2
ERROR_LEVELS = (0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95)
_ALL = (slice(None),)
# Sums of squares of errors must stay finite.
_LARGEST_ERROR = 1e12
# A variance that rests on fewer cells than this, or than a tenth of all, cannot rank sets.
_FEWEST_EFFECTIVE_CELLS = 30


class ScoreEstimate(NamedTuple):
    """A score, where higher is better, and each cell's value of its influence function.

    The sampling error is about the sum of `influence` (cells,), so its norm is the standard error
    (Hampel 1974, JASA 69:383).
    """

    score: float
    influence: Floats

    def difference_from(self, other: "ScoreEstimate") -> tuple[float, float]:
        """Return the paired difference from a score on the same cells, and its standard error."""
        return self.score - other.score, float(np.linalg.norm(self.influence - other.influence))


class Evaluation(NamedTuple):
    """Scores with standard errors, of which the first ranks the sets, and other metrics."""

    estimates: list[ScoreEstimate]
    metrics: dict[str, Floats]


@compiled
def _placements(order: Ints, values: Singles, member: Bools, placements: Floats) -> Floats:
    """Fill in DeLong's placements, and return the true positives at `FALSE_POSITIVE_RATES`.

    A cell's placement is the share of the other class that it is ranked rightly against. `order`
    sorts the values, and `member` marks the positive cells.
    """
    rates = FALSE_POSITIVE_RATES
    n_members = 0
    for each in member:
        n_members += each
    n_others = len(order) - n_members
    found = np.empty(len(rates))
    tp = fp = point = 0
    stop = len(order)
    while stop:
        start, tied_tp = stop, 0
        while start and not values[order[start - 1]] < values[order[stop - 1]]:
            start -= 1
            tied_tp += member[order[start]]
        tied_fp = stop - start - tied_tp
        for_member = 1 - (fp + tied_fp / 2) / n_others
        for_other = (tp + tied_tp / 2) / n_members
        for k in range(start, stop):
            placements[order[k]] = for_member if member[order[k]] else for_other
        while point < len(rates) - 1 and rates[point] * n_others < fp + tied_fp:
            found[point] = tp + tied_tp * (rates[point] * n_others - fp) / tied_fp
            point += 1
        tp, fp = tp + tied_tp, fp + tied_fp
        stop = start
    found[-1] = tp
    return found


def predicted_classes(values: Singles) -> Ints:
    """Return each cell's class index from the decision values (functions, cells)."""
    return np.asarray(values[0] > 0 if len(values) == 1 else values.argmax(axis=0), dtype=np.int64)


@dataclass(frozen=True)
class Classes:
    """The true classes of some cells, as indices in `strata` (cells,).

    Two classes take one decision function; more take one each, against the rest.
    """

    strata: Ints
    n_classes: int
    balanced: bool = True

    def at(self, cells: Ints | slice) -> "Classes":
        """Return the outcome of just these cells."""
        return replace(self, strata=self.strata[cells])

    @cached_property
    def _positives(self) -> Ints:
        return np.arange(self.n_classes == 2, self.n_classes)

    @cached_property
    def y_true(self) -> Bools:
        """Return a mask (functions, cells) of each function's positive cells."""
        return np.asarray(self.strata == self._positives[:, None])

    def can_score(self, cells: Bools | slice) -> bool:
        """Tell whether these cells include every class."""
        return bool(np.bincount(self.strata[cells], minlength=self.n_classes).all())

    def losses(self, training: Bools) -> list[Loss]:
        """Return each function's hinge loss on the `training` cells, with any class weights."""
        losses = []
        for member in self.y_true:
            share = member[training].mean() if self.balanced else 0.5
            lower, upper = np.where(member, 1, -np.inf), np.where(member, np.inf, -1)
            costs = training * np.where(member, 0.5 / share, 0.5 / (1 - share))
            losses.append(Loss(*(each.astype(np.float32) for each in (lower, upper, costs))))
        return losses

    def estimate(self, values: Singles, test_folds: Sequence[slice] = _ALL) -> ScoreEstimate:
        """Return the AUC, averaged over the functions."""
        return self._aucs(values, test_folds)[0]

    def ranking_score(self, values: Singles) -> ScoreEstimate:
        """Return the score that sets are ranked by, which is the AUC."""
        return self.estimate(values)

    def evaluate(self, values: Singles, test_folds: Sequence[slice] = _ALL) -> Evaluation:
        """Return the AUC, with the true and false positive rates and each class's ROC curve."""
        estimate, aucs, curves = self._aucs(values, test_folds)
        predicted = predicted_classes(values) == self._positives[:, None]
        tp = (predicted & self.y_true).sum(axis=1)
        members = self.y_true.sum(axis=1)
        false_rates = (predicted.sum(axis=1) - tp) / (len(self.strata) - members)
        rates = np.array([(tp / members).mean(), false_rates.mean()])
        return Evaluation([estimate], {"rates": rates, "class_auc": aucs, "roc": curves})

    def _aucs(
        self, values: Singles, test_folds: Sequence[slice]
    ) -> tuple[ScoreEstimate, Floats, Floats]:
        """Return the mean AUC, each function's AUC, and the ROC curves (functions, rates).

        The influence values give the variance of DeLong et al. (1988, Biometrics 44:837). Cells are
        compared within their own fold if every fold has every class.
        """
        if len(test_folds) > 1 and not all(map(self.can_score, test_folds)):
            test_folds = _ALL
        n = len(self.strata)
        n_functions = len(values)
        influence = np.zeros(n)
        placements = np.empty(n)
        aucs, curves = np.empty(n_functions), np.zeros((n_functions, len(FALSE_POSITIVE_RATES)))
        for k, (own, member) in enumerate(zip(values, self.y_true, strict=True)):
            for fold in test_folds:
                order = own[fold].argsort()
                curves[k] += _placements(order, own[fold], member[fold], placements[fold])
            n_members = int(np.count_nonzero(member))
            aucs[k] = placements @ member / n_members
            curves[k] /= n_members
            weights = [max(m * (m - 1), 1) ** -0.5 for m in (n_members, n - n_members)]
            influence += (placements - aucs[k]) * np.where(member, *weights)
        mean = ScoreEstimate(float(aucs.sum()) / n_functions, influence / n_functions)
        return mean, aucs, curves


@dataclass(frozen=True)
class Quantity:
    """The true values y (cells,) of a regression target, in its own units.

    Models work on the standardised scale; `unit` is its length where C and epsilon hold. A model's
    first function is the SVR, which predicts the median. Its second, if it has one, is the
    correction from there to the mean, which is what explains variance.
    """

    y: Floats
    variable: Variable
    scale: Standardisation
    epsilon: float = 0.0
    unit: float = 1.0
    # R² clips the values and their predictions to these.
    limits: tuple[float, float] = (-np.inf, np.inf)

    def at(self, cells: Ints | slice) -> "Quantity":
        """Return the outcome of just these cells."""
        return replace(self, y=self.y[cells])

    @cached_property
    def strata(self) -> Ints:
        return np.zeros(len(self.y), dtype=np.int64)

    @cached_property
    def y_true(self) -> Floats:
        """Return the target (1, cells) on the standardised scale."""
        return self.variable.coordinates(self.y, self.scale)

    def can_score(self, cells: Bools | slice) -> bool:
        """Tell whether there are two or more of these cells."""
        return len(self.y[cells]) > 1

    def losses(self, training: Bools) -> list[Loss]:
        """Return the ε-insensitive loss on the `training` cells."""
        y = self.y_true[0]
        tube = min(self.epsilon / self.unit, float(np.ptp(y)))
        costs = training * min(max(1 / self.unit, 1e-12), 1e6)
        return [Loss(*(each.astype(np.float32) for each in (y - tube, y + tube, costs)))]

    def standardised_means(self, values: Singles) -> Singles:
        """Return the predicted means (1, cells) on the standardised scale."""
        means = expected_values(values, self.variable, self.scale)
        return self.variable.coordinates(means, self.scale).astype(np.float32)

    def residuals(self, medians: Singles) -> Floats:
        """Return the targets of the second function, where the first gives `medians` (cells,)."""
        predicted = self.variable.inverse_transform(medians.astype(float), self.scale)
        unit = _residual_unit(self.variable, self.scale)
        return (self._clipped(self.y) - self._clipped(predicted)) / unit

    def _clipped(self, values: Floats) -> Floats:
        return values.clip(*self.limits) if self.limits[1] < np.inf else values

    def estimate(self, values: Singles, test_folds: Sequence[slice] = _ALL) -> ScoreEstimate:
        """Return R² on the standardised scale, to compare hyperparameters."""
        return _r2(self.y_true[0], values[0] - self.y_true[0])

    def evaluate(self, values: Singles, test_folds: Sequence[slice] = _ALL) -> Evaluation:
        """Return R² and the negated median relative error, with summaries of the errors."""
        errors = np.abs(self.variable.inverse_transform(values[0], self.scale) - self.y)
        nonzero = self.y != 0
        relative = np.minimum(errors[nonzero] / np.abs(self.y[nonzero]), _LARGEST_ERROR)
        influence = np.zeros(len(errors))
        quantiles = np.full(len(ERROR_LEVELS) + 1, np.nan)
        if len(relative):
            half_width = min(Z_95 / 2 / len(relative) ** 0.5, 0.5)
            around_median = 0.5 - half_width, 0.5 + half_width
            *levels, low, high = _quantiles(relative, (*ERROR_LEVELS, *around_median))
            quantiles = np.array([relative.mean(), *levels])
            # The distribution-free interval of the median gives its standard error (McKean and
            # Schrader 1984, Commun. Stat. Simul. Comput. 13:751).
            side = np.sign(levels[ERROR_LEVELS.index(0.5)] - relative)
            influence[nonzero] = side * (high - low) / (4 * half_width * len(relative))
        median = ScoreEstimate(-quantiles[1 + ERROR_LEVELS.index(0.5)], influence)
        absolute = np.array([*_quantiles(errors, (0.5,)), errors.mean()])
        metrics = {"relative": quantiles, "absolute": absolute}
        return Evaluation([self.ranking_score(values), median], metrics)

    def ranking_score(self, values: Singles) -> ScoreEstimate:
        """Return the share of the variance that is explained, on the target's own scale."""
        y = self._clipped(self.y)
        return _r2(y, self._clipped(expected_values(values, self.variable, self.scale)) - y)


def expected_values(values: Singles, variable: Variable, scale: Standardisation) -> Floats:
    """Return each cell's predicted mean from the decision values (functions, cells)."""
    medians = variable.inverse_transform(values[0], scale)
    if len(values) == 1:
        return medians
    means: Floats = medians + values[1].astype(float) * _residual_unit(variable, scale)
    # The mean of a positive quantity is positive, though a correction to its median need not be.
    return np.maximum(means, np.minimum(medians, np.exp(scale.low))) if variable.logged else means


def _residual_unit(variable: Variable, scale: Standardisation) -> float:
    """Return a typical spread of the target on its own scale."""
    low, high = variable.inverse_transform(np.array([-1.0, 1.0]), scale)
    return float(high - low) or 1.0


def variance_limits(y: Floats) -> tuple[float, float]:
    """Return limits for R²: infinite ones, unless a few far values hold most of the variance."""
    scaled = y / (np.abs(y).max() or 1.0)
    squares = (scaled - scaled.mean()) ** 2
    # The effective sample size (Kish 1965, Survey Sampling), with
    # each cell weighted by its part of the variance.
    if squares.sum() ** 2 >= min(_FEWEST_EFFECTIVE_CELLS, len(y) / 10) * (squares @ squares):
        return -np.inf, np.inf
    scale = robust_scale(y)
    return scale.low, scale.high


def _quantiles(values: Floats, levels: Sequence[float]) -> Floats:
    """Return what np.quantile does, several times faster."""
    places = np.arange(len(values), dtype=float)
    return np.asarray(np.interp(np.multiply(levels, places[-1]), places, np.sort(values)))


def _r2(y: Floats, errors: Floats) -> ScoreEstimate:
    """Return R², with the influence values of a ratio of sums (delta method)."""
    unit = np.abs(y).max() or 1.0
    total, residual = (y / unit - (y / unit).mean()) ** 2, (errors / unit) ** 2
    if y.min() == y.max():
        return ScoreEstimate(0.0, np.zeros(len(y)))
    unexplained = min(residual.sum() / total.sum(), _LARGEST_ERROR)
    return ScoreEstimate(float(1 - unexplained), (unexplained * total - residual) / total.sum())


Outcome = Classes | Quantity
