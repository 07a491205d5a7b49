"""What datasets and fits are called in legends and tables, where several stand side by side."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from heterocell.schemas.base import Range, Where
from heterocell.workers.contract import Inputs

# What a job's dataset is called, after the dataset, fit or model that the job was given.
_MADE_FROM = {
    "transform": "{}, transformed",
    "mixture": "{}, fitted",
    "apply": "{}, with predictions",
    "synthesis": "Drawn from {}",
    "posterior": "Posterior of {}",
    "simulation": "Simulation of {}",
    "calibration": "Calibration of {}",
}
_LONGEST_SETTING = 40
_MOST_SETTINGS = 3
_MOST_STEPS = 3


def dataset_titles(inputs: Inputs, datasets: Sequence[str]) -> list[str]:
    """Return a different name for each dataset: its own, or one that says where it came from."""
    return distinct([_dataset_title(inputs, each, _MOST_STEPS) for each in datasets])


def fit_titles(inputs: Inputs, fits: Sequence[str]) -> list[str]:
    """Return a different name for each fit: its own, or the settings that set it apart."""
    requests = [inputs.request(each).model_dump(mode="json", by_alias=True) for each in fits]
    fields = [k for k in requests[0] if k not in ("seed", "metadata", "deliver", "dataset")]
    fields.sort(key=lambda field: (field != "components", field != "family"))
    differing = [k for k in fields if any(each.get(k) != requests[0][k] for each in requests)]

    def title(request: dict[str, Any]) -> str:
        settings = [_setting(field, request.get(field)) for field in differing]
        return ", ".join([each for each in settings if each][:_MOST_SETTINGS])

    plain = "Fit without " + ", ".join(differing) if differing else "Fit"
    return distinct([_given_name(each["metadata"]) or title(each) or plain for each in requests])


def distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a number after each that occurs more than once."""
    counts, taken = Counter(names), set(names)
    found = []
    for name in names:
        numbered = (f"{name} #{number}" for number in range(1, 2 * len(names) + 1))
        found.append(name if counts[name] == 1 else next(k for k in numbered if k not in taken))
        taken.add(found[-1])
    return found


def _given_name(metadata: dict[str, Any]) -> str | None:
    return name if isinstance(name := metadata.get("name"), str) else None


def _dataset_title(inputs: Inputs, dataset: str, steps: int) -> str:
    name, job = inputs.name(dataset), inputs.origin(dataset)
    if not isinstance(job, str):
        return name or f"Table of {inputs.n_rows(dataset):,} rows"
    return _job_title(inputs, job, steps) + (f" ({name})" if name != "dataset" else "")


def _job_title(inputs: Inputs, job: str, steps: int) -> str:
    request: Any = inputs.request(job)
    if given := _given_name(request.metadata):
        return given
    if not steps:
        return f"a {request.kind} job"
    if fit := getattr(request, "fit", None):
        source = _job_title(inputs, fit, steps - 1)
    elif model := getattr(request, "model", None):
        source = inputs.name(model) or "a model"
    elif request.dataset:
        source = _dataset_title(inputs, request.dataset, steps - 1)
    else:
        return f"Stack of {len(request.stack)} datasets"
    if request.kind == "transform" and request.where:
        return f"{source}, {_in_words(request.where)}"
    if request.kind == "transform" and request.gates:
        return f"{source}, {request.gates[-1].name or 'gated'}"
    return _MADE_FROM.get(request.kind, "Result of {}").format(source)


def _in_words(where: Where) -> str:
    if isinstance(where, str):
        return where
    choices = []
    for column, choice in where.items():
        if isinstance(choice, Range):
            low, high = (None if end is None else f"{end:g}" for end in (choice.min, choice.max))
            choices.append(" ≤ ".join(filter(None, [low, column, high])))
        else:
            values = choice if isinstance(choice, list) else [choice]
            choices.append(f"{column} = {' or '.join(map(str, values))}")
    return ", ".join(choices)


def _setting(field: str, value: Any) -> str:
    """Return a field of a request in a few words; none for one that was left out."""
    if value in (None, [], {}, False):
        return ""
    if field == "components":
        count = len(value) if isinstance(value, list) else value
        return "auto" if count == "auto" else f"{count} component{'s' * (count != 1)}"
    if field == "family":
        return str(value)
    if isinstance(value, dict | list) and all(isinstance(each, str) for each in value):
        is_settings = isinstance(value, dict) and field in ("observe", "replicate", "ode")
        value = True if is_settings else "+".join(value)
    text = value if isinstance(value, str) else json.dumps(value)
    return f"with {field}" if value is True or len(text) > _LONGEST_SETTING else f"{field} {text}"
