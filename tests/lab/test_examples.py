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
