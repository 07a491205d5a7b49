"""How many components `auto` gives each condition, and what it names them."""

import numpy as np
import polars as pl
import pytest
from mixtures.studies import bench_of, fit, request


def table(centres, cells=120, seed=0):
    """Each condition's cells are split evenly between its centres."""
    means = np.concatenate([np.resize(each, cells) for each in centres.values()])
    return {"x": np.random.default_rng(seed).normal(means), "c": np.repeat(list(centres), cells)}


def names(result):
    return {label: list(parts) for label, parts in result.conditions.items()}


@pytest.mark.parametrize("shared_fields", [[], ["sigma"], ["mu", "sigma"]])
def test_one_name_is_one_kind_of_cell(shared_fields):
    cells = table({"a": [0, 7], "b": [7, 14], "c": [14], "d": [0]})
    result = fit(cells, components="auto", condition="c", shared=shared_fields)
    assert names(result) == {"a": ["c1", "c2"], "b": ["c2", "c3"], "c": ["c3"], "d": ["c1"]}
    for parts in result.conditions.values():
        for name, part in parts.items():
            assert part.mu == pytest.approx({"c1": 0, "c2": 7, "c3": 14}[name], abs=0.4)


def test_a_group_that_moves_with_the_dose_keeps_its_name():
    cells = table({"0": [0], "1": [0, 5], "2": [0, 8], "3": [0, 13]})
    result = fit(cells, components="auto", condition="c")
    assert names(result) == {"0": ["c1"]} | {dose: ["c1", "c2"] for dose in "123"}


def test_the_likelihood_is_that_of_the_conditions_fitted_apart():
    cells = table({f"d{k}": [0] for k in range(7)} | {"d7": [0, 0, 9]}, cells=30)
    bench = bench_of(**cells)
    result, tables = bench.run(request(components="auto", condition="c"), "job_fit")
    apart = [fit(cells, where={"c": f"d{k}"}, components=1 + (k == 7)) for k in range(8)]
    assert result.log_likelihood == pytest.approx(sum(each.log_likelihood for each in apart))
    assert result.n_parameters == 19
    assert (tables["dataset"]["component"] == "c2").to_list() == (cells["x"] > 5).tolist()
    predicted, _ = bench.run({"kind": "prediction", "fit": "job_fit", "values": [4.5]})
    assert predicted.conditions["d7"].survival.estimate == pytest.approx([1 / 3], abs=0.01)


def test_the_wild_type_and_the_deletions_have_one_subpopulation_each(shared):
    cells = pl.read_csv(shared / "data" / "memo" / "sac.csv", infer_schema_length=None).to_dict()
    observe = {"value": "minutes", "event": "exited", "interval": 5}
    found = names(
        fit(cells, components="auto", condition="strain", family="lognormal", observe=observe)
    )
    assert found["wt_a"] == found["wt_b"] == ["c2"]
    assert found["mad2_0"] == found["mad3_0"] == ["c1"]
    assert found["mad2_65_p50"] == ["c1", "c2"]


@pytest.mark.parametrize(
    ("dishes", "cells", "wanted"),
    [
        ({"a": [0], "b": [4], "c": [9]}, 400, 1),
        ({"a": [0, 20], "b": [4, 24], "c": [-4, 16]}, 400, 2),
        ({str(k): [0, 6] for k in range(20)}, 6, 2),
    ],
)
def test_dishes_that_differ_are_no_subpopulations(dishes, cells, wanted):
    result = fit(table(dishes, cells), components="auto", replicate="c")
    assert len(result.conditions["all"]) == wanted


def test_a_condition_of_two_cells_does_not_hide_the_groups_of_the_others():
    cells = table({"a": [0], "b": [0, 9], "c": [0]})
    result = fit({k: v[:242] for k, v in cells.items()}, components="auto", condition="c")
    assert names(result) == {"a": ["c1"], "b": ["c1", "c2"], "c": ["c1"]}
