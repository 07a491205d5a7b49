"""What models, datasets, jobs and keys have in common: each belongs to one project."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import sqlalchemy as sa

from heterocell.schemas.problems import ConflictError, NotFoundError, quoted
from heterocell.schemas.resources import Page
from heterocell.store import tables
from heterocell.store.database import Database

Row = sa.Row[Any]
AnyPage = TypeVar("AnyPage", bound=Page[Any])


def _noun(table: sa.Table) -> str:
    return table.name.replace("ies", "y").removesuffix("s")


def find(
    connection: sa.Connection, table: sa.Table, project: str, resource: str, *columns: Any
) -> Row:
    """Another project's id gets the same answer as one that does not exist."""
    query = sa.select(*columns or [table]).where(table.c.project == project, table.c.id == resource)
    row = connection.execute(query).first() if resource.isprintable() else None
    if row is None:
        raise NotFoundError(
            f"There is no {_noun(table)} {quoted([resource])}. GET /v1/{table.name} lists them."
        )
    return row


def page(
    database: Database,
    kind: type[AnyPage],
    table: sa.Table,
    filters: Iterable[sa.ColumnElement[bool]],
    cursor: int | None,
    limit: int,
    item: Callable[[Row], Any] = lambda row: row._asdict(),
    *columns: Any,
) -> AnyPage:
    """Newest first."""
    query = sa.select(*columns or [table]).where(*filters)
    if cursor is not None:
        query = query.where(table.c.serial < cursor)
    with database.read() as connection:
        rows = connection.execute(query.order_by(table.c.serial.desc()).limit(limit + 1)).all()
    next_cursor = str(rows[limit - 1].serial) if len(rows) > limit else None
    return kind(items=list(map(item, rows[:limit])), next_cursor=next_cursor)


def delete(connection: sa.Connection, table: sa.Table, project: str, resource: str) -> None:
    row = find(
        connection, table, project, resource, table.c.get("job", table.c.get("parent", sa.null()))
    )
    if row[0]:
        raise ConflictError(f"Job {row[0]!r} made this {_noun(table)}. Delete that job instead.")
    inputs = tables.job_inputs.c
    family = sa.select(tables.jobs.c.id).where(
        (tables.jobs.c.id == resource) | (tables.jobs.c.parent == resource)
    )
    refers = (inputs.model == resource) | (inputs.dataset == resource) | inputs.producer.in_(family)
    users = connection.scalars(sa.select(inputs.job).where(refers).distinct().limit(20)).all()
    if users:
        raise ConflictError(
            f"These jobs refer to the {_noun(table)}: {quoted(users)}. Delete them first."
        )
    connection.execute(table.delete().where(table.c.id == resource))
    used = tables.idempotency_keys
    connection.execute(used.delete().where(used.c.resource == resource))
