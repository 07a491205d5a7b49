"""Connections and transactions, alike on SQLite and PostgreSQL."""

import errno
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json

_SQLITE_OPTIONS = {"timeout": 60}
# A process that freezes inside a transaction must not keep its locks.
_POSTGRESQL_OPTIONS = {
    "connect_timeout": 10,
    "options": "-c idle_in_transaction_session_timeout=60s",
}
# Deleting needs room too.
_RESERVE_BYTES = 32 * 2**20
_NO_ROOM = {
    "sqlite_errorname": ("SQLITE_FULL", "SQLITE_IOERR_WRITE"),
    "sqlstate": ("53100",),
    "errno": (errno.ENOSPC, errno.EDQUOT, errno.EFBIG),
}


def new_id(prefix: str) -> str:
    """Return a new random id, such as `job_7c6b5a49382716050f1e`."""
    return f"{prefix}_{secrets.token_hex(10)}"


def is_disk_full(error: BaseException) -> bool:
    """Tell whether an error of either database or of the file system means a full disk."""
    cause = getattr(error, "orig", error)
    return any(getattr(cause, name, None) in codes for name, codes in _NO_ROOM.items())


class Database:
    """A pool of connections to SQLite or PostgreSQL.

    Unless it is `durable`, a power cut may undo the last commits, which suits work that is redone.
    """

    def __init__(self, url: str, durable: bool = True) -> None:
        address = sa.make_url(url)
        self.is_sqlite = address.get_backend_name() == "sqlite"
        if address.drivername in ("postgres", "postgresql"):
            address = address.set(drivername="postgresql+psycopg")
        self._durable = durable
        self.engine = sa.create_engine(
            address,
            pool_size=10,
            max_overflow=-1 if self.is_sqlite else 10,
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
            json_serializer=lambda value: to_json(value).decode(),
            json_deserializer=from_json,
            connect_args=_SQLITE_OPTIONS if self.is_sqlite else _POSTGRESQL_OPTIONS,
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", self._set_up_sqlite)

    def _set_up_sqlite(self, connection: Any, _: object) -> None:
        connection.isolation_level = None
        if connection.execute("PRAGMA journal_mode").fetchone()[0] != "wal":
            connection.executescript(
                "PRAGMA page_size=16384; PRAGMA auto_vacuum=INCREMENTAL; PRAGMA journal_mode=WAL;"
            )
        connection.executescript(
            "PRAGMA foreign_keys=ON; PRAGMA journal_size_limit=134217728;"
            f"PRAGMA synchronous={'FULL' if self._durable else 'NORMAL'};"
        )

    def read(self) -> sa.Connection:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """Yield a connection in a transaction, which commits at the end of the block."""
        with self.engine.begin() as connection:
            if self.is_sqlite:
                # A read lock that is raised later fails at once if another process has written.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def check_room(self, size: int) -> None:
        """Raise ENOSPC unless `size` more bytes fit. SQLite writes them twice: log, then file."""
        path = self.engine.url.database
        if self.is_sqlite and path and shutil.disk_usage(path).free < 2 * size + _RESERVE_BYTES:
            raise OSError(errno.ENOSPC, "The disk is nearly full.")

    def free_space(self) -> None:
        """Give deleted pages back to the disk. PostgreSQL's autovacuum does so itself."""
        if self.is_sqlite:
            with self.read() as connection:
                raw: Any = connection.connection.driver_connection
                raw.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")
