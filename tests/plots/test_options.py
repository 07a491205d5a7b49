"""Figures for a paper: the user's labels, names, order and size, through the service."""

import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from heterocell import RequestError
from heterocell.cli import app

from support import key_of

DOSES = ["0", "500 nM", "2 uM", "10 uM"]
SVG = "{http://www.w3.org/2000/svg}"


def cells(seed=0):
    random = np.random.default_rng(seed)
    values = random.lognormal(3 + 3 * (random.random(400) < 0.4), 0.3)
    return pd.DataFrame({"dose": np.resize(DOSES[::-1], 400), "gfp": values})


@pytest.fixture(scope="module")
def fit(client):
    shape = {"family": "lognormal", "components": 2, "condition": "dose", "seed": 1}
    return client.fit_mixture(cells(), "gfp", **shape)


def nodes(plot):
    return list(ElementTree.fromstring(plot.content("svg")).iter(f"{SVG}text"))


def texts(plot):
    return [node.text for node in nodes(plot)]


def test_labels_and_names_are_the_users_own_and_stay_text(fit):
    labels = {"title": "$5 & <b>$6", "x_label": "GFP", "x_unit": "µM", "y_label": "Cells"}
    names = {"c1": "c2", "c2": "$Dim$", 0: "Control", "Model": "Fit"}
    shown = texts(fit.plot("fit", names=names, legend_title="Kind", **labels))
    assert {"$5 & <b>$6", "GFP (µM)", "Control, n = 100", "Kind"} <= set(shown)
    assert shown[shown.index("Fit") :][:3] == ["Fit", "c2", "$Dim$"]
    assert "Green (a.u., log scale)" in texts(
        fit.plot("fit", names={"gfp": "Green"}, x_unit="a.u.")
    )
    assert "Model" not in texts(fit.plot("fit", legend="none"))


def test_each_format_has_the_size_and_the_font_size_that_were_asked_for(fit):
    plot = fit.plot("membership", width="85mm", height="2.5in", dpi=600, font_size=7)
    image = Image.open(io.BytesIO(plot.content()))
    assert (image.size, round(image.info["dpi"][0])) == ((2008, 1500), 600)
    points = [85 / 25.4 * 72, 2.5 * 72]
    root = ElementTree.fromstring(plot.content("svg"))
    assert [float(root.get(k)[:-2]) for k in ("width", "height")] == pytest.approx(points)
    assert all(re.search(r"font(-size)?: 7px", node.get("style")) for node in nodes(plot))
    pdf = plot.content("pdf")
    box = re.search(rb"/MediaBox \[ 0 0 (\S+) (\S+)", pdf).groups()
    assert list(map(float, box)) == pytest.approx(points)
    assert (b"/FontFile2" in pdf, b"/ToUnicode" in pdf, b"/Type3" in pdf) == (True, True, False)
    assert plot.content("pdf") == pdf


def test_conditions_rise_by_their_amounts_unless_the_user_gives_an_order(client, fit):
    def rows(result, **options):
        return [text for text in texts(result.plot("shares", **options)) if text in DOSES]

    assert list(fit.conditions) == list(fit.table("subpopulations").condition.unique()) == DOSES
    assert rows(fit) == DOSES
    assert rows(fit, order=["10 uM", 0]) == ["10 uM", "0", "500 nM", "2 uM"]
    own = ["2 uM", "0", "10 uM", "500 nM"]
    table = cells().assign(bright=lambda t: t.gfp > 100, dose=lambda t: pd.Categorical(t.dose, own))
    kept = client.transform(table, where="gfp > 1")
    described = client.describe(kept, observe="bright", condition="dose")
    assert list(described.table().condition) == rows(described) == own


def test_legends_and_tables_name_the_datasets_and_the_fits(client, fit):
    first, second = (client.upload_dataset(cells(seed), "day 1.csv") for seed in (1, 2))
    named = cells(3)
    named.attrs["name"] = "Knock-out"
    part = client.transform(first, where={"dose": "0"})
    described = client.describe(first, second, named, cells(4), part, observe="gfp")
    names = ["day 1.csv #1", "day 1.csv #2", "Knock-out", "Table of 400 rows"]
    names.append("day 1.csv, dose = 0")
    assert [text for text in texts(described.plot()) if text in names] == names
    assert list(described.table()["name"]) == names
    same = fit.provenance.request
    others = [client.run(same | {"components": 1}), client.run(same | {"metadata": {"name": "A"}})]
    compared = fit.compare(*others, tests=False)
    shown = [text.split(" (")[0] for text in texts(compared.plot()) if "parameters" in text]
    assert shown == list(compared.table()["name"]) == ["2 components", "1 component", "A"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 85}, "such as 85mm"),
        ({"height": "40in"}, "to 1,000 mm"),
        ({"width": "1000mm", "height": "1000mm", "dpi": 1200}, "50,000,000"),
        ({"width": "20mm", "font_size": 30}, "no room"),
        ({"font_size": "nan"}, "font_size"),
        ({"order": ["2 um"]}, "Did you mean '2 uM'?"),
        ({"tilte": "A"}, "Did you mean 'title'?"),
    ],
)
def test_options_that_cannot_be_met_are_refused(fit, options, message):
    with pytest.raises(RequestError, match=re.escape(message)) as caught:
        fit.plot("fit", **options).content("pdf")
    assert caught.value.status == 422


def test_the_command_line_saves_the_same_figure(client, fit, tmp_path):
    options = ["--plot", "shares", "--width", "single", "--name", "c1=Dim", "--order", "2 uM"]
    environment = {"HETEROCELL_URL": client.url, "HETEROCELL_API_KEY": key_of(client)}
    file = tmp_path / "figure 1.pdf"
    outcome = CliRunner().invoke(app, ["download", fit.id, str(file), *options], env=environment)
    assert outcome.exit_code == 0, outcome.output
    plot = fit.plot("shares", width="85mm", names={"c1": "Dim"}, order="2 uM")
    assert file.read_bytes() == plot.content("pdf")
