"""Label switching: components that could swap places with no change in the likelihood."""

from itertools import combinations

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.objective import FINE
from heterocell.engine.inference.optimum import SAME
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.search.guesses import guesses, with_damping_floor
from heterocell.engine.mixtures.search.seeds import with_strengths

_GUESSES = 24


def alike_pairs(model: MixtureModel) -> list[tuple[int, int]]:
    """Return the pairs of components that have one family and are in the same conditions."""
    parts, present = model.spec.components, model.present
    return [
        (one, other)
        for one, other in combinations(range(len(parts)), 2)
        if parts[one].family is parts[other].family
        and parts[one].fields
        and (present[:, one] == present[:, other]).all()
    ]


def switched_point(
    model: MixtureModel, x: Floats, pair: tuple[int, int], cancelled: Ints
) -> Floats | None:
    """Return the point at which two components have each other's fields, if it fits as well."""
    objective = with_damping_floor(MixtureObjective(model, model.sample.thinned, cancelled))
    own, others = (slice(model.offsets[k], model.offsets[k + 1]) for k in pair)
    fields = model.fields(x, objective.terms.groups)
    swapped = fields.copy()
    swapped[:, own], swapped[:, others] = fields[:, others], fields[:, own]
    targets, value = with_strengths(objective, swapped[None]), objective.values(x)[0]

    def reached_from(start: Floats) -> Floats | None:
        image: Floats = objective.match_fields(start, targets, tolerance=FINE)[0]
        same = abs(objective.values(image)[0] - value) < SAME
        alike = np.allclose(model.fields(image, objective.terms.groups), swapped, rtol=1e-2)
        return image if same and alike else None

    deep = np.array([each.neutral is None for each in model.settings], dtype=bool)
    if (image := reached_from(x)) is not None or not deep.any():
        return image
    # The way there may lead through a point at which a formula's derivative is 0.
    blind = np.where(deep, guesses(model, _GUESSES, np.random.default_rng(0)), x)
    near = objective.match_fields(blind, targets)
    return reached_from(near[objective.values(near).argmax()])
