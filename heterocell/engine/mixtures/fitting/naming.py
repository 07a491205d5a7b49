"""Resolves label switching: which fitted component takes which name."""

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.objective import FINE
from heterocell.engine.mixtures.fitting.fit import medians
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.specification import CONDITION
from heterocell.engine.mixtures.search.label_switching import alike_pairs, switched_point


def _medians_at(model: MixtureModel, x: Floats) -> tuple[Floats, Floats]:
    """Return the medians as (groups, components), and each component's mean over all cells."""
    by_group = medians(model, model.fields(x))
    with np.errstate(invalid="ignore"):
        overall = model.cells / model.cells.sum() @ by_group
    return by_group, np.nan_to_num(overall, nan=np.inf, posinf=np.inf)


def named_in_order(model: MixtureModel, x: Floats, cancelled: Ints) -> Floats:
    """Return x, with named components swapped where that fits as well and suits them better.

    The labelling nearest to the stated starts wins, and otherwise the one whose medians rise.
    """
    spec = model.spec
    if spec.interchangeable or spec.request.structure:
        return x
    starts = np.array([each.stated and each.stated.start for each in model.settings], dtype=float)

    def disorder(point: Floats, pair: tuple[int, int]) -> tuple[float, float]:
        away = np.abs(model.parameters.natural(point) - starts) / (
            np.abs(starts) + np.abs(model.parameters.natural(x))
        )
        first, second = _medians_at(model, point)[1][list(pair)]
        return round(float(np.nansum(away)), 3), first - second

    for pair in alike_pairs(model):
        if any(spec.components[k].name for k in pair):
            switched = switched_point(model, x, pair, cancelled)
            if switched is not None and disorder(switched, pair) < disorder(x, pair):
                exact = MixtureObjective(model, model.sample.cells, cancelled)
                x = exact.maximise(switched, FINE, near=True).x[0]
    return x


def in_order(model: MixtureModel, x: Floats) -> tuple[Floats, list[str]]:
    """Return x and the names, such that unnamed or interchangeable components rise in median."""
    spec = model.spec
    condition = model.groups.condition
    unnamed = [k for k, part in enumerate(spec.components) if part.name is None]
    if len(spec.components if spec.interchangeable else unnamed) < 2 or spec.request.structure:
        return x, spec.names
    by_group, overall = _medians_at(model, x)
    if not spec.interchangeable:
        names = list(spec.names)
        for k, other in zip(sorted(unnamed, key=overall.__getitem__), unnamed, strict=True):
            names[k] = spec.names[other]
        return x, names
    order = np.tile(np.argsort(overall, kind="stable"), (len(condition), 1))
    owned = [slot for slot in spec.slots if 0 <= slot.owner < len(spec.components)]
    if all(slot.column == CONDITION for slot in owned):
        order = np.argsort(by_group[np.searchsorted(condition, condition)], axis=1, kind="stable")
    return _permuted(model, x, order), spec.names


def names_around_points(model: MixtureModel, x: Floats) -> list[str]:
    """Return names that rise in median, for components in order but for the point masses."""
    held = model.present[model.groups.condition] * model.cells[:, None]
    middles = np.where(held > 0, medians(model, model.fields(x)), 0)
    overall = (held / held.sum(axis=0) * middles).sum(axis=0)
    overall[: model.spec.n_continuous].sort()
    return [model.spec.names[rank] for rank in overall.argsort(kind="stable").argsort()]


def _permuted(model: MixtureModel, x: Floats, order: Ints) -> Floats:
    """Return x with the components permuted. `order[group, k]` is the one that takes place k."""
    spec = model.spec
    values = np.append(x, model.fixed)
    result = values.copy()
    places = {slot[:2]: s for s, slot in enumerate(spec.slots)}
    reference = np.full(len(order), len(values) - 2)
    for name in ("weight", *spec.components[0].fields):
        if (1, name) in places:
            columns = [places.get((k, name)) for k in range(order.shape[1])]
            each = [reference if s is None else model.slots[:, s] for s in columns]
            slots = np.column_stack(each)
            moved = np.take_along_axis(values[slots], order, axis=1)
            result[slots] = moved - moved[:, :1] if name == "weight" else moved
    return np.clip(result[: model.size], *model.unknowns[:2])
