"""Results that know their job: their tables, their plots, and the jobs that follow from them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PrivateAttr

from heterocell.schemas.base import JobResult, Label
from heterocell.schemas.calibration_results import CalibrationResult
from heterocell.schemas.fit_hypotheses import ComparisonResult, GoodnessResult, SelectionResult
from heterocell.schemas.fit_uses import (
    PosteriorResult,
    PredictionResult,
    ProfileResult,
    SynthesisResult,
)
from heterocell.schemas.marker_results import ApplyResult, MarkersResult
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.problems import suggestion
from heterocell.schemas.sensitivity import SensitivityResult
from heterocell.schemas.simulation import SimulationResult
from heterocell.schemas.table_jobs import DescribeResult, TransformResult
from heterocell.sdk import frames
from heterocell.sdk.display import printable
from heterocell.sdk.json_calls import FilePath
from heterocell.sdk.plot import Plot
from heterocell.sdk.result_tables import Row, tables_of
from heterocell.sdk.summary import brief, summary_html, summary_text

if TYPE_CHECKING:
    import pandas as pd

    from heterocell.sdk.client import Client, Data


class Result(JobResult):
    """A job's result. It can stand for the job in a request, and shows itself in a notebook."""

    _client: "Client" = PrivateAttr()
    _job: str = PrivateAttr()

    @property
    def id(self) -> str:
        return self._job

    def table(self, name: str | None = None, *, full: bool = False) -> "pd.DataFrame":
        """Return a part of the result, such as `parameters`; by default the main table.

        A wide table has the few columns that a person reads, unless it is `full`.
        """
        tables = tables_of(self)
        name = name or next(iter(tables))
        if name not in tables:
            raise KeyError(f"There is no table {name!r}. {suggestion(name, tables)}")
        return frames.from_rows(
            tables[name] if full else brief(kind_of(type(self)), name, tables[name])
        )

    def data(self, name: str = "dataset", columns: list[str] | None = None) -> "pd.DataFrame":
        """Return the rows of a dataset that the job made, such as its `trajectories`."""
        return self._client.table(self._dataset(name), columns)

    def records(self, name: str = "dataset", columns: list[str] | None = None) -> Iterator[Row]:
        """Yield the same rows as `data`, each as a dict. It needs no pandas."""
        return self._client.records(self._dataset(name), columns)

    def _dataset(self, name: str) -> str:
        dataset = getattr(self, name, None)
        if not isinstance(dataset, str):
            raise KeyError(f"The job made no {name!r}.")
        return dataset

    def plots(self) -> list[str]:
        return self._client.plots(self._job)

    def plot(self, name: str | None = None, **options: Any) -> Plot:
        """Return one of the job's plots; by default the first.

        The options are `title`, `x_label`, `y_label`, `x_unit`, `y_unit`, `names`, `order`,
        `legend`, `legend_title`, `width`, `height`, `dpi` and `font_size`.
        """
        return self._client.plot(self._job, name or next(iter(self.plots()), "any"), **options)

    def export(self, file: FilePath) -> None:
        self._client.export(self._job, file)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobResult) and self.model_dump() == other.model_dump()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the client, and so its key, out of a pickled result."""
        return {**super().__getstate__(), "__pydantic_private__": {"_job": self._job}}

    def __str__(self) -> str:
        warnings = (f"Warning: {printable(each.message)}" for each in self.warnings)
        return "\n".join([summary_text(self.model_dump(mode="json", by_alias=True)), *warnings])

    def _repr_html_(self) -> str:
        return summary_html(self.model_dump(mode="json", by_alias=True))


class Simulation(Result, SimulationResult):
    """The result of a `simulation` job."""


class Sensitivity(Result, SensitivityResult):
    """The result of a `sensitivity` job."""


class Transformed(Result, TransformResult):
    """The result of a `transform` job."""


class Description(Result, DescribeResult):
    """The result of a `describe` job."""


class Applied(Result, ApplyResult):
    """The result of an `apply` job."""


class Profiles(Result, ProfileResult):
    """The result of a `profile` job."""


class Posterior(Result, PosteriorResult):
    """The result of a `posterior` job."""


class Prediction(Result, PredictionResult):
    """The result of a `prediction` job."""


class Synthesis(Result, SynthesisResult):
    """The result of a `synthesis` job."""


class Comparison(Result, ComparisonResult):
    """The result of a `comparison` job."""


class Goodness(Result, GoodnessResult):
    """The result of a goodness-of-fit job."""


class Markers(Result, MarkersResult):
    """The result of a `markers` job."""

    def apply(self, data: "Data", markers: Sequence[str] | None = None, **fields: Any) -> Applied:
        """Predict other cells with a scored set; by default the best."""
        return self._client.run_as(
            Applied, predictor=self.id, dataset=data, markers=markers, **fields
        )


class Selection(Result, SelectionResult):
    """The result of a `selection` job."""

    def winner(self) -> "Fit":
        """Return the fit that was selected."""
        fit: Fit = self._client.result(self.fit)
        return fit


class AnyFit(Result):
    """A fit of any type. Its methods run further jobs, and take their fields as keywords."""

    def profile(self, parameters: Sequence[str] | None = None, **fields: Any) -> Profiles:
        return self._client.run_as(Profiles, fit=self.id, parameters=parameters, **fields)

    def synthesize(self, cells: int | None = None, **fields: Any) -> Synthesis:
        return self._client.run_as(Synthesis, fit=self.id, cells=cells, **fields)

    def compare(self, *others: "AnyFit | str", **fields: Any) -> Comparison:
        return self._client.run_as(Comparison, fits=[self, *others], **fields)


class Calibration(AnyFit, CalibrationResult):
    """A model's population, calibrated to measured cells."""


class Fit(AnyFit, MixtureResult):
    """A fitted mixture."""

    def select(self, criterion: Literal["aic", "bic", "lrt"] = "bic", **fields: Any) -> Selection:
        return self._client.run_as(Selection, fit=self.id, criterion=criterion, **fields)

    def posterior(self, **fields: Any) -> Posterior:
        return self._client.run_as(Posterior, fit=self.id, **fields)

    def goodness_of_fit(self, **fields: Any) -> Goodness:
        return self._client.run_as(Goodness, fit=self.id, **fields)

    def predict(
        self,
        at: Mapping[str, Mapping[str, Label]] | None = None,
        values: Sequence[float] | None = None,
        **fields: Any,
    ) -> Prediction:
        """Predict the conditions of `at`, each with values of the columns that formulas use."""
        return self._client.run_as(Prediction, fit=self.id, at=at, values=values, **fields)


def kind_of(result: type[Result]) -> str:
    """Return the kind of job that gives this class of result."""
    return str(result.model_fields["kind"].default)


def result_classes() -> dict[str, type[Result]]:
    """Return the class of each kind's result."""
    every = (*Result.__subclasses__(), *AnyFit.__subclasses__())
    return {kind_of(each): each for each in every if each is not AnyFit}


def bound(client: "Client", job: str, kind: str, content: bytes) -> Result:
    """Parse a job's result into the class of its kind, bound to the client."""
    result = result_classes()[kind].model_validate_json(content)
    result._client = client
    result._job = job
    return result
