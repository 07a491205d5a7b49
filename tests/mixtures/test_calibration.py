"""Simulation studies: what is claimed to hold so often does hold so often."""

import itertools

import numpy as np
import pytest
from mixtures.studies import bench_of, fit, request
from scipy import stats

SEEN = {"value": "x", "event": "seen"}


def recorded(times, width, end):
    x = np.ceil(times / width) * width if width else times
    return {"x": np.minimum(x, end), "seen": x <= end}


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


@pytest.mark.parametrize("design", [right_censored, with_a_censoring_law, binned, truncated])
def test_goodness_of_fit_is_uniform_for_the_true_model_and_small_for_a_wrong_one(design):
    random = np.random.default_rng(2)

    def p_value(times):
        cells, given = design(random, times)
        bench = bench_of(**cells)
        bench.run(request(family="lognormal", **given), "job_fit")
        test = {
            "kind": "goodness_of_fit",
            "fit": "job_fit",
            "draws": 19,
            "seed": int(random.integers(1000)),
        }
        return bench.run(test)[0].p_value

    found = np.array([p_value(random.lognormal(4, 0.5, 150)) for _ in range(60)])
    assert stats.kstest(found - 0.05 * random.random(60), "uniform").pvalue > 0.01
    assert p_value(random.lognormal(random.choice([3.5, 4.4], 300), 0.15)) == 0.05
