"""Any result as a few flat tables, for people and for other systems."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from heterocell.schemas.base import JobResult

Row = dict[str, Any]
# The first of these that a result has is its main table.
_MAIN = (
    "indices",
    "scores",
    "parameters",
    "ranking",
    "models",
    "summary",
    "datasets",
    "conditions",
)
_LEVELS = {
    "indices": ("readout", "name"),
    "intrinsic_noise": ("readout",),
    "conditions": ("condition", "component"),
    "summary": ("readout",),
}
_LONGEST_LIST = 20


def tables_of(result: "JobResult | Mapping[str, Any]") -> dict[str, list[Row]]:
    """Return the tables of a result or of its JSON by name, the main one first.

    `overview` has the single values. Long lists are left out.
    """
    tables: dict[str, list[Row]] = {}
    single: Row = {}
    if not isinstance(result, Mapping):
        result = result.model_dump(mode="json", by_alias=True)
    fields = {name: value for name, value in result.items() if name != "provenance"}
    kind = fields["kind"]
    if kind == "prediction":
        fields["curves"] = list(_curves(fields))
        fields["conditions"] = {k: v["components"] for k, v in fields["conditions"].items()}
    if kind == "sensitivity":
        fields |= _sensitivities(fields)
    if kind == "calibration":
        fields |= _calibration(fields)
    if kind == "simulation" and fields["conditions"]:
        by_condition = {name: each["summary"] for name, each in fields["conditions"].items()}
        fields["readouts"] = list(_rows(by_condition, ("condition", "readout")))
    if kind == "describe":
        fields["datasets"] = list(_described(fields["datasets"]))
    if kind == "comparison":
        fields |= _comparison(fields)
    if kind == "selection":
        fields["ranking"] = [_with_components(each) for each in fields["ranking"]]
    main: tuple[str, ...] = _MAIN
    if "subpopulations" in fields:
        fields["subpopulations"] = list(_subpopulations(result))
        fields["differences"] = list(_differences(result))
        # Where `auto` chose the components, they are only a means to draw the subpopulations.
        fits = [fields, *(each["fit"] or {} for each in fields.get("groups", {}).values())]
        main = ("subpopulations", *main) if any(each.get("candidates") for each in fits) else main
    for name, value in fields.items():
        if _holds_objects(value):
            tables[name] = list(_rows(value, _LEVELS.get(name, ("name",))))
        else:
            single.update(_cells(name, value))
    first = [name for name in main if name in tables][:1]
    return {**{name: tables[name] for name in first}, "overview": [single], **tables}


def _subpopulations(fit: Mapping[str, Any]) -> Iterator[Row]:
    def ends(name: str, found: Row | None) -> Row:
        values = (found[key] if found else None for key in ("estimate", "lower", "upper"))
        return dict(zip((name, f"{name}.lower", f"{name}.upper"), values, strict=True))

    for condition, (name, each) in product(fit["conditions"], fit["subpopulations"].items()):
        if own := each["conditions"].get(condition):
            row = {"condition": condition, "subpopulation": name, **ends("share", own["share"])}
            row |= {"assigned_share": own["assigned_share"], "components": own["components"]}
            for column, median in own["medians"].items():
                row |= ends(f"median.{column}", median)
            yield row if own["medians"] else row | ends("median", own["median"])


def _differences(fit: Mapping[str, Any]) -> Iterator[Row]:
    """Yield why fitted and assigned shares differ, which is too long for the main table."""
    for condition, (name, each) in product(fit["conditions"], fit["subpopulations"].items()):
        if difference := each["conditions"].get(condition, {}).get("difference"):
            yield {"condition": condition, "subpopulation": name, "difference": difference}


def _described(datasets: list[Row]) -> Iterator[Row]:
    for each in datasets:
        own = {"dataset": each["dataset"], "name": each.get("name") or each["dataset"]}
        yield from (own | row for row in _rows(each["conditions"], ("condition",)))


def _comparison(result: Row) -> Row:
    """Return the models and tests of a comparison, with the name of each fit beside its id."""
    names = {each["fit"]: each.get("name") or each["fit"] for each in result["models"]}
    return {
        "models": [each | {"name": names[each["fit"]]} for each in result["models"]],
        "tests": [
            each | {f"{side}_name": names.get(each[side]) for side in ("smaller", "larger")}
            for each in result["tests"]
        ],
    }


def _with_components(model: Row) -> Row:
    """Add to a model of a selection, in a few words, which conditions lack which components."""
    structure = model["structure"]
    lacking = {
        name: [condition for condition, own in structure.items() if name not in own]
        for name in dict.fromkeys(name for own in structure.values() for name in own)
    }
    words = (
        f"{name} (not in {', '.join(where)})" if where else name for name, where in lacking.items()
    )
    return {**model, "components": "; ".join(words)}


def _sensitivities(result: Row) -> Row:
    """Return the parts of a sensitivity result that nest too deep for `_rows`, as rows."""

    def rows(found: Row, part: str) -> Iterator[Row]:
        return _rows({k: v for k, v in found[part].items() if v}, _LEVELS[part])

    def by_condition(part: str) -> list[Row]:
        conditions = result["conditions"].items()
        return [{"condition": k, **row} for k, v in conditions for row in rows(v, part)]

    return {
        "indices": list(rows(result, "indices")),
        "conditions": by_condition("indices"),
        "noise_by_condition": by_condition("intrinsic_noise"),
    }


def _calibration(result: Row) -> Row:
    """Return the parts of a calibration's result that go by subpopulation or by item, as rows."""
    weights, pairs = result["weights"], result["correlations"].items()
    spreads = _rows(result["population"], ("subpopulation", "name"))
    return {
        "population": [{**row, "weight": weights[row["subpopulation"]]} for row in spreads],
        "correlations": [{"subpopulation": k, **pair} for k, own in pairs for pair in own],
        "data": [
            {"item": number, "measure": name, **counts, "rows": item["rows"]}
            for number, item in enumerate(result["data"])
            for name, counts in item["observations"].items()
        ],
    }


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
