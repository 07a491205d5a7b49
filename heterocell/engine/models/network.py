"""A model as its author wrote it: expressions in the model's own names."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from heterocell.engine.formulas.expression import ONE, ZERO, Expr, symbol
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion

TIME = symbol(("time",))


class RateOf(NamedTuple):
    """The name of the symbol for a quantity's derivative in time."""

    name: str


class GuessOf(NamedTuple):
    """The name of the symbol for where the search for an algebraic variable's value starts."""

    name: str


@dataclass
class ModelVariable:
    """A named quantity. Its value times `volume` is an amount.

    `rule` is its assignment rule, or the solution of the algebraic rules that determine it.
    """

    kind: Literal["species", "parameter", "compartment", "stoichiometry"]
    initial: Expr | None
    units: str | None = None
    volume: Expr = ONE
    in_moles: bool = False
    rule: Expr | None = None
    rate_rule: Expr | None = None


@dataclass
class Reaction:
    """A reaction. `changes` holds the amount that each species gains per unit of extent."""

    rate: Expr
    reversible: bool
    reactants: list[str]
    products: list[str]
    changes: dict[str, Expr]


@dataclass
class Event:
    """An event, as in SBML Level 3. A constraint is an event that `fails_cell`."""

    trigger: Expr
    assignments: dict[str, Expr]
    delay: Expr = ZERO
    priority: Expr | None = None
    true_before_start: bool = False
    persistent: bool = True
    values_from_trigger_time: bool = True
    fails_cell: bool = False

    def rewritten(self, rewrite: Callable[[Expr], Expr]) -> "Event":
        """Return the event with each of its expressions rewritten."""
        return replace(
            self,
            trigger=rewrite(self.trigger),
            assignments={name: rewrite(value) for name, value in self.assignments.items()},
            delay=rewrite(self.delay),
            priority=self.priority and rewrite(self.priority),
        )


@dataclass(eq=False)
class Network:
    """The variables, reactions and events of a model.

    `searched` names the variables whose algebraic rules are solved by iteration.
    """

    variables: dict[str, ModelVariable] = field(default_factory=dict)
    reactions: dict[str, Reaction] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    time_units: str | None = None
    searched: list[str] = field(default_factory=list)
    has_delays: bool = False

    @cached_property
    def flows(self) -> dict[str, Expr]:
        """How fast the reactions change the amount of each species that they change."""
        flows: dict[str, Expr] = {}
        for name, reaction in self.reactions.items():
            for species, change in reaction.changes.items():
                flows[species] = flows.get(species, ZERO) + change * symbol(name)
        return flows

    def check_settable(self, field: str, name: str) -> None:
        """Refuse a name that a request cannot give a value to. `field` is where it stands."""
        if name not in self.variables:
            hint = suggestion(name, self.variables)
            if local := [other for other in self.variables if other.endswith(f".{name}")]:
                hint = f"Name the reaction too: {quoted(local)}."
            raise InvalidInputError(f"{field}: the model has no symbol {name!r}. {hint}")
        if self.variables[name].rule:
            raise InvalidInputError(
                f"{field}: the model computes {name!r} by an algebraic or an assignment rule, so "
                "it cannot be given a value. Change what that rule uses instead."
            )

    def symbol_named(self, name: str) -> Expr:
        """Return the symbol of a variable, a reaction's rate or the time, for a user's formula."""
        if name in self.variables or name in self.reactions:
            return symbol(name)
        if name == "time":
            return TIME
        hint = suggestion(name, [*self.variables, *self.reactions, "time"])
        raise InvalidInputError(f"the model has no symbol {name!r}. {hint}")
