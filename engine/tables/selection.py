"""The rows of a dataset that a job works on."""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import ONE, Expr, apply, symbol
from heterocell.engine.formulas.parser import parse
from heterocell.engine.tables.columns import (
    find_column,
    labels,
    lookalike_warnings,
    match_label,
    numbers,
)
from heterocell.schemas.base import Label, Notice, Range, RowCounts, Where
from heterocell.schemas.problems import InvalidInputError, suggestion
from heterocell.schemas.resources import Column


@dataclass
class Selection:
    frame: pl.DataFrame
    # Each row's place in the dataset, from 0.
    rows: pl.Series
    counts: RowCounts
    warnings: list[Notice]

    def without_missing(self, missing: Bools) -> "Selection":
        dropped = int(missing.sum())
        if not dropped:
            return self
        if dropped == len(missing):
            raise InvalidInputError("Every row lacks a value that the job needs.")
        change = {"used": len(missing) - dropped, "missing": self.counts.missing + dropped}
        kept, counts = pl.Series(~missing), self.counts.model_copy(update=change)
        return Selection(self.frame.filter(kept), self.rows.filter(kept), counts, self.warnings)


class RowFilter:
    """Applies `where` and leaves out failed cells. Building it checks the names."""

    def __init__(self, where: Where | None, columns: Sequence[Column]) -> None:
        self._columns = columns
        # By symbol: a column, and the labels for which the symbol is true.
        self._choices: dict[Expr, tuple[str, list[Label]]] = {}
        self._condition = self._formula(where) if isinstance(where, str) else self._ranges(where)
        symbols = ex.symbols_in([self._condition])
        self._numeric = [
            find_column(s.value, columns, "where") for s in symbols if s not in self._choices
        ]
        self._status = [column.name for column in columns if column.role == "status"]

    def select(self, read: Callable[[list[str]], pl.DataFrame], names: Iterable[str]) -> Selection:
        """`read` gives the named columns of the dataset; the selection has those in `names`."""
        needed = [name for name, _ in self._choices.values()]
        needed += [column.name for column in self._numeric]
        needed += [f"{column.name}_until" for column in self._numeric if column.censored]
        names = list(dict.fromkeys(names))
        frame = read(list(dict.fromkeys([*names, *needed, *self._status])))
        failed = np.zeros(len(frame), dtype=bool)
        for name in self._status:
            failed |= (frame[name] != "ok").fill_null(False).to_numpy()
        warnings: list[Notice] = []
        kept, unknown = self._evaluate(frame, warnings)
        filtered = ~kept & ~unknown
        used = kept & ~unknown & ~failed
        counts = RowCounts(
            used=int(used.sum()),
            filtered=int(filtered.sum()),
            failed=int((failed & ~filtered).sum()),
            missing=int((unknown & ~failed).sum()),
        )
        if not counts.used:
            raise InvalidInputError(
                f"No row is left: where leaves out {counts.filtered + counts.missing:,}, "
                f"and {counts.failed:,} cells failed."
            )
        chosen = pl.DataFrame([frame[name] for name in names])
        mask = pl.Series(used)
        return Selection(
            chosen if used.all() else chosen.filter(mask), mask.arg_true(), counts, warnings
        )

    def _choice(self, column: str, values: list[Label]) -> Expr:
        name = symbol(("choice", len(self._choices)))
        self._choices[name] = (column, values)
        return name

    def _ranges(self, where: Where | None) -> Expr:
        terms = [ONE]
        for name, choice in where.items() if isinstance(where, dict) else ():
            column = find_column(name, self._columns, "where").name
            if isinstance(choice, Range):
                terms += [] if choice.min is None else [symbol(column) >= choice.min]
                terms += [] if choice.max is None else [symbol(column) <= choice.max]
            else:
                terms.append(self._choice(column, choice if isinstance(choice, list) else [choice]))
        return reduce(lambda left, right: apply("and", left, right), terms)

    def _formula(self, formula: str) -> Expr:
        def resolve(name: str) -> Expr:
            if name.lower() in ("true", "false") and all(c.name != name for c in self._columns):
                return ex.constant(name.lower() == "true")
            return symbol(find_column(name, self._columns, "in the formula").name)

        def compare_text(node: Expr, args: list[Expr]) -> Expr | None:
            by_op = {arg.op: arg.value for arg in args}
            if (
                node.op == "eq"
                and by_op.keys() == {"symbol", "text"}
                and isinstance(by_op["symbol"], str)
            ):
                return self._choice(by_op["symbol"], [by_op["text"]])
            return None

        condition = ex.rebuild([parse(formula, "where", resolve, texts=True)], compare_text)[0]
        if any(node.op == "text" for node in ex.walk([condition])):
            raise InvalidInputError(
                "where: quoted text can only be compared with a column by == or !=."
            )
        return condition

    def _evaluate(self, frame: pl.DataFrame, warnings: list[Notice]) -> tuple[Bools, Bools]:
        """Whether each row is kept, and whether that is unknown for want of a value."""
        unknown = np.zeros(len(frame), dtype=bool)
        earliest: dict[Expr, Floats] = {}
        for name, (column, wanted) in self._choices.items():
            earliest[name] = _among(labels(frame[column]), wanted, warnings)
            unknown |= frame[column].is_null().to_numpy()
        latest = dict(earliest)
        for each in self._numeric:
            low = high = numbers(frame[each.name], "where")
            if each.censored:
                low = np.where(
                    np.isnan(low), np.nextafter(frame[f"{each.name}_until"].to_numpy(), np.inf), low
                )
                high = np.where(np.isnan(high), sys.float_info.max, high)
            earliest[symbol(each.name)], latest[symbol(each.name)] = low, high
            unknown |= np.isnan(low)
        first, last = (ex.evaluate([self._condition], values)[0] for values in (earliest, latest))
        # A censored value settles the matter if both ends of its range agree.
        unknown |= (first != last) | np.isnan(first)
        return np.broadcast_to(first != 0, len(frame)), unknown


def _among(values: pl.Series, wanted: list[Label], warnings: list[Notice]) -> Floats:
    present = values.drop_nulls().unique().sort().to_list()
    exact, chosen = set(present), []
    for value in wanted:
        label = value if value in exact else match_label(value, present)
        if label is None:
            hint = suggestion(str(value), present[:10_000])
            raise InvalidInputError(
                f"where: no row has {value!r} in column {values.name!r}. {hint}"
            )
        chosen.append(label)
    warnings += lookalike_warnings(values.name, present)
    return values.is_in(chosen).cast(pl.Float64).to_numpy()
