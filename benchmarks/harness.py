"""What every benchmark uses. Each module here has `compare(client)`, which yields comparisons."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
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

    @property
    def ratio(self) -> float:
        return self.peer / self.ours


@dataclass
class Figure:
    """A measurement that has no peer. `met` is None without a target."""

    name: str
    text: str
    met: bool | None = None


def ratio_range(name: str, comparisons: Sequence[Comparison]) -> Figure:
    """The least and the greatest ratio of one peer on several data sets."""
    ratios = [each.ratio for each in comparisons]
    text = f"{min(ratios):.3g}x to {max(ratios):.3g}x on {len(ratios)} data sets"
    return Figure(f"Range: {name}", f"{text}; geometric mean {geometric_mean(ratios):.3g}x")


def descendants() -> set[psutil.Process]:
    return set(psutil.Process().children(recursive=True))


def settle() -> None:
    """Wait until the service is idle. After its start it loads code in the background."""

    def used() -> float:
        total = 0.0
        for each in descendants():
            with suppress(psutil.NoSuchProcess):
                total += sum(each.cpu_times()[:2])
        return total

    before = -1.0
    while (now := used()) > before + 0.15:
        before = now
        time.sleep(1.5)


def timed(work: Callable[[], Value], repeats: int = 1) -> tuple[float, Value]:
    """The median of the seconds that the runs took, and the last run's value."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        value = work()
        seconds.append(time.perf_counter() - began)
    return sorted(seconds)[repeats // 2], value
