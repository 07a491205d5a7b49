"""The cells that one group's machines are trained and tested on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.markers.newton import Goal
from heterocell.engine.markers.outcomes import Classes, Outcome, Quantity, variance_limits
from heterocell.engine.markers.splits import TRAINING_ONLY, deal, split, subsample
from heterocell.engine.markers.table import FeatureTable
from heterocell.engine.markers.targets import MIN_CLASS_CELLS
from heterocell.engine.markers.variables import Standardisation, robust_scale
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.problems import InvalidInputError

# Cells' influences on a score are summed in this many blocks, to compare sets without the cells.
N_BLOCKS = 256
TUNING_CELLS, _TUNING_FOLDS = 2400, 3
# To look for a kernel that is too smooth, and to guide a beam.
_PROBE_CELLS, _REVIEW_CELLS = 800, 10_000


@dataclass
class Lesson:
    """Training cells, as a mask on a pool of cells."""

    pool: Outcome
    training: Bools
    clusters: Ints | None
    seed: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return int(self.training.sum())

    @cached_property
    def goals(self) -> list[Goal]:
        return self.pool.goals(self.training)

    def sample(self, size: int, even: bool = False) -> Ints:
        """Training cells. An `even` sample favours rare classes, if weights can undo that."""
        cells = np.flatnonzero(self.training)
        floor = size if even and isinstance(self.pool, Classes) and self.pool.balanced else 2
        rng = np.random.default_rng((*self.seed, size))
        return cells[subsample(self.pool.strata[cells], size, floor, rng)]

    def restricted(self, cells: Ints, training: Bools | None = None) -> "Lesson":
        """With `cells` as its pool."""
        clusters = None if self.clusters is None else self.clusters[cells]
        training = self.training[cells] if training is None else training
        return Lesson(self.pool.at(cells), training, clusters, self.seed)

    @cached_property
    def probe(self) -> tuple[Ints, Outcome]:
        cells = self.sample(_PROBE_CELLS, even=True)
        return cells, self.pool.at(cells)

    @cached_property
    def review(self) -> tuple[Ints, Outcome]:
        cells = self.sample(_REVIEW_CELLS, even=True)
        return cells, self.pool.at(cells)

    @cached_property
    def rehearsals(self) -> tuple[Ints, list[tuple["Lesson", slice]]]:
        """A cross-validation within the training cells. It has no folds if they are too few."""
        cells = self.sample(TUNING_CELLS, even=True)
        own = self.restricted(cells)
        rng = np.random.default_rng(self.seed)
        folds = deal(own.pool.strata, own.clusters, _TUNING_FOLDS, rng)
        order = np.argsort(folds, kind="stable")
        cells, folds = cells[order], folds[order]
        parts = [(self.restricted(cells, folds != k), run) for k, run in enumerate(_runs(folds))]
        return cells, parts if all(each.pool.has_all(each.training) for each, _ in parts) else []


def _runs(folds: Ints) -> list[slice]:
    """Where each fold's cells are, in an array that is sorted by fold."""
    edges = np.searchsorted(folds, np.arange(folds[-1] + 2)).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


class MarkerStudy:
    """Its cells are in this order: those that only train, then each fold's test cells."""

    def __init__(self, request: MarkersRequest, table: FeatureTable, rows: Ints, seed: int) -> None:
        self._table, self._standardize = table, request.svm.standardize
        self._coordinates: dict[int, Floats] = {}
        self.n_rows = len(rows)
        classes = table.target.classes
        strata = table.y[rows].astype(np.int64) if classes else np.zeros(len(rows), dtype=np.int64)
        _check_variety(table, table.y[rows], strata)
        clusters = None if table.clusters is None else table.clusters[rows]
        if clusters is not None and not request.groups and np.bincount(clusters).max() == 1:
            clusters = None
        self.clustered = clusters is not None
        rng = np.random.default_rng(seed)
        cells, folds = split(request, strata, clusters, rng)
        order = np.argsort(folds.astype(np.int8), kind="stable")
        cells, folds = cells[order], folds[order]
        self.rows = rows[cells]
        self.outcome = self._outcome(request, strata[cells])
        self.target_scale = (
            self.outcome.scale if isinstance(self.outcome, Quantity) else Standardisation()
        )
        self.first_tested = int((folds == TRAINING_ONLY).sum())
        self.pool = slice(self.first_tested or len(cells))
        self.tested = self.outcome.at(slice(self.first_tested, None))
        self.runs = _runs(folds[self.first_tested :])
        pool = self.outcome.at(self.pool)
        pooled = None if clusters is None else clusters[cells[self.pool]]
        self.lessons = [
            Lesson(pool, folds[self.pool] != k, pooled, (seed, k)) for k in range(len(self.runs))
        ]
        # The stored predictor learns from the first of these.
        self.curriculum = list(self.lessons)
        if not self.first_tested:
            everything = Lesson(pool, np.ones(len(cells), dtype=bool), pooled, (seed, 0))
            self.curriculum.insert(0, everything)
        sides = [(pool, lesson.training) for lesson in self.lessons]
        if not self.tested.has_all(slice(None)) or not all(o.has_all(c) for o, c in sides):
            field = "groups" if self.clustered else "train_size"
            raise InvalidInputError(
                f"{field}: the split leaves training or test without cells of some class. "
                "Each class must be in two groups or more, and the sizes must have room for it."
            )
        tested_rows = self.rows[self.first_tested :]
        if table.clusters is None:
            self.blocks = rng.permutation(len(tested_rows)) % N_BLOCKS
        else:
            self.blocks = table.clusters[tested_rows] % N_BLOCKS

    def _outcome(self, request: MarkersRequest, strata: Ints) -> Outcome:
        target = self._table.target
        if target.classes:
            return Classes(strata, len(target.classes), request.svm.class_weight == "balanced")
        y = self._table.y[self.rows]
        scale = robust_scale(target.variable.transformed(y))
        unit = 1.0 if self._standardize else scale.spread
        return Quantity(y, target.variable, scale, request.svm.epsilon, unit, variance_limits(y))

    @property
    def train_size(self) -> int:
        return round(sum(lesson.size for lesson in self.lessons) / len(self.lessons))

    @property
    def n_clipped(self) -> int:
        """Count the cells whose target lies beyond the limits of R²."""
        if isinstance(self.outcome, Classes):
            return 0
        return int((self.outcome.y.clip(*self.outcome.limits) != self.outcome.y).sum())

    def values(self, feature: int) -> Floats:
        return self._table.values[feature][self.rows]

    @cached_property
    def scales(self) -> list[Standardisation]:
        """From all cells, since no answer enters them."""
        scales = []
        for place, feature in enumerate(self._table.features):
            if feature.levels is None and self._standardize:
                scales.append(robust_scale(feature.transformed(self.values(place))))
            else:
                scales.append(Standardisation())
        return scales

    def coordinates(self, features: Sequence[int]) -> Floats:
        for place in set(features) - self._coordinates.keys():
            feature = self._table.features[place]
            self._coordinates[place] = feature.coordinates(self.values(place), self.scales[place])
        return np.concatenate([self._coordinates[place] for place in features])


def _check_variety(table: FeatureTable, y: Floats, strata: Ints) -> None:
    """The table as a whole has passed this, but a group of `by` may not."""
    classes = table.target.classes
    if not classes and y.min() == y.max():
        raise InvalidInputError(f"target: it is {y[0]:g} in every row.")
    counts = np.bincount(strata, minlength=len(classes))
    if classes and counts.min() < MIN_CLASS_CELLS:
        label = classes[counts.argmin()]
        raise InvalidInputError(f"target: only {counts.min()} cells are of class {label!r}.")
