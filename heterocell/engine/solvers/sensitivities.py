"""Forward sensitivity equations, of first and second order along one direction in the inputs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, Expr, symbol
from heterocell.engine.models.system import System
from heterocell.engine.solvers.program import ObservedSystem, Watched


def with_sensitivities(system: System, inputs: Sequence[Expr], value: Expr) -> ObservedSystem:
    """Return a system that samples `value`, and its first and second directional derivatives.

    Its inputs are `inputs`, then the direction's component along each. The system must have no
    events, and no state or differentiated input may be among its `causes_of_jumps`.
    """
    states = list(system.rates)
    direction = [symbol(("direction", each.value)) for each in inputs]
    # A derivative is kept as its sum with the state, so that one tolerance suits both.
    once, twice = ([symbol((order, state.value)) for state in states] for order in (1, 2))
    variables = [*inputs, *states, *once]
    tangents = [*direction, *(a - x for a, x in zip(once, states, strict=True))]
    tangents += [a + b - 2 * x for a, b, x in zip(once, twice, states, strict=True)]

    def along(roots: Sequence[Expr]) -> list[Expr]:
        rows = gradients(roots, variables)
        return [ex.total(_product(each, tangents[i]) for i, each in row.items()) for row in rows]

    def extended(by_state: dict[Expr, Expr]) -> dict[Expr, Expr]:
        plain = [by_state[state] for state in states]
        changes = zip([*once, *twice], plain * 2, along(plain) + along(along(plain)), strict=True)
        return by_state | {name: base + change for name, base, change in changes}

    factors = system.factors | dict.fromkeys([*once, *twice], ONE)
    initial, rates = extended(system.initial), extended(system.rates)
    system = replace(system, initial=initial, rates=rates, factors=factors)
    watched = Watched(sampled=[value, *along([value]), *along(along([value]))])
    return ObservedSystem(system, [*inputs, *direction], watched)


def _product(derivative: Expr, tangent: Expr) -> Expr:
    """Return the product, as 0 for a zero tangent even where a root's derivative is infinite."""
    steep = any(node.op in ("pow", "sqrt") for node in ex.walk([derivative]))
    return ex.select(tangent, derivative * tangent, 0) if steep else derivative * tangent


def causes_of_jumps(rates: list[Expr]) -> set[Expr]:
    """Return the symbols in comparisons, unless both branches meet, as in min and max."""

    def joined(node: Expr, args: list[Expr]) -> Expr | None:
        if node.op == "select" and args[0].op in ("lt", "le"):
            for one, other in permutations(args[0].args):
                yes, no = ex.substitute(args[1:], {one: other})
                if yes is no:
                    return args[1] + args[2]
        return None

    nodes = ex.walk(ex.rebuild(rates, joined))
    return set(ex.symbols_in(each for each in nodes if each.op in ("lt", "le", "floor", "ceil")))
