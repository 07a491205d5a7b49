"""First guesses of a mixture's parameters, which know only the scale of the data."""

import math
from copy import copy

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.inference.multistart import start_values
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import MixtureObjective
from heterocell.engine.mixtures.modelling.ode import solvers
from heterocell.engine.mixtures.modelling.specification import DECLARED, Slot

# As a share of the curvature that a step of a parameter's own size would meet in each cell.
_DAMPING_FLOOR = 0.01


def guesses(model: MixtureModel, starts: int, random: np.random.Generator) -> Floats:
    """Return points of shape (starts, parameters). The first takes the stated start values.

    All levels of a parameter get the same guess.
    """
    x = np.empty((starts, model.size))
    columns: dict[int, list[int]] = {}
    for p, setting in enumerate(model.settings):
        columns.setdefault(id(setting), []).append(p)
    sizes = _sizes(model)
    for places in columns.values():
        first = places[0]
        x[:, places] = start_values(model.settings[first], sizes[first], starts, random)[:, None]
    return x


def with_damping_floor(objective: MixtureObjective) -> MixtureObjective:
    """Return a copy that damps a parameter's steps even where the fields do not depend on it.

    In a * f(b) with a at 0, no damping could otherwise limit the step in b, and no step would be
    taken.
    """
    twin, model = copy(objective), objective.model
    loose = [each.neutral is None and each.scale == Scale.LINEAR for each in model.settings]
    floor = _DAMPING_FLOOR * model.reached_cells * loose / _sizes(model) ** 2
    twin.unknowns = objective.unknowns._replace(floor=np.maximum(objective.unknowns.floor, floor))
    return twin


def _sizes(model: MixtureModel) -> Floats:
    sizes = _Sizes(model).solved() if any(each.neutral is None for each in model.settings) else {}
    return np.array([sizes.get(key.name, 1.0) for key in model.keys])


class _Sizes:
    """The size of each declared parameter, by dimensional analysis of the formulas.

    What is added or compared is alike in size, exponents are near 1, and a field suits the data.
    The log of a node's size is linear in those of the parameters: a vector, with its constant last.
    """

    def __init__(self, model: MixtureModel) -> None:
        self._model, self._names = model, list(model.spec.request.parameters)
        self._units = np.eye(len(self._names) + 1)
        self._equations: list[Floats] = []

    def solved(self) -> dict[str, float]:
        wanted = self._likely_values()
        sizes: dict[Expr, Floats | None] = {}
        for node in ex.walk(formula for formula, _ in wanted):
            sizes[node] = self._size(node, [sizes[each] for each in node.args])
        for formula, value in wanted:
            self._equated(sizes[formula], self._known(value))
        table = np.reshape(self._equations, (-1, len(self._units)))
        logs = np.linalg.lstsq(table[:, :-1], -table[:, -1])[0].clip(-200, 200)
        return dict(zip(self._names, np.exp(logs).tolist(), strict=True))

    def _likely_values(self) -> list[tuple[Expr, float]]:
        """Return formulas of the model, with a likely value of each."""
        model = self._model
        wanted = []
        for part in model.spec.parts:
            low, high, _ = model.sample.axis(part.family.positive)
            centre = (low + high) / 2 if part.family.positive else max(-low, high) / 2
            likely = part.family.from_moments(np.array(centre), np.array((high - low) / 6))
            for (name, formula), value in zip(part.fields.items(), likely, strict=True):
                logged = formula.op == "log" and part.family.positive and name == "mu"
                wanted.append((formula.args[0], math.exp(value)) if logged else (formula, value))
            wanted += [(part.weight, 0.5)] if part.weight else []
        for output, solver in solvers(model.spec, model.sbml).items():
            inputs = model.spec.ode_inputs[output]
            wanted += [(inputs[name], value) for name, value in solver.defaults.items()]
        return wanted

    def _known(self, value: float) -> Floats | None:
        return math.log(abs(value)) * self._units[-1] if 0 < abs(value) < math.inf else None

    def _equated(self, *sizes: Floats | None) -> Floats | None:
        """Add equations that make the known sizes equal, and return their mean."""
        known = [each for each in sizes if each is not None]
        self._equations += [known[0] - each for each in known[1:]]
        return np.mean(known, axis=0) if known else None

    def _size(self, node: Expr, inner: list[Floats | None]) -> Floats | None:
        """Return the log of a node's size from those of its arguments, or None if it is open."""
        one = self._known(1)
        match node.op, inner:
            case "constant", _:
                return self._known(node.value)
            case "symbol", _:
                return self._of_symbol(node.value)
            case "add" | "sub" | "neg" | "abs", _:
                return self._equated(*inner)
            case "select", _:
                return self._equated(*inner[1:])
            case "lt" | "le" | "eq", _:
                self._equated(*inner)
                return one
            case "exp" | "asinh" | "pow", _ if node.args[-1].op != "constant":
                self._equated(inner[-1], one)
                return inner[0] if node.op == "pow" else one
            case "pow" | "sqrt", [np.ndarray() as base, *_]:
                return base * float(node.args[1].value if node.op == "pow" else 0.5)
            case "mul" | "div", [np.ndarray() as left, np.ndarray() as right]:
                return left + right if node.op == "mul" else left - right
        return one if node.op in ("log", "and", "or", "not") else None

    def _of_symbol(self, name: object) -> Floats | None:
        if isinstance(name, Slot) and name.owner == DECLARED:
            stated = self._model.spec.request.parameters[name.name]
            given = stated.start if stated.fixed is None else stated.fixed
            unknown = self._units[self._names.index(name.name)]
            return unknown if given is None else self._known(given)
        covariates = self._model.groups.covariates
        values = np.abs(covariates.get(name, []) if isinstance(name, str) else [])
        return self._known(float(np.median(values[values > 0]))) if values.any() else None
