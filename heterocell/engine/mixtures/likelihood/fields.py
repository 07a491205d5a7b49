"""The kernel from a group's parameters to its fields, with their sparse derivatives."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.distributions.families import Family
from heterocell.engine.distributions.kernels import CensorType, addresses, probability
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.mixtures.likelihood.evaluation import tabulate, tabulation_space
from heterocell.engine.mixtures.likelihood.layout import plain
from heterocell.engine.native.kernel import Kernel


class FieldProgram:
    def __init__(
        self, outputs: Sequence[Expr], slots: Sequence[Expr], constants: Sequence[Expr]
    ) -> None:
        jacobian_entries = {
            (field, slot): slope
            for field, row in enumerate(gradients(outputs, slots))
            for slot, slope in row.items()
        }
        hessian_entries = {
            (field, slot, other): bend
            for (field, slot), row in zip(
                jacobian_entries, gradients(list(jacobian_entries.values()), slots), strict=True
            )
            for other, bend in row.items()
            if other <= slot
        }
        self.jacobian_entries = np.array(list(jacobian_entries), dtype=np.int64).reshape(-1, 2)
        self.hessian_entries = np.array(list(hessian_entries), dtype=np.int64).reshape(-1, 3)
        self.kernel = Kernel(
            slots, constants, [*outputs, *jacobian_entries.values(), *hessian_entries.values()]
        )
        self.address = self.kernel.address

    def prepare(self, order: int) -> None:
        """How many derivatives the calls to come need."""

    def finish(self) -> None:
        """Raise what went wrong in the calls since `prepare`."""

    def __call__(self, slots: Floats, constants: Floats, outputs: int) -> Floats:
        """The first outputs, for each column of the inputs."""
        self.prepare(1)
        which = np.arange(slots.shape[1])
        out = _run(
            self.kernel, (self.address, 0, 0), CensorType.EXACT, slots, constants, which, outputs
        )
        self.finish()
        return out


field_program = lru_cache(maxsize=64)(FieldProgram)


def probabilities(
    family: Family, seen: CensorType, bounds: Floats, fields: Floats, which: Ints, outputs: int = 1
) -> Floats:
    """The first outputs of a family's kernel, by column of bounds. `which` picks their fields."""
    kernel, setup = probability(family, seen)
    codes = kernel.address, setup.address, addresses(family, [seen])[-1]
    return _run(kernel, codes, seen, bounds, fields, which, outputs)


def _run(
    kernel: Kernel,
    codes: tuple[int, int, int],
    seen: CensorType,
    first: Floats,
    second: Floats,
    which: Ints,
    outputs: int,
) -> Floats:
    out = np.empty((outputs, len(which)))
    space = tabulation_space(len(first) + len(second), kernel.n_outputs)
    tabulate(*codes, int(seen), plain(first), plain(second), plain(which), out, space)
    return out
