"""One markers job: its studies, and the scoring of a set in one of them."""

from collections.abc import Callable, Sequence

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.kernel import Machine, Singles, columns_at
from heterocell.engine.markers.learner import Learner, default_setting
from heterocell.engine.markers.outcomes import Assessment, ScoreEstimate
from heterocell.engine.markers.study import N_BLOCKS, MarkerStudy
from heterocell.engine.markers.table import FeatureTable
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.problems import InvalidInputError

Record = dict[str, np.ndarray]
"""Arrays that join those of other fits along their first axis."""


def joined(records: Sequence[Record]) -> Record:
    return {name: np.concatenate([record[name] for record in records]) for name in records[0]}


class Analysis:
    """Building it checks that the cells can be split. `check` may raise to give up."""

    def __init__(
        self, request: MarkersRequest, table: FeatureTable, seed: int, check: Callable[[], None]
    ) -> None:
        self.request, self.table, self.seed, self._check = request, table, seed, check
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
        self.n_folds = max(len(study.runs) for study in self.studies)

    def markers(self, members: Sequence[int]) -> list[str]:
        return [self.table.features[place].name for place in members]

    def name(self, members: Sequence[int]) -> str:
        return "+".join(self.markers(members))

    def learner(self, study: MarkerStudy, x: Floats, n_markers: int) -> Learner:
        default = default_setting(study.train_size, n_markers, bool(self.table.target.classes))
        return Learner(self.request, np.ascontiguousarray(x), default, self._check)

    def score(self, members: Sequence[int], study: MarkerStudy, guiding: bool) -> Record:
        """`guiding` adds each fold's score on its training cells and on its test cells."""
        x = study.coordinates(members)
        learner = self.learner(study, x[:, study.pool], len(members))
        final, *others = learner.train(study.curriculum)
        machines = [each.machine for each in others or [final]]
        assessment, values = held_out(study, x, machines)
        record = {
            **summed(assessment.estimates, study),
            **assessment.figures,
            "setting": np.array(final.setting),
            "approximate": np.array(learner.approximate),
            "bias": final.machine.bias,
            "shape": np.array(final.machine.centres.shape),
        }
        if guiding:
            by_fold = _fold_scores(study, x, machines, values, assessment.estimates[0])
            record["folds"] = np.resize(by_fold, (self.n_folds, 2))
        flat = {"centres": final.machine.centres.ravel(), "weights": final.machine.weights.ravel()}
        return {name: array[None] for name, array in record.items()} | flat


def held_out(
    study: MarkerStudy, x: Floats, machines: Sequence[Machine]
) -> tuple[Assessment, Singles]:
    """Of each test cell's value under the machine that has not seen it."""
    outputs = [machine(x, slice(study.first_tested, None)) for machine in machines]
    values = np.hstack([output[:, run] for output, run in zip(outputs, study.runs, strict=True)])
    estimates, figures = study.tested.assess(values, study.runs)
    if len(machines) > 1:
        widening = (1 + _share_of_chance(outputs)) ** 0.5
        estimates = [ScoreEstimate(score, influence * widening) for score, influence in estimates]
    return Assessment(estimates, figures), values


def _share_of_chance(outputs: Sequence[Singles]) -> float:
    """How much of the folds' machines is fitted noise, from how far they disagree.

    In cross-validation a chance likeness of two cells counts twice, once with each as the test
    cell. So the variance of a score is up to twice that of independent test cells.
    """
    centred = np.array(outputs, dtype=float)
    centred -= centred.mean(axis=2, keepdims=True)
    centred /= np.sqrt((centred**2).sum(axis=(1, 2), keepdims=True)) + 1e-300
    n_folds = len(outputs)
    correlation = ((centred.sum(axis=0) ** 2).sum() - n_folds) / (n_folds * (n_folds - 1))
    return float(np.clip(2.5 * (n_folds - 1) * (1 - correlation), 0, 1))


def summed(estimates: Sequence[ScoreEstimate], study: MarkerStudy) -> Record:
    blocks = [np.bincount(study.blocks, each.influence, N_BLOCKS) for each in estimates]
    return {
        "score": np.array([each.score for each in estimates]),
        "variance": np.array([each.influence @ each.influence for each in estimates]),
        "blocks": np.array(blocks, dtype=np.float32),
    }


def _fold_scores(
    study: MarkerStudy,
    x: Floats,
    machines: Sequence[Machine],
    values: Singles,
    whole: ScoreEstimate,
) -> Floats:
    """On a fold's training cells, and on its test cells. A fold that lacks a class has `whole`."""
    scores = np.full((len(machines), 2), whole.score)
    for k, (machine, lesson, run) in enumerate(
        zip(machines, study.lessons, study.runs, strict=True)
    ):
        cells, outcome = lesson.review
        scores[k, 0] = outcome.ranking_score(machine(columns_at(x, cells))).score
        if len(machines) > 1 and study.tested.has_all(run):
            scores[k, 1] = study.tested.at(run).ranking_score(values[:, run]).score
    return scores
