"""Tables as labs have them: long tails, repeated cells, ids, and values around 0."""

import numpy as np
import polars as pl
import pytest
from markers.samples import by_name, codes, request, score, shifted, table
from scipy.stats import norm
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_predict

from heterocell.demo import SIMULATION
from heterocell.engine.markers.data.transforms import with_best_scale
from heterocell.engine.markers.data.variables import Variable
from heterocell.engine.markers.svm.ridge import fit_ridge
from heterocell.schemas.problems import InvalidInputError

from support import Bench

ACTIVITIES = ["p18", "p43", "PrERF1", "PrNESF2"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def collapsing(n, seed=0):
    """x0 sets the chance of a collapse, which holds the variance; x1 moves all cells a little."""
    x = normal(n, 3, seed=seed)
    collapsed = x[:, 0] + x[:, 2] > 2
    return table(x[:, :2], 300 + x[:, 1] - 200 * collapsed)


def test_sets_are_ranked_by_the_variance_that_they_explain():
    z = norm.ppf(np.linspace(0.0001, 0.9999, 5000))
    chance = norm.cdf(z - 2)
    sobol = chance.var() / (chance.mean() * (1 - chance.mean()))
    result = score(collapsing(12_000), max_size=1)
    best, other = result.scores
    assert (result.metric, best.name, result.smallest_set.name) == ("r2", "x0", "x0")
    assert best.r2_ci[0] < sobol < best.r2_ci[1]
    assert other.median_relative_error < best.median_relative_error


def test_applied_means_explain_what_the_score_promised():
    bench = Bench({"cells": collapsing(6000), "others": collapsing(6000, seed=1)})
    scores, _ = bench.run(request(sets=[["x0"]]), job="job_scores")
    result, tables = bench.run({"kind": "apply", "predictor": "job_scores", "dataset": "others"})
    rows = tables["dataset"]
    assert result.score.r2 == pytest.approx(r2_score(rows["y"], rows["expected_y"]))
    assert result.score.r2 == pytest.approx(scores.scores[0].r2, abs=0.08)
    assert rows["predicted_y"].median() == pytest.approx(300, abs=1)


def test_the_ridge_fit_is_that_of_the_normal_equations():
    basis = normal(5, 200).astype(np.float32)
    y = 3 + basis[0] - 2 * basis[1] + normal(200, seed=1)
    fit = fit_ridge(basis, y, np.arange(200) < 150)
    design = np.c_[basis.T, np.ones(200)][:150]
    penalty = np.diag([fit.penalty] * 5 + [0])
    expected = np.linalg.solve(design.T @ design + penalty, design.T @ y[:150])
    assert [*fit.coefficients, fit.bias] == pytest.approx(expected, abs=1e-4)


def test_the_drivers_of_a_late_peak_of_mapk_are_found(shared):
    constants = {
        "J0": "V1 Ki K1",
        "J1": "V2 KK2",
        "J2": "k3 KK3",
        "J3": "k4 KK4",
        "J4": "V5 KK5",
        "J5": "V6 KK6",
        "J6": "k7 KK7",
        "J7": "k8 KK8",
        "J8": "V9 KK9",
        "J9": "V10 KK10",
    }
    vary = {f"{j}.{k}": {"cv": 0.25} for j, names in constants.items() for k in names.split()}
    bench = Bench(models={"mapk": (shared / "data/biomodels/BIOMD0000000010.xml").read_text()})
    simulation = {"kind": "simulation", "model": "mapk", "cells": 4000, "t_end": 9000, "vary": vary}
    peak = {"type": "max", "of": "MAPK_PP * (time > 4500)"}
    cells = bench.run({**simulation, "readouts": {"y": peak}}, job="job_cells")[1]["dataset"]
    result, _ = bench.run(request(dataset="job_cells", max_size=1, folds=3))
    assert {"J1.V2", "J8.V9"} <= {each.name for each in result.scores[:4]}
    assert {"J1.V2", "J8.V9"} <= set(result.smallest_set.markers)
    for each in result.scores:
        # Sobol's first-order index, from the means of 20 bins.
        bins = cells.sort(each.name)["y"].to_numpy().reshape(20, -1)
        assert each.observed == pytest.approx(bins.mean(axis=1).var() / bins.var(), abs=0.025)


@pytest.mark.parametrize(("n", "wild"), [(150, 2), (5000, 1)])
def test_wild_values_of_the_target_do_not_hide_a_marker(n, wild):
    x = normal(n, 3)
    y = 20 + 2 * x[:, 0] + x[:, 2]
    y[:wild] = 99_999
    result = score(table(x[:, :2], y))
    assert result.smallest_set.name == "x0"
    assert "target_clipped" in codes(result)


@pytest.mark.parametrize("n", [100, 3000])
@pytest.mark.parametrize("regress", [False, True])
def test_among_noise_no_set_is_recommended(n, regress):
    results = []
    for seed in range(10):
        x = normal(n, 5, seed=seed)
        y = np.exp(x[:, 4]) if regress else x[:, 4] > 0
        results.append(score(table(x[:, :4], y), max_size=2, seed=seed, learning_curve=False))
    assert sum(result.smallest_set is None for result in results) >= 9


@pytest.fixture
def cd95(shared):
    folder = shared / "data" / "calibration"
    cells = pl.read_csv(folder / "cd95_cells.csv", infer_schema_length=None).select(
        "cell", "volume", y="t_death"
    )
    return pl.read_csv(folder / "cd95_traces.csv", infer_schema_length=None).join(cells, on="cell")


@pytest.mark.parametrize("lines", [["CD95-HeLa"], ["CD95-HeLa", "wt"]])
def test_p43_at_30_minutes_predicts_death_best(cd95, lines):
    nearest = cd95.sort((pl.col("time") - 30).abs(), maintain_order=True).unique(
        "cell", keep="first"
    )
    cells = nearest.filter(pl.col("line").is_in(lines)).sort("cell")
    result = score(cells, features=ACTIVITIES, max_size=1)
    assert result.scores[0].name == "p43"
    assert "p43" in result.smallest_set.markers
    assert "p43" in result.asinh
    y = cells["y"].to_numpy()
    isotonic = IsotonicRegression(increasing=False, out_of_bounds="clip")
    folds = KFold(5, shuffle=True, random_state=0)
    peer = np.exp(cross_val_predict(isotonic, cells["p43"].to_numpy(), np.log(y), cv=folds))
    assert result.scores[0].r2_ci[1] > r2_score(y, peer)


@pytest.mark.parametrize("n", [40, 400, 100_000])
def test_the_scale_follows_the_shape(n):
    z = normal(n)
    skewed = np.exp(2 * z)

    def scale(values):
        chosen = with_best_scale(Variable("x"), values)
        return "log" if chosen.logged else "asinh" if chosen.cofactor else "none"

    assert scale(skewed) == scale(np.r_[skewed, 1e12]) == scale(np.exp(0.3 * z)) == "log"
    assert scale(np.r_[0, -1, skewed]) == scale(skewed + 0.2 * normal(n, seed=1)) == "asinh"
    assert scale(z) == scale(np.r_[z, 1e9]) == "none"


def test_a_few_values_below_0_cost_a_skewed_marker_nothing():
    x = normal(600, 2)
    clean = table(np.exp(2 * x[:, :1]), x[:, 0] + 0.3 * x[:, 1])
    spoiled = clean.with_columns(
        clean["x0"].scatter(clean["x0"].arg_sort()[:4], [0.0, 0.0, -0.01, -1.0])
    )
    assert score(spoiled).scores[0].r2 == pytest.approx(1 / 1.09, abs=0.025)


def test_a_sharp_response_is_followed_on_few_cells():
    x = normal(80, 2)
    signal = np.tanh(6 * x[:, 0])
    frame = table(x[:, :1], signal + 0.2 * x[:, 1])
    best = r2_score(frame["y"], signal)
    assert score(frame).scores[0].r2 > best - 0.05


def test_the_rows_of_a_joined_track_stay_together(cd95):
    result = score(cd95, max_size=1)
    assert (result.validation.groups, result.validation.n_groups) == ("cell", 160)
    assert result.features == ["line", "cd95l_nM", "time", *ACTIVITIES, "volume"]
    assert result.scores == score(cd95, max_size=1, groups="cell").scores
    assert by_name(result)["volume"].r2 < 0.05
    assert {"repeated_units", "column_left_out"} <= codes(result)
    assert score(cd95, features=["volume"]).validation.groups == "cell"
    assert score(cd95, features=["volume"], groups=False).validation.groups is None
    assert score(cd95, features=["cell", "p43"]).features == ["p43"]
    with pytest.raises(InvalidInputError, match="sets: column 'cell' is an id"):
        score(cd95, sets=[["cell"]])


def tracks(n_cells, n_frames, target):
    cell = np.repeat(np.arange(n_cells), n_frames)
    frame = np.tile(np.arange(n_frames), n_cells)
    own = normal(n_cells, 2)[cell]
    noise = normal(len(cell), 2, seed=1)
    y = {
        "quantity": own[:, 1],
        "class": own[:, 1] > 0,
        "sorted class": cell < n_cells / 2,
        "per frame": own[:, 1] + 0.3 * noise[:, 1] + frame / n_frames,
    }[target]
    return cell, pl.DataFrame({"frame": frame, "x": own[:, 0] + 0.1 * noise[:, 0], "y": y})


@pytest.mark.parametrize("target", ["quantity", "class", "sorted class", "per frame"])
@pytest.mark.parametrize("form", ["counted", "float", "text"])
@pytest.mark.parametrize(("n_cells", "n_frames"), [(30, 12), (200, 3)])
def test_an_id_is_found_whatever_its_name(target, form, n_cells, n_frames):
    cell, frame = tracks(n_cells, n_frames, target)
    labels = {"counted": cell + 7, "float": cell + 1.0, "text": [f"A{k}" for k in cell]}[form]
    frame = frame.with_columns(q=pl.Series(labels)).sample(fraction=1, shuffle=True, seed=0)
    result = score(frame, max_size=1, tune=False, learning_curve=False)
    assert (result.validation.groups, result.features) == ("q", ["frame", "x"])


def test_numbers_that_start_anew_in_each_movie_are_an_id():
    cell, frame = tracks(100, 6, "quantity")
    result = score(frame.with_columns(q=cell % 25), max_size=1, tune=False)
    assert (result.validation.groups, result.features) == ("q", ["frame", "x"])


def test_cells_that_are_numbered_in_the_order_of_the_target_are_found():
    cell, frame = tracks(40, 5, "quantity")
    frame = frame.with_columns(pl.col("y").sort(), q=cell, x=normal(200))
    assert score(frame, max_size=1).features == ["frame", "x"]


def test_cells_without_an_id_are_told_apart_by_their_own_values():
    cell, frame = tracks(60, 5, "quantity")
    result = score(frame.with_columns(volume=normal(60, seed=5)[cell]), max_size=1)
    assert (result.validation.groups, result.smallest_set) == ("volume", None)
    assert "volume" in result.features


def test_an_exported_simulation_keeps_each_cell_whole():
    conditions = {"low": {"scale": {"C8a": 0.5}}, "high": {}}
    rows = Bench().run({**SIMULATION, "cells": 300, "conditions": conditions})[1]["dataset"]
    exported = rows.select("condition", "km8", "km10", n="cell", y="died")
    result = score(exported, max_size=1)
    assert (result.validation.groups, result.features) == ("n", ["condition", "km8", "km10"])


@pytest.mark.parametrize(
    "doses", [np.arange(12), np.arange(100), 2 ** np.arange(10), np.arange(9) / 4]
)
@pytest.mark.parametrize("response", ["noisy", "threshold", "exact", "none"])
def test_a_dose_is_no_id(doses, response):
    place = np.repeat(np.arange(len(doses)), 20)
    level = place / len(doses)
    noise = normal(len(place), 2)
    y = {
        "noisy": np.tanh(8 * level - 4) + 0.1 * noise[:, 1],
        "threshold": level > 0.4,
        "exact": level**2,
        "none": noise[:, 1],
    }[response]
    frame = table(noise[:, :1] + level[:, None], y, q=doses[place], log_q=np.log1p(doses[place]))
    result = score(frame, max_size=1, tune=False, learning_curve=False)
    assert (result.validation.groups, result.features) == (None, ["x0", "q", "log_q"])


def test_strains_and_counts_are_no_ids():
    rng = np.random.default_rng(0)
    strain = np.repeat(np.arange(17), 60)
    spots = rng.poisson(30, len(strain))
    y = rng.normal(size=17)[strain] + spots / 5 + rng.normal(size=len(strain))
    columns = {"strain": [f"s{k}" for k in strain], "spots_per_cell": spots, "y": y}
    result = score(pl.DataFrame(columns), tune=False)
    assert (result.validation.groups, result.smallest_set.name) == (None, "strain+spots_per_cell")


def test_a_few_cell_lines_are_no_id_though_the_column_is_named_cell():
    line = np.repeat([0, 1, 2], 100)
    x = normal(300, 2) + line[:, None]
    result = score(table(x[:, :1], x[:, 1], cell=np.array(["HeLa", "MCF7", "U2OS"])[line]))
    assert (result.validation.groups, result.features) == (None, ["x0", "cell"])


def test_a_row_number_is_left_out_in_any_order():
    frame = (
        shifted(300, [1]).with_columns(q=np.arange(300.0)).sample(fraction=1, shuffle=True, seed=0)
    )
    assert score(frame).features == ["x0"]


def test_the_fitted_column_is_no_marker_of_its_memberships():
    bench = Bench({"cells": shifted(600, [5, 1]).drop("y")})
    fit = {"kind": "mixture", "dataset": "cells", "observe": "x0", "family": "normal"}
    bench.run({**fit, "components": 2}, job="job_fit")
    fields = {"dataset": "job_fit", "target": "component"}
    named, _ = bench.run(request(**fields, features=["x0", "x1", "p_c1"]))
    assert (named.features, named.smallest_set.name) == (["x1"], "x1")
    insisted, _ = bench.run(request(**fields, features=["x0", "x1"], sets=[["x0"], ["x1"]]))
    assert (insisted.scores[0].name, insisted.smallest_set) == ("x0", None)
    assert "target_made_from_feature" in codes(named) & codes(insisted)


@pytest.mark.parametrize(
    ("target", "feature"),
    [
        ("died", "t_death"),
        ("died", "t_death_reached"),
        ("t_death", "t_death_until"),
        ("t_death_reached", "t_death"),
    ],
)
def test_a_readouts_twin_is_no_marker(target, feature):
    bench = Bench()
    bench.run({**SIMULATION, "cells": 300}, job="job_cells")
    result, _ = bench.run(request(dataset="job_cells", target=target, features=[feature, "km10"]))
    assert result.features == ["km10"]
    assert "target_made_from_feature" in codes(result)


@pytest.mark.parametrize("target", ["high", "grown"])
def test_the_sources_of_a_derived_target_are_no_markers(target):
    bench = Bench({"cells": shifted(300, [2, 2]).drop("y")})
    derive = {"grown": "exp(x0)", "high": "grown > 2", "doubled": "2 * x0", "other": "x1^2"}
    bench.run({"kind": "transform", "dataset": "cells", "derive": derive}, job="job_derived")
    result, _ = bench.run(request(dataset="job_derived", target=target))
    assert result.features == ["x1", "other"]
    assert "target_made_from_feature" in codes(result)


def test_an_uploaded_column_that_gives_the_target_exactly_is_pointed_out():
    x = normal(300, 2)
    assert "feature_determines_target" in codes(score(table(x, x[:, 0] > 0.5)))
    assert not codes(score(table(x, x[:, 0] + 0.2 * x[:, 1] > 0.5)))
