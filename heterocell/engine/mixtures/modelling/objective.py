"""A mixture's log posterior on some cells, evaluated and maximised by compiled code."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.inference import objective as interface
from heterocell.engine.inference.objective import ROUGH, Derivatives
from heterocell.engine.inference.optimum import Points
from heterocell.engine.mixtures.likelihood.evaluation import scratch_for
from heterocell.engine.mixtures.likelihood.layout import Mode, Sums
from heterocell.engine.mixtures.likelihood.newton import Maximisations, Work, maximise
from heterocell.engine.mixtures.modelling.cells import CellCounts
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.terms import terms_of
from heterocell.schemas.observations import CensorType

# The most Newton steps: while searching, for the result, and to match fields roughly.
_STEPS = 150
_FINE_STEPS = 1000
_MATCHING_STEPS = 25
_NO_TARGETS = np.zeros((1, 0, 0, 2))


class MixtureObjective(interface.Objective):
    """The objective of a model on `cells`, which may be all of its sample's or others.

    A `rough` one is for searching: it takes narrow intervals at their midpoints.
    """

    def __init__(
        self, model: MixtureModel, cells: CellCounts, cancelled: Ints, rough: bool = False
    ) -> None:
        super().__init__(model.parameters, cancelled)
        self.model, self.cells = model, cells
        # By row: log widths and log Jacobians, which no parameter changes.
        constants = []
        if model.sample.scale.cofactor:
            constants.append(model.sample.scale.log_jacobians(cells.rows))
        if rough and (cells.rows.kind == CensorType.INTERVAL).any():
            cells, log_widths = cells.at_midpoints(any(p.family.positive for p in model.spec.parts))
            constants.append(log_widths)
        self.terms = terms_of(model.spec, cells, model.sample.reading.reach)
        self.unknowns = model.unknowns
        # Added to every value, so that binned cells can agree with all cells at the optimum.
        self.offset = 0.0
        # Running sums of the constants over the groups.
        self._constants = np.zeros(len(self.terms.groups) + 1)
        for each in constants:
            by_group = np.bincount(cells.group, cells.rows.cells * each)
            self._constants[1:] += by_group[self.terms.groups].cumsum()
        size, fields = model.size, model.offsets[-1]
        skyline = self.unknowns.row[-1] + size if size else 0
        shapes = (size, skyline, size, (size, 3), fields, (fields, fields))
        self._sums = Sums(*map(np.zeros, shapes))
        self._work = Work(*map(np.zeros, (size, skyline, size, skyline, size, size, size)))
        self._scratch = scratch_for(model.wiring)
        self._whole = np.array([[0, size, 0, len(self.terms.groups)]])

    @cached_property
    def condition(self) -> Ints:
        """The condition of each group that has cells here."""
        return self.model.groups.condition[self.terms.groups]

    @cached_property
    def spans(self) -> Ints:
        """A row for each condition with parameters of its own: their range, and its groups'."""
        spans = self.all_spans
        return spans[(spans[:, 0] < spans[:, 1]) & (spans[:, 2] < spans[:, 3])]

    @cached_property
    def all_spans(self) -> Ints:
        """`spans` with a row for every condition, whose ranges may be empty."""
        conditions = np.arange(len(self.model.present))
        own = np.flatnonzero(self.model.home >= 0)
        first, last, *groups = (
            np.searchsorted(each, conditions, side)
            for each in (self.model.home[own], self.condition)
            for side in ("left", "right")
        )
        low = np.append(own, 0)[first]
        return np.column_stack([low, low + last - first, *groups])

    def holding(self, held: Bools, x: Floats) -> Self:
        twin = super().holding(held, x)
        twin.unknowns = self.unknowns._replace(lower=twin.lower, upper=twin.upper)
        return twin

    def tied_to(self, collapsed: Ints) -> Bools:
        """Return the given spreads, the rest of their components, and those groups' weights."""
        model = self.model
        held = np.zeros(model.size + len(model.fixed), dtype=bool)
        owned = np.isin(model.wiring.owners, collapsed)
        for s, slot in enumerate(model.spec.slots):
            if slot in model.spec.logits.values():
                held[model.slots[owned.any(axis=1), s]] = True
            elif slot.owner >= 0:
                held[model.slots[owned[:, slot.owner], s]] = True
        held[collapsed] = True
        return held[: model.size]

    def value_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        return float(self._run(x, Mode.DERIVATIVES).values[0, 0]), self._sums.gradient.copy()

    def values(self, x: Floats) -> Floats:
        return self._run(x, Mode.VALUE).values[:, 0]

    def assess(self, x: Floats, spans: Ints | None = None) -> Points:
        return self._run(x, Mode.SUPPORT, spans)

    def maximise(
        self,
        x: Floats,
        tolerance: float = ROUGH,
        spans: Ints | None = None,
        near: bool = False,
        targets: Floats = _NO_TARGETS,
        steps: int = 0,
    ) -> Points:
        """Return the local maximum from each start, by the compiled damped Newton method.

        Each of `spans` is maximised alone, with the other parameters held. `targets` add a penalty,
        as in `match_fields`, and `steps` limits the iterations.
        """
        steps = steps or (_FINE_STEPS if tolerance < ROUGH else _STEPS)
        damping = 1e-6 if near else 0.3
        if spans is not None or len(self.model.present) == 1 or not self.model.separable:
            return self._run(x, Mode.DERIVATIVES, spans, steps, tolerance, damping, targets)
        # Together, all conditions would take as many steps as the slowest, and its damping.
        found = self._run(x, Mode.DERIVATIVES, self.all_spans, steps, tolerance, damping, targets)
        values = (found.values - self.offset).sum(axis=1, keepdims=True) + self.offset
        return found._replace(values=values)

    def match_fields(
        self, x: Floats, targets: Floats, spans: Ints | None = None, tolerance: float = 1.0
    ) -> Floats:
        """Return each point moved until its fields are near the targets. The cells play no part.

        `targets` has the shape (points, groups, fields, 2), and holds a value and a strength.
        """
        steps = _MATCHING_STEPS if tolerance > ROUGH else _STEPS
        return self._run(x, Mode.TARGETS, spans, steps, tolerance, 1e-3, targets).x

    def derivatives(self, x: Floats) -> Derivatives:
        self._run(x, Mode.DERIVATIVES)
        size = self.model.size
        lengths = np.arange(size) + 1 - self.unknowns.first
        columns = np.arange(lengths.sum()) - np.repeat(self.unknowns.row, lengths)
        parts = (self._sums.curvature.copy(), columns, np.append(0, lengths.cumsum()))
        lower = sparse.csr_array(parts, (size, size))
        curvature = lower + sparse.tril(lower, -1).T
        per_cell = self._sums.metric / np.maximum(self.model.reached_cells, 1)
        return Derivatives(self._sums.gradient.copy(), sparse.csr_array(curvature), per_cell)

    def _run(
        self,
        x: Floats,
        mode: Mode,
        spans: Ints | None = None,
        steps: int = 0,
        tolerance: float = 0.0,
        damping: float = 0.0,
        targets: Floats = _NO_TARGETS,
    ) -> Points:
        x = np.array(x, dtype=float, order="C", ndmin=2)
        spans = np.ascontiguousarray(self._whole if spans is None else spans)
        targets = np.ascontiguousarray(targets)
        values, collapsed = np.empty((len(x), len(spans))), np.zeros(x.shape)
        options = int(mode), steps, tolerance, damping
        runs = Maximisations(x, spans, targets, values, collapsed, *options, self.cancelled)
        model = self.model
        model.program.prepare({Mode.DERIVATIVES: 2, Mode.TARGETS: 1}.get(mode, 0))
        maximise(
            model.wiring, self.unknowns, self.terms, runs, self._sums, self._work, *self._scratch
        )
        model.program.finish()
        if mode != Mode.TARGETS:
            values += self._constants[spans[:, 3]] - self._constants[spans[:, 2]]
        return Points(x, values + self.offset, collapsed > 0)
