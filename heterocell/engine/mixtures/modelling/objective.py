"""A model's log posterior on some cells: evaluating it, and climbing it."""

from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.mixtures.likelihood.evaluation import scratch_for
from heterocell.engine.mixtures.likelihood.layout import Mode, Sums
from heterocell.engine.mixtures.likelihood.newton import Climbs, Work, maximise
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.terms import terms_of

# The gain in log-likelihood at which a climb stops: while searching, and for the result.
ROUGH, FINE = 1e-4, 1e-10
_STEPS, _FINE_STEPS, _AIMING_STEPS = 150, 1000, 25
_NO_TARGETS = np.zeros((1, 0, 0, 2))


class Points(NamedTuple):
    """By point: `values` of each span, and `collapsed` of each parameter."""

    x: Floats
    values: Floats
    collapsed: Bools


class Objective:
    def __init__(self, model: MixtureModel, cells: CellCounts, cancelled: Ints) -> None:
        self.model, self.cells, self.cancelled = model, cells, cancelled
        self.terms = terms_of(model.spec, cells, model.sample.reading.reach)
        self.unknowns = model.unknowns
        # Added to every value.
        self.offset = 0.0
        size, fields = model.size, model.offsets[-1]
        skyline = self.unknowns.row[-1] + size if size else 0
        shapes = (size, skyline, size, (size, 3), fields, (fields, fields))
        self._sums = Sums(*map(np.zeros, shapes))
        self._work = Work(*map(np.zeros, (size, skyline, size, skyline, size, size, size)))
        self._scratch = scratch_for(model.wiring)
        self.whole = np.array([[0, size, 0, len(self.terms.groups)]])

    @cached_property
    def condition(self) -> Ints:
        """Of each group that has cells here."""
        return self.model.groups.condition[self.terms.groups]

    @cached_property
    def spans(self) -> Ints:
        """For each condition with parameters of its own: their range, and that of its groups."""
        own = np.flatnonzero(np.isin(self.model.home, self.condition))
        homes, first, counts = np.unique(
            self.model.home[own], return_index=True, return_counts=True
        )
        groups = (np.searchsorted(self.condition, homes, side) for side in ("left", "right"))
        return np.column_stack([own[first], own[first] + counts, *groups])

    def holding(self, held: Bools, x: Floats) -> "Objective":
        """A twin in which some parameters stay as they are in x."""
        twin, (lower, upper) = copy(self), self.unknowns[:2]
        lower, upper = np.where(held, x, lower), np.where(held, x, upper)
        twin.unknowns = self.unknowns._replace(lower=lower, upper=upper)
        return twin

    def values(self, x: Floats) -> Floats:
        return self._run(x, self.whole, Mode.VALUE, 0).values[:, 0]

    def assess(self, x: Floats) -> Points:
        return self._run(x, self.whole, Mode.SUPPORT, 0)

    def maximise(
        self,
        x: Floats,
        tolerance: float = ROUGH,
        spans: Ints | None = None,
        near: bool = False,
        targets: Floats = _NO_TARGETS,
        steps: int = 0,
    ) -> Points:
        """`near`: the starts are close to their optimum. `targets` add a penalty."""
        steps, damping = (
            steps or (_FINE_STEPS if tolerance < ROUGH else _STEPS),
            1e-6 if near else 0.3,
        )
        spans = self.whole if spans is None else spans
        return self._run(x, spans, Mode.DERIVATIVES, steps, tolerance, damping, targets)

    def match_fields(
        self, x: Floats, targets: Floats, spans: Ints | None = None, tolerance: float = 1.0
    ) -> Floats:
        """Move each point until the fields are near its targets, without a look at the cells.

        `targets` is by point, group and field, and holds a value and a strength.
        """
        spans = self.whole if spans is None else spans
        steps = _AIMING_STEPS if tolerance > ROUGH else _STEPS
        return self._run(x, spans, Mode.TARGETS, steps, tolerance, 1e-3, targets).x

    def derivatives(self, x: Floats) -> tuple[Floats, sparse.csr_array, Floats]:
        """The gradient, the negative Hessian, and each parameter's natural weight."""
        self._run(x, self.whole, Mode.DERIVATIVES, 0)
        size, rows = self.model.size, self.unknowns.row
        lengths = np.arange(size) + 1 - self.unknowns.first
        columns = np.arange(lengths.sum()) - np.repeat(rows, lengths)
        parts = (self._sums.curvature.copy(), columns, np.append(0, lengths.cumsum()))
        lower = sparse.csr_array(parts, (size, size))
        curvature = lower + sparse.tril(lower, -1).T
        return self._sums.gradient.copy(), sparse.csr_array(curvature), self._sums.metric.copy()

    def _run(
        self,
        x: Floats,
        spans: Ints,
        mode: Mode,
        steps: int,
        tolerance: float = 0.0,
        damping: float = 0.0,
        targets: Floats = _NO_TARGETS,
    ) -> Points:
        x = np.array(x, dtype=float, order="C", ndmin=2)
        values, collapsed = np.empty((len(x), len(spans))), np.zeros(x.shape)
        climbs = Climbs(
            x,
            np.ascontiguousarray(spans),
            np.ascontiguousarray(targets),
            values,
            collapsed,
            int(mode),
            steps,
            tolerance,
            damping,
            self.cancelled,
        )
        model = self.model
        model.program.prepare({Mode.DERIVATIVES: 2, Mode.TARGETS: 1}.get(mode, 0))
        maximise(
            model.wiring, self.unknowns, self.terms, climbs, self._sums, self._work, *self._scratch
        )
        model.program.finish()
        return Points(x, values + self.offset, collapsed > 0)
