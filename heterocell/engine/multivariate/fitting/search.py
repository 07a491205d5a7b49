"""Finds the best mixture of one set of cells: from clustered starts, and by split and merge moves.

A start rarely has the right number of components in each region. Splitting one that covers two
groups, and merging two that share one, mends that (Ueda, Nakano, Ghahramani and Hinton 2000, Neural
Computation 12:2109). Many cells are searched on a sample, which keeps the rare ones.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.multivariate.fitting.clusterings import divided, halves_of, k_means
from heterocell.engine.multivariate.fitting.em import EmFit, Estimator
from heterocell.engine.multivariate.likelihood.cells import CellValues, Components, RowTerms

# The sample has at least this many rows, or so many for each component and column.
_FEWEST_ROWS, _ROWS_PER_FIELD = 4000, 40
# Rare cells are looked for among this many times as many.
_POOL = 25
# Where the sample is too small to show every component, one so many times larger is searched.
_ENLARGED = 6
# Up to this many rows, more starts are run, and each is taken further.
_SMALL = 1000
_STARTS, _STARTS_IF_SMALL = 4, 24
_MOST_BATCHED_ROWS = 1_000_000
# EM stops after so many steps, or at this gain for each cell.
_STEPS, _GAIN = 40, 1e-4
# All starts take so many steps, and so many of the best go on.
_TRIAL_STEPS, _LEADING, _LEADING_IF_SMALL = 12, 2, 8
_SPLIT_STEPS = 10
# So many of the most promising splits, and of the merges, are tried on all rows of the sample.
_TRIED_MOVES = 3
# A row takes part in the split of a component that has this share in it.
_MEMBER = 0.05
# A move counts if it gains this much: on all cells, and on a sample in units of its rows.
_CLEAR, _CLEAR_IN_SAMPLE = 0.05, 8.0


class SplitMergeSearch:
    """Searches mixtures of any size on some cells, whose groups it ignores."""

    def __init__(
        self,
        cells: CellValues,
        estimator: Estimator,
        random: np.random.Generator,
        cancelled: Ints,
        starts: int | None,
    ) -> None:
        self.cells = replace(cells, group=np.zeros(len(cells), dtype=np.int64))
        self._estimator, self._random, self._cancelled = estimator, random, cancelled
        self._rows = int(np.count_nonzero(cells.count))
        self._small = self._rows <= _SMALL
        self.starts = starts or (_STARTS_IF_SMALL if self._small else _STARTS)
        self._found: dict[int, list[EmFit]] = {}
        self._sample = self.cells
        self._points = np.zeros((0, 0))
        # The last mixture that was split, and its splits.
        self._split: tuple[Components | None, list[Components]] = None, []

    def best(
        self, size: int, given: Sequence[Components] = (), worthwhile: float = -np.inf
    ) -> list[EmFit]:
        """Return where the starts and the moves ended, best first. `given` are further starts.

        No moves are tried if the starts, on all cells, end below the log-likelihood `worthwhile`.
        """
        if size in self._found:
            return self._found[size]
        wanted = max(_FEWEST_ROWS, _ROWS_PER_FIELD * size * len(self.cells.values.kind))
        self._use(self.cells.thinned(wanted, self._random))
        starts = [
            *given,
            *(self._clustered(size, k) for k in range(self.starts + 1 if size > 1 else 1)),
        ]
        if size - 1 in self._found:
            starts += self._splits(self._found[size - 1][0].components)
        found = self._fitted(starts, _TRIAL_STEPS)
        leading = _LEADING_IF_SMALL if self._small else _LEADING
        found = self._fitted([each.components for each in found[:leading]]) + found[leading:]
        found.sort(key=lambda each: each.rank)
        hopeless = len(self._sample) == self._rows and found[0].value < worthwhile
        if size > 1 and (found[0].collapsed or not hopeless):
            found = self._improved(found)
            for rows in (wanted, _ENLARGED * wanted):
                if len(self._sample) == self._rows or (
                    rows > wanted and not self._has_spare(found[0])
                ):
                    break
                self._use(self._with_rare_cells(found[0].components, rows))
                found = self._improved(self._fitted([found[0].components]))
        self._found[size] = found
        return found

    def on_all_cells(self, components: Components) -> EmFit:
        """Return a mixture taken to its optimum on all cells."""
        terms = RowTerms(self.cells, np.zeros(1, dtype=np.int64))
        return self._estimator.fitted(
            terms, Components.stacked([components]), _STEPS, 0.1 / self._rows
        )[0]

    def _use(self, sample: CellValues) -> None:
        """Search on these rows from now on. Starts put a missing value at its column's median."""
        self._sample, values = sample, sample.values.value
        known = ~np.isnan(values)
        medians = [np.median(v[k]) if k.any() else 0.0 for v, k in zip(values, known, strict=True)]
        self._points = np.where(known.T, values.T, medians)

    def _fitted(self, starts: Sequence[Components], most_steps: int = 3 * _STEPS) -> list[EmFit]:
        sample, found = self._sample, []
        steps, gain = (3 * _STEPS, _GAIN / 20) if self._small else (_STEPS, _GAIN)
        steps = min(steps, most_steps)
        lot = max(_MOST_BATCHED_ROWS // len(sample), 1)
        for first in range(0, len(starts), lot):
            own = list(starts[first : first + lot])
            stratum, rows = np.indices((len(own), len(sample))).reshape(2, -1)
            terms = RowTerms(sample, np.arange(len(own)), (rows, sample.count[rows], stratum))
            steps *= not self._cancelled[0]
            found += self._estimator.fitted(terms, Components.stacked(own), steps, gain)
        return sorted(found, key=lambda each: each.rank)

    def _improved(self, found: list[EmFit]) -> list[EmFit]:
        """Return the optima, led by those that a split and then a merge reach, while that helps."""
        sampled = len(self._sample) < self._rows
        clear = _CLEAR_IN_SAMPLE * self._sample.count.mean() if sampled else _CLEAR
        for _ in range(2 * len(found[0].components.weights)):
            best = found[0]
            if self._cancelled[0] or not (splits := self._splits(best.components)):
                break
            larger = self._fitted(splits)[0]
            moved = self._fitted(self._merges(larger.components))[0]
            if moved._replace(value=moved.value - clear).rank >= best.rank:
                break
            found = [moved, *found]
        return found

    def _has_spare(self, best: EmFit) -> bool:
        """Return whether some component gains no more than the sample's noise would give it."""
        merged = self._fitted(self._merges(best.components)[:1], _TRIAL_STEPS)[0]
        columns = len(self.cells.values.kind)
        return bool(best.value - merged.value < columns * (columns + 3) * self._sample.count.mean())

    def _clustered(self, size: int, start: int) -> Components:
        """Return a start from clusters of the sample: by division at first, then by k-means."""
        count, least = self._sample.count, self._estimator.collapse.least
        if start == 0:
            labels = divided(self._points, count, size, least)
        else:
            labels = k_means(self._points, count, size, least, start, self._random)
        return self._estimator.of_labels(self._points, count, labels, size)

    def _memberships(self, cells: CellValues, components: Components) -> tuple[Floats, Floats]:
        laws = Components.stacked([components]).laws()
        return RowTerms(cells, np.zeros(1, dtype=np.int64)).memberships(laws, rough=True)

    def _with_rare_cells(self, components: Components, size: int) -> CellValues:
        """Return a sample that has more of the small components, and of the cells far from all."""
        pool = self.cells.thinned(_POOL * size, self._random)
        if len(pool) <= 1.5 * size:
            return pool
        shares, distances = self._memberships(pool, components)
        rarity = 1 / (shares @ pool.count).clip(pool.count.mean()) @ shares * pool.count
        furthest = np.zeros(len(pool))
        furthest[np.argpartition(-np.nan_to_num(distances), size // 10)[: size // 10]] = 1 / size
        priority = 0.4 * pool.count / pool.count.sum() + 0.5 * rarity / rarity.sum() + furthest
        return pool.sampled(priority, size, self._random)

    def _splits(self, mixture: Components) -> list[Components]:
        """Return the mixtures with one more component whose splits gain most."""
        # The moves of one size end with the splits that the next size starts from.
        if self._split[0] is not mixture:
            self._split = mixture, self._best_splits(mixture)
        return self._split[1]

    def _best_splits(self, mixture: Components) -> list[Components]:
        shares = self._memberships(self._sample, mixture)[0]
        # Each half has a covariance of its own here, which shows groups better than a shared one.
        estimator = self._estimator._replace(
            covariance=self._estimator.covariance.replace("shared", "full")
        )
        owners: list[int] = []
        starts, chosen = [], []
        for k, share in enumerate(shares):
            rows = np.flatnonzero(share > _MEMBER)
            points, count = self._points[rows], (self._sample.count * share)[rows]
            if len(rows) < 4:
                continue
            whole = mixture.at([k, k])._replace(weights=np.full(2, 0.5))
            for labels in (None, *halves_of(points, count, mixture.covariances[k])):
                starts.append(
                    whole if labels is None else estimator.of_labels(points, count, 1 * labels, 2)
                )
                chosen.append((rows, count, np.full(len(rows), len(owners))))
                owners.append(k)
        if not starts:
            return []
        rows, count, stratum = map(np.concatenate, zip(*chosen, strict=True))
        terms = RowTerms(self._sample, np.arange(len(starts)), (rows, count, stratum))
        found = estimator.fitted(terms, Components.stacked(starts), _SPLIT_STEPS, 10 * _GAIN)
        best = {}
        for k in set(owners):
            unsplit, *halved = (
                each for each, owner in zip(found, owners, strict=True) if owner == k
            )
            winner = min(halved, key=lambda each: each.rank)
            best[k] = winner._replace(value=winner.value - max(unsplit.value, -1e300))
        splits = []
        for k in sorted(best, key=lambda k: best[k].rank)[:_TRIED_MOVES]:
            halves = best[k].components
            halves = halves._replace(weights=halves.weights * mixture.weights[k])
            splits.append(self._with([k], halves, mixture))
        return splits

    def _merges(self, mixture: Components) -> list[Components]:
        """Return the mixtures with one component less whose merges lose least."""
        pairs = np.column_stack(np.triu_indices(len(mixture.weights), 1))
        weights, means, covariances, df = mixture.at(pairs)
        shares = weights / weights.sum(axis=1, keepdims=True)
        centres = (shares[..., None] * means).sum(axis=1)
        away = means - centres[:, None]
        merged = (
            shares[..., None, None] * (covariances + away[..., None] * away[..., None, :])
        ).sum(axis=1)
        volumes = np.linalg.slogdet(merged)[1][:, None] - np.linalg.slogdet(covariances)[1]
        # A merge widens the pair, but no longer has to say which of the two a cell belongs to.
        members = self._memberships(self._sample, mixture)[0]
        count = self._sample.count / self._sample.count.sum()
        entropies = special.entr(members) @ count
        doubt = entropies[pairs].sum(axis=1) - special.entr(members[pairs].sum(axis=1)) @ count
        losses = (weights * (volumes / 2 + np.log(shares))).sum(axis=1) + doubt
        losses[self._estimator.collapse.is_flat(covariances).any(axis=1)] -= np.ptp(losses)
        joined = Components(weights.sum(axis=1), centres, merged, df[:, 0])
        return [
            self._with(pairs[p], joined.at([p]), mixture) for p in np.argsort(losses)[:_TRIED_MOVES]
        ]

    def _with(
        self, removed: Sequence[int] | Ints, added: Components, mixture: Components
    ) -> Components:
        found = Components.joined(
            [mixture.at(np.delete(np.arange(len(mixture.weights)), removed)), added]
        )
        return found._replace(
            covariances=self._estimator.constrained(found.weights, found.covariances)
        )
