"""Hoists loop invariants out of expressions."""

from collections.abc import Collection, Sequence

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr, apply, symbol


def hoist(
    groups: dict[str, list[Expr]], base: Sequence[Expr], hot: Collection[str]
) -> dict[Expr, Expr]:
    """Replace, in place, what depends on `base` alone by a symbol. Returns the symbol of each.

    In the `hot` groups, dividing by such a value is multiplying by its inverse.
    """
    roots = [root for group in groups.values() for root in group]
    moving = ex.depending_on(roots, set(ex.symbols_in(roots)) - set(base))
    derived: dict[Expr, Expr] = {}

    def hoisted(node: Expr) -> Expr:
        return derived.setdefault(node, symbol(("derived", len(derived)))) if node.args else node

    for name, group in groups.items():

        def rule(node: Expr, args: list[Expr], is_hot: bool = name in hot) -> Expr | None:
            if node not in moving or not node.args:
                return None
            if is_hot and node.op == "div" and node.args[1] not in moving:
                return args[0] * hoisted(1 / args[1])
            pairs = zip(node.args, args, strict=True)
            return apply(node.op, *(new if old in moving else hoisted(new) for old, new in pairs))

        pairs = zip(group, ex.rebuild(group, rule), strict=True)
        groups[name] = [new if old in moving else hoisted(new) for old, new in pairs]
    return derived
