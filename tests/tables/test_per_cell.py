"""Tracks become cells: against a simulation, a plain loop, and tracks with every kind of flaw."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from heterocell.schemas.problems import InvalidInputError

from support import Bench

RISE = {"type": "time_to", "of": "x", "threshold": 5}
FATE = {**RISE, "type": "reaches"}


def tracks(**by_label):
    """A table from each track's {time: value}."""
    rows = [(k, float(t), x) for k, own in by_label.items() for t, x in own.items()]
    return pl.DataFrame(rows, {"id": str, "time": float, "x": float}, orient="row")


def per_cell(frame, readouts, bench=None, **fields):
    spec = {"cell": "id", "time": "time", "readouts": readouts, **fields}
    request = {"kind": "transform", "dataset": "d", "per_cell": spec}
    result, made = (bench or Bench({"d": frame})).run(request, "job_cells")
    return made["dataset"], result


def codes(result):
    return {each.code for each in result.warnings}


def test_a_simulations_trajectories_give_its_own_readouts():
    model = "x' = v; v' = -w^2 * (x - 2) - 0.03 * v; x = 1; v = 0; w = 1"
    window = {"from": 3.333, "until": 33.337}
    readouts = {"final": {"type": "final"}, "at": {"type": "at", "time": 7.777}}
    for suffix, fields in (("", {}), ("_part", window)):
        for kind in ("max", "min", "time_of_max", "integral", "slope", "count", "period"):
            readouts[kind + suffix] = {"type": kind, **fields}
        for kind in ("reaches", "time_to", "count", "period"):
            readouts[f"{kind}_up{suffix}"] = {"type": kind, "threshold": "2.8 * x", **fields}
            down = {"threshold": 1.4, "direction": "down"}
            readouts[f"{kind}_down{suffix}"] = {"type": kind, **down, **fields}
    readouts["reset"] = {"type": "count", "threshold": 2.1, "reset": 1.25}
    readouts = {name: {"of": "x", **each} for name, each in readouts.items()}
    bench = Bench(models={"spring": model})
    simulated, made = bench.run(
        {
            "kind": "simulation",
            "model": "spring",
            "cells": 30,
            "t_end": 40,
            "vary": {"w": {"cv": 0.2}, "x": {"cv": 0.1}},
            "conditions": {"slow": {"scale": {"w": 0.7}}, "fast": {}},
            "readouts": readouts,
            "trajectories": {"times": np.linspace(0, 40, 8001).tolist(), "of": ["x"]},
        }
    )
    spec = {"cell": "cell", "time": "time", "readouts": readouts}
    _, measured = bench.run(
        {"kind": "transform", "dataset": simulated.trajectories, "per_cell": spec}
    )
    own, theirs = (each["dataset"].sort("condition", "cell") for each in (measured, made))
    assert 0 < theirs["reaches_up"].mean() < 1
    for name in set(theirs.columns) - {"condition", "w", "x", "status"}:
        found, expected = (each[name].cast(pl.Float64).to_numpy() for each in (own, theirs))
        frame = 0.006 if name.startswith("time_of") or name.endswith("_until") else 2e-4
        np.testing.assert_allclose(found, expected, atol=frame, rtol=1e-4, err_msg=name)


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_uneven_tracks_with_gaps_agree_with_a_loop(seed):
    random = np.random.default_rng(seed)
    grid = np.cumsum(random.uniform(0.5, 3, 30))
    parts = []
    for label in range(60):
        times = grid[random.integers(8) : random.integers(12, 31)]
        times = times[random.random(len(times)) > 0.2]
        values = np.where(random.random(len(times)) > 0.1, random.normal(2, 2, len(times)), np.nan)
        parts.append(pl.DataFrame({"id": 7 * label, "time": times, "x": values, "dose": label % 3}))
    frame = pl.concat(parts).cast({"id": int, "dose": int}).sample(fraction=1, shuffle=True, seed=0)
    start, end = grid[5] + 0.2, grid[20] + 0.2
    window = {"of": "x", "from": start, "until": end}
    readouts = {kind: {"type": kind, **window} for kind in ("max", "integral", "slope")}
    readouts |= {"at": {"type": "at", "of": "x", "time": end}, "t": RISE}
    cells, _ = per_cell(frame, readouts)
    assert 10 < cells["max"].count() < 50
    for part, cell in zip(parts, cells.iter_rows(named=True), strict=True):
        t, x = part.drop_nans()["time", "x"].to_numpy().T
        assert cell["dose"] == part["dose"][0]
        assert cell["at"] == (pytest.approx(np.interp(end, t, x)) if t[-1] >= end else None)
        inside = (start <= t) & (t <= end)
        knots = np.array([start, *t[inside], end])
        line = np.interp(knots, t, x)
        expected = [line.max(), np.trapezoid(line, knots), None]
        if t[0] <= start and t[-1] >= end:
            expected[2] = np.polyfit(t[inside], x[inside], 1)[0]
            assert [cell["max"], cell["integral"], cell["slope"]] == pytest.approx(expected)
        else:
            assert cell["max"] is cell["integral"] is cell["slope"] is None
        if (x < 5).all():
            assert (cell["t"], cell["t_reached"], cell["t_until"]) == (None, False, t[-1])
        elif first := (x >= 5).argmax():
            assert (cell["t_after"], cell["t_until"]) == (t[first - 1], t[first])
            assert np.interp(cell["t"], t, x) == pytest.approx(5)


def test_what_a_track_cannot_tell_is_missing():
    frame = tracks(
        a_dies={0: 0, 10: 4, 20: 8},
        b_lives={0: 0, 10: 1, 20: 1, 30: 1, 40: 1},
        c_lost={0: 0, 10: 1, 20: 1, 30: 1},
        d_gap={0: 0, 10: None, 20: None, 30: 15, 40: 9},
        e_late={20: 1, 30: 1, 40: 1},
        f_found_dead={20: 9, 30: 9},
        g_staggered={7: 0, 17: 0, 27: 0, 37: 0},
        h_staggered_dead={7: 6, 17: 6},
        i_blank={0: None, 10: None},
    )
    cells, result = per_cell(frame, {"t": RISE, "fate": FATE, "by_30": {**FATE, "until": 30}})
    assert cells["t", "t_reached", "t_after", "t_until", "t_entry", "fate", "by_30"].rows() == [
        (12.5, True, 10, 20, None, True, True),
        (None, False, None, 40, None, False, False),
        (None, False, None, 30, None, None, False),
        (10, True, 0, 30, None, True, True),
        (None, False, None, 40, 20, None, None),
        (None, None, None, None, None, True, True),
        (None, False, None, 37, None, False, False),
        (7, True, 0, 7, None, True, True),
        (None,) * 7,
    ]
    assert codes(result) == {"fate_unknown", "readout_missing", "tracks_start_late"}


def test_a_window_can_lie_before_time_0():
    frame = tracks(a={-20: 1, -10: 3, 0: 2, 10: 9})
    cells, _ = per_cell(frame, {"base": {"type": "max", "of": "x", "from": -15, "until": 0}})
    assert cells["base"].to_list() == [3]


def test_times_can_count_from_each_tracks_start():
    frame = tracks(mother={0: 1, 10: 9}, daughter={30: 1, 40: 3, 50: 7})
    cells, _ = per_cell(frame, {"t": RISE}, origin="track")
    assert cells["id", "t", "track_start"].rows() == [("daughter", 15, 30), ("mother", 5, 0)]


def movie(random, cells=1500, step=8.0):
    """Deaths at log-normal times, filmed coarsely. Tracks break, and are found again as new."""
    death = random.lognormal(3.4, 0.5, cells)
    times = np.arange(0, 73, step)
    frame = pl.DataFrame(
        {
            "id": np.arange(cells).repeat(len(times)),
            "time": np.tile(times, cells),
            "x": 10.0 * (times >= death[:, None]).ravel(),
        }
    )
    piece = (random.random((cells, len(times))) < 0.1).cumsum(axis=1).ravel()
    return frame.with_columns(id=pl.col("id") * 20 + piece).filter(random.random(len(frame)) > 0.1)


def test_a_mixture_takes_intervals_ends_and_late_starts_as_they_are():
    bench = Bench({"d": movie(np.random.default_rng(1))})
    cells, _ = per_cell(None, {"t": RISE}, bench)
    model = {"kind": "mixture", "family": "lognormal", "components": 1}
    fit, _ = bench.run({**model, "dataset": "job_cells", "observe": "t"}, "job_fit")
    known = cells.drop_nulls("t_until").fill_null(0)

    def loss(fields):
        sf = stats.lognorm(fields[1], scale=np.exp(fields[0])).sf
        after, until, entry = (sf(known[k]) for k in ("t_after", "t_until", "t_entry"))
        return -np.log(np.where(known["t_reached"], after - until, until) / entry).sum()

    best = optimize.minimize(loss, [3.4, 0.5], method="Nelder-Mead")
    found = fit.conditions["all"]["c1"]
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-3)
    assert (found.mu, found.sigma) == pytest.approx((3.4, 0.5), abs=0.04)
    assert fit.observations.exact == 0

    curve = bench.run({"kind": "describe", "datasets": ["job_cells"], "observe": "t"})[0]
    curve = curve.datasets[0].conditions["all"].curve
    truth = stats.lognorm(0.5, scale=np.exp(3.4)).sf(curve.values)
    assert curve.survival == pytest.approx(truth, abs=0.04)
    assert len(bench.run({"kind": "synthesis", "fit": "job_fit"})[1]["dataset"]) == len(known)

    derive = {"hours": "t / 60", "left": "100 - t"}
    derived, _ = bench.run({"kind": "transform", "dataset": "job_cells", "derive": derive})
    again, _ = bench.run({**model, "dataset": derived.dataset, "observe": "hours"})
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert [each.message[:6] for each in derived.warnings] == ["'left'"]


def test_markers_do_not_take_a_lost_track_for_a_survivor():
    random = np.random.default_rng(2)
    rate, last = random.uniform(0, 1, 120), np.resize([10, 10, 3], 120)
    frame = tracks(**{f"c{k}": {t: rate[k] * t for t in range(last[k] + 1)} for k in range(120)})
    noisy = frame.with_columns(y=pl.col("x") + random.normal(0, 0.2, len(frame)))
    bench = Bench({"d": noisy})
    per_cell(None, {"t": RISE, "early": {"type": "slope", "of": "y", "until": 3}}, bench)
    scored, _ = bench.run({"kind": "markers", "dataset": "job_cells", "target": "t_reached"})
    assert [each.name for each in scored.scores] == ["early"]
    assert (scored.rows.used, scored.rows.missing) == (80, 40)
    assert scored.scores[0].auc > 0.9
    request = {"kind": "markers", "dataset": "job_cells", "target": "early", "features": ["t"]}
    bench.run(request, "job_timed")
    applied, _ = bench.run({"kind": "apply", "predictor": "job_timed", "dataset": "job_cells"})
    assert applied.rows.missing == 40


def test_noise_and_gaps_do_not_change_a_rhythm():
    random = np.random.default_rng(3)
    times = np.arange(0, 100, 0.25)
    wave = -np.cos(2 * np.pi * times / 10)
    shown = (times < 41) | (times > 49)
    frame = tracks(
        noisy=dict(zip(times, wave + random.normal(0, 0.15, len(times)), strict=True)),
        gap=dict(zip(times[shown], wave[shown], strict=True)),
        flat=dict.fromkeys(times, 1),
    )
    cells, _ = per_cell(frame, {kind: {"type": kind, "of": "x"} for kind in ("count", "period")})
    assert cells["count"].to_list() == [0, None, 10]
    assert cells["period"].to_list() == [None, pytest.approx(10), pytest.approx(10, abs=0.1)]


def dishes(column, labels, offset=0.0):
    """Two dishes whose tracks have the same labels. A track's x is its own number throughout."""
    random = np.random.default_rng(4)
    rows = [
        (track, t + offset * k, 10.0 * k + track, label, int(random.integers(40)), t > track + k)
        for k, label in enumerate(labels)
        for track in range(6)
        for t in range(12)
    ]
    frame = pl.DataFrame(rows, ["id", "time", "x", column, "spots", "dead"], orient="row")
    return frame.sample(fraction=1, shuffle=True, seed=0)


@pytest.mark.parametrize(
    ("column", "labels", "offset"),
    [("Metadata_Well", [1, 2], 0.3), ("line", ["a", "b"], 0.3), ("dose", [0.1, 5.0], 0)],
)
def test_labels_that_recur_in_other_dishes_are_other_cells(column, labels, offset):
    cells, result = per_cell(dishes(column, labels, offset), {"top": {"type": "max", "of": "x"}})
    assert cells["top"].to_list() == [*range(6), *range(10, 16)]
    assert cells[column].to_list() == np.repeat(labels, 6).tolist()
    assert codes(result) == {"labels_recur"}


def test_labels_that_nothing_tells_apart_are_refused():
    frame = dishes("dish", [1, 2])
    with pytest.raises(InvalidInputError, match=r"6 of 6 labels.*Give cell as a list"):
        per_cell(frame.drop("dish"), {"t": RISE})
    assert len(per_cell(frame, {"t": RISE}, cell=["dish", "id"])[0]) == 12


def test_repeats_divisions_and_stray_spots():
    plain = tracks(**{label: {0: 1, 1: 2, 2: 3, 3: 4} for label in "abcdef"})
    extra = tracks(a={1: 6}, b={2: 9, 3: 9}, c={0: 1, 1: 2, 2: 3, 3: 4}, none={1: 99})
    frame = pl.concat([plain, extra]).with_columns(pl.col("id").replace("none", None))
    cells, result = per_cell(frame, {"area": {"type": "integral", "of": "x"}})
    assert cells["area", "track_frames"][:4].rows() == [(9.5, 4), (1.5, 2), (7.5, 4), (7.5, 4)]
    assert (result.cells, result.rows.used, result.rows.missing) == (6, 27, 5)
    assert codes(result) >= {"rows_without_track", "tracks_branch", "frames_repeat"}


def test_only_columns_with_one_value_in_each_cell_are_kept():
    frame = tracks(a={0: 1, 1: 2}, b={0: 1, 1: 1}).with_columns(
        line=pl.Series(["wt", "wt", "ko", "ko"]), fate=pl.Series([None, "died", None, None])
    )
    cells, _ = per_cell(frame, {})
    assert cells.drop("^track_.*$").rows() == [("a", "wt", "died"), ("b", "ko", None)]


@pytest.mark.parametrize("where", [{"x": {"max": 50}, "track_frames": {"min": 2}}, "fold < 3"])
def test_formulas_of_readouts_wait_for_the_cells(where):
    frame = tracks(a={0: 1, 1: 99}, b={0: 2, 1: 4}, c={0: 9, 1: 18, 2: 9})
    readouts = {"top": {"type": "max", "of": "twice"}, "x": {"type": "min", "of": "twice"}}
    derive = {"half": "top / 2", "twice": "2 * x", "fold": "2 * half / low"}
    spec = {"cell": "id", "time": "time", "readouts": readouts | {"low": readouts["x"]}}
    request = {"kind": "transform", "dataset": "d", "derive": derive, "where": where}
    _, made = Bench({"d": frame}).run({**request, "per_cell": spec})
    assert made["dataset"]["id", "half", "fold"].rows() == [("b", 4, 2), ("c", 18, 2)]


@pytest.mark.parametrize(
    ("readouts", "fields", "message"),
    [
        ({"t": {**RISE, "of": "gfp"}}, {}, "no column 'gfp'"),
        ({"t": RISE, "t_after": FATE}, {}, "two columns would be named 't_after'"),
        ({"t": {**RISE, "of": "log(-x)"}}, {}, "has a value in no row"),
        ({}, {"time": "id"}, "must be different columns"),
        ({}, {"cell": "x", "time": "id"}, "holds 'a', which is not a number"),
    ],
)
def test_faults_are_named(readouts, fields, message):
    with pytest.raises(InvalidInputError, match=message):
        per_cell(tracks(a={0: 1, 1: 2}), readouts, **fields)


@pytest.mark.parametrize("kind", ["max", "time_of_max", "slope", "integral", "period", "count"])
def test_a_window_beyond_the_movie_is_missing(kind):
    late = {"of": "x", "from": 50, "until": 60}
    readouts = {"v": {"type": kind, **late}, "t": {**RISE, **late}, "fate": {**FATE, **late}}
    cells, _ = per_cell(tracks(a={0: 1, 1: 9}, b={1: 1}), readouts)
    assert cells["v", "t", "t_until", "fate"].rows() == [(None,) * 4] * 2


@pytest.mark.parametrize("wild", [None, 65535, -500])
def test_a_wild_frame_is_pointed_out_and_a_lasting_jump_is_not(wild):
    x = np.random.default_rng(1).normal(1, 0.1, (30, 100))
    x[::2, 60:] += 1000
    if wild:
        x[3, 7] = wild
    frame = tracks(**{str(k): dict(enumerate(own)) for k, own in enumerate(x)})
    assert codes(per_cell(frame, {"t": RISE})[1]) == ({"wild_frames"} if wild else set())


def test_ages_of_cells_born_before_the_movie_are_pointed_out():
    frame = tracks(mother={0: 1, 1: 2, 2: 9}, daughter={3: 1, 4: 2, 5: 9})
    [said] = per_cell(frame, {"t": RISE}, origin="track")[1].warnings
    assert (said.code, "track_start > 0" in said.message) == ("births_unseen", True)
    assert not per_cell(frame[3:], {"t": RISE}, origin="track")[1].warnings


@pytest.mark.parametrize("features", [None, ["start"]])
def test_markers_take_tracks_of_one_number_in_different_dishes_as_different_cells(features):
    random = np.random.default_rng(1)
    cell, time = np.divmod(np.arange(360), 3)
    x = random.uniform(1, 4, 120)[cell] * (1 + time) * random.lognormal(0, 0.2, 360)
    bench = Bench({"d": pl.DataFrame({"dish": cell // 40, "id": cell % 40, "time": time, "x": x})})
    per_cell(None, {"start": {"type": "at", "of": "x", "time": 0}, "died": FATE}, bench)
    request = {"kind": "markers", "dataset": "job_cells", "target": "died", "features": features}
    result = bench.run(request)[0]
    assert (result.validation.groups, "id" in result.features) == (None, False)
