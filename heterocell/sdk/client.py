"""The Python SDK."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from heterocell.schemas.base import Label
from heterocell.schemas.calibration import Measured, Varied
from heterocell.schemas.jobs import Job
from heterocell.schemas.mixture import Component, Observe, Parameter
from heterocell.schemas.mixture_results import FamilyName
from heterocell.schemas.population import Distribution, VaryAll
from heterocell.schemas.resources import Dataset, Model
from heterocell.schemas.simulation import Readout
from heterocell.sdk import results
from heterocell.sdk.calls import AnyJobRequest, Calls
from heterocell.sdk.json_calls import FilePath
from heterocell.sdk.results import (
    Calibration,
    Description,
    Fit,
    Markers,
    Result,
    Sensitivity,
    Simulation,
    Transformed,
)

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

Data: TypeAlias = "Dataset | Job | Result | FilePath | pd.DataFrame | pl.DataFrame"
"""A dataset or what yields one, its id, a file's path, or a DataFrame."""
Fields = Mapping[str, Any]
Kind = TypeVar("Kind", bound=Result)


def _vary_by_name(cells: Any) -> Any:
    """Return a calibration's fields, in which a list of varied names has become an object."""
    if not isinstance(cells, Mapping) or not isinstance(names := cells.get("vary"), Sequence):
        return cells
    return {**cells, "vary": {name: {} for name in ([names] if isinstance(names, str) else names)}}


class Client(Calls):
    """A connection to a heterocell service.

    Without arguments, it uses HETEROCELL_URL and HETEROCELL_API_KEY, or else the local service.

    `progress` shows a bar while waiting; by default only in a terminal or a notebook.
    In the methods that run a job, further keyword arguments are fields of the request.
    """

    def simulate(
        self,
        model: Model | FilePath,
        *,
        t_end: float,
        cells: int | None = None,
        cells_from: "Data | None" = None,
        vary: Mapping[str, Distribution | Fields] | None = None,
        readouts: Mapping[str, Readout | Fields] | None = None,
        **fields: Any,
    ) -> Simulation:
        """Simulate a population. `model` is a built-in name, an uploaded model, or a file."""
        population = {"cells": cells, "cells_from": cells_from, "vary": vary}
        return self.run_as(
            Simulation, model=model, t_end=t_end, readouts=readouts, **population, **fields
        )

    def calibrate(
        self,
        model: Model | FilePath,
        data: Measured | Fields | Sequence[Measured | Fields],
        *,
        vary: Mapping[str, Varied | Fields] | Sequence[str] | None = None,
        estimate: Sequence[str] | None = None,
        **fields: Any,
    ) -> Calibration:
        """Estimate how the names in `vary` differ between the cells that `data` measured.

        The `dataset` of each item of `data` may also be a file or a DataFrame. `vary` may be just
        a list of names, also in a subpopulation.
        """
        items = [data] if isinstance(data, Mapping | Measured) else list(data)
        if isinstance(groups := fields.get("subpopulations"), Mapping):
            fields["subpopulations"] = {name: _vary_by_name(each) for name, each in groups.items()}
        fields = _vary_by_name({"vary": vary, **fields})
        return self.run_as(Calibration, model=model, data=items, estimate=estimate, **fields)

    def sensitivity(
        self,
        model: Model | FilePath,
        *,
        t_end: float,
        readouts: Mapping[str, Readout | Fields],
        vary: Mapping[str, Distribution | Fields] | None = None,
        vary_all: VaryAll | Fields | None = None,
        **fields: Any,
    ) -> Sensitivity:
        """Rank the varied names by the share of each readout's variance that they cause."""
        population = {"vary": vary, "vary_all": vary_all}
        return self.run_as(
            Sensitivity, model=model, t_end=t_end, readouts=readouts, **population, **fields
        )

    def score_markers(
        self,
        data: Data,
        target: str,
        *,
        features: Sequence[str] | None = None,
        positive: Label | None = None,
        max_size: int | None = None,
        **fields: Any,
    ) -> Markers:
        """Score how well sets of `features` predict the column `target`."""
        search = {"features": features, "positive": positive, "max_size": max_size}
        return self.run_as(Markers, dataset=data, target=target, **search, **fields)

    def fit_mixture(
        self,
        data: Data,
        observe: str | Observe | Fields,
        *,
        family: FamilyName | None = None,
        components: int | Literal["auto"] | Sequence[Component | Fields] = "auto",
        condition: str | Sequence[str] | None = None,
        parameters: Mapping[str, Parameter | Fields] | None = None,
        **fields: Any,
    ) -> Fit:
        """Fit subpopulations to the values of `observe`, which can be just a column's name."""
        model = {"family": family, "components": components, "parameters": parameters}
        return self.run_as(
            Fit, dataset=data, observe=observe, condition=condition, **model, **fields
        )

    def transform(
        self,
        data: "Data | None" = None,
        *,
        derive: Mapping[str, str] | None = None,
        where: str | Fields | None = None,
        **fields: Any,
    ) -> Transformed:
        """Make a dataset from others, by stacking, joining, deriving and filtering."""
        return self.run_as(Transformed, dataset=data, derive=derive, where=where, **fields)

    def describe(
        self,
        *data: Data,
        observe: str | Observe | Fields | list[str | Observe | Fields],
        condition: str | Sequence[str] | None = None,
        **fields: Any,
    ) -> Description:
        """Summarise a column of each dataset, with its censoring and without a model."""
        return self.run_as(
            Description, datasets=list(data), observe=observe, condition=condition, **fields
        )

    def run_as(self, result: type[Kind], /, **fields: Any) -> Kind:
        """Run the job that has this kind of result. A field that is None is left out."""
        given = {name: value for name, value in fields.items() if value is not None}
        outcome: Kind = self.run({"kind": results.kind_of(result), **given})
        return outcome

    def run(self, request: AnyJobRequest, timeout: float | None = None) -> Any:
        """Submit, wait, and return the result. Ctrl-C cancels the job."""
        stored = self.with_uploads(request) if isinstance(request, Mapping) else request
        job, content = self._json.run(stored, timeout)
        return results.bound(self, job["id"], job["kind"], content)

    def result(self, job: Job | str, timeout: float | None = None) -> Any:
        """Wait for a job and return its result. Raises `JobError` unless it succeeds."""
        ended, content = self._json.result(job, timeout)
        return results.bound(self, ended["id"], ended["kind"], content)
