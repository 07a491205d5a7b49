"""Finds the range to which a `where` has cut the values of each column."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import polars as pl

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.tables.gate_ranges import (
    Function,
    between,
    common_gate,
    function_of,
    intersection,
    mapped_gate,
    widened_gate,
)
from heterocell.engine.tables.ranges import (
    ValueRange,
    columns_of,
    definite_values,
    recorded,
    span_of,
)
from heterocell.engine.tables.row_formulas import RowFormula
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import Column, Gate

# A column with so few values holds thresholds, such as one for each plate, not measurements.
_MOST_THRESHOLDS = 4
# Two columns are taken as one quantity on two scales only with this much evidence.
_FEWEST_ROWS = 20
_FEWEST_VALUES = 5
# A sample of this many rows usually shows that two columns are unrelated.
_SAMPLE_ROWS = 200
# Formulas are followed through this many derived columns.
_MAX_DEPTH = 50


class Cuts:
    """The cuts that one `where` makes. `needed` lists the columns that finding them reads."""

    def __init__(self, where: RowFormula, columns: Sequence[Column], names: Sequence[str]) -> None:
        self.where = where
        self.columns = {column.name: column for column in columns}
        self._names = names
        # By derived column: its formula, if that is a condition or a function of one column.
        self.formulas: dict[Expr, RowFormula] = {}
        self.needed: list[str] = []
        named = [
            *where.numeric.values(),
            *(self.columns[name] for name, _ in where.choices.values()),
        ]
        self._may_cut = _has_inequality(where.expression) or any(c.formula for c in named)
        if self._may_cut:
            self._follow([ex.symbol(name) for name in (*(c.name for c in named), *names)], columns)

    def _follow(self, symbols: list[Expr], columns: Sequence[Column]) -> None:
        for _ in range(_MAX_DEPTH):
            sources: list[Expr] = []
            for symbol in symbols:
                column = self.columns[symbol.value]
                if column.formula and symbol not in self.formulas:
                    # A fit's dataset lacks the memberships of an earlier fit, which it may name.
                    with suppress(InvalidInputError):
                        formula = RowFormula(column.formula, columns, "where")
                        if not formula.is_truth and (formula.choices or len(formula.numeric) != 1):
                            continue
                        self.formulas[symbol] = formula
                        self.needed += [*formula.needed, *columns_of(column)]
                        sources += formula.numeric
            symbols = sources

    def gates(
        self, frame: pl.DataFrame, spans: dict[Expr, ValueRange], used: Bools, failed: Bools
    ) -> dict[str, Gate]:
        """Give each named column's gate, earlier ones included. `frame` still has all rows."""
        found = {name: self.columns[name].gate for name in self._names}
        if self._may_cut and not (used | failed).all():
            search = _GateSearch(self, frame, dict(spans), used, failed)
            found = {
                name: intersection([earlier, search.gate(ex.symbol(name))])
                for name, earlier in found.items()
            }
        return {name: gate for name, gate in found.items() if gate}


class _GateSearch:
    """Looks for the gates in one table, whose `used` rows have passed the `where`."""

    def __init__(
        self,
        cuts: Cuts,
        frame: pl.DataFrame,
        spans: dict[Expr, ValueRange],
        used: Bools,
        failed: Bools,
    ) -> None:
        self._columns = cuts.columns
        self._where = cuts.where.expression
        self._frame = frame
        self._spans = spans
        self._used = used
        self._formulas: dict[Expr, Expr] = {}
        self._own_gates: dict[tuple[Expr, frozenset[Expr]], Gate | None] = {}
        for symbol, formula in cuts.formulas.items():
            # A label that the formula names may have no rows any more.
            with suppress(InvalidInputError):
                self._spans |= formula.spans(frame, strict=True)
                self._formulas[symbol] = formula.expression
        # {"large": true} asks for what the formula of `large` says.
        for choice, (name, _) in cuts.where.choices.items():
            if self._columns[name].type == "boolean" and ex.symbol(name) in self._formulas:
                chosen = frame[name].filter(spans[choice].low == 1).unique().to_list()
                if len(chosen) == 1:
                    self._formulas[choice] = ex.equal(ex.symbol(name), chosen[0])
        terms = self._terms(frozenset())
        self._compared = [
            symbol
            for symbol in ex.symbols_in(filter(_has_inequality, terms))
            if isinstance(symbol.value, str)
        ]
        # The rows that would be used but for the inequalities.
        self._eligible = ~failed
        for term in terms:
            if not _has_inequality(term):
                self._eligible = self._eligible & (np.abs(self._evaluate(term)) > 0) | used

    def gate(self, symbol: Expr, unexpanded: frozenset[Expr] = frozenset()) -> Gate | None:
        """Find a column's gate, without conditions on the derived columns in `unexpanded`."""
        column = self._columns[symbol.value]
        is_numeric = column.type in ("number", "integer") or symbol in self._spans
        if column.type == "boolean" or not (is_numeric or symbol in self._formulas):
            return None
        gates = [self._own_gate(symbol, unexpanded)]
        if symbol in self._formulas and symbol not in unexpanded:
            [source] = ex.symbols_in([self._formulas[symbol]])
            function = partial(function_of, self._formulas[symbol], source)
            gates.append(self._mapped(self.gate(source, unexpanded | {symbol}), source, function))
        else:
            for other in self._compared:
                if other is not symbol and (rescaling := self._rescaling(other, symbol)):
                    gate = self._mapped(self._own_gate(other, unexpanded), other, rescaling)
                    gates.append(widened_gate(gate, recorded(self._span(symbol))[self._used]))
        return intersection(gates)

    def _mapped(self, gate: Gate | None, source: Expr, function: Function) -> Gate | None:
        if gate is None:
            return None
        return mapped_gate(gate, source.value, function, recorded(self._span(source))[self._used])

    def _span(self, symbol: Expr) -> ValueRange:
        if symbol not in self._spans:
            self._spans[symbol] = span_of(self._frame, self._columns[symbol.value], "where", True)
        return self._spans[symbol]

    def _evaluate(self, node: Expr) -> Floats:
        spans = {symbol: self._span(symbol) for symbol in ex.symbols_in([node])}
        return definite_values(node, spans, len(self._frame))

    def _terms(self, unexpanded: frozenset[Expr]) -> list[Expr]:
        """List the conditions that must all hold, with formulas in place of derived columns."""
        formulas = {name: each for name, each in self._formulas.items() if name not in unexpanded}
        expression = self._where
        for _ in range(_MAX_DEPTH):
            if formulas.keys().isdisjoint(ex.symbols_in([expression])):
                break
            [expression] = ex.substitute([expression], formulas)
        return list(_conjuncts(expression))

    def _own_gate(self, symbol: Expr, unexpanded: frozenset[Expr]) -> Gate | None:
        """Find the gate from conditions on the column itself, and on those derived from it."""
        if symbol not in self._compared and symbol not in self._formulas:
            return None
        if (symbol, unexpanded) not in self._own_gates:
            self._own_gates[symbol, unexpanded] = self._find_own_gate(symbol, unexpanded)
        return self._own_gates[symbol, unexpanded]

    def _find_own_gate(self, symbol: Expr, unexpanded: frozenset[Expr]) -> Gate | None:
        condition = ex.ONE
        labels: dict[Expr, Floats] = {}
        for term in self._terms(unexpanded | {symbol}):
            dependent = ex.depending_on([term], [symbol])
            if not any(node.op in ("lt", "le") for node in dependent):
                continue
            others = [
                (arg, node)
                for node in dependent
                for arg in node.args
                if arg not in dependent and arg.op != "constant"
            ]
            if all(self._is_label(*other) for other in others):
                condition = ex.apply("and", condition, term)
                labels |= {arg: self._evaluate(arg) for arg, _ in others}
        if condition is ex.ONE:
            return None
        # Single values that are named with == or != make no range.
        dependent = ex.depending_on([condition], [symbol])
        single = {
            node: ex.ZERO for node in dependent if node.op == "eq" and not _compared_truth(node)
        }
        span = self._span(symbol)
        parts = []
        for rows, constants in self._groups(labels, ~np.isnan(span.low)):
            [own] = ex.substitute([condition], single | constants)
            part = ValueRange(span.low[rows], span.high[rows])
            gate = _range_kept(partial(function_of, own, symbol), part, self._used[rows])
            parts.append((gate, recorded(part)[self._used[rows]] if labels else np.zeros(0)))
        return common_gate(parts, "where cuts it at different values for different labels")

    def _is_label(self, node: Expr, parent: Expr) -> bool:
        """Tell whether a part of a condition only says which group a cell is in."""
        columns = [self._columns.get(symbol.value) for symbol in ex.symbols_in([node])]
        if all(c is None or c.type == "boolean" or c.role == "group" for c in columns):
            return True
        if node.op == "symbol" and parent.op in ("lt", "le"):
            return self._frame.get_column(node.value).n_unique() <= _MOST_THRESHOLDS
        return node.op in ex.TRUTH_VALUED and not _has_inequality(node)

    def _groups(
        self, labels: dict[Expr, Floats], known: Bools
    ) -> Iterator[tuple[np.ndarray | slice, dict[Expr, Expr]]]:
        """Yield the rows of each combination of labels that has used rows, and its values."""
        rows = self._eligible & known
        if not labels:
            if (rows & self._used).any():
                yield slice(None) if rows.all() else rows, {}
            return
        keys = pl.DataFrame({str(i): values for i, values in enumerate(labels.values())})
        groups = keys.with_row_index().filter(rows).partition_by(keys.columns, as_dict=True)
        for values, group in groups.items():
            places = group["index"].to_numpy()
            if self._used[places].any():
                yield places, dict(zip(labels, map(ex.constant, np.array(values)), strict=True))

    def _rescaling(self, source: Expr, target: Expr) -> Function | None:
        """Find the monotone function that gives one column from another, if the rows show one.

        A file may hold both a value and its logarithm, with no formula that says so.
        """
        column = self._columns[target.value]
        if column.type == "text":
            return None
        for stride in (max(1, len(self._frame) // _SAMPLE_ROWS), 1):
            x, high = (end[::stride] for end in self._span(source))
            y = self._frame[column.name].gather_every(stride).cast(pl.Float64).to_numpy()
            known = (x == high) & np.isfinite(x) & np.isfinite(y)
            order = np.argsort(x[known])
            x = x[known][order]
            y = y[known][order]
            apart = np.diff(x) > 0
            if apart.sum() < _FEWEST_VALUES - 1:
                return None
            # Printing may have rounded close values of either column to one.
            firsts = np.flatnonzero(np.append(True, apart))
            least = np.minimum.reduceat(y, firsts)
            most = np.maximum.reduceat(y, firsts)
            if not ((least[1:] >= most[:-1]).all() or (most[1:] <= least[:-1]).all()):
                return None
        if len(x) < _FEWEST_ROWS or not 0.5 < len(np.unique(y)) / len(firsts) < 2:
            return None
        return lambda values: np.interp(values, x[firsts], (least + most) / 2, np.nan, np.nan)


def _has_inequality(term: Expr) -> bool:
    return any(node.op in ("lt", "le") for node in ex.walk([term]))


def _conjuncts(condition: Expr) -> Iterator[Expr]:
    """Split a condition into those that must all hold, by De Morgan's laws."""
    waiting = [(condition, False)]
    visited = set()
    while waiting:
        node, negated = entry = waiting.pop()
        if entry in visited:
            continue
        visited.add(entry)
        if node.op == "eq" and (truth := _compared_truth(node)):
            waiting.append((truth[0], negated == truth[1]))
        elif node.op == "not":
            waiting.append((node.args[0], not negated))
        elif node.op == ("or" if negated else "and"):
            waiting += [(arg, negated) for arg in node.args]
        else:
            yield ex.apply("not", node) if negated else node


def _compared_truth(node: Expr) -> tuple[Expr, bool] | None:
    """Split `condition == true` or `condition == false` into the condition and that value."""
    for condition, value in (node.args, node.args[::-1]):
        if condition.op in ex.TRUTH_VALUED and value in (ex.ZERO, ex.ONE):
            return condition, value is ex.ONE
    return None


def _range_kept(passes: Function, span: ValueRange, used: Bools) -> Gate | None:
    """Find the ends of the range that `passes`, on the sides where it has cut rows away."""
    values = recorded(span)
    kept = values[used]
    least = kept.min()
    most = kept.max()
    dropped = values[~used]
    inside = passes(dropped) != 0
    cut = dropped[~inside]
    if ((cut > least) & (cut < most)).any():
        return Gate(ambiguous="where keeps separate ranges of it")
    # A censored cell is dropped if it may lie outside, so the range ends where censoring begins.
    far_below, far_above = passes(np.array([-np.inf, np.inf])) == 0
    below = dropped[inside & np.isneginf(span.low[~used]) & far_below]
    above = dropped[inside & np.isposinf(span.high[~used]) & far_above]
    if (below > least).any() or (above < most).any():
        return Gate(ambiguous="where leaves out censored cells that may lie inside its range")
    lower = min(np.nextafter(below.max(), np.inf), least) if len(below) else -np.inf
    upper = max(np.nextafter(above.min(), -np.inf), most) if len(above) else np.inf
    if (cut < least).any():
        lower = max(lower, _last_passing(passes, least, cut[cut < least].max()))
    if (cut > most).any():
        upper = min(upper, _last_passing(passes, most, cut[cut > most].min()))
    return between(lower, upper)


def _last_passing(passes: Function, inside: float, outside: float) -> float:
    """Find the last floating-point number that passes, on the way from `inside` to `outside`."""
    start = _rank(inside)
    stop = _rank(outside)
    while abs(stop - start) > 1:
        ranks = [start + (stop - start) * i // 64 for i in range(65)]
        passing = passes(_unranked(ranks)) != 0
        first_failing = 1 + int(np.argmin(np.append(passing[1:-1], False)))
        if ranks[first_failing] == start:
            break
        start = ranks[first_failing - 1]
        stop = ranks[first_failing]
    return float(_unranked([start])[0])


def _rank(value: float) -> int:
    """Number the floating-point values in their order, with 0 for 0."""
    return int(np.sign(value)) * int(np.float64(abs(value)).view(np.int64))


def _unranked(ranks: list[int]) -> Floats:
    return np.asarray(np.sign(ranks) * np.abs(np.array(ranks, dtype=np.int64)).view(np.float64))
