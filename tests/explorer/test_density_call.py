import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from heterocell import Client, RequestError

from service_support import caspase


@pytest.fixture(scope="module")
def cells(client):
    """Those that lack an input fail."""
    given = client.upload_dataset(
        pd.DataFrame({"k1": np.resize([5.8e-5] * 9 + [np.nan], 3000), "n": 1})
    )
    return client.wait(client.submit(caspase(None, cells_from=given.id)))


@pytest.mark.parametrize(
    ("where", "query"),
    [
        (None, "cell >= 0"),
        ({"km8": {"min": 400}, "km10": {"min": 50, "max": 90}}, "km8 >= 400 & 50 <= km10 <= 90"),
        ({"t_death": {"min": 200}}, "t_death >= 200 | t_death.isna()"),
        ({"t_death": {"max": 200}, "died": ["true"]}, "t_death <= 200"),
        ("km8 > 6 * km10", "km8 > 6 * km10"),
        ({"km8": {"max": 0}}, "km8 <= 0"),
    ],
)
def test_a_brush_counts_the_cells_of_each_class(client, cells, where, query):
    table = client.table(cells).query("status == 'ok'")
    kept, density = table.query(query, engine="python"), client.density(cells, where)
    assert (density.cells, density.failed) == (len(table), 3000 - len(table))
    assert density.failed > 0
    assert (density.colour, density.brushed) == ("died", len(kept))
    assert [(each.label, each.cells, each.brushed) for each in density.classes] == [
        (str(fate).lower(), (table.died == fate).sum(), (kept.died == fate).sum())
        for fate in (False, True)
    ]


def test_the_image_holds_the_brushed_lines_at_the_heights_that_the_axes_state(client, cells):
    view = {"axis": ["km8", "km9"], "linear": ["km8"], "width": 500, "height": 300, "colour": ""}
    density = client.density(cells, {"km8": {"min": 500, "max": 1000}}, **view)
    assert [each.scale for each in density.axes] == ["linear", "log"]
    assert (density.colour, len(density.classes)) == (None, 1)
    pixels = np.asarray(Image.open(io.BytesIO(density._repr_jpeg_())))
    assert pixels.shape == (300, 500, 3)
    inked = 1 - np.flatnonzero(pixels[:, 0, 0] < 220) / 300
    heights = {tick.label: tick.at for tick in density.axes[0].ticks}
    assert (inked.min(), inked.max()) == pytest.approx((heights["500"], heights["1,000"]), abs=0.01)


def test_every_kind_of_column_can_be_an_axis_a_colour_and_a_brush(client):
    size = 1200
    columns = {
        "id": [f"cell {k}" for k in range(size)],
        "constant": np.full(size, 7.5),
        "empty": np.full(size, np.nan),
        "flag": np.resize([0, 1], size),
        "count": np.arange(size) % 3,
        "ct": [">40" if k % 10 == 0 else str(20 + k / 100) for k in range(size)],
        "gap": np.resize(["a", "b", None], size),
    }
    dataset = client.upload_dataset(pd.DataFrame(columns))
    axes = {each.name: each for each in client.density(dataset).axes}
    assert list(axes) == list(columns)[1:]
    assert [tick.label for tick in axes["count"].ticks] == ["0", "1", "2"]
    assert (axes["flag"].scale, axes["ct"].span.max) == ("labels", 40)
    for name in columns:
        assert sum(each.cells for each in client.density(dataset, colour=name).classes) == size
    assert client.density(dataset, {"ct": {"min": 35}, "flag": ["0"]}).brushed == size / 10
    with pytest.raises(RequestError, match="'id' has 1,200 different labels"):
        client.density(dataset, axis=["id"])


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"axis": ["km88"]}, "axis: .* Did you mean 'km8'"),
        ({"colour": "dead"}, "colour: .* 'died'"),
        ({"where": {"km8": {"min": 2, "max": 1}}}, "where: min"),
        ({"where": "{km8"}, "where: it is not valid JSON"),
        ({"where": "km8 >"}, "where"),
        ({"height": 5000}, "height"),
        ({"axis": ["km8"] * 41}, "axis"),
    ],
)
def test_refusals_name_the_parameter(client, cells, view, message):
    with pytest.raises(RequestError, match=message) as caught:
        client.density(cells, **view)
    assert caught.value.status == 422


def test_a_dataset_in_memory_stays_its_projects_and_goes_when_deleted(client):
    writer, reader, stranger = (
        Client(client.url, client.create_key(project, access=access).secret)
        for project, access in (("density", "write"), ("density", "read"), ("elsewhere", "write"))
    )
    with writer, reader, stranger:
        dataset = writer.upload_dataset(b"x\n1\n2\n")
        assert reader.density(dataset).cells == 2
        with pytest.raises(RequestError) as foreign:
            stranger.density(dataset, height=-1)
        writer.delete(dataset)
        with pytest.raises(RequestError) as deleted:
            reader.density(dataset)
    assert foreign.value.status == deleted.value.status == 404


def test_a_simulation_whose_cells_all_failed_gives_an_empty_picture(client):
    given = client.upload_dataset(b"k1,n\n,1\n,2\n1,3\n")
    part = client.submit({"kind": "transform", "dataset": given.id, "where": "n < 3"})
    job = client.wait(client.submit(caspase(None, cells_from=part.id)))
    density = client.density(job, {"km8": {"min": 1}}, axis=["km8", "died", "t_death"])
    assert (density.cells, density.brushed, density.failed) == (0, 0, 2)
    assert client.density(job).cells == 0
    assert client.plots(job) == []


def test_a_histogram_counts_the_brushed_cells_on_the_scale_of_its_axis(client):
    values = np.random.default_rng(1).normal(0, 30, 5000) * np.resize([1, 1, 200], 5000)
    dataset = client.upload_dataset(pd.DataFrame({"x": values}))
    density = client.density(dataset, "x > -50", asinh=["x"], bins=8)
    span, cofactor = density.axes[0].span, density.axes[0].cofactor
    ends = np.arcsinh(np.array([values.min(), values.max()]) / cofactor)
    heights = np.interp(np.arcsinh(values / cofactor), ends, [span.min_at, span.max_at])
    wanted = np.histogram(heights[values > -50], 8, (0, 1))[0]
    assert density.histograms[0] == pytest.approx(wanted, abs=1)


def test_a_plane_shows_and_counts_the_cells_in_a_gate(client):
    x, y = np.random.default_rng(1).random((2, 20000))
    dataset = client.upload_dataset(pd.DataFrame({"x": x, "y": y}))
    gate = '{"x": "x", "y": "y", "vertices": [[0, 0], [1, 0], [1, 1]]}'
    view = {"layout": "plane", "axis": ["x", "y"], "width": 100, "height": 100}
    density = client.density(dataset, "x > 0.5", gate=gate, **view)
    assert density.brushed == ((y < x) & (x > 0.5)).sum()
    red = np.asarray(Image.open(io.BytesIO(density._repr_jpeg_())))[..., 0]
    assert red[85, 80] < 128 < min(red[10, 60], red[85, 35])
    for fault, more in (("axis: a plane", {"axis": ["x"]}), ("gate: ", {"gate": "{}"})):
        with pytest.raises(RequestError, match=fault):
            client.density(dataset, **view | more)
