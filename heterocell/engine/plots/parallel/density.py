"""How many lines pass through each pixel of parallel coordinates.

Cells are counted by the two pixel rows that their line joins, and the counts are drawn. So a cell
costs one addition between two axes, however long its line is.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from heterocell.engine.native.machine import compiled, inner
from heterocell.engine.plots.parallel.dimensions import Heights

Singles = NDArray[np.float32]
Codes = NDArray[np.uint8]
Indices = NDArray[np.uint32]
# Over this many pixels, lines of nearly one slope are drawn as one: a quarter pixel off at most.
_STRIP = 16


def line_density(
    heights: Sequence[Heights], codes: Codes, weights: Singles, rows: Indices, size: tuple[int, int]
) -> Singles:
    """Return the density of lines (channels, x, y), with y counted from the bottom.

    Each of `rows` adds `weights[code]` (channels,) at every x. The width is rounded down, so that
    the axes are evenly spaced.
    """
    width, height = size
    pairs = list(pairwise(heights)) or [(heights[0], heights[0])]
    gap = max(width // len(pairs), 1)
    density = np.zeros((weights.shape[1], gap * len(pairs), height), dtype=np.float32)
    lines = np.empty((weights.shape[1], 2 * height - 1, height), dtype=np.float32)
    for place, (left, right) in enumerate(pairs):
        lines.fill(0)
        _count(left, right, codes, weights, rows, lines)
        for channel, counted in zip(density, lines, strict=True):
            _draw(counted, channel[place * gap : (place + 1) * gap], np.empty(height, np.float32))
    return density


@compiled
def _count(
    left: Heights, right: Heights, codes: Codes, weights: Singles, rows: Indices, lines: Singles
) -> None:
    """Add each cell to `lines` (channels, rise + height − 1, pixel row on the left axis)."""
    height = lines.shape[2]
    for row in rows:
        start, end = (left[row] * height) >> 16, (right[row] * height) >> 16
        for channel in range(weights.shape[1]):
            lines[channel, end - start + height - 1, start] += weights[codes[row], channel]


@compiled
def _draw(lines: Singles, image: Singles, bundle: Singles) -> None:
    """Rasterise the counted lines (rises, pixel rows) into the image (x, y)."""
    width, height = image.shape
    together = max(width // _STRIP, 1)
    extents = np.empty((len(lines), 2), dtype=np.int64)
    for index in range(len(lines)):
        extents[index, 0], extents[index, 1] = _extent(lines[index])
    for first in range(0, len(lines), together):
        last = min(first + together, len(lines))
        slope = ((first + last - 1) / 2 - (height - 1)) / width
        # A steep line crosses several rows within one column.
        samples = int(abs(slope) + 0.5) + 1 if abs(slope) > 1 else 1
        for left in range(0, width, _STRIP):
            right = min(left + _STRIP, width)
            middle = (left + right) / 2
            bundle[:] = 0
            for index in range(first, last):
                shift = (index - (height - 1)) * middle / width
                _add(bundle, lines[index], extents[index, 0], extents[index, 1], shift, 1.0)
            low, high = _extent(bundle)
            for sample in range(left * samples, right * samples if high > low else 0):
                shift = slope * ((sample + 0.5) / samples - middle)
                _add(image[sample // samples], bundle, low, high, shift, 1 / samples)


@inner
def _extent(values: Singles) -> tuple[int, int]:
    """Return the start and the stop of the range outside which all values are 0."""
    low, high = 0, len(values)
    while low < high and values[low] == 0:
        low += 1
    while low < high and values[high - 1] == 0:
        high -= 1
    return low, high


@inner
def _add(to: Singles, values: Singles, low: int, high: int, shift: float, weight: float) -> None:
    """Add values[low:high] to `to`, moved up by a shift that need not be whole."""
    whole = int(np.floor(shift))
    for moved, share in ((whole, 1 - (shift - whole)), (whole + 1, shift - whole)):
        start, stop = max(low, -moved), min(high, len(to) - moved)
        if start < stop:
            source, target = values[start:stop], to[start + moved : stop + moved]
            factor = np.float32(share * weight)
            for place in range(stop - start):
                target[place] += factor * source[place]
