"""The scored sets in order, each averaged over the groups of `by`."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.markers.scores.intervals import BlockDesign, compare_with_best
from heterocell.engine.markers.scores.metrics import FitArrays
from heterocell.engine.markers.selection.analysis import Analysis
from heterocell.engine.markers.selection.search import EVERY_FOLD, Candidates, FeatureSet, SetSearch
from heterocell.engine.statistics import Z_95

_PER_MODEL = ("centres", "weights", "bias", "shape")


def averaged(analysis: Analysis, fits: FitArrays) -> FitArrays:
    """Return each set's mean over the groups of `by`, with the variance of that mean."""
    means = {k: analysis.by_group(v).mean(axis=1) for k, v in fits.items() if k not in _PER_MODEL}
    means["variance"] /= len(analysis.studies)
    return means


class Ranking:
    """The sets' scores, standard errors and gaps to the best.

    Its arrays follow `sets`: the `n_listed` ones, best first, and then any reference set of all
    features. `record` holds scores that are corrected for selection bias, and `observed` the raw
    ones.
    """

    def __init__(
        self, analysis: Analysis, search: SetSearch, scored: Candidates, fits: FitArrays
    ) -> None:
        self._analysis = analysis
        self._search = search
        self._scored = scored
        studies = analysis.studies
        record = averaged(analysis, fits)
        sets = list(scored)
        keys = [
            (not search.is_listed(members), -round(score, 12), len(members), members)
            for members, score in zip(sets, record["score"][:, 0].tolist(), strict=True)
        ]
        order = sorted(range(len(sets)), key=keys.__getitem__)
        self.sets: list[FeatureSet] = [sets[k] for k in order]
        self.n_listed = sum(map(search.is_listed, sets))
        self.record = {name: array[order] for name, array in record.items()}
        self.observed: Floats = self.record["score"][:, 0].copy()
        self.record["observed"] = self.observed
        self.group_scores: Floats = analysis.by_group(fits["score"][:, 0])[order]
        all_params = analysis.by_group(fits["setting"])[order]
        self.all_params: Floats = np.median(all_params, axis=1)
        # The winner's, in each group.
        self.best_params: Floats = all_params[0]
        self.class_sizes: Floats = np.sum([np.bincount(s.tested.strata) for s in studies], axis=0)
        n_blocks = len(np.unique(np.concatenate([study.blocks for study in studies])))
        self.design = BlockDesign(n_blocks, analysis.table.clusters is not None)
        self.errors = self.design.errors(self.record["variance"], self.record["blocks"])
        self._blocks: Floats = self.record["blocks"][:, 0]
        listed = slice(self.n_listed)
        rng = np.random.default_rng(analysis.seed)
        best = compare_with_best(self.observed[listed], self._blocks[listed], self.design, rng)
        self.gaps, self.margins = self._gaps_to(0)
        self.margins[listed] = best.margins
        self.tied = self.gaps <= self.margins
        debiased_score = min(best.debiased_score, self._nested_score())
        self.record["score"][listed, 0] = np.minimum(self.observed[listed], debiased_score)

    def _gaps_to(self, reference: int) -> tuple[Floats, Floats]:
        """Return each set's gap to one set, and the half-width of its pointwise 95% interval."""
        errors = self.design.paired_errors(self._blocks, self._blocks[reference])
        return self.observed[reference] - self.observed, Z_95 * errors.astype(float)

    def _nested_score(self) -> float:
        """Return the winner's score by nested cross-validation of the beam, or else infinity.

        The beams together have used every cell, but no fold's own beam has used its test cells
        (Varma and Simon 2006, BMC Bioinformatics 7:91).
        """
        folds = self._analysis.n_folds
        size = len(self.sets[0])
        contenders = [k for k, each in enumerate(self.sets[: self.n_listed]) if len(each) == size]
        if folds == 1 or self._scored[self.sets[0]] == EVERY_FOLD:
            return np.inf
        scores = self.record["folds"]
        loss = 0.0
        for fold in range(folds):
            own = [k for k in contenders if self._scored[self.sets[k]] >> fold & 1]
            loss += scores[0, fold, 1] - scores[own[scores[own, fold, 0].argmax()], fold, 1]
        return float(self.observed[0] - loss / folds)

    def smallest(self, beats_chance: Bools) -> tuple[int, float, float] | None:
        """Return the index, gap and margin of the smallest set that is as good as all features.

        The best set is the reference where it beats all features. Otherwise, where noise drowns a
        model on all features, any marker would be as good. Only a set that `beats_chance` (sets,)
        is recommended.
        """
        if self._search.all_features is None:
            return None
        all_features = self.sets.index(self._search.all_features)
        if not beats_chance[0] and not beats_chance[all_features]:
            return None
        gaps, margins = self._gaps_to(max(0, all_features, key=self.observed.__getitem__))
        enough = beats_chance & (gaps <= np.maximum(margins, self._analysis.request.tolerance))
        if not beats_chance[0]:
            # The other listed sets did worse than one that cannot be told from chance.
            enough = np.arange(len(gaps)) == all_features
        if not enough.any():
            return None
        place = min(np.flatnonzero(enough).tolist(), key=lambda k: len(self.sets[k]))
        return place, float(gaps[place]), float(margins[place])
