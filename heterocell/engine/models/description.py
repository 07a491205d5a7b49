"""What a user can set, vary and read in a model."""

import math

from heterocell.engine.formulas.expression import symbol
from heterocell.engine.models.network import Network
from heterocell.engine.models.system import Resolver, build_system
from heterocell.schemas.problems import InvalidInputError
from heterocell.schemas.resources import ModelDescription, Symbol

MAX_VARIABLES = 20_000


def describe(network: Network) -> ModelDescription:
    if not network.variables:
        raise InvalidInputError("The model has no species or parameters.")
    if len(network.variables) > MAX_VARIABLES:
        raise InvalidInputError(f"The model has over {MAX_VARIABLES:,} species and parameters.")
    # A value that the model leaves open may still come from a job.
    open_values = {n: symbol(("open", n)) for n, v in network.variables.items() if not v.initial}
    build_system(network, open_values, [])
    start = Resolver.at_start(network, open_values)

    def listed(*kinds: str) -> list[Symbol]:
        return [
            Symbol(
                name=name,
                value=value.value
                if value.op == "constant" and math.isfinite(value.value)
                else None,
                units=variable.units,
                settable=variable.rule is None,
            )
            for name, variable in network.variables.items()
            if variable.kind in kinds
            for value in [start(symbol(name))]
        ]

    return ModelDescription(
        species=listed("species"),
        parameters=listed("parameter", "stoichiometry"),
        compartments=listed("compartment"),
        reactions=list(network.reactions),
        n_events=len(network.events),
        time_units=network.time_units,
    )
