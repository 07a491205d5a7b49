"""Machine code for a family's probabilities, each with its first and second derivatives.

A kernel reads a row's bounds, and what its setup has made of a component's fields. It gives log p,
then p'/p by field, then the lower triangle of p''/p.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from heterocell.engine.distributions.families import NEVER
from heterocell.engine.distributions.family import Family
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, ZERO, Expr, apply, exp, log, select, symbol
from heterocell.engine.formulas.hoisting import hoist
from heterocell.engine.native.kernel import Kernel
from heterocell.schemas.observations import CensorType

# Stands for log 0, and stays a number in sums.
IMPOSSIBLE = -1e300
# With four fields: the value, 4 first derivatives and 10 second ones.
MAX_OUTPUTS = 15
# The rows that hold the fields and what `setup` makes of them.
MAX_SETUP = 24
# A continued fraction's state: the value, a count, three jets, and whether the last one moved.
FRACTION_ROWS = 12

_LOWER, _UPPER = symbol(("lower",)), symbol(("upper",))
_SHIFT = symbol(("shift of shape",))


def _jet_symbols(name: str) -> list[Expr]:
    """Return symbols for a jet: a value, with its first and second derivatives in the shape."""
    return [symbol((name, order)) for order in range(3)]


_FRACTIONS = {_LOWER: _jet_symbols("lower fraction"), _UPPER: _jet_symbols("upper fraction")}


class _Tail(NamedTuple):
    """The nearer tail at one bound. `ratio` and `derivatives` are over the standard density."""

    is_upper: Expr
    log_density: Expr
    ratio: Expr
    derivatives: list[Expr]


def _fields(family: Family) -> tuple[list[Expr], Expr]:
    """Return the symbols of the family's fields, and that of its shape (0 if it has none)."""
    fields = {name: symbol(("field", name)) for name in family.fields}
    return list(fields.values()), fields.get(family.shape or "", ZERO)


def _gradient(root: Expr, variables: Sequence[Expr]) -> list[Expr]:
    found = gradients([root], variables)[0]
    return [found.get(i, ZERO) for i in range(len(variables))]


def _pairs(count: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(count) for j in range(i + 1)]


def _taylor(jet: Sequence[Expr]) -> Expr:
    """Return a jet's Taylor polynomial in the shift of the shape."""
    return jet[0] + _SHIFT * (jet[1] + 0.5 * _SHIFT * jet[2])


def _jet(value: Expr) -> list[Expr]:
    """Return the value and its first two derivatives in the shape."""
    derivative = _gradient(value, [_SHIFT])[0]
    return ex.substitute([value, derivative, _gradient(derivative, [_SHIFT])[0]], {_SHIFT: ZERO})


def _supported(family: Family, x: Expr) -> tuple[Expr, Expr]:
    """Return whether x lies in the support, and x itself if it does or else 1."""
    return (x > 0, select(x > 0, x, 1)) if family.positive else (ONE, x)


def _density(family: Family) -> list[Expr]:
    """Return a kernel's outputs for an exact value."""
    fields, shape = _fields(family)
    inside, x = _supported(family, _LOWER)
    z = family.standard(x, *fields)
    value = family.log_density(z, shape) + family.log_jacobian(_gradient(z, [x])[0], x, *fields)
    first = _gradient(value, fields)
    second = [_gradient(derivative, fields) for derivative in first]
    squares = [second[i][j] + first[i] * first[j] for i, j in _pairs(len(fields))]
    return [select(inside, value, IMPOSSIBLE), *first, *squares]


def _tail(family: Family, bound: Expr) -> _Tail:
    """Return the nearer tail at a bound.

    Derivatives in z follow from the density, so only those in the shape need the fraction.
    """
    fields, shape = _fields(family)
    inside, x = _supported(family, bound)
    z = family.standard(x, *fields)
    held = symbol(("standard",))
    log_density = family.log_density(held, shape + _SHIFT)
    ratio = family.mills_ratio(held, shape + _SHIFT, _taylor(_FRACTIONS[bound]))
    parts = [log_density, *_gradient(log_density, [held, _SHIFT]), ratio]
    log_density, density_by_z, density_by_shape, ratio, by_shape, twice_by_shape = ex.substitute(
        parts + _jet(log_density + log(ratio))[1:], {held: z, _SHIFT: ZERO}
    )
    is_upper = select(inside, family.in_upper_tail(z, shape), 0)
    by_z = select(is_upper, -1, 1)
    dz, da = _gradient(z, fields), _gradient(shape, fields)
    ddz = [_gradient(derivative, fields) for derivative in dz]
    derivatives = [by_z * dz[i] + ratio * by_shape * da[i] for i in range(len(fields))]
    for i, j in _pairs(len(fields)):
        mixed = density_by_shape * (dz[i] * da[j] + da[i] * dz[j])
        in_shape = ratio * (twice_by_shape + by_shape * by_shape) * (da[i] * da[j])
        derivatives.append(by_z * (density_by_z * dz[i] * dz[j] + ddz[i][j] + mixed) + in_shape)
    return _Tail(is_upper, select(inside, log_density, IMPOSSIBLE), ratio, derivatives)


def _mass(family: Family, censor_type: CensorType) -> list[Expr]:
    """Return a kernel's outputs for a censored value, whose p is F(upper) - F(lower).

    It is computed from the nearer tails, scaled by a density so that they do not underflow.
    """
    tails = {} if censor_type == CensorType.LEFT else {-1: _tail(family, _LOWER)}
    tails |= {} if censor_type == CensorType.RIGHT else {1: _tail(family, _UPPER)}
    whole = ex.total(sign * tail.is_upper for sign, tail in tails.items())
    whole += censor_type == CensorType.RIGHT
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
    derivatives = [
        ex.total(weight * change for weight, change in zip(weights, each, strict=True))
        for each in zip(*(tail.derivatives for tail in tails.values()), strict=True)
    ]
    return [select(possible, scale + log(mass), IMPOSSIBLE), *derivatives]


class ProbabilityKernels(NamedTuple):
    """`setup` maps the fields to themselves and all that depends on them alone, for `kernel`."""

    kernel: Kernel
    setup: Kernel


@cache
def probability(family: Family, censor_type: CensorType) -> ProbabilityKernels:
    """Return the kernels of a family's log probability under one type of censoring."""
    if family is NEVER:
        outputs = [ex.constant(0 if censor_type == CensorType.RIGHT else IMPOSSIBLE)]
    elif censor_type == CensorType.EXACT:
        outputs = _density(family)
    else:
        outputs = _mass(family, censor_type)
    inputs = [_LOWER, _UPPER, *_FRACTIONS[_LOWER], *_FRACTIONS[_UPPER]]
    fields = _fields(family)[0]
    by_row = {"kernel": outputs}
    held = hoist(by_row, fields, hot=by_row.keys())
    assert len(fields) + len(held) <= MAX_SETUP
    setup = Kernel(fields, [], [*fields, *held])
    return ProbabilityKernels(Kernel(inputs, [*fields, *held.values()], by_row["kernel"]), setup)


@cache
def fraction_kernel(family: Family) -> Kernel:
    """Return a kernel that takes two steps of the family's continued fraction.

    They follow Wallis's recurrence, scaled so that the newest denominator is 1.
    """
    fields, shape = _fields(family)
    count = symbol(("count",))
    jets = [_jet_symbols(name) for name in ("old numerator", "old denominator", "numerator")]
    z = family.standard(_supported(family, _LOWER)[1], *fields)
    odd, even = family.fraction_terms(z, shape + _SHIFT, count)
    old_numerator, old_denominator, numerator = map(_taylor, jets)
    above, below = numerator + odd * old_numerator, 1 + odd * old_denominator
    scale = 1 / (below + even)
    new = [_jet(value * scale) for value in (above, below, above + even * numerator)]
    value, derivative = (new[2][order] - jets[2][order] for order in (0, 1))
    size = abs(new[2][0]) + shape * abs(new[2][1])
    # It has converged once a step changes it by no more than rounding does.
    moved = abs(value) + 0.01 * shape * abs(derivative) > 4e-15 * size
    state = [_LOWER, count, *(part for jet in jets for part in jet)]
    return Kernel(state, fields, [_LOWER, count + 1, *(part for jet in new for part in jet), moved])


def addresses(family: Family, needed: Sequence[int]) -> list[int]:
    """Return the addresses of the kernels by type of censoring, their setups, and the fraction.

    A kernel that the `needed` types do not call has the address 0.
    """
    found = [
        probability(family, censor_type)[part].address if censor_type in needed else 0
        for part in range(2)
        for censor_type in CensorType
    ]
    has_fraction = family.shape and any(censor_type != CensorType.EXACT for censor_type in needed)
    return [*found, fraction_kernel(family).address if has_fraction else 0]


@cache
def elementary_kernel(function: str) -> Kernel:
    """Return a kernel that applies one function, such as exp, to its input."""
    return Kernel([_LOWER], [], [apply(function, _LOWER)])
