"""Which Mad2 strains hold two subpopulations (Geissen et al. 2016). Give the path of sac.csv."""

import sys

import heterocell

levels = ["200", "80", "65_p50", "65_p188", "40", "20", "10", "0"]
wild_type = {"name": "wild_type", "mu": "mu_wt", "sigma": "sigma_wt"}

with heterocell.local() as client:
    full = client.fit_mixture(
        sys.argv[1],
        {"value": "minutes", "event": "exited", "interval": 5},
        where={"strain": ["wt_a", *(f"mad2_{level}" for level in levels)]},
        condition="strain",
        family="lognormal",
        components=[wild_type, {"name": "fast"}],
        structure={"wt_a": ["wild_type"]},
        parameters={"mu_wt": {}, "sigma_wt": {}},
    )
    best = full.select("bic").winner()
    print(best.table("conditions")[["condition", "component", "weight", "median"]])
    print(f"BIC {best.bic:.1f}")
