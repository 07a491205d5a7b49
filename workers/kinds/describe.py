"""Counts, quantiles and survival curves of datasets, in one step."""

from collections.abc import Iterator
from functools import partial

from heterocell.engine.censoring.description import DatasetSummary, paired_distances
from heterocell.engine.censoring.reader import ObservationReader
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.base import Notice
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import DescribeRequest, DescribeResult
from heterocell.workers.contract import Finished, OneStep, Reference


class DescribeJob(OneStep[DescribeRequest]):
    """Describes each dataset, and with two gives their distance in each condition."""

    def references(self) -> Iterator[Reference]:
        return (Reference("datasets", "dataset", dataset) for dataset in self.request.datasets)

    def declare(self) -> dict[str, list[Column]]:
        for index in range(len(self.request.datasets)):
            self._readers(index)
        return {}

    def plan(self) -> Finished:
        warnings: list[Notice] = []
        described, estimates = [], []
        for index, dataset in enumerate(self.request.datasets):
            rows, reader, condition = self._readers(index)
            needed = [*reader.names.values(), *filter(None, [condition])]
            selection = rows.select(partial(self.inputs.frame, dataset), needed)
            summary = DatasetSummary(dataset, selection, reader, condition)
            described.append(summary.described)
            estimates.append(summary.estimates)
            warnings += summary.warnings
        distances, unpaired = paired_distances(*estimates) if len(estimates) == 2 else ({}, [])
        result = DescribeResult(
            datasets=described, distances=distances, seed=self.seed, warnings=warnings + unpaired
        )
        return Finished(result)

    def _readers(self, index: int) -> tuple[RowFilter, ObservationReader, str | None]:
        """Return a dataset's filter, reader and column of conditions, with all names checked."""
        request = self.request
        columns = self.inputs.columns(request.datasets[index])
        observe = request.observe[index] if isinstance(request.observe, list) else request.observe
        condition = request.condition and find_column(request.condition, columns, "condition").name
        return RowFilter(request.where, columns), ObservationReader(observe, columns), condition


KIND = DescribeJob
