"""Finds the best optimum from many starts, and counts the starts that reached it."""

import math

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.inference.objective import FINE, Objective
from heterocell.engine.inference.optimum import Optimum, optima, ranked
from heterocell.engine.inference.parameters import ParameterSpec
from heterocell.engine.inference.scale import Scale
from heterocell.schemas.mixture_results import End, Starts

# The share of starts that try a negative value, where the bounds allow one.
_NEGATIVE_SHARE = 0.15
# On the log scale: bounds further apart than this say nothing about the value.
_VAGUE = 100
_MOST_POLISHED = 4


def multistart(objective: Objective, starts: int, seed: int) -> tuple[Optimum, Starts]:
    """Return the best optimum and where the starts ended. Its value is -inf if all failed."""
    found = local_optima(objective, starts, seed)
    best, leading = polish_best(objective, found)
    return best, count_starts(found, leading, best)


def local_optima(objective: Objective, starts: int, seed: int) -> list[Optimum]:
    """Return where each of some random starts ends, roughly and best first."""
    random = np.random.default_rng(seed)
    columns = [start_values(spec, 1.0, starts, random) for spec in objective.parameters.specs]
    return ranked(optima(objective.maximise(np.column_stack(columns))))


def start_values(
    spec: ParameterSpec, size: float, starts: int, random: np.random.Generator
) -> Floats:
    """Return one parameter's value in each start, on the scale of the search.

    They scatter around the stated start, else by the prior, else around `size` and between the
    bounds. The first has no scatter.
    """
    index = np.arange(starts)
    scores = random.standard_normal(starts) * (index > 0)
    start = spec.stated and spec.stated.start
    if start is not None:
        values = start * np.exp(0.5 * scores)
    elif spec.neutral is not None:
        values = np.full(starts, spec.neutral)
    elif spec.prior.precision:
        values = spec.prior.value_at(0.5 * scores)
    else:
        values = size * np.exp(scores)
        values[(random.random(starts) < _NEGATIVE_SHARE) & (index > 0) & (spec.lower < 0)] *= -1
        inside = (spec.lower < values) & (values < spec.upper)
        low, high = spec.searched(spec.lower), spec.searched(spec.upper)
        if high - low < (_VAGUE if spec.scale == Scale.LOG else math.inf):
            within = (low + high) / 2 + (high - low) / 2 * np.tanh(0.6 * scores)
            within = np.exp(within) if spec.scale == Scale.LOG else within
            values = np.where(inside & (index % 3 > 0), values, within)
        else:
            bound = np.clip(values, spec.lower, spec.upper)
            inward = np.sign(bound - values) * np.where(bound, abs(bound) / 2, abs(values))
            values = np.where(inside, values, bound + inward)
    values = np.clip(values, spec.lower, spec.upper)
    return np.log(values) if spec.scale == Scale.LOG else values


def polish(objective: Objective, rough: Optimum, tolerance: float = FINE) -> Optimum:
    """Return a rough optimum maximised to `tolerance`.

    Parameters on a plateau can drift into a collapse. They are then held where they were.
    """
    fine = optima(objective.maximise(rough.x, tolerance, near=True))
    if len(drifted := np.setdiff1d(fine[0].collapsed, rough.collapsed)):
        held = objective.holding(objective.tied_to(drifted), rough.x)
        fine += optima(held.maximise(rough.x, tolerance, near=True))
    return ranked(fine)[0]


def polish_best(
    objective: Objective, found: list[Optimum], margin: float = 0.0
) -> tuple[Optimum, list[Optimum]]:
    """Return the best of some ranked optima after polishing, and the rough ones that led to it.

    Those within `margin` of the first are polished too, as are others while the best collapses.
    """
    tried = [(found[0], polish(objective, found[0]))]
    best = tried[0][1]
    for each in found[1:]:
        if any(each.matches(before) for before, _ in tried):
            continue
        sound = best.rank[:2] <= each.rank[:2]
        if len(tried) == _MOST_POLISHED or (sound and each.value < found[0].value - margin):
            break
        tried.append((each, polish(objective, each)))
        best = ranked(after for _, after in tried)[0]
    return best, [before for before, after in tried if after.matches(best)]


def count_starts(found: list[Optimum], leading: list[Optimum], best: Optimum) -> Starts:
    """Return how many of the optima `found` match one that led to `best`, and where all lie."""
    ends = [
        End(
            gap=None if each.value == -np.inf else (leading or found)[0].value - each.value,
            collapsed=len(each.collapsed) > len(best.collapsed),
        )
        for each in found
    ]
    reached = sum(any(map(each.matches, leading)) for each in found)
    return Starts(run=len(found), reached_best=reached, ends=ends)
