"""A machine for one set of markers, with gamma and C chosen from its training cells alone."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.kernel import Factor, Machine, Singles, columns_at
from heterocell.engine.markers.machines import RIDGE_RANK, Hyperparameters, Trainer
from heterocell.engine.markers.outcomes import Quantity, ScoreEstimate
from heterocell.engine.markers.ridge import RidgeFit, fit_ridge
from heterocell.engine.markers.study import Lesson
from heterocell.schemas.markers import Grid, MarkersRequest

_GAMMA, _REFERENCE_CELLS = 0.04, 10_000
_GAMMA_FACTORS, _COSTS = (0.25, 1, 4, 16, 64), (0.25, 1, 4, 16, 64)
_NEIGHBOURS = 16
# Where all cells show no lead, a fold's share of them would not show a clear one.
_NO_LEAD, _CLEAR_LEAD = 0.5, 2.5
# A gain in AUC or R² that is not worth a more flexible machine.
_SLIGHT = 0.003
_FEW_CELLS = 1000
_FEW_DIMENSIONS = 3
_SHARPER = (4, 16, 64)
# The log of a Bayes factor of 20, which Kass and Raftery (1995, JASA 90:773) call strong.
_CLEAR_EVIDENCE = 3.0


class Trained(NamedTuple):
    machine: Machine
    setting: Hyperparameters


def default_setting(n_cells: int, n_markers: int, classes: bool) -> Hyperparameters:
    """On few cells the penalty would flatten a smooth kernel into a plane, so it is loosened.

    On very many the hinge loss would leave a step that ranks cells poorly, so it is tightened.
    """
    scarcity = _REFERENCE_CELLS / n_cells
    # A quantity's noise, and many markers, call for more caution.
    sharpening = max(1.0, min(scarcity**0.4, (12 if classes else 6) / n_markers))
    gamma = min(_GAMMA * sharpening, 1 / n_markers)
    c = min(scarcity, scarcity**0.5, 2 + 24 / n_markers) if classes else 1.0
    return Hyperparameters(float(f"{gamma:.2g}"), float(f"{c:.2g}"))


class Learner:
    """`check` is called between fits, and may raise to give up."""

    def __init__(
        self,
        request: MarkersRequest,
        x: Floats,
        default: Hyperparameters,
        check: Callable[[], None],
    ) -> None:
        self._request, self._x, self._check = request, x, check
        svm = request.svm
        self._default = Hyperparameters(svm.gamma or default.gamma, svm.C or default.C)
        self._trainer: tuple[Hyperparameters, Trainer] | None = None
        self.approximate = False

    def train(self, lessons: Sequence[Lesson]) -> list[Trained]:
        """The first lesson has the cells of all the others."""
        tune, svm = self._request.tune, self._request.svm
        if tune not in (False, "auto"):
            return [self.train_with(lesson, self._tuned(lesson)) for lesson in lessons]
        automatic = bool(tune) and not (svm.gamma or svm.C)
        settings = self._likeliest(lessons) if automatic else [self._default] * len(lessons)
        trained = [self.train_with(*each) for each in zip(lessons, settings, strict=True)]
        for k, lesson in enumerate(lessons if automatic else ()):
            lead = self._lead_of_neighbours(trained[k].machine, lesson)
            if k == 0 and lead < _NO_LEAD:
                break
            if lead > _CLEAR_LEAD and (setting := self._tuned(lesson)) != self._default:
                trained[k] = self.train_with(lesson, setting)
        return trained

    def train_with(self, lesson: Lesson, setting: Hyperparameters) -> Trained:
        self._check()
        if not self._trainer or self._trainer[0] != setting:
            # Frees the last basis before the next is built.
            self._trainer = None
            self._trainer = setting, Trainer(self._x, setting)
        trainer = self._trainer[1]
        if isinstance(lesson.pool, Quantity):
            machine = trainer.fit_quantity(lesson.goals[0], setting.C, lesson.pool, lesson.training)
        else:
            machine = trainer.fit(lesson.goals, setting.C)
        self.approximate |= trainer.approximate
        return Trained(machine, setting)

    def _likeliest(self, lessons: Sequence[Lesson]) -> list[Hyperparameters]:
        """Return each lesson's setting: sharper than the default where that is clearly likelier.

        On few cells cross-validation is too noisy to show that a kernel is too smooth for a
        quantity. The marginal likelihood of a Gaussian process with that kernel can.
        """
        settings = [self._default] * len(lessons)
        pool = lessons[0].pool
        if (
            not isinstance(pool, Quantity)
            or len(pool.y) > _FEW_CELLS
            or len(self._x) > _FEW_DIMENSIONS
        ):
            return settings
        bases: dict[float, Singles] = {}

        def fit(gamma: float, lesson: Lesson) -> RidgeFit:
            if gamma not in bases:
                bases[gamma] = Factor(self._x, gamma, 1e-5, RIDGE_RANK).basis()[:-1]
            return fit_ridge(bases[gamma], pool.answers[0], lesson.training)

        for k, lesson in enumerate(lessons):
            needed = fit(self._default.gamma, lesson).evidence + _CLEAR_EVIDENCE
            for factor in _SHARPER:
                found = fit(factor * self._default.gamma, lesson)
                if found.evidence <= needed:
                    break
                needed = found.evidence
                # C is the function's variance over the noise's mean absolute size.
                c = np.clip(found.noise_variance**0.5 / found.penalty, 1, 16)
                settings[k] = Hyperparameters(factor * self._default.gamma, float(f"{c:.2g}"))
            if settings[0] == self._default:
                break
        return settings

    def _lead_of_neighbours(self, machine: Machine, lesson: Lesson) -> float:
        """By how many standard errors its neighbours predict a training cell better."""
        cells, outcome = lesson.probe
        x = columns_at(self._x, cells)
        values = machine(x)
        own = outcome.estimate(values)
        if isinstance(outcome, Quantity):
            # Neighbours give a mean, which beats a median of skewed values under any kernel.
            as_mean = outcome.estimate(outcome.mean_coordinates(values))
            own = max(own, as_mean, key=lambda estimate: estimate.score)
        if own.score > 0.98:
            return -np.inf
        # For normal data, a kernel of this sharpness spreads its weight over so many neighbours.
        crowding = max(len(cells) / _NEIGHBOURS, 5)
        sharpness = (crowding ** (2 / len(x)) - 1) / (4 * x.var(axis=1).mean() + 1e-300)
        answers = outcome.answers - outcome.answers.mean(axis=1, keepdims=True)
        weights = np.vstack([answers, np.ones(len(cells))])
        sums = Machine(x, weights, np.zeros(len(weights)), sharpness)(x) - weights
        smoothed = sums[:-1] / (sums[-1] + 0.1) + outcome.answers.mean(axis=1, keepdims=True)
        lead, error = outcome.estimate(smoothed.astype(np.float32)).lead_over(own)
        return (lead - 0.01) / (error + 1e-12)

    def _grid(self) -> tuple[list[float], list[float]]:
        svm, tune = self._request.svm, self._request.tune
        given = tune if isinstance(tune, Grid) else Grid()
        gammas = given.gamma or [factor * self._default.gamma for factor in _GAMMA_FACTORS]
        return (
            [svm.gamma] if svm.gamma else sorted(gammas),
            [svm.C] if svm.C else sorted(given.C or {*_COSTS, self._default.C}),
        )

    def _tuned(self, lesson: Lesson) -> Hyperparameters:
        """The default unless it is beaten, and then the smoothest of the best settings."""
        cells, rehearsals = lesson.rehearsals
        gammas, costs = self._grid()
        if not rehearsals:
            return Hyperparameters(
                _nearest(gammas, self._default.gamma), _nearest(costs, self._default.C)
            )
        x = columns_at(self._x, cells)
        outcome, runs = rehearsals[0][0].pool, [run for _, run in rehearsals]
        tried: dict[Hyperparameters, ScoreEstimate] = {}
        for gamma in gammas:
            trainer = Trainer(x, Hyperparameters(gamma, costs[-1] ** 0.5))
            for c in costs:
                self._check()
                values = [
                    trainer.fit(part.goals, c, rough=True)(x, run) for part, run in rehearsals
                ]
                tried[Hyperparameters(gamma, c)] = outcome.estimate(np.hstack(values), runs)
        best = max(tried.values(), key=lambda estimate: estimate.score)
        if self._default in tried:
            lead, error = best.lead_over(tried[self._default])
            if lead <= error:
                return self._default
        slight = min(_SLIGHT, (1 - best.score) / 10)
        return next(s for s, estimate in tried.items() if estimate.score >= best.score - slight)


def _nearest(choices: list[float], wanted: float) -> float:
    return min(choices, key=lambda choice: abs(np.log(choice / wanted)))
