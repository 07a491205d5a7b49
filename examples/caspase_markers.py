"""Which parameters decide whether and when a cell dies (Hasenauer et al. 2012)."""

import heterocell

death = {"of": "C3a", "threshold": 5000}
synthesis = {"km8": 464, "km9": 507, "km10": 81.9, "km12": 40}
vary = {name: {"mean": mean, "cv": 0.4} for name, mean in synthesis.items()}
vary["C8a"] = {"median": 4000, "cv": 0.4}
readouts = {"died": {"type": "reaches", **death}, "t_death": {"type": "time_to", **death}}

with heterocell.local() as client:
    cells = client.simulate(
        "caspase", cells=100_000, t_end=720, vary=vary, readouts=readouts, seed=1
    )
    fate = client.score_markers(cells, "died", positive=False, max_size=2, seed=1)
    timing = client.score_markers(cells, "t_death", max_size=2, seed=1)
    print(fate.table()[["name", "auc", "tpr", "fpr"]])
    print(timing.table()[["name", "r2", "median_relative_error"]])
