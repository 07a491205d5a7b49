"""The calls on a job's plots. They import matplotlib late, as it would slow the first call."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Depends, Query, Response

from heterocell.schemas.jobs import RESULTS
from heterocell.schemas.plots import PlotFormat, PlotNames, PlotOptions
from heterocell.schemas.problems import NotFoundError, suggestion
from heterocell.service import routing
from heterocell.service.context import Call, Context
from heterocell.service.plot_cache import trim_cache
from heterocell.service.routes.jobs import get_result
from heterocell.workers.inputs import StoredInputs

if TYPE_CHECKING:
    from heterocell.engine.plots.gallery import Drawing

router = routing.router("jobs")
router.dependencies.append(Depends(trim_cache))
_MEDIA_TYPES = {"png": "image/png", "svg": "image/svg+xml", "pdf": "application/pdf"}
_Options = Annotated[PlotOptions, Query()]
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
}


def _documented(format: str) -> dict[str, Any]:
    content = {_MEDIA_TYPES[format]: {"schema": {"type": "string", "format": "binary"}}}
    return {"response_class": Response, "responses": {200: {"content": content}}}


def plots_of(call: Context, job: str, until: str | None = None) -> "dict[str, Drawing]":
    """Return a job's plots by name, up to `until`."""
    result = RESULTS.validate_json(bytes(get_result(call, job).body))
    from heterocell.service.galleries import gallery

    return gallery(job, result, StoredInputs(call.database, call.project), until)


def _plot(call: Context, job: str, name: str, format: PlotFormat, options: PlotOptions) -> Response:
    from heterocell.engine.plots.options import chosen
    from heterocell.engine.plots.rendering import render

    with chosen(options):
        plots = plots_of(call, job, until=name)
        if name not in plots:
            raise NotFoundError(f"The job has no plot {name[:100]!r}. {suggestion(name, plots)}")
        content = render(plots[name], format)
    return Response(content, media_type=_MEDIA_TYPES[format], headers=_HEADERS)


@router.get("/{id}/plots")
def list_plots(call: Call, id: str) -> PlotNames:
    """List the names of a job's plots; 409 unless the job has succeeded."""
    return PlotNames(list(plots_of(call, id)))


@router.get("/{id}/plots/{name}.png", **_documented("png"))
def get_plot_as_png(call: Call, id: str, name: str, options: _Options) -> Response:
    """Draw a plot as PNG."""
    return _plot(call, id, name, "png", options)


@router.get("/{id}/plots/{name}.svg", **_documented("svg"))
def get_plot_as_svg(call: Call, id: str, name: str, options: _Options) -> Response:
    """Draw a plot as SVG, whose text can still be edited."""
    return _plot(call, id, name, "svg", options)


@router.get("/{id}/plots/{name}.pdf", **_documented("pdf"))
def get_plot_as_pdf(call: Call, id: str, name: str, options: _Options) -> Response:
    """Draw a plot as PDF, with its font embedded and its text still text."""
    return _plot(call, id, name, "pdf", options)
