"""Lets a call in by its key, before any of its body is read."""

import os
import secrets
import time
from pathlib import Path
from typing import NamedTuple

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from heterocell.schemas.problems import (
    ForbiddenError,
    TooLargeError,
    TooManyError,
    UnauthorizedError,
)
from heterocell.schemas.resources import DEFAULT_PROJECT
from heterocell.service.problems import response_to
from heterocell.store import keys
from heterocell.store.database import Database
from heterocell.store.settings import Settings

_BURST_SECONDS = 2
_BODY_LIMITS = {"/v1/models": "max_model_bytes", "/v1/datasets": "max_upload_bytes"}


class Caller(NamedTuple):
    """Who makes a call, as their key shows."""

    project: str
    can_write: bool
    is_admin: bool = False


def admin_key_file(settings: Settings) -> Path:
    """Return the path of the file that holds the admin key if no setting does."""
    return settings.data_dir.absolute() / "api_key"


def admin_key(settings: Settings) -> str:
    """Return the admin key of the settings, or else the one in the key file, made if need be."""
    if settings.api_key:
        return settings.api_key.get_secret_value()
    path = admin_key_file(settings)
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.seek(0)
        if not (key := file.read().strip()):
            file.write(key := keys.new_secret())
    return key


class KeyCheck:
    """Middleware that checks each call's key, its project's rate, and the size of its body."""

    def __init__(self, app: ASGIApp, settings: Settings, database: Database) -> None:
        self._app = app
        self._settings = settings
        self._database = database
        self._admin_digest = keys.digest_of(admin_key(settings))
        # By project: the time up to which its calls have used the allowed rate.
        self._used_until: dict[str, float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1"):
            return await self._app(scope, receive, send)
        try:
            caller = await self._caller(Headers(scope=scope))
            if scope["method"] not in ("GET", "HEAD") and not caller.can_write:
                raise ForbiddenError("This key can only read. Ask for one with write access.")
            self._limit_rate(caller.project)
            receive = self._limit_body(scope, receive)
        except Exception as error:
            return await response_to(error)(scope, receive, send)
        scope.setdefault("state", {})["caller"] = caller
        return await self._app(scope, receive, send)

    async def _caller(self, headers: Headers) -> Caller:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            raise UnauthorizedError("Send your key in the header 'Authorization: Bearer KEY'.")
        if secrets.compare_digest(keys.digest_of(secret.strip()), self._admin_digest):
            return Caller(DEFAULT_PROJECT, can_write=True, is_admin=True)
        return await run_in_threadpool(self._holder, secret.strip())

    def _holder(self, secret: str) -> Caller:
        with self._database.read() as connection:
            key = keys.holder(connection, secret)
        if key is None:
            raise UnauthorizedError("The key is not known here, or has been revoked.")
        return Caller(key.project, key.access == "write")

    def _limit_rate(self, project: str) -> None:
        rate = self._settings.max_requests_per_second
        now = time.monotonic()
        used_until = max(self._used_until.get(project, now), now)
        if used_until - now > _BURST_SECONDS:
            raise TooManyError(f"The project makes over {rate:g} calls a second. Slow down.")
        self._used_until[project] = used_until + 1 / rate

    def _limit_body(self, scope: Scope, receive: Receive) -> Receive:
        setting = _BODY_LIMITS.get(scope["path"], "max_request_bytes")
        limit = getattr(self._settings, setting)
        received = 0

        def check(size: int) -> None:
            if size > limit:
                variable = f"HETEROCELL_{setting.upper()}"
                raise TooLargeError(f"The body is over {limit:,} bytes ({variable}).")

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check(received)
            return message

        check(int(Headers(scope=scope).get("content-length", 0)))
        return counted
