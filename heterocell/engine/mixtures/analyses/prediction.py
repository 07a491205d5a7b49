"""Weights, fields, density and survival at any condition, with intervals."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from heterocell.engine.arrays import Bools, Floats, Ints
from heterocell.engine.distributions.kernels import CensorType
from heterocell.engine.inference.priors import prior_of
from heterocell.engine.inference.scale import Scale
from heterocell.engine.mixtures.fitting.fit import MixtureFit
from heterocell.engine.mixtures.likelihood.fields import probabilities
from heterocell.engine.mixtures.modelling.model import ParameterKey
from heterocell.engine.mixtures.modelling.sample import reach
from heterocell.engine.mixtures.modelling.specification import (
    CONDITION,
    DECLARED,
    REPLICATE,
    Slot,
    Specification,
)
from heterocell.engine.tables.columns import TRUTHS, match_label
from heterocell.schemas.base import Label
from heterocell.schemas.fit_uses import Band, ConditionPrediction
from heterocell.schemas.mixture_results import Estimate
from heterocell.schemas.problems import InvalidInputError, quoted, suggestion

MAX_POINTS, DEFAULT_VALUES = 500_000, 100
# So many cells stand for a condition whose covariates differ between its cells.
_SPREAD_CELLS = 256
# The step of a numerical derivative, in standard deviations of a prior.
_STEP = 1e-4
At = Mapping[str, Mapping[str, Label]]
_Predicted = Callable[[Floats, list[float]], tuple[Floats, sparse.csr_array]]


def checked(spec: Specification, at: At) -> dict[str, dict[str, Label]]:
    """With the columns as the dataset spells them."""
    used = list(filter(None, (spec.condition, *spec.level_columns, *spec.covariates)))
    found = {}
    for name, given in at.items():
        found[name] = own = {spec.column(k, f"at.{name}"): value for k, value in given.items()}
        for column, value in own.items():
            if column not in used:
                hint = suggestion(column, used)
                raise InvalidInputError(f"at.{name}: the model does not use {column!r}. {hint}")
            if column in spec.covariates and isinstance(value, str):
                if value.lower() not in TRUTHS:
                    raise InvalidInputError(f"at.{name}.{column}: give a number.")
                own[column] = TRUTHS[value.lower()]
        lacking = [column for column in spec.covariates if column not in own]
        if lacking and spec.condition not in own:
            raise InvalidInputError(f"at.{name}: give a value for {quoted(lacking)}.")
    return found


class _Setting(NamedTuple):
    present: Bools
    slots: list[int]
    covariates: list[float]
    # Of shape (cells, covariates): those of some of its cells, or one row if all have the same.
    spread: Floats


class MixturePredictor:
    def __init__(self, fit: MixtureFit, at: At | None, values: list[float] | None) -> None:
        self._fit, self._model, spec = fit, fit.model, fit.spec
        groups = fit.model.groups
        measured = {label: {spec.condition or CONDITION: label} for label in groups.conditions}
        wanted = measured if at is None else checked(spec, at)
        self._numbers = {key: p for p, key in enumerate(fit.model.keys)}
        self._extra: list[float] = []
        # For levels that were not measured, by slot: their places in `_extra`, and the prior's SD.
        self._drawn: dict[Slot, tuple[list[int], float]] = {}
        settings = [self._setting(name, given) for name, given in wanted.items()]
        self._names, self._present = list(wanted), np.array([each.present for each in settings])
        slots = np.array([each.slots for each in settings], dtype=np.int64)
        self._slots = fit.model.unscaled(slots)
        self._constants = np.column_stack(
            [self._present, [each.covariates for each in settings]]
        ).astype(float)
        self.values = np.array(values) if values else self._default_values()
        if len(wanted) * len(self.values) > MAX_POINTS:
            raise InvalidInputError(f"values: over all conditions, give at most {MAX_POINTS:,}.")
        most = max(MAX_POINTS // (len(wanted) * len(self.values)), 1)
        spreads = [each.spread[_evenly(len(each.spread), most)] for each in settings]
        # Curves are computed for each of these cells, and averaged over those of a condition.
        self._owner = np.repeat(np.arange(len(spreads)), [len(each) for each in spreads])
        self._cell_constants = np.column_stack([self._present[self._owner], np.vstack(spreads)])

    def _default_values(self) -> Floats:
        positive = self._fit.spec.positive
        low, high, _ = self._fit.sample.axis(positive)
        return (np.exp if positive else np.asarray)(np.linspace(low, high, DEFAULT_VALUES))

    def _setting(self, name: str, given: Mapping[str, Label]) -> _Setting:
        """A measured condition supplies what is not given: its levels, and its covariates."""
        model, spec, groups = self._model, self._fit.spec, self._model.groups
        label = given.get(spec.condition or CONDITION, None if spec.condition else "all")
        label = None if label is None else match_label(label, groups.conditions)
        own = groups.condition == (groups.conditions.index(label) if label else -1)
        present = np.asarray(model.present[groups.condition[own] if label else ...].any(axis=0))
        levels: dict[str, str | None] = {CONDITION: label}
        for column in spec.level_columns:
            labels, codes = groups.levels[column]
            only = labels[codes[own][0]] if label and np.ptp(codes[own]) == 0 else None
            levels[column] = match_label(given[column], labels) if column in given else only
        if not label and (lacking := [each for each in spec.covariates if each not in given]):
            hint = suggestion(str(given[str(spec.condition)]), groups.conditions)
            raise InvalidInputError(
                f"at.{name}: this condition was not measured, so give {quoted(lacking)}. {hint}"
            )
        covariates = [
            float(given[k]) if k in given else np.average(v[own], weights=model.cells[own] + 1e-300)
            for k in spec.covariates
            for v in [groups.covariates[k]]
        ]
        reached = reach(spec, present[None])
        slots = [self._slot(slot, levels, bool(reached[slot][0])) for slot in spec.slots]
        spread = np.array([covariates], dtype=float)
        varying = [
            k for k in spec.covariates if k not in given and np.ptp(groups.covariates[k][own])
        ]
        if varying:
            counted = model.cells[own].cumsum()
            chosen = np.searchsorted(counted, _evenly(int(counted[-1]), _SPREAD_CELLS), "right")
            spread = spread.repeat(len(chosen), axis=0)
            for column in varying:
                spread[:, spec.covariates.index(column)] = groups.covariates[column][own][chosen]
        return _Setting(present, slots, covariates, spread)

    def _slot(self, slot: Slot, levels: dict[str, str | None], reached: bool) -> int:
        """A level that was not measured follows its prior, or has no value."""
        level, spec = None if slot.column is None else levels[slot.column], self._fit.spec
        if (key := ParameterKey(slot.owner, slot.name, level)) in self._numbers:
            return self._numbers[key]
        value = math.nan
        stated = spec.request.parameters[slot.name] if slot.owner == DECLARED else None
        if stated and stated.fixed is not None:
            value = stated.fixed
        elif stated and stated.prior:
            value, deviation = prior_of(stated).linearised()
            self._drawn.setdefault(slot, ([], deviation))[0].append(len(self._extra))
        elif (
            slot.owner == REPLICATE
            or not reached
            or (slot in spec.logits.values() and slot.column is None)
        ):
            value = 0.0
        self._extra.append(value)
        return self._model.size + len(self._model.fixed) + len(self._extra) - 1

    def _fields(
        self, x: Floats, extra: list[float], by_cell: bool = False
    ) -> tuple[Floats, sparse.csr_array]:
        """NaN where a formula has no value, or one that is out of range."""
        model = self._model
        slots = self._slots[self._owner] if by_cell else self._slots
        constants = self._cell_constants if by_cell else self._constants
        fields, slopes = model.linearised(x, slots, constants, extra)
        scales, weights = model.field_kinds[:, 0], model.offsets[: len(self._fit.names)]
        fields[(scales == Scale.LOG) & (fields <= 0)] = np.nan
        fields[np.ix_((fields[:, weights] < -1e-9).any(axis=1), weights)] = np.nan
        fields[:, weights] = fields[:, weights].clip(0, 1)
        return fields.ravel(), slopes

    def _curves(
        self, x: Floats, extra: list[float], seen: CensorType
    ) -> tuple[Floats, sparse.csr_array]:
        """The density, or the survival, by condition and value."""
        (flat, slopes), offsets = self._fields(x, extra, by_cell=True), self._model.offsets
        fields = flat.reshape(len(self._owner), -1)
        which: Ints = np.repeat(np.arange(len(fields)), len(self.values))
        bounds, total = np.tile(self.values, (2, len(fields))), np.zeros(len(which))
        by_field = np.zeros((len(which), offsets[-1]))
        known = np.asarray(np.isfinite(fields[:, : offsets[len(self._fit.names)]]).all(axis=1))
        for k, part in enumerate(self._fit.spec.components):
            own = np.nan_to_num(fields[:, offsets[k] + 1 : offsets[k + 1]].T, nan=1)
            found = probabilities(part.family, seen, bounds, own, which, 1 + len(own))
            by_field[:, offsets[k]] = chance = np.exp(found[0])
            share = chance * fields[which, offsets[k]]
            by_field[:, offsets[k] + 1 : offsets[k + 1]] = (share * found[1:]).T
            total += share
        columns = which[:, None] * offsets[-1] + np.arange(offsets[-1])
        starts = np.arange(len(which) + 1) * offsets[-1]
        chain = sparse.csr_array(
            (np.nan_to_num(by_field).ravel(), columns.ravel(), starts), (len(which), len(flat))
        )
        total[~known[which]] = np.nan
        points = self._owner[which] * len(self.values) + np.arange(len(which)) % len(self.values)
        shares = 1 / np.bincount(self._owner)[self._owner[which]]
        means = sparse.csr_array((shares, (points, np.arange(len(which)))))
        return (means @ total).clip(
            0, 1 if seen == CensorType.RIGHT else None
        ), means @ chain @ slopes

    def _estimates(self, quantities: _Predicted, scales: Ints) -> list[Estimate | None]:
        """Return estimates whose intervals include the priors of levels that were not measured."""
        x, added = self._fit.x, None
        if self._drawn:
            centre, variance = quantities(x, self._extra)[0], np.zeros(len(scales))
            for places, deviation in self._drawn.values():
                moved = np.array(self._extra)
                moved[places] += _STEP * deviation
                variance += ((quantities(x, moved.tolist())[0] - centre) / _STEP) ** 2
            added = np.sqrt(variance)
        return self._fit.uncertainty.estimates(
            lambda point: quantities(point, self._extra), scales, added=added
        )

    def _bands(self, seen: CensorType, scale: Scale) -> list[Band | None]:
        count = len(self.values)
        scales = np.full(count * len(self._names), scale)
        found = self._estimates(lambda x, extra: self._curves(x, extra, seen), scales)
        return [_band(found[start : start + count]) for start in range(0, len(found), count)]

    def predictions(self) -> dict[str, ConditionPrediction]:
        fit, offsets = self._fit, self._model.offsets
        scales = np.tile(self._model.field_kinds[:, 0], len(self._names))
        fields = self._estimates(self._fields, scales)
        densities, survivals = (
            self._bands(CensorType.EXACT, Scale.LOG),
            self._bands(CensorType.RIGHT, Scale.LOGIT),
        )
        return {
            name: ConditionPrediction(
                components={
                    fit.names[k]: {
                        field: fields[row * offsets[-1] + offsets[k] + place]
                        for place, field in enumerate(("weight", *fit.spec.components[k].fields))
                    }
                    for k in map(fit.names.index, fit.spec.names)
                    if self._present[row, k]
                },
                density=densities[row],
                survival=survivals[row],
            )
            for row, name in enumerate(self._names)
        }


def _evenly(count: int, most: int) -> Ints:
    """Return up to `most` evenly spaced places among `count`."""
    taken = min(count, most)
    return ((np.arange(taken) + 0.5) * count / taken).astype(np.int64)


def _band(estimates: list[Estimate | None]) -> Band | None:
    known = [each for each in estimates if each]
    if len(known) < len(estimates):
        return None
    return Band(
        **{end: [getattr(each, end) for each in known] for end in ("estimate", "lower", "upper")}
    )
