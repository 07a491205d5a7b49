"""Brings a database of any released version up to date."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from heterocell.store.database import Database

_FOLDER = str(Path(__file__).parent)
_MIGRATION_LOCK = 0x6865_7465_726F


def config(connection: sa.Connection) -> Config:
    return Config(
        config_args={"script_location": _FOLDER.replace("%", "%%")},
        attributes={"connection": connection},
    )


def upgrade(database: Database) -> None:
    """In one transaction, and one process at a time."""
    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        command.upgrade(config(connection), "head")
