"""Keeps a Celery worker with its pool of processes running, and leaves none behind."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from heterocell.store import chunks
from heterocell.store.database import Database
from heterocell.store.settings import Settings

GROUP_VARIABLE = "HETEROCELL_WORKER_GROUP"
_log = logging.getLogger(__name__)
_THREAD_POOLS = ("OMP_NUM", "OPENBLAS_NUM", "MKL_NUM", "NUMBA_NUM", "POLARS_MAX")
ONE_THREAD = {f"{pool}_THREADS": "1" for pool in _THREAD_POOLS}
# glibc then keeps up to 64 MiB of freed arrays. Mapping them anew takes a third of a large fit.
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
_WITHHELD = ("HETEROCELL_API_KEY", "HETEROCELL_ENCRYPTION_KEY")
_RESTART_SECONDS = 1.0
_STOP_SECONDS = 5.0


def when_parent_ends(action: Callable[[], None]) -> None:
    """Call `action` once the parent has ended in any way, which closes our standard input."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()


class Supervisor(threading.Thread):
    """The thread that starts a Celery worker, and starts another whenever it ends."""

    def __init__(self, settings: Settings, database: Database, concurrency: int) -> None:
        super().__init__(daemon=True)
        self._settings = settings
        self._database = database
        self._concurrency = concurrency
        self._stopping = threading.Event()

    def run(self) -> None:
        while not self._stopping.is_set():
            group = f"{socket.gethostname()}/{secrets.token_hex(4)}"
            process = self._spawn(group)
            while process.poll() is None and not self._stopping.wait(0.2):
                pass
            self._end(process)
            if self._stopping.is_set():
                with suppress(SQLAlchemyError), self._database.write() as connection:
                    chunks.dismiss_workers(connection, f"{group}/")
            else:
                _log.warning("The worker ended with code %s. Starting another.", process.returncode)
                self._stopping.wait(_RESTART_SECONDS)

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def _spawn(self, group: str) -> subprocess.Popen[bytes]:
        environment = {
            **{name: value for name, value in os.environ.items() if name not in _WITHHELD},
            **ONE_THREAD,
            **KEEP_MEMORY,
            "HETEROCELL_DATA_DIR": str(self._settings.data_dir.absolute()),
            GROUP_VARIABLE: group,
        }
        command = [sys.executable, "-P", "-m", "heterocell.workers.main", str(self._concurrency)]
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, start_new_session=True
        )

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=_STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
