"""Keeps the equations smooth within a step.

Each comparison, floor or ceiling that can change on its own is replaced by a latch, which holds
its value. A guard turns positive when the latch is out of date; the integrator stops there.
"""

from collections.abc import Iterable, Sequence

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import Expr, apply, select
from heterocell.engine.simulation.network import TIME

# A guard rises only once rounding cannot explain it.
_MARGIN, _LEAST_MARGIN = 1e-14, 1e-300
# Moving quantities are equal while they are this close, so that passing through counts.
_EQUALITY_BAND = 1e-11
_PARTIAL_FUNCTIONS = {"sqrt", "pow", "log", "asin", "acos", "acosh", "atanh"}


class Switches:
    def __init__(self, states: Iterable[Expr]) -> None:
        self._moving = {TIME, *states}
        # The live expression of each latch.
        self.latches: dict[Expr, Expr] = {}
        # The size of the compared values, by guard.
        self.guards: dict[Expr, Expr] = {}

    def widen_equalities(self, roots: Sequence[Expr]) -> list[Expr]:
        moving = ex.depending_on(roots, self._moving)

        def widened(node: Expr, args: list[Expr]) -> Expr | None:
            if node.op != "eq" or node not in moving:
                return None
            left, right = args
            band = _EQUALITY_BAND * (abs(left) + abs(right))
            return apply("and", left <= right + band, right <= left + band)

        return ex.rebuild(roots, widened)

    def latch(self, roots: Sequence[Expr]) -> list[Expr]:
        def latched(node: Expr, args: list[Expr]) -> Expr | None:
            if node.op == "select":
                return self._select(node, args)
            if node.op in ("lt", "le", "floor", "ceil") and self.moves(*args):
                self.latches[held := ex.symbol(("latch", id(node)))] = node
                return held
            return None

        results = ex.rebuild(self.widen_equalities(roots), latched)
        self._guard(results, latched)
        return results

    def moves(self, *expressions: Expr) -> bool:
        return not self._moving.isdisjoint(ex.symbols_in(expressions))

    def _select(self, node: Expr, args: list[Expr]) -> Expr | None:
        condition, yes, no = node.args
        if condition.op == "lt" and set(condition.args) == {yes, no}:
            # min and max are continuous, and often there to keep a value in range.
            first, second = args[1:] if condition.args[0] is yes else args[:0:-1]
            return select(first < second, *args[1:])
        risky = any(n.op in _PARTIAL_FUNCTIONS for n in ex.walk(args[1:]))
        if not risky or not self.moves(condition):
            return None
        # Past the switch, the held branch may have no value.
        held = select(*args)
        return select(ex.equal(held, held), held, select(condition, *args[1:]))

    def _guard(self, results: Sequence[Expr], latched: ex.Rule) -> None:
        waiting = list(results)
        seen: set[Expr] = set()
        while waiting:
            for held in ex.symbols_in([waiting.pop()]):
                if held not in self.latches or held in seen:
                    continue
                seen.add(held)
                node = self.latches[held]
                args = ex.rebuild(node.args, latched)
                waiting.extend(args)
                size = ex.total(map(abs, args))
                for excess in _excesses(node.op, held, args):
                    self.guards[excess - (_MARGIN * size + _LEAST_MARGIN)] = size


def _excesses(op: str, held: Expr, args: list[Expr]) -> list[Expr]:
    if op in ("lt", "le"):
        return [(args[0] - args[1]) * select(held, 1, -1)]
    bottom = held if op == "floor" else held - 1
    return [bottom - args[0], args[0] - (bottom + 1)]


def landmarks(rates: Sequence[Expr], states: Sequence[Expr]) -> list[Expr]:
    """Functions of time that pass 0 at the centre of a smooth pulse or edge in the rates.

    A step that ends on one feels the pulse, however narrow it is.
    """
    timed = ex.depending_on(rates, [TIME]) - ex.depending_on(rates, states)
    found: dict[Expr, None] = {}
    for node in ex.walk(rates):
        if node.op in ("exp", "tanh", "atan", "cosh", "div", "pow") and node.args[-1] in timed:
            slope = gradients([node.args[-1]], [TIME])[0].get(0, ex.ZERO)
            found[slope if TIME in ex.symbols_in([slope]) else node.args[-1]] = None
    return list(found)
