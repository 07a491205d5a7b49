"""What plots are drawn from: ROC curves, the table of pairs, regions and the learning curve."""

import string

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.results.predictors import Predictors
from heterocell.engine.markers.results.ranking import Ranking, averaged
from heterocell.engine.markers.scores.metrics import rounded, score_intervals
from heterocell.engine.markers.scores.outcomes import FALSE_POSITIVE_RATES, predicted_classes
from heterocell.engine.markers.selection.analysis import Analysis, concatenated
from heterocell.engine.markers.svm.trainer import Hyperparameters
from heterocell.engine.statistics import Z_95
from heterocell.schemas.marker_results import (
    Axis,
    DecisionRegions,
    LearningCurve,
    LearningPoint,
    PairTable,
    RocCurves,
)

_CURVES = 100
_TABLE_FEATURES = 100
_REGIONS = 10
_GRID = 64
_DIGITS = np.array(list(string.digits + string.ascii_lowercase))
_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
_FEWEST_PER_CLASS = 4


def roc_curves(analysis: Analysis, ranking: Ranking) -> RocCurves | None:
    """Return the ROC curves of the best sets, and of the best single markers and pairs."""
    if "roc" not in ranking.record:
        return None
    sets = ranking.sets[: ranking.n_listed]
    curves = ranking.record["roc"]
    most = max(_CURVES // curves.shape[1], _REGIONS)
    places = set(range(min(most, len(sets))))
    for size in (1, 2):
        places.update([k for k, members in enumerate(sets) if len(members) == size][:_REGIONS])
    tpr = {analysis.name(sets[k]): rounded(curves[k], 4) for k in sorted(places)}
    return RocCurves(fpr=rounded(FALSE_POSITIVE_RATES), tpr=tpr)


def pair_table(analysis: Analysis, ranking: Ranking) -> PairTable | None:
    """Return the pairwise scores of the features in the best single markers and pairs."""
    scores = ranking.observed
    small = {s: x for s, x in zip(ranking.sets, scores, strict=True) if len(s) <= 2}
    if all(len(members) == 1 for members in small):
        return None
    features = sorted(list(dict.fromkeys(k for each in small for k in each))[:_TABLE_FEATURES])
    table = [[small.get(tuple(sorted({i, j})), np.nan) for j in features] for i in features]
    return PairTable(features=analysis.markers(features), scores=rounded(np.array(table)))


def decision_regions(
    analysis: Analysis, ranking: Ranking, predictors: Predictors
) -> list[DecisionRegions]:
    """Return the best pairs' predicted classes on a grid; none with `by`, which has many models."""
    if analysis.request.by or not analysis.table.target.classes:
        return []
    pairs = [members for members in ranking.sets if len(members) == 2][:_REGIONS]
    axes = {place: _axis(analysis, place) for place in {k for pair in pairs for k in pair}}
    regions = []
    for first, second in pairs:
        (x, across), (y, up) = axes[first], axes[second]
        values = predictors.of((first, second))([each.ravel() for each in np.meshgrid(across, up)])
        rows = _DIGITS[predicted_classes(values)].view(f"U{len(across)}").tolist()
        regions.append(DecisionRegions(name=analysis.name((first, second)), x=x, y=y, rows=rows))
    return regions


def _axis(analysis: Analysis, place: int) -> tuple[Axis, Floats]:
    """Return a feature's axis of the grid, and its points as the feature's values."""
    feature = analysis.table.features[place]
    if feature.levels is not None:
        axis = Axis(marker=feature.name, values=feature.levels, logged=False)
        return axis, np.arange(len(feature.levels), dtype=float)
    values = analysis.studies[0].values(place)
    ordered = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.ones(1)
    tail = len(ordered) // 1000
    spaced = np.geomspace if feature.logged else np.linspace
    steps = spaced(ordered[tail], ordered[-1 - tail], _GRID)
    return Axis(marker=feature.name, values=steps.tolist(), logged=feature.logged), steps


def learning_curve(analysis: Analysis, ranking: Ranking) -> LearningCurve | None:
    """Return the best set's scores when it is trained on fewer cells and tested on the same."""
    members = ranking.sets[0]
    metric = analysis.table.target.metric
    sizes = np.array([study.train_size for study in analysis.studies])
    fewest = _FEWEST_PER_CLASS * max(len(analysis.table.target.classes), 2)
    shares = [share for share in _SHARES if share * sizes.min() >= fewest]
    if not analysis.request.learning_curve or not shares:
        return None
    all_params = [Hyperparameters(*each) for each in ranking.best_params.tolist()]
    fits = [
        analysis.score_on_fewer_cells(members, group, params, share)
        for share in shares
        for group, params in enumerate(all_params)
    ]
    record = averaged(analysis, concatenated(fits))
    scores = np.r_[record["score"][:, 0], ranking.observed[0]]
    errors = ranking.design.errors(record["variance"], record["blocks"])[:, 0]
    ends = score_intervals(metric, scores, np.r_[errors, ranking.errors[0, 0]], ranking.class_sizes)
    columns = ((*shares, 1), rounded(scores), rounded(ends))
    points = [
        LearningPoint(train_size=round(share * sizes.mean()), score=score, score_ci=interval)
        for share, score, interval in zip(*columns, strict=True)
    ]
    last_doubling = record["blocks"][-1, 0], ranking.record["blocks"][0, 0]
    margin = Z_95 * ranking.design.paired_errors(*last_doubling)
    # The winner's luck on the test cells is no gain from training.
    selection_bias = ranking.observed[0] - ranking.record["score"][0, 0]
    gain = scores[-1] - selection_bias - scores[-2]
    helps = bool(gain > max(margin, analysis.request.tolerance / 2))
    return LearningCurve(name=analysis.name(members), points=points, more_cells_would_help=helps)
