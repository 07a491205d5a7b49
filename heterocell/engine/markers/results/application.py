"""Predictions for the rows of a dataset, by a stored predictor."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.data.variables import Standardisation
from heterocell.engine.markers.results.predictors import Predictor, Predictors
from heterocell.engine.markers.scores import outcomes
from heterocell.engine.markers.scores.metrics import metric_fields
from heterocell.engine.markers.svm.kernel import Singles
from heterocell.engine.tables.censored_times import frame_columns, lost_early
from heterocell.engine.tables.columns import find_column, match_column, match_label, match_name
from heterocell.engine.tables.groups import is_empty
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Notice
from heterocell.schemas.marker_results import ClassCount, ClassificationFigures, RegressionFigures
from heterocell.schemas.markers import ApplyRequest, MarkersRequest
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.schemas.resources import Column, ColumnType

_MANY_OUTSIDE = 0.05


def choose(
    request: ApplyRequest, predictors: Predictors, best: Sequence[str], columns: Sequence[Column]
) -> Predictor:
    """Return the predictor that a request names; by default that of the `best` set.

    `columns` are those that it learned from, whose stains name them too.
    """
    names = [feature.name for feature in predictors.features]
    members = set()
    for marker in request.markers or best:
        column = match_column(marker, columns, "markers")
        found = match_name(column.name if column else marker, names)
        if found is None:
            hint = suggestion(marker, names)
            raise InvalidInputError(f"markers: that job has no feature {marker!r}. {hint}")
        members.add(names.index(found))
    if tuple(sorted(members)) not in predictors.sets:
        raise InvalidInputError(
            f"markers: that job did not score the set {quoted(request.markers or best)}. "
            "Give one of its scores, or score this set first."
        )
    label = "" if request.group is None else match_label(request.group, predictors.groups)
    if label not in predictors.groups:
        hint = suggestion(str(request.group), predictors.groups)
        raise InvalidInputError(f"group: that job scored no group {request.group!r}. {hint}")
    return predictors.of(tuple(sorted(members)), predictors.groups.index(label))


def new_columns(scoring: MarkersRequest, target: Column, columns: Sequence[Column]) -> list[Column]:
    """Return the columns for the prediction, the decision value and a quantity's predicted mean.

    Their names are ones that the dataset does not have.
    """
    # Known before the markers job has ended: whole numbers may turn out to be a quantity.
    kind = "number" if target.type == "integer" or scoring.task == "regression" else target.type
    stems: list[tuple[str, ColumnType]] = [
        (f"predicted_{target.name}"[:190], kind),
        ("decision_value", "number"),
    ]
    if kind == "number":
        stems.append((f"expected_{target.name}"[:190], "number"))
    taken = {column.name for column in columns}
    added = []
    for stem, own_type in stems:
        choices = (stem, *(f"{stem}_{k}" for k in range(2, len(taken) + 3)))
        name = next(name for name in choices if name not in taken)
        added.append(Column(name=name, type=own_type, role="readout"))
    return added


class Application:
    """A predictor and the rows to predict. Rows that lack a usable marker count as missing."""

    def __init__(
        self, predictor: Predictor, columns: Sequence[Column], selection: SelectedRows
    ) -> None:
        self._predictor = predictor
        self._columns = columns
        self.warnings = list(selection.warnings)
        values = []
        unusable = []
        for feature in predictor.features:
            column = find_column(feature.name, columns, "dataset")
            series = selection.frame[column.name]
            values.append(feature.read(series, column, "dataset", selection.rows))
            if np.isnan(values[-1]).sum() > series.null_count():
                unusable.append(column.name)
            if frame_columns(column, columns):
                values[-1] = np.where(lost_early(selection.frame, column.name), np.nan, values[-1])
        message = (
            f"The markers {quoted(unusable)} have labels that the predictor has not seen, "
            "or numbers that do not fit its scale, such as 0 where it takes logarithms."
        )
        missing = np.logical_or.reduce(np.isnan(values))
        if unusable and missing.all():
            raise InvalidInputError(f"dataset: no row can be predicted. {message}")
        if unusable:
            message += " Those rows are left out. Check their spelling and their units."
            self.warnings.append(Notice(code="values_unusable", message=message))
        self.selection = selection.without_missing(missing)
        self._values = [own[~missing] for own in values]
        self._warn_of_extrapolation()
        self._warn_of_unseen_classes()

    def _warn_of_unseen_classes(self) -> None:
        target, frame = self._predictor.target, self.selection.frame
        if not target.classes or not (name := match_name(target.variable.name, frame.columns)):
            return
        if len(unseen := frame[name].filter(np.isnan(self._y_true) & ~is_empty(frame[name]))):
            message = (
                f"{len(unseen):,} of {len(frame):,} cells are of classes that the predictor has "
                f"not learned: {quoted(unseen.unique(maintain_order=True))}. It puts them into "
                "other classes, and the score leaves them out. Score markers on cells that "
                "include these classes."
            )
            self.warnings.append(Notice(code="classes_unseen", message=message))

    def _warn_of_extrapolation(self) -> None:
        parts = zip(self._predictor.features, self._values, self._predictor.scales, strict=True)
        far = [
            feature.name
            for feature, own, scale in parts
            if feature.levels is None
            and _share_outside(feature.transformed(own), scale) > _MANY_OUTSIDE
        ]
        if far:
            message = (
                f"Many cells lie far outside the training cells in {quoted(far)}, so their "
                "predictions are guesses. Check that the units are the same."
            )
            self.warnings.append(Notice(code="outside_training_range", message=message))

    def values(self, rows: slice) -> Singles:
        """Return the decision values (functions, cells) of a range of rows."""
        return self._predictor([own[rows] for own in self._values])

    def table(self, rows: slice, values: Singles, added: Sequence[Column]) -> pl.DataFrame:
        """Return the rows with their predictions and decision values as the `added` columns."""
        target = self._predictor.target
        if not target.classes:
            scale = self._predictor.target_scale
            predicted = pl.Series(target.variable.inverse_transform(values[0], scale))
            decision = values[0]
            means = pl.Series(outcomes.expected_values(values, target.variable, scale))
        else:
            decision = values.max(axis=0)
            means = pl.repeat(None, len(decision), dtype=pl.Float64, eager=True)
            # A column of numbers has no value for "any other class".
            numeric = added[0].type == "number"
            labels = [None if numeric and isinstance(k, str) else k for k in target.classes]
            predicted = pl.Series(labels, strict=False).gather(outcomes.predicted_classes(values))
        parts = zip((predicted, pl.Series(decision, dtype=pl.Float64), means), added, strict=False)
        return self.selection.frame[rows].hstack([x.alias(column.name) for x, column in parts])

    def class_counts(self, values: Singles) -> list[ClassCount]:
        """Count the cells that are predicted to be in each class. A quantity has no classes."""
        classes = self._predictor.target.classes
        counts = np.bincount(outcomes.predicted_classes(values), minlength=len(classes)).tolist()
        return [ClassCount(label=label, cells=counts[k]) for k, label in enumerate(classes)]

    def score(self, values: Singles) -> ClassificationFigures | RegressionFigures | None:
        """Return the scores on the rows whose target is known; None if those lack a class."""
        target = self._predictor.target
        y = self._y_true
        known = np.isfinite(y)
        outcome: outcomes.Outcome = (
            outcomes.Classes(y[known].astype(np.int64), len(target.classes))
            if target.classes
            else outcomes.Quantity(y[known], target.variable, self._predictor.target_scale)
        )
        if not outcome.can_score(slice(None)):
            return None
        estimates, others = outcome.evaluate(values.compress(known, axis=1))
        record = {"score": np.array([each.score for each in estimates]), **others}
        errors = np.array([[np.linalg.norm(each.influence) for each in estimates]])
        sizes = np.bincount(outcome.strata).astype(float)
        [own] = metric_fields(target.metric, {k: v[None] for k, v in record.items()}, errors, sizes)
        return ClassificationFigures(**own) if target.classes else RegressionFigures(**own)

    @cached_property
    def _y_true(self) -> Floats:
        """Return the dataset's own target (rows,), with NaN where it is unknown."""
        target = self._predictor.target
        selection = self.selection
        name = match_name(target.variable.name, selection.frame.columns)
        if name is None or (not target.classes and selection.frame[name].dtype == pl.String):
            return np.full(len(selection.frame), np.nan)
        column = find_column(name, self._columns, "dataset")
        read = target.variable.read(selection.frame[name], column, "dataset", selection.rows)
        return target.from_variable(read)


def _share_outside(values: Floats, scale: Standardisation) -> float:
    """Return the share of the values that lie beyond the clipping limits of the training cells."""
    return float((np.isfinite(values) & ((values < scale.low) | (values > scale.high))).mean())
