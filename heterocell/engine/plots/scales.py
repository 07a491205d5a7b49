"""Whether values suit a logarithmic scale, where its ticks go, and how they are written."""

import math
import re
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.censoring.asinh import AsinhScale

_LOG_STEPS = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7))
_SAMPLE = 20_000
_LARGEST = 1e307


def suits_log(values: Floats) -> bool:
    """Tell whether all values are positive, and their logarithms clearly more symmetric."""
    if len(values) < 3 or values.min() <= 0 or values.max() / 4 < values.min():
        return False
    low, middle, high = np.quantile(values[:: 1 + len(values) // _SAMPLE], [0.02, 0.5, 0.98])
    if low == high:
        return False
    as_is = (middle - low) / (high - low)
    logged = math.log(middle / low) / math.log(high / low)
    return bool(abs(logged - 0.5) < abs(as_is - 0.5))


def suits_follow_up(times: Floats) -> bool:
    """Tell whether censored times suit a linear axis from 0, on which survival is usually shown."""
    return bool(len(times) and times.min() >= 0 and times.max() <= 20 * np.median(times))


def ticks(low: float, high: float, log: bool, most: int = 7) -> list[float]:
    """Return up to about `most` round values from low to high."""
    if log and 0 < low < high / 4:
        powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
        grids = ([float(f"{step}e{k}") for k in powers for step in steps] for steps in _LOG_STEPS)
        choices = [[x for x in grid if low <= x <= high] for grid in grids]
        fitting = [each for each in choices if 2 <= len(each) <= most]
        return fitting[-1] if fitting else choices[0][:: max(math.ceil(len(choices[0]) / most), 1)]
    least = high / most - low / most
    if least <= max(abs(low), abs(high), 1e-290) * 1e-13:
        return [low]
    unit = 10.0 ** math.floor(math.log10(least))
    step = next(unit * each for each in (1, 2, 5, 10) if unit * each >= least)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [step * k for k in range(first, last + 1)]


def asinh_ticks(low: float, high: float, cofactor: float, most: int = 7) -> list[float]:
    """Return 0 and powers of ten for an asinh axis, or even values where it is nearly linear."""
    powers = 10.0 ** np.arange(math.ceil(math.log10(cofactor / 3)), 308)
    least = (math.asinh(high / cofactor) - math.asinh(low / cofactor)) / (most + 1)
    marks = [0.0] if low <= 0 <= high else []
    powers = powers[powers <= max(-low, high)]
    # Where there are few, three times each power gets a mark too.
    wanted = [*powers, *(3 * powers if len(powers) < 3 else ())]
    for x in (sign * power for power in wanted for sign in (1, -1)):
        apart = (abs(math.asinh(x / cofactor) - math.asinh(k / cofactor)) >= least for k in marks)
        if low <= x <= high and all(apart):
            marks.append(float(x))
    if len(marks) > 1:
        return sorted(marks)
    return ticks(low, high, low > cofactor, min(most, 4))


def spelled(value: float, digits: int = 12) -> str:
    """Format a number for a label, with at most this many significant digits."""
    value = float(f"{value:.{digits}g}") + 0.0
    if value == 0 or 1e-4 <= abs(value) < 1e7:
        text = f"{value:,.{max(digits, 7)}g}"
    else:
        text = re.sub(r"\.?0*e\+?(-?)0*", r"e\1", f"{value:.{digits - 1}e}")
    return text.replace("-", "−")


def compact(value: float, digits: int = 4) -> str:
    """Format a number for a narrow place, such as 25k for 25,000."""
    value = float(f"{value:.{digits}g}")
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if size <= abs(value) < 1e9:
            return spelled(value / size, digits) + letter
    return spelled(value, digits)


def padded(ends: Floats, log: bool, share: float) -> Floats:
    """Return the limits (2,) of an axis that reaches beyond both ends by a share of their range."""
    low, high = np.log(ends) if log else ends
    margin = share * high - share * low or share * (abs(high) or 1)
    with np.errstate(over="ignore"):
        limits = (np.exp if log else np.asarray)([low - margin, high + margin])
    return np.asarray(limits.clip(1 / _LARGEST if log else -_LARGEST, _LARGEST))


class AxisRange(NamedTuple):
    """The ends of an axis that is linear, logarithmic, or on an asinh scale."""

    low: float
    high: float
    log: bool
    scale: AsinhScale

    @classmethod
    def around(cls, ends: Floats, log: bool, scale: AsinhScale, share: float) -> "AxisRange":
        """Return the range that reaches beyond both ends by a share of the axis."""
        low, high = scale.back(padded(scale.forward(ends), log, share))
        return cls(low, high, log, scale)

    @property
    def note(self) -> str:
        """Return what the label of the axis says of its scale."""
        return " (log scale)" if self.log else " (asinh scale)" if self.scale.cofactor else ""

    def spaced(self, count: int) -> Floats:
        """Return values at even steps along the axis."""
        low, high = self.scale.forward(np.array(self[:2]))
        return np.asarray(
            self.scale.back((np.geomspace if self.log else np.linspace)(low, high, count))
        )

    def moved(self, x: Floats, share: float) -> Floats:
        """Return x moved to the right by a share of the axis."""
        if self.log:
            return np.asarray(x * (self.high / self.low) ** share)
        low, high = self.scale.forward(np.array(self[:2]))
        return np.asarray(self.scale.back(self.scale.forward(x) + share * (high - low)))


def bin_count(cells: float) -> int:
    """Return a histogram's number of bins, which grows with the cube root of the cells."""
    return int(np.clip(5 * cells ** (1 / 3), 10, 80))


def bin_edges(values: Floats, log: bool, cells: float) -> Floats:
    """Return the edges of even bins over all values, for a histogram of this many cells."""
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    count = bin_count(cells)
    if log:
        return np.geomspace(low, high, count + 1)
    if max(-low, high) < 1e12 and (values == np.round(values)).all():
        # Counts: each bin holds equally many whole numbers.
        width = math.ceil((high - low + 1) / count)
        return np.arange(low - 0.5, high + width, width)
    margin = 0 if high - low > 1e-9 * abs(high) else abs(high) / 100
    return np.linspace(low - margin, high + margin, count + 1)
