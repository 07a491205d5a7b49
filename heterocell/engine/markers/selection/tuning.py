"""The SVM of one set of markers, with gamma and C chosen from its training cells alone."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.scores.outcomes import Quantity, ScoreEstimate
from heterocell.engine.markers.selection.study import TrainingSet
from heterocell.engine.markers.svm.kernel import CholeskyFactor, KernelModel, Singles, columns_at
from heterocell.engine.markers.svm.ridge import fit_ridge
from heterocell.engine.markers.svm.trainer import RIDGE_RANK, Hyperparameters, Trainer
from heterocell.schemas.markers import Grid, MarkersRequest

# The default on 10,000 cells; docs/markers.md has the rule for other sizes.
_GAMMA, _REFERENCE_CELLS = 0.04, 10_000
# The default grid: factors on the default gamma, and values of C.
_GRID_STEPS = (0.25, 1, 4, 16, 64)
_NEIGHBOURS = 16
# In standard errors. Where all cells show no gain, a fold's cells would not show a clear one.
_NO_GAIN, _CLEAR_GAIN = 0.5, 2.5
# A gain in AUC or R² that is not worth a more flexible model.
_NEGLIGIBLE_GAIN = 0.003
_FEW_CELLS = 1000
_FEW_DIMENSIONS = 3
_LARGER_GAMMAS = (4, 16, 64)
# The log of a Bayes factor of 20, which Kass and Raftery (1995, JASA 90:773) call strong.
_CLEAR_EVIDENCE = 3.0


class TunedModel(NamedTuple):
    """A fitted model and the hyperparameters that were chosen for it."""

    model: KernelModel
    params: Hyperparameters


def default_hyperparameters(n_cells: int, n_markers: int, classes: bool) -> Hyperparameters:
    """Return the default gamma and C for this many training cells and markers.

    On few cells the penalty would flatten a smooth kernel into a plane, so it is loosened. On very
    many the hinge loss would leave a step that ranks cells poorly, so it is tightened.
    """
    scarcity = _REFERENCE_CELLS / n_cells
    # A quantity's noise, and many markers, call for more caution.
    gamma_factor = max(1.0, min(scarcity**0.4, (12 if classes else 6) / n_markers))
    gamma = min(_GAMMA * gamma_factor, 1 / n_markers)
    c = min(scarcity, scarcity**0.5, 2 + 24 / n_markers) if classes else 1.0
    return Hyperparameters(float(f"{gamma:.2g}"), float(f"{c:.2g}"))


class Tuner:
    """Chooses hyperparameters and fits models on the cells x (dimensions, cells).

    `check` is called between fits, and may raise to cancel.
    """

    def __init__(
        self,
        request: MarkersRequest,
        x: Floats,
        default: Hyperparameters,
        check: Callable[[], None],
    ) -> None:
        self._svm = svm = request.svm
        self._tune = request.tune
        self._x = x
        self._check = check
        self._default = Hyperparameters(svm.gamma or default.gamma, svm.C or default.C)
        self._trainer: tuple[Hyperparameters, Trainer] | None = None
        self.approximate = False

    def fit_all(self, training_sets: Sequence[TrainingSet]) -> list[TunedModel]:
        """Return a model for each training set, tuned as the request asks.

        training_sets[0] holds the cells of all the others.
        """
        if self._tune not in (False, "auto"):
            return [self.fit(train, self._grid_search(train)) for train in training_sets]
        if not self._tune or self._svm.gamma or self._svm.C:
            return [self.fit(train, self._default) for train in training_sets]
        all_params = self._by_marginal_likelihood(training_sets)
        trained = [self.fit(*each) for each in zip(training_sets, all_params, strict=True)]
        for k, train in enumerate(training_sets):
            gain = self._neighbour_advantage(trained[k].model, train)
            if k == 0 and gain < _NO_GAIN:
                break
            if gain > _CLEAR_GAIN and (params := self._grid_search(train)) != self._default:
                trained[k] = self.fit(train, params)
        return trained

    def fit(self, train: TrainingSet, params: Hyperparameters) -> TunedModel:
        """Return the model with these hyperparameters, reusing the last kernel factor if it can."""
        self._check()
        if not self._trainer or self._trainer[0] != params:
            # Frees the last basis before the next is built.
            self._trainer = None
            self._trainer = params, Trainer(self._x, params)
        trainer = self._trainer[1]
        if isinstance(pool := train.pool, Quantity):
            model = trainer.fit_quantity(train.losses[0], params.C, pool.residuals, train.training)
        else:
            model = trainer.fit(train.losses, params.C)
        self.approximate |= trainer.approximate
        return TunedModel(model, params)

    def _by_marginal_likelihood(
        self, training_sets: Sequence[TrainingSet]
    ) -> list[Hyperparameters]:
        """Return hyperparameters for each training set, with a larger gamma if clearly likelier.

        On few cells cross-validation is too noisy to show that a kernel is too smooth for a
        quantity. The marginal likelihood of a Gaussian process with that kernel can.
        """
        all_params = [self._default] * len(training_sets)
        pool = training_sets[0].pool
        is_small = len(pool.strata) <= _FEW_CELLS and len(self._x) <= _FEW_DIMENSIONS
        if not isinstance(pool, Quantity) or not is_small:
            return all_params

        @cache
        def basis(gamma: float) -> Singles:
            return CholeskyFactor(self._x, gamma, 1e-5, RIDGE_RANK).basis()[:-1]

        for k, train in enumerate(training_sets):
            default = fit_ridge(basis(self._default.gamma), pool.y_true[0], train.training)
            needed = default.evidence + _CLEAR_EVIDENCE
            for gamma in (factor * self._default.gamma for factor in _LARGER_GAMMAS):
                found = fit_ridge(basis(gamma), pool.y_true[0], train.training)
                if found.evidence <= needed:
                    break
                needed = found.evidence
                # C is the function's variance over the noise's mean absolute size.
                c = np.clip(found.noise_variance**0.5 / found.penalty, 1, 16)
                all_params[k] = Hyperparameters(gamma, float(f"{c:.2g}"))
            if all_params[0] == self._default:
                break
        return all_params

    def _neighbour_advantage(self, model: KernelModel, train: TrainingSet) -> float:
        """Return by how many standard errors a local smoother beats the model on training cells.

        The smoother is a leave-one-out Nadaraya-Watson estimate. If it wins, gamma is too small.
        """
        cells, outcome = train.neighbour_sample
        x = columns_at(self._x, cells)
        values = model(x)
        own = outcome.estimate(values)
        if isinstance(outcome, Quantity) and own.score <= 0.98:
            # Neighbours give a mean, which beats a median of skewed values under any kernel.
            as_mean = outcome.estimate(outcome.standardised_means(values))
            own = max(own, as_mean, key=lambda estimate: estimate.score)
        if own.score > 0.98:
            return -np.inf
        # For normal data, a kernel with this gamma spreads its weight over so many neighbours.
        dilution = max(len(cells) / _NEIGHBOURS, 5)
        gamma = (dilution ** (2 / len(x)) - 1) / (4 * x.var(axis=1).mean() + 1e-300)
        y_true = outcome.y_true - outcome.y_true.mean(axis=1, keepdims=True)
        weights = np.vstack([y_true, np.ones(len(cells))])
        sums = KernelModel(x, weights, np.zeros(len(weights)), gamma)(x) - weights
        smoothed = sums[:-1] / (sums[-1] + 0.1) + outcome.y_true.mean(axis=1, keepdims=True)
        gain, error = outcome.estimate(smoothed.astype(np.float32)).difference_from(own)
        return (gain - 0.01) / (error + 1e-12)

    def _grid(self) -> tuple[list[float], list[float]]:
        """Return the values of gamma and of C to try, each in rising order."""
        given = self._tune if isinstance(self._tune, Grid) else Grid()
        gammas = given.gamma or [factor * self._default.gamma for factor in _GRID_STEPS]
        costs = [self._svm.C] if self._svm.C else given.C or {*_GRID_STEPS, self._default.C}
        return [self._svm.gamma] if self._svm.gamma else sorted(gammas), sorted(costs)

    def _grid_search(self, train: TrainingSet) -> Hyperparameters:
        """Return the smoothest of the best hyperparameters in a nested cross-validation.

        The default is kept unless it loses by a standard error, as in the rule of Breiman et al.
        (1984, Classification and Regression Trees).
        """
        cells, inner_folds = train.inner_folds
        gammas, costs = self._grid()
        if not inner_folds:
            return Hyperparameters(*map(_nearest, (gammas, costs), self._default))
        x = columns_at(self._x, cells)
        outcome = inner_folds[0][0].pool
        test_folds = [fold for _, fold in inner_folds]
        tried: dict[Hyperparameters, ScoreEstimate] = {}
        for gamma in gammas:
            trainer = Trainer(x, Hyperparameters(gamma, costs[-1] ** 0.5))
            # Each fold's functions, as C rises.
            paths = [[trainer.rough_values(g, costs) for g in s.losses] for s, _ in inner_folds]
            for c in costs:
                self._check()
                values = np.empty((len(paths[0]), len(cells)), dtype=np.float32)
                for fold, functions in zip(test_folds, paths, strict=True):
                    values[:, fold] = [next(path)[fold] for path in functions]
                tried[Hyperparameters(gamma, c)] = outcome.estimate(values, test_folds)
        best = max(tried.values(), key=lambda estimate: estimate.score)
        if self._default in tried:
            gain, error = best.difference_from(tried[self._default])
            if gain <= error:
                return self._default
        negligible = min(_NEGLIGIBLE_GAIN, (1 - best.score) / 10)
        return next(s for s, estimate in tried.items() if estimate.score >= best.score - negligible)


def _nearest(choices: list[float], wanted: float) -> float:
    return min(choices, key=lambda choice: abs(np.log(choice / wanted)))
