"""Kinds of cell are found among whole counts, and where a condition has few or none of them."""

import numpy as np
import pytest
from mixtures.studies import fit

COUNTS = {"observe": {"value": "x", "scale": "asinh"}, "components": "auto"}
PEAKS = {"family": "lognormal", "components": "auto", "condition": "dose"}


def ion_counts(random, positive, background=0.8):
    bright = random.lognormal(np.log(150), 0.5, positive)
    return random.poisson(np.append(bright, random.gamma(1, background, 5000 - positive))) * 1.0


def in_conditions(samples):
    labels = np.repeat([f"d{k}" for k in range(len(samples))], list(map(len, samples)))
    return {"x": np.concatenate(samples), "dose": labels}


def highest_shares(result):
    own = list(result.subpopulations.values())[-1].conditions
    return [each.share.estimate for each in own.values()]


@pytest.mark.parametrize(("positive", "background"), [(50, 0.8), (250, 0.8), (75, 0.3), (100, 2)])
def test_positives_are_found_above_a_background_of_few_counts(positive, background):
    result = fit({"x": ion_counts(np.random.default_rng(0), positive, background)}, **COUNTS)
    assert result.n_subpopulations == 2
    assert highest_shares(result) == pytest.approx([positive / 5000], rel=0.03)


@pytest.mark.parametrize("shared", [[], ["mu", "sigma"]])
def test_a_background_of_few_counts_is_one_subpopulation_in_all_conditions(shared):
    random = np.random.default_rng(0)
    cells = in_conditions([ion_counts(random, positive) for positive in (100, 1500, 4500)])
    result = fit(cells, condition="dose", shared=shared, **COUNTS)
    assert result.n_subpopulations == 2
    assert highest_shares(result) == pytest.approx([0.02, 0.3, 0.9], rel=0.03)


@pytest.mark.parametrize(
    ("centres", "kinds"),
    [
        ([(3, 5), (5, 7), (3, 7)], [["d0", "d2"], ["d0", "d1"], ["d1", "d2"]]),
        ([(3, 5), (4, 6), (5, 7)], [["d0", "d1", "d2"]] * 2),
        ([(3, 5), (3, 6), (3, 7)], [["d0", "d1", "d2"]] * 2),
    ],
)
def test_peaks_that_recur_are_kinds_and_peaks_that_move_are_not(centres, kinds):
    random = np.random.default_rng(0)
    cells = in_conditions([random.lognormal(np.repeat(own, [600, 400]), 0.3) for own in centres])
    assert [list(each.conditions) for each in fit(cells, **PEAKS).subpopulations.values()] == kinds


def test_the_few_responders_of_a_control_are_no_outliers():
    random, counts = np.random.default_rng(1), np.array([3, 5, 8, 1000])
    cells = in_conditions([random.lognormal(np.repeat([4, 8], [2000 - k, k]), 0.4) for k in counts])
    result = fit(cells, **PEAKS)
    assert result.observations.outliers == 0
    assert highest_shares(result) == pytest.approx(counts / 2000, rel=0.03)
