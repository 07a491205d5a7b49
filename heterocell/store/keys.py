"""API keys. Only their hashes are stored: a key is random, so a fast hash is enough."""

import hashlib
import secrets

import sqlalchemy as sa

from heterocell.schemas.resources import Key, KeyRequest
from heterocell.store.tables import keys


def new_secret() -> str:
    """Return the secret of a new key, with 256 random bits."""
    return f"hc_{secrets.token_urlsafe(32)}"


def digest_of(secret: str) -> str:
    """Return the hash under which a secret is stored."""
    return hashlib.sha256(secret.encode()).hexdigest()


def add(connection: sa.Connection, key: str, secret: str, request: KeyRequest) -> None:
    """Store a key, with only the hash of its secret."""
    connection.execute(keys.insert(), {"id": key, "digest": digest_of(secret), **dict(request)})


def holder(connection: sa.Connection, secret: str) -> Key | None:
    """Return the key that has this secret, or None."""
    row = connection.execute(keys.select().where(keys.c.digest == digest_of(secret))).first()
    return Key(**row._mapping) if row else None
