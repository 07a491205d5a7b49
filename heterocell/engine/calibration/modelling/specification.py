"""A calibration request, checked against its model and the columns of its datasets."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from heterocell.engine.arrays import Bools, Floats
from heterocell.engine.calibration.modelling.laws import Law, MarginalLaw
from heterocell.engine.calibration.modelling.unknowns import (
    Role,
    UnknownCollector,
    column_symbol,
    columns_among,
)
from heterocell.engine.censoring.reader import ObservationReader
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import ONE, Expr, constant, symbol
from heterocell.engine.formulas.parser import parse
from heterocell.engine.models.sbml import read_network
from heterocell.engine.models.system import Resolver
from heterocell.engine.tables.columns import find_column, match_column
from heterocell.engine.tables.conditions import named_columns
from heterocell.schemas.calibration import (
    MAX_VARIED,
    CalibrationRequest,
    Measure,
    UnknownCells,
    UnknownSubpopulation,
    Varied,
)
from heterocell.schemas.mixture import Observe
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.schemas.resources import Column
from heterocell.schemas.simulation import SteadyState

ALL = "all"
START_CV = 0.5


class MeasureModel(NamedTuple):
    """One measure of one item of `data`. Its expressions use model names, parameters and columns.

    With a `threshold`, it is the time at which `of` gets there, from below if `sign` is 1.
    """

    name: str
    item: int
    reader: ObservationReader
    of: Expr
    threshold: Expr | None
    sign: int
    noise: str
    sd: Expr

    @property
    def field(self) -> str:
        return f"data.{self.item}.measures.{self.name}"

    @property
    def of_crossing(self) -> list[Expr]:
        """The expressions that the solver watches."""
        return [] if self.threshold is None else [self.of, self.threshold]

    @property
    def of_rows(self) -> list[Expr]:
        """The expressions that are evaluated for each measured value."""
        return [self.of, self.sd] if self.threshold is None else [self.sd]


class CalibrationSpecification:
    """The laws, the measures and the unknowns of a request. It reads no row and compiles nothing.

    `columns` holds the columns of each item of `data`. `covariates` names those that have one
    value in each cell, such as a dose. `keys` has, for each item, the columns that name a cell.
    """

    def __init__(
        self, request: CalibrationRequest, sbml: str, columns: Sequence[Sequence[Column]]
    ) -> None:
        self.request, self.sbml, self.columns = request, sbml, columns
        self.keys = [
            named_columns(item.cell, own, f"data.{number}.cell")
            for number, (item, own) in enumerate(zip(request.data, columns, strict=True))
        ]
        first = [name.casefold() for name in next(filter(None, self.keys), [])]
        for keys in self.keys:
            # Labels are matched part by part, so the same columns must be in the same order.
            if sorted(map(str.casefold, keys)) == sorted(first):
                keys.sort(key=lambda name: first.index(name.casefold()))
        if len({len(keys) for keys in self.keys if keys}) > 1:
            raise InvalidInputError(
                "data: the items name their cells by different numbers of columns, so no label "
                "would match. Give each item's cell the same kinds of column, in the same order."
            )
        self.network = read_network(sbml)
        resting = request.steady_state
        self.at_rest = resting.set if isinstance(resting, SteadyState) else {}
        self._check_names()
        self._unknowns = UnknownCollector(request)
        self._shared = {name: self._constant(name, name) for name in request.estimate}
        parts = request.subpopulations or {ALL: UnknownSubpopulation()}
        weights = self._weights(parts)
        self.laws = [self._law(name, part, weights[name]) for name, part in parts.items()]
        self.measures = [
            self._measure(number, name, measure)
            for number, item in enumerate(request.data)
            for name, measure in item.measures.items()
        ]
        self.parameters = self._unknowns.parameters()
        self.unknowns = list(self._unknowns.found.values())
        self.symbols = [each.symbol for each in self.unknowns]
        self.labels = [each.label for each in self.unknowns]
        own = [e for law in self.laws for e in (law.weight, *law.of_values, *law.of_latent)]
        crossings = [e for measure in self.measures for e in measure.of_crossing]
        self.covariates = columns_among(ex.symbols_in([*own, *crossings]))
        self.varied = list(dict.fromkeys(name for law in self.laws for name in law.varied))
        self.start = np.array([each.spec.searched(each.start) for each in self.unknowns])
        if len(self.varied) > MAX_VARIED:
            raise InvalidInputError(f"vary: at most {MAX_VARIED} names can vary. Vary fewer.")

    def known(self, x: Floats) -> dict[Expr, Any]:
        """Return the natural values of a point, or of points of shape (points, parameters)."""
        return dict(zip(self.symbols, self.parameters.natural(x).T, strict=True))

    def used_by(self, expressions: Iterable[Expr]) -> Bools:
        """Return which parameters the expressions use."""
        used = set(ex.symbols_in(expressions))
        return np.array([each in used for each in self.symbols])

    def has_role(self, *roles: Role) -> Bools:
        """Return which parameters have one of these roles."""
        return np.array([each.role in roles for each in self.unknowns])

    def model_value(self, name: str) -> float:
        """Return the value that the model itself gives a name, or 1 if it gives none."""
        given = {k: constant(v) for k, v in self.request.set.items() if not isinstance(v, str)}
        try:
            value = Resolver.at_start(self.network, given)(symbol(name)).value
        except InvalidInputError:
            return 1.0
        return value if isinstance(value, float) and math.isfinite(value) else 1.0

    def _check_names(self) -> None:
        request = self.request
        groups: dict[str, UnknownCells] = {"": request}
        groups |= {f"subpopulations.{k}.": part for k, part in request.subpopulations.items()}
        named = [("steady_state.set", name) for name in self.at_rest]
        named += [("interventions", name) for each in request.interventions for name in each.set]
        for prefix, group in groups.items():
            for field in ("set", "estimate", "vary"):
                named += [(prefix + field, name) for name in getattr(group, field)]
        for field, name in named:
            self.network.check_settable(field, name)

    def _constant(self, name: str, label: str) -> Expr:
        return self._unknowns.add(label, "constant", self.model_value(name))

    def _column(self, name: str, columns: Sequence[Column], others: Iterable[str]) -> Expr:
        if match_column(name, columns, "the formula") is None:
            known = [*self.request.parameters, *others, *(column.name for column in columns)]
            raise InvalidInputError(
                f"{name!r} is no column, and is not declared in parameters. "
                + suggestion(name, known)
            )
        return column_symbol(name)

    def _formula(self, formula: str | float, field: str) -> Expr:
        """Return a formula of parameters and of the columns of any item."""

        def named(name: str) -> Expr:
            columns = [column for item in self.columns for column in item]
            found = self._shared.get(name) or self._unknowns.declared(name)
            return found or self._column(name, columns, self._shared)

        return parse(formula, field, named)

    def _field(
        self, given: str | float | None, field: str, label: str, role: Role, start: float
    ) -> Expr:
        """Return what the request gives for a field, or else a new unknown."""
        if given is None:
            return self._unknowns.add(label, role, start)
        return self._formula(given, field)

    def _weights(self, parts: dict[str, UnknownSubpopulation]) -> dict[str, Expr]:
        """Return the weights. The first that is left out is what the others leave."""
        rest = next((name for name, part in parts.items() if part.weight is None), None)
        stated = sum(part.weight for part in parts.values() if isinstance(part.weight, float))
        if rest and stated >= 1:
            raise InvalidInputError(
                f"subpopulations: the given weights add up to {stated:g}, which leaves nothing "
                f"for {rest!r}. Give shares that add up to less than 1."
            )
        even = (1 - stated) / max(sum(not isinstance(p.weight, float) for p in parts.values()), 1)
        weights = {
            k: self._field(p.weight, f"subpopulations.{k}.weight", f"{k}.weight", "weight", even)
            for k, p in parts.items()
            if k != rest
        }
        total = ex.total(weights.values())
        return weights | {rest: 1 - total} if rest else {k: w / total for k, w in weights.items()}

    def _law(self, name: str, part: UnknownCells, weight: Expr) -> Law:
        law = Law(name, weight, {}, {}, {})
        own = {*part.set, *part.estimate, *part.vary}
        levels = [(self.request, "", "", own), (part, f"{name}.", f"subpopulations.{name}.", ())]
        for group, prefix, field, replaced in levels:
            for key, value in group.set.items():
                if key not in replaced:
                    law.fixed[key] = self._formula(value, f"{field}set.{key}")
            for key in group.estimate:
                if key not in replaced:
                    law.fixed[key] = self._constant(key, prefix + key)
            for key, varied in group.vary.items():
                if key not in replaced:
                    law.varied[key] = self._marginal(key, varied, prefix, f"{field}vary.{key}")
        pairs = {}
        for group, prefix, field, replaced in levels:
            for each in group.correlations:
                if missing := [key for key in each.between if key not in law.varied]:
                    if missing[0] in replaced:
                        continue
                    hint = suggestion(missing[0], law.varied)
                    raise InvalidInputError(
                        f"{field}correlations: {missing[0]!r} is not varied. {hint}"
                    )
                label = f"{prefix}{'.'.join(each.between)}.rho"
                pairs[frozenset(each.between)] = each, f"{field}correlations", label
        for each, field, label in pairs.values():
            law.correlations[each.between] = self._field(each.rho, field, label, "rho", 0.0)
        return law

    def _marginal(self, name: str, varied: Varied, prefix: str, field: str) -> MarginalLaw:
        kind, value = varied.distribution, self.model_value(name)

        def part(key: str, role: Role, start: float) -> Expr:
            label = f"{prefix}{name}.{key}"
            return self._field(getattr(varied, key), f"{field}.{key}", label, role, start)

        if kind in ("uniform", "loguniform"):
            assert varied.min is not None
            assert varied.max is not None
            return MarginalLaw(kind, ex.ZERO, ONE, varied.min, varied.max)
        if kind == "normal":
            # As in a simulation, only a parameter that the model gives no positive value is signed.
            signed = value <= 0 or (isinstance(varied.mean, float) and varied.mean <= 0)
            signed &= self.network.variables[name].kind == "parameter"
            lowest = varied.min if varied.min is not None else -math.inf if signed else 0.0
            mean = part("mean", "centre", value if lowest >= 0 else min(value, 0))
            if varied.cv is None:
                sd = part("sd", "sd", START_CV * abs(value) or 1)
            else:
                sd = abs(mean) * part("cv", "cv", START_CV)
            return MarginalLaw(
                kind, mean, sd, lowest, math.inf if varied.max is None else varied.max
            )
        by_mean = kind == "gamma" or varied.mean is not None
        centre = part("mean" if by_mean else "median", "centre", value if value > 0 else 1)
        variance = ex.log(1 + part("cv", "cv", START_CV) ** 2)
        shift = variance / 2 if by_mean and kind == "lognormal" else 0
        return MarginalLaw(kind, ex.log(centre) - shift, variance**0.5)

    def _measure(self, item: int, name: str, measure: Measure) -> MeasureModel:
        field, columns = f"data.{item}.measures.{name}", self.columns[item]
        model_names = [*self.network.variables, *self.network.reactions, "time"]

        def named(key: str) -> Expr:
            if key not in model_names:
                return self._unknowns.declared(key) or self._column(key, columns, model_names)
            if key in self.request.parameters and key not in self._unknowns.found:
                raise InvalidInputError(
                    f"{key!r} is both a model name and declared in parameters. Rename the "
                    "parameter, or list the name in estimate."
                )
            return self.network.symbol_named(key)

        if measure.observe is None:
            find_column(name, columns, field)
        observe = measure.observe or Observe(value=name)
        if observe.scale and measure.noise == "lognormal":
            raise InvalidInputError(f"{field}: with observe.scale, the noise must be normal.")
        if observe.count and self.request.data[item].cell:
            raise InvalidInputError(f"{field}: a row with a cell label is one cell. Drop count.")
        try:
            reader = ObservationReader(observe, columns)
        except InvalidInputError as error:
            raise InvalidInputError(f"{field}.{error}") from None
        of, sd, threshold = (
            None if formula is None else parse(formula, f"{field}.{key}", named)
            for key in ("of", "sd", "threshold")
            for formula in [getattr(measure, key)]
        )
        assert of is not None
        if (
            threshold
            and sd
            and (used := [e for e in ex.symbols_in([sd]) if e.value in model_names])
        ):
            raise InvalidInputError(
                f"{field}.sd: the noise of a time cannot use {quoted(e.value for e in used)}. "
                "Use parameters and columns."
            )
        # Items share the noise of measures that have one name and one kind of noise.
        kinds = {i.measures[name].noise for i in self.request.data if name in i.measures}
        label = f"{name}.sd" if len(kinds) == 1 else f"{name}.{measure.noise}.sd"
        sd = sd or self._unknowns.add(label, "noise", 1.0)
        sign = 1 if measure.direction == "up" else -1
        return MeasureModel(name, item, reader, of, threshold, sign, measure.noise, sd)
