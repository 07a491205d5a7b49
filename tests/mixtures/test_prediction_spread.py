"""Predictions keep the spread of what is not given."""

import numpy as np
import pytest
from mixtures.studies import bench_of, request
from scipy import stats


def test_a_conditions_curves_are_over_the_covariates_of_its_cells():
    random = np.random.default_rng(0)
    size = random.normal(size=3000)
    x = size + random.normal(0, 0.2, len(size))
    bench = bench_of(x=x, size=size)
    bench.run(request(components=[{"mu": "b * size"}], parameters={"b": {}}), "fit")
    values = [-1.0, 0.0, 1.5]
    found = bench.run({"kind": "prediction", "fit": "fit", "values": values})[0].conditions["all"]
    assert found.survival.estimate == pytest.approx([np.mean(x > v) for v in values], abs=0.01)


def test_a_new_level_is_as_uncertain_as_its_prior():
    well = np.repeat(["a", "b"], 500)
    bench = bench_of(x=np.random.default_rng(0).normal(size=1000), well=well)
    prior = {"m": {"prior": {"distribution": "normal", "mean": 1, "sd": 2}}}
    bench.run(request(components=[{"mu": "m[well]"}], parameters=prior), "fit")
    result = bench.run({"kind": "prediction", "fit": "fit", "at": {"new": {"well": "c"}}})[0]
    found = result.conditions["new"].components["c1"]["mu"]
    assert (found.lower, found.upper) == pytest.approx(stats.norm(1, 2).interval(0.95), rel=1e-4)
