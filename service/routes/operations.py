"""Health, readiness and metrics."""

import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import get_args

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from heterocell.schemas.jobs import Status
from heterocell.schemas.resources import Health
from heterocell.service import routing
from heterocell.service.problems import documented, problem
from heterocell.service.routes.keys import AdminCall
from heterocell.store.chunks import live_workers
from heterocell.store.database import Database
from heterocell.store.tables import chunks, jobs

probes = APIRouter(tags=["operation"], responses=documented(503))
metrics = routing.router("metrics")
_LATENCY = Histogram(
    "heterocell_request_seconds",
    "Time until the reply begins, in this API process.",
    ["method", "route", "status"],
    registry=None,
)


@probes.get("/healthz", operation_id="health")
def health(request: Request) -> Health:
    """200 once the service can take jobs."""
    with request.app.state.services.database.read() as connection:
        live_workers(connection)
    return Health()


@probes.get("/readyz", operation_id="readiness", response_model=Health)
def readiness(request: Request) -> Health | Response:
    """200 once a job would also run: a worker is alive, and the broker answers."""
    services = request.app.state.services
    with services.database.read() as connection:
        if not live_workers(connection):
            detail = "No worker is alive. Run heterocell worker."
            return problem(HTTPStatus.SERVICE_UNAVAILABLE, detail)
    if not services.wake.is_connected():
        return problem(HTTPStatus.SERVICE_UNAVAILABLE, "The broker does not answer.")
    return Health()


class _QueueGauges(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        states = ("blocked", "ready", "running", "done")
        with self._database.read() as connection:
            for column, labels in ((jobs.c.status, get_args(Status)), (chunks.c.state, states)):
                noun = column.table.name
                metric = f"heterocell_{noun}"
                gauge = GaugeMetricFamily(metric, f"Stored {noun}.", labels=[column.name])
                query = sa.select(column, sa.func.count()).group_by(column)
                counts = dict(connection.execute(query).all())
                for label in labels:
                    gauge.add_metric([label], counts.get(label, 0))
                yield gauge
            workers = live_workers(connection)
            yield GaugeMetricFamily("heterocell_workers", "Live worker processes.", workers)


@metrics.get(
    "",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
def get_metrics(call: AdminCall) -> Response:
    """Return metrics for Prometheus. They span all projects, so they need the admin key."""
    registry = CollectorRegistry()
    registry.register(_LATENCY)
    registry.register(_QueueGauges(call.database))
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


class LatencyMiddleware:
    """Records the time until each reply begins, and adds the `nosniff` header to it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Only names from our own routes, so that callers cannot add labels.
                route = scope.get("route")
                known = route and scope["method"] in getattr(route, "methods", ())
                labels = (scope["method"], route.path) if route and known else ("", "")
                _LATENCY.labels(*labels, message["status"]).observe(time.perf_counter() - began)
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        await self._app(scope, receive, timed)
