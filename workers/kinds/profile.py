"""Profiles the likelihood, some parameters in each chunk."""

from collections.abc import Iterable
from functools import cached_property

from heterocell.engine.mixtures.objective import Objective
from heterocell.engine.mixtures.profile import profile
from heterocell.engine.mixtures.stand_ins import stand_ins
from heterocell.schemas.base import Notice
from heterocell.schemas.fit_uses import MAX_PROFILES, Profile, ProfileRequest, ProfileResult
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Output, Round
from heterocell.workers.fits import FitKind, shared_out

_MOST_CHUNKS = 16
_BETTER = 0.05


class Profiles(FitKind[ProfileRequest]):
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
        return stand_ins(self.fit)

    def plan(self) -> Round:
        names = self._names()
        return Round([names[start:stop] for start, stop in shared_out(len(names), _MOST_CHUNKS)])

    def run(self, task: list[str], current: Round) -> Output:
        found = {name: profile(self.fit, self._stand_ins, name) for name in task}
        return Output({name: (each.model_dump(), rise) for name, (each, rise) in found.items()})

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        found = {name: value for output in outputs for name, value in output.value.items()}
        profiles = {name: Profile(**each) for name, (each, _) in found.items()}
        warnings = self.independence_warnings()
        if open_ended := [name for name, each in profiles.items() if not each.identifiable]:
            message = f"The likelihood stays high up to a bound of {quoted(open_ended)}."
            warnings.append(Notice(code="not_identifiable", message=message))
        if better := [name for name, (_, rise) in found.items() if rise > _BETTER]:
            message = (
                f"The profile of {quoted(better)} rises above the fit. Unless a component "
                "collapses there, fit again with more starts."
            )
            warnings.append(Notice(code="better_optimum", message=message))
        return Finished(ProfileResult(parameters=profiles, seed=self.seed, warnings=warnings))


KIND = Profiles
