"""Synthetic cells are shaped and censored like the measured ones, and give the fit back."""

import numpy as np
import polars as pl
import pytest

from heterocell.schemas.problems import InvalidInputError

from support import Bench

DECAY = {"decay": "x' = -k * x; x = 100; k = 1"}


def synthesised(studies, name, **fields):
    studies[name]
    result, tables = studies.run({"kind": "synthesis", "fit": f"job_{name}", **fields})
    return result, tables["dataset"]


@pytest.mark.parametrize("name", ["flow", "tracks", "fates"])
def test_the_same_request_finds_the_population_again(studies, name):
    made, table = synthesised(studies, name)
    measured = studies.frame(f"data_{name}")
    assert (made.cells, len(table)) == (studies[name].n_observations, len(measured))
    assert table.columns[: measured.width] == measured.columns
    again = studies.run(studies.calibration(name, made.dataset))[0]
    for label, each in studies[name].parameters.items():
        assert again.parameters[label].estimate == pytest.approx(each.estimate, abs=4 * each.se)


def test_traces_follow_each_cells_true_values(studies):
    made, table = synthesised(studies, "tracks", cells=500)
    assert (made.cells, table["track"].n_unique(), len(table)) == (1000, 1000, 8000)
    k, g = table["k_true"], table["g_true"]
    noise = table["level"] - k * table["dose"] * -np.expm1(-g * table["hours"]) / g
    assert noise.std() == pytest.approx(studies["tracks"].measures["level"].sd, rel=0.03)


def test_limits_frames_and_losses_are_those_of_the_data(studies):
    flow, measured = synthesised(studies, "flow", cells=3000)[1], studies.frame("data_flow")
    assert flow.group_by("dose", "hours").len()["len"].to_list() == [3000] * 6
    assert flow["signal"].max() == 40
    assert (flow["signal"] == 40).mean() == pytest.approx(
        (measured["signal"] == 40).mean(), abs=0.005
    )
    fates, measured = synthesised(studies, "fates", cells=20_000)[1], studies.frame("data_fates")
    assert (fates["t"] % 0.25 == 0).all()
    for chosen in (pl.col("fate") == "lost", (pl.col("fate") == "lost") & (pl.col("t") < 3)):
        found, expected = (each.select(chosen.mean()).item() for each in (fates, measured))
        assert found == pytest.approx(expected, abs=0.03)


def test_every_form_of_observation_reads_back_as_it_was_written():
    """Five items: text with bounds, a histogram, a gate, and tracks with their censored times."""
    random = np.random.default_rng(2)

    def levels(time, cells=500):
        rates = random.lognormal(-0.7, 0.3, cells)[:, None]
        return 100 * np.exp(-rates * time) * random.lognormal(0, 0.1, (cells, np.size(time)))

    counts, edges = np.histogram(levels(1, 2000), np.arange(0, 125, 5))
    track, time = np.indices((60, 6)).reshape(2, -1)
    traced = np.where(random.random(360) < 0.1, np.nan, levels(np.arange(6), 60).ravel())
    bench = Bench(
        {
            "text": pl.DataFrame({"a": ["<30" if x < 30 else str(x) for x in levels(2).ravel()]}),
            "bins": pl.DataFrame({"from": edges[:-1], "to": edges[1:], "n": counts}),
            "gated": pl.DataFrame({"c": levels(3).ravel()}),
            "tracks": pl.DataFrame({"id": track, "t": time, "d": traced}, nan_to_null=True),
        },
        DECAY,
    )
    half = {"half": {"type": "time_to", "of": "x", "threshold": 50, "direction": "down"}}
    cells = {"cells": 300, "t_end": 1.5, "vary": {"k": {"median": 0.5, "cv": 0.3}}}
    bench.run({"kind": "simulation", "model": "decay", "readouts": half, **cells}, "job_times")
    level = {"of": "x", "noise": "lognormal", "sd": 0.1}
    binned = {**level, "observe": {"lower": "from", "upper": "to", "count": "n"}}
    timed = {**level, "threshold": 50, "direction": "down"}
    data = [
        {"dataset": "text", "time": 2, "measures": {"a": level}},
        {"dataset": "bins", "time": 1, "measures": {"b": binned}},
        {"dataset": "gated", "where": "c > 25", "time": 3, "measures": {"c": level}},
        {"dataset": "tracks", "cell": "id", "time": "t", "measures": {"d": level}},
        {"dataset": "job_times", "measures": {"half": timed}},
    ]
    request = {"kind": "calibration", "model": "decay", "vary": {"k": {}}}
    first = bench.run({**request, "data": data}, "job_fit")[0]
    made, tables = bench.run({"kind": "synthesis", "fit": "job_fit"})
    assert tables["dataset"]["c"].min() > 25
    for number, item in enumerate(data):
        where = " and ".join(filter(None, [f"item == {number}", item.get("where")]))
        item.update(dataset=made.dataset, where=where)
    second = bench.run({**request, "data": data})[0]
    assert second.n_observations == first.n_observations
    for old, new in zip(first.measured, second.measured, strict=True):
        for name, counted in old.observations.items():
            assert (new.observations[name].gate is None) == (counted.gate is None)
            kinds = {"exact", "left", "right", "interval"}
            found = new.observations[name].model_dump(include=kinds)
            assert found == pytest.approx(counted.model_dump(include=kinds), abs=40)
    for label, each in first.parameters.items():
        assert second.parameters[label].estimate == pytest.approx(each.estimate, abs=4 * each.se)


def test_too_many_rows_are_refused(studies):
    with pytest.raises(InvalidInputError, match="16,000,000 rows"):
        synthesised(studies, "tracks", cells=1_000_000)


def test_times_from_tracks_stay_between_their_frames():
    random = np.random.default_rng(4)
    track, time = np.indices((200, 7)).reshape(2, -1)
    level = 100 * np.exp(-random.lognormal(-1.5, 0.5, 200)[track] * time)
    bench = Bench({"tracks": pl.DataFrame({"id": track, "t": time, "x": level})}, DECAY)
    half = {"of": "x", "threshold": 50, "direction": "down"}
    per_cell = {"cell": "id", "time": "t", "readouts": {"half": {"type": "time_to", **half}}}
    bench.run({"kind": "transform", "dataset": "tracks", "per_cell": per_cell}, "job_cells")
    data = [{"dataset": "job_cells", "measures": {"half": {**half, "sd": 0.1}}}]
    bench.run({"kind": "calibration", "model": "decay", "vary": {"k": {}}, "data": data}, "job_fit")
    table = bench.run({"kind": "synthesis", "fit": "job_fit", "cells": 2000})[1]["dataset"]
    reached, rest = table.filter("half_reached"), table.filter(~pl.col("half_reached"))
    assert (rest["half"].null_count(), set(rest["half_until"])) == (len(rest), {6})
    assert set(reached["half_until"] - reached["half_after"]) == {1}
    assert ((np.log(2) / reached["k_true"]) - reached["half"]).abs().max() < 0.5 + 5 * 0.1
