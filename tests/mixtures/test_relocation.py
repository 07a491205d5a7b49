"""The search reaches optima that few starts lead to, and `auto` is not misled by them."""

import numpy as np
import pytest
from mixtures.studies import bench_of, fit, request
from scipy import special, stats


def best_with_a_small_component(x):
    """Run EM for two normals from every run of 3 to 8 neighbours; return the best sound end."""
    x = np.sort(x)
    runs = [x[i : i + size] for size in range(3, 9) for i in range(len(x) - size + 1)]
    small = np.array([(len(run) / len(x), run.mean(), run.std()) for run in runs]).T
    weight = np.array([small[0], 1 - small[0]])[..., None]
    mu = np.array([small[1], np.full(len(runs), x.mean())])[..., None]
    sigma = np.array([small[2], np.full(len(runs), x.std())])[..., None]
    for _ in range(60):
        logs = np.log(weight) + stats.norm.logpdf(x, mu, sigma)
        total = special.logsumexp(logs, axis=0)
        share = np.exp(logs - total)
        cells = share.sum(axis=2, keepdims=True)
        weight = cells / len(x)
        mu = (share * x).sum(axis=2, keepdims=True) / cells
        sigma = np.sqrt((share * (x - mu) ** 2).sum(axis=2, keepdims=True) / cells + 1e-12)
    # The manual's bound on a spread: a tenth of the width of the tightest few values.
    few = len(x) // 20
    sound = sigma.min(axis=0)[:, 0] > (x[few:] - x[:-few]).min() / 10
    sound &= np.sort(share, axis=2)[..., :-2].sum(axis=2).min(axis=0) > 0.5
    return total.sum(axis=1)[sound].max()


@pytest.mark.parametrize("seed", range(6))
def test_no_small_component_beats_the_default_fit(seed):
    x = np.random.default_rng(seed).normal(size=80)
    assert fit({"x": x}, components=2).log_likelihood > best_with_a_small_component(x) - 0.01


def test_rare_cells_far_only_from_the_trend_are_found():
    random = np.random.default_rng(3)
    noise = np.append(random.normal(-6, 0.3, 14), random.normal(size=20_000))
    z = random.uniform(0, 10, len(noise))
    components = [{"mu": "a + b * z"}, {"mu": "c + b * z"}]
    parameters = {name: {} for name in "abc"}
    found = fit({"x": noise + 3 * z, "z": z}, components=components, parameters=parameters)
    intercepts = sorted(found.parameters[name].estimate for name in "ac")
    assert intercepts == pytest.approx([noise[:14].mean(), 0], abs=0.05)


def test_auto_finds_a_narrow_peak_inside_a_wide_one():
    random = np.random.default_rng(4)
    x = np.append(random.normal(size=3000), random.normal(0.4, 0.002, 40))
    found = fit({"x": x}, components="auto").parameters
    assert found["c2.mu"].estimate == pytest.approx(0.4, abs=0.002)
    assert found["c2.weight"].estimate == pytest.approx(40 / len(x), rel=0.25)


@pytest.mark.study
def test_a_test_for_a_second_component_keeps_its_level():
    """The measured cells must not get a better search than the drawn ones."""
    random, found = np.random.default_rng(5), []
    for seed in range(30):
        bench = bench_of(x=random.normal(size=150))
        bench.run(request(), "job_one")
        bench.run(request(components=2), "job_two")
        test = {"kind": "comparison", "fits": ["job_one", "job_two"], "draws": 19, "seed": seed}
        found.append(bench.run(test)[0].tests[0].p_value)
    assert np.mean(found) == pytest.approx(0.525, abs=0.13)
