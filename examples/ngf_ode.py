"""Two kinds of neuron, whose median phospho-Erk follows an ODE model of NGF signalling.

Usage: python examples/ngf_ode.py ngf_erk.csv

The table has one row per neuron, with `condition`, `minutes`, `ngf_nM` and `perk`. The model is
that of Geissen et al. 2016, Figure 7.
"""

import sys
from pathlib import Path

import heterocell
from heterocell.schemas.mixture_results import MixtureResult

MODEL = b"""
model ngf
  T = 1; KD = 1; NGF = 1; k4 = 1; k5 = 1; SE = 1
  receptor := T * KD * NGF / (1 + KD * NGF)
  erk = SE * k4 / (k4 + k5)
  erk' = (receptor + k4) * (SE - erk) - k5 * erk
end
"""


def fit_neurons(client: heterocell.Client, table: Path) -> MixtureResult:
    rate = {"min": 4.5e-5, "max": 22_000, "scale": "log"}
    return client.run(
        {
            "kind": "mixture",
            "dataset": client.upload_dataset(table).id,
            "condition": "condition",
            "observe": {"value": "perk", "interval": 0},
            "ode": {
                "model": client.upload_model(MODEL).id,
                "time": "minutes",
                "set": {"NGF": "ngf_nM", "KD": "KD", "k4": "k4", "k5": "k5", "SE": "SE"},
                "outputs": {
                    "erk_low": {"of": "erk", "set": {"T": "T"}},
                    "erk_high": {"of": "erk", "set": {"T": "B * T"}},
                },
            },
            "family": "lognormal",
            "components": [
                {"name": "low", "mu": "log(erk_low)"},
                {"name": "high", "mu": "log(erk_high)", "weight": "w"},
            ],
            "parameters": {"w": {}, "B": rate | {"min": 1}}
            | dict.fromkeys(("T", "KD", "k4", "k5", "SE"), rate),
            "seed": 1,
        }
    )


if __name__ == "__main__":
    with heterocell.local() as client:
        fit = fit_neurons(client, Path(sys.argv[1]))
    print(f"Log-likelihood {fit.log_likelihood:.2f}")
    for name in ("w", "B", "T", "KD", "k4", "k5", "SE"):
        each = fit.parameters[name]
        print(f"{name:>3} {each.estimate:9.4g}   95%: {each.lower:.4g} to {each.upper:.4g}")
