"""What is to be predicted: classes or a quantity."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.markers.data.variables import Variable, coded_labels
from heterocell.engine.tables.columns import lookalike_warnings, match_label, measurements
from heterocell.engine.tables.selection import SelectedRows
from heterocell.schemas.base import Label, Notice
from heterocell.schemas.marker_results import Metric, Task
from heterocell.schemas.markers import MarkersRequest
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.schemas.resources import Column

# Decision regions spell each class as one digit in base 36.
MAX_CLASSES = 36
# Two to train on and two to test.
MIN_CLASS_CELLS = 4
_MAX_CODED_CLASSES = 10


@dataclass(frozen=True)
class Target:
    """The column to predict. `classes` is empty for a quantity."""

    variable: Variable
    # Of two, the positive one is the second.
    classes: list[Label]
    # For each of the variable's levels, its index in `classes`; None for one that is left out.
    class_of_level: list[int | None]

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    @property
    def metric(self) -> Metric:
        return "auc" if self.classes else "r2"

    def from_variable(self, values: Floats) -> Floats:
        """Return the class index of each level, or NaN for none. A quantity stays as it is."""
        if not self.classes:
            return values
        table = np.array([*self.class_of_level, None], dtype=float)
        return table[np.nan_to_num(values, nan=-1).astype(np.int64)]


def holds_labels(series: pl.Series) -> bool:
    """Tell whether a column is categorical.

    A column of numbers with a stray `<5` or `n.d.` arrives as text, yet is not.
    """
    if series.dtype != pl.String:
        return series.dtype == pl.Boolean
    present = series.drop_nulls().unique()
    n_numbers = present.cast(pl.Float64, strict=False).count()
    return n_numbers <= max(_MAX_CODED_CLASSES, len(present) // 2)


def read_target(
    request: MarkersRequest, column: Column, selection: SelectedRows
) -> tuple[Variable, Floats, list[Notice]]:
    """Return the target's variable, its values (rows,) and any warnings.

    The variable has levels if the task is classification. A censored quantity is infinite.
    """
    series = selection.frame[column.name]
    notices: list[Notice] = []
    if column.censored and (request.task == "classification" or request.positive is not None):
        raise InvalidInputError(
            f"target: {column.name!r} is a time, and has no classes. "
            f"Use '{column.name}_reached' for whether it was reached."
        )
    if request.task:
        classified = request.task == "classification"
    elif column.censored:
        classified = False
    else:
        classified = holds_labels(series) or _are_codes(request, series, selection.rows, notices)
    if not classified:
        variable = Variable(column.name, censored=column.censored)
        y = variable.read(series, column, "target", selection.rows)
        return variable, np.where(_saturated(column, y), np.inf, y), notices
    if series.n_unique() > 10 * MAX_CLASSES:
        raise _too_many_classes(column.name, series.n_unique())
    variable, y = coded_labels(series)
    return variable, y, notices + lookalike_warnings(column.name, variable.levels or [])


def _saturated(column: Column, values: Floats) -> Bools:
    """Return a mask of the values at or beyond a limit of the column's detector."""
    limits = (column.detector.lower, column.detector.upper) if column.detector else (None, None)
    # An absent limit becomes NaN, which no value reaches.
    low, high = np.array(limits, dtype=float)
    return np.asarray((values <= low) | (values >= high))


def _are_codes(
    request: MarkersRequest, series: pl.Series, rows: pl.Series, notices: list[Notice]
) -> bool:
    """Tell whether a column of numbers holds the codes of classes."""
    values = measurements(series, "target", rows, squared=False)
    present = np.unique(values[np.isfinite(values)])
    if len(present) <= 2 or request.positive is not None:
        return True
    few = len(present) <= min(_MAX_CODED_CLASSES, len(values) / (2 * MIN_CLASS_CELLS))
    if not few or (present != present.round()).any() or np.ptp(present) > _MAX_CODED_CLASSES:
        return False
    message = (
        f"The target holds {len(present)} small whole numbers, which are taken as classes. "
        "If they measure something, set task to 'regression'."
    )
    notices.append(Notice(code="numbers_taken_as_classes", message=message))
    return True


def _too_many_classes(name: str, count: int) -> InvalidInputError:
    return InvalidInputError(
        f"target: column {name!r} has {count:,} different values, and a job takes up to "
        f"{MAX_CLASSES} classes. Keep fewer with where, or choose another target."
    )


def define_classes(
    variable: Variable, column: Column, values: Floats, positive: Label | None
) -> tuple[Target, list[Notice]]:
    """Return the target with its classes, and any warnings.

    `values` (rows,) holds the levels of the rows that the job can use.
    """
    levels = variable.levels or []
    sizes = np.bincount(values.astype(np.int64), minlength=len(levels)).tolist()
    counts = {level: size for level, size in zip(levels, sizes, strict=True) if size}
    present = list(counts)
    kept = [level for level in present if counts[level] >= MIN_CLASS_CELLS]
    notices = []
    if positive is not None:
        chosen = match_label(positive, present)
        if chosen is None:
            hint = suggestion(str(positive), present)
            raise InvalidInputError(f"positive: no row has {positive!r} as its target. {hint}")
        members = [[level for level in present if level != chosen], [chosen]]
    elif len(kept) < 2:
        members = [[level] for level in present]
    else:
        if len(kept) == 2:
            is_binary = match_label(False, kept) is not None
            rarer = min(reversed(kept), key=counts.__getitem__)
            kept.sort(key=((is_binary and match_label(True, kept)) or rarer).__eq__)
        members = [[level] for level in kept]
        if rare := [level for level in present if level not in kept]:
            message = (
                f"The classes {quoted(rare)} have under {MIN_CLASS_CELLS} cells each. Their "
                f"{sum(counts[level] for level in rare)} rows are left out, and counted as "
                "missing. To keep them, merge rare classes into one."
            )
            notices.append(Notice(code="classes_left_out", message=message))
    _check_classes(column.name, members, counts)
    classes = [_typed(m[0], column) if len(m) == 1 else f"not {members[1][0]}" for m in members]
    place_of = {level: place for place, each in enumerate(members) for level in each}
    return Target(variable, classes, [place_of.get(level) for level in levels]), notices


def _check_classes(name: str, members: list[list[str]], counts: dict[str, int]) -> None:
    if len(members) > MAX_CLASSES:
        raise _too_many_classes(name, len(members))
    if len(counts) == 1:
        raise InvalidInputError(
            f"target: column {name!r} is {quoted(counts)} in every row that is used, so there is "
            "nothing to predict. Choose another target, or keep more rows."
        )
    for levels in members:
        if (count := sum(counts[level] for level in levels)) < MIN_CLASS_CELLS:
            raise InvalidInputError(
                f"target: column {name!r} has {quoted(levels)} in only {count} of the rows that "
                f"are used. A class needs at least {MIN_CLASS_CELLS} cells. Measure more, or "
                "leave that class out with where."
            )


def _typed(level: str, column: Column) -> Label:
    """Return a label in the type of its column."""
    if column.type in ("text", "boolean"):
        return level if column.type == "text" else level == "true"
    return int(level) if level.lstrip("-").isdigit() else float(level)
