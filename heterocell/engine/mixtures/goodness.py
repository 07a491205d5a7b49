"""How far the data lie from a fit, against how far data drawn from the fit do."""

from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.cells import Cells
from heterocell.engine.mixtures.comparison import Pair
from heterocell.engine.mixtures.dishes import with_own_fields
from heterocell.engine.mixtures.fit import Fit
from heterocell.engine.mixtures.misfit import GRID, excess_cells, fitted_shares
from heterocell.engine.mixtures.model import Model
from heterocell.engine.mixtures.objective import FINE, Objective
from heterocell.engine.mixtures.resampling import bootstrap_of
from heterocell.engine.mixtures.seeds import weighed
from heterocell.engine.mixtures.specification import Specification
from heterocell.schemas.mixture import Component


def distances(fit: Fit, cells: Cells) -> Floats:
    """Return Anderson and Darling's statistic by condition; with replicates, within dishes."""
    if fit.spec.replicate:
        fit = with_own_fields(fit, cells)
    conditions, count = len(fit.model.present), cells.rows.cells
    condition = fit.model.groups.condition[cells.group]
    excess = excess_cells(*fitted_shares(fit.cdf, cells), count, condition, conditions)
    total = np.maximum(np.bincount(condition, count, conditions), 1e-300)[:, None]
    return np.asarray(np.mean(excess**2 / (total * GRID * (1 - GRID)), axis=1))


def drawn_distances(fit: Fit, seed: int, draws: range) -> Floats:
    """By draw and condition. The model is fitted again to each."""
    resampler, found = bootstrap_of(fit), []
    for draw in draws:
        cells = Cells.collapsed(*resampler.bootstrap(np.random.default_rng([seed, draw])))
        x = Objective(fit.model, cells, fit.cancelled).climb(fit.x).x[0]
        found.append(distances(Fit(fit.model, x, fit.names, fit.cancelled), cells))
        if fit.cancelled[0]:
            break
    return np.array(found)


class LackOfFit(NamedTuple):
    # None if the replicates cannot tell.
    p_value: float | None


def lack_of_fit(fit: Fit) -> LackOfFit | None:
    """Test formulas and shared fields against free ones, by the spread between replicates.

    Each dish's own parameters hide such misfit from `distances`. Return None if there is no test.
    """
    model, spec = fit.model, fit.spec
    inputs = np.column_stack([model.unscaled(model.slots), model.wiring.constants])
    filled = model.cells > 0
    within = np.diff(model.groups.condition[filled]) == 0
    if not spec.replicate or np.diff(inputs[filled], axis=0)[within].any():
        return None
    listed = [Component(name=part.name, family=part.family_name) for part in spec.components]
    request = spec.request.model_copy(update={"components": listed, "shared": [], "ode": None})
    free = Model(Specification(request, spec.columns), fit.sample, model.present)
    if free.size <= model.size:
        return None
    objective = Objective(free, fit.sample.cells, fit.cancelled)
    start = np.array([each.searched(each.neutral or 0.0) for each in free.settings])
    targets = weighed(objective, fit.fields[None, objective.terms.groups])
    x = objective.climb(objective.aim(start, targets, tolerance=FINE), FINE).x[0]
    test = Pair(fit, Fit(free, x, fit.names, fit.cancelled)).scaled
    return LackOfFit(test.p_value if test else None)


def combined(one: float, other: float) -> float:
    """Return the chance that the lower of two independent p-values is as low (Tippett)."""
    return 1 - (1 - min(one, other)) ** 2
