"""The bounds and scale of a mixture's parameter: as stated, or else as suits its role."""

import math
from collections.abc import Callable

from heterocell.engine.distributions.family import DataRange
from heterocell.engine.formulas.expression import symbol
from heterocell.engine.inference.parameters import ParameterSpec, as_stated
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.modelling.specification import (
    DECLARED,
    REPLICATE,
    Slot,
    Specification,
)

# A weight of 1e-13, which is as good as none.
LARGEST_LOGIT = 30.0


def setting_of(spec: Specification, slot: Slot, axis: Callable[[bool], DataRange]) -> ParameterSpec:
    """Return the spec of a slot's parameters. `axis` gives the range of the data or their logs."""
    if slot.owner == REPLICATE:
        widest = axis(False).spreads[1]
        if slot.name == "scale":
            return ParameterSpec(1e-6, 1e6, Scale.LOG, 1.0)
        return ParameterSpec(-widest, widest, neutral=0.0)
    if slot in spec.logits.values():
        return ParameterSpec(-LARGEST_LOGIT, LARGEST_LOGIT, Scale.LOGIT, 0.0)
    default = _by_role(spec, slot, axis)
    if slot.owner == DECLARED:
        return as_stated(default, spec.request.parameters[slot.name])
    return default


def _by_role(spec: Specification, slot: Slot, axis: Callable[[bool], DataRange]) -> ParameterSpec:
    """Return the default spec of a slot, which has bounds if it is a whole field or weight."""
    for part in spec.parts:
        family = part.family
        if part.weight is symbol(slot):
            most = 1.0 if spec.logits else math.inf
            return ParameterSpec(0.0, most, neutral=0.5 / len(spec.parts))
        for index, (name, formula) in enumerate(part.fields.items()):
            if formula is symbol(slot):
                data = axis(family.positive)
                # Around a trend, cells can lie far closer than their values are to one another.
                data = data._replace(finest=data.finest * (1e-6 if spec.covariates else 1))
                lower, upper = family.bounds(data)[index]
                if family.fields[name] != "positive":
                    return ParameterSpec(lower, upper, neutral=(lower + upper) / 2)
                spike = family.spike if name == family.width else None
                middle = math.sqrt(lower) * math.sqrt(upper)
                return ParameterSpec(lower, upper, Scale.LOG, middle, spike)
    return ParameterSpec()
