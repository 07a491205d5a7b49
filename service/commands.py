"""The long-running commands: the API with its workers, and workers alone."""

import fcntl
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from alembic.util import CommandError
from sqlalchemy.exc import DBAPIError

from heterocell import migrations
from heterocell.loading import loading_code
from heterocell.schemas.problems import RefusalError
from heterocell.sdk.discovery import announced
from heterocell.service.helpers.pool import HelperPool
from heterocell.service.helpers.scratch import scratch_folder
from heterocell.service.lims.credentials import set_up_encryption
from heterocell.store import chunks, encryption
from heterocell.store.database import Database
from heterocell.store.settings import Settings
from heterocell.workers import broker, logs
from heterocell.workers.broker import Waker
from heterocell.workers.reconciler import Reconciler
from heterocell.workers.supervisor import Supervisor, when_parent_ends

_SHUTDOWN_SECONDS = 2


def open_database(settings: Settings) -> Database:
    """Return the database, created or migrated to this version."""
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(settings.database)
    try:
        migrations.upgrade(database, encryption.encryption_keys(settings))
    except DBAPIError as error:
        raise RefusalError(f"The database cannot be opened: {error.orig}") from None
    except CommandError as error:
        raise RefusalError(f"The database is from a later heterocell. Upgrade. ({error})") from None
    return database


def back_up(settings: Settings, file: Path) -> None:
    """Copy the SQLite database to a new file that only its owner can read."""
    database = Database(settings.database)
    if not database.is_sqlite:
        raise RefusalError("This command is for SQLite. Back PostgreSQL up with pg_dump.")
    if not Path(database.engine.url.database or "").is_file():
        raise RefusalError(f"There is no database in {settings.data_dir}. Give --data-dir.")
    file.touch(mode=0o600, exist_ok=False)
    with database.read() as connection:
        connection.exec_driver_sql("VACUUM INTO ?", (str(file),))
        if encryption.is_in_use(connection):
            key_file = None if settings.encryption_key else encryption.key_file(settings)
            print(
                "The backup holds the secrets of webhooks and connections, but not their key. "
                f"Keep a copy of {key_file or 'HETEROCELL_ENCRYPTION_KEY'} in another place."
            )


def check_workers(settings: Settings) -> None:
    """Raise a refusal unless a worker on this host has a recent heartbeat."""
    with Database(settings.database).read() as connection:
        if not chunks.live_workers(connection, f"{socket.gethostname()}/"):
            raise RefusalError("No worker on this host is alive.")


def serve(settings: Settings, host: str, port: int, workers: int) -> None:
    """Serve the API, with local workers, until a signal ends it."""
    with (
        _listening(host, port) as listener,
        _background(settings, workers) as (database, wake),
        scratch_folder() as folder,
        closing(HelperPool(set_up_encryption(database, settings), folder)) as helpers,
    ):
        # Imported after the other processes have been started, so that all load at the same time.
        with loading_code():
            import uvicorn

            from heterocell.service.access import admin_key, admin_key_file
            from heterocell.service.context import Services
            from heterocell.service.front import create_front

            app = create_front(Services(settings, database), wake, helpers)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
            timeout_keep_alive=75,
        )
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}"
        admin_key(settings)
        key_file = None if settings.api_key else admin_key_file(settings)
        with ExitStack() as stack:
            if not settings.attached:
                stack.enter_context(announced(url, key_file))
            print(f"heterocell is at {url}", flush=True)
            print(f"Open {url}/ in a browser for the explorer, and sign in with a key.")
            print(f"The admin key is in {key_file or 'HETEROCELL_API_KEY'}", flush=True)
            uvicorn.Server(config).run([listener])


def work(settings: Settings, concurrency: int) -> None:
    """Run worker processes with no API, until a signal ends them."""
    with _background(settings, concurrency):
        print(f"heterocell runs {concurrency} worker processes", flush=True)
        threading.Event().wait()


@contextmanager
def _listening(host: str, port: int) -> Iterator[socket.socket]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise RefusalError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Try another --port."
        ) from None
    with listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener


@contextmanager
def _background(settings: Settings, workers: int) -> Iterator[tuple[Database, Waker]]:
    """Migrates, then runs the workers and a reconciler until the block or the process ends."""
    logs.configure()
    for ending in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if ending != signal.SIGHUP or signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    if settings.attached:
        when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        database = open_database(settings)
        stack.callback(database.engine.dispose)
        stack.enter_context(_broker_file(settings))
        wake = Waker(broker.celery_app(settings))
        if workers:
            supervisor = Supervisor(settings, database, workers)
            supervisor.start()
            stack.callback(supervisor.stop)
        reconciler = Reconciler(settings, database, wake)
        reconciler.start()
        stack.callback(reconciler.stop)
        yield database, wake


@contextmanager
def _broker_file(settings: Settings) -> Iterator[None]:
    """Reset the SQLite broker if no other process uses this data folder, and share its lock."""
    with (settings.data_dir / "broker.lock").open("w") as lock:
        if settings.broker_url is None:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                broker.reset_file(settings)
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield
