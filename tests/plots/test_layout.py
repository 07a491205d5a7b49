"""Every kind of plot with long names: no text is cut off, and none hides another."""

import numpy as np
import polars as pl
import pytest
from plots import every_kind
from plots.extents import drawn_texts, faults

import heterocell
from heterocell.engine.plots import figures
from heterocell.engine.plots.gallery import pages
from heterocell.engine.plots.grid import GridFigure, NoRoomError
from heterocell.engine.plots.options import chosen
from heterocell.engine.plots.parallel.cells import PlottedCells
from heterocell.engine.plots.parallel.figure import parallel_figure
from heterocell.engine.plots.rendering import finished
from heterocell.engine.plots.scales import padded
from heterocell.engine.plots.wrapping import width_of, wrapped, wrapped_names
from heterocell.schemas.plots import PlotOptions
from heterocell.schemas.resources import Column
from heterocell.sdk.results import result_classes
from heterocell.service.galleries import gallery
from heterocell.store.database import Database
from heterocell.workers.inputs import StoredInputs

JOBS = [
    *("simulation", "sensitivity", "calibration", "gates", "tracks", "describe", "shares"),
    *("markers", "classes", "regression", "apply", "mixture", "auto", "trend", "colours"),
    *("selection", "comparison", "goodness", "profile", "posterior", "prediction", "synthesis"),
]
LABELLED = {"title": every_kind.FATE * 3, "x_label": every_kind.VALUE, "y_unit": "a.u."}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every_kind")
    with heterocell.local(folder, workers=1) as client:
        results = every_kind.run_all(client)
    return results, StoredInputs(Database(f"sqlite:///{folder}/heterocell.sqlite"), "default")


def figures_of(made, job, **options):
    """The first plot of each kind, with its name."""
    results, inputs = made
    with chosen(PlotOptions(**options)):
        plots = gallery(results[job].id, results[job], inputs)
        kinds = {name if name.islower() else name.split("-")[0]: name for name in reversed(plots)}
        for name in kinds.values():
            with finished(plots[name], 100) as figure:
                yield name, figure


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    "options",
    [
        {"width": "85mm", "font_size": 7},
        pytest.param({}, marks=pytest.mark.study),
        pytest.param({"width": "120mm", "font_size": 9, **LABELLED}, marks=pytest.mark.study),
        pytest.param({"width": "100mm", "height": "90mm", "font_size": 7}, marks=pytest.mark.study),
    ],
    ids=["narrow", "usual", "labelled", "fixed"],
)
def test_all_text_lies_inside_the_figure_and_none_collides(made, job, options):
    found = {name: faults(figure) for name, figure in figures_of(made, job, **options)}
    assert found
    assert found == {name: [] for name in found}


def _many_axes():
    names = [f"{every_kind.MARKER} {k}" for k in range(40)]
    table = pl.DataFrame(np.random.default_rng(0).lognormal(8, 2, (300, 40)), names)
    table = table.with_columns(pl.format("well {}", pl.int_range(300) % 96).alias(names[3]))
    columns = [Column(name=k, type="text" if k == names[3] else "number") for k in names]
    return parallel_figure(PlottedCells(columns, 300, table.select), names, names[3])


def _many_fields():
    figure, names = GridFigure(figures.WIDTH), [f"{k} {every_kind.VALUE}" for k in range(40)]
    figures.colour_bar(figure, figures.heat_map(figure, np.eye(40), (names, names), {}), "AUC")
    return figure


def _many_rows():
    figure, (axes,) = figures.row_panels([f"{'W' * 200} {k}" for k in range(40)], ["x"])
    figures.legend(figure, {f"{k} {every_kind.FATE}": axes.axvline(k) for k in range(30)})
    return figure


@pytest.mark.parametrize("drawing", [_many_axes, _many_fields, _many_rows])
def test_a_plot_with_many_names_grows_or_else_is_refused(drawing):
    with finished(drawing, 50) as figure:
        assert not faults(figure)
    small = PlotOptions(width="85mm", height="60mm")
    with chosen(small), pytest.raises(NoRoomError), finished(drawing, 50):
        pass


def test_pages_go_on_to_the_last_item():
    *_, (name, last) = pages("fit", range(5000))
    assert (name, last[-1]) == ("fit-page250", 4999)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("log", [False, True])
def test_an_axis_around_extreme_values_has_finite_ends(log):
    assert np.isfinite(padded(np.array([1e-300 if log else -1e308, 1e308]), log, 0.1)).all()


def test_the_check_finds_what_is_cut_off_and_what_collides():
    with finished(lambda: figures.single_panel("x", "y")[0], 100) as figure:
        assert not faults(figure)
        figure.text(0.99, 0.5, "outside")
        figure.axes[0].set_xticks([0.5, 0.51], ["one", "two"])
        assert {"'outside' is cut off", "'one' hides 'two'"} <= set(faults(figure))


def test_every_kind_of_job_is_among_those_drawn(made):
    results, _ = made
    assert list(results) == JOBS
    assert {each.kind for each in results.values()} == result_classes().keys()


@pytest.mark.parametrize(
    ("job", "plot", "expected"),
    [
        ("simulation", "histogram", every_kind.STRAINS[::-1]),
        ("prediction", "density", every_kind.STRAINS[::-2]),
        *((job, "shares", every_kind.STRAINS) for job in ("shares", "mixture", "colours")),
        ("describe", "survival", every_kind.STRAINS),
        ("goodness", "p-values", every_kind.STRAINS),
    ],
)
def test_tables_and_plots_list_whole_conditions_in_the_same_order(made, job, plot, expected):
    results, inputs = made
    table = results[job].table("readouts" if job == "simulation" else None)
    table = table if "condition" in table else results[job].table("conditions")
    assert list(table["condition"].unique()) == expected
    plots = gallery(results[job].id, results[job], inputs)
    with finished(next(v for k, v in plots.items() if k.startswith(plot)), 100) as figure:
        texts = sorted(drawn_texts(figure), key=lambda t: _reading_order(t.get_window_extent()))
    shown = [" ".join(each.get_text().split()).replace("- ", "-") for each in texts]
    assert [each for each in shown if each in expected] == expected


def _reading_order(box):
    return -round(box.y0), box.x0


def test_a_long_text_is_broken_between_words_and_shortened_only_if_it_must_be():
    text = wrapped(every_kind.STRAINS[3], 80, 7)
    assert "10 uM" in text
    assert (text.split(), width_of(text, 7) <= 80) == (every_kind.STRAINS[3].split(), True)
    assert wrapped_names(every_kind.STRAINS[2:], 40, 7, 1) == ["…5 uM…", "…10 uM…", "…20 uM…"]
