"""Webhooks, connections to a LIMS, and what is sent through them."""

from datetime import datetime
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator

from heterocell.schemas.base import Label, Metadata, Name, Request, example
from heterocell.schemas.resources import Page, Project, ReadOptions


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if (
        parts.scheme not in ("http", "https")
        or not parts.hostname
        or parts.port == 0
        or "@" in parts.netloc
    ):
        raise ValueError("give an http or https address, with no user name in it")
    return url


Url = Annotated[str, Field(max_length=2000, pattern=r"^[!-\[\]-~]+$"), AfterValidator(_check_url)]
_TIME = "2027-01-01T09:30:00Z"
_WEBHOOK = {
    "id": "webhook_1f2e3d4c5b6a79880716",
    "url": "https://lims.example.org/hook",
    "created_at": _TIME,
}
_LIMS = {
    "project": "apoptosis",
    "name": "notebook",
    "type": "elabftw",
    "url": "https://eln.example.org",
}
_CONNECTION = {
    **_LIMS,
    "id": "connection_6a5b4c3d2e1f00112233",
    "container": None,
    "created_at": _TIME,
}
_DELIVERY = {
    "id": "delivery_0f1e2d3c4b5a69788796",
    "job": "job_7c6b5a49382716050f1e",
    "connection": _WEBHOOK["id"],
    "status": "delivered",
    "created_at": _TIME,
    "due_at": None,
    "log": [{"at": _TIME, "outcome": "Delivered."}],
}
DeliveryStatus = Literal["waiting", "pending", "delivered", "failed"]


class WebhookRequest(Request):
    """An address to call whenever one of the project's jobs ends."""

    model_config = example({"url": _WEBHOOK["url"]})

    url: Url = Field(description="An http or https address, with no spaces in it.")


class Webhook(BaseModel):
    """An address that is called whenever one of the project's jobs ends."""

    model_config = example(_WEBHOOK)

    id: str
    url: str
    created_at: datetime
    disabled_at: datetime | None = Field(
        None, description="When it answered 410, which switched it off."
    )


class NewWebhook(Webhook):
    """A webhook that has just been made, with its secret."""

    model_config = example({**_WEBHOOK, "secret": "whsec_..."})

    secret: str = Field(description="Verifies the signatures. No other call returns it.")


class WebhookPage(Page[Webhook]):
    model_config = example({"items": [_WEBHOOK], "next_cursor": None})


class ConnectionRequest(Request):
    """A project's access to an eLabFTW or LabKey server."""

    model_config = example({**_LIMS, "secret": "3-0a1b..."})

    project: Project = Field(description="The name of the project that may use the connection.")
    name: Name = Field(
        description="The name by which jobs refer to it. An earlier connection of that name is "
        "replaced."
    )
    type: Literal["elabftw", "labkey"]
    url: Url = Field(description="The server's address, as a browser has it.")
    container: Name | None = Field(None, description="LabKey's project or folder.")
    secret: SecretStr = Field(min_length=1, max_length=1000, description="The LIMS's API key.")

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if (self.type == "labkey") != bool(self.container):
            raise ValueError("give container for labkey, and for no other type.")
        secret = self.secret.get_secret_value()
        if not (secret.isascii() and secret.isprintable()) or secret != secret.strip():
            raise ValueError("secret must be printable ASCII, with no space around it.")
        return self


class Connection(BaseModel):
    """A project's access to a LIMS, without its secret."""

    model_config = example(_CONNECTION)

    id: str
    project: str
    name: str
    type: Literal["elabftw", "labkey"]
    url: str
    container: str | None
    created_at: datetime


class ConnectionPage(Page[Connection]):
    model_config = example({"items": [_CONNECTION], "next_cursor": None})


class ImportRequest(Request):
    """From eLabFTW, an `experiment` and its `attachment`; from LabKey, a `query`."""

    model_config = example(
        {"connection": "notebook", "experiment": 17, "attachment": "mitosis.csv"}
    )

    connection: Name = Field(description="The name or id of the connection to the LIMS.")
    experiment: int | None = Field(None, ge=1, lt=2**32)
    attachment: int | Name | None = Field(
        None, description="The id or the file name of an attachment in eLabFTW."
    )
    query: Name | None = Field(None, description="The name of a LabKey list, or SCHEMA.QUERY.")
    view: Name | None = None
    filters: dict[Name, Label] = Field(
        {}, max_length=50, description="Columns that must equal a value."
    )
    read: ReadOptions = ReadOptions()
    metadata: Metadata = Field({})


class Attempt(BaseModel):
    """One try at a delivery."""

    at: datetime
    outcome: str


class Delivery(BaseModel):
    """The sending of one job's outcome to a webhook or a LIMS."""

    model_config = example(_DELIVERY)

    id: str
    job: str
    connection: str = Field(description="The id of a webhook or a connection.")
    status: DeliveryStatus = Field(description="`waiting`: the job has not ended.")
    created_at: datetime
    due_at: datetime | None = Field(description="The next attempt.")
    log: list[Attempt]


class DeliveryPage(Page[Delivery]):
    model_config = example({"items": [_DELIVERY], "next_cursor": None})
