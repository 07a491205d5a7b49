"""What names in a model mean, and which models and requests are refused."""

import math

import pytest
from pytest import approx  # noqa: PT013

from heterocell.engine.models.model_files import built_in_sbml, read_model, to_sbml
from heterocell.schemas.problems import InvalidInputError

FINAL = {"last": {"type": "final", "of": "A"}}
DECAY = "J: A => ; k * A; A = 10; k = 0.5; twice := 2 * A"


def with_local_parameters():
    sbml = to_sbml(b"first: A => ; k * A; second: B => ; k * B; A = 1; B = 1; k = 9")
    local = '<listOfLocalParameters><localParameter id="k" value="{}"/></listOfLocalParameters>'
    head, middle, tail = sbml.split("</kineticLaw>")
    return "</kineticLaw>".join([head + local.format(1), middle + local.format(2), tail])


def test_initial_assignments_follow_each_cell(simulate):
    model = "=> A; s; A => ; d * A; A = s / d; s = 2 * p; p = 3; d = 0.5"
    _, tables = simulate(model, cells=20, vary={"p": {"cv": 0.5}}, t_end=1e-6, readouts=FINAL)
    assert tables["dataset"]["last"].to_numpy() == approx(4 * tables["dataset"]["p"].to_numpy())


def test_a_given_name_replaces_its_own_initial_assignment(read):
    model = "A => ; 0 * A; A = 2 * s; s = 2 * p; p = 3"
    assert read(model, "final", "A", 1, {"set": {"s": 1, "p": 100}}) == 2


def test_amounts_and_concentrations(read):
    model = """compartment c = 4; species A in c; substanceOnly species N in c
    J: => A; 1; => N; 1; A = 1; N = 1"""
    assert read(model, "final", "A", 8) == approx(3)
    assert read(model, "final", "N", 8) == approx(9)
    assert read(model, "final", "A", 8, {"set": {"A": 10, "c": 2}}) == approx(14)
    assert read(model, "integral", "J", 8) == approx(8)


def test_a_growing_compartment_dilutes(read):
    model = "compartment c = 1; c' = c; species A in c = 1; => A; 0"
    assert read(model, "final", "A", 2) == approx(math.exp(-2), rel=1e-5)


def test_an_intervention_that_sets_a_compartment_and_a_concentration_in_it(read):
    model = "compartment c = 1; species A in c = 1, B in c = 1; => A; 0; => B; 0"
    options = {"interventions": [{"at": 1, "set": {"c": "2 * c", "A": 5}}]}
    assert read(model, "final", "A", 2, options) == approx(5)
    assert read(model, "final", "B", 2, options) == approx(0.5)


def test_two_local_parameters_with_one_name(read):
    options = {"set": {"second.k": 3}}
    assert read(with_local_parameters(), "final", "A", 1, options) == approx(math.exp(-1), 1e-5)
    assert read(with_local_parameters(), "final", "B", 1, options) == approx(math.exp(-3), 1e-5)
    assert read(with_local_parameters(), "final", "first.k + k", 1) == 10


@pytest.mark.parametrize(
    "name", ["lambda", "E", "I", "S", "pi", "v0", "time", "exp", "and", "cell", "status", "_"]
)
def test_no_identifier_collides(simulate, name):
    model = to_sbml(b"odd => ; odd; odd = 1").replace("odd", name)
    readouts = {"last": {"type": "final", "of": f"`{name}`"}}
    _, tables = simulate(model, vary={name: {"median": 3, "cv": 0}}, t_end=1, readouts=readouts)
    assert tables["dataset"].row(0) == (0, 3, approx(3 / math.e, rel=1e-5), "ok")


def test_submodels_have_flattened_names(read):
    model = "model part()\n x' = -k * x; x = 1; k = 1\nend\nmodel whole()\n sub: part()\nend"
    assert read(model, "final", "sub__x", 1, {"set": {"sub__k": 2}}) == approx(math.exp(-2), 1e-5)


def test_the_description_lists_what_can_vary():
    _, description = read_model(built_in_sbml("caspase").encode())
    species = {each.name: each for each in description.species}
    assert (species["IAP"].value, species["IAP"].units) == (approx(40_000), "item")
    assert (len(description.parameters), description.time_units) == (19, "minute")
    parameters = read_model(DECAY.encode())[1].parameters
    assert [(p.name, p.value, p.settable) for p in parameters] == [
        ("k", 0.5, True),
        ("twice", 20, False),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_windows_saves_them(encoding):
    text = "// 5 µM\r\nA => ; k * A\r\nA = 10\r\nk = 0.5\r\n"
    assert read_model(text.encode(encoding))[1].species[0].value == 10


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("", "empty"),
        ("A => => B", "neither SBML nor valid Antimony"),
        ("<sbml", "not valid at line"),
        ("<html></html>", "not valid at line"),
        ('<!DOCTYPE x [<!ENTITY y "z">]><sbml/>', "DOCTYPE"),
        ('import "other.ant"', "imports another file"),
        ("J: A => B;", "no rate law"),
    ],
)
def test_a_faulty_model_is_refused_by_name(model, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_model(model.encode())


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"set": {"kk": 1}}, "set: the model has no symbol 'kk'. Did you mean 'k'"),
        ({"set": {"twice": 1}}, "computes 'twice' by an algebraic or an assignment rule"),
        ({"readouts": {"x": {"type": "max", "of": "B"}}}, "readouts.x.of: .* no symbol 'B'"),
        ({"readouts": {"status": FINAL["last"]}}, "two columns named 'status'"),
        ({"interventions": [{"at": 0, "set": {"k": "2 *"}}]}, "interventions: k: expected"),
        ({"trajectories": {"times": [0], "of": {"x": "A"}, "cells": [1]}}, "numbered 0 to 0"),
        ({"cells": 10**8, "conditions": {"a": {}, "b": {}}}, "the limit is 100,000,000"),
        ({"vary": {"k": {"distribution": "normal", "sd": 1, "max": -1}}}, "vary.k: no values"),
        ({"correlations": [{"between": ["k", "A"], "rho": 0.5}]}, "'A' is not varied"),
    ],
)
def test_a_faulty_request_is_refused_by_name(simulate, request_, cause):
    with pytest.raises(InvalidInputError, match=cause):
        simulate(DECAY, **{"t_end": 1, "readouts": FINAL, **request_})


def test_a_value_that_the_model_leaves_open_must_be_given(simulate, read):
    with pytest.raises(InvalidInputError, match="gives 'k' no value"):
        simulate("A => ; k * A; A = 1", t_end=1, readouts=FINAL)
    assert read("A => ; k * A; A = 1", "final", "A", 1, {"set": {"k": 0}}) == 1
