"""Points that know only the scale of the data, from which the seeds of a search set out."""

import math
from copy import copy

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.inference.multistart import start_values
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.modelling.model import MixtureModel
from heterocell.engine.mixtures.modelling.objective import Objective
from heterocell.engine.mixtures.modelling.ode import solvers
from heterocell.engine.mixtures.modelling.specification import DECLARED, Slot

_STEADYING = 0.01


def guesses(model: MixtureModel, starts: int, random: np.random.Generator) -> Floats:
    """The first takes the stated start values. All levels of a parameter get the same guess."""
    x, columns = np.empty((starts, model.size)), dict[int, list[int]]()
    for p, setting in enumerate(model.settings):
        columns.setdefault(id(setting), []).append(p)
    sizes = _sizes(model)
    for places in columns.values():
        setting, size = model.settings[places[0]], sizes[places[0]]
        x[:, places] = start_values(setting, size, starts, random)[:, None]
    return x


def steadied(objective: Objective) -> Objective:
    """A twin whose steps stay near a parameter's size where the fields have no slope in it.

    In a * f(b) with a at 0, no damping could otherwise hold b, and the climb would not set out.
    """
    twin, model = copy(objective), objective.model
    loose = [each.neutral is None and each.scale == Scale.LINEAR for each in model.settings]
    floor = _STEADYING * model.reached_cells * loose / _sizes(model) ** 2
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
        wanted, sizes = self._wanted(), dict[Expr, Floats | None]()
        for node in ex.walk(formula for formula, _ in wanted):
            sizes[node] = self._size(node, [sizes[each] for each in node.args])
        for formula, value in wanted:
            self._alike(sizes[formula], self._known(value))
        table = np.reshape(self._equations, (-1, len(self._units)))
        logs = np.linalg.lstsq(table[:, :-1], -table[:, -1])[0].clip(-200, 200)
        return dict(zip(self._names, np.exp(logs).tolist(), strict=True))

    def _wanted(self) -> list[tuple[Expr, float]]:
        """Formulas, with a likely value of each."""
        model, wanted = self._model, []
        for part in model.spec.parts:
            low, high, _ = model.sample.axis(part.family.positive)
            centre = (low + high) / 2 if part.family.positive else max(-low, high) / 2
            likely = part.family.resembling(np.array(centre), np.array((high - low) / 6))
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

    def _alike(self, *sizes: Floats | None) -> Floats | None:
        known = [each for each in sizes if each is not None]
        self._equations += [known[0] - each for each in known[1:]]
        return np.mean(known, axis=0) if known else None

    def _size(self, node: Expr, inner: list[Floats | None]) -> Floats | None:
        """None where it could be anything."""
        one = self._known(1)
        match node.op, inner:
            case "constant", _:
                return self._known(node.value)
            case "symbol", _:
                return self._of_symbol(node.value)
            case "add" | "sub" | "neg" | "abs", _:
                return self._alike(*inner)
            case "select", _:
                return self._alike(*inner[1:])
            case "lt" | "le" | "eq", _:
                self._alike(*inner)
                return one
            case "exp" | "asinh" | "pow", _ if node.args[-1].op != "constant":
                self._alike(inner[-1], one)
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
            return (
                self._units[self._names.index(name.name)] if given is None else self._known(given)
            )
        values = (
            np.abs(self._model.groups.covariates.get(name, []))
            if isinstance(name, str)
            else np.zeros(0)
        )
        return self._known(float(np.median(values[values > 0]))) if values.any() else None
