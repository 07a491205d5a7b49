"""From an SBML document to a network."""

from functools import lru_cache
from typing import Any

import libsbml

from heterocell.engine.formulas.expression import ONE, ZERO, Expr, apply, constant, symbol
from heterocell.engine.models.mathml import MathReader, truth
from heterocell.engine.models.network import Event, ModelVariable, Network, Reaction
from heterocell.schemas.problems import InvalidInputError

_PREFIXES = {0: "", 3: "kilo", -2: "centi", -3: "milli", -6: "micro", -9: "nano", -12: "pico"}
_TIME_UNITS = {"60 second": "minute", "3600 second": "hour", "86400 second": "day"}


@lru_cache(maxsize=32)
def read_network(sbml: str) -> Network:
    """Return the network of flat SBML, as `model_files.to_sbml` gives. Do not change it."""
    document = libsbml.readSBMLFromString(sbml)
    return _SbmlReader(document.getModel()).network


class _SbmlReader:
    def __init__(self, model: Any) -> None:
        self.model = model
        self.math = MathReader(model)
        self.network = Network(time_units=self._units(model.getTimeUnits(), "time"))
        for compartment in model.getListOfCompartments():
            size = constant(compartment.getSize()) if compartment.isSetSize() else ONE
            units = self._size_units(compartment)
            self._add(compartment.getId(), ModelVariable("compartment", size, units))
        for parameter in model.getListOfParameters():
            self._add(parameter.getId(), self._parameter(parameter))
        for species in model.getListOfSpecies():
            self._add(species.getId(), self._species(species))
        for reaction in model.getListOfReactions():
            self._read_reaction(reaction)
        for assignment in _with_math(model.getListOfInitialAssignments()):
            variable = self._target(assignment.getSymbol(), "An initial assignment")
            variable.initial = self.math.read(assignment.getMath())
        for rule in _with_math(model.getListOfRules()):
            self._read_rule(rule)
        for event in model.getListOfEvents():
            if _with_math([event.getTrigger()]):
                self.network.events.append(self._event(event))
        for constraint in _with_math(model.getListOfConstraints()):
            broken = apply("not", truth(self.math.read(constraint.getMath())))
            self.network.events.append(Event(broken, {}, fails_cell=True))

    def _check_new(self, name: str) -> None:
        if name in self.network.variables or name in self.network.reactions:
            raise InvalidInputError(f"The model defines {name!r} twice. Rename one.")

    def _add(self, name: str, variable: ModelVariable) -> None:
        self._check_new(name)
        self.network.variables[name] = variable

    def _target(self, name: str, setter: str) -> ModelVariable:
        if name not in self.network.variables:
            raise InvalidInputError(f"{setter} sets {name!r}, which the model does not define.")
        variable = self.network.variables[name]
        if variable.rule:
            raise InvalidInputError(f"{setter} sets {name!r}, which an assignment rule holds.")
        return variable

    def _parameter(self, parameter: Any) -> ModelVariable:
        value = constant(parameter.getValue()) if parameter.isSetValue() else None
        return ModelVariable("parameter", value, self._units(parameter.getUnits()))

    def _species(self, species: Any) -> ModelVariable:
        compartment = self.model.getCompartment(species.getCompartment())
        if compartment is None:
            raise InvalidInputError(
                f"Species {species.getId()!r} is in compartment {species.getCompartment()!r}, "
                "which the model does not define."
            )
        size = symbol(compartment.getId())
        is_point = compartment.getSpatialDimensionsAsDouble() == 0 and not compartment.isSetSize()
        is_amount = species.getHasOnlySubstanceUnits() or is_point
        initial = ZERO
        if species.isSetInitialAmount():
            initial = species.getInitialAmount() / (ONE if is_amount else size)
        elif species.isSetInitialConcentration():
            initial = species.getInitialConcentration() * (size if is_amount else ONE)
        declared = species.getSubstanceUnits() or self.model.getSubstanceUnits()
        units = substance = self._units(declared, "substance")
        if substance and not is_amount:
            units = f"{substance} / {self._size_units(compartment) or compartment.getId()}"
        volume = ONE if is_amount else size
        in_moles = "mole" in (substance or "")
        return ModelVariable("species", initial, units, volume, in_moles)

    def _read_reaction(self, reaction: Any) -> None:
        name, law = reaction.getId(), reaction.getKineticLaw()
        self._check_new(name)
        if reaction.getFast():
            raise InvalidInputError(
                f"Reaction {name!r} is a fast reaction, which is not supported. "
                "Give it large rate constants instead."
            )
        if not _with_math([law]):
            raise InvalidInputError(f"Reaction {name!r} has no rate law. Give it one.")
        local_names = {}
        for index in range(law.getNumParameters()):
            local = law.getParameter(index)
            self._add(f"{name}.{local.getId()}", self._parameter(local))
            local_names[local.getId()] = symbol(f"{name}.{local.getId()}")
        changes: dict[str, Expr] = {}
        sides = reaction.getListOfReactants(), reaction.getListOfProducts()
        for sign, side in zip((-1, 1), sides, strict=True):
            for reference in side:
                species = self.model.getSpecies(reference.getSpecies())
                if species is None:
                    raise InvalidInputError(
                        f"Reaction {name!r} uses species {reference.getSpecies()!r}, "
                        "which the model does not define."
                    )
                change = sign * self._stoichiometry(reference)
                if factor := species.getConversionFactor() or self.model.getConversionFactor():
                    change *= symbol(factor)
                if not species.getBoundaryCondition() and not species.getConstant():
                    changes[species.getId()] = changes.get(species.getId(), ZERO) + change
        reactants, products = ([each.getSpecies() for each in side] for side in sides)
        self.network.reactions[name] = Reaction(
            self.math.read(law.getMath(), local_names),
            reaction.getReversible(),
            reactants,
            products,
            {species: change for species, change in changes.items() if change is not ZERO},
        )

    def _stoichiometry(self, reference: Any) -> Expr:
        if _with_math([reference.getStoichiometryMath()]):
            return self.math.read(reference.getStoichiometryMath().getMath())
        unset = self.model.getLevel() > 2 and not reference.isSetStoichiometry()
        value = constant(1 if unset else reference.getStoichiometry() / reference.getDenominator())
        if self.model.getLevel() < 3 or not reference.isSetId():
            return value
        self._add(reference.getId(), ModelVariable("stoichiometry", value))
        return symbol(reference.getId())

    def _read_rule(self, rule: Any) -> None:
        if rule.isAlgebraic():
            raise InvalidInputError(
                "The model has an algebraic rule, which is not supported. "
                "Solve it for one variable and write it as an assignment rule."
            )
        name = rule.getVariable()
        variable = self._target(name, "A rule")
        if variable.rate_rule or any(name in r.changes for r in self.network.reactions.values()):
            raise InvalidInputError(
                f"A rule sets {name!r}, which a reaction or another rule changes too. "
                "Keep one, or make it a boundary species."
            )
        if rule.isRate():
            variable.rate_rule = self.math.read(rule.getMath())
        else:
            variable.rule = self.math.read(rule.getMath())

    def _event(self, event: Any) -> Event:
        trigger = event.getTrigger()
        assignments = {}
        for assignment in _with_math(event.getListOfEventAssignments()):
            self._target(assignment.getVariable(), "An event")
            assignments[assignment.getVariable()] = self.math.read(assignment.getMath())
        delay, priority = (
            self.math.read(part.getMath()) if _with_math([part]) else None
            for part in (event.getDelay(), event.getPriority())
        )
        return Event(
            truth(self.math.read(trigger.getMath())),
            assignments,
            delay or ZERO,
            priority,
            true_before_start=trigger.getInitialValue(),
            persistent=trigger.getPersistent(),
            values_from_trigger_time=event.getUseValuesFromTriggerTime(),
        )

    def _size_units(self, compartment: Any) -> str | None:
        built_in = {1: "length", 2: "area"}.get(compartment.getSpatialDimensions(), "volume")
        model_wide = getattr(self.model, f"get{built_in.title()}Units")()
        return self._units(compartment.getUnits() or model_wide, built_in)

    def _units(self, name: str, built_in: str = "") -> str | None:
        """Return the stated units only: Level 2's implied ones are often left in by accident."""
        definition = self.model.getUnitDefinition(name or built_in)
        if definition is None:
            return name if name not in ("", built_in) else None
        return " ".join(map(_unit_text, definition.getListOfUnits())) or None


def _unit_text(unit: Any) -> str:
    kind, scale = libsbml.UnitKind_toString(unit.getKind()), unit.getScale()
    factor = unit.getMultiplier() * (1 if scale in _PREFIXES else 10.0**scale)
    text = (f"{factor:g} " if factor != 1 else "") + _PREFIXES.get(scale, "") + kind
    text = _TIME_UNITS.get(text, f"({text})" if factor != 1 else text)
    exponent = unit.getExponentAsDouble()
    return text if exponent == 1 else f"{text}^{exponent:g}"


def _with_math(elements: Any) -> list[Any]:
    """Return the elements that have math. Level 3 allows others, which have no effect."""
    return [element for element in elements if element is not None and element.isSetMath()]
