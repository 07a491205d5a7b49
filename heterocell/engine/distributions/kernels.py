"""Machine code for a family's probabilities, each with its first and second derivatives.

A kernel reads a row's bounds, and what its setup has made of a component's fields. It gives log p,
then p'/p by field, then the lower triangle of p''/p.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from heterocell.engine.distributions.families import NEVER, Family
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, ZERO, Expr, apply, exp, log, select, symbol
from heterocell.engine.formulas.hoisting import hoist
from heterocell.engine.native.kernel import Kernel

# Stands for log 0, and stays a number in sums.
IMPOSSIBLE = -1e300
MAX_OUTPUTS, MAX_SETUP = 15, 24
# A continued fraction's state: the value, a count, three jets, and whether the last one moved.
FRACTION_ROWS = 12

_LOWER, _UPPER = symbol(("lower",)), symbol(("upper",))
_SHIFT = symbol(("shift of shape",))


class CensorType(IntEnum):
    """What is known of a value."""

    EXACT = 0
    LEFT = 1
    RIGHT = 2
    INTERVAL = 3


def _jet_symbols(name: str) -> list[Expr]:
    return [symbol((name, order)) for order in range(3)]


_FRACTIONS = {_LOWER: _jet_symbols("lower fraction"), _UPPER: _jet_symbols("upper fraction")}


class _Tail(NamedTuple):
    """At one bound: the nearer tail and its derivatives, over the standard density."""

    is_upper: Expr
    log_density: Expr
    ratio: Expr
    changes: list[Expr]


def _fields(family: Family) -> tuple[list[Expr], Expr]:
    fields = {name: symbol(("field", name)) for name in family.fields}
    return list(fields.values()), fields.get(family.shape or "", ZERO)


def _slopes(root: Expr, variables: Sequence[Expr]) -> list[Expr]:
    found = gradients([root], variables)[0]
    return [found.get(i, ZERO) for i in range(len(variables))]


def _pairs(count: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(count) for j in range(i + 1)]


def _taylor(jet: Sequence[Expr]) -> Expr:
    return jet[0] + _SHIFT * (jet[1] + 0.5 * _SHIFT * jet[2])


def _jet(value: Expr) -> list[Expr]:
    """The value and its two derivatives in the shape."""
    slope = _slopes(value, [_SHIFT])[0]
    return ex.substitute([value, slope, _slopes(slope, [_SHIFT])[0]], {_SHIFT: ZERO})


def _supported(family: Family, x: Expr) -> tuple[Expr, Expr]:
    """Whether x lies in the support, and a stand-in that does."""
    return (x > 0, select(x > 0, x, 1)) if family.positive else (ONE, x)


def _density(family: Family) -> list[Expr]:
    (fields, shape), (inside, x) = _fields(family), _supported(family, _LOWER)
    z = family.standard(x, *fields)
    value = family.log_density(z, shape) + family.log_slope(_slopes(z, [x])[0], x, *fields)
    first = _slopes(value, fields)
    second = [_slopes(slope, fields) for slope in first]
    squares = [second[i][j] + first[i] * first[j] for i, j in _pairs(len(fields))]
    return [select(inside, value, IMPOSSIBLE), *first, *squares]


def _tail(family: Family, bound: Expr) -> _Tail:
    """Derivatives in z follow from the density, so only those in the shape need the fraction."""
    (fields, shape), (inside, x) = _fields(family), _supported(family, bound)
    z, held = family.standard(x, *fields), symbol(("standard",))
    log_density = family.log_density(held, shape + _SHIFT)
    ratio = family.mills_ratio(held, shape + _SHIFT, _taylor(_FRACTIONS[bound]))
    parts = [log_density, *_slopes(log_density, [held, _SHIFT]), ratio]
    log_density, density_by_z, density_by_shape, ratio, by_shape, twice_by_shape = ex.substitute(
        parts + _jet(log_density + log(ratio))[1:], {held: z, _SHIFT: ZERO}
    )
    is_upper = select(inside, family.in_upper_tail(z, shape), 0)
    by_z = select(is_upper, -1, 1)
    dz, da = _slopes(z, fields), _slopes(shape, fields)
    ddz = [_slopes(slope, fields) for slope in dz]
    changes = [by_z * dz[i] + ratio * by_shape * da[i] for i in range(len(fields))]
    for i, j in _pairs(len(fields)):
        mixed = density_by_shape * (dz[i] * da[j] + da[i] * dz[j])
        in_shape = ratio * (twice_by_shape + by_shape * by_shape) * (da[i] * da[j])
        changes.append(by_z * (density_by_z * dz[i] * dz[j] + ddz[i][j] + mixed) + in_shape)
    return _Tail(is_upper, select(inside, log_density, IMPOSSIBLE), ratio, changes)


def _mass(family: Family, seen: CensorType) -> list[Expr]:
    """F(upper) - F(lower), from the nearer tails, scaled by a density lest they underflow."""
    tails = {} if seen == CensorType.LEFT else {-1: _tail(family, _LOWER)}
    tails |= {} if seen == CensorType.RIGHT else {1: _tail(family, _UPPER)}
    whole = ex.total(sign * tail.is_upper for sign, tail in tails.items()) + (
        seen == CensorType.RIGHT
    )
    heights = [tail.log_density for tail in tails.values()]
    largest = heights[0] if len(tails) == 1 else ex.maximum(*heights)
    scale = select(whole, 0, largest)
    shares = [
        select(tail.is_upper, -sign, sign) * exp(tail.log_density - scale)
        for sign, tail in tails.items()
    ]
    mass = whole + ex.total(s * tail.ratio for s, tail in zip(shares, tails.values(), strict=True))
    possible = apply("and", mass > 0, scale > IMPOSSIBLE)
    weights = [share * select(possible, 1 / mass, 0) for share in shares]
    changes = [
        ex.total(weight * change for weight, change in zip(weights, each, strict=True))
        for each in zip(*(tail.changes for tail in tails.values()), strict=True)
    ]
    return [select(possible, scale + log(mass), IMPOSSIBLE), *changes]


class Probability(NamedTuple):
    kernel: Kernel
    # From the fields to themselves, followed by all that depends on them alone.
    setup: Kernel


@cache
def probability(family: Family, seen: CensorType) -> Probability:
    if family is NEVER:
        outputs = [ex.constant(0 if seen == CensorType.RIGHT else IMPOSSIBLE)]
    else:
        outputs = _density(family) if seen == CensorType.EXACT else _mass(family, seen)
    inputs = [_LOWER, _UPPER, *_FRACTIONS[_LOWER], *_FRACTIONS[_UPPER]]
    fields, by_row = _fields(family)[0], {"kernel": outputs}
    held = hoist(by_row, fields, hot=by_row.keys())
    assert len(fields) + len(held) <= MAX_SETUP
    return Probability(
        Kernel(inputs, [*fields, *held.values()], by_row["kernel"]),
        Kernel(fields, [], [*fields, *held]),
    )


@cache
def fraction_kernel(family: Family) -> Kernel:
    """Two steps of Wallis's recurrence, scaled so that the newest denominator is 1."""
    (fields, shape), count = _fields(family), symbol(("count",))
    jets = [_jet_symbols(name) for name in ("old numerator", "old denominator", "numerator")]
    z = family.standard(_supported(family, _LOWER)[1], *fields)
    odd, even = family.fraction_terms(z, shape + _SHIFT, count)
    old_numerator, old_denominator, numerator = map(_taylor, jets)
    above, below = numerator + odd * old_numerator, 1 + odd * old_denominator
    scale = 1 / (below + even)
    new = [_jet(value * scale) for value in (above, below, above + even * numerator)]
    value, slope = (new[2][order] - jets[2][order] for order in (0, 1))
    size = abs(new[2][0]) + shape * abs(new[2][1])
    moved = abs(value) + 0.01 * shape * abs(slope) > 4e-15 * size
    state = [_LOWER, count, *(part for jet in jets for part in jet)]
    return Kernel(state, fields, [_LOWER, count + 1, *(part for jet in new for part in jet), moved])


def addresses(family: Family, needed: Sequence[int]) -> list[int]:
    """Kernels by type of censoring, their setups, then the continued fraction; 0 if not needed."""
    found = [
        probability(family, seen)[part].address if seen in needed else 0
        for part in range(2)
        for seen in CensorType
    ]
    has_fraction = family.shape and any(seen != CensorType.EXACT for seen in needed)
    return [*found, fraction_kernel(family).address if has_fraction else 0]


@cache
def elementary_kernel(function: str) -> Kernel:
    return Kernel([_LOWER], [], [apply(function, _LOWER)])
