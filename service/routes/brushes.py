"""Brushes and gates, as the parameters of an address give them."""

from typing import Annotated

from fastapi import Query
from pydantic import TypeAdapter, ValidationError

from heterocell.schemas.base import Where
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.table_jobs import Polygon
from heterocell.service.faults import in_plain_words

Brush = Annotated[
    str | None, Query(description="The brush: a job's `where`, as JSON or a formula.")
]
_WHERE: TypeAdapter[Where] = TypeAdapter(Where)


def where_of(brush: str) -> Where:
    """Return the `where` that JSON or a formula states."""
    try:
        is_object = brush.lstrip().startswith("{")
        return _WHERE.validate_json(brush) if is_object else _WHERE.validate_python(brush)
    except ValidationError as error:
        raise _refusal("where", error, 'JSON such as {"km8": {"min": 400}}, or a formula') from None


def polygon_of(gate: str) -> Polygon:
    """Return the polygon that JSON states."""
    try:
        return Polygon.model_validate_json(gate)
    except ValidationError as error:
        raise _refusal("gate", error, "JSON with x, y and three or more vertices") from None


def _refusal(parameter: str, error: ValidationError, wanted: str) -> InvalidInputError:
    fault = in_plain_words(error.errors()[0])
    return InvalidInputError(f"{parameter}: {fault} It takes {wanted}.")
