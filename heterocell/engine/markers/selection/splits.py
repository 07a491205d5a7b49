"""Which cells train, and which test. `strata` holds each cell's class, or zeros for a quantity."""

import numpy as np
from numpy.random import Generator

from heterocell.engine.arrays import Ints
from heterocell.schemas.markers import MAX_TRAIN_SIZE, MarkersRequest
from heterocell.schemas.problems import InvalidInputError

TRAINING_ONLY = -1
MIN_CELLS = 10
_TRAIN_SIZE, _TEST_SIZE = 10_000, 20_000
_FOLDS = 5
# Up to these, a single split would waste too much of what there is.
_FEW_CELLS, _FEW_IN_CLASS, _FEW_CLUSTERS = 2000, 100, 50


def subsample(strata: Ints, size: int, floor: int, rng: Generator) -> Ints:
    """Return the indices of a stratified sample, with `floor` cells of each stratum if possible."""
    if size >= len(strata):
        return np.arange(len(strata))
    counts = np.bincount(strata)
    least = np.minimum(counts, min(floor, size // len(counts)))
    pinned = np.zeros(len(counts), dtype=bool)
    for _ in counts:
        rate = (size - least[pinned].sum()) / max(counts[~pinned].sum(), 1)
        pinned |= rate * counts < least
    # Pinned quotas stay out of the running sum, whose rounding could move them by one.
    ends = np.floor(np.cumsum(np.where(pinned, 0, rate * counts)) + 0.5)
    quotas = np.where(pinned, least, np.diff(ends, prepend=0)).astype(np.int64)
    drawn = [
        rng.choice(np.flatnonzero(strata == stratum), min(quota, count), replace=False)
        for stratum, (quota, count) in enumerate(zip(quotas, counts, strict=True))
    ]
    return np.sort(np.concatenate(drawn))


def assign_folds(strata: Ints, clusters: Ints | None, n_folds: int, rng: Generator) -> Ints:
    """Return each cell's fold in a stratified k-fold split that keeps any clusters whole."""
    if clusters is None:
        order = rng.permutation(len(strata))
        folds = np.empty(len(strata), dtype=np.int64)
        folds[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata)) % n_folds
        return folds
    present, cluster = np.unique(clusters, return_inverse=True)
    # A cluster counts as of its rarest class, so that this class reaches as many folds as it can.
    rarity = np.argsort(np.argsort(np.bincount(strata)))
    rarest = np.full(len(present), len(rarity))
    np.minimum.at(rarest, cluster, rarity[strata])
    return assign_folds(rarest, None, n_folds, rng)[cluster]


def split(
    request: MarkersRequest, strata: Ints, clusters: Ints | None, rng: Generator
) -> tuple[Ints, Ints]:
    """Return the cells to use, and the fold in which each is tested, or `TRAINING_ONLY`."""
    n = len(strata)
    counts = np.bincount(strata)
    if n < MIN_CELLS:
        raise InvalidInputError(
            f"dataset: {n} rows can be used, and scoring needs at least {MIN_CELLS}. "
            "Give more rows, or leave out features that have empty values."
        )
    n_clusters = n if clusters is None else len(np.unique(clusters))
    if n_clusters < 2:
        raise InvalidInputError(
            "groups: all cells are in one group, so none can be set aside for the test. "
            "Name a column with several values, or set groups to false."
        )
    # Balanced weights undo any enrichment, so a sample can take more of a rare class.
    share = 1 / (10 * len(counts)) if request.svm.class_weight == "balanced" else 0
    small = n <= _FEW_CELLS or counts.min() <= _FEW_IN_CLASS or n_clusters <= _FEW_CLUSTERS
    if request.folds or (small and not request.train_size and not request.test_size):
        most = min(n_clusters, int(counts.min()), n // 2)
        if request.folds and request.folds > most:
            raise InvalidInputError(
                f"folds: each fold needs a group, and cells of every class. Give at most {most}."
            )
        n_folds = request.folds or min(_FOLDS, most)
        size = MAX_TRAIN_SIZE if request.folds else _TRAIN_SIZE * n_folds // (n_folds - 1)
        cells = subsample(strata, size, max(int(share * size), n_folds), rng)
        kept = None if clusters is None else clusters[cells]
        return cells, assign_folds(strata[cells], kept, n_folds, rng)
    n_train, n_test = _sizes(request, n)
    if clusters is None:
        cells = subsample(strata, n_train + n_test, max(int(share * (n_train + n_test)), 4), rng)
        few, many = (0, TRAINING_ONLY) if n_test < n_train else (TRAINING_ONLY, 0)
        folds = np.full(len(cells), many)
        folds[subsample(strata[cells], min(n_train, n_test), 2, rng)] = few
        return cells, folds
    # Whole clusters go to one side, so the sizes are upper limits.
    n_tested = min(max(round(n_clusters * n_test / (n_train + n_test)), 1), n_clusters - 1)
    turn = assign_folds(strata, clusters, n_clusters, rng) + rng.integers(n_clusters)
    tested = (turn + 1) * n_tested // n_clusters > turn * n_tested // n_clusters
    train, test = (
        side[subsample(strata[side], size, max(int(share * size), 2), rng)]
        for side, size in ((np.flatnonzero(~tested), n_train), (np.flatnonzero(tested), n_test))
    )
    return np.r_[train, test], np.repeat([TRAINING_ONLY, 0], [len(train), len(test)])


def _sizes(request: MarkersRequest, n: int) -> tuple[int, int]:
    """Return the numbers of training and test cells of a holdout split."""
    rest = n - request.test_size if request.test_size else 2 * n // 3
    n_train = request.train_size or min(_TRAIN_SIZE, rest)
    n_test = request.test_size or min(_TEST_SIZE, n - n_train)
    if n_train + n_test > n or min(n_train, n_test) < 4:
        field = "train_size" if request.train_size else "test_size"
        raise InvalidInputError(
            f"{field}: {n:,} rows can be used, too few for {max(n_train, 4):,} training and "
            f"{max(n_test, 4):,} test cells. Lower the sizes, or leave them out."
        )
    return n_train, n_test
