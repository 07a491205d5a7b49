"""Scores sets of markers, some in each chunk. A beam search takes a round for each size."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from heterocell.engine.markers.data.roles import Roles
from heterocell.engine.markers.data.table import FeatureTable
from heterocell.engine.markers.data.units import may_mark_units
from heterocell.engine.markers.results.predictors import Predictors, predictor_arrays
from heterocell.engine.markers.results.report import report
from heterocell.engine.markers.scores.metrics import FitArrays
from heterocell.engine.markers.scores.outcomes import Classes
from heterocell.engine.markers.selection.analysis import Analysis, concatenated
from heterocell.engine.markers.selection.search import (
    Candidates,
    FeatureSet,
    SetSearch,
    check_exhaustive,
)
from heterocell.engine.markers.svm.trainer import Hyperparameters, Trainer
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.resources import Column
from heterocell.store.chunks import LostClaimError
from heterocell.workers.contract import CHECKED_VALUES, Finished, Kind, Output, Reference, Round

_FIRST_ROWS = 5000
_MOST_UNIT_COLUMNS = 40


class MarkersJob(Kind[MarkersRequest]):
    """A task is a list of fits, each a set and a group; the state lists the sets so far."""

    def references(self) -> Iterator[Reference]:
        yield Reference("dataset", "dataset", self.request.dataset)

    def declare(self) -> dict[str, list[Column]]:
        _ = self._filter
        n_values = len(self._roles.needed()) * (self.inputs.n_rows(self.request.dataset) or 0)
        if self._roles.named:
            check_exhaustive(self.request, len(self._roles.features))
        if 0 < n_values <= CHECKED_VALUES:
            _ = self._search
        return {}

    def plan(self) -> Round:
        return self._round({}, self._search.first(), {})

    def run(self, task: list[tuple[FeatureSet, int]], current: Round) -> Output:
        fits = [self._analysis.score(members, k, self._search.is_beam) for members, k in task]
        return Output(arrays=concatenated(fits))

    def merge(self, current: Round, outputs: Iterable[Output]) -> Round | Finished:
        scored = {tuple(members): folds for members, folds in current.state}
        fits = concatenated(
            [*filter(None, [current.shared]), *(output.arrays for output in outputs)]
        )
        if candidates := self._search.extend(scored, fits):
            return self._round(scored, candidates, fits)
        kept = predictor_arrays(self._analysis, list(scored), fits)
        result = report(self._analysis, self._search, scored, fits, Predictors(kept))
        return Finished(result, kept=kept)

    @classmethod
    def warm_up(cls) -> None:
        # Few cells take the dual solver and many take Newton's; many dimensions take other loops.
        for n_dimensions, n_cells in ((1, 16), (32, 2000)):
            outcome = Classes(np.arange(n_cells) % 2, 2)
            x = np.tile(np.linspace(0, 0.1, n_cells), (n_dimensions, 1))
            trainer = Trainer(x, Hyperparameters(1.0, 1.0))
            model = trainer.fit(outcome.losses(np.ones(n_cells, dtype=bool)), 1.0)
            outcome.estimate(model(x))

    def _round(self, scored: Candidates, candidates: Candidates, fits: FitArrays) -> Round:
        after = scored | candidates
        chunks, progress = self._search.chunks(candidates), self._search.progress(after)
        return Round(chunks, list(after.items()), fits, progress)

    def _check_cancelled(self) -> None:
        if self.cancelled[0]:
            raise LostClaimError

    def _unit_columns(self) -> list[str]:
        """Return the columns that are no features, but may show which rows are one cell."""
        needed = set(self._roles.needed())
        names = [each.name for each in self._roles.unit_candidates() if each.name not in needed]
        if not names:
            return []
        first_rows = self.inputs.frame(self.request.dataset, names, stop=_FIRST_ROWS)
        return [name for name in names if may_mark_units(first_rows[name])][:_MOST_UNIT_COLUMNS]

    @cached_property
    def _roles(self) -> Roles:
        return Roles(self.request, self.inputs.columns(self.request.dataset))

    @cached_property
    def _filter(self) -> RowFilter:
        return RowFilter(self.request.where, self.inputs.columns(self.request.dataset))

    @cached_property
    def _analysis(self) -> Analysis:
        selection = self._filter.select(
            lambda names: self.inputs.frame(self.request.dataset, names),
            [*self._roles.needed(), *self._unit_columns()],
        )
        table = FeatureTable(self.request, self._roles, selection)
        return Analysis(self.request, table, self.seed, self._check_cancelled)

    @cached_property
    def _search(self) -> SetSearch:
        return SetSearch(self._analysis, self._roles)


KIND = MarkersJob
