"""Every kind of job, from its form to its answer, in both browsers."""

import numpy as np
import pandas as pd
import pytest
from explorer.browsing import MARKUP

DECAY = "A -> ; k * A\nA = 10; k = 0.1\n"


def latest(own, kind):
    return own.result(next(own.jobs(kind=kind)))


def test_events_with_labels_and_cells_that_never_respond(page, own, cells, table):
    page.open("datasets", cells, "?tab=mixture")
    page.choose("Event column", "fate")
    page.click("exited", "[data-path='observe.event.observed']")
    page.click("lost", "[data-path='observe.event.censored']")
    page.choose("Components", "each on its own, such as one that never responds")
    page.click("Fit subpopulations")
    page.shows(".answer", "The 800 cells are fitted as")
    fit = latest(own, "mixture")
    assert fit.observations.right == (table.fate == "lost").sum()
    assert fit.conditions["all"]["not_responding"].family == "never"

    page.click("All plots and next steps")
    page.shows("h1", "Subpopulations of minutes in cells.csv")
    share = fit.subpopulations["responding"].conditions["all"].share
    assert page.rows()[0][:2] == ["responding", f"{share.estimate:.1%}"]
    page.choose("Table", "Parameters")
    parameters = pd.read_csv(page.download("Download the table"), index_col="name")
    assert parameters.estimate["responding.mu"] == fit.parameters["responding.mu"].estimate
    assert len(pd.read_csv(page.download("Download the memberships")).p_responding) == 800
    page.shows_plot()
    plot = page.download("SVG of fit")
    assert plot.name == "Subpopulations-of-minutes-in-cells.csv-fit.svg"
    assert "<svg" in plot.read_text()
    page.click("Adjust fit")
    page.type("New names, one to a line", "responding = Dividing")
    page.type("Width", "single")
    page.click("Title")
    page.until(lambda: page.find("figure img").get_property("naturalWidth") < 340)
    assert b"/MediaBox [ 0 0 240.9" in page.download("PDF of fit").read_bytes()
    assert ">Dividing<" in page.download("SVG of fit").read_text()
    assert not page.barriers()


def test_the_jobs_on_a_fit(page, own, cells):
    request = {"kind": "mixture", "dataset": cells, "observe": "gappy", "family": "lognormal"}
    one = own.run({**request, "components": 1, "seed": 1, "metadata": {"name": "One"}})
    two = own.run({**request, "components": 2, "seed": 1, "metadata": {"name": "Two"}})

    def follow(title, button, answer, fit=two, settings=lambda: None):
        page.open("jobs", fit.id)
        page.click(title, ".cards")
        settings()
        page.click(button)
        page.shows(".answer", answer)
        return page.rows()

    def few_draws():
        page.type("Bootstrap datasets", 39)

    def against_one():
        page.click("One", "form")
        page.click("More settings")
        page.choose("Tests", "no")

    follow("Goodness of fit", "Test the fit", "does not describe the data", one, few_draws)
    rows = follow("Profile", "Profile the parameters", "The data determine all 6 parameters.")
    name, profile = next(iter(latest(own, "profile").parameters.items()))
    interval = f"{profile.lower:.4g} to {profile.upper:.4g}"
    assert rows[0][:3] == [name, f"{profile.estimate:.4g}", interval]
    follow("Selection", "Select the components", "has 2 components")
    follow("Comparison", "Compare the fits", "the best fit is Two", settings=against_one)
    follow("Posterior", "Sample the posterior", "The posterior means are", one)
    follow("Prediction", "Predict", "The fit predicts")
    follow("Synthetic cells", "Draw the cells", f"{two.n_observations} cells were drawn")


def test_summing_up_deriving_and_applying_markers(page, own, cells, table):
    page.open("datasets", cells, "?tab=describe")
    page.choose("Column", "slow")
    page.choose("Condition", "strain")
    page.click("Sum up")
    page.shows(".answer", f"{table.slow[table.strain == 'wt'].mean():.1%} in wt")

    page.click("More", "aside")
    page.click("Prepare")
    page.click("+ Add a formula")
    page.type("Name", "hours")
    page.type("Value", "minutes / 60")
    page.click("Make the new dataset")
    page.shows(".answer", "800 rows")
    hours = pd.read_csv(page.download("Download its rows")).hours
    assert hours.tolist() == pytest.approx((table.minutes / 60).tolist())

    scored = own.run({"kind": "markers", "dataset": cells, "target": "slow", "features": [MARKUP]})
    page.open("jobs", scored.id)
    page.click("Predicted cells")
    page.choose("Dataset", "cells.csv")
    page.click("Predict these cells")
    page.shows(".answer", "gave 800 cells the column predicted_slow, with an AUC of 0.9")

    page.click("New study")
    page.until(lambda: len(page.texts(".cards a")) >= 15)
    assert not page.barriers()


def test_a_fit_of_several_columns(page, own, cells, table):
    page.open("datasets", cells, "?tab=mixture")
    page.choose("Column", MARKUP)
    page.click("+ Add a column")
    page.choose("Column", "__proto__", place=1)
    page.choose("Family", "normal")
    page.choose("Components", "a given number")
    page.click("Fit subpopulations")
    page.shows(".answer", "The 800 cells are fitted as 2 subpopulations")
    shares = sorted(float(row[1].rstrip("%")) for row in page.rows(".outcome"))
    assert shares[0] == pytest.approx(100 * table.slow.mean(), abs=4)
    page.shows(".outcome th", "Median __proto__")
    page.open("jobs", latest(own, "mixture").id)
    page.shows("main", "Synthetic cells")
    assert "Goodness of fit" not in page.text("main")


def test_a_dropped_model_is_simulated_explained_and_calibrated(page, own, tmp_path):
    (tmp_path / "decay.ant").write_text(DECAY)
    page.drop(tmp_path / "decay.ant")
    page.shows(".answer", "1 species, 1 parameter")
    assert not page.barriers()

    def describe_population(title):
        page.click("decay.ant", "nav")
        page.click(title, ".cards")
        page.type("End time", 10)
        page.click("+ Add a varied name")
        page.choose("Name", "k = 0.1", "[data-path=vary]")
        page.type("CV", "0,3")
        page.type("Name", "left", "[data-path=readouts]")
        page.choose("Kind", "last value")
        page.type("Quantity", "A")

    describe_population("Simulation")
    assert not page.barriers()
    page.click("Simulate")
    page.shows(".answer", "Of 10,000 simulated cells, none failed; left has a median of 3.")
    assert latest(own, "simulation").summary["left"].median == pytest.approx(10 / np.e, rel=0.02)
    describe_population("Sensitivity")
    page.click("Find the causes")
    page.shows(".answer", "k matters most for left")

    random = np.random.default_rng(1)
    times = np.resize([2.0, 10.0], 60)
    amounts = 10 * np.exp(-random.lognormal(np.log(0.2), 0.3, 60) * times)
    measured = pd.DataFrame({"t": times, "A": amounts + random.normal(0, 0.2, 60)})
    own.upload_dataset(measured.to_csv(index=False).encode(), name="measured.csv")
    page.click("decay.ant", "nav")
    page.click("Calibration", ".cards")
    page.choose("Name", "k = 0.1", "[data-path=vary]")
    page.choose("Dataset", "measured.csv")
    for label, text in (("Time", "t"), ("Column or name", "A"), ("Quantity", "A")):
        page.type(label, text)
    page.click("Calibrate")
    page.shows(".answer", "The population is calibrated to 60 cells.")
    median = next(row[1] for row in page.rows() if row[0] == "k.median")
    assert float(median) == pytest.approx(0.2, rel=0.2)


def test_the_caspase_study_takes_one_click_or_a_double_one(page, own):
    page.double_click("Run the caspase study")
    page.shows(".count", "100,000 cells")
    page.shows_plot("roc")
    assert page.rows(".outcome")[0][0] == "C8a+km8+km9+km10+km12"
    assert not page.texts(".other")
    survivors = page.rows(".classes")[0][1]
    page.brush("t_death", 1.005, 0.94)
    page.shows(".count", f"{survivors} of 100,000")
    assert page.stated("where") == {"t_death": {"min": 720}}
    assert len(list(own.jobs())) == 3
