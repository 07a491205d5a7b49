"""Finds the grid that values were rounded to."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats

_MOST_STEPS, _WIDEST_GAP, _WINDOW = 1e7, 2000, 24
# How often values with no grid may seem to have one.
_CHANCE = 1e-7
_FEW = 30_000


def grid_step(values: Floats, counted: bool = False) -> float | None:
    """The largest step of a grid that holds all values, if some are tied or `counted` twice."""
    # A few values mostly show that any grid would be too fine, which saves sorting them all.
    if len(values) > _FEW and _is_too_fine(values[:_FEW]):
        return None
    ordered = np.sort(values)
    if len(ordered) < 2:
        return None
    apart = _apart(ordered)
    if (apart.all() and not counted) or not apart.any():
        return None
    distinct = ordered[np.append(True, apart)]
    gaps = np.diff(distinct)
    closest = int(gaps.argmin())
    most_parts = min(_WIDEST_GAP, int(_MOST_STEPS * gaps[closest] / (distinct[-1] - distinct[0])))
    near = distinct[max(0, closest - _WINDOW) : closest + _WINDOW]
    # The smallest gap is a whole number of steps, and most often one.
    for parts in (np.arange(1, min(most_parts, 1) + 1), np.arange(2, most_parts + 1)):
        fitting, steps = _fit(near, gaps[closest] / parts)
        for step in steps[fitting][:3]:
            holds, refined = _fit(distinct, np.array([step]))
            if holds[0]:
                return float(f"{refined[0]:.10g}")
    return None


def _apart(ordered: Floats) -> Bools:
    """Whether each value differs from the next by more than arithmetic can make it."""
    return np.asarray(np.diff(ordered) > 1e-13 * max(-ordered[0], ordered[-1]))


def _is_too_fine(values: Floats) -> bool:
    ordered = np.sort(values)
    gaps = np.diff(ordered)[_apart(ordered)]
    return bool(gaps.min(initial=np.inf) * _MOST_STEPS < ordered[-1] - ordered[0])


def _fit(distinct: Floats, steps: Floats) -> tuple[Bools, Floats]:
    """Whether the values sit on a grid of about each step, and that grid's own step."""
    places = np.rint(np.diff(distinct) / steps[:, None]).cumsum(axis=1)
    offsets = distinct[1:] - distinct[0]
    refined = offsets[-1] / places[:, -1]
    # Many values can show a grid through the rounding of print, as 0.0833 for a twelfth.
    slack = min(0.01, _CHANCE ** (1 / max(len(distinct) - 2, 1)))
    return np.abs(offsets / refined[:, None] - places).max(axis=1) <= slack, refined
