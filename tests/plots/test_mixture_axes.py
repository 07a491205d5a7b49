"""A mixture's figures show each peak and each subpopulation, and state limits as they are."""

import numpy as np
import pytest
from plots.test_distributions import measured
from scipy import stats

from heterocell.engine.plots.mixtures.distributions import histogram_figure
from heterocell.engine.plots.mixtures.gallery import search_plots
from heterocell.engine.plots.mixtures.weights import weight_plots
from heterocell.engine.plots.options import chosen
from heterocell.engine.plots.rendering import finished
from heterocell.schemas.plots import PlotOptions


def drawn(x, observe="x", **request):
    figure = histogram_figure(measured({"x": x}, observe=observe, **request), ["all"])
    (axes,) = figure.axes
    note = figure.places[axes].note
    return axes, note.get_text() if note else ""


def test_compensated_values_get_an_asinh_axis_and_their_whole_limit():
    random = np.random.default_rng(0)
    bright = stats.johnsonsu.rvs(-2, 1.5, 2000, 3000, size=1500, random_state=random)
    x = np.append(random.normal(20, 100, 3500), bright).clip(max=16383)
    axes, note = drawn(x, family="johnsonsu", components=2)
    assert axes.get_xscale() == "asinh"
    assert note.startswith("> 16,383: ")


@pytest.mark.parametrize("centres", [[0], [0, 8], [1000, 1100]])
def test_peaks_that_asinh_would_not_open_up_stay_on_a_linear_axis(centres):
    x = np.random.default_rng(0).normal(np.repeat(centres, 500))
    assert drawn(x, family="normal", components=len(centres))[0].get_xscale() == "linear"


def test_a_pile_of_zeros_is_noted_at_zero():
    random = np.random.default_rng(0)
    counts = random.poisson(np.append(random.lognormal(5, 0.5, 600), random.gamma(1, 0.8, 1400)))
    x = np.where(counts > 0, counts - random.random(2000), 0)
    note = drawn(x, {"value": "x", "scale": "asinh"}, family="normal", components=2)[1]
    assert note.startswith("≤ 0: ")


def test_the_axis_reaches_and_marks_a_rare_component():
    random = np.random.default_rng(0)
    rare = random.lognormal(8, 0.3, 20)
    axes, _ = drawn(
        np.append(random.lognormal(4, 0.4, 100_000), rare), family="lognormal", components="auto"
    )
    assert axes.get_xlim()[1] > np.quantile(rare, 0.9)
    (mark,) = (line for line in axes.lines if line.get_marker() == "v")
    assert mark.get_xdata()[0] == pytest.approx(stats.gmean(rare), rel=0.05)


def test_free_weights_against_a_dose_show_the_share_that_rises():
    dose = np.repeat([0.0, 1.0], 200)
    on = np.arange(400) % 10 < 2 + 6 * dose
    columns = {"dose": dose, "x": np.random.default_rng(0).normal(10 * on)}
    fit = measured(columns, observe="x", family="normal", condition="dose", components="auto")
    keys = list(fit.result.conditions)
    plots = dict(weight_plots(fit, keys, {"dose": dict(zip(keys, [0.0, 1.0], strict=True))}))
    dots = [each for each in plots["weight-dose"]().axes[0].lines if each.get_marker() == "o"]
    assert [each.get_ydata().round(2).tolist() for each in dots] == [[0.8, 0.2], [0.2, 0.8]]


def test_a_narrow_figure_keeps_its_labels_level_and_its_panel_wide():
    x = np.random.default_rng(0).lognormal(np.repeat([4, 7], 3750), 0.4)
    result = measured({"x": x}, observe="x", family="lognormal", components="auto").result
    drawing = dict(search_plots(result))["components"]
    with chosen(PlotOptions(width="40mm")), finished(drawing, 100) as figure:
        (axes,) = figure.axes
        assert axes.xaxis.label.get_rotation() == 0
        assert axes.get_position().width > 0.4
