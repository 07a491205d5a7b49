"""A selection gives one name to one kind of cell, in every condition."""

import numpy as np
import polars as pl
import pytest

from support import Bench

NAMED = [{"name": "dim"}, {"name": "bright"}]
STRAINS = {"wt": [3], "kd": [3, 5], "ko": [5]}


def selected(strains, seed, observe="x", **options):
    """The ranking, the winner, and the name that it gives to each true centre of each strain."""
    random = np.random.default_rng(seed)
    # Unequal weights, so that they would show if they stayed behind in a renaming.
    cells = [(k, mu) for k, v in strains.items() for mu in v for _ in range(60 * mu)]
    strain, mu = zip(*cells, strict=True)
    frame = pl.DataFrame({"strain": strain, **{k: random.lognormal(mu, 0.3) for k in "xy"}})
    bench = Bench({"cells": frame})
    given = {"dataset": "cells", "observe": observe, "family": "lognormal", "condition": "strain"}
    bench.run({"kind": "mixture", **given, "seed": seed, **options}, "full")
    result = bench.run({"kind": "selection", "fit": "full"})[0]
    winner, names = bench.result(result.fit), {}
    assert winner.bic == pytest.approx(result.ranking[0].bic, abs=0.05)
    for k, components in winner.conditions.items():
        assert list(components) == result.ranking[0].structure[k]
        for name, each in components.items():
            centre = round(each.mu if observe == "x" else each.columns["x"].mu)
            assert each.weight == pytest.approx(centre / sum(strains[k]), abs=0.01)
            names.setdefault(centre, set()).add(name)
    return result.ranking, names


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("strains", [STRAINS, {"wt": [3], "ko": [5]}])
def test_a_lone_component_is_named_after_its_like(strains, seed):
    ranking, names = selected(strains, seed, components=NAMED)
    assert names == {3: {"dim"}, 5: {"bright"}}
    assert len({str(each.structure) for each in ranking}) == len(ranking)
    assert not any(each.structure["ko"] == ["dim"] for each in ranking if "kd" in strains)


@pytest.mark.parametrize("seed", range(3))
def test_components_are_matched_where_no_condition_has_them_all(seed):
    strains = {"a": [3, 7], "b": [5, 7], "c": [3, 5]}
    assert selected(strains, seed, components=3)[1] == {3: {"c1"}, 5: {"c2"}, 7: {"c3"}}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("strains", [STRAINS, {"a": [3, 5, 7], "b": [5, 7], "c": [3, 7]}])
def test_components_of_several_columns_are_matched(strains, seed):
    count = max(map(len, strains.values()))
    names = selected(strains, seed, ["x", "y"], components=count)[1]
    assert sorted(map(sorted, names.values())) == [[f"c{k + 1}"] for k in range(count)]


def test_a_component_with_a_fixed_field_keeps_its_name():
    components = [{"name": "free"}, {"name": "fixed", "mu": 5, "sigma": 0.3}]
    names = selected({"wt": [3, 5], "ko": [6]}, 0, components=components)[1]
    assert names == {3: {"free"}, 5: {"fixed"}, 6: {"free"}}
