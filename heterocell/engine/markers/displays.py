"""What plots are drawn from: ROC curves, the table of pairs, regions and the learning curve."""

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.analysis import Analysis, Record, held_out, joined, summed
from heterocell.engine.markers.figures import intervals, rounded
from heterocell.engine.markers.kernel import columns_at
from heterocell.engine.markers.machines import Hyperparameters
from heterocell.engine.markers.outcomes import FALSE_POSITIVE_RATES, predicted_classes
from heterocell.engine.markers.predictors import Predictors
from heterocell.engine.markers.search import Members
from heterocell.engine.markers.standings import Standings, averaged
from heterocell.engine.markers.study import MarkerStudy
from heterocell.engine.statistics import Z_95
from heterocell.schemas.marker_results import (
    Axis,
    DecisionRegions,
    LearningCurve,
    LearningPoint,
    PairTable,
    RocCurves,
)

_CURVES, _TABLE_FEATURES, _REGIONS, _GRID = 100, 100, 10, 64
_DIGITS = np.array(list("0123456789abcdefghijklmnopqrstuvwxyz"))
_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
_FEWEST_PER_CLASS = 4


def roc_curves(analysis: Analysis, standings: Standings) -> RocCurves | None:
    """Of the best sets, and of the best single markers and pairs."""
    if "roc" not in standings.record:
        return None
    sets, curves = standings.sets[: standings.n_listed], standings.record["roc"]
    most = max(_CURVES // curves.shape[1], _REGIONS)
    places = set(range(min(most, len(sets))))
    for size in (1, 2):
        places.update([k for k, members in enumerate(sets) if len(members) == size][:_REGIONS])
    tpr = {analysis.name(sets[k]): rounded(curves[k], 4) for k in sorted(places)}
    return RocCurves(fpr=rounded(FALSE_POSITIVE_RATES), tpr=tpr)


def pair_table(analysis: Analysis, standings: Standings) -> PairTable | None:
    """Of the features that are in the best single markers and pairs."""
    scores = standings.observed
    small = {s: x for s, x in zip(standings.sets, scores, strict=True) if len(s) <= 2}
    if all(len(members) == 1 for members in small):
        return None
    features = sorted(list(dict.fromkeys(k for each in small for k in each))[:_TABLE_FEATURES])
    table = [[small.get(tuple(sorted({i, j})), np.nan) for j in features] for i in features]
    return PairTable(features=analysis.markers(features), scores=rounded(np.array(table)))


def decision_regions(
    analysis: Analysis, standings: Standings, predictors: Predictors
) -> list[DecisionRegions]:
    """Of the best pairs. The groups of `by` have no machine in common."""
    if analysis.request.by or not analysis.table.target.classes:
        return []
    pairs = [members for members in standings.sets if len(members) == 2][:_REGIONS]
    axes = {place: _axis(analysis, place) for place in {k for pair in pairs for k in pair}}
    regions = []
    for first, second in pairs:
        (x, across), (y, up) = axes[first], axes[second]
        values = predictors.of((first, second))([each.ravel() for each in np.meshgrid(across, up)])
        rows = _DIGITS[predicted_classes(values)].view(f"U{len(across)}").tolist()
        regions.append(DecisionRegions(name=analysis.name((first, second)), x=x, y=y, rows=rows))
    return regions


def _axis(analysis: Analysis, place: int) -> tuple[Axis, Floats]:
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


def learning_curve(analysis: Analysis, standings: Standings) -> LearningCurve | None:
    """Of the best set, trained on fewer cells and tested on the same ones."""
    members, metric = standings.sets[0], analysis.table.target.metric
    sizes = np.array([study.train_size for study in analysis.studies])
    fewest = _FEWEST_PER_CLASS * max(len(analysis.table.target.classes), 2)
    shares = [share for share in _SHARES if share * sizes.min() >= fewest]
    if not analysis.request.learning_curve or not shares:
        return None
    settings = [Hyperparameters(*each) for each in standings.best_settings.tolist()]
    fits = [
        _with_fewer_cells(analysis, study, members, setting, share)
        for share in shares
        for study, setting in zip(analysis.studies, settings, strict=True)
    ]
    record = averaged(analysis, joined(fits))
    scores = np.r_[record["score"][:, 0], standings.observed[0]]
    errors = standings.sampling.errors(record["variance"], record["blocks"])[:, 0]
    ends = intervals(metric, scores, np.r_[errors, standings.errors[0, 0]], standings.class_sizes)
    columns = ((*shares, 1), rounded(scores), rounded(ends))
    points = [
        LearningPoint(train_size=round(share * sizes.mean()), score=score, score_ci=interval)
        for share, score, interval in zip(*columns, strict=True)
    ]
    last_doubling = record["blocks"][-1, 0], standings.record["blocks"][0, 0]
    margin = Z_95 * standings.sampling.paired_errors(*last_doubling)
    # The winner's luck on the test cells is no gain from training.
    luck = standings.observed[0] - standings.record["score"][0, 0]
    helps = scores[-1] - luck - scores[-2] > max(margin, analysis.request.tolerance / 2)
    return LearningCurve(
        name=analysis.name(members), points=points, more_cells_would_help=bool(helps)
    )


def _with_fewer_cells(
    analysis: Analysis, study: MarkerStudy, members: Members, setting: Hyperparameters, share: float
) -> Record:
    x, machines = study.coordinates(members), []
    for lesson in study.lessons:
        cells = lesson.sample(round(share * lesson.size))
        learner = analysis.learner(study, columns_at(x, cells), len(members))
        machines.append(learner.train_with(lesson.restricted(cells), setting).machine)
    record = summed(held_out(study, x, machines)[0].estimates, study)
    return {name: array[None] for name, array in record.items()}
