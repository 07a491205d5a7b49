"""Estimates as the user reads them: each with its sign, its interval, and no excess digits."""

from typing import Any

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.analysis import Record
from heterocell.engine.markers.certainty import auc_interval
from heterocell.engine.markers.outcomes import ERROR_LEVELS
from heterocell.engine.statistics import Z_95
from heterocell.schemas.marker_results import Metric


def rounded(values: Floats | float, digits: int = 6) -> Any:
    """As floats in lists, with None for NaN."""
    short = np.round(np.asarray(values, dtype=float), digits) + 0.0
    return np.where(np.isfinite(short), short, np.array(None)).tolist()


def shown(metric: Metric, scores: Floats) -> Floats:
    """Return the scores with their usual sign: an `Estimate` holds an error negated."""
    return -scores if metric == "median_relative_error" else scores


def intervals(metric: Metric, scores: Floats, errors: Floats, class_sizes: Floats) -> Floats:
    if metric == "auc":
        return auc_interval(scores, errors, class_sizes)
    # Neither error can be negative, so each gets a symmetric interval on the log scale.
    loss = 1 - scores if metric == "r2" else -scores
    reach = np.minimum(Z_95 * errors / (loss + 1e-300), 10)
    ends: Floats = loss[:, None] * np.exp(reach[:, None] * [-1, 1])
    return 1 - ends[:, ::-1] if metric == "r2" else ends


def figures(
    metric: Metric, record: Record, errors: Floats, class_sizes: Floats
) -> list[dict[str, Any]]:
    """The fields of each set's `ClassificationFigures` or `RegressionFigures`."""
    columns: dict[str, Any] = {}
    names: tuple[Metric, Metric] = metric, "median_relative_error"
    for name, scores, own in zip(names, record["score"].T, errors.T, strict=False):
        columns[name] = rounded(shown(name, scores))
        ends = intervals(name, scores, own, class_sizes)
        if name == metric and "observed" in record:
            # The correction for winning is uncertain itself, so the interval spans both scores.
            both = np.hstack([ends, intervals(name, record["observed"], own, class_sizes)])
            ends = np.c_[both.min(axis=1), both.max(axis=1)]
        columns[f"{name}_ci"] = [None if None in each else each for each in rounded(ends)]
    if metric == "auc":
        columns["tpr"], columns["fpr"] = rounded(record["rates"].T)
        if len(class_sizes) > 2:
            columns["class_auc"] = rounded(record["class_auc"])
    else:
        levels = list(map(str, ERROR_LEVELS))
        columns["mean_relative_error"] = rounded(record["relative"][:, 0])
        columns["relative_error_quantiles"] = [
            dict(zip(levels, each, strict=True)) for each in rounded(record["relative"][:, 1:])
        ]
        columns["median_absolute_error"] = record["absolute"][:, 0].tolist()
        columns["mean_absolute_error"] = record["absolute"][:, 1].tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
