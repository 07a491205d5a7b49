"""What all requests and results have in common."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, JsonValue, Tag, model_validator

from heterocell.schemas.problems import suggestion

Name = Annotated[str, Field(min_length=1, max_length=200)]
Formula = Annotated[str, Field(min_length=1, max_length=10_000)]
Positive = Annotated[float, Field(gt=0)]
Label = bool | int | float | str


def example(value: dict[str, Any]) -> ConfigDict:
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
        _json_type, custom_error_type="wrong_type", custom_error_message=f"Give {expected}"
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
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(f"unknown field {name!r}. {suggestion(name, cls.model_fields)}")
        return given


class Range(Request):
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
    by_json_type("columns with the values to keep, or a formula"),
]


class JobRequest(Request):
    seed: int | None = Field(None, ge=0, lt=2**63, description="Drawn and reported if left out.")
    metadata: dict[str, JsonValue] = Field({}, description="Free; returned with the job.")


class Notice(BaseModel):
    """Something about a result that a person or program should act on."""

    code: str
    message: str


class JobResult(BaseModel):
    seed: int
    warnings: list[Notice]


class RowCounts(BaseModel):
    """What became of a dataset's rows in a job."""

    used: int
    filtered: int = Field(description="Left out by `where`.")
    failed: int = Field(description="Cells whose simulation failed.")
    missing: int = Field(description="Left out for an empty value that the job needs.")
