"""The HTTP API, put together."""

from importlib.metadata import metadata
from typing import Any

from fastapi import FastAPI

from heterocell.schemas.problems import Problem
from heterocell.service import problems
from heterocell.service.access import KeyCheck
from heterocell.service.context import Services
from heterocell.service.lims import routes as lims
from heterocell.service.routes import datasets, explorer, jobs, keys, models, operations, plots


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        description = super().openapi()
        description["components"]["schemas"]["Problem"] = Problem.model_json_schema()
        return description


def create_app(services: Services) -> FastAPI:
    """Return the app with all routes, error handlers and middleware."""
    package = metadata("heterocell")
    app = _Api(
        title="heterocell",
        summary=package["Summary"],
        version=package["Version"],
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.services = services
    routers = [models.router, datasets.router, jobs.router, plots.router, *explorer.routers]
    for router in (*routers, *lims.routers, keys.router, operations.metrics, operations.probes):
        app.include_router(router)
    problems.install(app)
    app.add_middleware(KeyCheck, settings=services.settings, database=services.database)
    app.add_middleware(operations.LatencyMiddleware)
    return app
