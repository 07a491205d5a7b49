"""What validation finds wrong with a request, in plain words and with the remedy."""

import json
from collections.abc import Iterator, Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from heterocell.schemas.problems import UnknownFieldError, choices, quoted, suggestion

Fault = Mapping[str, Any]
_MOST_FAULTS = 5
# The fields that say which of several forms an object has.
_TAGS = ("kind", "type", "distribution")
# By the first word of pydantic's type of error, when a value has the wrong type.
_TYPES = {
    "model": "an object in braces",
    "dict": "an object in braces",
    "list": "a list in square brackets, even for one item",
    "tuple": "a list in square brackets",
    "string": "one piece of text",
    "float": "a number",
    "int": "a whole number",
    "bool": "true or false",
}
_REMEDIES = {
    "greater_than": "give a number above {gt}",
    "greater_than_equal": "give a number of at least {ge}",
    "less_than": "give a number below {lt}",
    "less_than_equal": "give a number of at most {le}",
    "finite_number": "give a finite number",
    "float_parsing": "give a number, without a unit or a percent sign",
    "too_short": "give at least {min_length}, not {actual_length}",
    "too_long": "give at most {max_length}",
    "string_too_short": "it is empty. Fill it in",
    "string_too_long": "give at most {max_length} characters",
    "string_pattern_mismatch": "it has a form or a character that is not allowed here",
    "missing": "this is required",
    "union_tag_not_found": "this is required",
    "json_invalid": "it is not valid JSON ({error})",
}
_NEED_DESCRIPTION = ("missing", "string_pattern_mismatch")


class _Place(NamedTuple):
    """A point in a request: its path, the types that it takes, and the field that it is in."""

    path: tuple[Any, ...]
    forms: list[Any]
    field: FieldInfo | None = None
    example: str = ""


def explained(faults: Sequence[Fault], body: Any, body_type: Any) -> str:
    """Return what is wrong with a call's parameters or body, each fault after its field's path."""
    by_path: dict[str, str] = {}
    for fault in faults[:_MOST_FAULTS]:
        part, *steps = fault["loc"]
        places = list(_places(steps, body, body_type, fault)) if part == "body" else []
        path = ".".join(str(step)[:80] for step in (places[-1].path if places else steps))
        message = _with_help(fault, places) if places else in_plain_words(fault)
        if path in by_path and _wanted_type(fault):
            # Each member of a union has refused the value.
            message = "give a single value: a number, a piece of text, or true or false."
        by_path[path] = message
    # The items of a list often have the same fault.
    first = {message: path for path, message in reversed(by_path.items())}
    return " ".join(_after(path, text) for path, text in by_path.items() if first[text] == path)


def in_plain_words(fault: Fault) -> str:
    """Return one of pydantic's errors as a sentence that names the remedy."""
    context = fault.get("ctx", {})
    if fault["type"] in ("union_tag_invalid", "literal_error"):
        valid = (context.get("expected_tags") or context["expected"]).split("'")[1::2]
        given = context.get("tag", fault["input"])
        if valid and isinstance(given, str):
            return f"{quoted([given])} is not known. {suggestion(given, valid)}"
        return f"give one word. {choices(valid)}" if valid else f"give {context['expected']}."
    if fault["type"] in _REMEDIES:
        shown = {k: f"{v:,.15g}" if isinstance(v, int | float) else v for k, v in context.items()}
        return _REMEDIES[fault["type"]].format(**shown) + "."
    if wanted := _wanted_type(fault):
        return f"give {wanted}."
    message: str = fault["msg"].removeprefix("Value error, ")
    return message if message.endswith((".", "?")) else f"{message}."


def _wanted_type(fault: Fault) -> str | None:
    is_of_type = fault["type"].endswith(("_type", "_parsing", "_from_float"))
    return _TYPES.get(fault["type"].partition("_")[0]) if is_of_type else None


def _after(path: str, message: str) -> str:
    """Return the message after its path. One about the whole request may name a field itself."""
    has_path = message.split()[0].endswith(":")
    return message if has_path and not path else f"{path or 'request'}: {message}"


def _with_help(fault: Fault, places: list[_Place]) -> str:
    """Return a fault in the body, with what the request's description says about its place."""
    here, message = places[-1], in_plain_words(fault)
    if fault["type"] == "missing" and not here.path:
        return "its body is empty. Send a JSON object."
    error = fault.get("ctx", {}).get("error")
    if isinstance(error, UnknownFieldError):
        if homes := _homes(error.name, places):
            hint = suggestion(error.name, error.known)
            return f"the field {error.name!r} belongs {homes}, not here. {hint}"
        return f"{message} {here.example}".strip()
    if fault["type"] == "union_tag_not_found":
        return f"{message} {choices(_words(here.forms))}"
    described = ((here.field and here.field.description) or "").replace("`", "")
    if fault["type"] == "literal_error":
        is_number = int in here.forms and str(fault["input"]).isdigit()
        return "write the number without quotes." if is_number else f"{message} {described}".strip()
    if fault["type"] in _NEED_DESCRIPTION:
        words = _words(here.forms)
        parts = (message, described, words and choices(words), here.example)
        return " ".join(part for part in parts if part)
    if fault["type"].startswith("model") and not here.example and (models := _models(here.forms)):
        return f"{message} Its fields are {quoted(_fields(models[0]), 30)}."
    is_of_shape = fault["type"].startswith(("model", "dict", "list", "tuple", "too_short"))
    return f"{message} {here.example}".strip() if is_of_shape else message


def _places(steps: list[Any], body: Any, body_type: Any, fault: Fault) -> Iterator[_Place]:
    """Yield the places from the whole body down to a fault, without the names of union members."""
    is_missing = fault["type"] == "missing"
    if fault["type"].startswith("union_tag"):
        steps, is_missing = [*steps, fault["ctx"]["discriminator"].strip("'")], True
    place = _Place((), _forms(body_type, body))
    yield place
    for number, step in enumerate(steps, 1):
        is_index = isinstance(body, list) and isinstance(step, int) and step < len(body)
        is_given = is_index or (isinstance(body, dict) and step in body)
        if is_given or (is_missing and number == len(steps)):
            body = body[step] if is_given else None
            place = _inside(place, step, body)
            yield place


def _inside(place: _Place, step: Any, value: Any) -> _Place:
    """Return the place of a field, of a list's item or of a dictionary's entry."""
    path = (*place.path, step)
    fields = [_fields(model)[step] for model in _models(place.forms) if step in _fields(model)]
    if fields:
        forms = [form for field in fields for form in _forms(field.annotation, value)]
        examples = fields[0].examples
        example = f"For example, {json.dumps({step: examples[0]})[1:-1]}." if examples else ""
        return _Place(path, forms, fields[0], example)
    forms = [form for item in _items(place.forms) for form in _forms(item, value)]
    return _Place(path, forms, place.field, place.example)


def _homes(name: str, places: list[_Place]) -> str:
    """Say where a field belongs: further out, or one level further in. Empty if nowhere."""
    for place in reversed(places[:-1]):
        if any(name in _fields(model) for model in _models(place.forms)):
            path = ".".join(str(step)[:80] for step in place.path)
            return f"directly in {path}" if path else "at the top level of the request"
    homes = []
    for model in _models(places[-1].forms)[:1]:
        for outer, field in _fields(model).items():
            forms = _forms(field.annotation)
            items = [form for item in _items(forms) for form in _forms(item)]
            for prefix, inner in (("", forms), ("an item of ", items)):
                if any(name in _fields(each) for each in _models(inner)):
                    homes.append(f"in {prefix}{outer}")
                    break
    return " or ".join(homes)


def _forms(annotation: Any, value: Any = None) -> list[Any]:
    """Return the types that an annotation allows, less those that the value's tag rules out."""
    if get_origin(annotation) is Annotated:
        return _forms(get_args(annotation)[0], value)
    if get_origin(annotation) not in (Union, UnionType):
        return [annotation]
    forms = [form for member in get_args(annotation) for form in _forms(member, value)]
    tagged = [
        model
        for model in _models(forms)
        for tag in _TAGS
        if isinstance(value, dict) and tag in value and tag in model.model_fields
        if value[tag] in get_args(model.model_fields[tag].annotation)
    ]
    return tagged or forms


def _models(forms: list[Any]) -> list[type[BaseModel]]:
    return [form for form in forms if isinstance(form, type) and issubclass(form, BaseModel)]


def _items(forms: list[Any]) -> list[Any]:
    return [get_args(form)[-1] for form in forms if get_origin(form) in (list, dict)]


def _words(forms: list[Any]) -> list[str]:
    """Return the words that a place takes, if it takes nothing else."""
    is_closed = all(get_origin(form) is Literal for form in forms)
    return [word for form in forms for word in get_args(form)] if is_closed else []


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}
