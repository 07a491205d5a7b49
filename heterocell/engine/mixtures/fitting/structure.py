"""Which numbered components each condition holds, and which are one subpopulation across them."""

import math
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference.multistart import polish
from heterocell.engine.inference.optimum import Optimum, Points, optima
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.engine.mixtures.search.restarts import collapsed_by_span
from heterocell.schemas.mixture import MAX_COMPONENTS

# Two components are half as unlike as can be when they lie this many spreads apart.
_HALF_UNLIKE = 2.0
# The interquartile range of the standard normal.
_NORMAL_IQR = 1.349


class Solution(NamedTuple):
    """A model with its optimum."""

    model: MixtureModel
    optimum: Optimum


class ByCondition(NamedTuple):
    """Each condition's log-likelihood, count of own parameters, and count of collapsed spreads."""

    log_likelihood: Floats
    parameters: Ints
    collapsed: Ints


def refit_conditions(objective: MixtureObjective, x: Floats) -> tuple[Floats, ByCondition]:
    """Return x maximised over each condition's own parameters, and each condition's score.

    The shared parameters are held.
    """
    points = objective.maximise(x, spans=objective.all_spans)
    return points.x[0], scores_by_condition(objective, points)


def scores_by_condition(objective: MixtureObjective, points: Points) -> ByCondition:
    """Return the scores of one point that was evaluated on the objective's `all_spans`."""
    spans = objective.all_spans
    collapsed = collapsed_by_span(points.collapsed, spans)[0]
    return ByCondition(points.values[0], spans[:, 1] - spans[:, 0], collapsed)


def pruned(start: Solution, cancelled: Ints, most: Ints | None = None) -> Solution:
    """Return the solution `shrunk` on the thinned cells, and then polished on all."""
    model, x = shrunk(start.model, start.optimum.x, start.model.sample.thinned, cancelled, most)
    return start if model is start.model else _polished(model, x, cancelled)


def shrunk(
    model: MixtureModel, x: Floats, cells: CellCounts, cancelled: Ints, most: Ints | None = None
) -> tuple[MixtureModel, Floats]:
    """Remove components from each condition while that lowers BIC, or leaves more than `most`."""
    cost = math.log(model.sample.n_cells) / 2
    count = len(model.spec.components)
    shrinking = model.present.sum(axis=1) > 1
    shrinking &= np.isin(np.arange(len(shrinking)), model.groups.condition[cells.group])
    while shrinking.any():
        x, current = refit_conditions(MixtureObjective(model, cells, cancelled, rough=True), x)
        table = table_of(model, x)
        present = model.present.copy()
        best = current.log_likelihood - cost * current.parameters
        collapsed = current.collapsed.astype(float)
        if most is not None:
            collapsed[present.sum(axis=1) > most] = np.inf
        chosen = table.copy()
        for k in range(count):
            removable = shrinking & model.present[:, k]
            if not removable.any():
                continue
            removed = np.outer(removable, np.arange(count) == k)
            trial = model.with_structure(model.present & ~removed)
            objective = MixtureObjective(trial, cells, cancelled, rough=True)
            found, each = refit_conditions(objective, point_of(trial, table, (model, x)))
            score = each.log_likelihood - cost * each.parameters
            better = (each.collapsed < collapsed) | ((each.collapsed == collapsed) & (score > best))
            better &= removable & np.isfinite(score)
            present[better] = trial.present[better]
            chosen[better] = table_of(trial, found)[better]
            best[better] = score[better]
            collapsed[better] = each.collapsed[better]
        shrinking = (present != model.present).any(axis=1)
        if shrinking.any():
            smaller = model.with_structure(present)
            x = point_of(smaller, chosen, (model, x))
            model = smaller
            if (model.home < 0).any():
                x = MixtureObjective(model, cells, cancelled, rough=True).maximise(x).x[0]
                shrinking[:] = True
        shrinking &= present.sum(axis=1) > 1
    return model, x


def aligned(start: Solution, cancelled: Ints) -> Solution:
    """Renumber the components of each condition, so that one number is one subpopulation.

    Subpopulations rise in median. Those that no condition holds are dropped.
    """
    model = start.model
    count = model.spec.n_continuous
    centres, spreads = (each[:, :count] for each in positions(model, start.optimum.x))
    present = model.present[:, :count]
    request = model.spec.request
    automatic = request.components == "auto"
    most = request.max_components - len(model.spec.points) if automatic else count
    free = _renumbered(start, _subpopulations(centres, spreads, present, most), cancelled)
    # What conditions share ties each component to its number, unless renumbering costs little.
    loss = start.optimum.value - free.optimum.value
    if not request.shared or loss < math.log(model.sample.n_cells):
        return free
    with np.errstate(invalid="ignore"):
        overall = np.where(present, centres, 0).sum(axis=0) / present.sum(axis=0)
    return _renumbered(start, np.where(present, overall.argsort().argsort(), -1), cancelled)


def _polished(model: MixtureModel, x: Floats, cancelled: Ints) -> Solution:
    """Return the optimum near x on all cells."""
    exact = MixtureObjective(model, model.sample.cells, cancelled)
    return Solution(model, polish(exact, optima(exact.assess(x))[0]))


def _table_places(model: MixtureModel) -> dict[int, tuple[int | None, int, int]]:
    """Return the condition (None if shared), component and field of each component's parameter."""
    names = ["weight", *model.spec.components[0].fields]
    conditions: dict[str | None, int] = {k: c for c, k in enumerate(model.groups.conditions)}
    return {
        p: (conditions.get(key.level), key.owner, names.index(key.name))
        for p, key in enumerate(model.keys)
        if 0 <= key.owner < len(model.spec.components)
    }


def table_of(model: MixtureModel, x: Floats) -> Floats:
    """Return x as (conditions, components, 1 + fields), with the weight's log odds first."""
    table = np.zeros((*model.present.shape, 1 + len(model.spec.components[0].fields)))
    for p, (c, k, field) in _table_places(model).items():
        table[slice(None) if c is None else c, k, field] = x[p]
    return table


def point_of(
    model: MixtureModel, table: Floats, others_at: tuple[MixtureModel, Floats] | None = None
) -> Floats:
    """Return the parameters of a model from a `table_of`.

    Those of no component are taken from a point of a model that may have other components.
    """
    source, x = others_at or (model, np.zeros(model.size))
    table = table.copy()
    table[..., 0] -= table[np.arange(len(table)), model.present.argmax(axis=1), :1]
    # The owner of the censoring law's parameters changes with the number of components.
    others = {
        (min(key.owner, 0), *key[1:]): value
        for key, value in zip(source.keys, x.tolist(), strict=True)
        if not 0 <= key.owner < len(source.spec.components)
    }
    point = np.array([others.get((min(key.owner, 0), *key[1:]), np.nan) for key in model.keys])
    for p, (c, k, field) in _table_places(model).items():
        point[p] = table[model.present[:, k], k, field].mean() if c is None else table[c, k, field]
    return point


def positions(model: MixtureModel, x: Floats) -> tuple[Floats, Floats]:
    """Return the medians and spreads on each family's axis, as (conditions, components)."""
    first = np.searchsorted(model.groups.condition, np.arange(len(model.present)))
    fields = model.fields(x, first).T
    quartiles = np.empty((3, *model.present.shape))
    shares = np.repeat([[0.25], [0.5], [0.75]], len(first), axis=1)
    for k, part in enumerate(model.spec.components):
        found = part.family.quantile(shares, *fields[model.places_of(k)])
        found = found.clip(1e-300 if part.family.positive else -1e150, 1e150)
        quartiles[..., k] = np.log(found) if part.family.positive else found
    return quartiles[1], np.maximum(quartiles[2] - quartiles[0], 1e-150) / _NORMAL_IQR


def unlikeness(
    squares: Floats, variances: Floats, others: Floats, axis: int | tuple[()] = ()
) -> Floats:
    """Return how unlike components are, from 0 to 1, given their squared distances and variances.

    `axis` holds the columns, if there are several.
    """
    with np.errstate(over="ignore"):
        scaled = (squares / ((variances + others) / 2)).sum(axis=axis)
    return np.asarray(1 - 1 / (1 + scaled / _HALF_UNLIKE**2))


def _subpopulations(centres: Floats, spreads: Floats, present: Bools, most: int) -> Ints:
    """Return each component's subpopulation, or -1 if it is absent, as (conditions, components).

    Conditions with the most components come first, and each is matched to the subpopulations found
    so far.
    """
    # By subpopulation: the number of its components, and the sums of their centres and variances.
    sums = np.zeros((0, 3))
    labels = np.full(present.shape, -1)
    for c in np.argsort(-present.sum(axis=1), kind="stable").tolist():
        own = np.flatnonzero(present[c])
        own = own[np.argsort(centres[c, own], kind="stable")]
        means, variances = (sums[:, 1:] / sums[:, :1]).T
        squares = (centres[c, own, None] - means) ** 2
        costs = unlikeness(squares, spreads[c, own, None] ** 2, variances)
        matches = _align_in_order(costs, 1.0)
        if len(sums) + sum(matches[1]) > most:
            matches = _align_in_order(costs, float(most + 1))
        for k, place, is_new in zip(own, *matches, strict=True):
            if is_new:
                sums = np.insert(sums, place, 0, axis=0)
                labels[labels >= place] += 1
            labels[c, k] = place
            sums[place] += 1, centres[c, k], spreads[c, k] ** 2
    return labels


def _align_in_order(costs: Floats, cost_of_new: float) -> tuple[list[int], list[bool]]:
    """Match rows to columns in order at the least cost, as Needleman and Wunsch (1970) do.

    A row may become a new column. Returns each row's place among all columns, and whether it is
    new.
    """
    rows, columns = costs.shape
    # The least cost of the rows from i on, with the columns from j on.
    least = np.zeros((rows + 1, columns + 1))
    for i in reversed(range(rows)):
        least[i] = least[i + 1] + cost_of_new
        least[i, :-1] = np.minimum(least[i, :-1], least[i + 1, 1:] + costs[i])
        least[i] = np.minimum.accumulate(least[i, ::-1])[::-1]
    places: list[int] = []
    is_new: list[bool] = []
    j = 0
    for i in range(rows):
        matches = np.flatnonzero(least[i + 1, j + 1 :] + costs[i, j:] <= least[i, j])
        j += int(matches[0]) if len(matches) else 0
        places.append(j + sum(is_new))
        is_new.append(not len(matches))
        j += bool(len(matches))
    return places, is_new


def _renumbered(start: Solution, labels: Ints, cancelled: Ints) -> Solution:
    """Return the solution with these `_subpopulations` as components, and point masses last."""
    model = start.model
    x = start.optimum.x
    spec = model.spec
    held = model.present[:, labels.shape[1] :]
    points = [each for k, each in enumerate(spec.points) if held[:, k].any()]
    labels = np.hstack([labels, np.where(held, MAX_COMPONENTS + np.arange(held.shape[1]), -1)])
    conditions, components = np.nonzero(model.present)
    numbers = np.unique(labels[model.present], return_inverse=True)[1]
    count = int(numbers.max()) + 1
    if count == len(spec.components) and np.array_equal(numbers, components):
        return start
    present = np.zeros((len(labels), count), dtype=bool)
    present[conditions, numbers] = True
    before = table_of(model, x)
    table = np.zeros((*present.shape, before.shape[2]))
    table[conditions, numbers] = before[conditions, components]
    new_spec = Specification(spec.request, spec.columns, count, points)
    renumbered = MixtureModel(new_spec, model.sample, present, model.sbml)
    return _polished(renumbered, point_of(renumbered, table, (model, x)), cancelled)
