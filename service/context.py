"""What the routes share."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from pydantic import JsonValue, TypeAdapter, ValidationError

from heterocell.schemas.base import Metadata
from heterocell.schemas.problems import InvalidInputError
from heterocell.service.faults import in_plain_words
from heterocell.store import catalogue
from heterocell.store.database import Database
from heterocell.store.settings import Settings


@dataclass
class Services:
    """What all calls in one process share."""

    settings: Settings
    database: Database


@dataclass
class Context:
    """One call, by a caller who has been let in."""

    services: Services
    project: str
    is_admin: bool = False
    # The path and the query.
    address: str = ""

    @property
    def database(self) -> Database:
        return self.services.database

    @property
    def settings(self) -> Settings:
        return self.services.settings


async def _context(request: Request) -> Context:
    caller = request.state.caller
    address = f"{request.url.path}?{sorted(request.query_params.multi_items())}"
    return Context(request.app.state.services, caller.project, caller.is_admin, address)


_METADATA: TypeAdapter[dict[str, JsonValue]] = TypeAdapter(Metadata)


async def _metadata(
    metadata: Annotated[
        str, Query(description='A JSON object, such as {"sample": "S-17"}.')
    ] = "{}",
) -> dict[str, JsonValue]:
    try:
        return _METADATA.validate_json(metadata)
    except ValidationError as error:
        fault = in_plain_words(error.errors()[0])
        raise InvalidInputError(f"metadata: {fault} It takes a JSON object.") from None


def short_text(description: str) -> Any:
    """Return the declaration of a query parameter that holds a short text."""
    return Query(max_length=255, pattern=r"^[^\x00]*$", description=description)


def base_name(filename: str | None) -> str | None:
    """Return an uploaded file's name without its folders, on any operating system."""
    return filename and re.split(r"[/\\]", filename.replace("\0", ""))[-1][:255]


Call = Annotated[Context, Depends(_context)]
MetadataQuery = Annotated[dict[str, JsonValue], Depends(_metadata)]
NEXT_CURSOR = "The last page's `next_cursor`."
Cursor = Annotated[str | None, Query(pattern=catalogue.CURSOR, description=NEXT_CURSOR)]
Limit = Annotated[int, Query(ge=1, le=1000)]
