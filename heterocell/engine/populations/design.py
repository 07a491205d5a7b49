"""A simulation request checked against its model, and the tables that it will yield."""

from collections.abc import Iterator, Sequence
from typing import Literal

from heterocell.engine.formulas.expression import constant, symbol, symbols_in
from heterocell.engine.formulas.parser import parse
from heterocell.engine.models.sbml import read_network
from heterocell.engine.models.system import Resolver
from heterocell.engine.populations.equations import Outline, Treatment, equations_for
from heterocell.engine.populations.vary_all import varied_names
from heterocell.engine.tables.censored_times import companions
from heterocell.engine.tables.units import readout_unit, short_unit
from heterocell.schemas.base import Notice
from heterocell.schemas.population import VariedNames
from heterocell.schemas.problems import InvalidInputError, choices, quoted
from heterocell.schemas.resources import Column, ColumnType
from heterocell.schemas.simulation import (
    MAX_CONDITIONS,
    MAX_ROWS,
    Intervention,
    SimulationRequest,
    SteadyState,
)

MAX_VALUES = 2_000_000_000
MAX_TRAJECTORY_VALUES = 50_000_000
MAX_BAND_VALUES = 10_000
FEWEST_BAND_POINTS = 2000
MAX_TREATMENTS = 1000
_RESERVED = ("cell", "condition", "subpopulation", "status")
# Rounding a smaller count to whole molecules would change it by over half a percent.
_LARGE_COUNT = 100
# An amount below this is in moles, also where it is varied or comes from a formula.
_TINY_COUNT = 1e-3


def treatments_of(interventions: Sequence[Intervention]) -> dict[Treatment, Intervention]:
    """Return the interventions by their treatments, which leave out the numbers."""
    return {Treatment.of(position, each): each for position, each in enumerate(interventions)}


def band_name(quantile: float) -> str:
    """Return the name of a quantile's column, such as q50."""
    return f"q{100 * quantile:.10g}"


def covariate_key(column: str) -> str:
    """Return the key of a covariate among a cell's drawn values. No model has such a name."""
    return f"covariate {column}"


class Design:
    """A checked request. `cell_columns` and `condition_columns` describe the datasets it names.

    By model symbol, `from_cells` and `from_conditions` hold the column that gives it, and `shown`
    the column of the result that shows it. By column of those datasets, `carried_cells` and
    `carried_conditions` hold its name in the result. `request` lists in `vary` what `vary_all`
    stands for. `covariates` holds the result's name for each column that the sampler draws from a
    calibration's measured cells, and `given_covariates` lists those that it reads in `cells_from`.
    """

    def __init__(
        self,
        request: SimulationRequest,
        sbml: str,
        cell_columns: Sequence[Column] = (),
        condition_columns: Sequence[Column] = (),
        covariates: Sequence[str] = (),
        given_covariates: Sequence[str] = (),
    ) -> None:
        self.request, self.given_covariates = request, given_covariates
        self.network = read_network(sbml)
        self.warnings: list[Notice] = []
        resting = request.steady_state
        self.at_rest = resting.set if isinstance(resting, SteadyState) else {}
        for field, name in self._named():
            self.network.check_settable(field, name)
        groups = [request, *request.subpopulations.values()]
        drawn = dict.fromkeys(name for group in groups for name in (*group.vary, *group.set))
        self.threshold_columns = self._threshold_columns([*cell_columns, *condition_columns])
        self.from_cells = self._match("cells_from", cell_columns, list(drawn))
        self.from_conditions = self._match("conditions", condition_columns, [])
        self.vary_all = self._expand_vary_all()
        request = self.request
        drawn |= dict.fromkeys(request.vary)
        inline = request.inline_conditions().values()
        by_condition = [*self.from_conditions, *(k for c in inline for k in (*c.set, *c.scale))]
        fixed = set(request.set) - {k for g in groups[1:] for k in (*g.vary, *g.set)}
        varied = [*self.from_cells, *(name for name in drawn if name not in fixed)]
        self.shown = {name: _shown(name) for name in (*varied, *by_condition)}
        self.equations = equations_for(self._outline(sbml, [*drawn, *self.shown, *self.at_rest]))
        if request.method != "ode":
            self._check_counts()
            self.equations.observed.program()
        self.columns = self._own_columns(varied)
        measured = [Column(name=name, type="number", role="varied") for name in covariates]
        self.covariates = self._carry(measured, [])
        self.carried_cells = self._carry(cell_columns, list(self.from_cells.values()))
        named = [c.name for c in condition_columns if c.name.casefold() == "condition"]
        self.condition_names = named[0] if named else None
        applied = [*self.from_conditions.values(), *named]
        self.carried_conditions = self._carry(condition_columns, applied)

    def tables(self) -> dict[str, list[Column]]:
        """Return the columns of each dataset that the job yields."""
        tables = {"dataset": self.columns}
        wanted = self.request.trajectories
        if wanted is None:
            return tables
        group = [column for column in self.columns if column.name == "condition"]
        time = Column(name="time", type="number", unit=short_unit(self.network.time_units))
        values = [
            Column(name=name, type="number", role="readout", unit=self._unit(formula))
            for name, formula in wanted.of.items()
        ]
        tables["trajectories"] = _distinct([*group, self.columns[len(group)], time, *values])
        if wanted.quantiles:
            names = ["mean", *map(band_name, sorted(set(wanted.quantiles)))]
            statistics = [Column(name=name, type="number") for name in names]
            tables["bands"] = [*group, Column(name="of", type="text"), time, *statistics]
        return tables

    def check_size(self, cells: int | None, conditions: int) -> None:
        """Refuse a job that is too large, once its number of cells is known."""
        if cells is None:
            return
        wanted = self.request.trajectories
        rows = cells * conditions
        values = len(wanted.times) * len(wanted.of) if wanted else 0
        chosen = wanted.cells if wanted else 0
        if isinstance(chosen, list) and max(chosen, default=0) >= cells:
            raise InvalidInputError(f"trajectories.cells: cells are numbered 0 to {cells - 1}.")
        followed = (len(chosen) if isinstance(chosen, list) else min(chosen, cells)) * conditions
        banded = values if wanted and wanted.quantiles else 0
        sketched = banded * conditions * min(cells, FEWEST_BAND_POINTS)
        for what, size, most in (
            ("conditions", conditions, MAX_CONDITIONS),
            ("cells over all conditions", rows, MAX_ROWS),
            ("values in its dataset", rows * len(self.columns), MAX_VALUES),
            ("values in its trajectories", followed * values, MAX_TRAJECTORY_VALUES),
            ("times and formulas for bands", banded, MAX_BAND_VALUES),
            ("values to take quantiles of", banded * rows, MAX_VALUES),
            ("values to keep for bands", sketched, MAX_TRAJECTORY_VALUES),
            ("rows of bands", banded * conditions, 100 * MAX_BAND_VALUES),
        ):
            if size > most:
                raise InvalidInputError(
                    f"The job has {size:,} {what}; the limit is {most:,}. Split it or ask for less."
                )

    def _expand_vary_all(self) -> VariedNames | None:
        """Add the names that `vary_all` stands for to the request's `vary`, and return them."""
        request, wanted = self.request, self.request.vary_all
        if wanted is None:
            return None
        names = varied_names(self.network, wanted, request.set, {*request.vary, *self.from_cells})
        vary = {name: spec for kind, spec in wanted if spec for name in getattr(names, kind)}
        self.request = request.model_copy(update={"vary": request.vary | vary})
        return names

    def _threshold_columns(self, columns: Sequence[Column]) -> tuple[str, ...]:
        """Return the columns of numbers that thresholds use and that the model does not know."""
        formulas = [
            parse(formula, f"readouts.{name}.{field}")
            for name, readout in self.request.readouts.items()
            for field in ("threshold", "reset")
            if (formula := getattr(readout, field, None))
        ]
        used = {each.value for each in symbols_in(formulas)} - set(self.network.variables)
        return tuple(sorted(used & {column.name for column in columns if column.type != "text"}))

    def _named(self) -> Iterator[tuple[str, str]]:
        """Yield each model symbol that the request sets, after the field that names it."""
        request = self.request
        for field, group in request.groups().items():
            yield from ((f"{field}set", name) for name in group.set)
            yield from ((f"{field}vary", name) for name in group.vary)
        for label, condition in request.inline_conditions().items():
            yield from ((f"conditions.{label}", k) for k in (*condition.set, *condition.scale))
        for field, interventions in request.intervention_lists().items():
            yield from ((field, name) for each in interventions for name in each.set)
        yield from (("steady_state.set", name) for name in self.at_rest)

    def _match(self, field: str, columns: Sequence[Column], taken: list[str]) -> dict[str, str]:
        """Return the column that gives each model symbol, except the symbols in `taken`."""
        symbols = [name for name, variable in self.network.variables.items() if not variable.rule]
        exact = set(symbols)
        folded = dict[str, list[str]]()
        for name in symbols:
            folded.setdefault(name.casefold(), []).append(name)
        renamed = {_shown(name): name for name in _RESERVED if _shown(name) not in exact}
        matched: dict[str, str] = {}
        for column in sorted(columns, key=lambda column: column.name not in exact):
            name = renamed.get(column.name, column.name)
            fitting = [name] if name in exact else folded.get(name.casefold(), [])
            fitting = [choice for choice in fitting if choice not in matched]
            if not fitting or column.name.casefold() in _RESERVED:
                continue
            if len(fitting) > 1:
                raise InvalidInputError(
                    f"{field}: column {column.name!r} could be {quoted(fitting)}. Match the case."
                )
            if column.type == "text":
                raise InvalidInputError(
                    f"{field}: column {column.name!r} names a model symbol, but holds text. "
                    "Give numbers, or rename it."
                )
            if fitting[0] in taken:
                text = f"Column {column.name!r} is not applied: the request gives {fitting[0]!r}."
                self.warnings.append(Notice(code="column_overridden", message=text))
            else:
                matched[fitting[0]] = column.name
        differ = (
            taken
            or self.request.population
            or self.threshold_columns
            or self.request.method != "ode"
        )
        if columns and not matched and not differ:
            raise InvalidInputError(
                f"{field}: none of the columns {quoted(c.name for c in columns)} names a model "
                f"symbol. {choices(symbols)}"
            )
        return matched

    def _outline(self, sbml: str, given: list[str]) -> Outline:
        request = self.request
        extras = [c.interventions for c in request.inline_conditions().values()] or [[]]
        plans = ([*request.interventions, *more] for more in extras)
        treatments = dict.fromkeys(each for plan in plans for each in treatments_of(plan))
        if len(treatments) > MAX_TREATMENTS:
            raise InvalidInputError(f"conditions: over {MAX_TREATMENTS:,} different interventions.")
        return Outline(
            sbml=sbml,
            given=tuple(sorted(set(given))),
            treatments=tuple(sorted(treatments, key=lambda treatment: treatment.position)),
            readouts=tuple(request.readouts.items()),
            trajectories=tuple(request.trajectories.of.items()) if request.trajectories else (),
            method=request.method,
            molecules_per_unit=(request.method != "ode" and request.molecules_per_unit) or 1.0,
            resting=tuple(self.at_rest) if request.steady_state else None,
            columns=self.threshold_columns,
        )

    def _check_counts(self) -> None:
        """Refuse amounts that are not counts of molecules, unless the request converts them."""
        if self.request.molecules_per_unit:
            return
        fixed = {name: constant(value) for name, value in self.request.set.items()}
        usual = Resolver.at_start(self.network, fixed)
        given = dict.fromkeys(self.equations.outline.given, constant(1)) | fixed
        start = Resolver.at_start(self.network, given)
        for name in {name for r in self.network.reactions.values() for name in r.changes}:
            variable = self.network.variables[name]
            initial = variable.initial
            is_stated = initial and initial.op == "constant" and name not in self.shown
            count = start(symbol(name) * variable.volume).value if is_stated else 0
            is_fraction = count < _LARGE_COUNT and abs(count - round(count)) > 1e-9
            is_tiny = 0 < usual(symbol(name) * variable.volume).value < _TINY_COUNT
            if variable.in_moles or is_fraction or is_tiny:
                raise InvalidInputError(
                    f"method: {self.request.method} counts molecules, but the amount of {name!r} "
                    "is not a count. Give molecules_per_unit: 6.022e23 for moles, or 1 to round."
                )

    def _unit(self, formula: str) -> str | None:
        """Return the unit of a formula that is one of the model's names, if the model states it."""
        variable = self.network.variables.get(formula.strip())
        return short_unit(variable.units) if variable else None

    def _own_columns(self, varied: list[str]) -> list[Column]:
        request = self.request
        columns = []
        if request.conditions:
            order = list(request.inline_conditions())
            columns.append(Column(name="condition", type="text", role="group", order=order))
        columns.append(Column(name="cell", type="integer", role="id"))
        if request.subpopulations:
            order = list(request.subpopulations)
            columns.append(Column(name="subpopulation", type="text", role="group", order=order))
        for name, shown in self.shown.items():
            role: Literal["varied", "group"] = "varied" if name in varied else "group"
            columns.append(Column(name=shown, type="number", role=role, unit=self._unit(name)))
        for name, readout in request.readouts.items():
            timed = readout.type == "time_to"
            kind: ColumnType = "boolean" if readout.type == "reaches" else "number"
            time = short_unit(self.network.time_units)
            unit = readout_unit(readout.type, self._unit(readout.of), time)
            columns.append(Column(name=name, type=kind, role="readout", censored=timed, unit=unit))
            if timed:
                columns += companions(name)
        return _distinct([*columns, Column(name="status", type="text", role="status")])

    def _carry(self, columns: Sequence[Column], applied: list[str]) -> dict[str, str]:
        """Add the columns that set nothing to the result, and return their names there."""
        taken = {column.name for column in self.columns}
        carried = {}
        for column in columns:
            # Cells are numbered afresh, which gives their old numbers unless some were left out.
            renumbered = column.role == "id" and column.type == "integer" and not self.request.where
            if column.name in applied or column.role == "status" or renumbered:
                continue
            name = column.name
            while name in taken:
                name += "_given"
            taken.add(name)
            carried[column.name] = name
            changes = {} if name == column.name else {"name": name, "censored": False}
            self.columns.insert(-1, column.model_copy(update=changes))
        return carried


def _shown(name: str) -> str:
    return f"{name}_value" if name in _RESERVED else name


def _distinct(columns: list[Column]) -> list[Column]:
    names: set[str] = set()
    for column in columns:
        if column.name in names:
            raise InvalidInputError(
                f"The result would have two columns named {column.name!r}. "
                "Give the readout or trajectory another name."
            )
        names.add(column.name)
    return columns
