"""Counts, quantiles and survival curves of datasets, in one step."""

from collections.abc import Iterable, Iterator
from functools import partial

from heterocell.engine.censoring.description import SurvivalEstimate, distance
from heterocell.engine.censoring.observations import Reader
from heterocell.engine.tables.columns import find_column, paired_labels
from heterocell.engine.tables.groups import is_empty, partition
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Notice
from heterocell.schemas.problems import InvalidInputError, quoted
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import Described, DescribeRequest, DescribeResult
from heterocell.workers.contract import Finished, OneStep, Reference

_MOST_CONDITIONS = 2000


class DescribeJob(OneStep[DescribeRequest]):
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
        distances = {}
        if len(estimates) == 2:
            first, second = estimates
            pairs = paired_labels(list(first), list(second))
            distances = {a: distance(first[a], second[b]) for a, b in pairs.items()}
            warnings += _unpaired_warnings(pairs, first, second)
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
    ) -> tuple[Described, dict[str, SurvivalEstimate]]:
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
        estimates = {
            name: SurvivalEstimate(part) for name, part in parts.items() if part.cells.any()
        }
        conditions = {name: each.described(reading.rounded_to) for name, each in estimates.items()}
        warnings += selection.warnings
        warnings += _estimate_warnings(dataset, estimates)
        return Described(dataset=dataset, rows=selection.counts, conditions=conditions), estimates


def _estimate_warnings(dataset: str, estimates: dict[str, SurvivalEstimate]) -> list[Notice]:
    warnings = []
    if names := [name for name, each in estimates.items() if not each.converged]:
        message = (
            f"Turnbull's estimate has not converged for {quoted(names)} of {dataset}, so its "
            "curve and quantiles are uncertain."
        )
        warnings.append(Notice(code="estimate_not_converged", message=message))
    if names := [name for name, each in estimates.items() if each.omits_cells]:
        message = (
            f"The curve for {quoted(names)} of {dataset} rests on the few cells that truncation "
            "lets be seen at one end, and misses others. Leave those few out, or fit a mixture."
        )
        warnings.append(Notice(code="too_few_at_risk", message=message))
    return warnings


def _unpaired_warnings(
    pairs: dict[str, str], first: Iterable[str], second: Iterable[str]
) -> list[Notice]:
    if not pairs:
        return [Notice(code="no_common_condition", message="No condition is in both datasets.")]
    warnings = []
    for which, names, paired in (("first", first, pairs), ("second", second, set(pairs.values()))):
        if alone := [name for name in names if name not in paired]:
            message = f"Only the {which} dataset has {quoted(alone)}, so there is no distance."
            warnings.append(Notice(code="condition_in_one_dataset", message=message))
    return warnings


KIND = DescribeJob
