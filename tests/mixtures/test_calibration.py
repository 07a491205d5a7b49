"""Simulation studies: what is claimed to hold so often does hold so often."""

import itertools

import numpy as np
import pytest
from mixtures.studies import LAWS, bench_of, fit, request

SEEN = {"value": "x", "event": "seen"}


def recorded(times, width, end):
    x = np.ceil(times / width) * width if width else times
    return {"x": np.minimum(x, end), "seen": x <= end}


@pytest.mark.study
def test_auto_finds_one_log_normal_at_every_interval_width_and_censoring_time():
    random, picked = np.random.default_rng(0), {}
    for width, end in itertools.product((0, 1, 5, 20), (60, 100, 200, np.inf)):
        for sigma in (0.1, 0.25, 0.5, 1.0) * 4:
            cells = recorded(np.exp(random.normal(4, sigma, 100)), width, end)
            result = fit(
                cells, family="lognormal", components="auto", observe=SEEN | {"interval": width}
            )
            picked.setdefault((width, end), []).append(len(result.conditions["all"]) == 1)
    by_design = np.array(list(picked.values())).reshape(4, 4, -1)
    assert by_design.mean(axis=(1, 2)).min() >= 0.95
    assert by_design.mean(axis=(0, 2)).min() >= 0.95


@pytest.mark.study
def test_intervals_cover_the_truth():
    random, covered = np.random.default_rng(1), []
    truth = {"c1.mu": 4.5, "c1.sigma": 0.3, "c2.mu": 6.3, "c2.sigma": 0.45, "c1.weight": 0.35}
    for _ in range(400):
        first = random.random(300) < 0.35
        times = np.exp(np.where(first, random.normal(4.5, 0.3, 300), random.normal(6.3, 0.45, 300)))
        cells = recorded(times, 5, 5 * random.integers(60, 200, 300))
        found = fit(
            cells, family="lognormal", components=2, observe=SEEN | {"interval": 5}
        ).parameters
        covered.append([found[k].lower < value < found[k].upper for k, value in truth.items()])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 5, abs=0.03)


def right_censored(random, times):
    return recorded(times, 5, 5 * random.integers(8, 30, len(times))), {
        "observe": SEEN | {"interval": 5}
    }


def with_a_censoring_law(random, times):
    cells = recorded(times, 0, random.lognormal(4.3, 0.4, len(times)))
    return cells, {"observe": SEEN, "censoring": {"family": "lognormal"}}


def binned(random, times):
    edges = np.array([np.nan, 30, 38, 50, 55, 70, 100, np.nan])
    place = np.searchsorted(edges[1:-1], times)
    return {"low": edges[place], "high": edges[place + 1]}, {
        "observe": {"lower": "low", "upper": "high"}
    }


def truncated(random, times):
    entry = random.uniform(0, 60, len(times))
    cells = {"x": times[times > entry], "entry": entry[times > entry]}
    return cells, {
        "observe": {"value": "x", "truncation": {"lower": "entry"}, "limits": {"upper": 110}}
    }


def exact(random, times):
    return {"x": times}, {}


def with_a_covariate(random, times):
    dose = random.random(len(times))
    formula = {"components": [{"mu": "a + b * dose"}], "parameters": {"a": {}, "b": {}}}
    return {"x": times * np.exp(dose), "dose": dose}, formula


def in_conditions(random, times):
    cells = recorded(times, 0, random.uniform(30, 200, len(times)))
    given = {"observe": SEEN | {"interval": 0}, "condition": "strain", "shared": ["sigma"]}
    return cells | {"strain": np.arange(len(times)) % 3}, given


# Of 200 datasets from the true model, the number with p <= 0.05 is binomial. At a rate of 5% it is
# above 19 with a chance of 0.3%, and below 3 with 0.2%. At 15% it is above 19 with 98.5%.
NULL_DATASETS, FEWEST_REJECTED, MOST_REJECTED = 200, 3, 19


def rejected(p_value):
    return sum(p_value() <= 0.05 for _ in range(NULL_DATASETS))


def goodness(design, random, times, draws=199):
    cells, given = design(random, times)
    bench = bench_of(**cells)
    bench.run(request(family="lognormal", **given), "job_fit")
    test = {"kind": "goodness_of_fit", "fit": "job_fit", "draws": draws}
    return bench.run(test | {"seed": int(random.integers(10**6))})[0].p_value


DESIGNS = [
    exact,
    right_censored,
    with_a_censoring_law,
    binned,
    truncated,
    with_a_covariate,
    in_conditions,
]


@pytest.mark.study
@pytest.mark.parametrize("cells", [150, 5000])
@pytest.mark.parametrize("design", DESIGNS)
def test_goodness_of_fit_rejects_a_true_model_one_time_in_twenty(design, cells):
    random = np.random.default_rng(2)
    # A censoring law is drawn cell by cell at any size, which is slow.
    draws = 39 if design is with_a_censoring_law else 199
    count = rejected(lambda: goodness(design, random, random.lognormal(4, 0.5, cells), draws))
    assert FEWEST_REJECTED <= count <= MOST_REJECTED


@pytest.mark.parametrize("design", DESIGNS)
def test_goodness_of_fit_rejects_a_wrong_model(design):
    random = np.random.default_rng(2)
    assert goodness(design, random, random.lognormal(random.choice([3.5, 4.4], 300), 0.15)) == 0.005


def comparison(random, values, smaller, larger):
    bench = bench_of(x=values)
    for job, given in (("job_smaller", smaller), ("job_larger", larger)):
        bench.run(request(**given), job)
    test = {"kind": "comparison", "fits": ["job_smaller", "job_larger"], "draws": 19}
    (found,) = bench.run(test | {"seed": int(random.integers(10**6))})[0].tests
    assert found.method == "bootstrap"
    return found.p_value


@pytest.mark.study
@pytest.mark.parametrize(
    ("cells", "family", "larger"),
    [
        (100, "normal", {"components": 2}),
        (12_000, "normal", {"components": 2}),
        (12_000, "gamma", {"components": 2}),
        (12_000, "normal", {"family": "johnsonsu"}),
    ],
    ids=["cells", "bins", "bins searched as points", "not nested"],
)
def test_a_bootstrap_comparison_rejects_a_true_model_one_time_in_twenty(cells, family, larger):
    random, smaller = np.random.default_rng(3), {"family": family}
    fields, law = LAWS[family]

    def p_value():
        return comparison(random, law(*fields).rvs(cells, random), smaller, smaller | larger)

    assert rejected(p_value) <= MOST_REJECTED
