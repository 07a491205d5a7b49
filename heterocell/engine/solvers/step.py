"""The interface of a step method."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas.expression import Expr


class StepKernels(NamedTuple):
    """The expressions that a step evaluates, which are compiled for each model.

    `stage` and `prepare` become `Code.stage` and `Code.prepare`. Both read an array of the states,
    the time and then the symbols in `inputs`. `prepare` is for work that all stages share: the
    step stores its outputs from `Code.prepared_row` on, and `stage` names them by `prepared`.
    """

    stage: Sequence[Expr]
    inputs: Sequence[Expr] = ()
    prepare: Sequence[Expr] = ()
    prepared: Sequence[Expr] = ()


class StepMethod(NamedTuple):
    """A one-step method with an error estimate and dense output.

    `kernels(states, rates)` returns what the step evaluates. `step(code, space)`, decorated with
    `by_address`, goes from `space.state` by `space.h[0]` in every lane. It may use `space.trial`
    and `n_stages` times n rows of `space.stages`, and it fills in, for each state i:

    - `ahead[i]`: the value at the end of the step, with the time in `ahead[n]`.
    - `errors[i]`: the size of the local error, which is O(h^error_order). Infinity rejects a step.
    - `feedback[i]`: 1 where the state may feed its own growth, and so that of its error; else 0.
    - `dense[3 i : 3 i + 3]`: the coefficients of `dense_output.dense_value`. They are read only
      in lanes where `space.needs_dense[0]` is 1.

    `stiff` says whether the method can solve stiff problems.
    """

    kernels: Callable[[Sequence[Expr], Sequence[Expr]], StepKernels]
    step: Callable[..., int]
    n_stages: int
    error_order: int
    stiff: bool


def lower_triangle(rows: list[list[float]]) -> Floats:
    """Return the square matrix that has these rows below its diagonal, and zeros elsewhere."""
    return np.array([row + [0.0] * (len(rows) + 1 - len(row)) for row in [[], *rows]])
