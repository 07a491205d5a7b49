"""The explorer in headless Chromium."""

import json
import os
import re
import shutil
import subprocess
import sys
from urllib.parse import parse_qs

import httpx
import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from heterocell import Client
from heterocell.engine.distributions.families import FAMILIES

from service_support import caspase

MARKUP = "<img src=x onerror=alert(1)>"
SECONDS = 120
expect.set_options(timeout=1000 * SECONDS)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def key(client, request):
    return client.create_key(request.node.name.replace("_", "-")[:40]).secret


@pytest.fixture
def own(client, key):
    with Client(client.url, key) as connected:
        yield connected


@pytest.fixture
def page(browser, client, key):
    """Signed in. Any error, dialog or call to another address fails the test."""
    with browser.new_context(viewport={"width": 1500, "height": 900}) as context:
        page, faults, addresses = context.new_page(), [], []
        page.set_default_timeout(1000 * SECONDS)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on("request", lambda request: addresses.append(request.url))
        page.faults = faults
        page.goto(client.url)
        sign_in(page, key)
        expect(page.get_by_text("See the population")).to_be_visible()
        yield page
    assert not faults
    assert all(each.startswith((client.url, "data:", "blob:")) for each in addresses)
    assert not any(key in each for each in addresses)


@pytest.fixture(scope="module")
def table():
    random, size = np.random.default_rng(1), 800
    slow = random.random(size) < 0.4
    minutes = random.lognormal(4 + 1.5 * slow, 0.25)
    columns = {
        "strain": np.resize(["wt", MARKUP], size),
        MARKUP: random.normal(3 * slow, 1),
        "__proto__": random.normal(size=size),
        "minutes": minutes.clip(max=300),
        "exited": (minutes < 300).astype(int),
        "slow": slow,
    }
    return pd.DataFrame(columns)


def sign_in(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Sign in").click()


def axis(page, name):
    return page.locator(".axis").filter(has=page.get_by_label(f"Score {name}", exact=True))


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def brush(page, name, low, high):
    box = axis(page, name).locator(".track").bounding_box()
    x, foot = box["x"] + box["width"] / 2, box["y"] + box["height"]
    drag(page, (x, foot - low * box["height"]), (x, foot - high * box["height"]))
    expect(page.locator(".parallel")).to_have_attribute("aria-busy", "false")
    return json.loads(parse_qs(page.evaluate("location.hash").partition("?")[2])["where"][0])[name]


def shows_a_plot(page, name):
    image = page.get_by_alt_text(f"The plot {name}", exact=True)
    expect(image).to_be_visible()
    expect(image).not_to_have_js_property("naturalWidth", 0)


def repeated(place, kind, key, more=""):
    """What the request or the SDK call that a view shows prints when it is run."""
    text = place.locator(f"pre.{kind}").text_content()
    command = [sys.executable, "-P", "-c", text + more] if kind == "python" else ["sh", "-c", text]
    environment = {**os.environ, "HETEROCELL_API_KEY": key}
    return json.loads(subprocess.run(command, env=environment, capture_output=True).stdout)


def test_upload_brush_score_and_fit(page, own, table):
    dropped = page.evaluate_handle(
        """([text, name]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([text], name));
            return transfer;
        }""",
        [table.to_csv(index=False), f"{MARKUP}.csv"],
    )
    page.dispatch_event("main", "drop", {"dataTransfer": dropped})
    expect(page.locator(".count")).to_have_text("800 cells")
    expect(page.locator("#datasets")).to_contain_text(MARKUP)
    expect(page.locator(".name")).to_have_text(list(table)[:-1])

    marker, noise = brush(page, MARKUP, 0.5, 1.005), brush(page, "__proto__", 0.7, 0.2)
    values = table[MARKUP]
    assert marker == {"min": pytest.approx((values.min() + values.max()) / 2, abs=0.05)}
    assert brush(page, "strain", 0.6, 0.9) == ["wt"]
    kept = table[
        (values >= marker["min"])
        & table["__proto__"].between(noise["min"], noise["max"])
        & (table.strain == "wt")
    ]
    expect(page.locator(".count")).to_contain_text(f"{len(kept)} of 800 cells brushed")
    shares = ["true", str(kept.slow.sum()), f"{kept.slow.mean():.1%}"]
    expect(page.locator(".classes tr").last.locator("td")).to_contain_text(shares)

    for name in (MARKUP, "__proto__"):
        page.get_by_label(f"Score {name}").check()
    page.get_by_role("button", name="Score 2 ticked axes").click()
    shows_a_plot(page, "roc")
    best = own.result(next(own.jobs(kind="markers"))).scores[0]
    assert MARKUP in best.markers
    expect(page.locator("aside tbody td")).to_contain_text([best.name, f"{best.auc:.3f}"])

    page.get_by_role("tab", name="Subpopulations").click()
    family = page.get_by_label("Family", exact=True)
    expect(family.locator("option")).to_have_text([name for name in FAMILIES if name != "never"])
    expect(family).to_have_value("lognormal")
    for label, choice in (
        ("Column", "minutes"),
        ("Event column", "exited"),
        ("Condition", "strain"),
    ):
        page.get_by_label(label, exact=True).select_option(choice)
    page.get_by_role("button", name="Fit subpopulations").click()
    expect(page.get_by_label("Colour by")).to_have_value("component")
    shows_a_plot(page, "fit")
    members = page.locator(".classes tbody td:nth-child(2)").all_text_contents()
    assert list(map(int, members)) == pytest.approx([(~table.slow).sum(), table.slow.sum()], abs=5)
    assert (
        own.result(next(own.jobs(kind="mixture"))).observations.right == (table.exited == 0).sum()
    )
    assert page.locator("img[src=x], [onerror]").count() == 0


def test_a_view_has_an_address_and_calls_that_repeat_it(page, own, key, table):
    name = "it's $HOME"
    upload = table.rename(columns={"minutes": name}).to_csv(index=False).encode()
    page.locator("#file").set_input_files({"name": "a.csv", "mimeType": "", "buffer": upload})
    start, end = (axis(page, each).locator(".name").bounding_box() for each in (name, "strain"))
    drag(page, (start["x"] + 5, start["y"] + 5), (end["x"], end["y"]))
    expect(page.locator(".name").first).to_have_text(name)
    page.get_by_label("Remove exited").click()
    expect(page.locator(".name")).to_have_count(4)
    scale = page.get_by_label(f"Log scale for {MARKUP}")
    scale.click()
    expect(axis(page, MARKUP)).to_contain_text("≤ 0")
    page.get_by_label("Colour by").select_option("strain")
    expect(page.locator(".classes")).to_contain_text(MARKUP)
    brush(page, name, 0.1, 0.5)
    page.get_by_label(f"max of {name}").fill("80")
    page.get_by_label(f"min of {name}").fill("")
    page.keyboard.press("Enter")
    wanted = (table.minutes <= 80).sum()
    expect(page.locator(".count")).to_contain_text(f"{wanted} of 800")
    image = page.locator(".lines").get_attribute("src")

    page.reload()
    expect(page.locator(".name")).to_have_text([name, "strain", MARKUP, "__proto__"])
    expect(scale).to_have_attribute("aria-pressed", "true")
    expect(page.locator(".lines")).to_have_attribute("src", image)
    view = page.locator(".cells")
    assert repeated(view, "request", key)["image"] == image
    assert repeated(view, "python", key, "\nprint(result.model_dump_json())")["image"] == image

    page.get_by_label(f"Score {MARKUP}").check()
    page.get_by_label("Predict").select_option(name)
    page.get_by_role("checkbox", name=f"Only the {wanted} brushed cells").check()
    page.get_by_role("button", name="Score 1 ticked axis").click()
    shows_a_plot(page, "errors")
    result, side = own.result(next(own.jobs())), page.locator("aside")
    assert result.rows.used == wanted
    assert own.result(repeated(side, "request", key)["id"]) == result
    again = repeated(side, "python", key, "\nprint(result.model_dump_json())")
    assert again == result.model_dump(mode="json")
    axis(page, name).locator(".track").click()
    expect(page.locator(".count")).to_have_text("800 cells")


def test_the_caspase_study_takes_one_click(page):
    page.get_by_role("button", name="Run the caspase study").click()
    expect(page.locator(".count")).to_have_text("100,000 cells")
    shows_a_plot(page, "roc")
    expect(page.locator("aside tbody td").first).to_have_text("C8a+km8+km9+km10+km12")
    survivors = page.locator(".classes tbody td").nth(1).text_content()
    assert brush(page, "t_death", 1.005, 0.94) == {"min": 720}
    expect(page.locator(".count b")).to_have_text(survivors)
    page.get_by_role("tab", name="Subpopulations").click()
    page.get_by_role("link", name="Colour the cells by membership").click()
    expect(page.get_by_label("Colour by")).to_have_value("component")
    page.get_by_role("link", name="Simulation: caspase").click()
    shows_a_plot(page, "parallel-died")
    with page.expect_download() as download:
        page.get_by_role("button", name="SVG").first.click()
    assert "100,000 cells, by died" in download.value.path().read_text()


def test_progress_is_live_and_a_job_can_be_cancelled(page, own):
    job = own.submit(caspase(20_000_000))
    page.get_by_role("link", name="Simulation: caspase").click()
    expect(page.locator("#jobs progress")).to_have_attribute("value", re.compile(r"0\.\d+"))
    expect(page.locator(".waiting")).to_contain_text(re.compile(r"[1-9][\d.]*%"))
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("main .error")).to_contain_text("cancelled")
    assert own.job(job).status == "cancelled"


def test_refusals_are_shown_and_a_wrong_key_gets_nothing(page, own, table):
    page.goto(f"{own.url}/#/datasets/{own.upload_dataset(table).id}?tab=fit")
    page.get_by_label("Column", exact=True).select_option(MARKUP)
    page.get_by_role("button", name="Fit subpopulations").click()
    expect(page.locator("#notice")).to_contain_text(f"of column '{MARKUP}'")
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, "wrong")
    expect(page.locator("#refusal")).to_contain_text("not known")
    assert "minutes" not in page.content()
    assert [re.search(r"\d{3}", each)[0] for each in page.faults] == ["422", "401"]
    page.faults.clear()


def test_only_the_pages_files_are_served_without_a_key(client):
    assert "default-src 'self'" in httpx.get(client.url).headers["content-security-policy"]
    for name in ("explorer.py", "..%2Fexplorer.py", "%2E%2E"):
        assert httpx.get(f"{client.url}/static/{name}").status_code == 404
