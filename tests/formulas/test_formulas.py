import math
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import apply, symbol
from heterocell.engine.formulas.parser import PerLevel, parse
from heterocell.schemas.problems import InvalidInputError

X, Y = symbol("x"), symbol("y")


def value(expression, x=3.0, y=2.0):
    return float(ex.evaluate([expression], {X: x, Y: y})[0])


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1 + 2 * x", 7),
        ("x - y - 1", 0),
        ("x / y / 2", 0.75),
        ("-x^2", -9),
        ("y^x^2", 512),
        ("y ** -1", 0.5),
        ("1.5e2 + .5", 150.5),
        ("1 < y < x", 1),
        ("1 < x < y", 0),
        ("x > 1 or y > 5 and x > 5", 1),
        ("not x == 3", 0),
        ("x != y", 1),
        ("min(x, y, 9) + max(x, y)", 5),
        ("log(exp(y)) + log10(1000) + sqrt(abs(-4))", 7),
        ("asinh(x)", math.asinh(3)),
        ("`x` * 2", 6),
    ],
)
def test_meaning(formula, expected):
    assert value(parse(formula, "of")) == pytest.approx(expected)


def test_names():
    assert parse("`FL1-H`", "of") is symbol("FL1-H")
    assert parse("order.k", "of") is symbol("order.k")
    assert parse("err[strain]", "of", levels=True) is symbol(PerLevel("err", "strain"))


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("x +", "character 4, but the formula ends"),
        ("2 x", "expected an operator"),
        ("(x", r"expected '\)'"),
        ("sqr(x)", "Did you mean 'sqrt'"),
        ("__import__('os')", "no function"),
        ("x[y]", "expected an operator"),
        ("x @ y", "backticks"),
        ("Time (min) / 60", "backticks"),
        ("x > 1 & y > 1", "Write 'and'"),
        ("x in [1, 2]", "with 'or'"),
        ("(" * 5000, "nests more than"),
        ("-" * 5000, "nests more than"),
    ],
)
def test_a_faulty_formula_is_refused_with_its_field(formula, cause):
    with pytest.raises(InvalidInputError, match=f"^of: .*{cause}"):
        parse(formula, "of")


def test_a_long_formula_needs_no_recursion():
    formula = parse("+".join(["x*y"] * 2500), "of")
    assert value(gradients([formula], [X])[0][0]) == 5000


PIECES = [*"xy012+-*/^()<>=,[]`'\". ", "1e999", "1e300", "not ", " and ", "min(", "log(", "^-64"]


@settings(max_examples=1500)
@given(st.text(max_size=30) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_the_parser_never_crashes(formula):
    with suppress(InvalidInputError):
        assert isinstance(parse(formula, "of", texts=True, levels=True), ex.Expr)


@pytest.mark.parametrize(
    "expression",
    [
        *(apply(name, X * Y + (name == "acosh")) for name in ("exp", "log", "sqrt", *ex.LIBM)),
        *(parse(f, "of") for f in ("x^y", "x^-3 / (y - x)", "abs(x - y) * min(x, y)", "-x^2.5")),
    ],
)
def test_derivatives_match_differences(expression):
    slopes, x, y, h = gradients([expression], [X, Y])[0], 0.3, 0.7, 1e-6
    for i, (dx, dy) in enumerate([(h, 0), (0, h)]):
        change = value(expression, x + dx, y + dy) - value(expression, x - dx, y - dy)
        assert value(slopes.get(i, ex.ZERO), x, y) == pytest.approx(change / (2 * h), rel=1e-7)
