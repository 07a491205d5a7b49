import numpy as np
import pytest
from mixtures.studies import bench_of, codes, request, two_normals
from scipy import stats

FLAT = {"min": -10, "max": 10}


def strains():
    """Two subpopulations in `both`, and one of them in each of the others."""
    parts = {
        "low": two_normals(200, 1, 1),
        "both": two_normals(300, 2, 0.4),
        "high": two_normals(200, 3, 0),
    }
    return bench_of(
        x=np.concatenate(list(parts.values())), strain=[k for k, v in parts.items() for _ in v]
    )


@pytest.mark.parametrize("criterion", ["aic", "bic", "lrt"])
def test_selection_finds_the_structure_and_its_winner_is_a_fit(criterion):
    bench = strains()
    full, _ = bench.run(
        request(condition="strain", components=2, shared=["mu", "sigma"]), "job_full"
    )
    result, _ = bench.run(
        {"kind": "selection", "fit": "job_full", "criterion": criterion, "draws": 39}
    )
    best, winner = result.ranking[0], bench.result(result.fit)
    assert best.structure == {"both": ["c1", "c2"], "high": ["c2"], "low": ["c1"]}
    assert (winner.bic, winner.n_parameters) == (pytest.approx(best.bic), 5)
    assert full.bic in [pytest.approx(each.bic) for each in result.ranking]
    assert len({str(each.structure) for each in result.ranking}) == len(result.ranking) == 13
    if criterion == "lrt":
        assert [
            each.p_value for each in result.ranking if each.n_parameters == 4 and each.p_value
        ] == [0.025]
    else:
        values = [getattr(each, criterion) for each in result.ranking]
        assert values == sorted(values)
    assert len(bench.frame(winner.dataset)) == 700
    profile, _ = bench.run(
        {"kind": "profile", "fit": result.fit, "parameters": ["c1.weight[both]"]}
    )
    assert profile.parameters["c1.weight[both]"].identifiable


def test_a_collapsed_component_never_wins_a_selection():
    x = np.append(np.random.default_rng(0).normal(size=200), [0.5, 0.5001])
    bench = bench_of(x=x, strain=["wt"] * 200 + ["tiny"] * 2)
    components = [{"name": "common", "mu": "m", "sigma": "s"}, {"name": "own"}]
    given = request(condition="strain", components=components, parameters={"m": {}, "s": {}})
    bench.run(given | {"structure": {"wt": ["common"]}}, "job_full")
    ranking = bench.run({"kind": "selection", "fit": "job_full"})[0].ranking
    assert ranking[0].structure["tiny"] == ["common"]
    assert ranking[-1].collapsed
    assert ranking[-1].bic < ranking[0].bic


def compared(bench, *fits, **options):
    for number, given in enumerate(fits):
        bench.run(request(**given), f"job_{number}")
    jobs = [f"job_{number}" for number in range(len(fits))]
    return bench.run({"kind": "comparison", "fits": jobs, **options}, "job_compared")[0]


def test_a_regular_nested_pair_is_tested_by_chi_squared():
    random = np.random.default_rng(1)
    x = random.normal(np.repeat([0, 0.3], 80))
    bench = bench_of(x=x, strain=np.repeat(["a", "b"], 80))
    result = compared(bench, {"condition": "strain", "shared": ["sigma"]}, {})
    (test,) = result.tests
    wanted = 160 * np.log(x.var() / x.reshape(2, -1).var(axis=1).mean())
    assert (test.smaller, test.larger, test.method, test.df) == ("job_1", "job_0", "chi2", 1)
    assert (test.statistic, test.p_value) == pytest.approx((wanted, stats.chi2.sf(wanted, 1)))
    first, second = result.models
    assert first.aic_weight / second.aic_weight == pytest.approx(np.exp(wanted / 2 - 1))


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        ({}, {"components": 2}),
        (
            {"components": [{"mu": 0}]},
            {"components": [{"mu": "m"}], "parameters": {"m": {"min": 0}}},
        ),
        (
            {"components": [{"mu": 0}]},
            {"components": [{"mu": "a * exp(b * dose)"}], "parameters": {"a": {}, "b": FLAT}},
        ),
        ({}, {"family": "student_t"}),
    ],
    ids=["number of components", "on a bound", "a parameter drops out", "not nested"],
)
def test_other_pairs_are_bootstrapped(smaller, larger):
    x = np.random.default_rng(2).normal(0.1, size=90)
    result = compared(bench_of(x=x, dose=np.resize([0.0, 1.0, 2.0], 90)), smaller, larger, draws=19)
    assert [test.method for test in result.tests] == ["bootstrap"]


def test_the_bootstrap_follows_the_known_law_on_a_bound():
    x = np.random.default_rng(3).normal(size=100)
    bench = bench_of(x=x - x.mean() + 0.1)
    above = {"components": [{"mu": "m", "sigma": 1}], "parameters": {"m": {"min": 0}}}
    (test,) = compared(bench, {"components": [{"mu": 0, "sigma": 1}]}, above, draws=999).tests
    assert test.p_value == pytest.approx(stats.chi2.sf(1, 1) / 2, abs=0.035)


def test_bayes_factors_agree_with_the_closed_form():
    x = np.random.default_rng(4).normal(0.4, size=30)
    prior = {"prior": {"distribution": "normal", "mean": 0, "sd": 200}}
    free = {"components": [{"mu": "m", "sigma": 1}], "parameters": {"m": prior}}
    result = compared(
        bench_of(x=x),
        {"components": [{"mu": 0, "sigma": 1}]},
        free,
        bayes_factors=True,
        tests=False,
    )
    wanted = [
        stats.multivariate_normal(np.zeros(30), np.eye(30) + spread).logpdf(x)
        for spread in (0, 200**2)
    ]
    assert [each.log_evidence for each in result.models] == pytest.approx(wanted, abs=0.02)
    assert [each.log_bayes_factor for each in result.models] == pytest.approx(
        wanted - np.max(wanted), abs=0.02
    )
    assert not codes(result)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ({"where": "x > 0"}, {}, "different rows"),
        (
            {"observe": {"value": "x", "event": "seen", "interval": 0.1}},
            {},
            "read them differently",
        ),
        ({"censoring": {"family": "normal"}}, {}, "model the censoring differently"),
        ({"components": 2}, {"bayes_factors": True}, "states none for 'c1.mu'"),
        ({"by": "seen"}, {}, "holds a fit for each 'seen'"),
    ],
)
def test_fits_that_cannot_be_compared_are_refused(other, options, message):
    bench, plain = (
        bench_of(x=two_normals(80), seen=np.arange(80) > 9),
        {"observe": {"value": "x", "event": "seen"}},
    )
    with pytest.raises(ValueError, match=message):
        compared(bench, plain, plain | other, **options)
