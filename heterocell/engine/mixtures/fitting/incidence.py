"""Estimates that assume no family: the incidence of competing fates, and survival."""

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.mixtures.modelling.sample import Sample
from heterocell.schemas.mixture_results import Incidence

_MOST_TIMES = 500


def hazards(
    times: Floats, cells: Floats, events: Bools, entries: Floats | None = None
) -> tuple[Floats, Floats]:
    """The distinct times, and for each row of `events` its share of the cells at risk then."""
    distinct, place = np.unique(times, return_inverse=True)
    at_risk = np.bincount(place, cells)[::-1].cumsum()[::-1]
    if entries is not None:
        first = np.minimum(np.searchsorted(distinct, entries, "right"), place)
        at_risk -= np.bincount(first, cells, len(distinct) + 1)[::-1].cumsum()[::-1][1:]
    counts = np.array([np.bincount(place, cells * each) for each in events])
    return distinct, counts / np.maximum(at_risk, 1e-300)


def cumulative_incidence(sample: Sample) -> dict[str, Incidence]:
    """By condition, after Aalen and Johansen."""
    if sample.reading.fates is None:
        return {}
    (names, fate), rows, found = sample.reading.fates, sample.rows, {}
    times = sample.reading.recorded
    for label, own in zip(sample.groups.conditions, sample.rows_by_condition(), strict=True):
        events = fate[own] == np.arange(len(names))[:, None]
        entries = rows.window[0][own] if rows.window else None
        distinct, shares = hazards(times[own], rows.cells[own], events, entries)
        before = np.append(1, np.cumprod(1 - shares.sum(axis=0))[:-1])
        shown = np.unique(np.linspace(0, len(distinct) - 1, _MOST_TIMES).round().astype(int))
        curves = np.cumsum(before * shares, axis=1)[:, shown].tolist()
        found[label] = Incidence(
            times=distinct[shown].tolist(), fates=dict(zip(names, curves, strict=True))
        )
    return found
