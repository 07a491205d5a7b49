"""Finds the grid that values were rounded to."""

import numpy as np
from scipy.special import bdtr

from heterocell.engine.arrays import Bools, Floats, Ints

# A grid has at most this many steps over the range of the data, and in the smallest gap.
_MOST_STEPS, _WIDEST_GAP = 1e7, 2000
# A step is first tried on this many distinct values to each side.
_WINDOW = 24
# How often values with no grid may seem to have one.
_CHANCE = 1e-7
# How many values are sorted to see whether a grid is possible at all.
_FIRST_VALUES = 30_000
# How far from its grid point the rounding of print may put a value, in steps.
_SLACK = 0.01
# Strays, which are values off the grid, are looked for only among at least this many cells.
_FEWEST_CELLS = 20
# Fewer equally spaced values than this may well be narrow peaks.
_FEWEST_POINTS = 4
# A wild value lies further from the others than this many times their range.
_WILD = 10
# A log amplifier fills at least this many channels. Fewer values may be peaks, as of 2, 4 and 8.
_FEWEST_CHANNELS = 20


def grid_step(values: Floats, counted: bool = False) -> float | None:
    """Find the largest step of a grid that holds all values but a few strays.

    There is none unless some values are tied, or are `counted` more than once.
    """
    # A few values mostly show that any grid would be too fine, which saves sorting them all.
    if len(values) < 2 or (len(values) > _FIRST_VALUES and _is_too_fine(values[:_FIRST_VALUES])):
        return None
    ordered = np.sort(values)
    allows_strays = counted or len(ordered) >= _FEWEST_CELLS
    if allows_strays:
        ordered = _without_wild(ordered)
    apart = _apart(ordered)
    if (apart.all() and not counted) or not apart.any():
        return None
    firsts = np.flatnonzero(np.append(True, apart))
    distinct = ordered[firsts]
    fine = _common_step(distinct)
    if not allows_strays or len(distinct) <= _FEWEST_POINTS:
        return fine
    return _coarser_step(distinct, np.diff(firsts, append=len(ordered)), fine) or fine


def log_grid_step(values: Floats, counted: bool, linear: float | None) -> float | None:
    """Find the step in decades of a grid on the log scale, such as a log amplifier's channels.

    It must be coarser than the `linear` grid, which is then only the rounding of print.
    """
    some = np.sort(values[:: 1 + len(values) // _FIRST_VALUES])
    gaps = np.diff(some)
    gaps = gaps[gaps > 0]
    if len(gaps) < _FEWEST_CHANNELS or values.min() <= 0:
        return None
    is_untied = len(gaps) == len(some) - 1 and not counted
    if is_untied or (linear and np.median(gaps) < 1.5 * linear):
        return None
    step = grid_step(np.log10(values), counted)
    if step and linear and np.median(some) * (10**step - 1) < 1.5 * linear:
        return None
    return step


def _most_strays(cells: int) -> int:
    return max(3, cells // 50)


def _without_wild(ordered: Floats) -> Floats:
    """Drop the few values that lie so far out that they say nothing about the grid."""
    few = _most_strays(len(ordered))
    core = ordered[few:-few]
    if np.count_nonzero(np.diff(core)) < _FEWEST_POINTS - 1:
        return ordered
    reach = _WILD * (core[-1] - core[0])
    start, stop = np.searchsorted(ordered, [core[0] - reach, core[-1] + reach])
    return ordered[start:stop]


def _coarser_step(distinct: Floats, counts: Ints, fine: float | None) -> float | None:
    """Find a grid that leaves a few strays out, and is coarser than the `fine` one of them all."""
    for step, anchor in sorted(_candidates(distinct, counts), reverse=True):
        if fine and step < 1.5 * fine:
            break
        on_grid = _on_grid(distinct, counts, step, anchor)
        if on_grid.sum() < _FEWEST_POINTS:
            continue
        coarse = _common_step(distinct[on_grid])
        if coarse and _is_beyond_chance(distinct, counts, on_grid, coarse, fine):
            return coarse
    return None


def _candidates(distinct: Floats, counts: Ints) -> set[tuple[float, float]]:
    """List the commonest gaps among frequent values and among central ones, each with its start."""
    frequent = np.argsort(-counts, kind="stable")
    central = np.arange(len(distinct))[max(0, len(distinct) // 2 - _WINDOW) :][: 2 * _WINDOW]
    found = set()
    for chosen in (np.sort(frequent[:6]), np.sort(frequent[: 2 * _WINDOW]), central):
        gaps = np.diff(distinct[chosen])
        support = np.minimum(counts[chosen][1:], counts[chosen][:-1])
        votes: Ints = (np.abs(gaps[:, None] / gaps - 1) < _SLACK).dot(support)
        ranked = np.lexsort((-support, -votes))
        for _ in range(3):
            if len(ranked):
                found.add((float(gaps[ranked[0]]), float(distinct[chosen[ranked[0]]])))
                ranked = ranked[np.abs(gaps[ranked] / gaps[ranked[0]] - 1) >= _SLACK]
    return found


def _on_grid(distinct: Floats, counts: Ints, step: float, anchor: float) -> Bools:
    """Mark the values on the grid through `anchor`. The step is refined ever further from it."""
    offsets = distinct - anchor
    on_grid = np.zeros(len(distinct), dtype=bool)
    for reach in 4.0 ** np.arange(1, 13):
        start, stop = np.searchsorted(offsets, [-reach * step, reach * step])
        near = offsets[start:stop]
        places = np.rint(near / step)
        fits = np.abs(near / step - places) <= _SLACK
        informative = fits & (places != 0)
        if not informative.any() or (
            fits.mean() < 0.5 and counts[start:stop].max() <= 2 < reach / 16
        ):
            return on_grid
        step = float(np.median(near[informative] / places[informative]))
        if len(near) == len(distinct):
            break
    # Of several values at one grid point, all but the most frequent are strays.
    by_count = np.flatnonzero(fits)[np.argsort(-counts[start:stop][fits], kind="stable")]
    on_grid[start + by_count[np.unique(places[by_count], return_index=True)[1]]] = True
    return on_grid


def _is_beyond_chance(
    distinct: Floats, counts: Ints, on_grid: Bools, coarse: float, fine: float | None
) -> bool:
    """Tell whether so few cells miss the coarse grid that the fine one cannot explain it."""
    weights = counts.copy()
    # An assay's floor or ceiling is one stray, however many cells share it.
    weights[[0, -1]] = 1
    strays = int(weights[~on_grid].sum())
    piles = np.sort(counts[on_grid])
    if strays > _most_strays(int(piles[:-1].sum())):
        return False
    points = distinct[on_grid]
    hit = max((fine or 0) / coarse, 2 * _SLACK)
    if hit > 0.75:
        return False
    # The tails of narrow peaks lie right beside them, where strays seldom all would.
    beside = np.abs((distinct[~on_grid] - points[0] + coarse / 2) % coarse - coarse / 2)
    if fine and (beside < 1.5 * fine).all() and (2 * hit / (1 - hit)) ** strays < 0.02:
        return False
    # Any two values lie on some grid, so they are no evidence. Tied cells count one by one only
    # if neighbouring grid points are taken, as they are not by a few separate peaks.
    if (np.diff(points) < 1.5 * coarse).sum() >= _FEWEST_POINTS - 1:
        return bool(bdtr(strays, strays + int(piles[:-2].sum()), 1 - hit) < _CHANCE)
    return bool(bdtr(int((~on_grid).sum()), len(distinct) - 2, 1 - hit) < _CHANCE)


def _common_step(distinct: Floats) -> float | None:
    """Find the largest step of a grid that holds every one of these rising values."""
    gaps = np.diff(distinct)
    closest = int(gaps.argmin())
    most_parts = min(_WIDEST_GAP, int(_MOST_STEPS * gaps[closest] / (distinct[-1] - distinct[0])))
    near = distinct[max(0, closest - _WINDOW) : closest + _WINDOW]
    # The smallest gap is a whole number of steps, and most often one.
    for parts in (np.arange(1, min(most_parts, 1) + 1), np.arange(2, most_parts + 1)):
        fitting, steps = _fit_grids(near, gaps[closest] / parts)
        for step in steps[fitting][:3]:
            holds, refined = _fit_grids(distinct, np.array([step]))
            if holds[0]:
                return float(f"{refined[0]:.10g}")
    return None


def _apart(ordered: Floats) -> Bools:
    """Return whether each value differs from the next by more than a rounding error."""
    return np.asarray(np.diff(ordered) > 1e-13 * max(-ordered[0], ordered[-1]))


def _is_too_fine(values: Floats) -> bool:
    """Return whether any grid that holds these values would have too many steps."""
    ordered = np.sort(values)
    few = _most_strays(len(ordered))
    core = ordered[few:-few]
    gaps = np.diff(core)[_apart(core)]
    return len(gaps) > few and bool(gaps.min() * _MOST_STEPS < core[-1] - core[0])


def _fit_grids(distinct: Floats, steps: Floats) -> tuple[Bools, Floats]:
    """Return whether the values sit on a grid of about each step, and that grid's exact step."""
    places = np.rint(np.diff(distinct) / steps[:, None]).cumsum(axis=1)
    offsets = distinct[1:] - distinct[0]
    refined = offsets[-1] / places[:, -1]
    # Many values can show a grid through the rounding of print, as 0.0833 for a twelfth.
    slack = min(_SLACK, _CHANCE ** (1 / max(len(distinct) - 2, 1)))
    return np.abs(offsets / refined[:, None] - places).max(axis=1) <= slack, refined
