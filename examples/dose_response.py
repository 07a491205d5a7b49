"""How many cells answer a 30-minute pulse of ligand, by dose, each from its own resting state."""

import heterocell

MODEL = b"""
// Molar and seconds.
synthesis: => receptor; supply
turnover: receptor => ; 2e-4 * receptor
binding: receptor -> bound; 1e6 * ligand * receptor - 5e-3 * bound
uptake: bound => ; 1e-3 * bound
activation: kinase => active; (1e-5 + 2e5 * bound) * kinase
deactivation: active => kinase; 4e-10 * active / (2e-8 + active)
supply = 2e-12; ligand = 1e-9; receptor = 0; bound = 0; kinase = 5e-7; active = 0
"""
DOSES = {"0.3 nM": 3e-10, "1 nM": 1e-9, "3 nM": 3e-9, "10 nM": 1e-8, "30 nM": 3e-8}
SHARE = "active / (active + kinase)"

with heterocell.local() as client:
    result = client.simulate(
        client.upload_model(MODEL),
        cells=10_000,
        t_end=3600,
        vary={"supply": {"cv": 0.5}, "kinase": {"cv": 0.3}},
        steady_state={"set": {"ligand": 0}},
        conditions={name: {"set": {"ligand": dose}} for name, dose in DOSES.items()},
        interventions=[{"at": 1800, "set": {"ligand": 0}}],
        readouts={
            "responds": {"type": "reaches", "of": SHARE, "threshold": 0.25},
            "peak": {"type": "max", "of": SHARE},
        },
        seed=1,
    )
for dose, outcome in result.conditions.items():
    responds, peak = outcome.summary["responds"], outcome.summary["peak"]
    print(f"{dose:>7}: {responds.fraction:6.1%} respond; median peak {peak.median:.2f}")
