"""Local optima, and how they compare."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Floats, Ints

# Optima this close in log-likelihood are the same.
SAME = 0.01


class Points(NamedTuple):
    """Where some maximisations ended."""

    # Shape (points, parameters).
    x: Floats
    # Shape (points, 1), or a column for each part of the objective that was maximised alone.
    values: Floats
    # Shape (points, parameters): which lie where the likelihood grows without limit.
    collapsed: Bools


@dataclass
class Optimum:
    """A local maximum, with the indices of its collapsed parameters. A failed one is at -inf."""

    x: Floats
    value: float
    collapsed: Ints

    @property
    def rank(self) -> tuple[bool, int, float]:
        """A key that sorts the best first. No likelihood makes up for a collapse."""
        return self.value == -np.inf, len(self.collapsed), -self.value

    def packed(self) -> list[Any]:
        """Return the optimum in a form for JSON, which has no infinity."""
        value = None if self.value == -np.inf else self.value
        return [self.x.tolist(), value, self.collapsed.tolist()]

    @classmethod
    def unpacked(cls, packed: list[Any]) -> "Optimum":
        """Return the optimum that `packed` gave."""
        x, value, collapsed = packed
        value = -np.inf if value is None else value
        return cls(np.array(x, float), value, np.array(collapsed, int))

    def matches(self, other: "Optimum") -> bool:
        """Return whether the two count as one optimum, going by their values."""
        return self.rank[:2] == other.rank[:2] and abs(self.value - other.value) < SAME


def optima(points: Points) -> list[Optimum]:
    """Return an `Optimum` for each point."""
    return [Optimum(x, float(v[0]), np.flatnonzero(c)) for x, v, c in zip(*points, strict=True)]


def ranked(found: Iterable[Optimum]) -> list[Optimum]:
    """Return the optima, best first."""
    return sorted(found, key=lambda each: each.rank)


def distinct(found: Iterable[Optimum]) -> list[Optimum]:
    """Return ranked optima without those that match the one before."""
    kept: list[Optimum] = []
    for each in found:
        if not kept or not each.matches(kept[-1]):
            kept.append(each)
    return kept
