"""Three doses of DAPG as one experiment. Give the folder with FlowCal's sample files."""

import sys
from pathlib import Path

import heterocell

doses = {"sample006": 0.0, "sample011": 28.6, "sample015": 350.0}
stack = [
    {"dataset": Path(sys.argv[1], f"{name}.fcs"), "set": {"dapg": dose}}
    for name, dose in doses.items()
]
scatter = {
    "x": "FSC",
    "y": "SSC",
    "scale": "log",
    "vertices": [[10, 200], [300, 200], [300, 1500], [10, 1500]],
}

with heterocell.local() as client:
    cells = client.transform(stack=stack, gates=[scatter])
    fit = client.fit_mixture(cells, "FL1", family="lognormal", components=1, condition="dapg")
    print(f"{cells.rows.used:,} events in the gate; {fit.observations.left:,} below the range")
    print(fit.table("conditions")[["condition", "median", "sigma"]].to_string(index=False))
    print(fit.misfit.summary)
