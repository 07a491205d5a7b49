"""Compiles a system, with what is to be recorded of it, to the kernels that the loops call."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Ints
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, ZERO, Expr, apply, select, symbol
from heterocell.engine.formulas.hoisting import hoist
from heterocell.engine.models.network import TIME
from heterocell.engine.models.system import System, stored
from heterocell.engine.native.kernel import Kernel
from heterocell.engine.native.machine import WIDTH
from heterocell.engine.solvers import linear, noise, saturation
from heterocell.engine.solvers.events import MAX_WAITING, Events
from heterocell.engine.solvers.switches import Guard, Switches, landmarks
from heterocell.engine.solvers.workspace import Code, Space, new_space
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.simulation import Method

_SHIFT, _TIME_WEIGHT = symbol(("shift",)), symbol(("time weight",))
# With fixed pivots, one that is this much below the shift would magnify rounding.
_SMALLEST_PIVOT = 1e-6
_HOT = ("factor", "stage", "denominators")


Window = tuple[float, float]
"""The first and the last time at which a value is watched."""


@dataclass
class Watched:
    """Expressions in the system's terms."""

    # Each is to reach 0 from below, and comes with the size of what is compared.
    crossings: list[tuple[Expr, Expr, Window]] = field(default_factory=list)
    peaks: list[tuple[Expr, Window]] = field(default_factory=list)
    sampled: list[Expr] = field(default_factory=list)


class _Step(NamedTuple):
    factor: list[Expr]
    # What `stage` calls the outputs of `factor`.
    kept: list[Expr]
    stage: list[Expr]
    # What follows the states in the first array of `stage`.
    rows: list[Expr]


class Program:
    """Writing it out refuses what the method cannot do. It is compiled on first use."""

    def __init__(
        self,
        system: System,
        inputs: Sequence[Expr],
        watched: Watched,
        method: Method = "ode",
        channels: Sequence[noise.Channel] = (),
    ) -> None:
        self.system, self.method, self.states = system, method, list(system.rates)
        switches = Switches(self.states)
        rates = _without_negative_bases(switches.latch(list(system.rates.values())), system)
        channels = [replace(c, propensity=switches.latch([c.propensity])[0]) for c in channels]
        searched = [(value, window) for value, _, window in watched.crossings] + watched.peaks
        readouts = switches.latch([value for value, _ in searched])
        self.windows = np.array([window for _, window in searched], dtype=float).reshape(-1, 2)
        switches.latch([event.trigger for event in system.events])
        guards = list(switches.guards)
        marks = landmarks(rates, self.states) if method == "ode" else []
        # A count can land exactly on a switch, so the stochastic methods look too early instead.
        lateness = 1 if method == "ode" else -1
        tracked = [*readouts, *(g.excess - lateness * g.margin() for g in guards), *marks]
        sizes = [size for _, size, _ in watched.crossings]
        sizes += [abs(peak) for peak, _ in watched.peaks]
        sizes += [*(guard.size for guard in guards), *map(abs, marks)]
        plain = [*readouts, *(guard.excess for guard in guards), *marks]
        curved = method == "ode" and _any_nonlinear(plain, [*self.states, TIME])
        self.timed = TIME in ex.symbols_in(rates)
        self.tracked_states = self._used(tracked + sizes)
        self.sampled_states = self._used(watched.sampled)
        denominators = saturation.denominators(rates, self.states) if method == "ode" else []
        if method == "ode":
            step = _rosenbrock(self.states, rates)
        else:
            _refuse_smooth_time(channels, rates, readouts)
            step = self._random_step(channels, rates, guards)
        self._discrete = [name for name in system.initial if name not in system.rates]
        self._inputs, self._base = inputs, [*inputs, *self._discrete, *switches.latches]
        self._outputs = {
            "factor": step.factor,
            "stage": step.stage,
            "track": tracked + (sizes if curved else []),
            "sample": watched.sampled,
            "denominators": denominators,
            "inspect": [*switches.latches.values(), *self._event_values(switches)],
        }
        self._derived, self._stage_rows = hoist(self._outputs, self._base, _HOT), step.rows
        self._constants = [*self._base, *self._derived.values(), *step.kept]
        self._layout = partial(
            Code,
            n=len(self.states),
            n_inputs=len(inputs),
            latch_row=len(inputs) + len(self._discrete),
            derived_row=len(self._base),
            linear_row=len(self._base) + len(self._derived),
            n_noises=0 if method == "ode" else len(step.rows) - 2,
            n_denominators=len(denominators),
            n_crossings=len(watched.crossings),
            n_peaks=len(watched.peaks),
            n_guards=len(guards),
            n_landmarks=len(marks),
            curved=curved,
            jumps=method == "ssa",
        )

    @cached_property
    def _kernels(self) -> dict[str, Kernel]:
        kernels = {
            "start": Kernel(self._inputs, [], self._initial()),
            "derive": Kernel(self._base, [], list(self._derived)),
        }
        for name, outputs in self._outputs.items():
            rows = self._stage_rows if name == "stage" else [TIME, _SHIFT]
            kernels[name] = Kernel([*self.states, *rows], self._constants, outputs)
        return kernels

    @cached_property
    def code(self) -> Code:
        addresses: dict[str, Any] = {name: k.address for name, k in self._kernels.items()}
        return self._layout(**addresses)

    def new_space(self) -> Space:
        widest = max(kernel.n_outputs for kernel in self._kernels.values())
        return new_space(self.code, len(self._constants), widest, len(self.system.events))

    def new_events(self) -> Events:
        events = self.system.events
        counts = [len(event.assignments) for event in events]
        table = [
            (
                e.true_before_start,
                e.persistent,
                e.values_from_trigger_time,
                e.fails_cell,
                end - n,
                n,
            )
            for e, n, end in zip(events, counts, np.cumsum(counts), strict=True)
        ]
        rows = {name: row for row, name in enumerate([*self.states, *self._base])}
        targets = [rows[stored(name)] for event in events for name in event.assignments]
        return Events(
            np.array(table, dtype=np.int64).reshape(-1, 6),
            np.array(targets, dtype=np.int64),
            np.empty((WIDTH, MAX_WAITING + len(events), 2 + max(counts, default=0))),
        )

    def _used(self, expressions: Sequence[Expr]) -> Ints:
        used = set(ex.symbols_in(expressions))
        return np.array([i for i, state in enumerate(self.states) if state in used], dtype=np.int64)

    def _initial(self) -> list[Expr]:
        initial = self.system.initial
        values = [initial[state] for state in self.states]
        if self.method == "ssa":
            values = [apply("floor", value + 0.5) for value in values]
        volumes = [self.system.factors.get(state, ONE) for state in self.states]
        volumes = ex.substitute(volumes, {**initial, TIME: ZERO})
        return [*values, *volumes, *(initial[name] for name in self._discrete)]

    def _random_step(
        self, channels: Sequence[noise.Channel], rates: Sequence[Expr], guards: Sequence[Guard]
    ) -> _Step:
        build, n_noises = noise.gillespie_step, 2
        if self.method == "cle":
            build, n_noises = noise.langevin_step, 2 * len(channels)
        by_state = dict(zip(self.states, rates, strict=True))
        stage = build(channels, by_state, self.system.species, guards)
        return _Step([], [], stage, [TIME, noise.TIME_LEFT, *map(noise.uniform, range(n_noises))])

    def _event_values(self, switches: Switches) -> list[Expr]:
        values = []
        for event in self.system.events:
            priority = event.priority or ex.constant(-math.inf)
            values += [*switches.widen_equalities([event.trigger]), event.delay, priority]
        for event in self.system.events:
            for name, value in event.assignments.items():
                factor = self.system.factors[stored(name)]
                whole = self.method == "ssa" and stored(name) in self.system.species
                values += [apply("floor", value * factor + 0.5), ONE] if whole else [value, factor]
        return values


def _without_negative_bases(rates: Sequence[Expr], system: System) -> list[Expr]:
    """A stage can put a species a hair below 0, where a Hill term would have no value."""
    signed = [state for state in system.rates if state not in system.species]
    signed += [node for node in ex.walk(rates) if node.op in ("sub", "neg", "log", *ex.LIBM)]
    moving = ex.depending_on(rates, system.rates)
    positive = moving - ex.depending_on(rates, [TIME, *(node for node in signed if node in moving)])

    def clipped(node: Expr, args: list[Expr]) -> Expr | None:
        if node.op not in ("pow", "sqrt") or node.args[0] not in positive:
            return None
        whole = ex.equal(apply("floor", args[1]), args[1]) if node.op == "pow" else ZERO
        return apply(node.op, select(whole, args[0], ex.maximum(args[0], 0)), *args[1:])

    return ex.rebuild(rates, clipped)


def _any_nonlinear(values: Sequence[Expr], variables: Sequence[Expr]) -> bool:
    slopes = [slope for row in gradients(values, variables) for slope in row.values()]
    return not set(variables).isdisjoint(ex.symbols_in(slopes))


def _rosenbrock(states: Sequence[Expr], rates: Sequence[Expr]) -> _Step:
    n = len(states)
    slopes = linear.finite_slopes(gradients(rates, [*states, TIME]))
    in_time = {i: row.pop(n) for i, row in enumerate(slopes) if n in row}
    factors = linear.factorize(slopes, _SHIFT)
    inverses = [factors.entries[i, i] for i in range(n)]
    largest = reduce(ex.maximum, map(abs, inverses), ZERO)
    # The determinant turns negative once a mode grows faster than the step can follow.
    sign = reduce(lambda so_far, each: select(each < 0, -so_far, so_far), inverses, ONE)
    sound = apply("and", largest * _SHIFT < 1 / _SMALLEST_PIVOT, sign > 0)
    factor = [sound, *factors.entries.values(), *in_time.values()]
    kept = [symbol(("kept", row)) for row in range(len(factor))]
    memory = [symbol(("memory", i)) for i in range(n)]
    right_side = [rate + remembered for rate, remembered in zip(rates, memory, strict=True)]
    for i, name in zip(in_time, kept[1 + len(factors.entries) :], strict=True):
        right_side[i] += _TIME_WEIGHT * name
    stage = linear.solve(factors, kept[1 : 1 + len(factors.entries)], right_side)
    return _Step(factor, kept, stage, [TIME, _TIME_WEIGHT, *memory])


def _refuse_smooth_time(
    channels: Sequence[noise.Channel], rates: Sequence[Expr], readouts: Sequence[Expr]
) -> None:
    subjects = [(f"the rate of {channel.reaction!r}", [channel.propensity]) for channel in channels]
    for subject, expressions in [*subjects, ("a readout", [*rates, *readouts])]:
        if TIME in ex.symbols_in(expressions):
            raise InvalidInputError(
                f"method: {subject} changes smoothly with time, which the stochastic methods "
                "cannot follow exactly. Make it piecewise constant, or use 'ode'."
            )
