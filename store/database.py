"""Connections and transactions, alike on SQLite and PostgreSQL."""

import errno
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from pydantic_core import from_json, to_json

_LOCK_PATIENCE_SECONDS = 60


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def is_disk_full(error: BaseException) -> bool:
    cause = getattr(error, "orig", error)
    codes = (getattr(cause, name, None) for name in ("sqlite_errorname", "sqlstate", "errno"))
    return any(code in ("SQLITE_FULL", "53100", errno.ENOSPC) for code in codes)


class Database:
    """Unless `durable`, a power cut may undo the last commits: fine for work that is redone."""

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
            connect_args={"timeout": _LOCK_PATIENCE_SECONDS} if self.is_sqlite else {},
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", self._set_up_sqlite)

    def _set_up_sqlite(self, connection: Any, _: object) -> None:
        connection.isolation_level = None
        if not connection.execute("PRAGMA page_count").fetchone()[0]:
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
        with self.engine.begin() as connection:
            if self.is_sqlite:
                # A read lock that is raised later fails at once if another process has written.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def free_space(self) -> None:
        """Give deleted pages back to the disk. PostgreSQL's autovacuum does so itself."""
        if self.is_sqlite:
            with self.read() as connection:
                raw: Any = connection.connection.driver_connection
                raw.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(PASSIVE);")
