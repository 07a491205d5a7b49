"""A worker process: claim a chunk, run it, commit it, and go on while there are more."""

import gc
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from sqlalchemy.exc import OperationalError

from heterocell.loading import loading_code
from heterocell.schemas.problems import Problem, RefusalError
from heterocell.store import chunks
from heterocell.store.chunks import Claim, LostClaimError
from heterocell.store.database import Database, is_disk_full
from heterocell.store.settings import Settings
from heterocell.workers.contract import kind_named
from heterocell.workers.heartbeat import Heartbeat
from heterocell.workers.steps import JobSteps

_log = logging.getLogger(__name__)
# More work often follows at once, and SQL shows it sooner than the broker.
_LINGER_SECONDS, _LINGER_POLL_SECONDS = 0.3, 0.003
_CACHED_JOBS = 4
WARMED = ("simulation", "markers", "mixture")


class Worker:
    """Runs the chunks of one process. `wake` wakes a number of other workers."""

    is_spare = False

    def __init__(self, settings: Settings, group: str, wake: Callable[[int], None]) -> None:
        self._settings = settings
        self._wake = wake
        self._name = f"{group}/{os.getpid()}/"
        self._database = Database(settings.database, durable=False)
        self._heartbeat = Heartbeat(self._database, settings, self._name, self.is_spare)
        self._heartbeat.start()
        self._jobs: dict[str, JobSteps] = {}
        self._busy = threading.Lock()
        self._drain_waiting = threading.Event()
        threading.Thread(target=self._warm_up, daemon=True).start()

    def drain(self) -> None:
        """Claim and run chunks until none has been ready for a moment."""
        self._drain_waiting.set()
        with self._busy:
            self._drain_waiting.clear()
            linger_until = 0.0
            while (claim := self._claim()) or time.monotonic() < linger_until:
                if claim is None:
                    time.sleep(_LINGER_POLL_SECONDS)
                    continue
                while claim:
                    claim = self._attempt(claim)
                linger_until = time.monotonic() + _LINGER_SECONDS
            self._jobs.clear()

    def _warm_up(self) -> None:
        """Load the compiled code of the main kinds, one at a time, giving way to any job."""
        for name in WARMED:
            while self._drain_waiting.is_set():
                time.sleep(_LINGER_POLL_SECONDS)
            with self._busy:
                with loading_code():
                    kind = kind_named(name)
                kind.warm_up()
                # Or else each full collection walks all that has been loaded, for about 0.2 s.
                gc.freeze()

    def _claim(self) -> Claim | None:
        with self._database.read() as connection:
            if not chunks.any_ready(connection):
                return None
        with self._database.write() as connection:
            return chunks.claim_next(connection, self._name, self._settings.lease_seconds)

    def _attempt(self, claim: Claim) -> Claim | None:
        try:
            return self._perform(claim)
        except LostClaimError:
            pass
        except Exception as error:
            self._give_up(claim, _problem_of(error, claim))
        return None

    def _perform(self, claim: Claim) -> Claim | None:
        # Out of the cache while it runs, so that a step that fails leaves nothing half done there.
        steps = self._jobs.pop(claim.job, None)
        if steps is None or steps.kind.cancelled[0]:
            steps = JobSteps(self._database, self._settings, claim.job, self._name)
        with self._heartbeat.watching(claim, steps.kind.cancelled):
            following = steps.perform(claim)
        if not steps.finished:
            self._jobs = dict([*self._jobs.items(), (claim.job, steps)][-_CACHED_JOBS:])
        if claim.step != "run":
            with self._database.read() as connection:
                # This process takes one chunk itself.
                self._wake(chunks.idle_workers_wanted(connection) - 1)
        return following

    def _give_up(self, claim: Claim, problem: Problem | None) -> None:
        """Fail the job or, without a problem, hand the chunk back once the database answers."""
        while True:
            try:
                with suppress(LostClaimError), self._database.write() as connection:
                    if problem:
                        chunks.fail(connection, claim, problem)
                    else:
                        chunks.release(connection, claim)
                return
            except OperationalError:
                time.sleep(1)


def _problem_of(error: Exception, claim: Claim) -> Problem | None:
    """Return the problem that fails the job, or None if the chunk should be tried again."""
    if isinstance(error, RefusalError):
        return Problem.of(error.status, str(error))
    if is_disk_full(error):
        return Problem.of(HTTPStatus.INSUFFICIENT_STORAGE, "The disk is full. Delete old jobs.")
    if isinstance(error, MemoryError):
        return Problem.of(HTTPStatus.UNPROCESSABLE_ENTITY, "Memory ran out. Make the job smaller.")
    _log.error("A chunk failed.", exc_info=error, extra={"job": claim.job})
    if isinstance(error, OperationalError):
        return None
    fault = type(error).__name__
    detail = f"The job hit a fault in the service ({fault}). The worker's log has more."
    return Problem.of(HTTPStatus.INTERNAL_SERVER_ERROR, detail)
