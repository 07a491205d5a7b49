"""Tests, intervals and choices where cells come in dishes, or a simulated cell has several rows."""

import numpy as np
import pytest
from mixtures.studies import bench_of, codes, model_of, request
from scipy import optimize, stats

from heterocell.engine.mixtures.analyses.comparison import Pair
from heterocell.engine.mixtures.analyses.resampling import Resampler, bootstrap_of
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.scores import summed_scores
from heterocell.engine.mixtures.search.multistart import best_fit
from heterocell.schemas.problems import InvalidInputError

RUNNING = np.zeros(1, dtype=np.int64)
SAME = {"condition": "drug", "shared": ["mu", "sigma"], "replicate": "dish"}
DIFFER = SAME | {"shared": ["sigma"]}


def dishes(seed=0, count=3, treatments=2, cells=200, spread=0.5, effect=0.0):
    random = np.random.default_rng(seed)
    dish = np.repeat(np.arange(count * treatments), cells)
    drug = dish // count
    x = random.normal(0, spread, dish[-1] + 1)[dish] + random.normal(size=len(dish))
    return {"x": x + effect * drug, "dish": dish, "drug": drug, "day": dish % count}


def means(cells):
    """By treatment and dish."""
    found = np.bincount(cells["dish"], cells["x"]) / np.bincount(cells["dish"])
    return found.reshape(cells["drug"].max() + 1, -1)


def compare(bench, *requests, **options):
    for place, given in enumerate(requests):
        bench.run(request(**given), f"fit{place}")
    fits = [f"fit{place}" for place in range(len(requests))]
    return bench.run({"kind": "comparison", "fits": fits, **options})[0]


def fitted(bench, **given):
    model = model_of(bench, request(**given))
    return MixtureFit(model, best_fit(model, 1, RUNNING)[0].x, model.spec.names, RUNNING)


def simulated(**columns):
    bench = bench_of(**columns)
    next(each for each in bench.columns("cells") if each.name == "cell").role = "id"
    return bench


@pytest.mark.parametrize("count", [2, 3, 40])
def test_a_shift_between_dishes_gets_students_t_test(count):
    cells = dishes(count=count, cells=50, effect=0.3)
    [test] = compare(bench_of(**cells), SAME, DIFFER).tests
    assert test.method == "F"
    assert test.p_value == pytest.approx(stats.ttest_ind(*means(cells)).pvalue, rel=0.01)


@pytest.mark.parametrize("replicate", ["day", {"column": "day", "offset": True}])
def test_a_shift_within_days_gets_the_paired_test(replicate):
    cells = dishes(count=4, effect=0.5)
    cells["x"] += cells["day"]
    given = {"replicate": replicate}
    [test] = compare(bench_of(**cells), SAME | given, DIFFER | given).tests
    assert test.p_value == pytest.approx(stats.ttest_rel(*means(cells)).pvalue, rel=0.01)


def test_unequal_dishes_keep_the_level_of_the_test():
    rejected = []
    for seed in range(200):
        bench = bench_of(**dishes(seed, cells=[30, 100, 400, 250, 60, 40]))
        rejected.append(Pair(fitted(bench, **SAME), fitted(bench, **DIFFER)).p_value() < 0.05)
    assert 0.03 <= np.mean(rejected) <= 0.08


def test_replicates_that_one_fit_names_hold_for_all():
    bench = bench_of(**dishes())
    [both], [one] = (compare(bench, SAME | k, DIFFER).tests for k in ({}, {"replicate": None}))
    assert one.p_value == pytest.approx(both.p_value)
    with pytest.raises(InvalidInputError, match="different columns"):
        compare(bench, SAME | {"replicate": "day"}, DIFFER)


def test_criteria_and_evidence_follow_the_dishes():
    bounds = {"min": -5, "max": 5}
    given = {"replicate": "dish", "parameters": {"a": bounds, "b": bounds}}
    models = [given | {"components": [{"mu": mu, "sigma": 1.2}]} for mu in ("a", "a + b * drug")]
    cells = dishes(3)
    assert stats.ttest_ind(*means(cells)).pvalue > 0.3
    naive = compare(bench_of(**cells), *(each | {"replicate": None} for each in models))
    assert naive.models[1].bic_weight > 0.9
    none = compare(bench_of(**cells), *models, bayes_factors=True).models[0]
    assert (none.delta_aic, none.delta_bic, none.log_bayes_factor) == (0, 0, 0)
    real = compare(bench_of(**dishes(3, effect=4)), *models).models[1]
    assert min(real.aic_weight, real.bic_weight) > 0.9


def test_one_dish_for_each_treatment_answers_nothing():
    bench = bench_of(**dishes(count=1, effect=1))
    result = compare(bench, SAME, DIFFER)
    assert result.tests[0].p_value is None
    assert result.models[0].delta_aic == 0
    profile = bench.run({"kind": "profile", "fit": "fit1", "parameters": ["c1.mu[0]"]})[0]
    assert profile.parameters["c1.mu[0]"].lower is None
    goodness = bench.run({"kind": "goodness_of_fit", "fit": "fit0", "draws": 19})[0]
    assert all(codes(each) == {"too_few_replicates"} for each in (result, profile, goodness))


def test_a_replicate_without_cells_does_not_count():
    cells = dishes(count=4, treatments=1)
    given = request(observe={"value": "x", "count": "n"}, replicate="dish")
    result = bench_of(**cells, n=1 * (cells["dish"] != 1)).run(given)[0]
    assert result.parameters["c1.mu"].se == pytest.approx(
        stats.sem(means(cells)[0, [0, 2, 3]]), rel=1e-4
    )


def test_offsets_of_nested_dishes_leave_no_interval_for_a_treatment():
    given = DIFFER | {"replicate": {"column": "dish", "offset": True}}
    found = bench_of(**dishes()).run(request(**given))[0].parameters
    assert found["c1.mu[1]"].se is None
    assert found["replicate.offset[1]"].se > 0


def test_all_intervals_of_a_formula_are_those_of_the_dishes_means():
    cells = dishes(cells=500)
    bench, (control, treated) = bench_of(**cells), means(cells)
    given = {"components": [{"mu": "a + b * drug"}], "parameters": {"a": {}, "b": {}}}
    expected = {
        "a": stats.ttest_1samp(control, 0).confidence_interval(),
        "b": stats.ttest_ind(treated, control).confidence_interval(),
    }
    results = [bench.run(request(**given, replicate="dish"), "fit")[0]]
    results += [bench.run({"kind": kind, "fit": "fit"})[0] for kind in ("profile", "posterior")]
    for result, tolerance in zip(results, (1e-3, 0.01, 0.08), strict=True):
        for name, (lower, upper) in expected.items():
            found = result.parameters[name]
            assert (found.lower, found.upper) == pytest.approx(
                (lower, upper), abs=tolerance * (upper - lower)
            )
    at = {"kind": "prediction", "fit": "fit", "at": {"on": {"drug": 1}}}
    found = bench.run(at)[0].conditions["on"].components["c1"]["mu"]
    assert (found.lower, found.upper) == pytest.approx(
        tuple(stats.ttest_1samp(treated, 0).confidence_interval()), rel=1e-3
    )


def test_dishes_that_differ_are_no_subpopulations():
    cells = dishes(treatments=1, spread=0)
    cells["x"] += 4 * (cells["dish"] == 0)
    mixed = cells | {"x": cells["x"] + 4 * (np.arange(600) % 3 == 0)}
    for columns, real in ((cells, False), (mixed, True)):
        bench = bench_of(**columns)
        one, two = ({"components": count, "replicate": "dish"} for count in (1, 2))
        result = compare(bench, one, two, draws=19)
        goodness = bench.run({"kind": "goodness_of_fit", "fit": "fit0", "draws": 19})[0]
        assert (result.tests[0].p_value <= 0.05) == real
        assert (goodness.p_value <= 0.05) == real
        assert (result.models[1].delta_bic == 0) == real
        for criterion in ("aic", "bic", "lrt"):
            asked = {"kind": "selection", "fit": "fit1", "criterion": criterion, "draws": 19}
            assert len(bench.run(asked)[0].ranking[0].structure["all"]) == 1 + real


def test_goodness_of_fit_judges_shared_fields_by_the_spread_of_dishes():
    for effect in (0, 4):
        bench = bench_of(**dishes(3, count=5, cells=60, effect=effect))
        bench.run(request(**SAME), "fit")
        result = bench.run({"kind": "goodness_of_fit", "fit": "fit", "draws": 19})[0]
        assert (result.p_value < 0.05) == bool(effect)


def test_goodness_of_fit_tests_a_formula_as_the_analysis_of_variance_does():
    cells = dishes(treatments=5, cells=100)
    cells["x"] += 0.4 * cells["drug"] ** 2
    bench = bench_of(**cells)
    line = {"components": [{"mu": "a + b * drug"}], "parameters": {"a": {}, "b": {}}}
    bench.run(request(**line, replicate="dish"), "fit")
    result = bench.run({"kind": "goodness_of_fit", "fit": "fit", "draws": 19})[0]
    found, dose = means(cells), np.arange(5)
    missed = found.mean(axis=1) - np.polyval(np.polyfit(dose, found.mean(axis=1), 1), dose)
    expected = stats.f.sf(missed @ missed / found.var(axis=1, ddof=1).mean(), 3, 10)
    # The test here also asks whether sigma is shared, so the two agree only roughly.
    assert expected / 5 < result.between_conditions_p_value < 5 * expected < 0.05


def twice(seed=0, cells=300, effect=0.03):
    random = np.random.default_rng(seed)
    cell, drug = np.tile(np.arange(cells), 2), np.repeat([0, 1], cells)
    x = random.normal(size=cells)[cell] + random.normal(0, 0.1, 2 * cells) + effect * drug
    return {"x": x, "cell": cell, "drug": drug}


def test_one_simulated_cell_under_two_conditions_gets_the_paired_test():
    cells, alone = twice(), {"replicate": None}
    result = compare(simulated(**cells), SAME | alone, DIFFER | alone)
    paired = stats.ttest_rel(*cells["x"].reshape(2, -1)).pvalue
    assert result.tests[0].p_value == pytest.approx(paired, rel=0.01)
    assert result.models[1].delta_aic == 0


def test_a_shared_mean_rests_on_the_cells_and_not_on_their_rows():
    cells = twice()
    result = simulated(**cells).run(request(condition="drug", shared=["mu", "sigma"]))[0]
    expected = stats.ttest_1samp(cells["x"].reshape(2, -1).mean(axis=0), 0).confidence_interval()
    found = result.parameters["c1.mu"]
    assert (found.lower, found.upper) == pytest.approx(tuple(expected), rel=1e-4)
    assert result.intervals == "each simulated cell as one unit"


def test_a_bootstrap_keeps_a_cells_rows_alike():
    fit = fitted(simulated(**twice(cells=2000)), condition="drug")
    values = bootstrap_of(fit).bootstrap(np.random.default_rng(0))[1].lower.reshape(2, -1)
    assert np.corrcoef(values)[0, 1] == pytest.approx(1 / 1.01, abs=0.003)
    assert stats.kstest(values[0], stats.norm(*fit.fields[0, 1:]).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "given",
    [
        {"observe": {"value": "x", "event": "seen", "truncation": {"lower": 0.01}}},
        {"observe": {"value": "x", "event": "seen"}, "censoring": {"family": "weibull"}},
    ],
)
def test_cells_scores_sum_to_the_gradient(given):
    cells = twice()
    cells |= {"x": np.exp(cells["x"]), "seen": cells["cell"] % 4 > 0}
    fit = fitted(simulated(**cells), family="lognormal", components=2, condition="drug", **given)
    x = fit.x + 0.05
    objective = MixtureObjective(fit.model, fit.sample.cells, RUNNING)
    expected = optimize.approx_fprime(x, lambda point: objective.values(point)[0], 1e-7)
    found = summed_scores(fit.model, x, fit.ids).sum(axis=0)
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-3)


def test_a_stray_value_does_not_shift_the_grid_of_new_cells():
    times = np.append(23, 10 * np.random.default_rng(0).integers(4, 12, 200))
    fit = fitted(bench_of(x=times), observe={"value": "x", "interval": 10})
    rows = Resampler(fit).bootstrap(np.random.default_rng(0))[1]
    assert (rows.upper % 10 == 0).all()
