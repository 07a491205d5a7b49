"""The kernel from a group's parameters to its fields, with their sparse derivatives."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.distributions.family import Family
from heterocell.engine.distributions.kernels import addresses, probability
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.mixtures.likelihood.evaluation import tabulate, tabulation_space
from heterocell.engine.mixtures.likelihood.layout import plain
from heterocell.engine.native.kernel import Kernel
from heterocell.schemas.observations import CensorType


class FieldProgram:
    """Compiled formulas that give a group's fields, with their nonzero derivatives.

    The kernel's outputs are the fields, then one value for each row (field, slot) of
    `jacobian_entries`, then one for each row (field, slot, slot) of `hessian_entries`.
    """

    def __init__(
        self, outputs: Sequence[Expr], slots: Sequence[Expr], constants: Sequence[Expr]
    ) -> None:
        jacobian_entries = {
            (field, slot): derivative
            for field, row in enumerate(gradients(outputs, slots))
            for slot, derivative in row.items()
        }
        hessian_entries = {
            (field, slot, other): second
            for (field, slot), row in zip(
                jacobian_entries, gradients(list(jacobian_entries.values()), slots), strict=True
            )
            for other, second in row.items()
            if other <= slot
        }
        self.jacobian_entries = np.array(list(jacobian_entries), dtype=np.int64).reshape(-1, 2)
        self.hessian_entries = np.array(list(hessian_entries), dtype=np.int64).reshape(-1, 3)
        self.kernel = Kernel(
            slots, constants, [*outputs, *jacobian_entries.values(), *hessian_entries.values()]
        )
        self.address = self.kernel.address

    def prepare(self, order: int) -> None:
        """Say up to which order the next calls need derivatives. Only ODE fields use this."""

    def finish(self) -> None:
        """Raise any error from the calls since `prepare`."""

    def __call__(self, slots: Floats, constants: Floats, outputs: int) -> Floats:
        """Return the kernel's first outputs, with the shape (outputs, columns of `slots`)."""
        self.prepare(1)
        which = np.arange(slots.shape[1])
        out = _run(
            self.kernel, (self.address, 0, 0), CensorType.EXACT, slots, constants, which, outputs
        )
        self.finish()
        return out


field_program = lru_cache(maxsize=64)(FieldProgram)


def probabilities(
    family: Family,
    censor_type: CensorType,
    bounds: Floats,
    fields: Floats,
    which: Ints,
    outputs: int = 1,
) -> Floats:
    """Return a family's log probability and its derivatives, with the shape (outputs, rows).

    `bounds` has a column for each row, and `which` picks each row's column of `fields`.
    """
    kernel, setup = probability(family, censor_type)
    codes = kernel.address, setup.address, addresses(family, [censor_type])[-1]
    return _run(kernel, codes, censor_type, bounds, fields, which, outputs)


def _run(
    kernel: Kernel,
    codes: tuple[int, int, int],
    censor_type: CensorType,
    first: Floats,
    second: Floats,
    which: Ints,
    outputs: int,
) -> Floats:
    out = np.empty((outputs, len(which)))
    space = tabulation_space(len(first) + len(second), kernel.n_outputs)
    tabulate(*codes, int(censor_type), plain(first), plain(second), plain(which), out, space)
    return out
