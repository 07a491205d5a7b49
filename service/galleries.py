"""Which plots each kind of job has, and the stored inputs that they are drawn from."""

from functools import partial

import numpy as np
import polars as pl

from heterocell.engine.plots import inference
from heterocell.engine.plots.calibration.gallery import calibration_plots
from heterocell.engine.plots.gallery import Drawing, Plots, by_name
from heterocell.engine.plots.markers import marker_plots
from heterocell.engine.plots.mixtures.gallery import mixture_plots
from heterocell.engine.plots.mixtures.measurements import Measurements
from heterocell.engine.plots.multivariate.gallery import multivariate_plots
from heterocell.engine.plots.sensitivity import sensitivity_plots
from heterocell.engine.plots.simulation import simulation_plots
from heterocell.engine.plots.tables import dataset_plots, description_plots
from heterocell.engine.plots.transforms import transform_plots
from heterocell.engine.tables.columns import find_column
from heterocell.engine.tables.selection import RowFilter
from heterocell.schemas.calibration_results import CalibrationResult
from heterocell.schemas.fit_hypotheses import (
    ComparisonResult,
    GoodnessResult,
    SelectionRequest,
    SelectionResult,
)
from heterocell.schemas.fit_uses import (
    PosteriorResult,
    PredictionRequest,
    PredictionResult,
    ProfileResult,
    SynthesisResult,
)
from heterocell.schemas.jobs import AnyResult
from heterocell.schemas.marker_results import ApplyResult, MarkersResult
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.schemas.sensitivity import SensitivityResult
from heterocell.schemas.simulation import SimulationRequest, SimulationResult
from heterocell.schemas.table_jobs import (
    DescribeRequest,
    DescribeResult,
    TransformRequest,
    TransformResult,
)
from heterocell.service.plot_cache import plotted_cells
from heterocell.workers.fits.mixture import Source
from heterocell.workers.inputs import StoredInputs
from heterocell.workers.titles import dataset_titles, fit_titles


def gallery(
    job: str, result: AnyResult, inputs: StoredInputs, until: str | None = None
) -> dict[str, Drawing]:
    """Return a job's plots by name, up to `until`. Each is drawn only when it is called."""
    return by_name(_plots(job, result, inputs), until)


def _plots(job: str, result: AnyResult, inputs: StoredInputs) -> Plots:
    match inputs.request(job), result:
        case SimulationRequest() as request, SimulationResult():
            cells = plotted_cells(inputs, result.dataset)
            followed = inputs.columns(result.trajectories) if result.trajectories else []
            yield from simulation_plots(request, result, cells, inputs.frame, followed)
        case MarkersRequest() as request, MarkersResult():
            yield from marker_plots(
                result, partial(_scored, request, inputs), inputs.columns(request.dataset)
            )
        case MixtureRequest() as request, MixtureResult() if result.observations.columns:
            cells = plotted_cells(inputs, result.dataset)
            read = partial(inputs.frame, result.dataset)
            yield from multivariate_plots(request, result, cells, read)
        case MixtureRequest() as request, MixtureResult():
            fit = _measurements(job, request, result, inputs)
            yield from mixture_plots(fit, plotted_cells(inputs, result.dataset))
        case _, CalibrationResult():
            yield from calibration_plots(inputs.kept(job), plotted_cells(inputs, result.dataset))
        case SelectionRequest() as request, SelectionResult():
            yield from inference.selection_plots(result, request.criterion)
        case DescribeRequest() as request, DescribeResult():
            yield from description_plots(request, result, dataset_titles(inputs, request.datasets))
        case _, SensitivityResult():
            yield from sensitivity_plots(result)
        case _, ApplyResult():
            yield from dataset_plots(plotted_cells(inputs, result.dataset), result.column)
        case TransformRequest() as request, TransformResult():
            cells = plotted_cells(inputs, result.dataset)
            yield from transform_plots(request, cells, inputs.kept(job))
        case _, SynthesisResult():
            yield from dataset_plots(plotted_cells(inputs, result.dataset))
        case _, ComparisonResult():
            yield from inference.comparison_plots(
                result, fit_titles(inputs, [each.fit for each in result.models])
            )
        case _, GoodnessResult():
            yield from inference.goodness_plots(result)
        case _, ProfileResult():
            yield from inference.profile_plots(result)
        case _, PosteriorResult():
            samples = [c.name for c in inputs.columns(result.dataset) if c.role != "id"]
            read = partial(inputs.frame, result.dataset, samples)
            yield from inference.posterior_plots(result, read)
        case PredictionRequest() as request, PredictionResult():
            yield from inference.prediction_plots(result, _fitted_column(request.fit, inputs))


def _fitted_column(fit: str, inputs: StoredInputs) -> str:
    """Return the label of the column that a mixture was fitted to."""
    request = inputs.request(fit)
    if not isinstance(request, MixtureRequest) or not (name := request.observed[0].value):
        return "Value"
    return find_column(name, inputs.columns(request.dataset), "observe").label


def _scored(request: MarkersRequest, inputs: StoredInputs, names: list[str]) -> pl.DataFrame:
    rows = RowFilter(request.where, inputs.columns(request.dataset))
    return rows.select(lambda needed: inputs.frame(request.dataset, needed), names).frame


def _measurements(
    job: str, request: MixtureRequest, result: MixtureResult, inputs: StoredInputs
) -> Measurements:
    source = Source(request, inputs, cancelled=np.zeros(1, dtype=np.int64))
    return Measurements(source.reported(result, partial(inputs.kept, job)))
