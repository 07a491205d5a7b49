"""Quantiles over all cells, from an evenly spaced sample of each chunk's order statistics."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.populations.design import FEWEST_BAND_POINTS, band_name
from heterocell.schemas.simulation import Trajectories

SKETCH = "sketch"
# About this many values stand for a condition's cells; with no more cells, bands are exact.
_POINTS = 16_384
_FEWEST_PER_CHUNK = 16
_MOST_VALUES = 20_000_000


def sketch(
    paths: Floats, conditions: Ints, cells: int, n_conditions: int, start: int
) -> pl.DataFrame:
    """Return a row for each condition and column of `paths`: its count, sum, sample and range.

    `paths` has shape (rows, times * formulas), and its first row is row `start` of the job.
    """
    # Each chunk starts its sample elsewhere, so that their errors cancel.
    phase = np.random.default_rng(start).random()
    numbers, edges = np.unique(conditions, return_index=True)
    points = min(_POINTS, max(_MOST_VALUES // paths.shape[1] // n_conditions, FEWEST_BAND_POINTS))
    parts = []
    for number, part in zip(numbers, np.split(paths, edges[1:]), strict=True):
        ordered = np.sort(part.T, axis=1)
        counts = (~np.isnan(ordered)).sum(axis=1)
        size = min(len(part), max(math.ceil(points * len(part) / cells), _FEWEST_PER_CHUNK))
        sizes = np.minimum(counts, size)
        ranks = (np.arange(size) + phase) * (counts / sizes.clip(1))[:, None]
        sample = np.take_along_axis(ordered, ranks.astype(int).clip(max=len(part) - 1), axis=1)
        sample[np.arange(size) >= sizes[:, None]] = math.nan
        extremes = np.take_along_axis(ordered, np.column_stack([0 * counts, counts - 1]), axis=1)
        columns = {"count": counts, "sum": np.nansum(ordered, axis=1), "sample": sample}
        columns |= {"low": extremes[:, 0], "high": extremes[:, 1]}
        frame = pl.DataFrame({"condition": np.full(len(counts), number), **columns})
        parts.append(frame.with_columns(pl.col("sample").arr.to_list()))
    return pl.concat(parts)


def combine(
    sketches: pl.DataFrame, names: Sequence[str], times: Sequence[float], wanted: Trajectories
) -> pl.DataFrame:
    """Return the mean and quantiles by condition, formula and time, from all chunks' sketches."""
    quantiles = sorted(set(wanted.quantiles))
    width = len(times) * len(wanted.of)
    keyed = sketches.with_columns(column=pl.int_range(pl.len()) % width)
    rows = []
    for (number, column), group in keyed.group_by("condition", "column"):
        time, formula = divmod(column, len(wanted.of))
        count = group["count"].sum()
        values = _quantiles(group, quantiles) if count else [None] * len(quantiles)
        mean = float(group["sum"].sum()) / float(count) if count else None
        rows.append((number, formula, times[time], mean, *values))
    statistics = dict.fromkeys(["time", "mean", *map(band_name, quantiles)], pl.Float64)
    table = pl.DataFrame(rows, {"condition": pl.Int64, "of": pl.Int64, **statistics}, orient="row")
    table = table.sort("condition", "of", "time")
    formulas = pl.Series(list(wanted.of))[table["of"]]
    return table.with_columns(condition=pl.Series(names)[table["condition"]], of=formulas)


def _quantiles(group: pl.DataFrame, quantiles: list[float]) -> list[float]:
    """Return NumPy's linear quantiles, where each sampled value stands for a run of ranks."""
    lengths = group["sample"].list.len().to_numpy()
    counts = group["count"].to_numpy()
    values = group["sample"].explode().to_numpy()
    weights = np.repeat(counts / np.minimum(counts, lengths).clip(1), lengths)
    order = np.argsort(values)[: (~np.isnan(values)).sum()]
    ranks = np.cumsum(weights[order]) - (weights[order] + 1) / 2
    low, high = np.nanmin(group["low"]), np.nanmax(group["high"])
    last = counts.sum() - 1
    knots = np.concatenate([[0], ranks, [last]]), np.concatenate([[low], values[order], [high]])
    return list(np.interp(np.multiply(quantiles, last), *knots))
