import runpy
import sys
from contextlib import nullcontext

import pytest

import heterocell

from support import ROOT


@pytest.fixture
def example(client, monkeypatch):
    monkeypatch.setattr(heterocell, "local", lambda: nullcontext(client))

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))

    return run


def test_the_caspase_example_finds_the_papers_pair(example):
    best = example("caspase_markers")["fate"].scores[0]
    assert (best.name, best.auc) == ("km8+km10", pytest.approx(0.922, abs=0.016))


def test_the_mad2_example_finds_the_papers_model(example, shared):
    best = example("mad2_subpopulations", shared / "data" / "memo" / "sac.csv")["best"]
    assert best.bic == pytest.approx(5379.68, abs=0.03)


def test_the_flow_example_recovers_each_doses_median(example, shared):
    made = example("flow_doses", shared / "data" / "fcs")
    events, fitted = made["cells"].data(), made["fit"].table("conditions")
    assert len(events) > 50_000
    assert fitted["median"].tolist() == pytest.approx(
        events.groupby("dapg")["FL1"].median().tolist(), rel=0.25
    )


def test_the_trackmate_example_finds_the_rate_that_kills(example):
    made = example("trackmate_fates")
    best, *_, worst = made["fate"].scores
    assert (made["cells"].cells, best.name) == (400, "early_rate")
    assert best.auc > 0.9
    assert worst.auc_ci[0] < 0.5
    # Times of death are log-normal, with a median of 240 / e³ hours and a sigma of 0.65.
    assert made["deaths"].quantiles["0.25"] == pytest.approx(7.7, abs=0.7)


@pytest.mark.study
def test_the_calibration_example_recovers_the_truth(example):
    made = example("calibration_loop")
    truth = {f"{k}.{field}": v for k, each in made["TRUTH"].items() for field, v in each.items()}
    truth |= {"gain": 50, "stain.sd": 0.15, "reporter.sd": 0.05, "death.sd": 0.05}
    assert made["fit"].parameters.keys() == truth.keys()
    for name, each in made["fit"].parameters.items():
        assert each.estimate == pytest.approx(truth[name], abs=3.5 * each.se)
        assert each.se < 0.3 * truth[name]
    assert made["predicted"] == pytest.approx(made["true"], abs=0.03)
    assert [each.name for each in made["markers"].scores][-2:] == ["repair", "uptake"]
