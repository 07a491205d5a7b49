"""A mistaken request is refused in plain words that name the remedy."""

import pytest
from pydantic import BaseModel, TypeAdapter, ValidationError

from heterocell import RequestError
from heterocell.schemas.base import Request
from heterocell.schemas.jobs import REQUESTS, AnyRequest
from heterocell.schemas.problems import suggestion
from heterocell.service.faults import explained

DIED = {"type": "reaches", "of": "C3a", "threshold": 5000}
SIMULATION = {"kind": "simulation", "model": "caspase", "cells": 9, "t_end": 720}
SIMULATION |= {"readouts": {"died": DIED}}
MIXTURE = {"kind": "mixture", "dataset": "dataset_0", "observe": "x", "components": 2}


def refusal(request, **changes):
    body = {name: value for name, value in (request | changes).items() if value is not None}
    with pytest.raises(ValidationError) as caught:
        REQUESTS.validate_python(body)
    faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in caught.value.errors()]
    return explained(faults, body, AnyRequest)


@pytest.mark.parametrize(
    ("request_", "changes", "start"),
    [
        (SIMULATION, {"t_end": None}, "t_end: this is required. How long to simulate"),
        (SIMULATION, {"t_end": "12h"}, "t_end: give a number, without a unit"),
        (SIMULATION, {"t_end": 0}, "t_end: give a number of at least 1e-100."),
        (SIMULATION, {"cells": 10**9}, "cells: give a number of at most 100,000,000."),
        (SIMULATION, {"cells": 1.5}, "cells: give a whole number."),
        (
            SIMULATION,
            {"readouts": {"died": {"type": "reaches", "of": "C3a"}}},
            "readouts.died.threshold: this is required. A number, or a formula",
        ),
        (
            SIMULATION,
            {"readouts": {"died": {"of": "C3a"}}},
            "readouts.died.type: this is required. Choose from 'reaches', 'time_to'",
        ),
        (
            SIMULATION,
            {"vary": {"km8": 0.2}},
            'vary.km8: give an object in braces. For example, "vary": {"k1": {"cv": 0.2}}.',
        ),
        (SIMULATION, {"cv": 0.2}, "request: the field 'cv' belongs in an item of vary, not here."),
        (MIXTURE, {"event": "died"}, "request: the field 'event' belongs in observe, not here."),
        (
            MIXTURE,
            {"observe": {"value": "x", "family": "normal"}},
            "observe: the field 'family' belongs at the top level",
        ),
        (MIXTURE, {"replicates": "dish"}, "request: unknown field 'replicates'. Did you mean 're"),
        (MIXTURE, {"family": "Normal"}, "family: 'Normal' is not known. Did you mean 'normal'?"),
        (MIXTURE, {"outliers": False}, "outliers: give one word. Choose from 'set_aside', 'keep'."),
        (MIXTURE, {"components": "2"}, "components: write the number without quotes."),
        (MIXTURE, {"components": []}, "components: give at least 1, not 0."),
        (MIXTURE, {"condition": "*"}, "condition: '*' cannot be a name. Wildcards"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_field_and_the_remedy(request_, changes, start):
    assert refusal(request_, **changes).startswith(start)


def test_a_wildcard_in_vary_points_to_vary_all():
    assert '"vary_all": {"parameters": {"cv": 0.2}}' in refusal(SIMULATION, vary={"*": {"cv": 1}})


def test_one_mistake_is_told_once():
    fates = {"column": "fate", "observed": [["died"]]}
    assert refusal(MIXTURE, observe={"value": "x", "event": fates}) == (
        "observe.event.observed.0: give a single value: a number, a piece of text, or true or "
        "false."
    )
    assert refusal(SIMULATION, readouts=DIED).count("For example") == 1
    assert refusal(MIXTURE, shared=["sd"]).count("Choose from 'weight', 'mu', 'sigma'") == 1


def test_a_call_is_explained_by_its_own_body_and_shows_no_pattern(client):
    with pytest.raises(RequestError, match=r"^project: .* lower-case letters") as caught:
        client.create_key("My Lab")
    assert "^" not in caught.value.detail
    with pytest.raises(RequestError, match="belongs in observe"):
        client.submit(MIXTURE | {"limits": {"lower": 1}})


def test_a_formula_says_how_to_write_labels_and_odd_names(client):
    dataset = client.upload_dataset(b"strain,FL1-H\nwt,1\n")
    with pytest.raises(RequestError, match=r'no column \'wt\'.* strain == "wt".* `FL1-H`'):
        client.transform(dataset, where="strain == wt")


def test_a_misspelt_kind_is_not_answered_with_an_empty_list(client):
    with pytest.raises(RequestError, match="Did you mean 'mixture'"):
        list(client.jobs(kind="mixtures"))
    assert all(job.kind == "describe" for job in client.jobs(kind="describe"))


def test_every_choice_is_listed_with_the_closest_first():
    columns = [*(f"gene_{k}" for k in range(40)), "Mean GFP intensity", "minutes"]
    assert all(repr(name) in suggestion("time", columns) for name in columns)
    assert suggestion("gfp", columns).startswith("Choose from 'Mean GFP intensity', 'gene_0'")
    assert suggestion("minuts", columns).startswith("Did you mean 'minutes'? Choose from 'minutes'")
    assert suggestion("MINUTES", columns) == "Did you mean 'minutes'?"
    assert suggestion("x", ["K", "k"]) == "Choose from 'K', 'k'."


def test_of_very_many_choices_the_closest_are_shown():
    hint = suggestion("Cd8", [*(f"gene_{k}" for k in range(5000)), "CD8A", "CD8B"])
    assert "There are 5,002 to choose from, such as 'CD8" in hint
    assert "'CD8A'" in hint
    assert "'CD8B'" in hint
    assert len(hint) < 400


def parts_of_requests(model: type[BaseModel] = Request):
    for each in model.__subclasses__():
        yield each
        yield from parts_of_requests(each)


def test_the_examples_that_refusals_show_are_valid():
    fields = [field for model in parts_of_requests() for field in model.model_fields.values()]
    shown = [field for field in fields if field.examples]
    assert len(shown) > 40
    for field in shown:
        TypeAdapter(field.rebuild_annotation()).validate_python(field.examples[0])
