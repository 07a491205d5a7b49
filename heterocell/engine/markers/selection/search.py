"""Which sets of markers are scored: those given, all of a size, or the best ones extended."""

from itertools import combinations, count
from math import comb

import numpy as np

from heterocell.engine.markers.data.roles import Roles
from heterocell.engine.markers.scores.metrics import FitArrays
from heterocell.engine.markers.selection.analysis import Analysis
from heterocell.engine.markers.selection.study import TUNING_CELLS
from heterocell.engine.markers.selection.tuning import default_hyperparameters
from heterocell.engine.markers.svm.trainer import estimated_seconds
from heterocell.schemas.marker_results import Search
from heterocell.schemas.markers import MAX_SETS, MarkersRequest
from heterocell.schemas.problems import InvalidInputError

FeatureSet = tuple[int, ...]
"""A set, as the sorted indices of its features."""
Candidates = dict[FeatureSet, int]
"""Sets, each with a bit for every fold whose training cells alone led to it."""

# Sets times the groups of `by`.
MAX_FITS = 50_000
EVERY_FOLD = -1
# Estimated processor time, for all exhaustive sizes together and for one size of a beam.
_EXHAUSTIVE_SECONDS, _BEAM_SECONDS = 120, 20
_BEAM_WIDTH = 20
_CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS = 0.08, 4.0
_CHUNKS = 32


def check_exhaustive(request: MarkersRequest, n_features: int) -> None:
    """Refuse an exhaustive search over too many sets."""
    sizes = range(1, min(request.max_size, n_features) + 1)
    too_many = request.search == "exhaustive" and not request.sets
    if too_many and sum(comb(n_features, size) for size in sizes[:16]) > MAX_SETS:
        raise InvalidInputError(
            f"search: {n_features} features make over {MAX_SETS:,} sets of up to "
            f"{request.max_size}. Lower max_size, or set search to 'auto'."
        )


class SetSearch:
    """Proposes the sets to score, round by round: given ones, all of a size, or a beam's."""

    def __init__(self, analysis: Analysis, roles: Roles) -> None:
        self._analysis = analysis
        request = analysis.request
        features = analysis.table.features
        check_exhaustive(request, len(features))
        place = {feature.name: k for k, feature in enumerate(features)}
        given = (tuple(sorted(place[column.name] for column in each)) for each in roles.sets)
        self._given = dict.fromkeys(given, EVERY_FOLD)
        self._n_features, self._n_groups = len(features), len(analysis.studies)
        self.largest = min(request.max_size, len(features))
        self._exhaustive = 0 if self._given else self._exhaustive_size()
        # Scored as a reference, whether or not it is among the sets.
        wanted = request.features or not self._given
        self.all_features = tuple(range(len(features))) if wanted else None
        self.is_beam = not self._given and self._exhaustive < self.largest
        n_sets = len(self._given) or self._count_up_to(self._exhaustive)
        if n_sets * self._n_groups > MAX_FITS:
            raise InvalidInputError(
                f"by: {n_sets:,} sets in each of {self._n_groups:,} groups are over {MAX_FITS:,} "
                "fits. Score fewer sets, or keep fewer groups with where."
            )

    def description(self) -> Search:
        """Return the result's account of the search."""
        method = "given" if self._given else "beam" if self.is_beam else "exhaustive"
        return Search(method=method, exhaustive_up_to=self._exhaustive)

    def is_listed(self, members: FeatureSet) -> bool:
        """Tell whether a set belongs in the result's `scores`, and is not just the reference."""
        return members in self._given if self._given else len(members) <= self.largest

    def first(self) -> Candidates:
        """Return the sets of the first round, which need no earlier scores."""
        sizes = range(1, self._exhaustive + 1)
        subsets = [each for size in sizes for each in combinations(range(self._n_features), size)]
        sets = [*([self.all_features] if self.all_features else []), *self._given, *subsets]
        # The slowest start first, so that no worker is left with a long one at the end.
        return dict.fromkeys(sorted(sets, key=len, reverse=True), EVERY_FOLD)

    def size_reached(self, scored: Candidates) -> int:
        """Return the size up to which the search has scored sets."""
        largest = max((len(each) for each in scored if each != self.all_features), default=0)
        return self.largest if largest + 1 >= self._n_features else largest

    def extend(self, scored: Candidates, fits: FitArrays) -> Candidates:
        """Return the beam's next sets: each fold's best by training score, plus one feature."""
        size = self.size_reached(scored)
        if not self.is_beam or size >= self.largest:
            return {}
        on_training = self._analysis.by_group(fits["folds"]).mean(axis=1)[..., 0]
        sets = list(scored)
        n_folds = on_training.shape[1]
        affordable = _BEAM_SECONDS / (self._seconds_of_size(size + 1) * self._n_features)
        room = (MAX_FITS // self._n_groups - len(scored)) / (self.largest - size) / self._n_features
        automatic = int(np.clip(min(affordable, room / n_folds), 1, _BEAM_WIDTH))
        width = self._analysis.request.beam_width or automatic
        candidates: Candidates = {}
        for fold in range(n_folds):
            own = [k for k, s in enumerate(sets) if len(s) == size and scored[s] >> fold & 1]
            for k in sorted(own, key=(-on_training[:, fold]).__getitem__)[:width]:
                for feature in sorted(set(range(self._n_features)) - set(sets[k])):
                    larger = tuple(sorted((*sets[k], feature)))
                    candidates[larger] = candidates.get(larger, 0) | 1 << fold
        return candidates if (len(scored) + len(candidates)) * self._n_groups <= MAX_FITS else {}

    def progress(self, scored: Candidates) -> float:
        """Return the job's progress once these sets are scored. Some is left for the report."""
        left = self.largest - self.size_reached(scored) if self.is_beam else 0
        return 0.95 * (1 - left / (self.largest - self._exhaustive + 1))

    def chunks(self, candidates: Candidates) -> list[list[tuple[FeatureSet, int]]]:
        """Return the fits, each a set and a group, in order and in chunks of about equal time."""
        features = self._analysis.table.features
        fits = [(members, group) for members in candidates for group in range(self._n_groups)]
        dimensions = {s: sum(features[k].n_dimensions for k in s) for s in candidates}
        seconds = [self._seconds(dimensions[members], group) for members, group in fits]
        share = float(np.clip(sum(seconds) / _CHUNKS, _CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS))
        chunks: list[list[tuple[FeatureSet, int]]] = []
        filled = np.inf
        for fit, cost in zip(fits, seconds, strict=True):
            if filled + cost / 2 > share:
                chunks.append([])
                filled = 0
            chunks[-1].append(fit)
            filled += cost
        return chunks

    def _seconds(self, n_dimensions: int, group: int) -> float:
        study = self._analysis.studies[group]
        classes = self._analysis.table.target.classes
        functions = len(classes) if len(classes) > 2 else 1
        default = default_hyperparameters(study.train_size, n_dimensions, bool(classes)).gamma
        narrowing = (self._analysis.request.svm.gamma or default) / default
        seconds = estimated_seconds(study.pool.stop, n_dimensions, narrowing)
        if self._analysis.request.tune not in (False, "auto"):
            seconds += 3e-3 + 1.5e-8 * min(study.pool.stop, TUNING_CELLS) ** 2
        return len(study.fitted_sets) * functions * seconds

    def _seconds_of_size(self, size: int) -> float:
        return sum(self._seconds(size, group) for group in range(self._n_groups))

    def _count_up_to(self, size: int) -> int:
        return sum(comb(self._n_features, k) for k in range(1, size + 1))

    def _exhaustive_size(self) -> int:
        """Return the largest size of which all sets are scored."""
        search = self._analysis.request.search
        if search != "auto":
            return self.largest if search == "exhaustive" else 1
        seconds = self._n_features * self._seconds_of_size(1)
        for size in count(2):
            seconds += comb(self._n_features, size) * self._seconds_of_size(size)
            # A beam would score most of so few sets anyway.
            few = self._count_up_to(size) <= 10 * self._n_features
            many = self._count_up_to(size) > min(MAX_SETS, MAX_FITS / self._n_groups)
            if size > self.largest or many or (seconds > _EXHAUSTIVE_SECONDS and not few):
                break
        return size - 1
