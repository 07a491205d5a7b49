"""The likelihood of some cells, written out as segments for the compiled pass."""

import numpy as np

from heterocell.engine.arrays import Ints
from heterocell.engine.censoring.observations import STOPPED
from heterocell.engine.distributions.kernels import addresses, elementary_kernel
from heterocell.engine.mixtures.likelihood import layout as at
from heterocell.engine.mixtures.likelihood.layout import GAUSS_NODES, Terms, plain
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.specification import Specification
from heterocell.schemas.observations import CensorType

_NO_FACTOR = -1
# FIRST, LAST, CENSOR_TYPE, FACTOR, NODES, SIGN and COUNTED of a segment.
_Recipe = tuple[int, int, int, int, int, int, bool]


def terms_of(spec: Specification, cells: CellCounts, reach: tuple[float, float]) -> Terms:
    """Return the likelihood of the cells as a table of segments.

    A recorded value v stands for the range from v + reach[0] to v + reach[1], and so does a
    modelled censoring time.
    """
    rows = cells.rows
    censoring = spec.request.censoring
    count = len(spec.components)
    lower, upper, counts = rows.lower, rows.upper, rows.cells
    recipes = {kind: _simple(count, kind % STOPPED, 1) for kind in range(2 * STOPPED)}
    if censoring:
        side = CensorType.RIGHT if censoring.side == "right" else CensorType.LEFT
        recipes = {kind: _competing(count, kind, side, any(reach)) for kind in recipes}
        stopped = rows.kind == side + STOPPED
        lower, upper = lower + reach[0] * stopped, upper + reach[1] * stopped
    segments = _segments(cells, recipes, 0)
    if (masses := cells.windows()) is not None:
        segments += _segments(masses, {s: _simple(count, s, -1) for s in CensorType}, len(cells))
        exact = upper is lower and np.array_equal(masses.rows.lower, masses.rows.upper)
        lower = np.append(lower, masses.rows.lower)
        upper = lower if exact else np.append(upper, masses.rows.upper)
        counts = np.append(counts, masses.rows.cells)
    table = np.concatenate(segments)
    table = table[np.argsort(table[:, 0], kind="stable")]
    groups, starts = np.unique(table[:, 0], return_index=True)
    table = np.ascontiguousarray(table[:, 1:])
    of_events = table[:, at.FIRST] == 0
    needed = [np.unique(table[of_events, at.CENSOR_TYPE]).tolist()] * count
    needed.append(np.union1d(table[~of_events, at.CENSOR_TYPE], table[:, at.FACTOR]).tolist())
    return Terms(
        groups=groups,
        cells=cells.per_group(0)[groups],
        segment_starts=np.append(starts, len(table)),
        segments=table,
        lower=plain(lower),
        upper=plain(upper),
        counts=plain(counts),
        addresses=np.array(
            [addresses(p.family, n) for p, n in zip(spec.parts, needed, strict=False)]
        ),
        exp=elementary_kernel("exp").address,
        log=elementary_kernel("log").address,
    )


def _simple(count: int, censor_type: int, sign: int, factor: int = _NO_FACTOR) -> list[_Recipe]:
    """Return the one segment of rows whose probability needs no quadrature."""
    supports_spread = sign > 0 and censor_type in (CensorType.EXACT, CensorType.INTERVAL)
    return [(0, count, censor_type, factor, 1, sign, supports_spread)]


def _competing(count: int, kind: int, side: CensorType, gridded: bool) -> list[_Recipe]:
    """Return the segments of rows for which the event competes with a modelled censoring time.

    Over an interval, the exact mass of the process that came first is multiplied by the mean chance
    that the other is yet to come. Only that mean uses a Gauss rule, so a narrow component on a node
    gains nothing.
    """
    if kind == CensorType.INTERVAL:
        return [
            *_simple(count, CensorType.INTERVAL, 1),
            (0, count, CensorType.EXACT, side, GAUSS_NODES, 1, False),
            (0, count, CensorType.EXACT, _NO_FACTOR, GAUSS_NODES, -1, False),
        ]
    if kind != side + STOPPED:
        return _simple(count, kind % STOPPED, 1, side)
    if not gridded:
        return _simple(count, side, 1, CensorType.EXACT)
    return [
        (count, count + 1, CensorType.INTERVAL, _NO_FACTOR, 1, 1, False),
        (0, count, side, CensorType.EXACT, GAUSS_NODES, 1, False),
        (count, count + 1, CensorType.EXACT, _NO_FACTOR, GAUSS_NODES, -1, False),
    ]


def _segments(cells: CellCounts, recipes: dict[int, list[_Recipe]], offset: int) -> list[Ints]:
    """Return for each run of cells its rows of `Terms.segments`, each with the group in front."""
    starts, stops = cells.runs[:-1], cells.runs[1:]
    runs = np.column_stack([cells.group[starts], starts + offset, stops + offset])
    kinds = cells.rows.kind[starts]
    return [
        np.hstack([chosen, np.broadcast_to(recipe, (len(chosen), len(recipe)))])
        for kind in np.unique(kinds).tolist()
        for chosen in [runs[kinds == kind]]
        for recipe in recipes[kind]
    ]
