import numpy as np
import polars as pl
import pytest

from heterocell.engine.censoring.rounding import grid_step


def frames(cells, step=10.0, seed=0):
    return step * np.round(np.random.default_rng(seed).lognormal(2, 0.35, cells))


def test_one_stray_among_measured_frames(shared):
    values = pl.read_csv(shared / "data/measured/stray_frame.csv")["x"].to_numpy()
    assert grid_step(values.astype(float)) == 10


@pytest.mark.parametrize("cells", [30, 300, 100_000])
@pytest.mark.parametrize(
    "strays", [[23], [23.7], [71], [70.001], [9999.5], [1e12], [-1e12], [3], [23, 47.1, 1e9]]
)
def test_a_few_strays_leave_the_grid(cells, strays):
    for seed in range(5):
        assert grid_step(np.append(strays, frames(cells, seed=seed))) == 10


def test_strays_may_outnumber_the_frames():
    strays = np.random.default_rng(1).uniform(20, 200, 500)
    assert grid_step(np.append(strays, frames(100_000))) == 10


def test_a_floor_that_many_cells_share_is_one_stray():
    assert grid_step(np.append(np.full(150, 0.5), frames(400, step=1))) == 1


def test_a_stray_among_printed_or_finely_rounded_values():
    printed = np.round(frames(500, step=1 / 12), 4)
    assert grid_step(np.append(printed, 0.61)) == pytest.approx(1 / 12, rel=1e-3)
    fine = np.round(np.random.default_rng(2).normal(50, 10, 2000), 2)
    assert grid_step(np.append(fine, 51.23456)) == pytest.approx(0.01)


@pytest.mark.parametrize("cells", [20, 60, 1000])
def test_no_grid_is_invented(cells):
    for seed in range(40):
        random = np.random.default_rng(seed)
        for counts in (
            random.poisson(0.3, cells),
            random.negative_binomial(0.3, 0.02, cells),
            random.poisson(20, cells) * (random.random(cells) < 0.1),
            np.round(random.normal(random.choice([10, 20, 30], cells), 0.22)),
            np.round(random.normal(random.choice([10, 20, 50, 100], cells), 0.2)),
            np.round(random.normal(random.choice([10, 20, 30, 40, 50], 2000), 0.21)),
        ):
            spacing = np.gcd.reduce(np.diff(counts).astype(int))
            assert grid_step(counts.astype(float)) == (spacing or None)
        assert grid_step(np.append(np.zeros(cells), random.lognormal(size=cells))) is None
