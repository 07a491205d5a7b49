"""Do Mad2 and Mad3 act on the spindle checkpoint independently, or in synergy?

Usage: python examples/synergy.py sac.csv

The table has one row per cell, with `strain`, `mad2`, `mad3`, `minutes` and `exited`. In both
models (Geissen et al. 2016, Figure 6) the share of cells with a working checkpoint is a product of
two Hill functions. With synergy, each protein's threshold rises as the other protein gets scarce.
"""

import sys
from pathlib import Path

import pandas as pd

import heterocell
from heterocell.schemas.fit_hypotheses import ComparisonResult
from heterocell.schemas.mixture_results import MixtureResult

# The paper's estimates of Mad2, where they differ from the nominal amount.
MAD2 = {"mad2_80": 0.75, "mad2_65_p50": 0.64}
OTHER_65_PERCENT = 0.71


def hill(amount: str, threshold: str, n: str) -> str:
    return f"min(1, {amount}^{n} * (1 + ({threshold})^{n}) / ({amount}^{n} + ({threshold})^{n}))"


def compare_models(
    client: heterocell.Client, table: Path
) -> tuple[ComparisonResult, MixtureResult]:
    """The comparison, with independence first; and the fit with synergy."""
    cells = pd.read_csv(table).query("mad2 > 0 and mad3 > 0")
    nominal = cells["mad2"].replace(0.65, OTHER_65_PERCENT)
    cells = cells.assign(mad2=cells["strain"].map(MAD2).fillna(nominal))
    normal = cells.query("mad2 >= 1 and mad3 >= 1")["strain"].unique()
    dataset = client.upload_dataset(cells).id

    def submit(k2: str, k3: str, more: dict) -> str:
        share = f"{hill('mad2', k2, 'n2')} * {hill('mad3', k3, 'n3')}"
        threshold, steepness = {"min": 0.01, "max": 1}, {"min": 0.1, "max": 50}
        request = {
            "kind": "mixture",
            "dataset": dataset,
            "condition": "strain",
            "observe": {"value": "minutes", "event": "exited", "interval": 5},
            "family": "lognormal",
            "components": [
                {"name": "wild_type", "mu": "mu", "sigma": "sigma", "weight": share},
                {"name": "fast"},
            ],
            "structure": {strain: ["wild_type"] for strain in normal},
            "parameters": {"mu": {}, "sigma": {}, "K2": threshold, "K3": threshold}
            | {"n2": steepness, "n3": steepness, **more},
            "seed": 1,
        }
        return client.submit(request).id

    independent = submit("K2", "K3", {})
    synergy = submit(
        "a * K2 / (mad3 + a - 1)", "a * K3 / (mad2 + a - 1)", {"a": {"min": 1, "max": 1000}}
    )
    comparison = client.run({"kind": "comparison", "fits": [independent, synergy], "tests": False})
    return comparison, client.result(synergy)


if __name__ == "__main__":
    with heterocell.local() as client:
        comparison, fit = compare_models(client, Path(sys.argv[1]))
    for name, model in zip(("independent", "synergy"), comparison.models, strict=True):
        print(f"{name:<12} BIC {model.bic:.1f}, weight {model.bic_weight:.2f}")
    print(f"a = {fit.parameters['a'].estimate:.1f}; the smaller it is, the stronger the synergy.")
