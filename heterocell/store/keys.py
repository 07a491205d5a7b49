"""API keys. Only their hashes are stored: a key is random, so a fast hash is enough."""

import hashlib
import secrets

import sqlalchemy as sa

from heterocell.schemas.keys import Key, KeyRequest
from heterocell.schemas.problems import NotFoundError, quoted
from heterocell.store.tables import keys


def new_secret() -> str:
    return f"hc_{secrets.token_urlsafe(32)}"


def digest_of(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def add(connection: sa.Connection, key: str, secret: str, request: KeyRequest) -> None:
    connection.execute(keys.insert(), {"id": key, "digest": digest_of(secret), **dict(request)})


def holder(connection: sa.Connection, secret: str) -> Key | None:
    row = connection.execute(keys.select().where(keys.c.digest == digest_of(secret))).first()
    return Key(**row._mapping) if row else None


def revoke(connection: sa.Connection, key: str) -> None:
    if (
        not key.isprintable()
        or not connection.execute(keys.delete().where(keys.c.id == key)).rowcount
    ):
        raise NotFoundError(f"There is no key {quoted([key])}. GET /v1/keys lists them.")
