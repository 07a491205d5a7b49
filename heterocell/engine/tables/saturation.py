"""What a gate does to the events that saturate a channel, and so lack other compensated values."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools
from heterocell.engine.tables.gate_ranges import intersection
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.engine.tables.truncation import Cuts
from heterocell.schemas.base import Notice, Range
from heterocell.schemas.problems import quoted
from heterocell.schemas.resources import Column, Gate

# Saturation is the cause if the share of rows that lack a value is this much higher at the limit.
_LEAST_EXCESS = 0.05


def saturating(columns: Sequence[Column]) -> dict[str, float]:
    """Return the upper limit of each compensated channel that has one."""
    return {
        column.name: column.detector.upper
        for column in columns
        if column.compensated and column.detector and column.detector.upper is not None
    }


class SaturationCut:
    """Cuts a channel at its limit if a gate could not judge the events that saturate it.

    Those events are the brightest, so a fit must know that it lacks them. The few at the limit that
    did pass go too, which leaves a sample that is truncated exactly there.

    `read` returns the named columns with all rows. The gate has `passed` some rows, and could not
    judge those that are `lacking` a value. `rows` marks those of both that the cut leaves out.
    """

    def __init__(
        self,
        columns: Sequence[Column],
        read: Callable[[list[str]], pl.DataFrame],
        passed: Bools,
        lacking: Bools,
    ) -> None:
        self._columns, self._read = columns, read
        self._limits: dict[str, float] = {}
        self.rows = np.zeros(len(passed), dtype=bool)
        limits = saturating(columns) if lacking.any() else {}
        judged = passed | lacking
        for name, limit in limits.items():
            values = read([name])[name].cast(pl.Float64, strict=False).to_numpy()
            at_limit, below = judged & (values >= limit), judged & (values < limit)
            if _share(lacking, at_limit) - _share(lacking, below) > _LEAST_EXCESS:
                self._limits[name] = limit
                self.rows |= at_limit

    def gates(
        self, others: Mapping[str, Gate], names: Sequence[str], kept: Bools
    ) -> dict[str, Gate]:
        """Add the cut to the `others`, on those named columns that follow a saturated channel."""
        if not self._limits:
            return dict(others)
        below = {name: Range(max=np.nextafter(top, -np.inf)) for name, top in self._limits.items()}
        formula = RowFormula({**below}, self._columns, "where")
        cuts = Cuts(formula, self._columns, names)
        frame = self._read(list(dict.fromkeys([*names, *formula.needed, *cuts.needed])))
        own = cuts.gates(frame, formula.spans(frame, strict=True), kept, np.zeros_like(kept))
        both = {name: intersection([others.get(name), own.get(name)]) for name in {**others, **own}}
        return {name: gate for name, gate in both.items() if gate}

    @property
    def warnings(self) -> list[Notice]:
        channels = [column.label for column in self._columns if column.name in self._limits]
        message = (
            f"{self.rows.sum():,} events that saturate {quoted(channels)} are left out, because "
            "the gate needs a value that saturation makes unknown. A mixture of the saturated "
            "channel allows for them. Counts, medians and fits of other channels lack these "
            "brightest cells. To keep them, gate only on channels that it does not spill into."
        )
        return [Notice(code="saturated_left_out", message=message)] if channels else []


def _share(marked: Bools, among: Bools) -> float:
    return float(marked[among].mean()) if among.any() else 0.0
