"""Brings fits of the same rows to one reading of them, so that their likelihoods compare."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.engine.mixtures.search.multistart import refit


def same_rows(one: Sample, other: Sample) -> bool:
    """Return whether two samples hold the same observations, apart from piles and gates."""
    gated = one.reading.gate or other.reading.gate

    def arrays(sample: Sample) -> list[np.ndarray]:
        rows = sample.reading.stated or sample.reading.rows
        window = () if gated else sample.reading.rows.window or ()
        return [sample.selection.rows.to_numpy(), *rows.bounds(), rows.cells, *window]

    first, second = arrays(one), arrays(other)
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def on_common_cells(fits: Sequence[MixtureFit], seed: int) -> list[MixtureFit]:
    """Return the fits, each fitted again if it read the rows unlike the others.

    Only cells that are outliers to every model stay aside, since one that explains more cells
    deserves the credit. Piles and gates are read as by the fit that found the most of them.
    """

    def thoroughness(fit: MixtureFit) -> tuple[int, bool, bool]:
        reading = fit.sample.reading
        return sum(each.cells for each in reading.piles), bool(reading.gate), fit.spec.positive

    reading = max(fits, key=thoroughness).sample.reading
    outliers = reduce(np.intersect1d, [fit.sample.outliers for fit in fits])
    common = []
    for fit in fits:
        own = fit.sample.reading
        alike = (own.piles, own.gate) == (reading.piles, reading.gate)
        if alike and np.array_equal(outliers, fit.sample.outliers):
            common.append(fit)
            continue
        sample = fit.sample.without(outliers, reading)
        model = MixtureModel(fit.spec, sample, fit.model.present, fit.model.sbml)
        objective = MixtureObjective(model, sample.cells, fit.cancelled)
        optimum = refit(objective, model.point_from(fit.x, fit.model), np.random.default_rng(seed))
        common.append(fit.like(model, optimum.x))
    return common
