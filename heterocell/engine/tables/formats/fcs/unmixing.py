"""Compensation of events, and what is still known of those that saturate a detector."""

from collections.abc import Iterable, Sequence

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.tables.formats.fcs.spillover import Spillover
from heterocell.schemas.resources import Column

_NO_EFFECT = 1e-12
# A few events that other dyes have saturated may not bring a limit below this share of the range.
_LOWEST_LIMIT = 0.5


class Unmixing:
    """Takes the spillover out of blocks of events, which hold an array for each column.

    The signal beyond a detector's range is unknown, and so is what spills out of it. In its own
    channel a saturated event still has a lower bound. Without those events a fit would lack its
    brightest cells, so each channel is censored at the lowest of their bounds.

    Attributes:
        mixed: The places of the columns that others spill into. The rest keep their values.
        tops: Where each channel of the matrix saturates.
        limits: Where each mixed column is censored; infinite if it is not.
    """

    def __init__(self, spillover: Spillover, columns: Sequence[Column]) -> None:
        self._channels, self.mixed = spillover.channels, spillover.mixed()
        self._own = [self._channels.index(i) for i in self.mixed]
        # By mixed channel and measured one.
        self._weights = np.linalg.inv(spillover.matrix)[:, self._own].T
        detectors = (columns[i].detector for i in self._channels)
        self.tops = np.array([each.upper if each and each.upper else np.inf for each in detectors])
        self.limits = np.full(len(self.mixed), np.inf)

    def find_limits(self, blocks: Iterable[list[Floats]]) -> int:
        """Set `limits` from all events, and return how many have a value that is not exact."""
        count = 0
        for block in blocks:
            values, events, inexact, bounded = self._unmixed(block)
            lowest = values[:, events].min(axis=1, where=bounded, initial=np.inf)
            self.limits = np.minimum(self.limits, lowest)
            count += int(inexact.any(axis=0).sum())
        return count

    def applied(self, block: list[Floats]) -> list[Floats]:
        """Return the block compensated, with NaN for each value that nothing is known of."""
        values, events, inexact, bounded = self._unmixed(block)
        values[:, events] = np.where(inexact & ~bounded, np.nan, values[:, events])
        new = dict(zip(self.mixed, values, strict=True))
        return [new.get(i, each) for i, each in enumerate(block)]

    def _unmixed(self, block: list[Floats]) -> tuple[Floats, Ints, Bools, Bools]:
        """Return the values, shape (mixed, events), and the events that lack some measurement.

        The last two arrays say which values of those events are not exact, and which of these are
        lower bounds.
        """
        measured = np.array([block[i] for i in self._channels])
        unread = ~np.isfinite(measured)
        is_open = unread | (measured >= self.tops[:, None])
        measured[unread] = 0
        values = self._weights @ measured
        events = np.flatnonzero(is_open.any(axis=0))
        is_open, acts = is_open[:, events], np.abs(self._weights) > _NO_EFFECT
        may_fall = ((self._weights < -_NO_EFFECT) @ is_open) | (acts @ unread[:, events])
        is_high = values[:, events] >= _LOWEST_LIMIT * self.tops[self._own, None]
        return values, events, acts @ is_open, is_open[self._own] & is_high & ~may_fall
