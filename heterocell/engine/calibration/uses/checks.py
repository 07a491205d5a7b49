"""Sets the measured values against those of cells that are drawn from the calibration.

The drawn cells have the noise, the censoring and the truncation of the measured ones, so the two
agree if the model is right. This is the visual predictive check of pharmacometrics.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import special

from heterocell.engine.arrays import Floats, Ints
from heterocell.engine.calibration.uses.conditions import MOST_LEVELS
from heterocell.engine.calibration.uses.own_fits import MOST_POINTS, OwnFits
from heterocell.engine.calibration.uses.panels import QUANTILES, Check, CheckKind, CheckPanel
from heterocell.engine.calibration.uses.replicas import Remeasured, Replicas
from heterocell.engine.censoring.observations import Observations
from heterocell.engine.censoring.turnbull import turnbull
from heterocell.engine.tables.columns import match_column
from heterocell.engine.tables.groups import combined_codes, places_by_code
from heterocell.schemas.base import Notice

_MOST_MEASURES, _MOST_PANELS = 60, 100
# The values to draw for one item of `data`, and the cells to draw in each of its conditions.
_DRAWN_VALUES, _MOST_VALUES = 400_000, 4_000_000
_FEWEST_CELLS, _ENOUGH_CELLS, _MOST_CELLS, _DRAWN_PER_CELL = 100, 2000, 8000, 10
# A band has a point at each time that has enough values, and else at bins of the times.
_MOST_TIMES, _VALUES_AT_A_TIME = 200, 8
_MOST_BINS, _VALUES_IN_A_BIN = 30, 20
_CURVE_POINTS, _CURVE_ROWS = 200, 20_000
# A misfit is a gap of this share of the cells, and one that a right model shows this rarely.
_LARGE_MISS, _FALSE_ALARMS = 0.1, 0.005


class _Sample(NamedTuple):
    """Values of one measure, of shape (values,). A censored one is at its bound."""

    time: Floats
    value: Floats
    weight: Floats
    rows: Observations

    def part(self, chosen: Ints) -> "_Sample":
        return _Sample(
            self.time[chosen], self.value[chosen], self.weight[chosen], self.rows[chosen]
        )

    def quantiles(self, shares: tuple[float, ...]) -> Floats:
        if (self.weight == 1).all():
            return np.quantile(self.value, shares, method="median_unbiased")
        return np.quantile(self.value, shares, weights=self.weight, method="inverted_cdf")


class _Gap(NamedTuple):
    """Between the shares of the measured and of the drawn cells below some value."""

    size: float
    variance: float
    seen: float
    expected: float
    where: str


def _by_time(data: _Sample, model: _Sample) -> list[tuple[Ints, Ints]]:
    """Return the places of the measured and the drawn values at each time, or in each bin."""
    starts = np.unique(data.time)
    if len(starts) > min(_MOST_TIMES, data.weight.sum() / _VALUES_AT_A_TIME):
        bins = int(np.clip(data.weight.sum() // _VALUES_IN_A_BIN, 3, _MOST_BINS))
        starts = np.unique(np.quantile(data.time, np.arange(bins) / bins, method="lower"))
    binned = (places_by_code(np.searchsorted(starts[1:], k.time, "right")) for k in (data, model))
    return [(a, b) for a, b in zip(*binned, strict=False) if len(b)]


def _ranks_among(rising: Floats, values: Floats) -> list[Ints]:
    """Return how many of the rising numbers lie below each value, and how many up to it."""
    # Ranges on one grid have middles that differ by rounding errors.
    return [np.searchsorted(rising, values + k * np.abs(values)) for k in (-1e-9, 1e-9)]


def _most_different_shares(values: Floats, weights: Floats, drawn: Floats) -> tuple[float, float]:
    """Return the shares of the measured and the drawn values below where they differ the most."""
    order = np.argsort(values)
    rising, totals = values[order], np.append(0, weights[order].cumsum())
    seen = totals[np.concatenate(_ranks_among(rising, rising))] / totals[-1]
    expected = np.concatenate(_ranks_among(np.sort(drawn), rising)) / len(drawn)
    place = np.abs(seen - expected).argmax()
    return seen[place], expected[place]


@np.errstate(all="ignore")
def checks_of(
    replicas: Replicas, estimates: pl.DataFrame, seed: int
) -> tuple[list[Check], list[Notice]]:
    """Return the checks of each measure, and a warning for each that the model misses.

    `estimates` is the calibration's dataset.
    """
    cells, random = replicas.cells, np.random.default_rng(seed)
    measures, own_fits = cells.spec.measures[:_MOST_MEASURES], OwnFits(replicas, estimates)
    checks: list[Check] = []
    warnings: list[Notice] = []
    for item in dict.fromkeys(measure.item for measure in measures):
        present = np.flatnonzero(np.bincount(cells.items[item].cell))
        present = present[cells.count[present] > 0]
        groups = replicas.conditions.split(present)
        values = len(groups) * cells.sizes[0][present].mean()
        enough = max(_DRAWN_PER_CELL * cells.count[present].sum() / len(groups), _ENOUGH_CELLS)
        size = np.clip(min(_DRAWN_VALUES / values, enough), _FEWEST_CELLS, _MOST_CELLS)
        size = max(int(min(size, _MOST_VALUES / values)), 1)
        like = np.concatenate([replicas.conditions.like(each, size, random) for each in groups])
        drawn = replicas.draw(like, random).values
        for number, measure in enumerate(measures):
            if measure.item == item and len(drawn[number].true):
                own = _MeasureChecks(replicas, number, drawn[number])
                checks += own.all(own_fits, random)
                warnings += own.misfit()
    return checks, warnings


class _MeasureChecks:
    def __init__(self, replicas: Replicas, number: int, drawn: Remeasured) -> None:
        cells = replicas.cells
        self._cells, self._number, self._conditions = cells, number, replicas.conditions
        self._measure, self._drawn = cells.spec.measures[number], drawn
        rows = replicas.measured[number]
        self._owner = cells.owners[number][: len(rows.kind)]
        time = cells.values[number].time[: len(rows.kind)]
        self._data = _Sample(time, (rows.lower + rows.upper) / 2, cells.count[self._owner], rows)
        new = drawn.recorded
        self._model = _Sample(time[drawn.place], (new.lower + new.upper) / 2, new.cells, new)
        self._n_times = pl.Series(time).n_unique()

    def all(self, own_fits: OwnFits, random: np.random.Generator) -> Iterator[Check]:
        is_time = self._measure.threshold is not None
        is_trace = len(self._owner) >= 3 * (np.count_nonzero(np.diff(self._owner)) + 1)
        by_time = 1 < self._n_times <= MOST_LEVELS
        if is_time:
            yield self._check("survival", [self._survival(*each) for each in self._groups(False)])
        else:
            bands = (self._band(*each) for each in self._groups(False))
            yield self._check("bands", [each for each in bands if len(each.arrays["time"]) > 2])
        if is_trace and not is_time:
            yield self._check("cells", own_fits.panels(self._number, random))
            yield self._check("residuals", [own_fits.residuals(self._number, random)])
            return
        groups = list(self._groups(by_time))
        if not is_time:
            yield self._check("histogram", list(self._histograms(groups)))
        yield self._check("residuals", [self._ranks(groups, random)])

    def misfit(self) -> Iterator[Notice]:
        """Warn if the Kolmogorov-Smirnov distance is large at some condition and time.

        A track may have ended because of its signal, as when the cell died. So a gap counts only
        as far as the tracks that have ended could not close it.
        """
        found, lengths = [], np.bincount(self._owner)
        last_times = np.zeros(len(lengths))
        np.maximum.at(last_times, self._owner, self._data.time)
        for title, data_places, model_places in self._groups(False):
            data, model = self._data.part(data_places), self._model.part(model_places)
            members = np.unique(self._owner[data_places])
            ends = np.sort(last_times[members[lengths[members] > 1]])
            for own, drawn in _by_time(data, model):
                measured = self._cells.count[np.unique(self._owner[data_places[own]])].sum()
                simulated = len(np.unique(self._drawn.cell[model_places[drawn]]))
                place = [title, f"time {np.median(data.time[own]):g}"]
                place = place if self._measure.threshold is None else place[:1]
                seen, expected = _most_different_shares(
                    data.value[own], data.weight[own], model.value[drawn]
                )
                ended = np.searchsorted(ends, data.time[own].min())
                closest = np.clip(
                    expected, *(seen * measured + np.array([0, ended])) / (measured + ended)
                )
                variance = 1 / (measured + ended) + 1 / simulated
                where = ", ".join(filter(None, place))
                found.append(_Gap(abs(closest - expected), variance, seen, expected, where))
        # By the inequality of Dvoretzky, Kiefer and Wolfowitz.
        chance = np.log(2 * max(len(found), 1) / _FALSE_ALARMS) / 2
        if missed := [k for k in found if k.size > max(_LARGE_MISS, np.sqrt(chance * k.variance))]:
            *_, seen, expected, where = max(missed)
            message = (
                f"{self._measure.name}: the model misses the data{where and f' at {where}'}. "
                f"{seen:.0%} of the cells lie below the value where it expects {expected:.0%}. The "
                "estimates and their intervals assume that the model is right. Look at the plots; "
                "then estimate more of the model, add a subpopulation, or change the model."
            )
            yield Notice(code="misfit", message=message)

    def _check(self, kind: CheckKind, panels: list[CheckPanel]) -> Check:
        spec, measure = self._cells.spec, self._measure
        is_shared = sum(each.name == measure.name for each in spec.measures) > 1
        name = f"{measure.name}-data{measure.item}" if is_shared else measure.name
        value, time = (
            match_column(each, spec.columns[measure.item], "data")
            if isinstance(each, str)
            else None
            for each in (measure.reader.names.get("value"), spec.request.data[measure.item].time)
        )
        unit = f" ({value.unit})" if value and value.unit else ""
        log = measure.noise == "lognormal" and measure.threshold is None
        cofactor = self._cells.readings[self._number].scale.cofactor
        return Check(
            kind, name, measure.name + unit, time.label if time else "Time", log, cofactor, panels
        )

    def _groups(self, by_time: bool) -> Iterator[tuple[str, Ints, Ints]]:
        """Yield each panel's title, and the places of its measured and of its drawn values."""
        keys = [self._conditions.codes[self._owner], *[self._data.time] * by_time]
        codes = combined_codes([pl.Series(key) for key in keys])
        pairs = zip(places_by_code(codes), places_by_code(codes[self._drawn.place]), strict=False)
        for data, model in list(pairs)[:_MOST_PANELS]:
            if len(model):
                parts = [self._conditions.label(self._owner[data[0]])]
                parts += [f"time {self._data.time[data[0]]:g}"] * by_time
                yield ", ".join(filter(None, parts)), data, model

    def _band(self, title: str, data_places: Ints, model_places: Ints) -> CheckPanel:
        """Return the quantiles of `data` and `model` at each `time`, shape (times, quantiles)."""
        data, model = self._data.part(data_places), self._model.part(model_places)
        pairs = [(data.part(a), model.part(b)) for a, b in _by_time(data, model)]
        arrays = {
            "time": np.array([np.median(own.time) for own, _ in pairs]),
            "data": np.array([own.quantiles(QUANTILES) for own, _ in pairs]),
            "model": np.array([own.quantiles(QUANTILES) for _, own in pairs]),
        }
        return CheckPanel(title, arrays)

    def _histograms(self, groups: list[tuple[str, Ints, Ints]]) -> Iterator[CheckPanel]:
        """Yield the `data`'s and the `model`'s shares of the cells between common `edges`."""
        scaled = [k._replace(value=self._scaled(k.value)) for k in (self._data, self._model)]
        ends = np.array([each.quantiles((0.002, 0.998)) for each in scaled])
        low, high = ends.min(), ends.max()
        margin = 0.02 * (high - low or abs(high) or 1)
        bins = int(np.clip(4 * (self._data.weight.sum() / len(groups)) ** (1 / 3), 10, 60))
        edges = np.linspace(low - margin, high + margin, bins + 1)
        for title, *places in groups:
            arrays = {"edges": self._cells.in_column_units(self._number, edges)}
            for name, sample, own in zip(("data", "model"), scaled, places, strict=True):
                counts = np.histogram(sample.value[own], edges, weights=sample.weight[own])[0]
                arrays[name] = counts / sample.weight[own].sum()
            yield CheckPanel(title, arrays)

    def _scaled(self, values: Floats) -> Floats:
        return np.asarray(self._cells.on_noise_scale(self._number, values))

    def _survival(self, title: str, data_places: Ints, model_places: Ints) -> CheckPanel:
        """Return the shares of cells without the event at each `time`, in `data` and `model`."""
        data = self._data.rows[data_places[:: 1 + len(data_places) // _CURVE_ROWS]]
        time = np.linspace(min(0, data.lower.min()), data.upper.max(), _CURVE_POINTS)
        true, window = self._drawn.true[model_places], self._model.rows[model_places].window
        model = Observations.between(
            np.minimum(true, time[-1]), np.where(true > time[-1], np.inf, true)
        )
        curves = [
            1 - turnbull(k).cdf(time) for k in (data, model.truncated(window) if window else model)
        ]
        return CheckPanel(title, {"time": time, "data": curves[0], "model": curves[1]})

    def _ranks(
        self, groups: list[tuple[str, Ints, Ints]], random: np.random.Generator
    ) -> CheckPanel:
        """Return each value's `residual`: its normal score among its panel's drawn values.

        Those that tie, as censored values do, get random ranks among themselves.
        """
        residual = np.full(len(self._owner), np.nan)
        for _, data, model in groups:
            drawn = np.sort(self._model.value[model])
            below, up_to = _ranks_among(drawn, self._data.value[data])
            rank = below + random.random(len(data)) * (up_to - below + 1)
            residual[data] = special.ndtri(rank / (len(drawn) + 1))
        weights = self._data.weight * np.isfinite(residual)
        size = min(MOST_POINTS, int(weights.sum()))
        places = (np.arange(size) + 0.5) * weights.sum() / size
        chosen = np.searchsorted(weights.cumsum(), places)
        return CheckPanel("", {"time": self._data.time[chosen], "residual": residual[chosen]})
