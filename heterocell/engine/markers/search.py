"""Which sets of markers are scored: those given, all of a size, or the best ones extended."""

from itertools import combinations, count
from math import comb

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.analysis import Analysis
from heterocell.engine.markers.machines import estimated_seconds
from heterocell.engine.markers.roles import Roles
from heterocell.engine.markers.study import TUNING_CELLS
from heterocell.schemas.marker_results import Search
from heterocell.schemas.markers import MAX_SETS, MarkersRequest
from heterocell.schemas.problems import InvalidInputError

Members = tuple[int, ...]
"""A set, as the rising places of its features."""
Proposals = dict[Members, int]
"""Sets, each with a bit for every fold whose training cells alone led to it."""

# Sets times the groups of `by`.
MAX_FITS = 50_000
EVERY_FOLD = -1
# Estimated processor time, for all exhaustive sizes together and for one size of a beam.
_EXHAUSTIVE_SECONDS, _BEAM_SECONDS = 120, 20
_BEAM_WIDTH = 20
_TUNING_FITS = 40
_CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS, _CHUNKS = 0.08, 4.0, 32


def check_exhaustive(request: MarkersRequest, n_features: int) -> None:
    sizes = range(1, min(request.max_size, n_features) + 1)
    too_many = request.search == "exhaustive" and not request.sets
    if too_many and sum(comb(n_features, size) for size in sizes[:16]) > MAX_SETS:
        raise InvalidInputError(
            f"search: {n_features} features make over {MAX_SETS:,} sets of up to "
            f"{request.max_size}. Lower max_size, or set search to 'auto'."
        )


class SetSearch:
    def __init__(self, analysis: Analysis, roles: Roles) -> None:
        self._analysis = analysis
        request, features = analysis.request, analysis.table.features
        check_exhaustive(request, len(features))
        place = {feature.name: k for k, feature in enumerate(features)}
        self._given = {
            tuple(sorted(place[c.name] for c in each)): EVERY_FOLD for each in roles.sets
        }
        self._n_features, self._n_groups = len(features), len(analysis.studies)
        self.largest = min(request.max_size, len(features))
        self._exhaustive = 0 if self._given else self._exhaustive_size()
        # Scored as a yardstick, whether or not it is among the sets.
        wanted = request.features or not self._given
        self.everything = tuple(range(len(features))) if wanted else None
        self.is_beam = not self._given and self._exhaustive < self.largest
        n_sets = len(self._given) or self._count_up_to(self._exhaustive)
        if n_sets * self._n_groups > MAX_FITS:
            raise InvalidInputError(
                f"by: {n_sets:,} sets in each of {self._n_groups:,} groups are over {MAX_FITS:,} "
                "fits. Score fewer sets, or keep fewer groups with where."
            )

    def description(self) -> Search:
        if self._given:
            return Search(method="given", exhaustive_up_to=0)
        return Search(
            method="beam" if self.is_beam else "exhaustive", exhaustive_up_to=self._exhaustive
        )

    def is_listed(self, members: Members) -> bool:
        return members in self._given if self._given else len(members) <= self.largest

    def first(self) -> Proposals:
        sizes = range(1, self._exhaustive + 1)
        subsets = [each for size in sizes for each in combinations(range(self._n_features), size)]
        sets = [*([self.everything] if self.everything else []), *self._given, *subsets]
        # The slowest start first, so that no worker is left with a long one at the end.
        return dict.fromkeys(sorted(sets, key=len, reverse=True), EVERY_FOLD)

    def size_reached(self, scored: Proposals) -> int:
        largest = max((len(each) for each in scored if each != self.everything), default=0)
        return self.largest if largest + 1 >= self._n_features else largest

    def extend(self, scored: Proposals, on_training: Floats) -> Proposals:
        """Each fold extends its own best sets, judged `on_training` cells, by one feature."""
        size = self.size_reached(scored)
        if size >= self.largest:
            return {}
        sets, n_folds = list(scored), on_training.shape[1]
        affordable = _BEAM_SECONDS / (self._seconds_of_size(size + 1) * self._n_features)
        room = (MAX_FITS // self._n_groups - len(scored)) / (self.largest - size) / self._n_features
        automatic = int(np.clip(min(affordable, room / n_folds), 1, _BEAM_WIDTH))
        width = self._analysis.request.beam_width or automatic
        proposals: Proposals = {}
        for fold in range(n_folds):
            own = [k for k, s in enumerate(sets) if len(s) == size and scored[s] >> fold & 1]
            for k in sorted(own, key=(-on_training[:, fold]).__getitem__)[:width]:
                for feature in sorted(set(range(self._n_features)) - set(sets[k])):
                    larger = tuple(sorted((*sets[k], feature)))
                    proposals[larger] = proposals.get(larger, 0) | 1 << fold
        return proposals if (len(scored) + len(proposals)) * self._n_groups <= MAX_FITS else {}

    def progress(self, scored: Proposals) -> float:
        """Once these are scored. Some is left for the report."""
        left = self.largest - self.size_reached(scored) if self.is_beam else 0
        return 0.95 * (1 - left / (self.largest - self._exhaustive + 1))

    def chunks(self, proposals: Proposals) -> list[list[tuple[Members, int]]]:
        """Fits, as a set and a group, in order."""
        features = self._analysis.table.features
        fits = [(members, group) for members in proposals for group in range(self._n_groups)]
        dimensions = {s: sum(features[k].n_dimensions for k in s) for s in proposals}
        seconds = [self._seconds(dimensions[members], group) for members, group in fits]
        share = float(np.clip(sum(seconds) / _CHUNKS, _CHUNK_SECONDS, _LONGEST_CHUNK_SECONDS))
        chunks: list[list[tuple[Members, int]]] = []
        filled = np.inf
        for fit, cost in zip(fits, seconds, strict=True):
            if filled + cost / 2 > share:
                chunks.append([])
                filled = 0
            chunks[-1].append(fit)
            filled += cost
        return chunks

    def _seconds(self, n_dimensions: int, group: int) -> float:
        study, classes = self._analysis.studies[group], self._analysis.table.target.classes
        functions = len(classes) if len(classes) > 2 else 1
        seconds = estimated_seconds(study.pool.stop, n_dimensions)
        if self._analysis.request.tune not in (False, "auto"):
            seconds += _TUNING_FITS * estimated_seconds(
                min(study.pool.stop, TUNING_CELLS), 2 * n_dimensions
            )
        return len(study.curriculum) * functions * seconds

    def _seconds_of_size(self, size: int) -> float:
        return sum(self._seconds(size, group) for group in range(self._n_groups))

    def _count_up_to(self, size: int) -> int:
        return sum(comb(self._n_features, k) for k in range(1, size + 1))

    def _exhaustive_size(self) -> int:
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
