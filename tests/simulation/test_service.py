import numpy as np
import pandas as pd
import pytest

import heterocell

from service_support import caspase

REQUEST = caspase(None, vary={})


def test_the_reference_cells_die_on_time(client, shared):
    path = shared / "data" / "caspase_cells.csv"
    result = client.run({**REQUEST, "cells_from": client.upload_dataset(path).id})
    table, expected = client.table(result.dataset), pd.read_csv(path)["t_death_reference"]
    assert table["died"].tolist() == expected.notna().tolist()
    times = table["t_death"].to_numpy(float, na_value=np.nan)
    np.testing.assert_allclose(times, expected, rtol=1e-5)


def test_a_job_waits_for_the_cells_of_another_and_keeps_their_order(client):
    paths = {"times": [0, 60], "of": {"active": "C3a"}, "quantiles": [0.5]}
    # With the same rtol and times to read, a cell gives the same digits in any job.
    request = {**REQUEST, "rtol": 1e-5, "trajectories": paths}
    first = client.submit({**request, "cells": 30_000, "vary": {"km8": {"cv": 0.4}}})
    second = client.run({**request, "cells_from": first.id})
    table = client.table(second.dataset)
    assert table["t_death"].equals(client.table(first)["t_death"])
    assert table["cell"].tolist() == list(range(30_000))
    assert client.table(second.trajectories).shape == (200, 3)
    assert list(client.table(second.bands)) == ["of", "time", "mean", "q50"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"vary": {"km88": {"cv": 1}}}, "Did you mean 'km8'"),
        ({"vary": {"C3a": {"cv": 1}}}, "vary.C3a: the model's value is 0"),
        ({"model": "caspas"}, "Did you mean 'caspase'"),
    ],
)
def test_a_fault_is_refused_at_submission(client, change, cause):
    with pytest.raises(heterocell.RequestError, match=cause) as refusal:
        client.submit({**REQUEST, "cells": 10, **change})
    assert refusal.value.status == 422


def test_a_window_of_cells_drawn_from_a_fit_that_is_still_running(client):
    random = np.random.default_rng(1)
    size = random.normal(size=2000)
    measured = pd.DataFrame({"size": size, "y": random.normal(10 + size, 0.1)})
    trend = {"components": [{"family": "normal", "mu": "a + size"}], "parameters": {"a": {}}}
    dataset = client.upload_dataset(measured).id
    fit = client.submit({"kind": "mixture", "dataset": dataset, "observe": "y", **trend})
    result = client.simulate(
        client.upload_model(b"s = 1; A = 0; A' = s").id,
        cells=5000,
        t_end=5,
        vary={"s": {"distribution": "mixture", "fit": fit.id}},
        readouts={"low": {"type": "min", "of": "A", "from": 2, "until": 3}},
        seed=1,
    )
    assert result.provenance.request["readouts"]["low"]["from"] == 2
    low = result.data()["low"]
    assert (low.mean(), low.std()) == pytest.approx((20, 2), abs=0.1)
