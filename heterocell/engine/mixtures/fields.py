"""The kernel from a group's parameters to its fields, with their sparse derivatives."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.mixtures.families import Family
from heterocell.engine.mixtures.kernels import Seen, addresses, probability
from heterocell.engine.mixtures.layout import plain
from heterocell.engine.mixtures.likelihood import tabulate, tabulation_space
from heterocell.engine.native.kernel import Kernel


class FieldProgram:
    def __init__(
        self, outputs: Sequence[Expr], slots: Sequence[Expr], constants: Sequence[Expr]
    ) -> None:
        slopes = {
            (field, slot): slope
            for field, row in enumerate(gradients(outputs, slots))
            for slot, slope in row.items()
        }
        bends = {
            (field, slot, other): bend
            for (field, slot), row in zip(
                slopes, gradients(list(slopes.values()), slots), strict=True
            )
            for other, bend in row.items()
            if other <= slot
        }
        self.slopes = np.array(list(slopes), dtype=np.int64).reshape(-1, 2)
        self.bends = np.array(list(bends), dtype=np.int64).reshape(-1, 3)
        self.kernel = Kernel(slots, constants, [*outputs, *slopes.values(), *bends.values()])
        self.address = self.kernel.address

    def prepare(self, order: int) -> None:
        """How many derivatives the calls to come need."""

    def finish(self) -> None:
        """Raise what went wrong in the calls since `prepare`."""

    def __call__(self, slots: Floats, constants: Floats, outputs: int) -> Floats:
        """The first outputs, for each column of the inputs."""
        self.prepare(1)
        which = np.arange(slots.shape[1])
        out = _run(self.kernel, (self.address, 0, 0), Seen.EXACT, slots, constants, which, outputs)
        self.finish()
        return out


field_program = lru_cache(maxsize=64)(FieldProgram)


def probabilities(
    family: Family, seen: Seen, bounds: Floats, fields: Floats, which: Ints, outputs: int = 1
) -> Floats:
    """The first outputs of a family's kernel, by column of bounds. `which` picks their fields."""
    kernel, setup = probability(family, seen)
    codes = kernel.address, setup.address, addresses(family, [seen])[-1]
    return _run(kernel, codes, seen, bounds, fields, which, outputs)


def _run(
    kernel: Kernel,
    codes: tuple[int, int, int],
    seen: Seen,
    first: Floats,
    second: Floats,
    which: Ints,
    outputs: int,
) -> Floats:
    out = np.empty((outputs, len(which)))
    space = tabulation_space(len(first) + len(second), kernel.n_outputs)
    tabulate(*codes, int(seen), plain(first), plain(second), plain(which), out, space)
    return out
