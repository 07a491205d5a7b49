"""Readouts over a part of the run, against closed forms."""

import math

import numpy as np
import pytest
from pydantic import ValidationError
from pytest import approx  # noqa: PT013
from scipy import stats

from heterocell.schemas.jobs import REQUESTS

pytestmark = pytest.mark.usefixtures("step_method")

WAVE = "x = 2; v = 1; x' = v; v' = 2 - x"  # x = 2 + sin(time)
BIRTHS = "species A = 0; k = 3; => A; k"


def readout(kind, of, start=None, end=None, **fields):
    return {"type": kind, "of": of, "from": start, "until": end, **fields}


def rows(simulate, model, readouts, **request):
    table = simulate(model, readouts=readouts, **request)[1]["dataset"]
    assert set(table["status"]) == {"ok"}
    return table


def test_each_readout_looks_at_its_own_window(simulate):
    expected = {
        "min": (readout("min", "x", 1, 4), 2 + math.sin(4)),
        "trough": (readout("min", "x", 4), 1),
        "first": (readout("max", "x", 2, 6), 2 + math.sin(2)),
        "last": (readout("max", "x", None, 1), 2 + math.sin(1)),
        "whole": (readout("max", "x"), 3),
        "negative": (readout("max", "-x", 1, 3), -2 - math.sin(3)),
        "peak": (readout("time_of_max", "x", 3, 9), 2.5 * math.pi),
        "area": (readout("integral", "x", 1, 4), 6 + math.cos(1) - math.cos(4)),
        "second": (readout("time_to", "x", 3, threshold=2.5), 13 * math.pi / 6),
        "fall": (readout("time_to", "x", 1, 5, threshold=2, direction="down"), math.pi),
        "defined": (readout("min", "sqrt(x - 2)", 1, 3), math.sqrt(math.sin(3))),
        "log": (readout("integral", "log(time - 1)", 2, 3), 2 * math.log(2) - 1),
    }
    readouts = {name: each[0] for name, each in expected.items()}
    found = rows(simulate, WAVE, readouts, t_end=10, cells=40, rtol=1e-8)
    for name, (_, value) in expected.items():
        assert found[name].to_list() == approx([value] * 40, rel=1e-6), name


def test_times_on_an_edge_are_exact_and_a_late_crossing_is_censored_at_until(simulate):
    readouts = {
        "falling": readout("time_of_max", "x", 2.1, 4),
        "rising": readout("time_of_max", "x", 0.3, 1.1),
        "past": readout("time_to", "x", 1.3, threshold=2.5),
        "late": readout("time_to", "x", 3, 6.8, threshold=2.5),
        "missed": readout("reaches", "x", 3, 6.8, threshold=2.5),
        "met": readout("reaches", "x", 3, 6.81, threshold=2.5),
    }
    result, tables = simulate(WAVE, readouts=readouts, t_end=10)
    found = tables["dataset"].row(0, named=True)
    assert [found[name] for name in readouts] == [2.1, approx(1.1), 1.3, None, False, True]
    assert (found["late_reached"], found["late_until"]) == (False, 6.8)
    codes = [each.code for each in result.warnings]
    assert codes == ["reached_at_start", "never_reached", "never_reached"]


@pytest.mark.parametrize("method", ["ode", "ssa", "cle"])
@pytest.mark.parametrize("jumps_by", ["event", "intervention"])
def test_an_edge_sees_what_happens_at_that_instant(simulate, method, jumps_by):
    model = "species A = 5; k = 0; => A; k"
    jumps = {0.3: 1, 0.7: 9, 1: 4}
    request = {"interventions": [{"at": at, "set": {"A": to}} for at, to in jumps.items()]}
    if jumps_by == "event":
        model += "".join(f"; at (time >= {at}): A = {to}" for at, to in jumps.items())
        request = {}
    expected = {
        "after": (readout("max", "A", 0.3, 0.6), 1),
        "before": (readout("max", "A", 0.1, 0.3), 5),
        "closing": (readout("max", "A", 0.3, 0.7), 9),
        "end": (readout("min", "A", 0.7, 1), 4),
        "when": (readout("time_to", "A", 0.3, 0.7, threshold=3), 0.7),
        "area": (readout("integral", "A", 0.3, 0.8), 0.4 + 0.9),
    }
    readouts = {name: each[0] for name, each in expected.items()}
    found = rows(simulate, model, readouts, t_end=1, method=method, **request)
    assert {k: found[k].item() for k in expected} == approx({k: v[1] for k, v in expected.items()})


@pytest.mark.parametrize("method", ["ssa", "cle"])
def test_windows_of_a_birth_process(simulate, method):
    readouts = {
        "low": readout("min", "A", 2, 5),
        "high": readout("max", "A", 2, 5),
        "area": readout("integral", "A", 2, 5),
        "when": readout("time_to", "A", 2, 5, threshold=1500),
    }
    found = rows(simulate, BIRTHS, readouts, t_end=8, cells=2000, method=method, set={"k": 300})
    for name, mean in (("low", 600), ("high", 1500), ("area", 3150)):
        values = found[name].to_numpy()
        assert values.mean() == approx(mean, abs=4 * stats.sem(values))
    assert found["low"].var() == approx(600, rel=0.15)
    assert found["when_reached"].mean() == approx(stats.poisson(1500).sf(1499), abs=0.04)
    assert found["when_reached"].equals(found["high"] >= 1500)
    assert found["when_until"].max() == 5


def test_cells_that_differ_keep_their_own_windows(simulate):
    readouts = {
        "low": readout("min", "A", 1, 2),
        "high": readout("max", "A", 1, 2),
        "half": readout("time_to", "A", 0.5, 1.5, threshold=0.5, direction="down"),
    }
    model = "species A = 1; k = 0.7; A => ; k * A"
    found = rows(simulate, model, readouts, t_end=50, cells=500, vary={"k": {"cv": 0.5}})
    k = found["k"].to_numpy()
    assert found["low"].to_numpy() == approx(np.exp(-2 * k), rel=1e-4)
    assert found["high"].to_numpy() == approx(np.exp(-k), rel=1e-4)
    assert found["half_until"].to_numpy() == approx((math.log(2) / k).clip(0.5, 1.5), rel=1e-4)


def test_a_threshold_whose_formula_is_undefined_at_until_fails_the_cell(simulate):
    readouts = {"when": readout("time_to", "sqrt(x - 2)", 4, 5, threshold=2)}
    _, tables = simulate(WAVE, readouts=readouts, t_end=7)
    assert tables["dataset"]["status"].item() == "readout_undefined"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"type": "max", "from": 3, "until": 2}, "must be before until"),
        ({"type": "max", "until": 11}, "after t_end"),
        ({"type": "max", "from": 10}, "before t_end"),
        ({"type": "max", "form": 1}, "Did you mean 'from'"),
        ({"type": "final", "until": 2}, "takes no from or until"),
    ],
)
def test_impossible_windows_are_refused(fields, message):
    request = {"kind": "simulation", "model": "caspase", "cells": 1, "t_end": 10}
    with pytest.raises(ValidationError, match=message):
        REQUESTS.validate_python({**request, "readouts": {"r": {"of": "C3a", **fields}}})
