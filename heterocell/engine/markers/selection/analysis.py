"""One markers job: its studies, and the scoring of a set in one of them."""

from collections.abc import Callable, Sequence

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.data.table import FeatureTable
from heterocell.engine.markers.scores.metrics import FitArrays
from heterocell.engine.markers.scores.outcomes import Evaluation, ScoreEstimate
from heterocell.engine.markers.selection.study import N_BLOCKS, MarkerStudy
from heterocell.engine.markers.selection.tuning import Tuner, default_hyperparameters
from heterocell.engine.markers.svm.kernel import KernelModel, Singles, columns_at
from heterocell.engine.markers.svm.trainer import Hyperparameters
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.problems import InvalidInputError


def concatenated(records: Sequence[FitArrays]) -> FitArrays:
    """Return the arrays of several fits, joined along their first axis."""
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


class Analysis:
    """A study for each group of `by` that can be split, or one of all rows.

    `check` is called between fits, and may raise to cancel.
    """

    def __init__(
        self, request: MarkersRequest, table: FeatureTable, seed: int, check: Callable[[], None]
    ) -> None:
        self.request = request
        self.table = table
        self.seed = seed
        self._check = check
        self.labels: list[str] = []
        self.studies: list[MarkerStudy] = []
        self.skipped: dict[str, str] = {}
        for label, rows in table.parts.items():
            try:
                self.studies.append(MarkerStudy(request, table, rows, seed))
                self.labels.append(label)
            except InvalidInputError as error:
                if not request.by:
                    raise
                self.skipped[label] = str(error)
        if not self.studies:
            label, reason = next(iter(self.skipped.items()))
            raise InvalidInputError(f"by: no group can be scored. In {label!r}, {reason}")
        self.n_folds = max(len(study.test_folds) for study in self.studies)

    def markers(self, members: Sequence[int]) -> list[str]:
        """Return the names of the features in a set."""
        return [self.table.features[place].name for place in members]

    def name(self, members: Sequence[int]) -> str:
        return "+".join(self.markers(members))

    def by_group(self, array: np.ndarray) -> np.ndarray:
        """Reshape an array from (fits, ...) to (sets, groups, ...)."""
        return array.reshape(-1, len(self.studies), *array.shape[1:])

    def _tuner(self, study: MarkerStudy, x: Floats, n_markers: int) -> Tuner:
        classes = bool(self.table.target.classes)
        default = default_hyperparameters(study.train_size, n_markers, classes)
        return Tuner(self.request, np.ascontiguousarray(x), default, self._check)

    def score(self, members: Sequence[int], group: int, for_beam: bool) -> FitArrays:
        """Fit a set in one group, and return its held-out scores and its model.

        `for_beam` adds each fold's score on its training cells and on its test cells.
        """
        study = self.studies[group]
        x = study.coordinates(members)
        tuner = self._tuner(study, x[:, study.pool], len(members))
        final, *others = tuner.fit_all(study.fitted_sets)
        models = [each.model for each in others or [final]]
        evaluation, values = _evaluate_held_out(study, x, models)
        record = {
            **_block_sums(evaluation.estimates, study),
            **evaluation.metrics,
            "setting": np.array(final.params),
            "approximate": np.array(tuner.approximate),
            "bias": final.model.bias,
            "shape": np.array(final.model.centres.shape),
        }
        if for_beam:
            by_fold = _fold_scores(study, x, models, values, evaluation.estimates[0].score)
            record["folds"] = np.resize(by_fold, (self.n_folds, 2))
        flat = {"centres": final.model.centres.ravel(), "weights": final.model.weights.ravel()}
        return {name: array[None] for name, array in record.items()} | flat

    def score_on_fewer_cells(
        self, members: Sequence[int], group: int, params: Hyperparameters, share: float
    ) -> FitArrays:
        """Return a set's held-out scores when each fold trains on a share of its cells."""
        study = self.studies[group]
        x = study.coordinates(members)
        models = []
        for train in study.training_sets:
            cells = train.sample(round(share * train.size))
            tuner = self._tuner(study, columns_at(x, cells), len(members))
            models.append(tuner.fit(train.restricted(cells), params).model)
        record = _block_sums(_evaluate_held_out(study, x, models)[0].estimates, study)
        return {name: array[None] for name, array in record.items()}


def _evaluate_held_out(
    study: MarkerStudy, x: Floats, models: Sequence[KernelModel]
) -> tuple[Evaluation, Singles]:
    """Return the scores and the values (functions, test cells) of out-of-fold predictions."""
    outputs = [model(x, slice(study.first_tested, None)) for model in models]
    values = np.hstack([outputs[k][:, fold] for k, fold in enumerate(study.test_folds)])
    estimates, metrics = study.tested.evaluate(values, study.test_folds)
    if len(models) > 1:
        inflation = (1 + _noise_share(outputs)) ** 0.5
        estimates = [ScoreEstimate(score, influence * inflation) for score, influence in estimates]
    return Evaluation(estimates, metrics), values


def _noise_share(outputs: Sequence[Singles]) -> float:
    """Return the share of the folds' models that is fitted noise, from how far they disagree.

    In cross-validation a chance likeness of two cells counts twice, once with each as the test
    cell. So the variance of a score is up to twice that of independent test cells. On the
    correlation between folds, see Bengio and Grandvalet (2004, JMLR 5:1089).
    """
    centred = np.array(outputs, dtype=float)
    centred -= centred.mean(axis=2, keepdims=True)
    centred /= np.sqrt((centred**2).sum(axis=(1, 2), keepdims=True)) + 1e-300
    n_folds = len(outputs)
    correlation = ((centred.sum(axis=0) ** 2).sum() - n_folds) / (n_folds * (n_folds - 1))
    # Two folds differ in 1/(n_folds − 1) of their training cells. The factor 2.5 has no published
    # source; the tests check the coverage that it gives.
    return float(np.clip(2.5 * (n_folds - 1) * (1 - correlation), 0, 1))


def _block_sums(estimates: Sequence[ScoreEstimate], study: MarkerStudy) -> FitArrays:
    """Return the scores, their variances, and their influence values summed in blocks."""
    blocks = [np.bincount(study.blocks, each.influence, N_BLOCKS) for each in estimates]
    return {
        "score": np.array([each.score for each in estimates]),
        "variance": np.array([each.influence @ each.influence for each in estimates]),
        "blocks": np.array(blocks, dtype=np.float32),
    }


def _fold_scores(
    study: MarkerStudy, x: Floats, models: list[KernelModel], values: Singles, overall: float
) -> Floats:
    """Return each fold's training and test score (folds, 2).

    A test fold that lacks a class gets the `overall` score.
    """
    scores = np.full((len(models), 2), overall)
    for k, (model, fold) in enumerate(zip(models, study.test_folds, strict=True)):
        cells, outcome = study.training_sets[k].beam_sample
        scores[k, 0] = outcome.ranking_score(model(columns_at(x, cells))).score
        if len(models) > 1 and study.tested.can_score(fold):
            scores[k, 1] = study.tested.at(fold).ranking_score(values[:, fold]).score
    return scores
