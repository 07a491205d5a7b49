"""A parameter's bounds, scale and prior: what the request states, else what suits its role."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from heterocell.engine.distributions.families import DataRange
from heterocell.engine.formulas.expression import symbol
from heterocell.engine.mixtures.likelihood.layout import Scale
from heterocell.engine.mixtures.modelling.specification import (
    DECLARED,
    REPLICATE,
    Slot,
    Specification,
)
from heterocell.schemas.mixture import LogNormalPrior, NormalPrior, Parameter

LARGEST_LOGIT = 30.0
_TINY, _HUGE = 1e-100, 1e100
# Bounds this far apart are searched on the log scale.
_WIDE_RATIO = 50


@dataclass(frozen=True)
class ParameterSpec:
    lower: float = -math.inf
    upper: float = math.inf
    scale: Scale = Scale.LINEAR
    # Where a search begins if the data give it its value; None for a name deep in a formula.
    neutral: float | None = None
    # At which of its bounds (0: lower) it has collapsed a component.
    spike: int | None = None
    stated: Parameter | None = None

    def searched(self, value: float) -> float:
        return math.log(value) if self.scale == Scale.LOG else value

    @property
    def prior(self) -> tuple[float, float, bool]:
        """As in `Unknowns.priors`."""
        match self.stated and self.stated.prior:
            case NormalPrior(mean=mean, sd=sd):
                return mean, sd**-2, False
            case LogNormalPrior(median=median, cv=cv):
                return math.log(median), 1 / math.log1p(cv**2), True
        return 0.0, 0.0, False

    @property
    def admissible(self) -> tuple[float, float]:
        """The bounds that are stated or natural, without those that the data's scale suggests."""
        stated, is_weight = self.stated or Parameter(), self.lower == 0
        least = 0.0 if is_weight or self.scale == Scale.LOG else -math.inf
        most = self.upper if is_weight else math.inf
        return least if stated.min is None else max(
            stated.min, least
        ), most if stated.max is None else stated.max

    @property
    def least_damping(self) -> float:
        """For each cell that the parameter reaches."""
        return 0.01 if self.scale != Scale.LINEAR else max((self.upper - self.lower) ** -2, 1e-200)


def setting_of(spec: Specification, slot: Slot, axis: Callable[[bool], DataRange]) -> ParameterSpec:
    """`axis` describes the data, or their logarithms."""
    if slot.owner == REPLICATE:
        reach = axis(False).spreads[1]
        if slot.name == "scale":
            return ParameterSpec(1e-6, 1e6, Scale.LOG, 1.0)
        return ParameterSpec(-reach, reach, neutral=0.0)
    if slot in spec.logits.values():
        return ParameterSpec(-LARGEST_LOGIT, LARGEST_LOGIT, Scale.LOGIT, 0.0)
    default = _by_role(spec, slot, axis)
    if slot.owner == DECLARED:
        return _as_stated(default, spec.request.parameters[slot.name])
    return default


def _by_role(spec: Specification, slot: Slot, axis: Callable[[bool], DataRange]) -> ParameterSpec:
    """A parameter has a role where it is a whole field."""
    for part in spec.parts:
        family = part.family
        if part.weight is symbol(slot):
            return ParameterSpec(
                0.0, 1.0 if spec.logits else math.inf, neutral=0.5 / len(spec.parts)
            )
        for index, (name, formula) in enumerate(part.fields.items()):
            if formula is symbol(slot):
                data = axis(family.positive)
                # Around a trend, cells can lie far closer than their values are to one another.
                data = data._replace(finest=data.finest * (1e-6 if spec.covariates else 1))
                lower, upper = family.bounds(data)[index]
                if family.fields[name] != "positive":
                    return ParameterSpec(lower, upper, neutral=(lower + upper) / 2)
                spike = family.spike if name == family.width else None
                return ParameterSpec(
                    lower, upper, Scale.LOG, math.sqrt(lower) * math.sqrt(upper), spike
                )
    return ParameterSpec()


def _as_stated(default: ParameterSpec, stated: Parameter) -> ParameterSpec:
    positive = Scale.LOG in (default.scale, Scale[(stated.scale or "linear").upper()])
    positive = positive or isinstance(stated.prior, LogNormalPrior)
    least = None if positive and (stated.min or 0) <= 0 else stated.min
    most = None if positive and (stated.max or 0) <= 0 else stated.max
    lower = default.lower if least is None else least
    upper = default.upper if most is None else most
    if least is None and (lower >= upper or (stated.start is not None and stated.start < lower)):
        lower = -math.inf
    if most is None and (upper <= lower or (stated.start is not None and stated.start > upper)):
        upper = math.inf
    if positive or (stated.scale is None and lower > 0 and upper > _WIDE_RATIO * lower):
        lower, upper = lower if lower > 0 else _TINY, upper if 0 < upper < math.inf else _HUGE
        default = replace(default, scale=Scale.LOG)
    spike = (
        default.spike
        if default.spike is not None and (least, most)[default.spike] is None
        else None
    )
    neutral = None if default.neutral is None else min(max(default.neutral, lower), upper)
    return ParameterSpec(lower, upper, default.scale, neutral, spike, stated)
