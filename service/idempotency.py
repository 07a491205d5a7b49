"""A POST that is repeated with its Idempotency-Key makes nothing new."""

import hashlib
from collections.abc import Callable
from typing import Annotated

import sqlalchemy as sa
from fastapi import Header
from sqlalchemy.exc import IntegrityError

from heterocell.schemas.problems import InvalidInputError
from heterocell.service.context import Context
from heterocell.store.tables import idempotency_keys as used

IdempotencyKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        max_length=255,
        description="Repeat a call with it, and get what the first one made.",
    ),
]
Store = Callable[[sa.Connection], object]


def once(
    call: Context, key: str | None, content: str, resource: str, prepare: Callable[[], Store]
) -> str:
    """Return the id of what this call, or an earlier one with its key, has stored.

    `prepare` does the slow work, and returns what stores its outcome under the id `resource`.
    """
    fingerprint = hashlib.sha256(f"{call.address} {content}".encode()).hexdigest()
    if earlier := _earlier(call, key, fingerprint):
        return earlier
    store = prepare()
    call.database.check_room(0)
    try:
        with call.database.write() as connection:
            if key:
                row = {"project": call.project, "key": key, "fingerprint": fingerprint}
                connection.execute(used.insert(), row | {"resource": resource})
            store(connection)
    except IntegrityError:
        if earlier := _earlier(call, key, fingerprint):
            return earlier
        raise
    return resource


def _earlier(call: Context, key: str | None, fingerprint: str) -> str | None:
    if not key:
        return None
    query = used.select().where(used.c.project == call.project, used.c.key == key)
    with call.database.read() as connection:
        row = connection.execute(query).first()
    if row and row.fingerprint != fingerprint:
        raise InvalidInputError("Idempotency-Key: it was used for another request. Send a new one.")
    return str(row.resource) if row else None
