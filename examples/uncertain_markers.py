"""Which pair of markers predicts survival, whatever the uncertain rate constants are?

Run it with `python examples/uncertain_markers.py`. Each draw of the constants is one condition of
a simulation, and `by` scores the markers within each. A pair that wins in nearly every draw is
worth measuring before the constants are known any better.
"""

import numpy as np
import pandas as pd

import heterocell
from heterocell.schemas.marker_results import MarkersResult

# Each is taken to be known to within a factor of about 1.5. Posterior samples would do as well.
CONSTANTS = {"k1": 5.8e-5, "k2": 1e-5, "k3": 5e-4, "k4": 3e-4, "k11": 5e-4}
SYNTHESIS = {"km8": 464, "km9": 507, "km10": 81.9, "km12": 40}


def study(client: heterocell.Client, draws: int = 50, cells: int = 6000) -> MarkersResult:
    factors = np.random.default_rng(1).lognormal(sigma=0.2, size=(draws, len(CONSTANTS)))
    constants = pd.DataFrame(factors * list(CONSTANTS.values()), columns=list(CONSTANTS))
    population = client.submit(
        {
            "kind": "simulation",
            "model": "caspase",
            "cells": cells,
            "t_end": 720,
            "vary": {
                "C8a": {"median": 4000, "cv": 0.4},
                **{name: {"mean": mean, "cv": 0.4} for name, mean in SYNTHESIS.items()},
            },
            "conditions": client.upload_dataset(constants).id,
            "readouts": {"died": {"type": "reaches", "of": "C3a", "threshold": 5000}},
            "seed": 1,
        }
    )
    return client.run(
        {
            "kind": "markers",
            "dataset": population.id,
            "target": "died",
            "positive": False,
            "max_size": 2,
            "by": "condition",
            "seed": 1,
        }
    )


def show(result: MarkersResult) -> None:
    print(f"{'markers':<12}{'mean AUC':>9}{'worst draw':>12}{'best draw':>11}{'wins':>7}")
    for score in result.scores[:6]:
        spread = score.spread
        print(
            f"{score.name:<12}{score.auc:>9.3f}{spread.min:>12.3f}{spread.max:>11.3f}"
            f"{spread.share_best:>7.0%}"
        )
    print(f"The draws agree on the ranking with Kendall's W = {result.by.concordance:.2f}.")


if __name__ == "__main__":
    with heterocell.local() as service:
        show(study(service))
