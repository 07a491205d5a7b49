"""The calls on keys, for the admin key only."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends

from heterocell.schemas.problems import ForbiddenError
from heterocell.schemas.resources import KeyPage, KeyRequest, NewKey
from heterocell.service import routing
from heterocell.service.context import Call, Context, Cursor, Limit, short_text
from heterocell.service.idempotency import IdempotencyKey, once
from heterocell.store import catalogue, keys, tables
from heterocell.store.database import new_id

router = routing.router("keys")


async def _admin(call: Call) -> Context:
    if not call.is_admin:
        raise ForbiddenError("Only the admin key can do this.")
    return call


AdminCall = Annotated[Context, Depends(_admin)]


@router.post("", status_code=201)
def create_key(call: AdminCall, request: KeyRequest, key: IdempotencyKey = None) -> NewKey:
    """Make a key for a project. Only this reply shows its secret."""
    new = new_id("key")
    secret = keys.new_secret()

    def store(connection: sa.Connection) -> None:
        keys.add(connection, new, secret, request)

    made = once(call, key, request.model_dump_json(), new, lambda: store)
    with call.database.read() as connection:
        row = catalogue.find(connection, tables.keys, request.project, made)
    return NewKey(**row._mapping, secret=secret if made == new else None)


@router.get("")
def list_keys(
    call: AdminCall,
    project: Annotated[str | None, short_text("Only those of this project.")] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> KeyPage:
    """List the keys, newest first, without their secrets."""
    filters = catalogue.filters(tables.keys, project) if project else []
    return catalogue.page(call.database, KeyPage, tables.keys, filters, cursor, limit)


@router.delete("/{id}", status_code=204)
def revoke_key(call: AdminCall, id: str) -> None:
    """Revoke a key."""
    with call.database.write() as connection:
        catalogue.delete_row(connection, tables.keys, "key", id)
