"""What makes mixture fits wrong without a word."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mixtures.studies import bench_of, codes, fit, request, two_normals
from scipy import stats


def spreads(result):
    return [
        part.sigma
        for parts in result.conditions.values()
        for part in parts.values()
        if part.weight > 1e-6
    ]


@pytest.mark.parametrize("components", [2, 3, "auto"])
@pytest.mark.parametrize("extra", [[9.0], [9.0, 9.001], [0.5] * 12, [0.5] * 12 + [0.5001]])
def test_a_component_on_one_or_two_values_never_wins(components, extra):
    x = np.append(np.random.default_rng(0).normal(size=120), extra)
    result, tables = bench_of(x=x).run(request(components=components))
    assert "collapsed_component" not in codes(result)
    for name, part in result.conditions["all"].items():
        by_value = np.bincount(np.unique(x, return_inverse=True)[1], tables["dataset"][f"p_{name}"])
        assert part.weight < 1e-4 or np.sort(by_value)[:-2].sum() >= 0.5
    assert result.log_likelihood >= stats.norm.logpdf(x, x.mean(), x.std()).sum() - 1e-3


def test_a_collapse_that_cannot_be_avoided_is_reported():
    cells = {"x": [*two_normals(40), 1.0], "well": ["a"] * 40 + ["b"]}
    assert "collapsed_component" in codes(fit(cells, condition="well"))
    assert "collapsed_component" not in codes(fit(cells, condition="well", shared=["sigma"]))


def test_tight_and_distant_subpopulations_are_no_collapse():
    random = np.random.default_rng(1)
    x = np.concatenate([random.normal(0, 1e-3, 60), random.normal(1e4, 50, 300)])
    assert spreads(fit({"x": x}, components="auto")) == pytest.approx(
        [x[:60].std(), x[60:].std()], rel=1e-4
    )


def test_a_rare_subpopulation_survives_the_binning_of_large_data():
    random = np.random.default_rng(2)
    x = np.concatenate([random.normal(0, 1, 200_000), random.normal(6, 0.2, 40)])
    rare = fit({"x": x}, components=2).conditions["all"]["c2"]
    assert (rare.weight * len(x), rare.mu) == pytest.approx((40, x[-40:].mean()), rel=0.01)


@settings(max_examples=12)
@given(
    family=st.sampled_from(["normal", "lognormal", "gamma", "weibull"]),
    factor=st.sampled_from([1e-9, 1 / 60, 3600.0, 1e12]),
    rounded=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_neither_units_nor_the_order_of_rows_matter(family, factor, rounded, seed):
    random = np.random.default_rng(seed)
    x = np.exp(2 + 0.25 * two_normals(200, seed, gap=5))
    x, seen = (np.round(x * 2) / 2 if rounded else x), random.random(200) < 0.9
    common = {"family": family, "components": 2, "observe": {"value": "x", "event": "seen"}}
    plain, order = fit({"x": x, "seen": seen}, **common), random.permutation(200)
    shuffled = fit({"x": x[order], "seen": seen[order]}, **common)
    assert shuffled.parameters == plain.parameters
    scaled = fit({"x": x * factor, "seen": seen}, **common)
    jacobian = plain.observations.exact * np.log(factor)
    assert scaled.log_likelihood + jacobian == pytest.approx(plain.log_likelihood, abs=1e-5)
    for one, other in zip(
        plain.conditions["all"].values(), scaled.conditions["all"].values(), strict=True
    ):
        assert (other.weight, other.median / factor) == pytest.approx(
            (one.weight, one.median), rel=1e-4
        )
        assert other.intervals["weight"].se == pytest.approx(one.intervals["weight"].se, rel=1e-3)


@pytest.mark.parametrize("factor", [1e-9, 1.0, 1e7])
@pytest.mark.parametrize("dose_unit", [1e-9, 1e3])
def test_a_dose_response_needs_no_bounds_in_any_units(factor, dose_unit):
    random, dose = np.random.default_rng(3), np.repeat([0, 0.3, 1, 2, 4, 10, 30], 200)
    on = random.random(len(dose)) < 0.9 * dose**2 / (dose**2 + 9)
    x = np.where(on, random.normal(8, 1.5, len(dose)), random.normal(2, 0.7, len(dose)))
    components = [
        {"name": "off", "mu": "base"},
        {"name": "on", "mu": "base + rise", "weight": "top * dose^n / (dose^n + K^n)"},
    ]
    names = {name: {} for name in ("base", "rise", "top", "n", "K")}
    found = fit(
        {"x": x * factor, "dose": dose * dose_unit}, components=components, parameters=names
    ).parameters
    for name, truth in {"rise": 6 * factor, "top": 0.9, "n": 2, "K": 3 * dose_unit}.items():
        assert abs(found[name].estimate - truth) < 3 * found[name].se < 0.5 * truth


def test_counts_apply_to_the_cell_and_not_to_each_component():
    x, counts = two_normals(60), np.random.default_rng(0).integers(0, 6, 60)
    counted = fit(
        {"x": x, "n": counts}, components=2, observe={"value": "x", "interval": 0, "count": "n"}
    )
    repeated = fit({"x": np.repeat(x, counts)}, components=2)
    assert (counted.bic, counted.parameters) == (repeated.bic, repeated.parameters)


@pytest.mark.parametrize("shared_fields", [[], ["sigma"], ["mu", "sigma"], ["weight"]])
def test_labels_do_not_switch_between_seeds_or_conditions(shared_fields):
    cells = {
        "x": np.append(two_normals(300), two_normals(300, 1, 0.7)),
        "c": ["a"] * 300 + ["b"] * 300,
    }
    results = [
        fit(cells, components=2, condition="c", shared=shared_fields, seed=s) for s in range(6)
    ]
    for result in results:
        assert (
            np.mean(
                [parts["c2"].median - parts["c1"].median for parts in result.conditions.values()]
            )
            >= 0
        )
        assert result.log_likelihood == pytest.approx(results[0].log_likelihood)
        if "weight" not in shared_fields:
            weights = [parts["c1"].weight for parts in result.conditions.values()]
            assert weights == pytest.approx([0.3, 0.7], abs=0.07)


def test_unnamed_components_of_different_families_are_named_by_median():
    x = np.exp(0.5 * two_normals(300, gap=6))
    listed = [{"family": "lognormal", "mu": 3}, {"family": "gamma"}]
    result, tables = bench_of(x=x).run(request(components=listed))
    assert [(k, v.family) for k, v in result.conditions["all"].items()] == [
        ("c1", "gamma"),
        ("c2", "lognormal"),
    ]
    assert tables["dataset"]["p_c1"].mean() == pytest.approx(
        result.parameters["c1.weight"].estimate
    )


def test_no_standard_error_comes_from_a_singular_hessian():
    x = two_normals(200)
    result = fit({"x": x}, components=[{"mu": "a * exp(b)"}], parameters={"a": {}, "b": {}})
    assert [result.parameters[name].se for name in "ab"] == [None, None]
    assert "no_standard_error" in codes(result)
    # What the ridge leaves alone is known as well as ever.
    assert result.conditions["all"]["c1"].intervals["mu"].se == pytest.approx(
        x.std() / 200**0.5, rel=1e-4
    )


def test_no_standard_error_comes_from_a_bound():
    result = fit({"x": two_normals(200)}, components=[{"mu": "m"}], parameters={"m": {"max": 1}})
    assert dict(result.parameters["m"]) == {
        "estimate": 1,
        "se": None,
        "lower": None,
        "upper": None,
        "at_bound": True,
    }
    assert "at_bound" in codes(result)
    assert result.parameters["c1.sigma"].se > 0


def test_ties_on_a_grid_are_rounding_and_not_subpopulations():
    x = np.round(np.random.default_rng(4).normal(10, 1.2, 300))
    result = fit({"x": x}, components="auto", observe={"value": "x"})
    assert (result.n_parameters, result.observations.rounded_to) == (2, 1)
    assert "values_rounded" in codes(result)
    assert result.conditions["all"]["c1"].sigma == pytest.approx(
        np.sqrt(x.var() - 1 / 12), rel=0.01
    )


def test_counts_are_ties_too():
    x = np.round(np.random.default_rng(4).normal(10, 1.2, 300))
    values, counts = np.unique(x, return_counts=True)
    counted = fit({"x": values, "n": counts}, observe={"value": "x", "count": "n"})
    assert counted.log_likelihood == fit({"x": x}, observe={"value": "x"}).log_likelihood


def test_a_subpopulation_inside_one_interval_is_pointed_out_and_can_be_fitted():
    x = np.append(np.ceil(np.random.default_rng(5).normal(30, 4, 200)), [3.0] * 100)
    observe = {"value": "x", "interval": 1}
    assert "subpopulation_unresolved" in codes(fit({"x": x}, components="auto", observe=observe))
    narrow = fit({"x": x}, components=[{"sigma": 0.1}, {}], observe=observe)
    assert narrow.conditions["all"]["c1"].weight == pytest.approx(1 / 3)
    assert "subpopulation_unresolved" not in codes(narrow)


def test_a_small_spread_around_a_steep_trend_is_no_collapse():
    time = np.arange(12.0)
    x = 100 * time + np.random.default_rng(6).normal(0, 0.01, 12)
    result = fit(
        {"x": x, "t": time}, components=[{"mu": "a + b * t"}], parameters={"a": {}, "b": {}}
    )
    residuals = x - np.polyval(np.polyfit(time, x, 1), time)
    assert result.parameters["c1.sigma"].estimate == pytest.approx(residuals.std(), rel=1e-4)
    assert not codes(result)


def test_truncation_far_in_a_tail_does_not_cancel_into_a_good_likelihood():
    x = np.exp(0.3 * two_normals(50))
    observe = {"value": "x", "truncation": {"lower": "entry"}}
    with pytest.raises(ValueError, match="At no start"):
        fit(
            {"x": x, "entry": x / 2},
            family="weibull",
            components=[{"shape": 500, "scale": 0.01}],
            observe=observe,
        )
