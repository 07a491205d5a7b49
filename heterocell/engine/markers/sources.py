"""Find the features that the target was made from, which predict it by construction."""

from collections.abc import Sequence

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.targets import Target
from heterocell.schemas.resources import Column

# On fewer cells, a marker may well sort them without a mistake.
_FEWEST_CELLS = 20
_FIRST_ROWS = 2000


def recorded_link(feature: Column, target: Column, columns: Sequence[Column]) -> str | None:
    """Return how the dataset's description ties the feature to the target, if it does."""
    # Drawn cells have a true component but no probabilities, and their values came second.
    fitted = any(each.role == "membership" and each.type == "number" for each in columns)
    if fitted and target.role == "membership" and feature.role == "observed":
        return "the memberships were fitted to it"
    if target.role == "membership" and feature.role == "membership":
        return "both are memberships of one fit"
    if fitted and target.role == "observed" and feature.role == "membership":
        return "it was fitted to the target"
    names = {each.name for each in columns}
    stem = target.name.removesuffix("_reached").removesuffix("_until")
    parts = {stem, f"{stem}_reached", f"{stem}_until"}
    if feature.name in parts and parts <= names:
        return f"both are parts of the censored time {stem!r}"
    return None


def restates_target(values: Floats, target: Target, y: Floats) -> bool:
    """Tell whether a feature's values (rows,) give the target y (rows,) in every row.

    They do if the classes are ranges of the feature, or if a quantity only rises or only falls
    with it. The first rows rule out most features at little cost.
    """
    if len(y) < _FEWEST_CELLS:
        return False
    return all(
        _is_function(values[rows], y[rows], len(target.classes))
        for rows in (slice(100), slice(_FIRST_ROWS), slice(None))
    )


def _is_function(values: Floats, y: Floats, n_classes: int) -> bool:
    order = np.argsort(values)
    steps = np.diff(y[order])
    tied = values[order][1:] == values[order][:-1]
    if steps[tied].any():
        return False
    if n_classes:
        return bool(np.count_nonzero(steps) < n_classes)
    return bool((steps >= 0).all() or (steps <= 0).all())
