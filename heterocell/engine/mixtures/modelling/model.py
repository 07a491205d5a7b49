"""A specification applied to a sample: which parameters there are, and what they do."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.formulas.expression import symbol
from heterocell.engine.inference.parameters import Parameters, ParameterSpec
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.likelihood.fields import FieldProgram, field_program
from heterocell.engine.mixtures.likelihood.layout import ABSENT, Unknowns, Wiring
from heterocell.engine.mixtures.modelling.ode import solving_program
from heterocell.engine.mixtures.modelling.parameters import setting_of
from heterocell.engine.mixtures.modelling.sample import Sample, conditions_using
from heterocell.engine.mixtures.modelling.specification import (
    CONDITION,
    DECLARED,
    REPLICATE,
    Slot,
    Specification,
    presence,
)
from heterocell.schemas.problems import InvalidInputError

MAX_PARAMETERS, MAX_LINKED = 30_000, 1500
# The fixed values that every model has, counted back from the end of the natural ones.
_ZERO, _ONE = -2, -1


class ParameterKey(NamedTuple):
    """A parameter, as a slot's owner and name, and the level that it is for."""

    owner: int
    name: str
    level: str | None


class MixtureModel:
    """The free parameters of a mixture, and the map from them to each group's fields.

    Parameters are ordered by condition, and those of one condition alone come first in it. A point
    `x` holds them on the scale of the search. `present` has the shape (conditions, components).
    """

    def __init__(
        self, spec: Specification, sample: Sample, present: Bools | None = None, sbml: str = ""
    ) -> None:
        self.spec = spec
        self.sample, self.groups = sample, sample.groups
        self.sbml = sbml
        count = len(spec.components)
        self.present = sample.present[:, :count] if present is None else present
        self.cells = sample.cells.per_group(len(self.groups.condition))
        self.offsets = np.cumsum([0, *(1 + len(part.fields) for part in spec.parts)])
        by_slot = [setting_of(spec, slot, sample.axis) for slot in spec.slots]
        self._number(by_slot)
        self.size = len(self.keys)
        linked = np.count_nonzero(self.home < 0) + np.bincount(self.home + 1, minlength=2)[1:].max()
        if self.size > MAX_PARAMETERS or linked > MAX_LINKED:
            raise InvalidInputError(
                f"The model has {self.size:,} parameters, of which {linked:,} are shared or belong "
                f"to one condition; the limits are {MAX_PARAMETERS:,} and {MAX_LINKED:,}. "
                "Use fewer levels, or by."
            )

    @cached_property
    def separable(self) -> bool:
        """Whether no parameter is shared between conditions, so that each can be fitted alone."""
        return bool((self.home >= 0).all())

    def places_of(self, part: int) -> slice:
        """Return where a component's fields lie among all, without its weight."""
        return slice(self.offsets[part] + 1, self.offsets[part + 1])

    def with_structure(self, present: Bools) -> "MixtureModel":
        """Return the same model with other components present in its conditions."""
        return MixtureModel(self.spec, self.sample, present, self.sbml)

    def point_from(self, x: Floats, source: "MixtureModel") -> Floats:
        """Return a point of `source` as one of this model. Parameters that it lacks are 0."""
        known = dict(zip(source.keys, x.tolist(), strict=True))
        return np.array([known.get(key, 0.0) for key in self.keys])

    def _number(self, by_slot: list[ParameterSpec]) -> None:
        """Number the parameters, and put one in each group's slots.

        A slot that does not reach the likelihood holds a constant 0 or 1.
        """
        spec, condition = self.spec, self.groups.condition
        reached = conditions_using(spec, self.present)
        references = self._references()
        found: dict[ParameterKey, int] = {}
        settings: list[ParameterSpec] = []
        fixed: list[float] = []
        one_level = [None], 0 * condition
        slots = np.empty((len(condition), len(spec.slots)), dtype=np.int64)
        for s, (slot, setting) in enumerate(zip(spec.slots, by_slot, strict=True)):
            additive = setting.scale == Scale.LOGIT or slot[:2] == (REPLICATE, "offset")
            slots[:, s] = _ZERO if additive else _ONE
            if setting.stated and setting.stated.fixed is not None:
                fixed.insert(0, setting.stated.fixed)
                slots[:, s] = _ZERO - len(fixed)
                continue
            used = reached[slot][condition] & (self.cells > 0) & ~references.get(slot, np.False_)
            labels, codes = one_level if slot.column is None else self.groups.levels[slot.column]
            numbers = np.zeros(len(labels), dtype=np.int64)
            for code in np.unique(codes[used]).tolist():
                numbers[code] = found.setdefault(ParameterKey(*slot[:2], labels[code]), len(found))
            settings += [setting] * (len(found) - len(settings))
            slots[used, s] = numbers[codes[used]]
        groups, places = np.nonzero(slots >= 0)
        numbers = slots[groups, places]
        first, last = np.full(len(found), len(condition) - 1), np.zeros(len(found), dtype=np.int64)
        np.minimum.at(first, numbers, groups)
        np.maximum.at(last, numbers, groups)
        local = condition[first] == condition[last]
        order = np.lexsort([-first, last, ~local, condition[last]])
        self.fixed = np.array([*fixed, 0.0, 1.0])
        constant = slots + len(found) + len(self.fixed)
        constant[groups, places] = np.argsort(order)[numbers]
        self.slots: Ints = constant
        keys = list(found)
        self.keys, self.settings = [keys[p] for p in order], [settings[p] for p in order]
        # The one condition that a parameter belongs to, or -1.
        self.home: Ints = np.where(local, condition[last], -1)[order]

    def _references(self) -> dict[Slot, Bools]:
        """Return the groups in which a slot is fixed, since only differences from it are known."""
        spec, condition = self.spec, self.groups.condition
        references = {}
        shared = [slot for slot in spec.logits.values() if slot.column is None]
        together = self.present[:, [slot.owner for slot in shared]]
        for index in _first_of_linked(sparse.csr_array(together)) if shared else ():
            references[shared[index]] = np.ones(len(condition), dtype=bool)
        for slot in (slot for slot in spec.slots if slot.owner == REPLICATE):
            codes = self.groups.levels[str(slot.column)].codes
            centres = [part.fields[part.family.centre] for part in spec.components if part.fields]
            symbols = [spec.symbols_in([centre]) for centre in centres]
            used = [{getattr(s.value, "column", None) for s in each} for each in symbols]
            free = all(columns & {CONDITION, spec.condition or CONDITION} for columns in used)
            links = sparse.csr_array((np.ones(len(codes)), (condition * free, codes)))
            references[slot] = np.isin(codes, _first_of_linked(links))
        return references

    @cached_property
    def program(self) -> FieldProgram:
        """The compiled function from a group's slots to its fields."""
        spec = self.spec
        slots = tuple(map(symbol, spec.slots))
        constants = (*map(presence, range(len(spec.components))), *map(symbol, spec.covariates))
        if spec.request.ode:
            return solving_program(spec, self.sbml, slots, constants)
        return field_program(tuple(spec.outputs), slots, constants)

    @cached_property
    def field_kinds(self) -> Ints:
        """For each field, its `Scale` and the field that is its unit, or -1 if it has none."""
        kinds = []
        for part, offset in zip(self.spec.parts, self.offsets, strict=False):
            places = {name: offset + 1 + index for index, name in enumerate(part.fields)}
            kinds.append((Scale.LOGIT, -1))
            for name, role in part.family.fields.items():
                unit = {"positive": name, "location": part.family.width}.get(role)
                scale = Scale.LOG if role == "positive" else Scale.LINEAR
                kinds.append((scale, places[unit] if unit else -1))
        return np.array(kinds, dtype=np.int64)

    @cached_property
    def wiring(self) -> Wiring:
        """The map from parameters to fields, as compiled code takes it."""
        spec, present = self.spec, self.present[self.groups.condition]
        owners = np.full((len(present), len(spec.parts)), -1)
        for k, part in enumerate(spec.components):
            within = spec.symbols_in([part.fields[part.family.width]] if part.family.width else [])
            columns = [s for s, slot in enumerate(spec.slots) if symbol(slot) in within]
            first = self.slots[:, columns].min(axis=1, initial=self.size)
            owners[:, k] = np.where(present[:, k], np.where(first < self.size, first, -1), ABSENT)
        covariates = [self.groups.covariates[name] for name in spec.covariates]
        return Wiring(
            self.program.address,
            self.slots,
            np.column_stack([present, *covariates]).astype(float),
            self.program.jacobian_entries,
            self.program.hessian_entries,
            self.field_kinds,
            self.offsets,
            owners,
        )

    @cached_property
    def reached_cells(self) -> Floats:
        """How many cells each parameter has a part in."""
        cells = np.repeat(self.cells, self.slots.shape[1])
        return np.bincount(self.slots.ravel(), cells, self.size)[: self.size].astype(float)

    @cached_property
    def parameters(self) -> Parameters:
        """The parameters as `inference` takes them, with each condition's own as a block."""
        return Parameters(self.keys, self.settings, self.home)

    @cached_property
    def unknowns(self) -> Unknowns:
        """The parameters as compiled code takes them, with the skyline of their Hessian."""
        parameters = self.parameters
        spikes = np.array([-1 if s.spike is None else s.spike for s in self.settings])[:, None]
        groups, places = np.nonzero(self.slots < self.size)
        first = np.arange(self.size)
        least = self.slots.min(axis=1, initial=self.size)
        np.minimum.at(first, self.slots[groups, places], least[groups])
        lengths = np.arange(self.size) + 1 - first
        narrowest = np.column_stack([parameters.lower + 1e-6, parameters.upper - 1e-6])
        return Unknowns(
            lower=parameters.lower,
            upper=parameters.upper,
            scale=parameters.scale,
            natural=np.append(np.zeros(self.size), self.fixed),
            priors=parameters.priors,
            floor=parameters.least_curvature * self.reached_cells,
            narrowest=np.where(spikes == [0, 1], narrowest, [-np.inf, np.inf]),
            first=first,
            row=np.cumsum(lengths) - lengths - first,
        )

    def unscaled(self, slots: Ints) -> Ints:
        """Return the slots with every replicate on the scale of the first."""
        slots = slots.copy()
        end = self.size + len(self.fixed)
        for s, slot in enumerate(self.spec.slots):
            if slot.owner == REPLICATE:
                slots[:, s] = end + (_ONE if slot.name == "scale" else _ZERO)
        return slots

    def fields(self, x: Floats, groups: Ints | None = None) -> Floats:
        """Return the fields, of shape (..., groups, fields), at x of shape (..., parameters)."""
        chosen = slice(None) if groups is None else groups
        points = np.atleast_2d(self.parameters.natural(x))
        values = np.hstack([points, np.tile(self.fixed, (len(points), 1))])[:, self.slots[chosen]]
        constants = np.tile(self.wiring.constants[chosen].T, len(points))
        slots = values.reshape(constants.shape[1], self.slots.shape[1]).T
        found = self.program(slots, constants, self.offsets[-1])
        return found.T.reshape(*x.shape[:-1], -1, self.offsets[-1])

    def linearised(
        self, x: Floats, slots: Ints, constants: Floats, extra: Sequence[float] = ()
    ) -> tuple[Floats, sparse.csr_array]:
        """Return the fields, of shape (rows of `slots`, fields), and the Jacobian of them all.

        `extra` holds further constants for the slots, after the fixed ones.
        """
        width = self.offsets[-1]
        field, slot = self.program.jacobian_entries.T
        natural = np.concatenate([self.parameters.natural(x), self.fixed, extra])
        found = self.program(natural[slots].T, constants.T, width + len(field)).T
        numbers, rows = slots[:, slot], np.arange(len(slots))[:, None] * width + field
        free = (numbers < self.size) & np.isfinite(found[:, width:]) & (found[:, width:] != 0)
        chain = np.where(self.parameters.scale == Scale.LOG, natural[: self.size], 1)
        entries = found[:, width:][free] * chain[numbers[free]]
        shape = (len(slots) * width, self.size)
        return found[:, :width], sparse.csr_array((entries, (rows[free], numbers[free])), shape)

    def of_groups(
        self, x: Floats, groups: Ints | slice = slice(None)
    ) -> tuple[Floats, sparse.csr_array]:
        """Return `linearised` for some groups of the sample, or for all."""
        return self.linearised(x, self.slots[groups], self.wiring.constants[groups])

    def label(self, key: ParameterKey, names: Sequence[str]) -> str:
        """Return a parameter's name in results, given the `names` of the components."""
        if key.owner == DECLARED:
            name = key.name
        else:
            owner = "replicate" if key.owner == REPLICATE else [*names, "censoring"][key.owner]
            name = f"{owner}.{key.name}"
        plain = key.level is None or (key.owner >= 0 and not self.spec.condition)
        return name if plain else f"{name}[{key.level}]"


def _first_of_linked(links: sparse.csr_array) -> list[int]:
    """Return the first column of each set of columns that shared rows link."""
    _, sets = csgraph.connected_components((links.T @ links).astype(float), directed=False)
    return list(np.unique(sets, return_index=True)[1])
