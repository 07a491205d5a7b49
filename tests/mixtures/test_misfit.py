"""The check of misfit that every fit carries."""

import numpy as np
import pytest
from mixtures.studies import codes, fit, two_normals
from scipy import stats

LINE = {"components": [{"mu": "a + b * dose"}], "parameters": {"a": {}, "b": {}}}


@pytest.mark.parametrize("count", [500, 200_000])
def test_the_gap_is_the_kolmogorov_distance(count):
    x = two_normals(count)
    result = fit({"x": x})
    expected = stats.kstest(x, stats.norm(x.mean(), x.std()).cdf).statistic
    assert result.misfit.gap == pytest.approx(expected, abs=0.005)
    assert "misfit" in codes(result)
    assert "misfit" not in codes(fit({"x": x}, components=2))


def test_a_small_misfit_is_told_but_not_warned_of():
    result = fit({"x": np.random.default_rng(0).standard_t(12, 200_000)})
    assert result.misfit.chance < result.misfit.gap < 0.05
    assert "misfit" not in codes(result)


def test_censoring_and_truncation_are_no_misfit():
    random = np.random.default_rng(0)
    x, stop = random.normal(size=(2, 40_000))
    cells = {"x": np.minimum(x, stop + 1), "seen": x < stop + 1}
    cells = {name: values[cells["x"] > -0.5] for name, values in cells.items()}
    observe = {"value": "x", "event": "seen", "truncation": {"lower": -0.5}}
    found = fit(cells, observe=observe).misfit
    assert found.gap < found.chance < 0.02


def test_each_group_and_condition_has_its_gap():
    x = np.append(two_normals(1000, weight=0), two_normals(1000))
    for role in ("by", "condition"):
        gaps = fit({"x": x, "well": np.repeat(["a", "b"], 1000)}, **{role: "well"}).misfit
        assert gaps.conditions["a"].gap < gaps.conditions["a"].chance < gaps.conditions["b"].gap
        assert gaps.gap == gaps.conditions["b"].gap


@pytest.mark.parametrize("condition", ["dose", None])
def test_a_formula_that_misses_its_conditions_is_as_uncertain_as_they_scatter(condition):
    random = np.random.default_rng(0)
    dose = np.repeat(np.arange(12.0), 2000)
    x = 0.5 * dose + random.normal(size=len(dose))
    given = LINE | {"condition": condition, "shared": ["sigma"]}
    clean = fit({"x": x, "dose": dose}, **given)
    assert clean.intervals == "cells treated as independent"
    x += np.repeat(0.4 * (-1.0) ** np.arange(12), 2000)
    result = fit({"x": x, "dose": dose}, **given)
    line = stats.linregress(np.arange(12), x.reshape(12, -1).mean(axis=1))
    assert result.parameters["b"].se == pytest.approx(line.stderr, rel=0.15)
    assert result.intervals == "spread of conditions around the formula"
    assert "misfit" in codes(result)


def test_dishes_that_differ_neither_cause_a_misfit_nor_hide_one():
    dish = np.repeat(np.arange(3), 1000)
    for weight in (0, 0.3):
        cells = {"x": two_normals(3000, weight=weight, gap=5) + 3 * (dish == 0), "dish": dish}
        assert ("misfit" in codes(fit(cells, replicate="dish"))) == bool(weight)
