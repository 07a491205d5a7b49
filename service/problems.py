"""Every error leaves as an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from heterocell.schemas.problems import Problem, RefusalError
from heterocell.service.faults import explained
from heterocell.store.database import is_disk_full

MEDIA_TYPE = "application/problem+json"
_log = logging.getLogger(__name__)
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class UnavailableError(RefusalError):
    """A server that the service needs does not answer."""

    status = 503


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI responses for these error statuses."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {s: {"description": HTTPStatus(s).phrase, "content": content} for s in statuses}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    """Return a problem document as a response, with the headers that its status calls for."""
    body = Problem.of(status, detail).model_dump_json()
    return Response(body, status, headers or _HEADERS.get(status), MEDIA_TYPE)


def response_to(error: Exception, body_type: Any = None) -> Response:
    """Return the problem document that answers an exception, in a call with such a body."""
    if isinstance(error, HTTPException) and isinstance(error.__cause__, RefusalError):
        # FastAPI wraps whatever is raised while it reads a body.
        error = error.__cause__
    if isinstance(error, RefusalError):
        return problem(error.status, str(error))
    if isinstance(error, RequestValidationError):
        detail = explained(error.errors(), error.body, body_type)
        return problem(HTTPStatus.UNPROCESSABLE_ENTITY, detail)
    if isinstance(error, HTTPException):
        detail = f"{error.detail.rstrip('.')}. /openapi.json describes every call."
        return problem(error.status_code, detail, error.headers)
    if isinstance(error, ClientDisconnect):
        return problem(HTTPStatus.BAD_REQUEST, "The request broke off.")
    if is_disk_full(error):
        return problem(HTTPStatus.INSUFFICIENT_STORAGE, "The disk is full. Nothing was stored.")
    if isinstance(error, IntegrityError):
        return problem(HTTPStatus.CONFLICT, "Another call changed the same thing. Try again.")
    if isinstance(error, OperationalError | PoolTimeoutError):
        _log.warning("The database does not answer: %s", type(error).__name__)
        return problem(HTTPStatus.SERVICE_UNAVAILABLE, "The database does not answer. Try again.")
    return problem(HTTPStatus.INTERNAL_SERVER_ERROR, "A fault in the service. Its log has more.")


def install(app: FastAPI) -> None:
    """Make the app answer every exception with a problem document."""

    async def handle(request: Request, error: Exception) -> Response:
        body = getattr(request.scope.get("route"), "body_field", None)
        return response_to(error, body and body.field_info.annotation)

    expected = (RefusalError, RequestValidationError, HTTPException, ClientDisconnect, OSError)
    for kind in (*expected, IntegrityError, OperationalError, PoolTimeoutError, Exception):
        app.add_exception_handler(kind, handle)
