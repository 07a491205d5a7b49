"""What all requests and results have in common."""

import json
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    JsonValue,
    Tag,
    model_validator,
)

from heterocell.schemas.problems import NO_WILDCARDS, UnknownFieldError


def _check_name(name: str) -> str:
    # The table library reads these as patterns.
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        raise ValueError(f"{name!r} cannot be a name. {NO_WILDCARDS}")
    if "\0" in name:
        raise ValueError("a name cannot hold the invisible character NUL. Type it again.")
    return name


Name = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_check_name)]
Formula = Annotated[str, Field(min_length=1, max_length=10_000)]
Positive = Annotated[float, Field(gt=0)]
Label = bool | int | float | str


def example(value: dict[str, Any]) -> ConfigDict:
    """Return the configuration that shows a model's example in the OpenAPI description."""
    return ConfigDict(json_schema_extra={"examples": [value]})


def _json_type(value: object) -> str:
    if isinstance(value, dict | BaseModel):
        return "object"
    if isinstance(value, list | tuple):
        return "list"
    return "text" if isinstance(value, str) else "number"


def by_json_type(expected: str) -> Discriminator:
    """Tell a union's members apart, so that an error speaks of the one that was meant."""
    return Discriminator(
        _json_type, custom_error_type="wrong_type", custom_error_message=f"give {expected}"
    )


NumberOrFormula = Annotated[
    Annotated[float, Tag("number")] | Annotated[Formula, Tag("text")],
    by_json_type("a number or a formula"),
]


class Request(BaseModel):
    """Part of a request: unknown fields and non-finite numbers are refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for name in given if isinstance(given, dict) else ():
            if name not in known:
                raise UnknownFieldError(name, known)
        return given


class Range(Request):
    """The values from `min` to `max`, ends included. An end that is left out is open."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min ({self.min:g}) is above max ({self.max:g}). Swap them.")
        return self


Choice = Annotated[
    Annotated[list[Label], Tag("list")]
    | Annotated[Range, Tag("object")]
    | Annotated[str, Tag("text")]
    | Annotated[bool | int | float, Tag("number")],
    by_json_type("a value, a list of values, or min and max"),
]
Where = Annotated[
    Annotated[dict[Name, Choice], Tag("object")] | Annotated[Formula, Tag("text")],
    by_json_type("the values to keep by column, or a formula such as 'dose > 1'"),
]


MAX_METADATA_BYTES = 65_536


def _check_metadata(metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if len(json.dumps(metadata, allow_nan=False)) > MAX_METADATA_BYTES:
        raise ValueError(f"it is over {MAX_METADATA_BYTES:,} bytes. Keep an id there instead")
    return metadata


Metadata = Annotated[dict[str, JsonValue], AfterValidator(_check_metadata)]


class Destination(Request):
    """An eLabFTW `experiment`, or a LabKey `list`."""

    connection: Name = Field(description="The name or id of the connection to the LIMS.")
    experiment: int | None = Field(None, ge=1, lt=2**32)
    list: Name | None = None
    table: Name | None = Field(
        None, description="Which table goes into a LabKey list. By default the result's main table."
    )


class JobRequest(Request):
    """The fields that every kind of job takes."""

    seed: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="The same seed gives the same result. If left out, one is drawn and reported.",
    )
    metadata: Metadata = Field(
        {},
        description="Your own notes, which come back with the job.",
        examples=[{"sample": "S-17"}],
    )
    deliver: list[Destination] = Field(
        [],
        max_length=10,
        description="Sends the result to a LIMS.",
        examples=[[{"connection": "notebook", "experiment": 17}]],
    )


class Notice(BaseModel):
    """Something about a result that a person or program should act on."""

    code: str
    message: str


class Provenance(BaseModel):
    """What it takes to repeat a job."""

    request: dict[str, JsonValue] = Field(description="With its defaults filled in.")
    inputs: dict[str, str] = Field(description="The SHA-256 of each model, dataset and fit, by id.")
    version: str


class JobResult(BaseModel):
    """The fields that every kind of result has."""

    seed: int
    warnings: list[Notice]
    provenance: Provenance | None = None


class RowCounts(BaseModel):
    """What became of a dataset's rows in a job."""

    used: int
    filtered: int = Field(description="Rows left out by `where`.")
    failed: int = Field(description="Cells whose simulation failed.")
    missing: int = Field(description="Rows left out because a value that the job needs is empty.")
