"""Profiles the likelihood, some parameters in each chunk."""

from collections.abc import Iterable
from functools import cached_property

from heterocell.engine.inference.profile import Profiled, ProfileLikelihood, profile_warnings
from heterocell.schemas.fit_uses import MAX_PROFILES, Profile, ProfileRequest, ProfileResult
from heterocell.schemas.problems import InvalidInputError, suggestion
from heterocell.schemas.resources import Column
from heterocell.workers.contract import Finished, Output, Round, shared_out
from heterocell.workers.fits.kind import AnyFitKind

_MOST_CHUNKS = 16


class ProfileJob(AnyFitKind[ProfileRequest]):
    """Profiles of one fit. Each task is a list of names."""

    def declare(self) -> dict[str, list[Column]]:
        self._names()
        return {}

    def _names(self) -> list[str]:
        """Return the names to profile, checked. There are none until the fit has ended."""
        if (free := self.any_source.parameter_names(self.request.fit)) is None:
            return []
        names = list(dict.fromkeys(self.request.parameters or free))
        for name in names:
            if name not in free:
                hint = suggestion(name, free)
                raise InvalidInputError(f"parameters: the fit has no free {name!r}. {hint}")
        if len(names) > MAX_PROFILES:
            raise InvalidInputError(
                f"parameters: the fit has {len(names):,} parameters, and one job profiles up to "
                f"{MAX_PROFILES}. List the ones that you need."
            )
        return names

    @cached_property
    def _profiles(self) -> ProfileLikelihood:
        return self.any_source.profiles(self.request.fit)

    def plan(self) -> Round:
        names = self._names()
        return Round([names[start:stop] for start, stop in shared_out(len(names), _MOST_CHUNKS)])

    def run(self, task: list[str], current: Round) -> Output:
        found = {name: self._profiles.of(name) for name in task}
        return Output({name: (each.model_dump(), *rest) for name, (each, *rest) in found.items()})

    def merge(self, current: Round, outputs: Iterable[Output]) -> Finished:
        packed = {name: value for output in outputs for name, value in output.value.items()}
        found = {name: Profiled(Profile(**each), *rest) for name, (each, *rest) in packed.items()}
        profiles = {name: each.profile for name, each in found.items()}
        warnings = profile_warnings(found)
        return Finished(ProfileResult(parameters=profiles, seed=self.seed, warnings=warnings))


KIND = ProfileJob
