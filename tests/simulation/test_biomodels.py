import csv

import libsbml
import numpy as np
import pytest
import roadrunner


@pytest.mark.parametrize("row", range(17))
def test_default_settings_agree_with_libroadrunner_at_tight_tolerance(shared, simulate, row):
    folder = shared / "data" / "biomodels"
    entry = list(csv.DictReader((folder / "index.tsv").read_text().splitlines(), delimiter="\t"))[
        row
    ]
    sbml, t_end = (folder / f"{entry['id']}.xml").read_text("utf-8"), float(entry["t_end"])
    document = libsbml.readSBMLFromString(sbml)
    species = {
        s.getId(): s.getHasOnlySubstanceUnits() for s in document.getModel().getListOfSpecies()
    }
    peer = roadrunner.RoadRunner(sbml)
    peer.integrator.relative_tolerance, peer.integrator.absolute_tolerance = 1e-12, 1e-18
    peer.integrator.maximum_num_steps = 10**6
    selections = [name if is_amount else f"[{name}]" for name, is_amount in species.items()]
    expected = np.array(peer.simulate(0, t_end, 98, ["time", *selections]))

    of = {f"v{i}": name for i, name in enumerate(species)}
    times = expected[:, 0].clip(max=t_end).tolist()
    _, tables = simulate(sbml, t_end=t_end, trajectories={"times": times, "of": of})

    errors = abs(tables["trajectories"][list(of)].to_numpy() - expected[:, 1:])
    assert (errors <= 3e-4 * abs(expected[:, 1:]).max(axis=0)).all()
