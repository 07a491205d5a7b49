import io
import pickle

import httpx
import numpy as np
import pandas as pd
import pytest

from heterocell import Client, RequestError, UnreachableError
from heterocell.schemas.jobs import RESULTS
from heterocell.sdk.result_tables import tables_of
from heterocell.sdk.results import kind_of, result_classes

from service_support import CLOSED, caspase
from support import key_of

RANDOM = np.random.default_rng(1)
CELLS = pd.DataFrame(
    {"x": np.r_[RANDOM.normal(0, 1, 150), RANDOM.normal(6, 1, 50)], "group": "<b>"}
)
SAC = {
    "observe": {"value": "minutes", "event": "exited", "interval": 5},
    "where": {"strain": ["wt_a", "mad2_40"]},
}


def test_every_kind_of_result_has_its_class_and_its_tables():
    kinds = RESULTS.json_schema()["discriminator"]["mapping"]
    assert result_classes().keys() == kinds.keys()
    for each in result_classes().values():
        [example] = each.model_config["json_schema_extra"]["examples"]
        assert tables_of(each.model_validate(example))["overview"][0]["kind"] == kind_of(each)


def test_a_fit_leads_on_to_the_jobs_on_it(client):
    fit = client.fit_mixture(CELLS, "x", family="normal", components=2, condition="group")
    assert fit.table("conditions")["weight"].tolist() == pytest.approx([0.75, 0.25], abs=0.01)
    brief = ["condition", "component", "weight", "weight.lower", "weight.upper", "median"]
    assert list(fit.table("conditions")) == [*brief, "mu", "sigma"]
    assert "intervals.sigma.se" in fit.table("conditions", full=True)
    assert fit.data()["x"].tolist() == CELLS["x"].tolist()
    assert fit.select().winner().bic == pytest.approx(fit.bic)
    assert fit.profile().table()["identifiable"].all()
    assert fit.predict(values=np.array([3.0])).conditions["<b>"].survival.estimate == pytest.approx(
        [0.25], abs=0.01
    )
    prediction = fit.predict(values=[3, 50])
    assert prediction.table()["weight.estimate"].tolist() == pytest.approx([0.75, 0.25], abs=0.01)
    curves = prediction.table("curves")
    assert curves["survival.estimate"].tolist() == pytest.approx([0.25, 0], abs=0.01)
    assert f"bic: {fit.bic:.1f}" in str(fit)
    assert "&lt;b&gt;" in fit._repr_html_()
    assert "<b>" not in fit._repr_html_()
    assert fit.plot()._repr_png_().startswith(b"\x89PNG")
    assert key_of(client).encode() not in pickle.dumps(fit)


def test_a_simulation_takes_a_model_file_and_feeds_marker_scoring(client, tmp_path):
    (tmp_path / "decay.ant").write_text("A -> ; k * A; A = 10; k = 1; idle = 1")
    vary, readouts = {"k": {"cv": 0.5}, "idle": {"cv": 0.5}}, {"left": {"type": "final", "of": "A"}}
    cells = client.simulate(
        tmp_path / "decay.ant", t_end=1, cells=np.int64(500), vary=vary, readouts=readouts
    )
    frame = cells.data()
    np.testing.assert_allclose(frame["left"], 10 * np.exp(-frame["k"]), rtol=1e-4)
    assert client.score_markers(cells, "left", max_size=1).table()["name"].tolist() == ["k", "idle"]


class Flaky(httpx.HTTPTransport):
    """Loses the reply to each first try."""

    def __init__(self):
        super().__init__()
        self.tries = 0

    def handle_request(self, request):
        reply, self.tries = super().handle_request(request), self.tries + 1
        if self.tries % 2:
            reply.close()
            raise httpx.ReadError("lost")
        return reply


def test_a_lost_reply_is_retried_without_a_second_copy(client, tmp_path):
    (tmp_path / "once.csv").write_text("x\n1\n2")
    with Client(client.url, key_of(client), transport=Flaky()) as flaky:
        dataset = flaky.upload_dataset(tmp_path / "once.csv")
        job = flaky.submit(caspase(1, metadata={"try": "once"}))
    assert list(client.datasets(name="once.csv")) == [dataset]
    assert [each.id for each in client.jobs(metadata={"try": "once"})] == [job.id]


def test_lists_go_on_past_a_page(client):
    made = [client.upload_dataset(b"x\n1", "paged").id for _ in range(105)]
    assert [each.id for each in client.datasets(name="paged")] == made[::-1]


def test_errors_carry_their_cause(client):
    with pytest.raises(RequestError, match="Did you mean 'x'"):
        client.fit_mixture(CELLS, "xx", family="normal")
    with pytest.raises(FileNotFoundError):
        client.fit_mixture("absent.csv", "x", family="normal")
    with pytest.raises(UnreachableError, match=CLOSED):
        Client(f"http://{CLOSED}", "key", retries=1).job("job_1")


def test_the_progress_bar_shows_a_long_job(client, capsys):
    with Client(client.url, key_of(client), progress=True) as showing:
        showing.run(caspase(1_000_000))
    assert "simulation, running" in capsys.readouterr().err


def workbook(frame):
    buffer = io.BytesIO()
    frame.to_excel(buffer, index=False, startrow=2, engine="xlsxwriter")
    return buffer.getvalue()


def test_the_sac_data_gives_the_same_fit_in_every_form(client, shared):
    frame = pd.read_csv(shared / "data" / "memo" / "sac.csv")
    worded = frame.assign(exited=frame["exited"].map({1: "Yes", 0: "NO"})).rename(columns=str.upper)
    forms = [
        frame,
        frame.to_csv(index=False).encode("utf-8-sig"),
        (
            "Mitose (Übersicht)\n\n" + worded.to_csv(index=False, sep=";", decimal=",") + ";;\n"
        ).encode("cp1252"),
        worded.to_csv(index=False, sep="\t").replace("\t", " \t ").encode("utf-16"),
        workbook(frame.astype({"exited": bool})),
        frame.to_json(orient="records").encode(),
    ]
    request = {**SAC, "family": "lognormal", "components": 1, "condition": "strain", "seed": 1}
    fits = [client.fit_mixture(client.upload_dataset(form), **request) for form in forms]
    chosen = frame[frame["strain"].isin(SAC["where"]["strain"])]
    typed = (
        chosen["minutes"]
        .astype(str)
        .where(chosen["exited"] == 1, ">" + chosen["minutes"].astype(str))
    )
    wide = pd.DataFrame(
        {name: part.reset_index(drop=True) for name, part in typed.groupby(chosen["strain"])}
    )
    dataset = client.upload_dataset(
        wide.to_csv(index=False).encode(), names_to="strain", values_to="minutes"
    )
    fits.append(
        client.fit_mixture(dataset, **{**request, "observe": {"value": "minutes", "interval": 5}})
    )
    assert [fit.log_likelihood for fit in fits] == pytest.approx(
        [fits[0].log_likelihood] * len(fits), abs=1e-7
    )


def test_saturated_events_are_censored_by_default(client, shared):
    fit = client.fit_mixture(
        shared / "data" / "fcs" / "Data001.fcs", "FL2-H", family="lognormal", components=1
    )
    assert (fit.observations.right, fit.observations.exact) == (7592, 0)


def test_a_word_among_numbers_is_refused_until_it_is_declared_censored(client):
    wells = client.upload_dataset(b"Ct\n31.2\nUndetermined\n35.9\nn/a\n38.4\n33.1")
    with pytest.raises(RequestError, match=r"row 2.*'Undetermined'.*censored"):
        client.fit_mixture(wells, "Ct", family="normal", components=1)
    observe = {"value": "Ct", "censored": {"undetermined": ">40"}}
    fit = client.fit_mixture(wells, observe, family="normal", components=1)
    assert (fit.observations.right, fit.rows.missing) == (1, 1)


@pytest.mark.parametrize("result", result_classes().values())
def test_no_field_of_a_result_hides_a_method(result):
    methods = {name for base in result.__mro__ if "sdk" in base.__module__ for name in vars(base)}
    assert not methods & set(result.model_fields)


def test_a_value_of_the_wrong_shape_is_told_the_right_one(client):
    with pytest.raises(RequestError, match=r"shared: give a list"):
        client.fit_mixture(CELLS["x"], "x", family="normal", shared="sigma")
    with pytest.raises(RequestError, match=r"vary.km8: .* 'normal'"):
        client.simulate("caspase", t_end=1, cells=1, vary={"km8": {"sd": 3}})
