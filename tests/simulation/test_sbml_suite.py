import csv
import io
import zipfile

import libsbml
import numpy as np
import pytest

from heterocell.engine.models.model_files import read_model
from heterocell.engine.solvers.methods import DEFAULT_METHOD
from heterocell.schemas.problems import InvalidInputError

_PARTS = 10


@pytest.fixture(scope="module")
def suite(shared):
    with zipfile.ZipFile(shared / "data" / "sbml-test-suite.zip") as archive:
        yield archive


def cases_of(suite):
    return list(csv.DictReader(io.StringIO(suite.read("index.tsv").decode()), delimiter="\t"))


def unsupported(suite, case):
    is_split = b"externalModelDefinition" in suite.read(f"{case['case']}/{case['sbml_file']}")
    return ["fast"] * ("fast" in case["hard_features"]) + ["another file"] * is_split


def formula_for(name, model, settings):
    species = model.getSpecies(name)
    compartment = species and model.getCompartment(species.getCompartment())
    if not species or (
        compartment.getSpatialDimensionsAsDouble() == 0 and not compartment.isSetSize()
    ):
        return f"`{name}`"
    wanted_amount = name not in settings["concentration"]
    power = wanted_amount - species.getHasOnlySubstanceUnits()
    return f"`{name}` * `{compartment.getId()}` ^ {power}"


def passes(suite, case, simulate):
    number = case["case"]
    lines = suite.read(f"{number}/{number}-settings.txt").decode().splitlines()
    settings = {
        key: text.replace(",", " ").split() for key, _, text in (s.partition(":") for s in lines)
    }
    start, duration, steps, absolute, relative = (
        float(settings[key][0]) for key in ("start", "duration", "steps", "absolute", "relative")
    )
    sbml, _ = read_model(suite.read(f"{number}/{case['sbml_file']}"))
    document = libsbml.readSBMLFromString(sbml)
    of = {
        f"v{i}": formula_for(name, document.getModel(), settings)
        for i, name in enumerate(settings["variables"])
    }
    times = [start + duration * step / steps for step in range(int(steps) + 1)]
    result, tables = simulate(sbml, t_end=times[-1], trajectories={"times": times, "of": of})
    results = io.BytesIO(suite.read(f"{number}/{number}-results.csv"))
    expected = np.loadtxt(results, delimiter=",", skiprows=1)[:, 1:]
    got = tables["trajectories"][list(of)].to_numpy()
    close = np.isclose(got, expected, rtol=relative, atol=absolute, equal_nan=True)
    return not result.failed_cells and close.all()


def test_the_suite_is_whole(suite):
    cases = cases_of(suite)
    assert len(cases) == 1343
    assert sum(not unsupported(suite, case) for case in cases) == 1310


@pytest.mark.parametrize("part", range(_PARTS))
@pytest.mark.study
def test_each_case_passes_or_is_refused_by_name(suite, simulate, part, step_method):
    wrong = []
    for case in cases_of(suite)[part::_PARTS]:
        # To save time, the other methods take only the cases with events or delays.
        model = suite.read(f"{case['case']}/{case['sbml_file']}")
        if step_method != DEFAULT_METHOD and b"<event" not in model and b"delay" not in model:
            continue
        if names := unsupported(suite, case):
            with pytest.raises(InvalidInputError, match="|".join(names)):
                passes(suite, case, simulate)
        elif not passes(suite, case, simulate):
            wrong.append(case["case"])
    assert wrong == []
