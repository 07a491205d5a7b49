import runpy

import pytest
from mixtures.studies import model_of, reference_case

from heterocell.engine.mixtures.fitting.fit import score
from heterocell.engine.mixtures.search.multistart import best_fit

from support import ROOT, run_case

CASES = [
    "core-sac",
    "reference-exact",
    "reference-censored",
    "sac-hill",
    "sac-censoring-model",
    "sac-selection",
    "sac-uncertainty",
    "ngf-erk",
]
MEASURED = ["gate", "hidden", "outliers", "piles", "replicates"]


@pytest.mark.parametrize("name", [*CASES, *(f"measured-{name}" for name in MEASURED)])
def test_reference_study(client, shared, name):
    assert run_case(client, name) == []


@pytest.mark.parametrize("name", CASES)
@pytest.mark.study
def test_each_plain_fit_reaches_its_optimum_on_twenty_seeds(shared, name):
    bench, steps = reference_case(name)
    holds = runpy.run_path(str(shared / "run_cases.py"))["holds"]
    plain = [
        s
        for s in steps.values()
        if "log_likelihood" in s["expect"] and s["job"]["components"] != "auto"
    ]
    assert plain
    for step in plain:
        model = model_of(bench, step["job"])
        for seed in range(20):
            optimum, _ = best_fit(model, seed, model.offsets[:1])
            found = score(model, optimum).log_likelihood
            assert holds(found, step["expect"]["log_likelihood"]), (step["name"], seed, found)
            assert not len(optimum.collapsed)


def test_the_ngf_model_as_an_ode_gives_the_optimum_of_its_closed_form(client, shared):
    bench, steps = reference_case("ngf-erk")
    closed, _ = bench.run(steps["fit"]["job"])
    example = runpy.run_path(str(ROOT / "examples" / "ngf_ode.py"))
    solved = example["fit_neurons"](client, shared / "data" / "memo" / "ngf_erk.csv")
    assert solved.log_likelihood == pytest.approx(closed.log_likelihood, abs=1e-3)
    for name, each in closed.parameters.items():
        assert solved.parameters[name].estimate == pytest.approx(each.estimate, rel=1e-3)
        assert solved.parameters[name].se == pytest.approx(each.se, rel=1e-2)


def test_mad2_and_mad3_act_in_synergy(client, shared):
    example = runpy.run_path(str(ROOT / "examples" / "synergy.py"))
    comparison, synergy = example["compare_models"](client, shared / "data" / "memo" / "sac.csv")
    assert [model.delta_bic for model in comparison.models] == pytest.approx([5.3, 0], abs=0.1)
    assert synergy.parameters["a"].estimate == pytest.approx(7.5, abs=0.2)
