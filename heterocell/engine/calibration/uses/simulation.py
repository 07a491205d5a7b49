"""Writes a calibrated population into a simulation request, under what that request gives."""

from collections.abc import Iterable, Sequence
from typing import Any

from heterocell.engine.calibration.fitting.cell_table import SUBPOPULATION
from heterocell.engine.calibration.fitting.fit import CalibratedPopulation
from heterocell.engine.calibration.modelling.laws import Law
from heterocell.engine.calibration.modelling.unknowns import column_symbol, columns_among
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import Expr
from heterocell.engine.models.network import Network
from heterocell.engine.tables.columns import match_column, match_name
from heterocell.schemas.base import Notice
from heterocell.schemas.calibration_results import CalibrationResult
from heterocell.schemas.population import (
    Cells,
    Correlation,
    Distribution,
    Gamma,
    LogNormal,
    Normal,
    Subpopulation,
)
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.schemas.resources import Column
from heterocell.schemas.simulation import Condition, SimulationRequest

CALIBRATED = Normal(distribution="normal", mean=0, sd=1)
"""Stands in `vary` for a name whose law the calibration gives."""


def _columns_in(expressions: Iterable[Expr]) -> list[str]:
    return columns_among(ex.symbols_in(expressions))


class CalibratedSimulation:
    """A simulation of a calibrated population, which `request` spells out.

    `laws` holds what is left of the calibration for each subpopulation of `request`. Of the columns
    that those use, `known` holds the ones that `set` gives, `from_cells` names those in
    `cells_from`, and `drawn` lists those to take from the measured cells. `given_columns` lists all
    that is read of `cells_from`. Until the calibration has a `result`, the numbers are its starts.
    """

    def __init__(
        self,
        request: SimulationRequest,
        network: Network,
        population: CalibratedPopulation,
        result: CalibrationResult | None,
        cell_columns: Sequence[Column] = (),
        condition_columns: Sequence[Column] = (),
    ) -> None:
        self.population, self._result, self._network = population, result, network
        self._given, spec = request, population.spec
        self.warnings: list[Notice] = []
        stated = {k: v for k, v in request.set.items() if k in spec.covariates}
        self.known = population.known({column_symbol(k): v for k, v in stated.items()})
        found = {k: match_column(k, cell_columns, "cells_from") for k in spec.covariates}
        tabled = {k: column.name for k, column in found.items() if column and k not in stated}
        self._open = [name for name in spec.covariates if name not in stated]
        self._conditions = {
            k: self._with_doses(k, v) for k, v in request.inline_conditions().items()
        }
        replaced = {*self._without_columns(request.set), *request.vary}
        replaced |= {column.name for column in cell_columns if column.type != "text"}
        sources = self._sources()
        self.weighed = len(spec.laws) > 1 and not request.subpopulations
        self.laws = [
            self._remaining(law, part, replaced, list(tabled), condition_columns)
            for law, part in sources.values()
        ]
        used = [e for law in self.laws for e in (*law.of_values, *law.of_latent)]
        needed = _columns_in([*used, *(law.weight for law in self.laws if self.weighed)])
        self.from_cells = {name: column for name, column in tabled.items() if name in needed}
        self.drawn = [name for name in self._open if name in needed and name not in tabled]
        sorting = [c.name for c in cell_columns if self.weighed and c.name == SUBPOPULATION]
        self.given_columns = list(dict.fromkeys([*self.from_cells.values(), *sorting]))
        self._check_conditions()
        parts = {
            name: self._part(own, *source)
            for (name, source), own in zip(sources.items(), self.laws, strict=True)
        }
        self.request = request.model_copy(update=self._cells(parts) | self._experiment())

    def depends_on_cell(self, expression: Expr) -> bool:
        """Tell whether an expression uses a column whose value differs between the cells."""
        return any(name in self._open for name in _columns_in([expression]))

    def _number(self, expression: Expr, field: str, more: dict[Expr, Any] | None = None) -> float:
        value = float(ex.evaluate([expression], self.known | (more or {}))[0])
        if self._result and not abs(value) < float("inf"):
            raise InvalidInputError(
                f"population: the formula for {field!r} has no value with the given "
                f"{quoted(_columns_in([expression]))}. Give values like the measured ones."
            )
        return value if abs(value) < float("inf") else 1.0

    def _without_columns(self, values: dict[str, float]) -> dict[str, float]:
        """Return a `set` without the names that are only columns of the calibration."""
        columns = set(self.population.spec.covariates) - self._network.variables.keys()
        return {name: value for name, value in values.items() if name not in columns}

    def _with_doses(self, label: str, condition: Condition) -> Condition:
        """Return a condition that sets the model's names in place of the columns that give them."""
        spec = self.population.spec
        doses = {column_symbol(k): v for k, v in condition.set.items() if k in spec.covariates}
        values = self._without_columns(condition.set)
        for name in dict.fromkeys(name for law in spec.laws for name in law.fixed):
            formulas = {law.fixed.get(name, ex.ZERO) for law in spec.laws}
            used = [column_symbol(each) for each in _columns_in(formulas)]
            if name in values or doses.keys().isdisjoint(used):
                continue
            if len(formulas) > 1 or not set(used) <= {*doses, *self.known}:
                raise InvalidInputError(
                    f"conditions.{label}: the calibration computes {name!r} from columns, and "
                    f"this condition does not settle its value. Set {name!r} itself."
                )
            values[name] = self._number(formulas.pop(), name, doses)
        return condition.model_copy(update={"set": values})

    def _sources(self) -> dict[str, tuple[Law, Subpopulation | None]]:
        """Return, by subpopulation to simulate, its calibrated law and what the request adds."""
        laws, parts = (
            {law.name: law for law in self.population.spec.laws},
            self._given.subpopulations,
        )
        if not parts:
            return {name: (law, None) for name, law in laws.items()}
        if len(laws) == 1:
            return {name: (*laws.values(), part) for name, part in parts.items()}  # type: ignore[misc]
        for name in (name for name in parts if name not in laws):
            raise InvalidInputError(
                f"subpopulations: the calibration has no {name!r}. {suggestion(name, laws)}"
            )
        return {name: (laws[name], part) for name, part in parts.items()}

    def _remaining(
        self,
        law: Law,
        part: Cells | None,
        replaced: set[str],
        tabled: list[str],
        condition_columns: Sequence[Column],
    ) -> Law:
        """Return a law without the names that the request gives, or refuse a missing dose."""
        replaced = replaced | ({*part.set, *part.vary} if part else set())
        fixed = {name: value for name, value in law.fixed.items() if name not in replaced}
        for name, value in list(fixed.items()):
            lacking = [k for k in _columns_in([value]) if k in self._open and k not in tabled]
            if not lacking:
                continue
            del fixed[name]
            without = [label for label, each in self._conditions.items() if name not in each.set]
            listed = match_name(name, [column.name for column in condition_columns])
            if not listed and (without or not self._conditions):
                where = f" The conditions {quoted(without)} lack it." if without else ""
                raise InvalidInputError(
                    f"population: the calibration took {name!r} from the column {quoted(lacking)}. "
                    f"Give {name!r} in set, in every condition, or in cells_from.{where}"
                )
        varied = {name: each for name, each in law.varied.items() if name not in replaced}
        for name in (k for k in (*fixed, *varied) if k not in self._network.variables):
            raise InvalidInputError(
                f"population: the calibration gives {name!r}, and this model has no such symbol. "
                f"Simulate the calibrated model, {self.population.spec.request.model!r}."
            )
        return Law(law.name, law.weight, fixed, varied, {})

    def _check_conditions(self) -> None:
        """Refuse a condition that sets a column which decides what the cells are like."""
        shaping = [e for law in self.laws for e in law.of_latent]
        shaping += [law.weight for law in self.laws if self.weighed]
        for label, condition in self._given.inline_conditions().items():
            for name in (k for k in _columns_in(shaping) if k in condition.set):
                raise InvalidInputError(
                    f"conditions.{label}: the calibrated cells depend on {name!r}, but all "
                    "conditions treat the same cells. Run a job for each value, and give "
                    f"{name!r} in its set."
                )

    def _part(self, own: Law, law: Law, part: Subpopulation | None) -> Subpopulation:
        """Return one subpopulation. The sampler replaces what depends on a cell's columns."""
        spec, request, given = self.population.spec, self._given, part or Cells()
        fixed = {
            name: spec.model_value(name) if self.depends_on_cell(e) else self._number(e, name)
            for name, e in own.fixed.items()
        }
        stated = {k: v for k, v in request.vary.items() if k not in given.set} | given.vary
        vary: dict[str, Distribution] = dict.fromkeys(own.varied, CALIBRATED)
        vary |= {name: self._centred(name, each, law) for name, each in stated.items()}
        restated = {frozenset(each.between) for each in request.correlations}
        correlations = []
        for pair, rho in law.correlations.items():
            if vary.keys() >= set(pair) and frozenset(pair) not in restated:
                if self.depends_on_cell(rho):
                    raise InvalidInputError(
                        f"population: the correlation of {quoted(pair)} depends on "
                        f"{quoted(_columns_in([rho]))}. Give that in set, or the correlation."
                    )
                value = min(max(self._number(rho, "rho"), -1), 1)
                correlations.append(Correlation(between=pair, rho=value))
        return Subpopulation(
            weight=part.weight if part else 1,
            set=fixed | given.set,
            vary=vary,
            correlations=[*correlations, *given.correlations],
        )

    def _centred(self, name: str, given: Distribution, law: Law) -> Distribution:
        """Return a distribution that lacks a centre, with the calibrated one."""
        if self._result is None or not isinstance(given, LogNormal | Normal | Gamma):
            return given
        if any(getattr(given, key, None) is not None for key in ("mean", "median", "rate")):
            return given
        field = "median" if isinstance(given, LogNormal) else "mean"
        if name in law.varied:
            centre = getattr(self._result.population[law.name][name], field)
        elif name in law.fixed and not self.depends_on_cell(law.fixed[name]):
            centre = self._number(law.fixed[name], name)
        else:
            return given
        if centre <= 0 and not isinstance(given, Normal):
            raise InvalidInputError(
                f"vary.{name}: its calibrated value is {centre:g}. Give a mean."
            )
        return given.model_copy(update={field: centre})

    def _cells(self, parts: dict[str, Subpopulation]) -> dict[str, Any]:
        """Return the request's fields for the cells, with what all share at the top level."""
        request, (first, *others) = self._given, parts.values()
        fixed = {k: v for k, v in first.set.items() if all(p.set.get(k) == v for p in others)}
        vary = {k: v for k, v in first.vary.items() if all(k in p.vary for p in others)}
        fields: dict[str, Any] = {"set": self._without_columns(request.set) | fixed}
        fields["vary"] = {k: v for k, v in (request.vary | vary).items() if k not in fixed}
        if not others and not request.subpopulations:
            return fields | {"correlations": [*first.correlations, *request.correlations]}
        fields["subpopulations"] = {
            name: part.model_copy(
                update={"set": {k: v for k, v in part.set.items() if k not in fixed}}
            )
            for name, part in parts.items()
        }
        return fields

    def _experiment(self) -> dict[str, Any]:
        """Return the conditions, and what the request takes over of the calibrated experiment."""
        request, calibrated = self._given, self.population.spec.request
        fields: dict[str, Any] = {"conditions": self._conditions or request.conditions}
        if "steady_state" not in request.model_fields_set:
            fields["steady_state"] = calibrated.steady_state
        is_stated = "interventions" in request.model_fields_set
        if not is_stated and not any(request.intervention_lists().values()):
            fields["interventions"] = [k for k in calibrated.interventions if k.at <= request.t_end]
        if fields.get("interventions"):
            message = "The calibration's interventions apply. For none, give interventions as []."
            self.warnings.append(Notice(code="interventions_kept", message=message))
        return fields
