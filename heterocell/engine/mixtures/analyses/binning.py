"""Binned cells in place of all, for work that takes thousands of passes over them."""

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.objective import Objective

_BINS = (256, 2048)
# The most that a stand-in may be off in log-likelihood.
_TOLERANCE = 2e-3


def binned_objectives(fit: MixtureFit) -> list[Objective]:
    """From the coarsest to the fit's own objective. All have its value at the optimum."""
    cells, found = fit.sample.cells, []
    for bins in _BINS if cells.can_be_binned(fit.model.groups.condition) else ():
        if 2 * len(binned := cells.binned(bins)) < len(cells):
            objective = Objective(fit.model, binned, fit.cancelled)
            objective.offset = fit.optimum.value - float(objective.values(fit.x)[0])
            found += [objective] if np.isfinite(objective.offset) else []
    return [*found, fit.objective]


def holds_at(stand_in: Objective, fit: MixtureFit, x: Floats) -> bool:
    """Work on a stand-in counts only if this is true at the points that it came to."""
    return stand_in is fit.objective or np.allclose(
        stand_in.values(x), fit.objective.values(x), rtol=0, atol=_TOLERANCE
    )
