"""Profiles the likelihood, some parameters in each chunk."""

import math
from collections.abc import Iterable
from functools import cached_property

from heterocell.engine.mixtures.analyses.binning import binned_objectives
from heterocell.engine.mixtures.analyses.profile import profile
from heterocell.engine.mixtures.analyses.stretch import named_widening
from heterocell.engine.mixtures.modelling.objective import Objective
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_uses import MAX_PROFILES, Profile, ProfileRequest, ProfileResult
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Output, Round
from heterocell.workers.fits import FitKind, shared_out

_MOST_CHUNKS = 16
_BETTER = 0.05


class ProfileJob(FitKind[ProfileRequest]):
    def declare(self) -> dict[str, list[Column]]:
        self._names()
        return {}

    def _names(self) -> list[str]:
        """None until the fit has ended."""
        if (fitted := self.fitted) is None:
            return []
        names = list(dict.fromkeys(self.request.parameters or fitted.parameters))
        for name in names:
            if name not in fitted.parameters:
                hint = suggestion(name, fitted.parameters)
                raise InvalidInputError(f"parameters: the fit has no free {name!r}. {hint}")
        if len(names) > MAX_PROFILES:
            raise InvalidInputError(f"parameters: name at most {MAX_PROFILES} of the fit's.")
        return names

    @cached_property
    def _stand_ins(self) -> list[Objective]:
        return binned_objectives(self.fit)

    @cached_property
    def _widening(self) -> dict[str, float]:
        return named_widening(self.fit)

    def plan(self) -> Round:
        names = self._names()
        return Round([names[start:stop] for start, stop in shared_out(len(names), _MOST_CHUNKS)])

    def run(self, task: list[str], current: Round) -> Output:
        found = {}
        for name in task:
            factor = self._widening.get(name, 1.0)
            each, rise = profile(self.fit, self._stand_ins, name, factor)
            found[name] = each.model_dump(), rise, math.isnan(factor)
        return Output(found)

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        found = {name: value for output in outputs for name, value in output.value.items()}
        profiles = {name: Profile(**each) for name, (each, _, _) in found.items()}
        warnings = []
        if alone := [name for name, (_, _, is_alone) in found.items() if is_alone]:
            message = f"One replicate alone decides {quoted(alone)}. Limits need two or more."
            warnings.append(Notice(code="too_few_replicates", message=message))
        if open_ended := [k for k, v in profiles.items() if not v.identifiable and k not in alone]:
            message = f"The likelihood stays high up to a bound of {quoted(open_ended)}."
            warnings.append(Notice(code="not_identifiable", message=message))
        if better := [name for name, (_, rise, _) in found.items() if rise > _BETTER]:
            message = (
                f"The profile of {quoted(better)} rises above the fit. Unless a component "
                "collapses there, fit again with more starts."
            )
            warnings.append(Notice(code="better_optimum", message=message))
        return Finished(ProfileResult(parameters=profiles, seed=self.seed, warnings=warnings))


KIND = ProfileJob
