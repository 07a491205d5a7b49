"""A network written out as equations in stored values, a cell's inputs and time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from heterocell.engine.formulas import expression as ex
from heterocell.engine.formulas.derivatives import gradients
from heterocell.engine.formulas.expression import ONE, ZERO, Expr, symbol
from heterocell.engine.models.network import TIME, Event, Network, RateOf
from heterocell.schemas.problems import InvalidInputError

MAX_STATES = 2000


def stored(name: str) -> Expr:
    """Return the symbol of what is kept for a variable: a species' amount, else its value."""
    return symbol(("stored", name))


def given_input(name: str) -> Expr:
    """Return the symbol of the input by which each cell gives a name its own initial value."""
    return symbol(("given", name))


class Resolver:
    """Writes out rules, reaction rates and rateOf; `leaf` gives the variables without a rule."""

    def __init__(self, network: Network, leaf: Callable[[str], Expr], time: Expr) -> None:
        self._network = network
        self._leaf = leaf
        self._known: dict[Expr, Expr | None] = {TIME: time}
        self._flows: dict[str, Expr] = {}
        for name, reaction in network.reactions.items():
            for species, change in reaction.changes.items():
                self._flows[species] = self._flows.get(species, ZERO) + change * symbol(name)

    @classmethod
    def at_start(cls, network: Network, given: Mapping[str, Expr]) -> Self:
        """Return a resolver at time 0. `given` replaces initial values, in the model's names."""

        def initial(name: str) -> Expr:
            value = given.get(name) or network.variables[name].initial
            if value is None:
                raise InvalidInputError(f"The model gives {name!r} no value. Give one in set.")
            return value

        return cls(network, initial, ZERO)

    def __call__(self, expression: Expr) -> Expr:
        return ex.rebuild([expression], self._resolve)[0]

    def stored_rate(self, name: str) -> Expr | None:
        """Return how fast the stored value changes between events, or None if it does not."""
        variable = self._network.variables[name]
        if variable.rate_rule is None:
            return self._flows.get(name)
        return variable.rate_rule * variable.volume + symbol(name) * _rate_of(variable.volume)

    def _resolve(self, node: Expr, _: list[Expr]) -> Expr | None:
        if node is not TIME and not (node.op == "symbol" and isinstance(node.value, str | RateOf)):
            return None
        if node not in self._known:
            self._known[node] = None
            self._known[node] = self(self._definition(node.value))
        if self._known[node] is None:
            name = node.value.name if isinstance(node.value, RateOf) else node.value
            raise InvalidInputError(f"The model defines {name!r} in terms of itself.")
        return self._known[node]

    def _definition(self, wanted: str | RateOf) -> Expr:
        name = wanted if isinstance(wanted, str) else wanted.name
        reaction, variable = self._network.reactions.get(name), self._network.variables.get(name)
        formula = reaction.rate if reaction else variable.rule if variable else None
        if formula:
            return formula if isinstance(wanted, str) else _rate_of(formula)
        if variable is None:
            raise InvalidInputError(f"The model uses {name!r}, but does not define it.")
        if isinstance(wanted, str):
            return self._leaf(name)
        dilution = symbol(name) * _rate_of(variable.volume)
        return variable.rate_rule or (self._flows.get(name, ZERO) - dilution) / variable.volume


def _rate_of(formula: Expr) -> Expr:
    """Return a formula's total derivative in time, in terms of `RateOf` symbols."""
    causes = ex.symbols_in([formula])
    if any(isinstance(cause.value, RateOf) for cause in causes):
        raise InvalidInputError("The model takes rateOf() of a rateOf(), which is not supported.")
    rates = [ONE if cause is TIME else symbol(RateOf(cause.value)) for cause in causes]
    return ex.total(partial * rates[i] for i, partial in gradients([formula], causes)[0].items())


@dataclass
class System:
    """Equations by `stored` symbol. A value without a rate changes only in events.

    `factors` turn a variable's value into the stored one. `resolve` writes a formula in the model's
    names out in these terms.
    """

    initial: dict[Expr, Expr]
    rates: dict[Expr, Expr]
    factors: dict[Expr, Expr]
    species: set[Expr]
    events: list[Event]
    resolve: Resolver


def build_system(
    network: Network,
    given: Mapping[str, Expr],
    interventions: Sequence[Event],
    molecules_per_unit: float = 1.0,
) -> System:
    """Return a network's equations, with `given` initial values and with more events."""
    start = Resolver.at_start(network, given)
    events = [*interventions, *network.events]
    moving = {name: rate for name in network.variables if (rate := start.stored_rate(name))}
    if len(moving) > MAX_STATES:
        raise InvalidInputError(f"The model has over {MAX_STATES:,} variables that change.")
    kept = dict.fromkeys([*moving, *(name for event in events for name in event.assignments)])
    scales = {name: molecules_per_unit if name in moving else 1.0 for name in kept}

    def initial(name: str) -> Expr:
        return start(symbol(name) * network.variables[name].volume) * scales.get(name, 1.0)

    def running(name: str) -> Expr:
        volume = network.variables[name].volume
        if name in kept:
            return stored(name) * (1 / (volume * scales[name]))
        is_diluted = resolve(volume) is not start(volume)
        return initial(name) / volume if is_diluted else start(symbol(name))

    def resolved(event: Event) -> Event:
        values = {name: resolve(value) for name, value in event.assignments.items()}
        if any(event is each for each in interventions):
            # SBML takes a new concentration in the old volume; a user means the new one.
            changes = {stored(name): value for name, value in values.items()}
            for name in values:
                volume = resolve(network.variables[name].volume)
                if (changed := ex.substitute([volume], changes)[0]) is not volume:
                    values[name] *= changed / volume
        return replace(
            event,
            trigger=resolve(event.trigger),
            delay=resolve(event.delay),
            priority=event.priority and resolve(event.priority),
            assignments=values,
        )

    resolve = Resolver(network, running, TIME)
    return System(
        {stored(name): initial(name) for name in kept},
        {stored(name): resolve(rate) * scales[name] for name, rate in moving.items()},
        {stored(n): resolve(network.variables[n].volume) * scales[n] for n in kept},
        {stored(name) for name in moving if network.variables[name].kind == "species"},
        [resolved(event) for event in events],
        resolve,
    )
