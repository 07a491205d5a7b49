"""Sends what is due, one delivery at a time for each connection, and tries again with backoff."""

import logging
import random
import threading
import time
from importlib import import_module

from sqlalchemy.exc import SQLAlchemyError

from heterocell.schemas.base import Destination
from heterocell.schemas.problems import RefusalError
from heterocell.service.context import Context, Services
from heterocell.service.lims import webhooks
from heterocell.service.lims.errors import RemoteError
from heterocell.service.lims.report import Report
from heterocell.service.routes.jobs import read_job
from heterocell.store import catalogue, deliveries, tables
from heterocell.store.catalogue import Row

_log = logging.getLogger(__name__)
_ROUND_SECONDS, _AT_ONCE = 0.25, 8
# With the default pause, these span about three days.
_MOST_ATTEMPTS, _LONGEST_PAUSE = 80, 3600


class Courier(threading.Thread):
    def __init__(self, services: Services) -> None:
        super().__init__(daemon=True)
        self._services, self._database = services, services.database
        self._lease = services.settings.lease_seconds
        # By connection.
        self._sending: dict[str, Row] = {}
        self._woken = threading.Event()

    def run(self) -> None:
        renew_at = 0.0
        while True:
            self._woken.wait(_ROUND_SECONDS)
            self._woken.clear()
            try:
                if time.monotonic() > renew_at:
                    for held in list(self._sending.values()):
                        self._hold(held, held.attempt + 1)
                    renew_at = time.monotonic() + self._lease / 4
                with self._database.read() as connection:
                    due = deliveries.due(connection, list(self._sending))
                for held in due[: _AT_ONCE - len(self._sending)]:
                    if self._hold(held, held.attempt):
                        self._sending[held.connection] = held
                        threading.Thread(target=self._attempt, args=[held], daemon=True).start()
            except SQLAlchemyError as error:
                _log.warning("The database does not answer: %s", type(error).__name__)

    def _hold(self, held: Row, was: int) -> bool:
        with self._database.write() as connection:
            return deliveries.hold(connection, held.id, was, held.attempt + 1, self._lease)

    def _attempt(self, held: Row) -> None:
        try:
            outcome = self._outcome(held)
            with self._database.write() as connection:
                deliveries.record(connection, held, *outcome)
            _log.info("Delivery attempted.", extra={"job": held.job, "status": outcome[0]})
        except SQLAlchemyError as error:
            _log.warning("The database does not answer: %s", type(error).__name__)
        finally:
            del self._sending[held.connection]
            self._woken.set()

    def _outcome(self, held: Row) -> tuple[str, str, float | None]:
        try:
            self._send(held)
        except SQLAlchemyError:
            raise
        except Exception as error:
            if not isinstance(error, RefusalError):
                _log.exception("A delivery hit a fault.", extra={"job": held.job})
                error = RemoteError(
                    f"A fault in the service ({type(error).__name__}).", passing=True
                )
            if (
                not (isinstance(error, RemoteError) and error.passing)
                or len(held.log) + 1 >= _MOST_ATTEMPTS
            ):
                return "failed", str(error), None
            backoff = (
                self._services.settings.retry_seconds * 2 ** len(held.log) * random.uniform(1, 1.25)
            )
            return "pending", str(error), min(max(backoff, error.pause), _LONGEST_PAUSE)
        return "delivered", "Delivered.", None

    def _send(self, held: Row) -> None:
        call = Context(self._services, held.project)
        with self._database.read() as connection:
            target = catalogue.find(connection, tables.connections, held.project, held.connection)
        if target.type == "webhook":
            webhooks.send(
                target.url, target.secret, held.id, read_job(call, held.job), call.settings
            )
        else:
            connector = import_module(f"heterocell.service.lims.{target.type}")
            connector.deliver(target, Destination(**held.destination), Report(call, held.job))
