"""Limits the search for thresholds and extremes to the time windows of their readouts.

A step ends on every edge of a window. Outside its window a tracked value has NaN as its target,
which nothing reaches, so the stepping loops need not know of windows.
"""

import math

from heterocell.engine.native.machine import WIDTH, inner
from heterocell.engine.solvers import registers as reg
from heterocell.engine.solvers.loops.events import INSTANT
from heterocell.engine.solvers.loops.recording import is_undefined, store_peak
from heterocell.engine.solvers.workspace import Batch, Code, Space, Status


@inner
def snap_to_edge(code: Code, space: Space, stopped: int) -> int:
    """Return the stopped lanes that are within rounding of their next edge, and put them on it."""
    arrived = 0
    for lane in range(WIDTH):
        edge = space.lanes[reg.EDGE, lane]
        if stopped >> lane & 1 and space.state[code.n, lane] * (1 + INSTANT) >= edge:
            space.state[code.n, lane] = edge
            # The events that still wait set this again when they are checked.
            space.lanes[reg.DUE, lane] = math.inf
            arrived |= 1 << lane
    return arrived


@inner
def open_due(code: Code, space: Space, batch: Batch, at_edge: int) -> None:
    """Start to watch the values whose windows begin now."""
    for lane in range(WIDTH):
        for row in range(len(batch.windows) if at_edge >> lane & 1 else 0):
            if batch.windows[row, 0] == space.lanes[reg.EDGE, lane]:
                space.targets[row, lane] = 0.0 if row < code.n_crossings else -math.inf
                space.sizes[row, lane] = 0.0


@inner
def close_due(code: Code, space: Space, batch: Batch, at_edge: int) -> None:
    """Finish the readouts whose windows end now, and find each lane's next edge."""
    for lane in range(WIDTH):
        if not at_edge >> lane & 1:
            continue
        now = space.lanes[reg.EDGE, lane]
        following = math.inf
        for row in range(len(batch.windows)):
            if batch.windows[row, 1] == now:
                _close(code, space, batch, row, lane)
            for side in range(2):
                if batch.windows[row, side] > now:
                    following = min(following, batch.windows[row, side])
        space.lanes[reg.EDGE, lane] = following


@inner
def _close(code: Code, space: Space, batch: Batch, row: int, lane: int) -> None:
    if math.isnan(space.targets[row, lane]):
        # The threshold was reached inside the window.
        return
    if row >= code.n_crossings:
        store_peak(code, space, batch, row, lane)
    elif is_undefined(space, row, lane) and not space.lanes[reg.STATUS, lane]:
        space.lanes[reg.STATUS, lane] = float(Status.READOUT_UNDEFINED.value)
    space.targets[row, lane] = math.nan
    space.lanes[reg.UNDECIDED, lane] -= 1
