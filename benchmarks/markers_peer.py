"""The peers of the markers benchmark. Each function scores one set of markers."""

import multiprocessing
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from harness import CORES, timed

COMPONENTS = (3, 5, 10, 20, 40, 80, 160, 320, 640, 1280)
EQUAL_SCORE = 0.002
GRID_STEPS = np.array([0.25, 1, 4, 16, 64])


class Task(NamedTuple):
    """One set's standardised values (cells, markers), and the gamma and C that we used for it."""

    x: np.ndarray
    y: np.ndarray
    n_train: int
    gamma: float
    C: float

    @property
    def has_classes(self) -> bool:
        return bool(self.y.dtype == bool)


def _held_out_score(model: Any, task: Task) -> float:
    """The AUC, or minus the median relative error."""
    (train, test), (known, truth) = (np.split(each, [task.n_train]) for each in task[:2])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if task.has_classes:
            return float(roc_auc_score(truth, model.fit(train, known).decision_function(test)))
        logs = np.log(known)
        model.fit(train, (logs - logs.mean()) / logs.std())
    predicted = np.exp(model.predict(test) * logs.std() + logs.mean())
    return -float(np.median(np.abs(predicted / truth - 1)))


def exact(task: Task, threads: int = 1) -> float:
    from sklearnex.svm import SVC, SVR

    options = {"gamma": task.gamma, "C": task.C, "n_jobs": threads}
    if task.has_classes:
        return _held_out_score(SVC(class_weight="balanced", **options), task)
    return _held_out_score(SVR(epsilon=0.01, **options), task)


def nystroem_at_defaults(task: Task) -> float:
    linear = svm.LinearSVC if task.has_classes else svm.LinearSVR
    return _held_out_score(make_pipeline(Nystroem(random_state=0), linear(random_state=0)), task)


def nystroem(task: Task, components: int) -> float:
    """With the squared losses, which LIBLINEAR solves fastest."""
    linear = (
        svm.LinearSVC(C=task.C, class_weight="balanced", dual=False)
        if task.has_classes
        else svm.LinearSVR(C=task.C, epsilon=0.01, loss="squared_epsilon_insensitive", dual=False)
    )
    features = Nystroem(gamma=task.gamma, n_components=components, random_state=0)
    return _held_out_score(make_pipeline(features, linear), task)


def fewest_components(task: Task, exact_score: float) -> int:
    """The fewest that score within EQUAL_SCORE of the exact SVM on this set's own test cells.

    Once more of them stop helping, it is the fewest that are as close to their own best.
    """
    scores: dict[int, float] = {}
    for components in COMPONENTS:
        scores[components] = nystroem(task, components)
        latest = list(scores.values())[-3:]
        is_level = components >= 80 and np.ptp(latest) < EQUAL_SCORE / 2
        if latest[-1] >= exact_score - EQUAL_SCORE or is_level:
            break
    wanted = min(exact_score, max(scores.values())) - EQUAL_SCORE
    return next(components for components, score in scores.items() if score >= wanted)


def tuned(task: Task) -> float:
    """R² of LIBSVM in five-fold cross-validation, with our grid searched inside each fold."""
    grid = {"gamma": task.gamma * GRID_STEPS, "C": GRID_STEPS}
    search = GridSearchCV(svm.SVR(epsilon=0.01), grid, cv=3)
    y = (task.y - task.y.mean()) / task.y.std()
    folds = KFold(5, shuffle=True, random_state=0)
    return float(r2_score(y, cross_val_predict(search, task.x, y, cv=folds)))


def one_thread_each() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn"), _use_one_thread)


def _use_one_thread() -> None:
    # A function of this module, so that the libraries are loaded before they are limited.
    threadpool_limits(1)


def time_warm(
    pool: ProcessPoolExecutor, score: Callable[..., float], *arguments: Sequence[Any]
) -> tuple[float, list[float]]:
    """With one set on each core. A quick run is repeated, as ours is."""

    def run() -> list[float]:
        return list(pool.map(score, *arguments))

    list(pool.map(score, *(each[-CORES:] for each in arguments)))
    seconds, scores = timed(run)
    return timed(run, repeats=3) if seconds < 1 else (seconds, scores)


def time_exact(pool: ProcessPoolExecutor, tasks: list[Task]) -> tuple[float, list[float]]:
    """With one set on each core or all cores on each set, whichever is faster in a trial."""
    ways = [
        lambda some: list(pool.map(exact, some)),
        lambda some: list(map(partial(exact, threads=CORES), some)),
    ]
    for way in ways:
        way([each._replace(n_train=500) for each in tasks[:CORES]])
    trial = tasks[:: max(1, len(tasks) // (2 * CORES))][: 2 * CORES]
    fastest = min(ways, key=lambda way: timed(partial(way, trial))[0])
    return timed(partial(fastest, tasks))
