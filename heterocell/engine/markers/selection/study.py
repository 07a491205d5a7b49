"""The training sets and test folds of one group of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.markers.data.table import FeatureTable
from heterocell.engine.markers.data.targets import MIN_CLASS_CELLS
from heterocell.engine.markers.data.variables import Standardisation, robust_scale
from heterocell.engine.markers.scores.outcomes import Classes, Outcome, Quantity, variance_limits
from heterocell.engine.markers.selection.splits import TRAINING_ONLY, assign_folds, split, subsample
from heterocell.engine.markers.svm.newton import Loss
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.problems import InvalidInputError

# Cells' influences on a score are summed in this many blocks, to compare sets without the cells.
N_BLOCKS = 256
TUNING_CELLS, _TUNING_FOLDS = 2400, 3
_NEIGHBOUR_CELLS = 800
_BEAM_CELLS = 10_000


@dataclass
class TrainingSet:
    """The cells that one model is trained on, as a mask `training` on a `pool` of cells.

    All folds share the pool, so that they can share a factor of its kernel matrix.
    """

    pool: Outcome
    training: Bools
    clusters: Ints | None
    seed: tuple[int, ...]

    @cached_property
    def size(self) -> int:
        return int(self.training.sum())

    @cached_property
    def losses(self) -> list[Loss]:
        return self.pool.losses(self.training)

    def sample(self, size: int, balanced: bool = False) -> Ints:
        """Return indices of training cells. `balanced` favours rare classes that are weighted."""
        cells = np.flatnonzero(self.training)
        floor = size if balanced and isinstance(self.pool, Classes) and self.pool.balanced else 2
        rng = np.random.default_rng((*self.seed, size))
        return cells[subsample(self.pool.strata[cells], size, floor, rng)]

    def restricted(self, cells: Ints, training: Bools | None = None) -> "TrainingSet":
        """Return this training set, or another mask, on a pool of just these cells."""
        clusters = None if self.clusters is None else self.clusters[cells]
        training = self.training[cells] if training is None else training
        return TrainingSet(self.pool.at(cells), training, clusters, self.seed)

    @cached_property
    def neighbour_sample(self) -> tuple[Ints, Outcome]:
        """Return the cells on which the model is compared with a local smoother, and their y."""
        cells = self.sample(_NEIGHBOUR_CELLS, balanced=True)
        return cells, self.pool.at(cells)

    @cached_property
    def beam_sample(self) -> tuple[Ints, Outcome]:
        """Return the cells whose training score guides a beam search, and their y."""
        cells = self.sample(_BEAM_CELLS, balanced=True)
        return cells, self.pool.at(cells)

    @cached_property
    def inner_folds(self) -> tuple[Ints, list[tuple["TrainingSet", slice]]]:
        """Return the cells of a nested cross-validation, and each training set and test slice.

        There are no folds if the cells are too few.
        """
        cells = self.sample(TUNING_CELLS, balanced=True)
        own = self.restricted(cells)
        rng = np.random.default_rng(self.seed)
        folds = assign_folds(own.pool.strata, own.clusters, _TUNING_FOLDS, rng)
        order = np.argsort(folds, kind="stable")
        cells, folds = cells[order], folds[order]
        parts = [(self.restricted(cells, folds != k), s) for k, s in enumerate(_fold_slices(folds))]
        return cells, parts if all(each.pool.can_score(each.training) for each, _ in parts) else []


def _fold_slices(folds: Ints) -> list[slice]:
    """Return the slice of each fold in a sorted array of fold numbers."""
    edges = np.searchsorted(folds, np.arange(folds[-1] + 2)).tolist()
    return list(map(slice, edges[:-1], edges[1:]))


class MarkerStudy:
    """A holdout split or cross-validation of some rows, which all sets of markers share.

    Its `rows` are in this order: those that only train, then those of each of `test_folds`. Each
    fold has one of `training_sets`. `fitted_sets` starts with the training set of the stored
    predictor, which in cross-validation is an extra one of all cells. `n_clipped` counts the cells
    whose target lies beyond the limits of R².
    """

    def __init__(self, request: MarkersRequest, table: FeatureTable, rows: Ints, seed: int) -> None:
        self._table = table
        self._standardize = request.svm.standardize
        self._coordinates: dict[int, Floats] = {}
        self.n_rows = len(rows)
        classes = table.target.classes
        strata = table.y[rows].astype(np.int64) if classes else np.zeros(len(rows), dtype=np.int64)
        _check_target_varies(table, table.y[rows], strata)
        clusters = None if table.clusters is None else table.clusters[rows]
        if clusters is not None and not request.groups and np.bincount(clusters).max() == 1:
            clusters = None
        self.clustered = clusters is not None
        rng = np.random.default_rng(seed)
        cells, folds = split(request, strata, clusters, rng)
        order = np.argsort(folds.astype(np.int8), kind="stable")
        cells, folds = cells[order], folds[order]
        self.rows = rows[cells]
        self.target_scale = Standardisation()
        self.n_clipped = 0
        outcome = self._outcome(request, strata[cells])
        self.first_tested = int((folds == TRAINING_ONLY).sum())
        self.pool = slice(self.first_tested or len(cells))
        self.tested = outcome.at(slice(self.first_tested, None))
        self.test_folds = _fold_slices(folds[self.first_tested :])
        pool = outcome.at(self.pool)
        pooled = None if clusters is None else clusters[cells[self.pool]]
        masks = [folds[self.pool] != k for k in range(len(self.test_folds))]
        self.training_sets = [TrainingSet(pool, m, pooled, (seed, k)) for k, m in enumerate(masks)]
        self.train_size = round(sum(each.size for each in self.training_sets) / len(masks))
        self.fitted_sets = list(self.training_sets)
        if not self.first_tested:
            everything = TrainingSet(pool, np.ones(len(cells), dtype=bool), pooled, (seed, 0))
            self.fitted_sets.insert(0, everything)
        if not self.tested.can_score(slice(None)) or not all(map(pool.can_score, masks)):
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
        self.target_scale = scale = robust_scale(target.variable.transformed(y))
        limits = variance_limits(y)
        self.n_clipped = int((y.clip(*limits) != y).sum())
        unit = 1.0 if self._standardize else scale.spread
        return Quantity(y, target.variable, scale, request.svm.epsilon, unit, limits)

    def values(self, feature: int) -> Floats:
        """Return a feature's values (cells,) in the study's order."""
        return self._table.values[feature][self.rows]

    @cached_property
    def scales(self) -> list[Standardisation]:
        """Return each feature's scale. It uses all cells, which leaks nothing of the target."""
        scales = [Standardisation()] * len(self._table.features)
        for k, feature in enumerate(self._table.features):
            if feature.levels is None and self._standardize:
                scales[k] = robust_scale(feature.transformed(self.values(k)))
        return scales

    def coordinates(self, features: Sequence[int]) -> Floats:
        """Return the standardised inputs (dimensions, cells) of a set of features."""
        for place in set(features) - self._coordinates.keys():
            feature = self._table.features[place]
            self._coordinates[place] = feature.coordinates(self.values(place), self.scales[place])
        return np.concatenate([self._coordinates[place] for place in features])


def _check_target_varies(table: FeatureTable, y: Floats, strata: Ints) -> None:
    """Refuse a group of `by` whose target is constant, or has too few cells of a class."""
    classes = table.target.classes
    if not classes and y.min() == y.max():
        raise InvalidInputError(f"target: it is {y[0]:g} in every row.")
    counts = np.bincount(strata, minlength=len(classes))
    if classes and counts.min() < MIN_CLASS_CELLS:
        label = classes[counts.argmin()]
        raise InvalidInputError(f"target: only {counts.min()} cells are of class {label!r}.")
