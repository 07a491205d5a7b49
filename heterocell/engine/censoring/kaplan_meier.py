"""Product-limit estimates from right-censored times, with late entry and competing fates."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.censoring.observations import Observations


def hazards(
    times: Floats, cells: Floats, events: Bools, entries: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the distinct times, and the Kaplan-Meier hazard of each fate at each of them.

    `events` has the shape (fates, rows), and the hazards (fates, times). A row is at risk after its
    time in `entries`.
    """
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, cells)[::-1].cumsum()[::-1]
    if entries is not None:
        first = np.minimum(np.searchsorted(distinct, entries, "right"), place)
        at_risk -= np.bincount(first, cells, len(distinct) + 1)[::-1].cumsum()[::-1][1:]
    counts = np.array([np.bincount(place, cells * each) for each in events])
    return distinct, counts / np.maximum(at_risk, 1e-300)


def aalen_johansen(times: Floats, rows: Observations, events: Bools) -> tuple[Floats, Floats]:
    """Return the distinct times, and the share of cells that have met each fate by then.

    Shapes are as in `hazards`. The method is Aalen and Johansen's (1978, Scand J Stat 5:141).
    """
    distinct, shares = hazards(times, rows.cells, events, rows.window[0] if rows.window else None)
    before = np.append(1, np.cumprod(1 - shares.sum(axis=0))[:-1])
    return distinct, np.cumsum(before * shares, axis=1)
