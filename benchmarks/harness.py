"""What every benchmark uses. Each module here has `compare(client)`, which yields comparisons."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

SHARED = Path(__file__).resolve().parents[2] / "shared"
CORES = len(os.sched_getaffinity(0))
Value = TypeVar("Value")


@dataclass
class Comparison:
    """Met if the peer's seconds over ours reach the target, and `accurate` holds."""

    name: str
    ours: float
    peer_name: str
    peer: float
    target: float | None
    accurate: bool
    accuracy: str


@dataclass
class Figure:
    """A measurement that has no peer. `met` is None without a target."""

    name: str
    text: str
    met: bool | None = None


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def timed(work: Callable[[], Value], repeats: int = 1) -> tuple[float, Value]:
    """The median of the seconds that the runs took, and the last run's value."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        value = work()
        seconds.append(time.perf_counter() - began)
    return sorted(seconds)[repeats // 2], value
