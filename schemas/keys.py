"""API keys."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from heterocell.schemas.base import Request, example
from heterocell.schemas.resources import Page

DEFAULT_PROJECT = "default"
Project = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9._-]{0,63}$")]
Access = Literal["read", "write"]
_KEY = {
    "id": "key_3d2c1b0a99887766554f",
    "project": "apoptosis",
    "name": "plate reader",
    "access": "write",
    "created_at": "2027-01-01T09:30:00Z",
}


class KeyRequest(Request):
    model_config = example({"project": "apoptosis", "name": "plate reader", "access": "write"})

    project: Project = Field(description="Made by its first key.")
    name: str | None = Field(None, max_length=200, pattern=r"^[^\x00]*$")
    access: Access = "write"


class Key(BaseModel):
    model_config = example(_KEY)

    id: str
    project: str
    name: str | None
    access: Access
    created_at: datetime


class NewKey(Key):
    model_config = example({**_KEY, "secret": "hc_..."})

    secret: str | None = Field(description="Shown once: null in the reply to a repeated request.")


class KeyPage(Page[Key]):
    model_config = example({"items": [_KEY], "next_cursor": None})
