"""Every plot of every kind of job, through the service."""

import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from heterocell import Client, RequestError
from heterocell.engine.plots.colours import BLUE, RED

from service_support import caspase

ODD = "$\\bad{ <b>&_ 細胞$"
TIMES = {"times": [0, 60, 240, 720], "of": {"active": "C3a"}, "cells": 5}
OBSERVE = {"value": "minutes", "event": "exited", "interval": 5}


def finished(client, request):
    job = client.submit({"seed": 1, **request})
    client.result(job)
    return job


def texts(client, job, name):
    drawing = ElementTree.fromstring(client.plot(job, name).content("svg"))
    return [node.text for node in drawing.iter("{http://www.w3.org/2000/svg}text")]


def drawn(client, job):
    """By name, the texts of each of the job's plots."""
    return {name: texts(client, job, name) for name in client.plots(job)}


@pytest.fixture(scope="module")
def cells(client):
    return finished(client, caspase(2000))


@pytest.fixture(scope="module")
def table(client):
    random, size = np.random.default_rng(1), 600
    dose = np.repeat([0.1, 0.5, 0.9], size // 3)
    slow = random.random(size) < dose
    minutes = np.ceil(random.lognormal(4 + 2 * slow, 0.3) / 5) * 5
    stopped = random.integers(60, 200, size) * 5
    columns = {
        "strain": [f"s{10 * each:g}" for each in dose],
        "dose": dose,
        "minutes": np.minimum(minutes, stopped),
        "exited": minutes <= stopped,
        "fate": np.where(minutes <= stopped, random.choice(["exit", "death"], size), "lost"),
        "day": np.resize(["mon", "tue"], size),
        ODD: random.normal(slow, 1),
        "size": random.lognormal(slow, 1),
    }
    return client.upload_dataset(pd.DataFrame(columns))


def mixture(table, **more):
    shape = {"observe": OBSERVE, "family": "lognormal", "components": 2}
    return {"kind": "mixture", "dataset": table.id, **shape, **more}


@pytest.fixture(scope="module")
def fit(client, table):
    parts = [{"name": "slow", "weight": "dose^n"}, {"name": "fast"}]
    shape = {"components": parts, "parameters": {"n": {"min": 0.1, "max": 5}}}
    return finished(client, mixture(table, condition="strain", shared=["mu", "sigma"], **shape))


def test_simulation(client, cells):
    plots, died = drawn(client, cells), client.result(cells).summary["died"].fraction
    assert list(plots) == [
        *("parallel-died", "parallel-t_death", "percentiles-t_death", "histogram-t_death")
    ]
    assert {"km8 (log)", "2,000 cells, by died", f"true ({died:.1%})"} <= set(
        plots["parallel-died"]
    )
    assert "> 720" in plots["parallel-t_death"]
    alive = client.table(cells).t_death.isna().mean()
    assert f"{alive:.1%} not reached" in plots["histogram-t_death"]


def test_a_png_is_fit_for_print_and_the_same_from_many_threads(client, cells, tmp_path):
    plot = client.plot(cells, "parallel-died")
    with ThreadPoolExecutor(4) as pool:
        assert len({*pool.map(lambda _: plot.content(), range(6)), plot._repr_png_()}) == 1
    image = Image.open(plot.save(tmp_path / "cells.png"))
    assert image.width / image.info["dpi"][0] == pytest.approx(7.2, abs=0.01)
    red, _, blue = np.asarray(image, dtype=int)[100:].transpose(2, 0, 1)
    # Survivors, in blue, have more IAP: they lie higher on the second axis.
    near = np.s_[:, image.width * 28 // 100 : image.width * 31 // 100]
    assert np.nonzero(blue[near] > red[near] + 20)[0].mean() < (
        np.nonzero(red[near] > blue[near] + 20)[0].mean() - 50
    )


def test_conditions_and_trajectories(client):
    conditions = {f"dose {k}": {"set": {"k1": 2e-5 * k}} for k in range(21)} | {ODD: {}}
    request = caspase(20, conditions=conditions, trajectories=TIMES | {"quantiles": [0.1, 0.9]})
    job = finished(client, request)
    assert {"histogram-t_death", "parallel-condition"} < set(client.plots(job))
    assert {"dose 20", ODD, "10% to 90%"} <= set(texts(client, job, "trajectories-active-page2"))
    assert {"k1", ODD, "Share reached, 95% interval"} <= set(texts(client, job, "dose-t_death"))
    assert set(conditions) <= set(texts(client, job, "conditions-died"))


def test_a_single_dose_gives_one_line_with_its_band(client):
    conditions = {f"c{k}": {"set": {"km8": k}} for k in (100, 500, 900)}
    job = finished(client, caspase(10, vary={}, conditions=conditions))
    assert not set(conditions) & set(texts(client, job, "dose-died"))
    pixels = np.array(Image.open(io.BytesIO(client.plot(job, "dose-died").content())), dtype=int)
    assert (pixels[..., 2] > pixels[..., 0] + 20).mean() > 0.05


def test_a_table_of_conditions_gives_a_line_for_each_second_dose(client):
    grid = [{"k1": a, "km8": b} for a in (0, 1e-6, 1e-5, 1e-4) for b in (200, 800)]
    doses = client.upload_dataset(pd.DataFrame(grid))
    job = finished(client, caspase(10, vary={}, conditions=doses.id))
    assert {"k1 (log scale)", "km8 = 200", "km8 = 800"} <= set(texts(client, job, "dose-died"))


@pytest.mark.parametrize(
    "change",
    [
        {"cells": 1},
        {"t_end": 0.001},
        {"vary": {}},
        {"readouts": {}, "trajectories": TIMES | {"times": [5]}},
        {"readouts": {ODD: {"type": "final", "of": "log(km8 - 450)"}}},
        {"readouts": {"huge": {"type": "max", "of": "1e300"}, "no": {"type": "min", "of": "0"}}},
        {"subpopulations": {"a": {"weight": 0.5}, "b": {"weight": 0.5, "set": {"k1": 0}}}},
    ],
)
def test_unusual_simulations_have_labelled_plots(client, change):
    plots = drawn(client, finished(client, caspase(30) | change))
    assert plots
    assert all(len(labels) > 2 for labels in plots.values())


def test_markers_of_a_fate(client, cells):
    request = {
        "kind": "markers",
        "dataset": cells.id,
        "target": "died",
        "features": ["km8", "km10"],
    }
    job = finished(client, request)
    plots, best = drawn(client, job), client.result(job).scores[0]
    assert list(plots) == [
        *("roc", "ranking", "roc-space", "pairs", "regions-km8-km10", "learning-curve")
    ]
    assert f"{best.auc:.3f}  km8+km10" in plots["roc"]
    assert plots["pairs"].count(f"{best.auc:.3f}") >= 2
    applied = finished(client, {"kind": "apply", "predictor": job.id, "dataset": cells.id})
    assert "2,000 cells, by predicted_died" in drawn(client, applied)["parallel"]


@pytest.mark.parametrize(
    ("change", "name", "label"),
    [
        ({"target": "minutes"}, "errors", "Relative error in minutes"),
        ({"target": "fate"}, "roc", "lost against the rest"),
        ({"target": "fate", "positive": "lost"}, "regions-size-day", "tue"),
        ({"target": "exited", "by": "strain", "where": "dose > 0.2"}, "groups", "s9"),
        ({"target": ODD, "features": ["size"]}, "ranking", f"R² for {ODD}, 95% interval"),
    ],
)
def test_markers_of_other_targets(client, table, change, name, label):
    request = {"kind": "markers", "dataset": table.id, "features": [ODD, "size", "day"]}
    assert label in drawn(client, finished(client, request | {"max_size": 2} | change))[name]


def test_mixture(client, fit):
    plots = drawn(client, fit)
    assert {"fit", "survival", "weights", "weight-dose", "membership"} <= set(plots)
    assert {"s1, n = 200", "s9, n = 200", "slow", "Censored here"} <= set(plots["fit"])
    assert "Turnbull estimate" in plots["survival"]
    members = client.density(fit).classes
    assert [(each.label, each.colour) for each in members] == [("slow", BLUE), ("fast", RED)]
    starts = client.result(fit).starts
    assert f"{starts.reached_best} of {starts.run} starts reached the best" in plots["starts"]
    assert {"slow, by formula", "slow, without the formula"} <= set(plots["weight-dose"])


@pytest.mark.parametrize(
    ("change", "name", "label"),
    [
        ({"components": "auto", "max_components": 3}, "components", "BIC (lower is better)"),
        ({"by": "strain", "condition": "day"}, "fit", "s5/tue, n = 100"),
        ({"by": "strain"}, "weight-dose", "c1, in a condition"),
        ({"replicate": {"column": "day", "scale": True}}, "fit", "n = 600"),
        ({"observe": {"value": ODD, "limits": {"lower": 0}}, "family": "normal"}, "fit", ODD),
        ({"observe": OBSERVE | {"truncation": {"lower": 10}}}, "survival", "Model"),
        (
            {"by": "day", "components": [{"mu": "a + dose"}], "parameters": {"a": {}}},
            "value-dose",
            "Median by the model",
        ),
        ({"components": [{"family": "weibull"}, {"family": "never"}]}, "fit", "Model"),
        (
            {"observe": {"value": "minutes", "event": "exited", "interval": 0}, "components": 1},
            "survival",
            "Kaplan-Meier estimate",
        ),
    ],
)
def test_other_mixtures(client, table, change, name, label):
    assert label in drawn(client, finished(client, mixture(table, **change)))[name]


def test_competing_fates(client, table):
    fates = {"column": "fate", "observed": ["exit"], "competing": ["death"], "censored": ["lost"]}
    job = finished(client, mixture(table, observe=OBSERVE | {"event": fates}))
    assert {"exit", "death"} <= set(texts(client, job, "incidence"))


@pytest.mark.parametrize(
    ("request_", "name", "label"),
    [
        ({"kind": "selection"}, "selection", "s9"),
        ({"kind": "profile"}, "profiles", "slow.mu"),
        ({"kind": "posterior", "ess": 100}, "pairs", "n"),
        ({"kind": "goodness_of_fit", "draws": 19}, "p-values", "s5"),
        ({"kind": "prediction", "at": {"half": {"dose": 0.4}}}, "survival", "half"),
        ({"kind": "synthesis", "cells": 50}, "parallel", "s1"),
    ],
)
def test_jobs_on_a_fit(client, fit, request_, name, label):
    assert label in drawn(client, finished(client, {"fit": fit.id, **request_}))[name]


def test_comparison(client, table, fit):
    single = finished(client, mixture(table, condition="strain", components=1))
    job = finished(client, {"kind": "comparison", "fits": [fit.id, single.id], "tests": False})
    gap = client.result(job).models[1].delta_bic
    assert {"best", f"{gap:,.1f}"} <= set(drawn(client, job)["comparison"])


def test_jobs_on_a_table(client, table):
    part = finished(client, {"kind": "transform", "dataset": table.id, "where": {"day": "mon"}})
    assert "300 cells, by exited" in drawn(client, part)["parallel"]
    request = {"kind": "describe", "observe": OBSERVE, "condition": "strain"}
    for datasets, label in (
        ([table.id], "s9"),
        ([table.id, part.id], "Table of 600 rows, day = mon"),
    ):
        job = finished(client, request | {"datasets": datasets})
        assert label in drawn(client, job)["survival"]


def test_refusals(client, cells):
    def refusal(call):
        with pytest.raises(RequestError) as caught:
            call()
        return caught.value.status, caught.value.detail

    status, detail = refusal(client.plot(cells, "paralel-died").content)
    assert (status, "Did you mean 'parallel-died'?" in detail) == (404, True)
    with Client(client.url, client.create_key("plots-stranger").secret) as stranger:
        assert refusal(lambda: stranger.plots(cells))[0] == 404
        assert refusal(stranger.plot(cells, "parallel-died").content)[0] == 404
    cancelled = client.cancel(client.submit(caspase(5_000_000)))
    assert refusal(lambda: client.plots(cancelled))[0] == 409


def test_the_service_starts_without_matplotlib_or_numba():
    script = "import json, sys, heterocell.service.app; print(json.dumps(list(sys.modules)))"
    loaded = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=True)
    assert not {"matplotlib", "numba"} & set(json.load(io.BytesIO(loaded.stdout)))
