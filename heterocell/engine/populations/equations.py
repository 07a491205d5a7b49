"""What a job compiles. Jobs that differ only in their cells' values share it within a worker."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeVar

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import ZERO, Expr, symbol
from heterocell.engine.formulas.parser import parse
from heterocell.engine.models.network import TIME, Event
from heterocell.engine.models.sbml import read_network
from heterocell.engine.models.system import build_system, given_input, stored
from heterocell.engine.populations.rhythms import (
    REACHED,
    RESOLUTION,
    CrossingLevels,
    MidRange,
    add_counter,
)
from heterocell.engine.solvers.noise import Noise, channels_of
from heterocell.engine.solvers.program import ObservedSystem, Watched
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.readouts import Crossing, Readout, Rhythm, ValueAt
from heterocell.schemas.simulation import Intervention, Method

_Item = TypeVar("_Item")


def column_input(name: str) -> Expr:
    """Return the input that holds a cell's value in a column that a threshold uses."""
    return symbol(("column", name))


class Treatment(NamedTuple):
    """An intervention without its numbers, which are inputs. In `formulas`, None is a number."""

    position: int
    formulas: tuple[tuple[str, str | None], ...]

    @classmethod
    def of(cls, position: int, intervention: Intervention) -> "Treatment":
        """Return the treatment of the intervention at a position in its list."""
        values = intervention.set.items()
        return cls(position, tuple((k, v if isinstance(v, str) else None) for k, v in values))

    def input(self, name: str | None = None) -> Expr:
        """Return the input that holds the number given for a name, or without one the time."""
        return symbol(("treatment", self, name))


class Outline(NamedTuple):
    """All that a job's machine code depends on, as a key to cache it by.

    `given` names what each cell gives a value. `resting` names what has a value of its own at rest,
    and is None without a steady state. `columns` names the columns of a table that thresholds use.
    """

    sbml: str
    given: tuple[str, ...]
    treatments: tuple[Treatment, ...]
    readouts: tuple[tuple[str, Readout], ...]
    trajectories: tuple[tuple[str, str], ...]
    method: Method
    molecules_per_unit: float
    resting: tuple[str, ...] | None
    columns: tuple[str, ...] = ()


class Equations:
    """A model with a job's inputs, interventions and readouts.

    `places` holds each readout's index among the crossings, the peaks or the sampled values.
    `steady_inputs` holds, by index, the input of each value that is taken from the steady state.
    `mid_ranges` holds the default thresholds of counts and periods, which a first run finds.
    """

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.network = read_network(outline.sbml)
        given = {name: given_input(name) for name in outline.given}
        self.inputs = [*given.values(), *map(column_input, outline.columns)]
        events = [self._event(treatment) for treatment in outline.treatments]
        system = build_system(self.network, given, events, outline.molecules_per_unit)
        self._system = system
        self.steady_inputs: dict[int, Expr] = {}
        if outline.resting is not None:
            reset = {stored(name) for name in outline.resting}
            kept = {i: name for i, name in enumerate(system.at_rest()[1]) if name not in reset}
            self.steady_inputs = {i: symbol(("steady", i)) for i in kept}
            system = system.after_rest({name: self.steady_inputs[i] for i, name in kept.items()})
        # Readouts add states and events to this copy.
        self.system = replace(
            system,
            initial=dict(system.initial),
            rates=dict(system.rates),
            factors=dict(system.factors),
            events=list(system.events),
        )
        self.watched = Watched()
        self.mid_ranges: list[MidRange] = []
        self._counters: dict[Rhythm, tuple[Expr, Expr]] = {}
        self.places = {name: self._watch(name, readout) for name, readout in outline.readouts}
        self.trajectory_places = [
            _place(self.watched.sampled, self._formula(formula, f"trajectories.of.{name}"))
            for name, formula in outline.trajectories
        ]

    @property
    def rhythm_inputs(self) -> list[Expr]:
        """The inputs that counts and periods need, if there are any."""
        levels = [each for mid_range in self.mid_ranges for each in mid_range.inputs]
        return [RESOLUTION, *levels] if self._counters else []

    @cached_property
    def observed(self) -> ObservedSystem:
        """The system of the run. Its inputs are `inputs`, `steady_inputs` and `rhythm_inputs`."""
        noise = None
        if self.outline.method != "ode":
            channels = channels_of(self.network, self._system, self.outline.molecules_per_unit)
            noise = Noise(channels, jumps=self.outline.method == "ssa")
        inputs = [*self.inputs, *self.steady_inputs.values(), *self.rhythm_inputs]
        return ObservedSystem(self.system, inputs, self.watched, noise)

    @cached_property
    def at_rest(self) -> ObservedSystem:
        """The system that leads to the steady state: time stands still, and no event fires."""
        system, values = self._system.at_rest()
        return ObservedSystem(system, self.inputs, Watched(sampled=list(values.values())))

    def _event(self, treatment: Treatment) -> Event:
        """Return the event of a treatment, and add its time and its numbers to the inputs."""
        self.inputs.append(delay := treatment.input())
        assignments = {}
        for name, formula in treatment.formulas:
            if formula:
                field = f"interventions: {name}"
                assignments[name] = parse(formula, field, self.network.symbol_named)
            else:
                assignments[name] = treatment.input(name)
                self.inputs.append(assignments[name])
        # Triggered at the start and delayed, it needs no watching in each step.
        priority = ex.constant(math.inf)
        return Event(ex.ONE, assignments, delay, priority, values_from_trigger_time=False)

    def _formula(self, formula: str, field: str) -> Expr:
        return self.system.resolve(parse(formula, field, self.network.symbol_named))

    def _at_start(self, formula: str | float, field: str) -> Expr:
        """Return a threshold: a formula of the values that the cell starts with."""

        def named(name: str) -> Expr:
            if name in self.outline.columns:
                return column_input(name)
            if (found := self.network.symbol_named(name)) is TIME:
                raise InvalidInputError(
                    "a threshold does not move with time. Subtract the moving part in 'of', and "
                    "give the threshold 0."
                )
            return found

        value = self.system.resolve(parse(formula, field, named))
        return ex.substitute([value], {**self.system.initial, TIME: ZERO})[0]

    def _watch(self, name: str, readout: Readout) -> int:
        """Add what a readout needs to `watched`, and return its index there."""
        value = self._formula(readout.of, f"readouts.{name}.of")
        if isinstance(readout, Crossing):
            threshold = self._at_start(readout.threshold, f"readouts.{name}.threshold")
            excess = (value - threshold) * (1 if readout.direction == "up" else -1)
            size = abs(value) + abs(threshold)
            excess += REACHED * abs(threshold)
            return _place(self.watched.crossings, (excess, size, readout.window))
        if isinstance(readout, Rhythm):
            count, period = self._counter(name, value, readout)
            return _place(self.watched.sampled, count if readout.type == "count" else period)
        if isinstance(readout, ValueAt) or readout.type == "final":
            return _place(self.watched.sampled, value)
        if readout.type == "integral":
            return _place(self.watched.sampled, self._integral(name, value, *readout.window))
        if readout.type == "slope":
            return _place(self.watched.sampled, self._slope(name, value, *readout.window))
        highest = -value if readout.type == "min" else value
        return _place(self.watched.peaks, (highest, readout.window))

    def _counter(self, name: str, value: Expr, readout: Rhythm) -> tuple[Expr, Expr]:
        """Return the count and the period of a readout's crossings, which share one counter."""
        key = readout.model_copy(update={"type": "count"})
        if key in self._counters:
            return self._counters[key]
        sign = 1 if readout.direction == "up" else -1
        value *= sign
        start, end = readout.window
        if readout.threshold is None:
            levels = CrossingLevels(*(symbol((field, name)) for field in CrossingLevels._fields))
            peaks = [(v, window) for window in ((start, end), (0.0, end)) for v in (value, -value)]
            self.mid_ranges.append(MidRange(levels, [_place(self.watched.peaks, p) for p in peaks]))
        else:
            threshold = reset = self._at_start(readout.threshold, f"readouts.{name}.threshold")
            if readout.reset is not None:
                reset = self._at_start(readout.reset, f"readouts.{name}.reset")
            levels = CrossingLevels(threshold * sign, reset * sign)
        self._counters[key] = add_counter(self.system, name, value, levels, start)
        return self._counters[key]

    def _slope(self, name: str, value: Expr, start: float, end: float) -> Expr:
        """Return the least-squares slope since `start`, from the value's first two integrals."""
        area = self._integral(name, value, start, end)
        twice = symbol(("second integral", name))
        self.system.initial[twice] = ZERO
        self.system.rates[twice] = area
        span = TIME - start
        # By parts, the integral of (time - middle) * value is span / 2 * area - twice.
        return (6 * area - 12 * twice / span) / span / span

    def _integral(self, name: str, value: Expr, start: float, end: float) -> Expr:
        """Add a state that sums up the value from `start` to `end`, and return its symbol."""
        # A ratio of species that start at 0 has no value at that one instant.
        if start > 0 or any(node.op in ("div", "log") for node in ex.walk([value])):
            value = ex.select(ex.constant(start) < TIME, value, 0)
        if end < math.inf:
            value = ex.select(ex.constant(end) > TIME, value, 0)
        area = symbol(("integral", name))
        self.system.initial[area] = ZERO
        self.system.rates[area] = value
        return area


def _place(items: list[_Item], item: _Item) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)


equations_for = lru_cache(maxsize=16)(Equations)
