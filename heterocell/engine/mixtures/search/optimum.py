"""Where a climb ended, and how two such ends compare."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.mixtures.modelling.objective import Points

# Optima this close in log-likelihood are the same.
SAME = 0.01


@dataclass
class Optimum:
    x: Floats
    value: float
    collapsed: Ints

    @property
    def rank(self) -> tuple[bool, int, float]:
        """Lower is better. No likelihood makes up for a collapsed component."""
        return self.value == -np.inf, len(self.collapsed), -self.value

    def packed(self) -> list[Any]:
        """As JSON, which has no infinity."""
        return [
            self.x.tolist(),
            None if self.value == -np.inf else self.value,
            self.collapsed.tolist(),
        ]

    @classmethod
    def unpacked(cls, packed: list[Any]) -> "Optimum":
        x, value, collapsed = packed
        return cls(
            np.array(x, float), -np.inf if value is None else value, np.array(collapsed, int)
        )

    def matches(self, other: "Optimum") -> bool:
        return self.rank[:2] == other.rank[:2] and abs(self.value - other.value) < SAME


def optima(points: Points) -> list[Optimum]:
    return [Optimum(x, float(v[0]), np.flatnonzero(c)) for x, v, c in zip(*points, strict=True)]


def ranked(found: Iterable[Optimum]) -> list[Optimum]:
    return sorted(found, key=lambda each: each.rank)


def distinct(found: Iterable[Optimum]) -> list[Optimum]:
    """Return the optima without those that match the one before. They are in ranked order."""
    kept: list[Optimum] = []
    for each in found:
        if not kept or not each.matches(kept[-1]):
            kept.append(each)
    return kept
