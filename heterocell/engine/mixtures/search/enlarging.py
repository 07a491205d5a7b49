"""Searches conditions that share no parameter, given their optima with one component fewer."""

from itertools import pairwise

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.inference.optimum import SAME
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.search.excess import Scan
from heterocell.engine.mixtures.search.guesses import guesses
from heterocell.engine.mixtures.search.moves import inserted, splits, with_weight
from heterocell.engine.mixtures.search.restarts import ConditionRestarts
from heterocell.engine.mixtures.search.seeds import Seeder

# Starts from new cuts of the data for each component; and as many with just the new one from them.
_FRESH = 3
# The weight with which a component from a new cut joins the others.
_NEW_WEIGHT = 0.05
# Rounds of restarts of a promising condition.
_FEWEST_ROUNDS, _MOST_ROUNDS = 2, 8


def enlarged(
    coarse: MixtureObjective,
    fine: MixtureObjective,
    smaller: tuple[MixtureModel, Floats] | None,
    needed: Floats,
    random: np.random.Generator,
) -> ConditionRestarts:
    """Return the search of the conditions that the objectives have cells of, on two sizes of bins.

    `smaller` is a model without the last continuous component, and its optimum. A condition is
    restarted only if its first starts reach the log-likelihood that is `needed`.
    """
    model, seeder = coarse.model, Seeder(coarse, random)
    count, new = len(model.spec.components), model.spec.n_continuous - 1
    chosen = np.arange(len(coarse.spans))
    restarts = ConditionRestarts(coarse, seeder, guesses(model, 1, random)[0], fine)
    targets = seeder.fresh(model.spec.request.starts or _FRESH * count, plain_first=True)
    if smaller:
        before = smaller[0].fields(smaller[1], coarse.terms.groups)
        own = slice(*model.offsets[new : new + 2])
        padded = [
            np.hstack([before[:, : own.start], each[:, own], before[:, own.start :]])
            for each in seeder.fresh(_FRESH * count // 2)
        ]
        padded = [with_weight(model, each, new, _NEW_WEIGHT) for each in padded]
        without = with_weight(model, padded[0], new, 0.0)
        with np.errstate(all="ignore"):
            halves = [each for k in range(new) for each in splits(model, without, new, k)]
            clustered, at_excess = _at_excesses(fine, without, new)
        targets = np.array([*padded, *halves, *targets])
        targets = np.where(np.isfinite(targets), targets, padded[0])
        if len(clustered):
            restarts.run(restarts.starts_like(at_excess[None], clustered), clustered, on_judge=True)
    restarts.run(restarts.starts_like(targets, chosen), chosen)
    if count == 1:
        return restarts
    chosen = chosen[
        (restarts.values >= needed) | (restarts.collapsed > 0) | np.isinf(restarts.values)
    ]
    quiet = np.zeros(len(needed))
    for attempt in range(_MOST_ROUNDS):
        if not len(chosen):
            break
        targets = restarts.variations(3 * (count - 1))
        if not attempt:
            targets = np.concatenate([targets, seeder.lone, seeder.hidden])
        values = restarts.values.copy()
        restarts.run(restarts.starts_like(targets, chosen), chosen)
        quiet = np.where(restarts.values > values + SAME, 0, quiet + 1)
        chosen = chosen[restarts.values[chosen] >= needed[chosen]]
        chosen = np.union1d(restarts.unsure(chosen), chosen[quiet[chosen] < _FEWEST_ROUNDS])
    return restarts


def _at_excesses(objective: MixtureObjective, fields: Floats, new: int) -> tuple[Ints, Floats]:
    """Return the conditions where more cells lie together than chance explains, and fields.

    In those fields, the new component sits on such cells.
    """
    model, cells, spans = objective.model, objective.cells, objective.spans
    first_rows = np.searchsorted(cells.group, objective.terms.groups[spans[:, 2]])
    clustered, target = [], fields.copy()
    for place, rows in enumerate(pairwise([*first_rows, len(cells)])):
        groups = slice(*spans[place, 2:])
        scan = Scan(
            model, cells[slice(*rows)], model.sample.finely_binned is not model.sample.cells
        )
        for each in scan.excesses(fields[groups], scan.significant, 1):
            target[groups] = inserted(model, fields[groups], new, *each)
            clustered += [place] if np.isfinite(target[groups]).all() else []
    return np.array(clustered, dtype=np.int64), np.where(np.isfinite(target), target, fields)
