"""What a project stores besides jobs: models, datasets and API keys."""

from datetime import datetime
from operator import not_
from typing import Annotated, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, Field, JsonValue, model_validator

from heterocell.schemas.base import Label, Name, Request, example

Item = TypeVar("Item")

_MODEL = {
    "id": "model_5f0c1d2e3a4b6c7d8e9f",
    "name": "decay.ant",
    "created_at": "2027-01-01T09:30:00Z",
    "species": [{"name": "A", "value": 10}],
    "parameters": [{"name": "k", "value": 0.1}],
    "compartments": [{"name": "cell", "value": 1}],
    "reactions": ["decay"],
    "n_events": 0,
    "time_units": "minute",
}
_DATASET = {
    "id": "dataset_0a1b2c3d4e5f60718293",
    "name": "mitosis.csv",
    "created_at": "2027-01-01T09:30:00Z",
    "n_rows": 934,
    "columns": [{"name": "strain", "type": "text"}, {"name": "minutes", "type": "number"}],
    "job": None,
    "metadata": {"sample": "S-17"},
    "sha256": "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
    "reading": {"format": "csv", "separator": ";", "decimal": ",", "header_line": 3},
}


class Page(BaseModel, Generic[Item]):
    """One page of a list."""

    items: list[Item]
    next_cursor: str | None = Field(description="Pass as `cursor` for more; null at the end.")


class Symbol(BaseModel):
    """A species, parameter or compartment of a model."""

    name: str
    value: float | None = Field(description="At time 0; null where the model gives none.")
    units: str | None = Field(None, description="Null where the model states none.")
    settable: bool = Field(True, description="False where an assignment rule holds the value.")


class ModelDescription(BaseModel):
    """The names and initial values that a model defines."""

    species: list[Symbol]
    parameters: list[Symbol]
    compartments: list[Symbol]
    reactions: list[str]
    n_events: int
    time_units: str | None


class Model(ModelDescription):
    """An uploaded or built-in ODE model."""

    model_config = example(_MODEL)

    id: str
    name: str | None
    created_at: datetime | None = Field(description="Null for a built-in model.")


class ModelPage(Page[Model]):
    model_config = example({"items": [_MODEL], "next_cursor": None})


ColumnType = Literal["number", "integer", "boolean", "text"]
TYPES: dict[ColumnType, type] = {"number": float, "integer": int, "boolean": bool, "text": str}


class Bins(BaseModel):
    """A value v stands for v ± step/2 or, on the log scale, for log10(v) ± step/2."""

    scale: Literal["linear", "log"]
    step: float


class Detector(BaseModel):
    """A value at or beyond a limit is censored there."""

    lower: float | None
    upper: float | None
    bins: Bins | None


class Gate(BaseModel):
    """Rows were kept only where the column lies in this range, ends included. Null is open."""

    lower: float | None = None
    upper: float | None = None
    ambiguous: str | None = Field(
        None, description="Why no one range says which values were kept, if none does."
    )


class Column(BaseModel):
    """A dataset's column, with what is known of its censoring and truncation."""

    name: str
    type: ColumnType
    role: Literal["id", "group", "varied", "readout", "status", "observed", "membership"] | None = (
        None
    )
    censored: bool = Field(
        False, description="An empty value means later than the column `NAME_until`."
    )
    detector: Detector | None = None
    gate: Gate | None = None
    formula: str | None = Field(None, description="What it was derived by.")
    unit: str | None = Field(None, description="As the file or the model states it.")
    stain: str | None = Field(
        None, description="The stain of an FCS channel. A request can name the column by it."
    )
    compensated: bool | None = Field(
        None, description="Whether spillover was taken out; null where no matrix shows any."
    )

    order: list[str] = Field(
        [], exclude_if=not_, description="The labels that come first, in results and plots."
    )

    @property
    def label(self) -> str:
        """The name with its stain and unit, for the axis of a plot."""
        named = f"{self.name}: {self.stain}" if self.stain else self.name
        return f"{named} ({self.unit})" if self.unit else named


class Reading(BaseModel):
    """How an uploaded file was read."""

    format: Literal["csv", "parquet", "workbook", "json", "fcs", "h5ad"]
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    header_line: int | None = Field(None, description="The lines above it were taken as a title.")
    empty_rows: int = Field(0, description="These were left out.")
    compensated: bool | None = Field(
        None, description="FCS: whether a spillover matrix was applied."
    )
    uncompensated: list[str] = Field([], description="Channels with spillover left in them.")
    notes: list[str] = []


class ReadOptions(Request):
    """How to read a file, where it cannot tell by itself."""

    decimal: Literal["point", "comma"] | None = Field(
        None,
        description="The decimal mark, where a number such as 1,234 could be read in two ways.",
    )
    sheet: Name | None = Field(None, description="The sheet to read, if a workbook has several.")
    header_line: int | None = Field(
        None, ge=1, le=10_000, description="The number of the line that names the columns."
    )
    compensate: bool | None = Field(
        None,
        description="Whether to apply the FCS file's spillover matrix. By default it is applied "
        "to a folder of tubes, and not to a single file.",
    )
    spillover: Name | None = Field(None, description="A dataset with the matrix to apply instead.")
    plate_map: Name | None = Field(None, description="A dataset with a row for each tube or well.")
    data_set: int | None = Field(
        None, ge=1, description="The data set to read, if an FCS file has several."
    )
    layer: Name | None = Field(
        None, description="The layer of an .h5ad file to read in place of X, or `raw`."
    )
    genes: list[Name] = Field(
        [], description="The genes to read from an .h5ad file. By default all."
    )
    names_to: Name | None = Field(
        None,
        description="If each group has a column of its own: a new column for the groups' names.",
    )
    values_to: Name | None = Field(
        None, description="With `names_to`: a new column for the values."
    )
    keep: list[Name] = Field(
        [], description="With `names_to`: the columns that are not groups, and stay as they are."
    )

    @model_validator(mode="after")
    def _check_wide(self) -> Self:
        if bool(self.names_to) != bool(self.values_to) or (self.keep and not self.names_to):
            raise ValueError("a wide sheet needs both names_to and values_to.")
        return self

    @model_validator(mode="after")
    def _check_spillover(self) -> Self:
        if self.spillover and self.compensate is False:
            raise ValueError("spillover is for compensating. Leave out one of the two.")
        return self


class Dataset(BaseModel):
    """A table with one row per cell, uploaded or made by a job."""

    model_config = example(_DATASET)

    id: str
    name: str | None
    created_at: datetime
    n_rows: int | None = Field(description="Null until the job that makes it has succeeded.")
    columns: list[Column]
    job: str | None = Field(description="The job that makes it; null for an upload.")
    metadata: dict[str, JsonValue]
    sha256: str | None = Field(description="Of the uploaded file, or of the stored rows.")
    reading: Reading | None


class Renaming(Request):
    """The new name of a dataset or a job."""

    model_config = example({"name": "TRAIL, second repeat"})

    name: str = Field(min_length=1, max_length=255, pattern=r"^[^\x00]*$")


class DatasetPage(Page[Dataset]):
    model_config = example({"items": [_DATASET], "next_cursor": None})


class RowPage(Page[dict[str, Label | None]]):
    model_config = example({"items": [{"strain": "wt", "minutes": 95}], "next_cursor": "1"})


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
    """An API key to make for a project."""

    model_config = example({"project": "apoptosis", "name": "plate reader", "access": "write"})

    project: Project = Field(
        description="The project's name: up to 64 lower-case letters, digits, dots, dashes and "
        "underscores, beginning with a letter or digit. A project exists once it has "
        "a key."
    )
    name: str | None = Field(None, max_length=200, pattern=r"^[^\x00]*$")
    access: Access = "write"


class Key(BaseModel):
    """An API key, without its secret."""

    model_config = example(_KEY)

    id: str
    project: str
    name: str | None
    access: Access
    created_at: datetime


class NewKey(Key):
    """A key that has just been made, with its secret."""

    model_config = example({**_KEY, "secret": "hc_..."})

    secret: str | None = Field(description="Shown once: null in the reply to a repeated request.")


class KeyPage(Page[Key]):
    model_config = example({"items": [_KEY], "next_cursor": None})


class Health(BaseModel):
    model_config = example({"status": "ok"})

    status: Literal["ok"] = "ok"
