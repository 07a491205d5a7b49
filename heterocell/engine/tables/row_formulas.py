"""A formula of a dataset's columns, or the `where` that stands for one."""

from collections.abc import Sequence
from functools import partial, reduce

import polars as pl

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import ONE, Expr, apply, symbol
from heterocell.engine.formulas.parser import parse
from heterocell.engine.tables.columns import (
    find_column,
    labels,
    lookalike_warnings,
    match_label,
    spellings,
)
from heterocell.engine.tables.ranges import ValueRange, columns_of, span_of
from heterocell.schemas.base import Label, Notice, Range, Where
from heterocell.schemas.problems import InvalidInputError, suggestion
from heterocell.schemas.resources import Column

_HOW_TO_QUOTE = (
    'A label needs quotes, as in strain == "wt", and a column with spaces or signs in its name '
    "needs backticks, as in `FL1-H`."
)


class RowFormula:
    """A formula or a `where`, parsed against a dataset's columns. Unknown names are refused.

    `numeric` has the column of each numeric symbol, and `needed` the names of the columns to read.
    """

    def __init__(self, given: Where | None, columns: Sequence[Column], field: str) -> None:
        self._columns = columns
        self._field = field
        # By symbol: a column, and the labels for which the symbol is true.
        self.choices: dict[Expr, tuple[str, list[Label]]] = {}
        self.expression = self._parsed(given) if isinstance(given, str) else self._of_dict(given)
        used = (each for each in ex.symbols_in([self.expression]) if each not in self.choices)
        self.numeric = {each: find_column(each.value, columns, field) for each in used}
        self.is_truth = self.expression.op in ex.TRUTH_VALUED or self.expression in self.choices
        self.needed = [name for name, _ in self.choices.values()]
        self.needed += [name for column in self.numeric.values() for name in columns_of(column)]
        self.warnings: list[Notice] = []

    def spans(self, frame: pl.DataFrame, strict: bool) -> dict[Expr, ValueRange]:
        """Return the range of each symbol's value in each row; see `span_of` for `strict`."""
        spans = {
            name: span_of(frame, column, self._field, strict)
            for name, column in self.numeric.items()
        }
        for name, (column, wanted) in self.choices.items():
            values = self._among(labels(frame[column]), wanted).cast(pl.Float64).to_numpy()
            spans[name] = ValueRange(values, values)
        return spans

    def _choice(self, column: str, values: list[Label]) -> Expr:
        name = symbol(("choice", column, *values))
        self.choices[name] = (column, values)
        return name

    def _of_dict(self, where: Where | None) -> Expr:
        terms = []
        for name, choice in where.items() if isinstance(where, dict) else ():
            column = find_column(name, self._columns, self._field).name
            if isinstance(choice, Range):
                terms += [] if choice.min is None else [symbol(column) >= choice.min]
                terms += [] if choice.max is None else [symbol(column) <= choice.max]
            else:
                terms.append(self._choice(column, choice if isinstance(choice, list) else [choice]))
        return reduce(partial(apply, "and"), terms or [ONE])

    def _parsed(self, formula: str) -> Expr:
        def resolve(name: str) -> Expr:
            if name.lower() in ("true", "false") and all(c.name != name for c in self._columns):
                return ex.constant(name.lower() == "true")
            try:
                return symbol(find_column(name, self._columns, "in the formula").name)
            except InvalidInputError as error:
                raise InvalidInputError(f"{error} {_HOW_TO_QUOTE}") from None

        def compare_text(node: Expr, args: list[Expr]) -> Expr | None:
            by_op = {arg.op: arg.value for arg in args}
            if node.op == "eq" and "text" in by_op and isinstance(by_op.get("symbol"), str):
                return self._choice(by_op["symbol"], [by_op["text"]])
            return None

        expression = ex.rebuild([parse(formula, self._field, resolve, texts=True)], compare_text)[0]
        if any(node.op == "text" for node in ex.walk([expression])):
            raise InvalidInputError(
                f"{self._field}: quoted text can only be compared with a column by == or !=."
            )
        return expression

    def _among(self, values: pl.Series, wanted: list[Label]) -> pl.Series:
        """Return which rows have one of the wanted labels. A label that no row has is refused."""
        present = values.drop_nulls().unique().sort().to_list()
        exact = set(present)
        chosen = []
        for value in wanted if len(values) else ():
            if not isinstance(value, str) and (alike := spellings(value, present)):
                chosen += alike
                continue
            is_exact = isinstance(value, str) and value in exact
            label = str(value) if is_exact else match_label(value, present)
            if label is None:
                hint = suggestion(str(value), present[:10_000])
                raise InvalidInputError(
                    f"{self._field}: no row has {value!r} in column {values.name!r}. {hint}"
                )
            chosen.append(label)
        lookalikes = lookalike_warnings(values.name, present)
        self.warnings += [each for each in lookalikes if each not in self.warnings]
        return values.is_in(chosen)
