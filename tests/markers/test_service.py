import runpy

import numpy as np
import pandas as pd
import pytest
from markers.samples import request, score, shifted
from threadpoolctl import threadpool_limits

import heterocell
from heterocell.demo import SIMULATION

from support import ROOT, run_case


def test_the_caspase_study(client, shared):
    assert run_case(client, "core-caspase") == []


def test_two_workers_give_what_one_process_gives(client):
    frame = shifted(900, [1, 0.5, 0, 0.7, 0, 0, 0.2, 0])
    dataset = client.upload_dataset(frame.to_pandas()).id
    served = client.run(request(dataset=dataset, search="beam", seed=1))
    # As in every worker: the rounding of BLAS depends on its number of threads.
    with threadpool_limits(1):
        alone = score(frame, search="beam")
    assert served.model_copy(update={"provenance": None}) == alone


def test_a_study_chains_from_memberships_to_new_cells(client):
    cells = client.submit({**SIMULATION, "cells": 3000}).id
    fit = {"kind": "mixture", "dataset": cells, "observe": {"value": "t_death"}, "seed": 1}
    members = client.submit({**fit, "family": "lognormal", "components": 2}).id
    scores = client.submit(request(dataset=members, target="component", seed=1))
    others = client.submit({**SIMULATION, "cells": 500, "seed": 2}).id
    applied = client.run({"kind": "apply", "predictor": scores.id, "dataset": others})
    result = client.result(scores)
    assert result.features == ["C8a", "km8", "km9", "km10", "km12"]
    assert result.scores[0].auc > 0.9
    assert applied.markers == result.scores[0].markers
    assert set(client.table(applied.dataset)["predicted_component"]) == {"c1", "c2"}


def test_a_fault_in_the_rows_is_refused_at_submission(client):
    dataset = client.upload_dataset(shifted(100, [1], share=1).to_pandas()).id
    with pytest.raises(heterocell.RequestError, match="nothing to predict") as refusal:
        client.submit(request(dataset=dataset))
    assert refusal.value.status == 422


def test_the_example_on_uncertain_parameters(client, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "uncertain_markers.py"))
    result = example["study"](client, draws=8, cells=2500)
    example["show"](result)
    assert result.scores[0].name == "km8+km10"
    assert len(result.by.groups) + len(result.by.skipped) == 8
    assert "km8+km10" in capsys.readouterr().out


def test_a_membership_probability_is_regressed_on_its_own_scale(client):
    random = np.random.default_rng(0)
    kind = random.random(3000) < 0.5
    cells = {"x": random.normal(5 * kind), "size": random.normal(1.5 * kind)}
    cells = pd.DataFrame({**cells, "noise": random.normal(size=3000)})
    fit = client.fit_mixture(cells, "x", family="normal", components=2, seed=1)
    result = client.score_markers(fit, "p_c2", max_size=1, seed=1)
    assert (result.metric, result.scores[0].name) == ("r2", "size")
    assert result.scores[0].r2 > 0.2


def test_only_a_quantity_gets_a_column_of_expected_values(client):
    x = np.random.default_rng(0).normal(size=(2, 200))
    cells = pd.DataFrame({"x": x[0], "size": x.sum(axis=0), "large": 1.0 * (x.sum(axis=0) > 0)})
    for target, last in (("size", "expected_size"), ("large", "decision_value")):
        applied = client.score_markers(cells, target, features=["x"], seed=1).apply(cells)
        assert client.table(applied.dataset).columns[-1] == last
