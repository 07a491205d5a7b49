"""Which fitted component takes which name."""

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.fitting.fit import medians
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import FINE, Objective
from heterocell.engine.mixtures.modelling.specification import CONDITION
from heterocell.engine.mixtures.search.label_switching import alike_pairs, mirror_image


def _medians_at(model: MixtureModel, x: Floats) -> tuple[Floats, Floats]:
    """By group and component, and their means over all cells."""
    by_group = medians(model, model.fields(x))
    with np.errstate(invalid="ignore"):
        overall = model.cells / model.cells.sum() @ by_group
    return by_group, np.nan_to_num(overall, nan=np.inf, posinf=np.inf)


def named_in_order(model: MixtureModel, x: Floats, cancelled: Ints) -> Floats:
    """Of mirror images, the nearest to the stated starts, else that whose medians rise."""
    spec = model.spec
    if spec.interchangeable or spec.request.structure:
        return x
    starts = np.array([each.stated and each.stated.start for each in model.settings], dtype=float)

    def disorder(point: Floats, pair: tuple[int, int]) -> tuple[float, float]:
        away = np.abs(model.natural(point) - starts) / (np.abs(starts) + np.abs(model.natural(x)))
        first, second = _medians_at(model, point)[1][list(pair)]
        return round(float(np.nansum(away)), 3), first - second

    for pair in alike_pairs(model):
        if any(spec.components[k].name for k in pair):
            image = mirror_image(model, x, pair, cancelled)
            if image is not None and disorder(image, pair) < disorder(x, pair):
                exact = Objective(model, model.sample.cells, cancelled)
                x = exact.maximise(image, FINE, near=True).x[0]
    return x


def in_order(model: MixtureModel, x: Floats) -> tuple[Floats, list[str]]:
    """The point and the names, such that unnamed or interchangeable components rise in median."""
    spec, condition = model.spec, model.groups.condition
    unnamed = [k for k, part in enumerate(spec.components) if part.name is None]
    if len(spec.components if spec.interchangeable else unnamed) < 2 or spec.request.structure:
        return x, spec.names
    by_group, overall = _medians_at(model, x)
    if not spec.interchangeable:
        names = list(spec.names)
        for k, name in zip(
            sorted(unnamed, key=overall.__getitem__), (spec.names[k] for k in unnamed), strict=True
        ):
            names[k] = name
        return x, names
    order = np.tile(np.argsort(overall, kind="stable"), (len(condition), 1))
    if all(
        slot.column == CONDITION for slot in spec.slots if 0 <= slot.owner < len(spec.components)
    ):
        order = np.argsort(by_group[np.searchsorted(condition, condition)], axis=1, kind="stable")
    return _permuted(model, x, order), spec.names


def names_around_points(model: MixtureModel, x: Floats) -> list[str]:
    """Names that rise in median, for components that are in order already but for the points."""
    held = model.present[model.groups.condition] * model.cells[:, None]
    middles = np.where(held > 0, medians(model, model.fields(x)), 0)
    overall = (held / held.sum(axis=0) * middles).sum(axis=0)
    count = len(overall) - len(model.spec.points)
    overall[:count].sort()
    return [model.spec.names[rank] for rank in overall.argsort(kind="stable").argsort()]


def _permuted(model: MixtureModel, x: Floats, order: Ints) -> Floats:
    """`order` is by group: which component takes each place."""
    spec, values, result = model.spec, np.append(x, model.fixed), np.append(x, model.fixed)
    places = {slot[:2]: s for s, slot in enumerate(spec.slots)}
    reference = np.full(len(order), len(values) - 2)
    for name in ("weight", *spec.components[0].fields):
        if (1, name) in places:
            columns = [places.get((k, name)) for k in range(order.shape[1])]
            slots = np.column_stack(
                [reference if s is None else model.slots[:, s] for s in columns]
            )
            moved = np.take_along_axis(values[slots], order, axis=1)
            result[slots] = moved - moved[:, :1] if name == "weight" else moved
    return np.clip(result[: model.size], *model.unknowns[:2])
