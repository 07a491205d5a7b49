"""Wild values are set aside, and nothing else is."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mixtures.studies import LAWS, bench_of, codes, fit, request, two_normals
from scipy import stats

CLEAN = two_normals(600, weight=0.5, gap=5)
DEBRIS = np.random.default_rng(0).uniform(20, 200, 10).tolist()


def estimates(result):
    return {name: each.estimate for name, each in result.parameters.items()}


@pytest.mark.parametrize("components", [2, "auto"])
@pytest.mark.parametrize(
    "wild", [[12.0], [30.0], [1e30], [-999.0, 9999.0], [30.0, 500.0, 9999.0], [9999.0] * 6, DEBRIS]
)
def test_wild_values_leave_the_fit_of_the_others(components, wild):
    result, tables = bench_of(x=np.append(CLEAN, wild)).run(
        request(components=components, observe="x")
    )
    assert estimates(result) == pytest.approx(estimates(fit({"x": CLEAN}, components=2)), abs=1e-5)
    assert (result.observations.outliers, result.n_observations) == (len(wild), len(CLEAN))
    assert codes(result) == {"outliers_set_aside"}
    marked = tables["dataset"].filter("outlier")
    assert marked["x"].to_list() == wild
    assert marked["component"].null_count() == marked["p_c1"].null_count() == len(wild)


@settings(max_examples=15)
@given(
    cells=st.integers(20, 2000),
    distance=st.floats(1, 20),
    side=st.sampled_from([-1, 1]),
    seed=st.integers(0, 1000),
)
def test_one_far_value_gives_the_closed_form_of_the_rest(cells, distance, side, seed):
    x = np.random.default_rng(seed).normal(size=cells)
    part = fit({"x": np.append(x, side * 2 * 10**distance)}).conditions["all"]["c1"]
    assert (part.mu, part.sigma) == pytest.approx((x.mean(), x.std()), abs=1e-5)


def test_outliers_can_be_kept():
    x = np.append(CLEAN, 9999)
    result = fit({"x": x}, outliers="keep")
    assert result.observations.outliers == 0
    assert result.conditions["all"]["c1"].sigma == pytest.approx(x.std())


def test_a_value_between_two_far_groups_is_an_outlier():
    x = two_normals(400, gap=100)
    result = fit({"x": np.append(x, 50)}, components=2)
    assert result.conditions["all"]["c1"].sigma == pytest.approx(x[x < 50].std(), rel=1e-5)


def test_a_value_that_is_wild_only_for_its_covariate_is_an_outlier():
    random = np.random.default_rng(1)
    time = np.linspace(0, 100, 300)
    x = 2 * time + random.normal(size=300) + 40 * (np.arange(300) == 150)
    line = {"components": [{"mu": "a + b * t"}], "parameters": {"a": {}, "b": {}}}
    found = estimates(fit({"x": x, "t": time}, **line))
    wanted = np.polyfit(np.delete(time, 150), np.delete(x, 150), 1)
    assert [found["b"], found["a"]] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("field", ["condition", "by"])
def test_a_value_is_judged_among_its_own_condition(field):
    x = np.random.default_rng(2).normal(np.repeat([0, 30], 100))
    x[0] = 30
    result, tables = bench_of(x=x, dose=np.repeat([0, 1], 100)).run(request(**{field: "dose"}))
    assert result.conditions["0"]["c1"].sigma == pytest.approx(x[1:100].std())
    assert tables["dataset"]["outlier"].arg_true().to_list() == [0]


def test_debris_that_leaves_no_gap_is_set_aside():
    random = np.random.default_rng(3)
    x = np.append(two_normals(50_000, gap=5), random.uniform(-100, 100, 300))
    parts = fit({"x": x}, components=2).conditions["all"].values()
    assert [part.sigma for part in parts] == pytest.approx([1, 0.8], abs=0.06)


def test_a_rare_cluster_is_a_subpopulation_even_beside_a_wild_value():
    random = np.random.default_rng(4)
    rare = random.normal(8, 0.2, 8)
    result = fit({"x": np.concatenate([random.normal(size=2000), rare, [9999]])}, components="auto")
    assert result.observations.outliers == 1
    assert result.conditions["all"]["c2"].mu == pytest.approx(rare.mean())


def test_jobs_on_a_fit_leave_its_outliers_out():
    bench = bench_of(x=np.append(CLEAN, 9999))
    fitted, _ = bench.run(request(components=2), "job_fit")
    profile, _ = bench.run({"kind": "profile", "fit": "job_fit", "parameters": ["c2.sigma"]})
    found = profile.parameters["c2.sigma"]
    assert found.upper == pytest.approx(fitted.parameters["c2.sigma"].upper, rel=0.01)
    drawn = bench.run({"kind": "synthesis", "fit": "job_fit"})[1]["dataset"]
    assert len(drawn.filter(pl.col("value") < 20)) == len(CLEAN)


@pytest.mark.parametrize("family", LAWS)
@pytest.mark.study
def test_under_one_in_a_hundred_clean_tables_gains_an_outlier_or_a_pile(family):
    fields, law = LAWS[family]
    gained = 0
    for seed in range(400):
        x = law(*fields).rvs([30, 100, 300, 1000][seed % 4], np.random.default_rng([seed, 12]))
        step = x.std() * [0.05, 0.2, 0.6][seed % 3]
        x = np.round(x / step) * step if seed % 5 == 0 else x
        read = fit({"x": x}, family=family, observe="x", starts=1).observations
        gained += bool(read.outliers or read.piles)
    assert gained < 4


def test_a_comparison_credits_the_model_that_explains_far_cells():
    random = np.random.default_rng(5)
    x = np.concatenate([random.normal(size=1000), random.normal(9, 0.3, 10)])
    bench = bench_of(x=np.append(x, 9999))
    one, two = (bench.run(request(components=k), f"job_{k}_parts")[0] for k in (1, 2))
    assert (one.observations.outliers, two.observations.outliers) == (11, 1)
    compared, _ = bench.run(
        {"kind": "comparison", "fits": ["job_1_parts", "job_2_parts"], "draws": 19}
    )
    wanted = [stats.norm.logpdf(x, x.mean(), x.std()).sum(), two.log_likelihood]
    assert [each.log_likelihood for each in compared.models] == pytest.approx(wanted)
    assert compared.tests[0].p_value == 0.05


def test_a_wild_value_is_found_in_a_condition_of_zeros():
    x = np.concatenate([[9999], np.zeros(150), np.random.default_rng(6).normal(8, 1, 50)])
    result = fit({"x": x, "c": ["a"] * 101 + ["b"] * 100}, components="auto", condition="c")
    assert result.observations.outliers == 1
    assert [len(parts) for parts in result.conditions.values()] == [1, 2]
    assert [each.components for each in result.candidates] == [1, 2, 3, 4]


def test_a_moderate_outlier_is_found_among_many_conditions():
    x = np.random.default_rng(7).normal(size=200 * 300)
    x[0] = 8
    result = fit({"x": x, "c": np.repeat(np.arange(200), 300)}, condition="c")
    assert result.observations.outliers == 1
    assert result.conditions["0"]["c1"].sigma == pytest.approx(x[1:300].std())


@pytest.mark.parametrize("seed", range(8))
def test_one_wild_value_among_thirty_cells_of_two_groups(seed):
    x = np.random.default_rng(seed).normal(np.resize([0, 6], 30))
    result = fit({"x": np.append(x, 30)}, components="auto")
    assert result.observations.outliers == 1
    assert result.log_likelihood == pytest.approx(fit({"x": x}, components="auto").log_likelihood)
