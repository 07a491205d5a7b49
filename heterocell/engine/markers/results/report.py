"""The result of a markers job."""

from typing import Any

import numpy as np

from heterocell.engine.markers.results import plot_data
from heterocell.engine.markers.results.predictors import Predictors
from heterocell.engine.markers.results.ranking import Ranking
from heterocell.engine.markers.scores.intervals import concordance, group_ranks
from heterocell.engine.markers.scores.metrics import FitArrays, metric_fields, rounded
from heterocell.engine.markers.selection.analysis import Analysis
from heterocell.engine.markers.selection.search import Candidates, SetSearch
from heterocell.engine.statistics import quantiles_of
from heterocell.schemas.base import Notice
from heterocell.schemas.marker_results import (
    ClassCount,
    ClassificationScore,
    GroupScores,
    MarkersResult,
    RegressionScore,
    SmallestSet,
    Spread,
    Stability,
    Validation,
)
from heterocell.schemas.problems import quoted

_GROUP_SCORES = 100
_FEW_TEST_CELLS, _FEW_GROUPS = 20, 5
_UNSTABLE = 0.5


def report(
    analysis: Analysis,
    search: SetSearch,
    scored: Candidates,
    fits: FitArrays,
    predictors: Predictors,
) -> MarkersResult:
    """Return the job's result from the fits of all sets that were scored."""
    table = analysis.table
    target = table.target
    ranking = Ranking(analysis, search, scored, fits)
    stability, spreads = _stability(analysis, ranking)
    scores = _scores(analysis, ranking, spreads)
    counts = np.bincount(table.y.astype(np.int64)).tolist() if target.classes else []
    clusters = table.clusters if any(study.clustered for study in analysis.studies) else None
    result = MarkersResult(
        task=target.task,
        target=target.variable.name,
        metric=target.metric,
        positive=target.classes[1] if len(target.classes) == 2 else None,
        classes=[ClassCount(label=k, cells=n) for k, n in zip(target.classes, counts, strict=True)],
        features=[feature.name for feature in table.features],
        logged=[each.name for each in (*table.features, target.variable) if each.logged],
        asinh={v.name: v.cofactor for v in (*table.features, target.variable) if v.cofactor},
        rows=table.counts,
        not_reached=table.not_reached,
        train_size=sum(study.train_size for study in analysis.studies),
        test_size=int(ranking.class_sizes.sum()),
        validation=Validation(
            method="holdout" if analysis.n_folds == 1 else "cross_validation",
            folds=analysis.n_folds,
            groups=table.cluster_column if clusters is not None else None,
            n_groups=None if clusters is None else int(clusters.max()) + 1,
        ),
        search=search.description(),
        scores=scores[: ranking.n_listed],
        all_features=scores[ranking.sets.index(search.all_features)]
        if search.all_features
        else None,
        smallest_set=_smallest_set(analysis, ranking, scores),
        pairs=plot_data.pair_table(analysis, ranking),
        roc=plot_data.roc_curves(analysis, ranking),
        regions=plot_data.decision_regions(analysis, ranking, predictors),
        learning_curve=plot_data.learning_curve(analysis, ranking),
        by=stability,
        seed=analysis.seed,
        warnings=list(table.warnings),
    )
    found = _warnings(analysis, ranking, result)
    if search.is_beam and (size := search.size_reached(scored)) < search.largest:
        found["search_stopped"] = (
            f"The search stopped at sets of {size}, since larger ones would be too many. "
            "Lower beam_width, or name fewer features."
        )
    result.warnings += [Notice(code=code, message=message) for code, message in found.items()]
    return result


def _scores(analysis: Analysis, ranking: Ranking, spreads: list[Spread]) -> list[Any]:
    """Return each set's `ClassificationScore` or `RegressionScore`, in the ranking's order."""
    metric = analysis.table.target.metric
    model = ClassificationScore if metric == "auc" else RegressionScore
    gaps, margins = ranking.gaps, ranking.margins
    columns = {
        "markers": [analysis.markers(members) for members in ranking.sets],
        "name": [analysis.name(members) for members in ranking.sets],
        "observed": rounded(ranking.observed),
        "gap": rounded(gaps),
        "gap_ci": rounded(np.c_[gaps - margins, gaps + margins]),
        "tied_with_best": ranking.tied.tolist(),
        "gamma": ranking.all_params[:, 0].tolist(),
        "C": ranking.all_params[:, 1].tolist(),
        **({"spread": spreads} if spreads else {}),
    }
    each_set = metric_fields(metric, ranking.record, ranking.errors, ranking.class_sizes)
    return [
        model(**own, **dict(zip(columns, row, strict=True)))
        for own, *row in zip(each_set, *columns.values(), strict=True)
    ]


def _beats_chance(score: ClassificationScore | RegressionScore | None) -> bool:
    if isinstance(score, ClassificationScore):
        return score.auc_ci[0] > 0.5
    return bool(score and score.r2_ci and score.r2_ci[0] > 0)


def _smallest_set(analysis: Analysis, ranking: Ranking, scores: list[Any]) -> SmallestSet | None:
    found = ranking.smallest(np.array([_beats_chance(score) for score in scores]))
    if found is None or analysis.table.has_leakage:
        return None
    place, gap, margin = found
    score = scores[place]
    ends = rounded(np.array([gap - margin, gap + margin]))
    return SmallestSet(markers=score.markers, name=score.name, gap=rounded(gap), gap_ci=ends)


def _stability(analysis: Analysis, ranking: Ranking) -> tuple[Stability | None, list[Spread]]:
    """Return how far the groups of `by` agree, and each set's spread over them."""
    if (by := analysis.table.by) is None:
        return None, []
    listed = ranking.group_scores[: ranking.n_listed]
    ranks = group_ranks(ranking.group_scores, listed)
    wins = (ranking.group_scores >= listed.max(axis=0)).mean(axis=1)
    values = np.round(ranking.group_scores, 6)
    spreads = [
        Spread(
            min=own.min(),
            max=own.max(),
            quantiles=quantiles_of(own),
            mean_rank=rounded(own_ranks.mean()),
            share_best=rounded(share),
        )
        for own, own_ranks, share in zip(values, ranks, wins, strict=True)
    ]
    groups = [
        GroupScores(
            label=label,
            cells=study.n_rows,
            best=analysis.name(ranking.sets[listed[:, k].argmax()]),
            scores=values[: min(_GROUP_SCORES, ranking.n_listed), k].tolist(),
        )
        for k, (label, study) in enumerate(zip(analysis.labels, analysis.studies, strict=True))
    ]
    agreement = concordance(ranks[: ranking.n_listed]) if len(groups) > 1 else None
    skipped = analysis.skipped
    return Stability(column=by, concordance=agreement, groups=groups, skipped=skipped), spreads


def _warnings(analysis: Analysis, ranking: Ranking, result: MarkersResult) -> dict[str, str]:
    """Return the messages of the warnings about the scores, by code."""
    found = {}
    if not _beats_chance(result.scores[0]):
        together = _beats_chance(result.all_features)
        more = " Raise max_size." * (len(analysis.table.features) > analysis.request.max_size)
        found["no_marker_found"] = "The best set predicts no better than chance could" + (
            f", but all features together do.{more}"
            if together
            else ". Measure more cells, or try other features."
        )
    if n_clipped := sum(study.n_clipped for study in analysis.studies):
        found["target_clipped"] = (
            f"{result.target!r} lies so far out in {n_clipped:,} of the rows that they would "
            "decide R² alone. For R², they are moved to the edge of the others. Check those values."
        )
    if (fewest := int(ranking.class_sizes.min())) < _FEW_TEST_CELLS:
        label = result.classes[ranking.class_sizes.argmin()].label if result.classes else None
        which = "" if label is None else f" of class {label!r}"
        found["few_test_cells"] = (
            f"The scores rest on only {fewest} test cells{which}, so they are uncertain. "
            "Read their intervals, and measure more cells if those are too wide."
        )
    if result.validation.groups and (n_groups := ranking.design.n_blocks) < _FEW_GROUPS:
        found["few_groups"] = (
            f"The test cells are in only {n_groups} of the groups of {result.validation.groups!r}, "
            "so the intervals are rough. Measure more groups to make them reliable."
        )
    if names := [
        analysis.name(ranking.sets[k]) for k in ranking.record["approximate"].nonzero()[0]
    ]:
        found["machine_approximate"] = (
            f"The predictors of {quoted(names, 5)} were not trained to full accuracy, and may "
            "score too low. Lower train_size, svm.gamma or svm.C."
        )
    if analysis.skipped:
        found["groups_skipped"] = (
            f"The groups {quoted(analysis.skipped)} could not be scored; by.skipped says why."
        )
    if result.by and result.by.concordance is not None and result.by.concordance < _UNSTABLE:
        found["ranking_unstable"] = (
            f"The groups of {result.by.column!r} rank the sets differently "
            f"(their agreement is {result.by.concordance:.2f}, where 1 is full). "
            "See each set's spread, or choose markers for each group from by.groups."
        )
    return found
