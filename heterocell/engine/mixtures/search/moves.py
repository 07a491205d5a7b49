"""Changes to a mixture's fields that make starts: a component vanishes, appears or splits off.

Fields have the shape (groups, fields). Centres and spreads are by group, and are of the logarithms
if all families are positive.
"""

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.modelling.model import MixtureModel

VANISHED = 1e-9
# The new component's share; then its centre and spread, and the old one's, in the old one's spread.
_SPLITS = ((0.5, (-0.7, 0.7), (0.7, 0.7)), (0.3, (0.0, 1.5), (0.0, 0.7)))


def centre_and_spread(model: MixtureModel, fields: Floats, k: int) -> tuple[Floats, Floats]:
    """Return the median of component k, and half the range of its middle 68%."""
    family = model.spec.components[k].family
    quantiles = family.quantile(np.array([[0.16], [0.5], [0.84]]), *fields[:, model.places_of(k)].T)
    low, middle, high = np.log(quantiles) if model.spec.positive else quantiles
    return middle, (high - low) / 2


def with_weight(model: MixtureModel, fields: Floats, k: int, weight: Floats | float) -> Floats:
    """Return fields in which component k has this weight, and the others share the rest."""
    places = model.offsets[: len(model.spec.components)]
    weights = np.maximum(fields[:, places], VANISHED)
    weights[:, k] = 0
    weights *= ((1 - weight) / weights.sum(axis=1))[:, None]
    weights[:, k] = weight
    target = fields.copy()
    target[:, places] = weights
    return target


def inserted(
    model: MixtureModel, fields: Floats, k: int, weight: float, centre: Floats, spread: Floats
) -> Floats:
    """Return fields in which component k has this weight, centre and spread."""
    target = with_weight(model, fields, k, weight)
    _place(model, target, k, centre, spread)
    return target


def splits(model: MixtureModel, fields: Floats, k: int, other: int) -> list[Floats]:
    """Return fields in which component k has taken a part of the other one, in several ways."""
    centre, spread = centre_and_spread(model, fields, other)
    targets = []
    for share, *shapes in _SPLITS:
        target = fields.copy()
        weight = fields[:, model.offsets[other], None]
        target[:, model.offsets[[k, other]]] = weight * [share, 1 - share]
        for part, (shift, stretch) in zip((k, other), shapes, strict=True):
            _place(model, target, part, centre + shift * spread, stretch * spread)
        targets.append(target)
    return targets


def _place(model: MixtureModel, target: Floats, k: int, centre: Floats, spread: Floats) -> None:
    family = model.spec.components[k].family
    if family.positive and not model.spec.positive:
        spread = spread / centre
        centre = np.log(centre)
    for place, value in enumerate(family.from_moments(centre, spread), model.offsets[k] + 1):
        target[:, place] = value
