"""Compiles a system, with what is to be recorded of it, to the kernels that the loops call."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, ZERO, Expr, apply, select
from heterocell.engine.formulas.hoisting import hoist
from heterocell.engine.models.network import TIME
from heterocell.engine.models.system import System, stored
from heterocell.engine.native.kernel import Kernel
from heterocell.engine.native.machine import WIDTH, with_fixed_types
from heterocell.engine.native.precision import DOUBLE, SINGLE
from heterocell.engine.native.procedure import CompiledProcedure, Procedure, operations
from heterocell.engine.solvers.delays import Delays
from heterocell.engine.solvers.loops import saturation
from heterocell.engine.solvers.loops.events import MAX_WAITING, Events
from heterocell.engine.solvers.loops.integrator import integrate
from heterocell.engine.solvers.loops.random_walk import walk
from heterocell.engine.solvers.methods import DEFAULT_METHOD, method_named
from heterocell.engine.solvers.noise import Channel, Noise, step_kernel
from heterocell.engine.solvers.pruning import without_unused_states
from heterocell.engine.solvers.pulses import breakpoints, state_terms
from heterocell.engine.solvers.searches import with_searches
from heterocell.engine.solvers.steps.code import SteppedSystem, record_step
from heterocell.engine.solvers.switches import Guard, Switches
from heterocell.engine.solvers.workspace import (
    Batch,
    Code,
    LoopSettings,
    Space,
    first_rows,
    new_space,
)
from heterocell.schemas.problems import InvalidInputError

# The kernels that run in every step.
_HOT = ("step", "denominators")
# By whether a step is in single precision, its fixed cost and that of each of its operations. They
# were fitted to the times of published models.
_COSTS = {False: (550, 1.0), True: (700, 0.58)}
# Likewise, how far rounding can move the dense output, as a share of the state.
_ROUNDING = {False: 1e-13, True: 1e-5}
_INTEGRATE, _WALK = with_fixed_types(integrate), with_fixed_types(walk)

Window = tuple[float, float]
"""The first and the last time at which a value is watched."""


@dataclass
class Watched:
    """What a run records, as expressions in the system's terms.

    A crossing is a value that is to reach 0 from below, the size of the terms that it compares,
    and its window. `SolverOptions.samples` says when each of `sampled` is read.
    """

    crossings: list[tuple[Expr, Expr, Window]] = field(default_factory=list)
    peaks: list[tuple[Expr, Window]] = field(default_factory=list)
    sampled: list[Expr] = field(default_factory=list)

    def expressions(self) -> list[Expr]:
        """Return all that is evaluated."""
        compared = [each for value, size, _ in self.crossings for each in (value, size)]
        return [*compared, *(value for value, _ in self.peaks), *self.sampled]

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> "Watched":
        """Return the same, with each expression rewritten."""
        return Watched(
            [(rewrite(value), rewrite(size), window) for value, size, window in self.crossings],
            [(rewrite(value), window) for value, window in self.peaks],
            list(map(rewrite, self.sampled)),
        )


@dataclass(eq=False)
class ObservedSystem:
    """What `solve` solves: equations, the symbols that differ by cell, and what to record.

    It keeps its machine code, so make it once and solve it many times. Without `noise` the
    equations are ODEs.
    """

    equations: System
    inputs: Sequence[Expr]
    watched: Watched
    noise: Noise | None = None

    def program(self) -> "Program":
        """Return the program, and refuse what cannot be solved."""
        return self._program

    @cached_property
    def _program(self) -> "Program":
        return Program(self)

    def step_cost(self, method: str = DEFAULT_METHOD, single: bool = False) -> float:
        """Return the relative time of one step, from its operations. It compiles nothing."""
        return self.program().step_cost(method, single)


class _Loop(NamedTuple):
    """The code that a loop runs with one step method, and working memory that is not in use."""

    code: Code
    step: CompiledProcedure | None
    idle: list[tuple[Space, Events]]


class _Tracked(NamedTuple):
    """The values that the loops follow through each step.

    `values` holds the readouts, the guards of switches and the `centres` of pulses, in this order.
    `sizes` holds the size of the terms in each. They are `curved` if any is nonlinear.
    """

    values: list[Expr]
    sizes: list[Expr]
    readouts: list[Expr]
    guards: list[Guard]
    centres: list[Expr]
    windows: Floats
    curved: bool


def _tracked(
    system: System, watched: Watched, rates: list[Expr], switches: Switches, has_noise: bool
) -> _Tracked:
    """Return what is tracked. The readouts and the triggers add their own switches first."""
    states = list(system.rates)
    searched = [(value, window) for value, _, window in watched.crossings] + watched.peaks
    readouts = switches.latch([value for value, _ in searched])
    switches.latch([event.trigger for event in system.events])
    guards = list(switches.guards)
    centres = [] if has_noise else breakpoints(rates, states)
    # A count can land exactly on a switch, so the stochastic methods look too early instead.
    lateness = -1 if has_noise else 1
    values = [*readouts, *(g.excess - lateness * g.margin() for g in guards), *centres]
    sizes = [size for _, size, _ in watched.crossings]
    sizes += [abs(peak) for peak, _ in watched.peaks]
    sizes += [*(guard.size for guard in guards), *map(abs, centres)]
    windows = np.array([window for _, window in searched], dtype=float).reshape(-1, 2)
    plain = [*readouts, *(guard.excess for guard in guards), *centres]
    curved = not has_noise and _any_nonlinear(plain, [*states, TIME])
    return _Tracked(values, sizes, readouts, guards, centres, windows, curved)


class Program:
    """The code of one system. Each kernel, and each method's step, is compiled on first use."""

    def __init__(self, observed: ObservedSystem) -> None:
        self._noise = noise = observed.noise
        self._inputs = observed.inputs
        self._jumps = bool(noise and noise.jumps)
        self._delays, self._system, watched = _prepared(observed)
        system, states = self._system, list(self._system.rates)
        switches = Switches(states)
        rates = _without_negative_bases(switches.latch(list(system.rates.values())), system)
        channels = noise.channels if noise else []
        channels = [replace(c, propensity=switches.latch([c.propensity])[0]) for c in channels]
        tracked = _tracked(system, watched, rates, switches, noise is not None)
        self.windows = tracked.windows
        self.first_edge = float(self.windows[self.windows > 0].min(initial=math.inf))
        self.depends_on_time = TIME in ex.symbols_in(rates)

        # The tracked states come first, so that one short loop fits their dense output.
        followed = set(ex.symbols_in(tracked.values + tracked.sizes))
        self.states = sorted(states, key=lambda state: state not in followed)
        self.tracked_states = self._used(tracked.values + tracked.sizes)
        self.sampled_states = self._used(watched.sampled)
        self._discrete = [name for name in system.initial if name not in system.rates]
        self._base = [*self._inputs, *self._discrete, *switches.latches]

        step, step_inputs = self._step(rates, channels, tracked)
        self._outputs = {"step": step, **self._other_outputs(rates, watched, tracked, switches)}
        self._derived = hoist(self._outputs, self._base, _HOT)
        self._variables = [*self.states, TIME, *step_inputs]
        self._constants = [*self._base, *self._derived.values()]
        self._sizes = self._sizes_of(watched, tracked, len(step_inputs))
        widest = max(2 * len(states) + len(self._discrete), *map(len, self._outputs.values()))
        self._rows = first_rows(self._sizes, len(self._constants), widest, len(system.events))

        self._procedures: dict[str, Procedure] = {}
        self._operations: dict[str, tuple[int, int]] = {}
        self._loops: dict[tuple[str, bool], _Loop] = {}
        if not noise:
            self._stepped = self._stepped_system(self._outputs.pop("step"))
            self._procedure(DEFAULT_METHOD)

    def _step(
        self, rates: list[Expr], channels: list[Channel], tracked: _Tracked
    ) -> tuple[list[Expr], list[Expr]]:
        """Return the rates in the order of `states`, or else a stochastic step and its inputs."""
        given = dict(zip(self._system.rates, rates, strict=True))
        by_state = {state: given[state] for state in self.states}
        if not self._noise:
            return list(by_state.values()), []
        _refuse_smooth_time(channels, [*rates, *tracked.readouts])
        noise = Noise(channels, self._jumps)
        return step_kernel(noise, by_state, self._system.species, tracked.guards)

    def _other_outputs(
        self, rates: list[Expr], watched: Watched, tracked: _Tracked, switches: Switches
    ) -> dict[str, list[Expr]]:
        """Return what each kernel but the step computes, by its name in `Code`."""
        states = list(self._system.rates)
        rare = {"guesses": list(self._system.guesses.values()), "lags": self._delays.times}
        return {
            "track": tracked.values + (tracked.sizes if tracked.curved else []),
            "sample": watched.sampled,
            "denominators": [] if self._noise else saturation.denominators(rates, states),
            "state_terms": state_terms(tracked.centres, states),
            "inspect": [*switches.latches.values(), *self._event_values(switches)],
            **{name: outputs for name, outputs in rare.items() if outputs},
        }

    def _sizes_of(self, watched: Watched, tracked: _Tracked, n_step_inputs: int) -> Code:
        return Code(
            n=len(self.states),
            n_guesses=len(self._system.guesses),
            n_inputs=len(self._inputs),
            latch_row=len(self._inputs) + len(self._discrete),
            derived_row=len(self._base),
            n_step_inputs=n_step_inputs,
            n_denominators=len(self._outputs["denominators"]),
            n_crossings=len(watched.crossings),
            n_peaks=len(watched.peaks),
            n_guards=len(tracked.guards),
            n_breakpoints=len(tracked.centres),
            n_tracked=len(tracked.values),
            curved=tracked.curved,
            jumps=self._jumps,
        )

    def _stepped_system(self, rates: list[Expr]) -> SteppedSystem:
        return SteppedSystem(
            rates=dict(zip(self.states, rates, strict=True)),
            constants=self._constants,
            n_tracked_states=len(self.tracked_states),
            linear=[] if self._sizes.curved else self._outputs["track"],
            rows=self._rows,
            shares_levels=bool(self._delays.times),
        )

    def _procedure(self, method: str) -> Procedure:
        if method not in self._procedures:
            self._procedures[method] = record_step(method_named(method), self._stepped)
        return self._procedures[method]

    def step_cost(self, method: str, single: bool) -> float:
        """Return the relative time of one step of an ODE, with the control of its error."""
        if method not in self._operations:
            step = self._procedure(method)
            # Some lane is nearly always close to a threshold or a peak.
            inside = step.operations("step") + (
                step.operations("check") if len(self.windows) else 0
            )
            around = 2 * operations(self._outputs["denominators"])
            around += 6 * operations(self._outputs["track"]) if self._sizes.curved else 0
            self._operations[method] = inside, around
        inside, around = self._operations[method]
        fixed, share = _COSTS[single and not self._delays.times]
        return fixed + around + share * inside

    @cached_property
    def _kernels(self) -> dict[str, Kernel]:
        return {
            "start": Kernel(self._inputs, [], self._initial()),
            "derive": Kernel(self._base, [], list(self._derived)),
            **{k: Kernel(self._variables, self._constants, v) for k, v in self._outputs.items()},
        }

    def _loop(self, method: str, single: bool) -> _Loop:
        # A look-up in the past takes an address, which single precision cannot hold.
        single = single and not self._delays.times
        if (method, single) not in self._loops:
            fields: dict[str, Any] = {name: k.address for name, k in self._kernels.items()}
            step = None
            if not self._noise:
                step = self._procedure(method).compile(SINGLE if single else DOUBLE)
                fields |= {**step.addresses, "error_order": method_named(method).error_order}
                fields["rounding"] = _ROUNDING[single]
            self._loops.setdefault(
                (method, single), _Loop(self._sizes._replace(**fields), step, [])
            )
        return self._loops[method, single]

    def run(self, method: str, single: bool, settings: LoopSettings, batch: Batch) -> None:
        """Fill in the results of a batch.

        Working memory is kept for the next run: a fit solves thousands of small batches, and
        allocating would take longer than they do. Runs in several threads each get their own.
        """
        code, step, idle = self._loop(method, single)
        try:
            space, events = idle.pop()
        except IndexError:
            space, events = new_space(self._rows, step.own_rows if step else 0), self._new_events()
        space.h.array.fill(0)
        with self._delays.remembering(code, space, [*self.states, *self._base]) as code:
            (_WALK if self._noise else _INTEGRATE)(code, space, settings, events, batch)
        idle.append((space, events))

    def _new_events(self) -> Events:
        events = self._system.events
        counts = [len(event.assignments) for event in events]
        flags = attrgetter("true_before_start", "persistent", "values_from_trigger_time")
        ends = zip(events, counts, np.cumsum(counts), strict=True)
        table = [(*flags(event), event.fails_cell, end - n, n) for event, n, end in ends]
        rows = {name: row for row, name in enumerate([*self.states, *self._base])}
        targets = [rows[stored(name)] for event in events for name in event.assignments]
        return Events(
            np.array(table, dtype=np.int64).reshape(-1, 6),
            np.array(targets, dtype=np.int64),
            np.empty((WIDTH, MAX_WAITING + len(events), 2 + max(counts, default=0))),
        )

    def _used(self, expressions: Sequence[Expr]) -> Ints:
        """Return the indices of the states that the expressions use."""
        used = set(ex.symbols_in(expressions))
        return np.flatnonzero([state in used for state in self.states])

    def _initial(self) -> list[Expr]:
        """Return the initial states, their volumes, and the initial values that events may set."""
        initial = self._system.initial
        values = [initial[state] for state in self.states]
        if self._jumps:
            values = [apply("floor", value + 0.5) for value in values]
        volumes = [self._system.factors.get(state, ONE) for state in self.states]
        volumes = ex.substitute(volumes, {**initial, TIME: ZERO})
        return [*values, *volumes, *(initial[name] for name in self._discrete)]

    def _event_values(self, switches: Switches) -> list[Expr]:
        """Return the outputs of the kernel `inspect` for the events, as `Events` lists them."""
        values = []
        for event in self._system.events:
            priority = event.priority or ex.constant(-math.inf)
            values += [*switches.widen_equalities([event.trigger]), event.delay, priority]
        for event in self._system.events:
            for name, value in event.assignments.items():
                factor = self._system.factors[stored(name)]
                whole = self._jumps and stored(name) in self._system.species
                values += [apply("floor", value * factor + 0.5), ONE] if whole else [value, factor]
        return values


def _prepared(observed: ObservedSystem) -> tuple[Delays, System, Watched]:
    """Return the system with its searches and look-ups, and without states that nothing needs."""
    has_noise = observed.noise is not None
    delays = Delays(with_searches(observed.equations, has_noise), observed.watched, has_noise)
    system, watched = delays.system, observed.watched.rewritten(delays.looked_up)
    if not (has_noise or delays.times or system.guesses):
        system = without_unused_states(system, watched.expressions())
    return delays, system, watched


def _without_negative_bases(rates: Sequence[Expr], system: System) -> list[Expr]:
    """Return the rates with the bases of fractional powers of species clipped at 0.

    A stage can put a species just below 0, where a Hill term would have no value.
    """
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
    derivatives = [each for row in gradients(values, variables) for each in row.values()]
    return not set(variables).isdisjoint(ex.symbols_in(derivatives))


def _refuse_smooth_time(channels: Sequence[Channel], readouts: Sequence[Expr]) -> None:
    subjects = [(f"the rate of {channel.reaction!r}", [channel.propensity]) for channel in channels]
    for subject, expressions in [*subjects, ("a readout", readouts)]:
        if TIME in ex.symbols_in(expressions):
            raise InvalidInputError(
                f"method: {subject} changes smoothly with time, which the stochastic methods "
                "cannot follow exactly. Make it piecewise constant, or use 'ode'."
            )
