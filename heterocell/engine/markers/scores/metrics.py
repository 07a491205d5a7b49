"""Scores as the fields of a result: with their usual signs, their intervals, and rounded."""

from typing import Any

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.scores.intervals import auc_interval
from heterocell.engine.markers.scores.outcomes import ERROR_LEVELS
from heterocell.engine.statistics import Z_95
from heterocell.schemas.marker_results import Metric

FitArrays = dict[str, np.ndarray]
"""Named arrays about fitted models. Those of several fits are concatenated along the first axis."""


def rounded(values: Floats | float, digits: int = 6) -> Any:
    """Return rounded floats in nested lists, with None for one that is not finite."""
    short = np.round(np.asarray(values, dtype=float), digits) + 0.0
    return np.where(np.isfinite(short), short, np.array(None)).tolist()


def score_intervals(metric: Metric, scores: Floats, errors: Floats, class_sizes: Floats) -> Floats:
    """Return the 95% intervals (sets, 2) of scores (sets,) with these standard errors."""
    if metric == "auc":
        return auc_interval(scores, errors, class_sizes)
    # Neither loss can be negative, so its interval is symmetric on the log scale (delta method).
    # The cap keeps the ends finite where the loss is next to 0.
    loss = 1 - scores if metric == "r2" else -scores
    half_width = np.minimum(Z_95 * errors / (loss + 1e-300), 10)
    ends: Floats = loss[:, None] * np.exp(half_width[:, None] * [-1, 1])
    return 1 - ends[:, ::-1] if metric == "r2" else ends


def metric_fields(
    metric: Metric, record: FitArrays, errors: Floats, class_sizes: Floats
) -> list[dict[str, Any]]:
    """Return the fields of each set's `ClassificationFigures` or `RegressionFigures`."""
    columns: dict[str, Any] = {}
    names: tuple[Metric, Metric] = metric, "median_relative_error"
    for name, scores, own in zip(names, record["score"].T, errors.T, strict=False):
        # Higher scores are better, so an error is held negated.
        columns[name] = rounded(-scores if name == "median_relative_error" else scores)
        ends = score_intervals(name, scores, own, class_sizes)
        if name == metric and "observed" in record:
            # The correction of the winner's curse is uncertain, so the interval spans both scores.
            both = np.hstack([ends, score_intervals(name, record["observed"], own, class_sizes)])
            ends = np.c_[both.min(axis=1), both.max(axis=1)]
        columns[f"{name}_ci"] = [None if None in each else each for each in rounded(ends)]
    if metric == "auc":
        columns["tpr"], columns["fpr"] = rounded(record["rates"].T)
        if len(class_sizes) > 2:
            columns["class_auc"] = rounded(record["class_auc"])
    else:
        levels = list(map(str, ERROR_LEVELS))
        columns["mean_relative_error"] = rounded(record["relative"][:, 0])
        quantiles = rounded(record["relative"][:, 1:])
        columns["relative_error_quantiles"] = [dict(zip(levels, q, strict=True)) for q in quantiles]
        columns["median_absolute_error"] = record["absolute"][:, 0].tolist()
        columns["mean_absolute_error"] = record["absolute"][:, 1].tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
