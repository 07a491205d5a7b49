"""A request's components and formulas, checked against a dataset's columns but not its rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from heterocell.engine.censoring.piles import point_fields
from heterocell.engine.censoring.reader import ObservationReader
from heterocell.engine.distributions.families import FAMILIES, NEVER
from heterocell.engine.distributions.family import Family
from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.expression import ONE, ZERO, Expr, select, symbol
from heterocell.engine.formulas.parser import PerLevel, parse
from heterocell.engine.tables.columns import find_column, match_column
from heterocell.engine.tables.conditions import named_columns
from heterocell.engine.tables.order import SEPARATOR
from heterocell.schemas.mixture import Component, Distribution, MixtureRequest, Replicates
from heterocell.schemas.mixture_results import FamilyName
from heterocell.schemas.observations import Pile
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.schemas.resources import Column

# Beyond this, differentiating and compiling the formulas would take too long.
MAX_DERIVATIVES = 100_000
# The owners of slots that belong to no component.
DECLARED, REPLICATE = -1, -2
# Stands for the condition among the columns, none of which has an empty name.
CONDITION = ""


class Slot(NamedTuple):
    """The name of a parameter's symbol. With a column, it stands for one parameter per level."""

    owner: int
    name: str
    column: str | None = None


class Solved(NamedTuple):
    """The name of the symbol for an output of the ODE model."""

    name: str


def presence(component: int) -> Expr:
    """Return the symbol that is 1 in the conditions that have this component, and else 0."""
    return symbol(("present", component))


def _second_derivatives(roots: Sequence[Expr]) -> int:
    """Return an upper bound on the number of nonzero second derivatives, over all nodes."""
    slots: dict[Expr, set[Expr]] = {}
    pairs: dict[Expr, int] = {}
    for node in ex.walk(roots):
        inner = [slots[each] for each in node.args]
        slots[node] = {node} if isinstance(node.value, Slot) else set[Expr]().union(*inner)
        most = len(slots[node]) ** 2
        count = sum(pairs[each] for each in node.args)
        if node.op == "mul":
            count += len(inner[0]) * len(inner[1])
        elif node.args and node.op not in ("add", "sub", "neg", "select"):
            count = most
        pairs[node] = min(count, most)
    return sum(pairs.values())


def _is_left_out(field: Expr) -> bool:
    return isinstance(field.value, Slot) and field.value.owner >= 0


@dataclass(frozen=True)
class ComponentFormulas:
    """The formulas for the fields of a component, or of the law of the censoring times."""

    name: str | None
    family_name: FamilyName
    fields: dict[str, Expr]
    # None if it shares what the others leave.
    weight: Expr | None

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]


class Specification:
    """The formulas of a mixture, in terms of its parameters and the dataset's columns.

    Where the request only numbers the components, `count` and `points` may say which they are.
    `points` are the piles that have a point mass of their own, and are included in `count`. `parts`
    holds the components, and then the law of the censoring times if there is one.
    """

    def __init__(
        self,
        request: MixtureRequest,
        columns: Sequence[Column],
        count: int | None = None,
        points: Sequence[Pile] = (),
    ) -> None:
        self.request = request
        self.columns = columns
        self.reader = ObservationReader(request.observed[0], columns)
        self.condition_columns = named_columns(request.condition, columns, "condition")
        self.condition = SEPARATOR.join(self.condition_columns) or None
        self.by = request.by and self.column(request.by, "by")
        replicate = request.replicate
        replicate = Replicates(column=replicate) if isinstance(replicate, str) else replicate
        self.replicate = self.column(replicate.column, "replicate") if replicate else None
        # A simulation numbers its cells, and holds each of them once in every condition.
        ids = [column.name for column in columns if column.role == "id"]
        self.cell_id = ids[0] if len(ids) == 1 else None
        self.ode_time, self.ode_inputs = self._ode()
        listed = request.components
        if not isinstance(listed, list):
            count = count or (request.max_components if listed == "auto" else listed)
            listed = [Component()] * (count - len(points))
            listed += [Component(family="normal", **point_fields(each)) for each in points]
        self.listed = listed
        self.points = points
        # The components that are not point masses come first.
        self.n_continuous = len(listed) - len(points)
        self.components = [self._component(k, each) for k, each in enumerate(listed)]
        self.parts = list(self.components)
        if law := request.censoring:
            fields = self._fields(len(listed), law, law.family, "censoring", per_condition=False)
            self.parts.append(ComponentFormulas("censoring", law.family, fields, ONE))
        self.names = self._names()
        self._check()
        self.scale, self.offset = self._replicate_terms(replicate)
        if _second_derivatives(self.outputs) > MAX_DERIVATIVES:
            raise InvalidInputError(
                f"components: the formulas take over {MAX_DERIVATIVES:,} terms to differentiate "
                "twice. Shorten them, or use name[column] in place of many parameters."
            )

    def column(self, name: str, field: str) -> str:
        """Return the dataset's spelling of a column that the request names in `field`."""
        return find_column(name, self.columns, field).name

    def symbols_in(self, roots: Sequence[Expr]) -> list[Expr]:
        """Return the symbols of slots and columns in formulas, or in the ODE outputs they use."""
        found = []
        for each in ex.symbols_in(roots):
            found.append(each)
            if isinstance(each.value, Solved):
                found += ex.symbols_in([self.ode_time, *self.ode_inputs[each.value.name].values()])
        return [each for each in dict.fromkeys(found) if isinstance(each.value, Slot | str)]

    @cached_property
    def slots(self) -> list[Slot]:
        """Return the slots that enter the likelihood."""
        return [s.value for s in self.symbols_in(self.outputs) if isinstance(s.value, Slot)]

    @cached_property
    def covariates(self) -> list[str]:
        """Return the numeric columns that enter the likelihood."""
        return [s.value for s in self.symbols_in(self.outputs) if isinstance(s.value, str)]

    @cached_property
    def level_columns(self) -> list[str]:
        """Return the columns of labels: the replicate, and those that index a parameter."""
        named = [self.replicate, *(slot.column for slot in self.slots)]
        return list(dict.fromkeys(filter(None, named)))

    @property
    def needed_columns(self) -> list[str]:
        """Return all columns that a fit reads."""
        grouping = filter(None, (*self.condition_columns, self.by, self.cell_id))
        return [*self.reader.names.values(), *grouping, *self.level_columns, *self.covariates]

    @property
    def numbered(self) -> bool:
        """Return whether the request says no more of the components than how many there are."""
        return not (isinstance(self.request.components, list) or self.request.structure)

    @property
    def positive(self) -> bool:
        """Return whether no component, point masses aside, has values at or below 0."""
        continuous = self.components[: self.n_continuous]
        return all(part.family.positive or part.family is NEVER for part in continuous)

    @cached_property
    def interchangeable(self) -> bool:
        """Return whether the components differ only in their names and places in the list."""
        first = self.components[0]
        return not self.request.structure and all(
            part.weight is None
            and part.family is first.family
            and all(
                field is first.fields[name]
                or (_is_left_out(field) and _is_left_out(first.fields[name]))
                for name, field in part.fields.items()
            )
            for part in self.components
        )

    @cached_property
    def logits(self) -> dict[int, Slot]:
        """Return, by component, the log odds slots of those that have no stated weight."""
        column = None if "weight" in self.request.shared else CONDITION
        free = [k for k, part in enumerate(self.components) if part.weight is None]
        return {k: Slot(k, "weight", column) for k in free}

    @cached_property
    def outputs(self) -> list[Expr]:
        """Return each part's weight and then its fields. An absent part's fields are 1."""
        outputs = []
        for k, (part, weight) in enumerate(zip(self.parts, [*self._weights(), ONE], strict=False)):
            fields = list(part.fields.values())
            # A pile is at the same recorded value in every replicate.
            if k < self.n_continuous:
                fields = list(part.family.rescaled(self.scale, self.offset, *fields))
            if k < len(self.components):
                fields = [select(presence(k), field, 1) for field in fields]
            outputs += [weight, *fields]
        return outputs

    def _weights(self) -> list[Expr]:
        """Return the components' weights. A softmax shares out what the stated ones leave."""
        lone = ex.total(map(presence, range(len(self.components)))) < 1.5
        given = {
            k: select(presence(k), select(lone, 1, part.weight), 0)
            for k, part in enumerate(self.components)
            if part.weight is not None
        }
        odds = {
            k: select(presence(k), ex.exp(symbol(slot)) if index else 1, 0)
            for index, (k, slot) in enumerate(self.logits.items())
        }
        any_free = ex.total(map(presence, odds))
        taken = ex.total(given.values())
        share = (1 - taken) / select(any_free, ex.total(odds.values()), 1)
        weights = {k: weight / select(any_free, 1, taken) for k, weight in given.items()}
        weights |= {k: each * share for k, each in odds.items()}
        return [weights[k] for k in range(len(self.components))]

    def _component(self, k: int, given: Component) -> ComponentFormulas:
        place = f"components.{k}"
        family = given.family or self.request.family
        if family is None:
            raise InvalidInputError(f"family: give one of {quoted(FAMILIES)}.")
        if isinstance(given.weight, float) and given.weight < 0:
            raise InvalidInputError(f"{place}.weight: give a number that is not below 0.")
        weight = None if given.weight is None else self._formula(given.weight, f"{place}.weight")
        return ComponentFormulas(given.name, family, self._fields(k, given, family, place), weight)

    def _fields(
        self, owner: int, given: Distribution, family: str, place: str, per_condition: bool = True
    ) -> dict[str, Expr]:
        roles = FAMILIES[family].fields
        stated = given.stated()
        for name, value in stated.items():
            if name not in roles and name != "weight":
                fault = f"{place}.{name}: the family {family} has no such field."
                raise InvalidInputError(f"{fault} {suggestion(name, roles)}")
            if roles.get(name) == "positive" and not isinstance(value, str) and value <= 0:
                raise InvalidInputError(f"{place}.{name}: give a number above 0.")

        def free(name: str) -> Expr:
            own = per_condition and name not in self.request.shared
            return symbol(Slot(owner, name, CONDITION if own else None))

        return {
            name: self._formula(stated[name], f"{place}.{name}") if name in stated else free(name)
            for name in roles
        }

    def _formula(self, formula: float | str, field: str, solved: bool = True) -> Expr:
        declared = self.request.parameters
        outputs = self.request.ode.outputs if self.request.ode and solved else {}

        def resolve(name: str) -> Expr:
            if name in declared:
                return symbol(Slot(DECLARED, name))
            if name in outputs:
                return symbol(Solved(name))
            if (column := match_column(name, self.columns, field)) is None:
                names = [column.name for column in self.columns]
                hint = suggestion(name, [*declared, *outputs, *names])
                raise InvalidInputError(
                    f"{name!r} is neither a column nor declared in parameters. {hint}"
                )
            return symbol(column.name)

        def per_level(node: Expr, _: list[Expr]) -> Expr | None:
            if not isinstance(node.value, PerLevel):
                return None
            if node.value.name not in declared:
                hint = suggestion(node.value.name, declared)
                raise InvalidInputError(
                    f"{field}: {node.value.name!r} is not declared in parameters. {hint}"
                )
            return symbol(Slot(DECLARED, node.value.name, self.column(node.value.column, field)))

        return ex.rebuild([parse(formula, field, resolve, levels=True)], per_level)[0]

    def _ode(self) -> tuple[Expr, dict[str, dict[str, Expr]]]:
        """Return the ODE's time, and for each output the formulas of the symbols that it sets."""
        ode = self.request.ode
        if ode is None:
            return ZERO, {}
        for name in ode.outputs.keys() & self.request.parameters.keys():
            raise InvalidInputError(f"ode.outputs: {name!r} is also a parameter. Rename one.")
        named = isinstance(ode.time, str)
        time = symbol(self.column(str(ode.time), "ode.time")) if named else parse(ode.time, "")
        return time, {
            name: {
                target: self._formula(formula, f"ode.set.{target}", solved=False)
                for target, formula in (ode.set | output.set).items()
            }
            for name, output in ode.outputs.items()
        }

    def _names(self) -> list[str]:
        """Return the components' names. A fit may still reorder those that are only numbered."""
        taken = [part.name for part in self.components if part.name]
        for name in taken:
            if taken.count(name) > 1 or (name == "censoring" and self.request.censoring):
                raise InvalidInputError(f"components: the name {name!r} is used twice. Change one.")
        count = len(self.components)
        numbered = (name for k in range(count) if (name := f"c{k + 1}") not in taken)
        return [part.name or next(numbered) for part in self.components]

    def _check(self) -> None:
        request = self.request
        if all(part.family is NEVER for part in self.components):
            raise InvalidInputError("components: add one whose family is not never.")
        self.reader.check_scale(any(part.family.positive for part in self.components))
        if request.censoring and request.observed[0].scale:
            raise InvalidInputError(
                "censoring: it cannot be modelled on the asinh scale. Leave it out."
            )
        fields = {"weight", *(name for part in self.components for name in part.fields)}
        for field in set(request.shared) - fields:
            hint = suggestion(field, sorted(fields))
            raise InvalidInputError(f"shared: no component has the field {field!r}. {hint}")
        for condition, listed in request.structure.items():
            for name in set(listed) - set(self.names):
                hint = suggestion(name, self.names)
                raise InvalidInputError(f"structure.{condition}: no component is {name!r}. {hint}")
        if request.structure and not self.condition and list(request.structure) != ["all"]:
            raise InvalidInputError(
                "structure: it names conditions, so give condition too, their column."
            )
        if self.by and self.by in (*self.condition_columns, self.replicate):
            raise InvalidInputError("by: name a column other than condition and replicate.")

    def _replicate_terms(self, replicate: Replicates | None) -> tuple[Expr, Expr]:
        """Return the formulas of a replicate's scale and offset."""
        if replicate is None:
            return ONE, ZERO
        if replicate.offset and any(part.family.positive for part in self.components):
            raise InvalidInputError(
                "replicate.offset: a family of positive values cannot be shifted. "
                "Use scale alone, or the family normal, student_t or johnsonsu."
            )
        scale, offset = (symbol(Slot(REPLICATE, n, self.replicate)) for n in ("scale", "offset"))
        return scale if replicate.scale else ONE, offset if replicate.offset else ZERO
