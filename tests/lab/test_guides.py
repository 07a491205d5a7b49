"""Each guide's study finds the truth that its data was made from."""

import runpy

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from support import ROOT

pytestmark = pytest.mark.study


@pytest.fixture
def guide(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_guide = runpy.run_path(str(ROOT / "docs" / "figures" / "draw.py"))["run_guide"]
    return lambda name: run_guide(ROOT / "docs" / f"guide-{name}.md", client)


def missed(fit, truth):
    """The names whose interval does not hold the truth."""
    found = fit.parameters
    return [name for name, x in truth.items() if not found[name].lower < x < found[name].upper]


def test_the_flow_guide_finds_the_dose_response(guide):
    made = guide("flow")
    assert made["kinds"].n_subpopulations == 2
    assert not missed(made["response"], {"bottom": 0.02, "top": 0.8, "EC50": 3, "n": 1.5})
    bright = made["switching"].subpopulations["c2"].conditions["100"]
    assert bright.median.estimate == pytest.approx(70_000, rel=0.03)


def test_the_time_lapse_guide_finds_the_resistant_cells_and_their_marker(guide):
    made = guide("time-lapse")
    truth = {"resistant.weight[drug]": 0.5, "resistant.weight[combination]": 0.2}
    assert not missed(made["fit"], truth)
    assert made["markers"].smallest_set.name == "rise"


def test_the_modelling_guide_predicts_the_inhibitor(guide):
    made = guide("modelling")
    truth = {"receptor.median": 1.5, "receptor.cv": 0.4, "k_off": 0.07}
    assert not missed(made["calibration"], truth | {"k_feedback.median": 0.4, "k_feedback.cv": 0.3})
    sigmas = np.sqrt(np.log1p(np.square([0.4, 0.3])))
    receptor, k = np.random.default_rng(1).lognormal(np.log([1.5, 0.4]), sigmas, (4000, 2)).T

    def rates(_, state, factor):
        active, feedback = state.reshape(2, -1)
        change = 0.1 * receptor * (1 - active) - 0.07 * (1 + feedback) * active
        return np.append(change, factor * k * active - 0.02 * feedback)

    for name, factor in (("control 0.5", 1), ("inhibitor 0.5", 0.3)):
        late = solve_ivp(rates, (0, 60), np.zeros(8000), t_eval=[45, 60], args=[factor], rtol=1e-6)
        share = (late.y[:4000].max(axis=1) >= 0.35).mean()
        predicted = made["treated"].conditions[name].summary["sustained"].fraction
        # Eighty measured cells leave the medians uncertain by 5%, and this share by about 0.04.
        assert predicted == pytest.approx(share, abs=0.08)
