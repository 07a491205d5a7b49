"""The rows of a dataset that a job works on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools
from heterocell.engine.tables.ranges import definite_values
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.engine.tables.saturation import SaturationCut
from heterocell.engine.tables.truncation import Cuts
from heterocell.schemas.base import Notice, RowCounts, Where
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column, Gate


class NoRowsError(InvalidInputError):
    """`where` and the failed cells leave no row."""


@dataclass
class SelectedRows:
    """The rows that passed a `RowFilter`, and what became of the others."""

    frame: pl.DataFrame
    # Each row's place in the dataset, from 0.
    rows: pl.Series
    counts: RowCounts
    warnings: list[Notice]
    # By column: the range that `where`, or an earlier transform, has cut its values to.
    gates: dict[str, Gate] = field(default_factory=dict)
    # By column: the labels that come first, where the user gave an order.
    orders: dict[str, list[str]] = field(default_factory=dict)

    def without_missing(self, missing: Bools) -> "SelectedRows":
        """Return the selection without the rows marked `missing`, which are counted as such."""
        dropped = int(missing.sum())
        if not dropped:
            return self
        if dropped == len(missing):
            raise InvalidInputError("Every row lacks a value that the job needs.")
        change = {"used": len(missing) - dropped, "missing": self.counts.missing + dropped}
        kept = pl.Series(~missing)
        counts = self.counts.model_copy(update=change)
        return replace(
            self, frame=self.frame.filter(kept), rows=self.rows.filter(kept), counts=counts
        )


class RowFilter:
    """Applies `where` and leaves out failed cells. Building it checks the names."""

    def __init__(self, where: Where | None, columns: Sequence[Column]) -> None:
        self._formula = RowFormula(where, columns, "where")
        self._columns = columns
        self._status = [column.name for column in columns if column.role == "status"]

    def select(
        self, read: Callable[[list[str]], pl.DataFrame], names: Iterable[str]
    ) -> SelectedRows:
        """Return the rows that pass, with the columns in `names`.

        `read` returns the named columns of the dataset, with all rows.
        """
        formula = self._formula
        names = list(dict.fromkeys(names))
        cuts = Cuts(formula, self._columns, names)
        frame = read(list(dict.fromkeys([*names, *formula.needed, *cuts.needed, *self._status])))
        failed = np.zeros(len(frame), dtype=bool)
        for name in self._status:
            failed |= (frame[name] != "ok").fill_null(False).to_numpy()
        spans = formula.spans(frame, strict=True)
        truth = definite_values(formula.expression, spans, len(frame))
        filtered, unknown = truth == 0, np.isnan(truth)
        passed = ~(filtered | unknown | failed)
        lacking = np.zeros(len(frame), dtype=bool)
        for span in spans.values() if unknown.any() else ():
            lacking |= np.isnan(span.low)
        saturated = SaturationCut(self._columns, read, passed, lacking & unknown & ~failed)
        used = passed & ~saturated.rows
        counts = RowCounts(
            used=int(used.sum()),
            filtered=int((filtered | saturated.rows).sum()),
            failed=int((failed & ~filtered).sum()),
            missing=int((unknown & ~failed & ~saturated.rows).sum()),
        )
        if not counts.used:
            raise NoRowsError(
                f"No row is left: where leaves out {counts.filtered + counts.missing:,}, "
                f"and {counts.failed:,} cells failed."
            )
        chosen = pl.DataFrame([frame[name] for name in names])
        mask = pl.Series(used)
        kept = chosen if used.all() else chosen.filter(mask)
        gates = saturated.gates(cuts.gates(frame, spans, passed, failed), names, used)
        orders = {column.name: column.order for column in self._columns if column.order}
        warnings = formula.warnings + saturated.warnings
        return SelectedRows(kept, mask.arg_true(), counts, warnings, gates, orders)
