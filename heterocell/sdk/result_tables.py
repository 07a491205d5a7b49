"""Any result as a few flat tables, for people and for other systems."""

from collections.abc import Iterator
from typing import Any

from heterocell.schemas.base import JobResult
from heterocell.schemas.fit_uses import PredictionResult

Row = dict[str, Any]
# The first of these that a result has is its main table.
_MAIN = ("scores", "parameters", "ranking", "models", "summary", "datasets", "conditions")
_LEVELS = {
    "conditions": ("condition", "component"),
    "summary": ("readout",),
    "datasets": ("dataset", "condition"),
}
_LONGEST_LIST = 20


def tables_of(result: JobResult) -> dict[str, list[Row]]:
    """Return a result's tables by name, the main one first.

    `overview` has the single values. Long lists are left out.
    """
    tables: dict[str, list[Row]] = {}
    single: Row = {}
    fields = result.model_dump(mode="json", by_alias=True, exclude={"provenance"})
    if isinstance(result, PredictionResult):
        fields["curves"] = list(_curves(fields))
        fields["conditions"] = {k: v["components"] for k, v in fields["conditions"].items()}
    for name, value in fields.items():
        if name == "datasets" and _holds_objects(value):
            value = {each["dataset"]: each["conditions"] for each in value}
        if _holds_objects(value):
            tables[name] = list(_rows(value, _LEVELS.get(name, ("name",))))
        else:
            single.update(_cells(name, value))
    first = [name for name in _MAIN if name in tables][:1]
    return {**{name: tables[name] for name in first}, "overview": [single], **tables}


def _curves(prediction: Row) -> Iterator[Row]:
    for condition, each in prediction["conditions"].items():
        for k, value in enumerate(prediction["values"]):
            bands = {
                name: {end: values[k] for end, values in each[name].items()}
                for name in ("density", "survival")
                if each[name]
            }
            yield {"condition": condition, "value": value, **bands}


def _holds_objects(value: Any) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    return isinstance(items, list) and bool(items) and all(isinstance(item, dict) for item in items)


def _rows(value: Any, levels: tuple[str, ...]) -> Iterator[Row]:
    labelled = value.items() if isinstance(value, dict) else ((None, item) for item in value)
    for label, item in labelled:
        own = {} if label is None else {levels[0]: label}
        if len(levels) > 1 and _holds_objects(item):
            yield from (own | row for row in _rows(item, levels[1:]))
        else:
            yield own | dict(_cells("", item))


def _cells(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _cells(f"{name}.{key}" if name else key, item)
    elif not isinstance(value, list):
        yield name, value
    elif name.endswith("_ci") and len(value) == 2:
        yield from zip((f"{name}.lower", f"{name}.upper"), value, strict=True)
    elif 0 < len(value) <= _LONGEST_LIST and all(isinstance(item, str) for item in value):
        yield name, ", ".join(value)
