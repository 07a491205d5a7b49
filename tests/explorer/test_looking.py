"""Uploading, looking at cells and keeping what was found, in both browsers."""

import json
import os
import subprocess
import sys

import httpx
import numpy as np
import pandas as pd
import pytest
from explorer.browsing import MARKUP
from matplotlib.path import Path
from selenium.webdriver import Keys
from tables.sample_files import fcs


def repeated(page, kind, key, more=""):
    """What the request or the SDK call that the page shows prints when it is run."""
    text = page.find(f"pre.{kind}").get_property("textContent")
    command = [sys.executable, "-P", "-c", text + more] if kind == "python" else ["sh", "-c", text]
    environment = {**os.environ, "HETEROCELL_API_KEY": key}
    return json.loads(subprocess.run(command, env=environment, capture_output=True).stdout)


def test_dropped_cells_are_brushed_downloaded_renamed_and_deleted(page, own, key, table, tmp_path):
    table.to_csv(path := tmp_path / f"{MARKUP}.csv", index=False)
    page.drop(path)
    page.shows(".count", "800 cells")
    assert page.texts(".name") == list(table)[:-1]
    assert len(page.texts(".histogram")) == 6

    page.brush(MARKUP, 0.5, 1.005)
    page.brush("strain", 0.6, 0.9)
    page.until(lambda: page.stated("where")["strain"] == ["wt"])
    values, lowest = table[MARKUP], page.stated("where")[MARKUP]["min"]
    assert lowest == pytest.approx((values.min() + values.max()) / 2, abs=0.1)
    page.choose("Add a brush", "minutes")
    page.type("min of minutes", "71,5")
    page.type("max of minutes", "")
    kept = table[(values >= lowest) & (table.strain == "wt") & (table.minutes >= 71.5)]
    page.shows(".count", f"{len(kept)} of 800 cells brushed")
    page.until(lambda: page.stated("where")["minutes"] == {"min": 71.5})
    assert page.rows(".classes")[-1][:3] == [
        "true",
        str(kept.slow.sum()),
        f"{kept.slow.mean():.1%}",
    ]
    saved = pd.read_csv(page.download("Download the brushed cells"))
    assert saved.minutes.tolist() == pytest.approx(kept.minutes.tolist())
    page.type("max of minutes", "1,500")
    page.shows(".chip .error", "Write 1500 or 1.500")
    assert not page.barriers()
    page.type("max of minutes", "")

    page.reload()
    page.shows(".count", f"{len(kept)} of 800")
    page.click("Repeat this: the request and the SDK call")

    def is_shown(reply):
        return reply["image"] == page.find(".lines").get_attribute("src")

    # The picture is drawn again once the page has found its size.
    page.until(lambda: is_shown(repeated(page, "request", key)))
    page.until(lambda: is_shown(repeated(page, "python", key, "\nprint(result.model_dump_json())")))

    own.upload_dataset(table)
    page.click("Rename")
    page.type("Name", "Tuesday's movie" + Keys.ENTER, "dialog")
    page.shows("h1", "Tuesday's movie")
    page.type("Search", "tuesday")
    page.until(lambda: page.texts("#datasets span") == ["Tuesday's movie"])
    page.click("Delete")
    page.click("Delete", "dialog")
    page.shows("#datasets", "None")
    assert len(list(own.datasets())) == 1


def test_the_keyboard_does_what_the_mouse_does_and_keeps_its_place(page, cells, table):
    page.open("datasets", cells)
    page.control("Brush __proto__").send_keys(Keys.ENTER)
    first = page.stated("where")["__proto__"]
    page.press(Keys.ARROW_UP)
    page.press(Keys.SHIFT, Keys.ARROW_UP)
    page.until(lambda: page.stated("where")["__proto__"]["max"] > first["max"] + 0.2)
    ends = page.stated("where")["__proto__"]
    assert ends["min"] > first["min"]
    page.shows(".count", f"{table['__proto__'].between(ends['min'], ends['max']).sum()} of 800")

    page.press(Keys.TAB)
    page.press(Keys.ENTER)
    page.shows(".axis[data-name=__proto__]", "≤ 0")
    assert page.focused() == "log scale of __proto__"
    page.control("minutes").send_keys(Keys.ARROW_LEFT)
    page.until(lambda: page.texts(".name")[3] == "minutes")
    assert page.focused() == "minutes"
    page.control("Remove __proto__").send_keys(Keys.ENTER)
    page.until(lambda: page.text(".count") == "800 cells" and len(page.texts(".name")) == 5)
    assert page.focused() == "Add an axis"


def test_each_file_has_its_own_outcome_and_can_be_read_again(page, own, tmp_path):
    (tmp_path / "marks.csv").write_text("strain\tgfp\nwt\t1,234\nwt\t2,500\n")
    (tmp_path / "paper.pdf").write_bytes(b"%PDF-1.7\n")
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="xlsxwriter") as book:
        pd.DataFrame({"a": [1, 2]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"wt": [5, 6], "ko": [7, 8]}).to_excel(book, sheet_name="times", index=False)
    (tmp_path / "good.csv").write_text("Tuesday\n\nx;y\n1,5;2\n2,25;3\n")
    page.drop(*(tmp_path / name for name in ("paper.pdf", "marks.csv", "book.xlsx", "good.csv")))
    page.shows(".tally", "1 of 4 read, 3 not read")
    _, marks, book, good = (f".upload:nth-child({k})" for k in range(1, 5))
    page.shows(good, "separated by semicolons, decimal comma, names in line 3")
    assert not page.barriers()

    page.choose("Decimal mark", "comma", marks)
    page.click("Read it again", marks)
    page.shows(marks, "decimal comma")
    assert page.rows(marks) == [["wt", "1.234"], ["wt", "2.5"]]
    page.type("Sheet", "times", book)
    page.type("Wide sheet: names go to", "strain", book)
    page.type("Wide sheet: values go to", "minutes", book)
    page.click("Read it again", book)
    page.shows(book, "4 rows and 2 columns, read as a workbook, sheet “times”")
    assert {each.name for each in own.datasets()} == {"marks.csv", "book.xlsx", "good.csv"}


def test_a_folder_of_tubes_is_mapped_and_gated(page, own, tmp_path):
    random = np.random.default_rng(1)
    (folder := tmp_path / "plate7").mkdir()
    (folder / "map.csv").write_text("well,line\nA1,wt\nA2,ko\n")
    for well in ("A01", "A02"):
        values = random.normal(0, 40, (400, 2)) + random.lognormal(9, 0.5, (400, 2)) * (
            random.random((400, 1)) < 0.5
        )
        (folder / f"tube_{well}.fcs").write_bytes(fcs(values, {"$P1S": "CD4"}))
    if page.drops_folders:
        page.drop(folder)
    else:
        page.drop(*sorted(folder.iterdir(), reverse=True))
        page.shows(".tally", "3 of 3 read")
        page.click("Join the 2 tubes into one dataset")
    page.shows(".tally", "2 of 2 read")
    page.choose("Plate map", "map.csv")
    page.click("Read it again")
    page.shows(".upload:has(details[open]) th", "line")
    page.click("Open the cells", ".upload:has(details[open])")
    page.shows(".name", "GFP\nCD4")
    page.control("asinh scale of GFP")

    page.click("Two channels")
    page.control("Start with a square")
    for corner in ((0.6, 0.55), (0.98, 0.7), (0.85, 0.98)):
        page.point(page.find(".gate"), corner)
    page.until(lambda: len(page.stated("gate")) == 3)
    tubes = next(own.datasets())
    cofactors = [each.cofactor for each in own.density(tubes, axis=["GFP", "PE"]).axes]
    corners, points = page.stated("gate"), own.table(tubes)[["GFP", "PE"]].to_numpy()
    outline = Path(np.arcsinh(np.divide(corners, cofactors)))
    inside = outline.contains_points(np.arcsinh(points / cofactors)).sum()
    assert 50 < inside < 400
    page.shows(".count", f"{inside} of 800 cells in the gate")
    assert not page.barriers()
    page.click("Keep the cells inside")
    page.shows("h1", f"Gate on GFP and PE in {tubes.name}")
    page.shows(".count", f"{inside} cells")
    page.click("Its job and plots")
    page.shows(".answer", f"The new dataset has {inside} rows.")


def test_a_wrong_key_gets_nothing(page, cells):
    page.shows("#datasets", "cells.csv")
    assert not page.barriers()
    page.click("Sign out")
    page.type("API key", "wrong" + Keys.ENTER)
    page.shows(".error", "not known")
    assert "cells.csv" not in page.driver.page_source
    assert not page.barriers()


def test_only_the_pages_files_are_served_without_a_key(client):
    assert "default-src 'self'" in httpx.get(client.url).headers["content-security-policy"]
    assert "MIT License" in httpx.get(f"{client.url}/static/vendor/LICENSES.txt").text
    for name in ("app.py", "..%2Fapp.py", "%2E%2E", "vendor", "vendor/%2E%2E/%2E%2E/app.py"):
        assert httpx.get(f"{client.url}/static/{name}").status_code == 404
