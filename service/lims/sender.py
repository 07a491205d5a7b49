"""Sends what is due, one delivery at a time for each connection, and tries again with backoff."""

import logging
import random
import threading
import time

from sqlalchemy.exc import SQLAlchemyError

from heterocell.schemas.base import Destination
from heterocell.schemas.problems import RefusalError
from heterocell.service.context import Context, Services
from heterocell.service.lims import connector, webhooks
from heterocell.service.lims.errors import RemoteError
from heterocell.service.lims.report import Report
from heterocell.service.routes.jobs import read_job
from heterocell.store import catalogue, deliveries, tables
from heterocell.store.catalogue import Row

_log = logging.getLogger(__name__)
_ROUND_SECONDS = 0.25
_AT_ONCE = 8
# With the default pause, these span about three days.
_MOST_ATTEMPTS = 80
_LONGEST_PAUSE = 3600


class DeliverySender(threading.Thread):
    """The thread that leases due deliveries, and sends each in a thread of its own."""

    def __init__(self, services: Services) -> None:
        super().__init__(daemon=True)
        self._services = services
        self._database = services.database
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
                    for delivery in list(self._sending.values()):
                        self._take_lease(delivery, delivery.attempt + 1)
                    renew_at = time.monotonic() + self._lease / 4
                with self._database.read() as connection:
                    due = deliveries.due(connection, list(self._sending))
                for delivery in due[: _AT_ONCE - len(self._sending)]:
                    if self._take_lease(delivery, delivery.attempt):
                        self._sending[delivery.connection] = delivery
                        threading.Thread(target=self._attempt, args=[delivery], daemon=True).start()
            except SQLAlchemyError as error:
                _log.warning("The database does not answer: %s", type(error).__name__)

    def _take_lease(self, delivery: Row, was: int) -> bool:
        with self._database.write() as connection:
            return deliveries.lease(connection, delivery.id, was, delivery.attempt + 1, self._lease)

    def _attempt(self, delivery: Row) -> None:
        try:
            outcome = self._outcome(delivery)
            with self._database.write() as connection:
                deliveries.record(connection, delivery, *outcome)
            _log.info("Delivery attempted.", extra={"job": delivery.job, "status": outcome[0]})
        except SQLAlchemyError as error:
            _log.warning("The database does not answer: %s", type(error).__name__)
        finally:
            del self._sending[delivery.connection]
            self._woken.set()

    def _outcome(self, delivery: Row) -> tuple[str, str, float | None]:
        """Send a delivery; return its new status, a line for its log, and any pause to retry."""
        try:
            self._send(delivery)
        except SQLAlchemyError:
            raise
        except Exception as error:
            if not isinstance(error, RefusalError):
                _log.exception("A delivery hit a fault.", extra={"job": delivery.job})
                message = f"A fault in the service ({type(error).__name__})."
                error = RemoteError(message, transient=True)
            attempts = len(delivery.log)
            is_last = attempts + 1 >= _MOST_ATTEMPTS
            if is_last or not (isinstance(error, RemoteError) and error.transient):
                return "failed", str(error), None
            backoff = self._services.settings.retry_seconds * 2**attempts * random.uniform(1, 1.25)
            return "pending", str(error), min(max(backoff, error.pause), _LONGEST_PAUSE)
        return "delivered", "Delivered.", None

    def _send(self, delivery: Row) -> None:
        project = delivery.project
        call = Context(self._services, project)
        with self._database.read() as connection:
            target = catalogue.find(connection, tables.connections, project, delivery.connection)
        if target.type == "webhook":
            job = read_job(call, delivery.job)
            webhooks.send(target.url, target.secret, delivery.id, job, call.settings)
        else:
            destination = Destination(**delivery.destination)
            connector(target.type).deliver(target, destination, Report(call, delivery.job))
