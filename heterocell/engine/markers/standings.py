"""The scored sets in order, each averaged over the groups of `by`."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.markers.analysis import Analysis, Record
from heterocell.engine.markers.certainty import BlockDesign, contest
from heterocell.engine.markers.search import EVERY_FOLD, Members, Proposals, SetSearch
from heterocell.engine.statistics import Z_95

_PER_MACHINE = ("centres", "weights", "bias", "shape")


def by_group(analysis: Analysis, array: np.ndarray) -> np.ndarray:
    """From a row for each fit to a row for each set and a column for each group."""
    return array.reshape(-1, len(analysis.studies), *array.shape[1:])


def averaged(analysis: Analysis, fits: Record) -> Record:
    means = {
        k: by_group(analysis, v).mean(axis=1) for k, v in fits.items() if k not in _PER_MACHINE
    }
    means["variance"] /= len(analysis.studies)
    return means


class Standings:
    """Its arrays follow `sets`: the listed ones, best first, and then any yardstick."""

    def __init__(
        self, analysis: Analysis, search: SetSearch, scored: Proposals, fits: Record
    ) -> None:
        self._analysis, self._search, self._scored = analysis, search, scored
        studies, record, sets = analysis.studies, averaged(analysis, fits), list(scored)
        keys = [
            (not search.is_listed(members), -round(score, 12), len(members), members)
            for members, score in zip(sets, record["score"][:, 0].tolist(), strict=True)
        ]
        order = sorted(range(len(sets)), key=keys.__getitem__)
        self.sets: list[Members] = [sets[k] for k in order]
        self.n_listed = sum(map(search.is_listed, sets))
        self.record = {name: array[order] for name, array in record.items()}
        self.observed: Floats = self.record["score"][:, 0].copy()
        self.record["observed"] = self.observed
        self.group_scores: Floats = by_group(analysis, fits["score"][:, 0])[order]
        settings = by_group(analysis, fits["setting"])[order]
        self.settings: Floats = np.median(settings, axis=1)
        # The winner's, in each group.
        self.best_settings: Floats = settings[0]
        self.class_sizes: Floats = np.sum([np.bincount(s.tested.strata) for s in studies], axis=0)
        n_blocks = len(np.unique(np.concatenate([study.blocks for study in studies])))
        self.sampling = BlockDesign(n_blocks, analysis.table.clusters is not None)
        self.errors = self.sampling.errors(self.record["variance"], self.record["blocks"])
        self._blocks: Floats = self.record["blocks"][:, 0]
        listed, rng = slice(self.n_listed), np.random.default_rng(analysis.seed)
        outcome = contest(self.observed[listed], self._blocks[listed], self.sampling, rng)
        self.gaps, self.margins = self._against(0)
        self.margins[listed] = outcome.margins
        self.tied = self.gaps <= self.margins
        fair_score = min(outcome.fair_score, self._nested_score())
        self.record["score"][listed, 0] = np.minimum(self.observed[listed], fair_score)

    def _against(self, reference: int) -> tuple[Floats, Floats]:
        errors = self.sampling.paired_errors(self._blocks, self._blocks[reference])
        return self.observed[reference] - self.observed, Z_95 * errors.astype(float)

    def _nested_score(self) -> float:
        """Under cross-validation a beam has seen every cell, but each fold's own beam has not."""
        folds, size = self._analysis.n_folds, len(self.sets[0])
        rivals = [k for k, each in enumerate(self.sets[: self.n_listed]) if len(each) == size]
        if folds == 1 or self._scored[self.sets[0]] == EVERY_FOLD:
            return np.inf
        scores, loss = self.record["folds"], 0.0
        for fold in range(folds):
            own = [k for k in rivals if self._scored[self.sets[k]] >> fold & 1]
            loss += scores[0, fold, 1] - scores[own[scores[own, fold, 0].argmax()], fold, 1]
        return float(self.observed[0] - loss / folds)

    def smallest(self, beats_chance: Bools) -> tuple[int, float, float] | None:
        """Its place, gap and margin. The best set stands in for all features where it beats them.

        Otherwise, where noise drowns a machine on all features, any marker would be as good.
        Only a set that `beats_chance` (sets,) is recommended.
        """
        if self._search.everything is None:
            return None
        everything = self.sets.index(self._search.everything)
        if not beats_chance[0] and not beats_chance[everything]:
            return None
        gaps, margins = self._against(max(0, everything, key=self.observed.__getitem__))
        enough = beats_chance & (gaps <= np.maximum(margins, self._analysis.request.tolerance))
        if not beats_chance[0]:
            # The other listed sets did worse than one that cannot be told from chance.
            enough = np.arange(len(gaps)) == everything
        if not enough.any():
            return None
        place = min(np.flatnonzero(enough).tolist(), key=lambda k: len(self.sets[k]))
        return place, float(gaps[place]), float(margins[place])
