"""Counts, quantiles, survival curves or shares of datasets, in one step."""

from collections.abc import Iterator
from functools import partial

from heterocell.engine.censoring.description import Describer, paired_distances
from heterocell.schemas.resources import Column
from heterocell.schemas.table_jobs import DescribeRequest, DescribeResult
from heterocell.workers.contract import Finished, OneStep, Reference
from heterocell.workers.titles import dataset_titles


class DescribeJob(OneStep[DescribeRequest]):
    """Describes each dataset, and with two gives their distance in each condition."""

    def references(self) -> Iterator[Reference]:
        return (Reference("datasets", "dataset", dataset) for dataset in self.request.datasets)

    def declare(self) -> dict[str, list[Column]]:
        self._describers()
        return {}

    def plan(self) -> Finished:
        summaries = [
            describer.summary(dataset, partial(self.inputs.frame, dataset))
            for dataset, describer in zip(self.request.datasets, self._describers(), strict=True)
        ]
        estimates = [each.estimates for each in summaries]
        distances, unpaired = paired_distances(*estimates) if len(estimates) == 2 else ({}, [])
        for each, name in zip(
            summaries, dataset_titles(self.inputs, self.request.datasets), strict=True
        ):
            each.described.name = name
        result = DescribeResult(
            datasets=[each.described for each in summaries],
            distances=distances,
            seed=self.seed,
            warnings=[warning for each in summaries for warning in each.warnings] + unpaired,
        )
        return Finished(result)

    def _describers(self) -> list[Describer]:
        return Describer.of_each(
            self.request, list(map(self.inputs.columns, self.request.datasets))
        )


KIND = DescribeJob
