"""The cells that a mixture was fitted to, beside what the fit says of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.mixtures.families import FAMILIES, Family
from heterocell.engine.mixtures.fit import Fit
from heterocell.engine.mixtures.observations import Observations, is_empty
from heterocell.engine.mixtures.prediction import Predictor
from heterocell.engine.mixtures.sample import Sample, partition, subset
from heterocell.engine.mixtures.specification import Specification
from heterocell.engine.mixtures.turnbull import Steps, turnbull
from heterocell.engine.tables.selection import Selection
from heterocell.schemas.mixture_results import Estimate, Fitted, MixtureResult

_MOST_GROUPS = 400


class Part(NamedTuple):
    """A component, in each group of cells that share their fields."""

    family: Family
    weights: Floats
    fields: Floats

    def cdf(self, x: Floats) -> Floats:
        by_group = self.family.cdf(x[:, None], *self.fields) * self.weights
        return np.asarray(by_group.sum(axis=1))


@dataclass
class Panel:
    """One condition."""

    rows: Observations
    parts: dict[str, Part]
    # The scale on which the estimate spreads the share of a range evenly.
    log: bool = False

    @cached_property
    def steps(self) -> Steps:
        steps = turnbull(self.rows)
        if not self.log:
            return steps
        return steps._replace(lower=np.where(steps.lower > 0, steps.lower, -np.inf))

    def survival(self, x: Floats) -> Floats:
        """As estimated without the model."""
        lower, upper, shares = self.steps
        if self.log:
            with np.errstate(divide="ignore"):
                lower, upper, x = (np.log(each.clip(0)) for each in (lower, upper, x))
        return 1 - Steps(lower, upper, shares).cdf(x)

    def cdfs(self, x: Floats) -> dict[str, Floats]:
        """By component; like the estimate, of the cells within the widest window of truncation."""
        opens, closes = self.rows.window or (np.full(1, -np.inf), np.full(1, np.inf))
        ends = np.array([opens.min(), closes.max()])
        found = {k: part.cdf(np.append(ends, x.clip(*ends))) for k, part in self.parts.items()}
        inside = max(sum(each[1] - each[0] for each in found.values()), 1e-300)
        return {name: (each[2:] - each[0]) / inside for name, each in found.items()}

    def cdf(self, x: Floats) -> Floats:
        return np.asarray(np.sum(list(self.cdfs(x).values()), axis=0))


@dataclass
class Measurements:
    """Nothing is read until a plot needs it. Formulas are built only while `lock` is held."""

    spec: Specification
    result: MixtureResult
    selection: Callable[[], Selection]
    restored: Callable[[], Fit]
    lock: AbstractContextManager[object]

    @cached_property
    def components(self) -> list[str]:
        present = {name for each in self.result.conditions.values() for name in each}
        return [name for name in self.spec.names if name in present]

    def panels(self, wanted: Sequence[str]) -> list[Panel]:
        """`wanted` are keys of the result's `conditions`."""
        selection, found = self.selection(), {}
        with self.lock:
            for keys, fitted, sample in self._samples(selection, set(wanted)):
                by_group = len(sample.groups.condition) > len(sample.groups.conditions)
                fit = self.restored() if by_group and not self.spec.by else None
                places = zip(sample.groups.conditions, sample.rows_by_condition(), strict=False)
                for code, (label, own) in enumerate(places):
                    if keys.get(label) in wanted:
                        parts = _stated_parts(fitted, label)
                        parts |= _group_parts(fit, code, list(parts)) if fit else {}
                        found[keys[label]] = Panel(sample.rows[own], parts)
        return [found[key] for key in wanted]

    def _samples(
        self, selection: Selection, wanted: set[str]
    ) -> Iterator[tuple[dict[str, str], Fitted, Sample]]:
        """Each separate fit, with the keys that its conditions have in the result."""
        if not self.spec.by:
            yield {k: k for k in self.result.conditions}, self.result, Sample(self.spec, selection)
            return
        selection = selection.without_missing(is_empty(selection.frame[self.spec.by]))
        for group, places in partition(selection, self.spec.by).items():
            if fitted := self.result.groups[group].fit:
                keys = {
                    k: f"{group}/{k}" if self.spec.condition else group for k in fitted.conditions
                }
                if wanted.intersection(keys.values()):
                    yield keys, fitted, Sample(self.spec, subset(selection, places))

    def weight_columns(self) -> list[str]:
        """The columns that the formulas of weights use."""
        weights = [part.weight for part in self.spec.components if part.weight]
        with self.lock:
            used = {each.value for each in self.spec.symbols_in(weights)}
            return [] if self.spec.by else [k for k in self.spec.covariates if k in used]

    def weight_curves(
        self, column: str, values: Floats, held: dict[str, float]
    ) -> dict[str, list[Estimate | None]]:
        """By component, at each value of a column while the other covariates are held."""
        at = {str(k): {**held, column: value} for k, value in enumerate(values.tolist())}
        with self.lock:
            found = Predictor(self.restored(), at, [1.0]).predictions().values()
        return {k: [each.components[k]["weight"] for each in found] for k in self.components}


def _stated_parts(fitted: Fitted, condition: str) -> dict[str, Part]:
    return {
        name: Part(
            family, np.array([each.weight]), np.array([each.field(k) for k in family.fields])
        )
        for name, each in fitted.conditions[condition].items()
        for family in [FAMILIES[each.family]]
    }


def _group_parts(fit: Fit, condition: int, names: list[str]) -> dict[str, Part]:
    """Where covariates or replicates differ between cells, the model is their average."""
    groups = np.flatnonzero(fit.model.groups.condition == condition)
    shares = fit.model.cells[groups] / max(fit.model.cells[groups].sum(), 1)
    if len(groups) > _MOST_GROUPS:
        marks = (np.arange(_MOST_GROUPS) + 0.5) / _MOST_GROUPS * shares.sum()
        groups = groups[np.searchsorted(shares.cumsum(), marks)]
        shares = np.full(_MOST_GROUPS, 1 / _MOST_GROUPS)
    fields, offsets, parts = fit.fields[groups].T, fit.model.offsets, {}
    for name in names:
        k = fit.names.index(name)
        own = fields[offsets[k] : offsets[k + 1]]
        parts[name] = Part(fit.spec.components[k].family, own[0] * shares, own[1:])
    return parts
