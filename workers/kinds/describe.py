"""Counts, quantiles and survival curves of datasets, in one step."""

from collections.abc import Iterator
from functools import partial

from heterocell.engine.description import Estimate, distance
from heterocell.engine.mixtures.observations import Reader, is_empty
from heterocell.engine.mixtures.sample import partition
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import Described, DescribeRequest, DescribeResult
from heterocell.workers.contract import Finished, OneStep, Reference

_MOST_CONDITIONS = 2000


class Describe(OneStep[DescribeRequest]):
    def references(self) -> Iterator[Reference]:
        return (Reference("datasets", "dataset", dataset) for dataset in self.request.datasets)

    def declare(self) -> dict[str, list[Column]]:
        for index in range(len(self.request.datasets)):
            self._readers(index)
        return {}

    def plan(self) -> Finished:
        warnings: list[Notice] = []
        described, estimates = zip(
            *(self._describe(i, warnings) for i in range(len(self.request.datasets))), strict=True
        )
        shared = (
            [name for name in estimates[0] if name in estimates[1]] if len(estimates) == 2 else []
        )
        if len(estimates) == 2 and not shared:
            warnings.append(
                Notice(code="no_common_condition", message="No condition is in both datasets.")
            )
        distances = {name: distance(estimates[0][name], estimates[1][name]) for name in shared}
        return Finished(
            DescribeResult(
                datasets=list(described), distances=distances, seed=self.seed, warnings=warnings
            )
        )

    def _readers(self, index: int) -> tuple[RowFilter, Reader, list[str]]:
        request, columns = self.request, self.inputs.columns(self.request.datasets[index])
        observe = request.observe[index] if isinstance(request.observe, list) else request.observe
        condition = (
            [find_column(request.condition, columns, "condition").name] if request.condition else []
        )
        return RowFilter(request.where, columns), Reader(observe, columns), condition

    def _describe(
        self, index: int, warnings: list[Notice]
    ) -> tuple[Described, dict[str, Estimate]]:
        dataset, (rows, reader, condition) = self.request.datasets[index], self._readers(index)
        selection = rows.select(
            partial(self.inputs.frame, dataset), [*reader.names.values(), *condition]
        )
        missing = reader.missing(selection.frame)
        selection = selection.without_missing(
            missing | is_empty(selection.frame[condition[0]]) if condition else missing
        )
        groups = partition(selection, condition[0]) if condition else {"all": slice(None)}
        if len(groups) > _MOST_CONDITIONS:
            raise InvalidInputError(
                f"condition: it has {len(groups):,} values; the limit is {_MOST_CONDITIONS:,}."
            )
        reading = reader.read(selection, positive=False)
        parts = {name: reading.rows[places] for name, places in groups.items()}
        estimates = {name: Estimate(part) for name, part in parts.items() if part.cells.any()}
        conditions = {name: each.described(reading.rounded_to) for name, each in estimates.items()}
        warnings += selection.warnings
        return Described(dataset=dataset, rows=selection.counts, conditions=conditions), estimates


KIND = Describe
