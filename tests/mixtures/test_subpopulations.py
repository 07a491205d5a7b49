"""Components that no condition tells apart form one subpopulation."""

import numpy as np
import polars as pl
import pytest
from mixtures.studies import bench_of, codes, fit, request, two_normals
from scipy import stats

from heterocell.engine.subpopulations.grouping import group_components
from heterocell.engine.subpopulations.shapes import ConditionMixture
from heterocell.engine.tables.formats.reading import read_table
from heterocell.engine.tables.formats.upload import UploadLimits
from heterocell.schemas.resources import ReadOptions
from heterocell.sdk.result_tables import tables_of

from support import Bench

AUTO = {"components": "auto"}


def mixed(random, count, share, low, high):
    return np.where(random.random(count) < share, high.rvs(count, random), low.rvs(count, random))


def in_conditions(samples):
    labels = np.repeat([f"d{k}" for k in range(len(samples))], list(map(len, samples)))
    return {"x": np.concatenate(samples), "dose": labels}


def shares(result, place=-1):
    """One subpopulation's share in each condition."""
    own = list(result.subpopulations.values())[place].conditions
    return [own[each].share.estimate if each in own else 0 for each in result.conditions]


@pytest.mark.parametrize(
    "law",
    [stats.gamma(2), stats.lognorm(1), stats.expon(), stats.t(3), stats.uniform()],
    ids=lambda law: law.dist.name,
)
def test_one_peak_of_many_cells_is_one_subpopulation(law):
    result = fit({"x": law.rvs(100_000, random_state=0)}, **AUTO)
    only = result.subpopulations["s1"].conditions["all"]
    assert result.n_subpopulations == 1 < len(only.components)
    assert (only.share.estimate, only.share.lower, only.difference) == (1, None, None)
    assert law.cdf(only.median.estimate) == pytest.approx(0.5, abs=0.015)
    assert "components_overlap" not in codes(result)


def test_a_valley_between_two_whole_numbers_is_none():
    counts = np.random.default_rng(0).poisson(3, 100_000).astype(float)
    result = fit({"x": counts}, observe="x", **AUTO)
    assert result.n_subpopulations == 1 < len(result.conditions["all"])


@pytest.mark.parametrize(("share", "start"), [(0.35, 12), (0.003, 25)])
def test_two_skewed_peaks_are_two_and_lead_the_dataset_and_the_tables(share, start):
    laws = stats.gamma(3), stats.gamma(3, start)
    x = mixed(np.random.default_rng(1), 120_000, share, *laws)
    result, made = bench_of(x=x).run(request(**AUTO))
    table = made["dataset"]
    assert result.n_subpopulations == 2 < len(result.conditions["all"])
    assert table.columns[1:5] == ["subpopulation", "p_s1", "p_s2", "p_c1"]
    assert shares(result) == pytest.approx([share], rel=0.1, abs=0.0005)
    for (name, each), law in zip(result.subpopulations.items(), laws, strict=True):
        own = each.conditions["all"]
        assert own.median.estimate == pytest.approx(law.median(), rel=0.02)
        assert own.assigned_share == pytest.approx((table["subpopulation"] == name).mean())
        assert np.allclose(table[f"p_{name}"], sum(table[f"p_{k}"] for k in own.components))
    name, rows = next(iter(tables_of(result).items()))
    assert (name, [row["subpopulation"] for row in rows]) == ("subpopulations", ["s1", "s2"])


@pytest.mark.parametrize(
    "laws",
    [
        [stats.gamma(3, shift) for shift in (0, 0.5, 1, 5)],
        [stats.lognorm(0.6, scale=scale) for scale in (1, 1.3, 3)],
        [stats.gamma(shape) for shape in (1.5, 3, 12)],
    ],
    ids=["shifted", "stretched", "reshaped"],
)
def test_a_skewed_peak_that_a_dose_moves_stays_one(laws):
    columns = in_conditions([law.rvs(3000, random_state=k) for k, law in enumerate(laws)])
    assert fit(columns, condition="dose", **AUTO).n_subpopulations == 1


@pytest.mark.parametrize(
    ("truth", "low", "highs", "more"),
    [
        ([0.25, 0.5, 0.9], stats.norm(), [stats.norm(2)] * 3, {}),
        ([0.1, 0.5, 0.9], stats.norm(), [stats.norm(1.5)] * 3, {"shared": ["mu", "sigma"]}),
        ([0, 0.3, 0.3], stats.norm(), [stats.norm(centre) for centre in (0, 2.2, 2.7)], {}),
        ([0, 0.03, 0.5, 1], stats.gamma(3), [stats.gamma(3, 13)] * 4, {}),
    ],
    ids=["overlapping", "shared", "shoulder", "skewed"],
)
def test_conditions_tell_groups_apart_and_agree_on_their_names(truth, low, highs, more):
    random = np.random.default_rng(2)
    samples = [mixed(random, 20_000, w, low, high) for w, high in zip(truth, highs, strict=True)]
    result = fit(in_conditions(samples), condition="dose", **AUTO, **more)
    assert result.n_subpopulations == 2
    assert shares(result) == pytest.approx(truth, abs=0.05)


@pytest.mark.parametrize("cured", [0, 0.3])
def test_censored_cells_are_a_subpopulation_only_if_they_are_no_tail(cured):
    random = np.random.default_rng(3)
    times = mixed(random, 20_000, cured, stats.gamma(5, scale=4), stats.norm(1e4))
    end = 80 if cured else 25
    columns = {"x": np.minimum(times, end), "seen": times < end}
    result = fit(columns, observe={"value": "x", "event": "seen"}, **AUTO)
    assert len(result.conditions["all"]) > 2
    assert shares(result) == pytest.approx([cured or 1], abs=0.01)


def test_a_number_of_components_keeps_its_components_and_named_ones_stay_apart():
    bench = bench_of(x=stats.gamma(3).rvs(5000, random_state=0))
    numbered, made = bench.run(request(components=3))
    assert (numbered.n_subpopulations, list(numbered.conditions["all"])) == (1, ["c1", "c2", "c3"])
    assert made["dataset"].columns[-4:] == ["p_c1", "p_c2", "p_c3", "component"]
    assert next(iter(tables_of(numbered))) == "parameters"
    named, made = bench.run(request(components=[{"name": "low"}, {"name": "high"}]))
    assert made["dataset"].columns == ["x", "p_low", "p_high", "component"]
    assert list(named.subpopulations) == ["low", "high"]
    for name, part in named.conditions["all"].items():
        own = named.subpopulations[name].conditions["all"]
        assert dict(own.share) == pytest.approx(dict(part.intervals["weight"]))
        assert dict(own.median) == pytest.approx(dict(part.intervals["mu"]))


def test_separate_fits_share_their_names_and_a_true_subpopulation_keeps_its_column():
    x = np.concatenate([two_normals(2000, gap=7), stats.gamma(2).rvs(2000, random_state=0)])
    columns = {"x": x, "clone": np.repeat(["a", "b"], 2000), "subpopulation": ["true"] * 4000}
    result, made = bench_of(**columns).run(request(by="clone", **AUTO))
    table = made["dataset"]
    assert [each.fit.n_subpopulations for each in result.groups.values()] == [2, 1]
    assert shares(result) == pytest.approx([0.7, 0], abs=0.03)
    assert set(table["subpopulation"]) == {"true"}
    assert set(table["fitted_subpopulation"][2000:]) == {"s1"}
    assert table["p_s2"].null_count() == 2000


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "overlap"),
        ({"where": "x > 0", "components": [{"mu": 0, "sigma": 1}, {}]}, "a gate"),
        (
            {"components": [{"mu": 0, "sigma": 1, "weight": 0.5}, {"mu": 2, "sigma": 1}]},
            "a formula",
        ),
        (
            {
                "observe": {"value": "x", "limits": {"upper": 0.5}},
                "components": [{"mu": 0, "sigma": 1}, {"mu": 2, "sigma": 1}],
            },
            "censored",
        ),
    ],
)
def test_the_result_says_why_the_assigned_share_differs(given, cause):
    x = mixed(np.random.default_rng(4), 20_000, 0.15, stats.norm(), stats.norm(2))
    result, made = bench_of(x=x).run(request(components=[{}, {}]) | given)
    own = result.subpopulations["c2"].conditions["all"]
    assert own.assigned_share == pytest.approx((made["dataset"]["component"] == "c2").mean())
    assert cause in own.difference == tables_of(result)["differences"][-1]["difference"]


def covered(seed, dishes):
    """Whether the intervals of a skewed group's share and median hold the truth."""
    random, low, high = np.random.default_rng(seed), stats.gamma(4), stats.gamma(4, 16)
    x = [
        mixed(random, 3000 // dishes, 0.3 + random.normal(0, 0.04) * (dishes > 1), low, high)
        + random.normal(0, 0.3) * (dishes > 1)
        for _ in range(dishes)
    ]
    more = {"replicate": "dose"} if dishes > 1 else {}
    result = fit(in_conditions(x), components=6, starts=4, **more)
    own = list(result.subpopulations.values())[-1].conditions["all"]
    pairs = (own.share, 0.3), (own.median, high.median())
    return [each.se is not None and each.lower < truth < each.upper for each, truth in pairs]


@pytest.mark.parametrize("dishes", [1, 6])
@pytest.mark.study
def test_intervals_of_joined_components_cover(dishes):
    assert (np.sum([covered(seed, dishes) for seed in range(40)], axis=0) >= 33).all()


def test_components_in_several_columns_join_along_a_curved_cluster():
    angles = np.linspace(0, np.pi, 7)
    centres = np.vstack([np.column_stack([3 * np.cos(angles), 3 * np.sin(angles)]), [[0.5, 10]]])
    rotation = stats.ortho_group.rvs(8, random_state=0)[:2]
    covariances = np.tile(np.eye(8), (8, 1, 1))
    given = np.full(8, 1 / 8), centres @ rotation, covariances, np.full(8, np.inf)
    (labels,) = group_components([ConditionMixture.elliptical(1e5, *given)])
    assert set(labels[:7]) == {1 - labels[7]}


def test_slices_of_one_cluster_in_many_columns_leave_no_valley_in_the_cells():
    random = np.random.default_rng(0)
    values = random.normal(size=(8000, 20))
    slices = [values[values[:, 0].argsort()[part]] for part in np.split(np.arange(8000), 4)]
    shapes = [np.array([each(part.T) for part in slices]) for each in (lambda x: x.mean(1), np.cov)]
    normal = np.full(4, np.inf)
    mixture = ConditionMixture.elliptical(8000, np.full(4, 0.25), *shapes, normal)
    assert group_components([mixture]).max() > 0
    assert group_components([mixture.with_cells(values, np.ones(8000), normal)]).max() == 0


@pytest.mark.parametrize(
    ("file", "channel", "peaks"),
    [
        ("sample006", "FL1", 1),
        ("sample011", "FSC", 1),
        ("data1", "FL2-H", 2),
        ("Data001", "FL2-H", 6),
    ],
)
def test_channels_of_a_cytometer(shared, file, channel, peaks):
    upload = read_table(shared / f"data/fcs/{file}.fcs", ReadOptions(), UploadLimits(100, 10**8))
    bench = Bench({"cells": pl.concat(upload.frames())})
    bench._columns["cells"] = upload.columns
    result = bench.run(request(observe=channel, family="lognormal", **AUTO))[0]
    assert result.n_subpopulations == peaks


def test_about_three_in_ten_neurons_respond_to_the_top_dose(shared):
    cells = pl.read_csv(shared / "data/calibration/ngf_two_colours.csv", infer_schema_length=None)
    given = {
        "observe": "pErk",
        "family": "lognormal",
        "condition": "ngf",
        "where": "experiment == 3",
    }
    result = Bench({"cells": cells}).run(request(**given, **AUTO))[0]
    assert result.n_subpopulations == 2
    assert (shares(result)[0], shares(result)[-1]) == pytest.approx((0, 0.3), abs=0.03)


def test_strains_without_mad2_have_only_the_fast_cells(shared):
    observe = {"value": "minutes", "event": "exited", "interval": 5}
    given = {"observe": observe, "family": "lognormal", "condition": "strain"}
    cells = pl.read_csv(shared / "data/memo/sac.csv")
    result = Bench({"cells": cells}).run(request(**given, **AUTO))[0]
    slow = dict(zip(result.conditions, shares(result), strict=True))
    assert (result.n_subpopulations, slow["mad2_0"], slow["wt_a"]) == (2, 0, 1)
    assert 0.5 < slow["mad2_80"] < 0.95
