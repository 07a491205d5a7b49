import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import apply, symbol
from heterocell.engine.native.kernel import Kernel
from heterocell.engine.native.machine import WIDTH

X, Y = symbol("x"), symbol("y")
EDGES = [0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 5e-324, 1e-310, 1e308, math.inf, -math.inf, math.nan]
RANDOM = np.random.default_rng(0)


def run(expression, x, y=0.0):
    kernel = Kernel([X], [Y], [expression])
    x, y = np.broadcast_arrays(np.asarray(x, dtype=float), y)
    rows = (np.resize(each, (len(x) // WIDTH + 1, WIDTH)).astype(float) for each in (x, y))
    return np.concatenate([kernel(*pair)[0] for pair in zip(*rows, strict=True)])[: len(x)]


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "abs", "floor", "ceil", *ex.LIBM])
def test_functions_match_numpy(name):
    x = np.concatenate([EDGES, RANDOM.uniform(-750, 750, 999), np.exp(RANDOM.normal(0, 3, 999))])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    np.testing.assert_allclose(run(apply(name, X), x), expected, rtol=1e-15, atol=1e-323)


def test_powers_match_numpy():
    x, y = (grid.ravel() for grid in np.meshgrid(EDGES[:-3], EDGES[:-3]))
    x, y = np.append(x, RANDOM.lognormal(0, 3, 999)), np.append(y, RANDOM.normal(0, 3, 999))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(X**Y, x, y), x**y, rtol=3e-13, atol=1e-323)


def test_erfcx_matches_scipy():
    x = np.append(0, np.exp(RANDOM.normal(0, 4, 999)))
    np.testing.assert_allclose(run(apply("erfcx", X), x), special.erfcx(x), rtol=1e-13)


OPERATORS = ["add", "sub", "lt", "le", "eq", "and", "or", "mul"]
EXPRESSIONS = st.recursive(
    st.sampled_from([X, Y, ex.ZERO, ex.ONE, ex.constant(-2)]),
    lambda inner: (
        st.builds(apply, st.sampled_from(OPERATORS), inner, inner)
        | st.builds(apply, st.sampled_from(["neg", "not", "abs"]), inner)
        | st.builds(ex.select, inner, inner, inner)
    ),
    max_leaves=12,
)


@given(EXPRESSIONS)
def test_compiled_code_agrees_with_the_interpreter(expression):
    x, y = (grid.ravel() / 2 for grid in np.meshgrid(range(-2, 3), range(-2, 3)))
    assert (run(expression, x, y) == ex.evaluate([expression], {X: x, Y: y})[0]).all()


def test_long_code_hands_values_and_truths_from_piece_to_piece():
    terms = [X, Y]
    for _ in range(1500):
        near, far = terms[-1], terms[RANDOM.integers(len(terms))]
        terms += [near < far, ex.select(terms[len(terms) // 2], near * 0.5, far) + 0.25]
    outputs = [*terms[::97], X, ex.ONE, terms[-1]]
    x, y = RANDOM.integers(-9, 9, (2, 1, WIDTH)).astype(float)
    expected = np.broadcast_arrays(*ex.evaluate(outputs, {X: x[0], Y: y[0]}))
    assert (Kernel([X], [Y], outputs)(x, y) == expected).all()
