"""Fields that come from an ODE model, with first and second sensitivities.

The kernel of the fields sees each output as its Taylor polynomial in the model's inputs. A callback
solves the model and fills in the coefficients.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import combinations_with_replacement, permutations

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, Expr, symbol
from heterocell.engine.formulas.parser import parse
from heterocell.engine.mixtures.likelihood.fields import FieldProgram
from heterocell.engine.mixtures.modelling.specification import Slot, Solved, Specification
from heterocell.engine.models.sbml import read_network
from heterocell.engine.models.system import build_system
from heterocell.engine.native.kernel import Kernel
from heterocell.engine.native.machine import WIDTH
from heterocell.engine.populations.equations import given_input, meaning
from heterocell.engine.solvers.program import Program, Watched
from heterocell.engine.solvers.runner import Runner, settings_for
from heterocell.engine.solvers.workspace import Space, Status
from heterocell.schemas.problems import InvalidInputError, suggestion
from heterocell.schemas.simulation import OverRun, SimulationRequest

MAX_STATES = 200
_RTOL, _MAX_STEPS, _REMEMBERED = 1e-8, 5000, 512
_Callback = ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_double)] * 3)


class _ReusingProgram(Program):
    """A fit solves thousands of small batches, and making room would take longer than they do."""

    @cached_property
    def _space(self) -> Space:
        return super().new_space()

    def new_space(self) -> Space:
        for buffer in self._space:
            buffer.array.fill(0)
        return self._space


class Sensitivities:
    """Solves for a quantity and its two derivatives along one direction in the inputs."""

    def __init__(self, sbml: str, of: str, names: tuple[str, ...]) -> None:
        network = read_network(sbml)
        for name in names:
            if name not in network.variables or network.variables[name].rule:
                hint = suggestion(name, (k for k, v in network.variables.items() if not v.rule))
                raise InvalidInputError(f"ode.set: the model has no {name!r} to set. {hint}")
        if any(not event.fails_cell for event in network.events):
            raise InvalidInputError(
                "ode.model: sensitivities cannot be followed through events. "
                "Write a stimulus as a piecewise function of time."
            )
        initial = {name: network.variables[name].initial for name in names}
        # The model's own values, where they are numbers.
        self.defaults = {k: v.value for k, v in initial.items() if v and v.op == "constant"}
        inputs = {name: given_input(name) for name in names}
        system = build_system(replace(network, events=[]), inputs, [])
        value = system.resolve(parse(of, "ode.outputs", partial(meaning, network)))
        if len(system.rates) > MAX_STATES:
            raise InvalidInputError(
                f"ode.model: it has {len(system.rates):,} variables that change; a fit takes up to "
                f"{MAX_STATES}. Reduce the model."
            )
        states, jumping = list(system.rates), _causes_of_jumps(list(system.rates.values()))
        if not jumping.isdisjoint(states):
            raise InvalidInputError(
                "ode.model: a rate jumps at a threshold of a species, where sensitivities cannot "
                "follow. Write the switch as a Hill function."
            )
        self.jumping = [name for name, each in inputs.items() if each in jumping]
        self._system, self._inputs, self._value = system, inputs, value

    @cached_property
    def _program(self) -> Program:
        system, inputs, value = self._system, self._inputs, self._value
        states, direction = list(system.rates), [symbol(("direction", name)) for name in inputs]
        # A derivative is kept as its sum with the state, so that one tolerance suits both.
        once, twice = ([symbol((order, state.value)) for state in states] for order in (1, 2))
        moving = [*inputs.values(), *states, *once]
        speeds = [*direction, *(a - x for a, x in zip(once, states, strict=True))]
        speeds += [a + b - 2 * x for a, b, x in zip(once, twice, states, strict=True)]

        def along(roots: Sequence[Expr]) -> list[Expr]:
            rows = gradients(roots, moving)
            return [
                ex.total(_product(slope, speeds[i]) for i, slope in row.items()) for row in rows
            ]

        def extended(by_state: dict[Expr, Expr]) -> dict[Expr, Expr]:
            plain = [by_state[state] for state in states]
            changes = zip(
                [*once, *twice], plain * 2, along(plain) + along(along(plain)), strict=True
            )
            return by_state | {name: base + change for name, base, change in changes}

        system = replace(
            system,
            initial=extended(system.initial),
            rates=extended(system.rates),
            factors=system.factors | dict.fromkeys([*once, *twice], ONE),
        )
        watched = Watched(sampled=[value, *along([value]), *along(along([value]))])
        return _ReusingProgram(system, [*inputs.values(), *direction, symbol(("spare",))], watched)

    def __call__(self, inputs: Floats, directions: Floats, times: Floats) -> Floats:
        """By row of inputs, direction, time and order. NaN where the solver fails."""
        rows = np.zeros((*directions.shape[:2], 2 * inputs.shape[1] + 1))
        rows[..., : inputs.shape[1]], rows[..., inputs.shape[1] : -1] = inputs[:, None], directions
        rows = rows.reshape(-1, rows.shape[2])
        run = _RUN.model_copy(update={"t_end": times.max() or 1.0})
        settings = settings_for(run, self._program)._replace(max_steps=float(_MAX_STEPS))
        samples = [(time, order) for time in times for order in range(3)]
        runner = Runner(self._program, settings, samples, np.zeros(1, dtype=np.int64))
        found, statuses = runner.run(rows, np.zeros(len(rows), dtype=np.int64))
        found[statuses != Status.OK] = np.nan
        return found.reshape(len(inputs), -1, len(times), 3)


_RUN = SimulationRequest(
    model="any", cells=1, t_end=1, rtol=_RTOL, readouts={"any": OverRun(type="final", of="0")}
)
sensitivities = lru_cache(maxsize=16)(Sensitivities)


def _causes_of_jumps(rates: list[Expr]) -> set[Expr]:
    """The symbols in comparisons, except where both branches meet, as those of min and max do."""

    def joined(node: Expr, args: list[Expr]) -> Expr | None:
        if node.op == "select" and args[0].op in ("lt", "le"):
            for one, other in permutations(args[0].args):
                yes, no = ex.substitute(args[1:], {one: other})
                if yes is no:
                    return args[1] + args[2]
        return None

    nodes = ex.walk(ex.rebuild(rates, joined))
    return set(ex.symbols_in(each for each in nodes if each.op in ("lt", "le", "floor", "ceil")))


def _is_fitted(formula: Expr) -> bool:
    return any(isinstance(each.value, Slot) for each in ex.symbols_in([formula]))


def _product(slope: Expr, speed: Expr) -> Expr:
    """A root or power has no finite slope at 0, which must not matter while nothing moves."""
    steep = any(node.op in ("pow", "sqrt") for node in ex.walk([slope]))
    return ex.select(speed, slope * speed, 0) if steep else slope * speed


class _Output:
    def __init__(self, name: str, solve: Sensitivities, inputs: tuple[Expr, ...]) -> None:
        self.solve, self.inputs = solve, inputs
        self._fitted = [index for index, each in enumerate(inputs) if _is_fitted(each)]
        count = len(self._fitted)
        self._pairs = list(combinations_with_replacement(range(count), 2))
        self.coefficients = [
            symbol(("ode", name, i)) for i in range(1 + 2 * count + len(self._pairs))
        ]
        centres, (value, *others) = self.coefficients[:count], self.coefficients[count:]
        shifts = [
            inputs[index] - centre for index, centre in zip(self._fitted, centres, strict=True)
        ]
        powers = shifts + [shifts[i] * shifts[j] for i, j in self._pairs]
        self.polynomial = value + ex.total(a * b for a, b in zip(others, powers, strict=True))
        axes = np.eye(len(inputs))[self._fitted]
        mixed = [axes[i] + axes[j] for i, j in self._pairs if i != j]
        # By how many derivatives are needed. Mixed ones follow from sums of two directions.
        self._directions = [
            np.array(each or [np.zeros(len(inputs))]) for each in ([], [*axes], [*axes, *mixed])
        ]
        self.at = lru_cache(maxsize=_REMEMBERED)(self._solved)

    def _solved(self, packed: bytes, order: int) -> Floats:
        """The coefficients in each lane, from the rows of its time and its inputs."""
        points, count = np.frombuffer(packed).reshape(-1, WIDTH).T, len(self._fitted)
        times, when = _distinct(points[:, :1])
        inputs, which = _distinct(points[:, 1:])
        sizes, directions = np.where(inputs == 0, 1, np.abs(inputs)), self._directions[order]
        found = self.solve(inputs, directions * sizes[:, None], times[:, 0])[which, :, when]
        sizes, result = (
            sizes[which][:, self._fitted],
            np.zeros((len(points), len(self.coefficients))),
        )
        result[:, :count], result[:, count] = points[:, 1:][:, self._fitted], found[:, 0, 0]
        if order:
            result[:, count + 1 : 2 * count + 1] = found[:, :count, 1] / sizes
        hessian_entries, others = found[:, :, 2] / 2, iter(range(count, len(directions)))
        for place, (i, j) in enumerate(self._pairs if order == 2 else (), 2 * count + 1):
            bend = (
                hessian_entries[:, i]
                if i == j
                else hessian_entries[:, next(others)]
                - hessian_entries[:, i]
                - hessian_entries[:, j]
            )
            result[:, place] = bend / (sizes[:, i] * sizes[:, j])
        return result.T


def _distinct(rows: Floats) -> tuple[Floats, list[int]]:
    """Many times faster than NumPy's `unique` on so few rows."""
    places: dict[bytes, int] = {}
    which = [places.setdefault(row.tobytes(), len(places)) for row in rows]
    return rows[[which.index(place) for place in range(len(places))]], which


class _SolvingProgram(FieldProgram):
    def __init__(
        self,
        outputs: tuple[Expr, ...],
        slots: tuple[Expr, ...],
        constants: tuple[Expr, ...],
        time: Expr,
        solved: tuple[tuple[str, Sensitivities, tuple[Expr, ...]], ...],
    ) -> None:
        self._outputs = [_Output(*each) for each in solved]
        pairs = zip(solved, self._outputs, strict=True)
        polynomials = {symbol(Solved(name)): output.polynomial for (name, *_), output in pairs}
        coefficients = [each for output in self._outputs for each in output.coefficients]
        super().__init__(ex.substitute(outputs, polynomials), slots, [*constants, *coefficients])
        points = [each for output in self._outputs for each in (time, *output.inputs)]
        self._points = Kernel(slots, constants, points)
        self._sizes = len(slots), len(constants), self.kernel.n_outputs
        self._callback = _Callback(self._run)
        self.address = ctypes.cast(self._callback, ctypes.c_void_p).value or 0
        self.prepare(2)

    def prepare(self, order: int) -> None:
        self._order = order
        self._error: BaseException | None = None

    def finish(self) -> None:
        if self._error:
            raise self._error

    def _run(self, *pointers: "ctypes._Pointer[ctypes.c_double]") -> None:
        slots, constants, result = (
            np.ctypeslib.as_array(pointer, (size, WIDTH))
            for pointer, size in zip(pointers, self._sizes, strict=True)
        )
        result[:] = np.nan
        try:
            points, rows = self._points(slots, constants), [constants]
            for output in self._outputs:
                own, points = points[: 1 + len(output.inputs)], points[1 + len(output.inputs) :]
                rows.append(output.at(own.tobytes(), self._order))
            result[:] = self.kernel(slots, np.ascontiguousarray(np.vstack(rows)))
        except BaseException as error:  # It cannot pass through the compiled caller.
            self._error = error


_solving_program = lru_cache(maxsize=16)(_SolvingProgram)


def solvers(spec: Specification, sbml: str) -> dict[str, Sensitivities]:
    """By output. Checks the model's names, and compiles nothing."""
    outputs = spec.request.ode.outputs if spec.request.ode else {}
    found = {k: sensitivities(sbml, v.of, tuple(spec.ode_inputs[k])) for k, v in outputs.items()}
    for output, solver in found.items():
        for name in solver.jumping:
            if _is_fitted(spec.ode_inputs[output][name]):
                raise InvalidInputError(
                    f"ode.set.{name}: it decides when a rate jumps, so it cannot be fitted. "
                    "Give a number or a column, or make the switch smooth."
                )
    return found


def solving_program(
    spec: Specification, sbml: str, slots: tuple[Expr, ...], constants: tuple[Expr, ...]
) -> FieldProgram:
    used = ex.symbols_in(spec.outputs)
    solved = tuple(
        (name, solver, tuple(spec.ode_inputs[name].values()))
        for name, solver in solvers(spec, sbml).items()
        if symbol(Solved(name)) in used
    )
    return _solving_program(tuple(spec.outputs), slots, constants, spec.ode_time, solved)
