"""One job of every kind, with long names for all that a user can name."""

import numpy as np
import pandas as pd

VALUE = "Time from nuclear envelope breakdown to anaphase onset"
MARKER = "Mean nuclear intensity of phosphorylated histone H3"
SIZE = "Projected_cell_area_after_background_subtraction"
DOSE = "nocodazole_concentration_in_the_medium"
STRAIN = "Strain and treatment"
FATE = "Fate at the end of the time-lapse movie"
STRAINS = [f"mad2Δ bub1-K762M with {dose} uM nocodazole, washed out" for dose in (1, 2, 5, 10, 20)]
SLOW, FAST = "arrested_by_the_spindle_checkpoint", "slipped_through_mitosis_early"
OBSERVE = {"value": VALUE, "event": "exited", "interval": 5}
RATE, START = "degradation_rate_of_the_reporter", "initial_amount_of_the_reporter"
MODEL = f"""
model decay
  substanceOnly species reporter = {START}
  reporter -> ; {RATE} * reporter * (1 + drug)
  {RATE} = 0.05; {START} = 100; drug = 0
  unit time_unit = 60 second
  unit substance = 1e-9 mole
end
"""
LEVEL, HALVED = "Reporter left at the end of the experiment", "Time until the reporter has halved"
GONE = "The reporter fell below the detection limit"


def cells():
    random, size = np.random.default_rng(1), 750
    dose = np.repeat([1, 2, 5, 10, 20], size // 5)
    slow = random.random(size) < dose / (dose + 5)
    area = random.lognormal(5 + slow, 0.3)
    minutes = np.ceil(random.lognormal(4 + 2 * slow, 0.3) / 5) * 5
    stopped = random.integers(60, 200, size) * 5
    fates = random.choice(["exit from mitosis without division", "death in mitosis"], size)
    return pd.DataFrame(
        {
            STRAIN: np.repeat(STRAINS, size // 5),
            DOSE: dose,
            VALUE: np.minimum(minutes, stopped),
            "exited": minutes <= stopped,
            FATE: np.where(minutes <= stopped, fates, "lost from the field of view"),
            "day": np.resize(["Monday, first microscope", "Tuesday, second microscope"], size),
            MARKER: random.lognormal(9 + 2 * slow, 0.5),
            SIZE: area,
            "size": np.log(area),
            "dose": dose,
        }
    )


def tracks():
    random = np.random.default_rng(2)
    track, minutes = np.indices((40, 6)).reshape(2, -1) * [[1], [6]]
    rate, start = random.lognormal([[-3], [4.6]], 0.25, (2, 40))[:, track]
    level = start * np.exp(-rate * minutes) + random.normal(0, 2, len(track))
    return pd.DataFrame({"track": track, "minutes": minutes, MARKER: level, "level": level})


def run_all(client):
    """Return the results by a short name."""
    table = client.upload_dataset(cells(), "2026-03-14 spindle checkpoint screen, plate 7.csv")
    model = client.upload_model(MODEL.encode(), "decay.ant")
    traced = client.upload_dataset(tracks(), "tracks.csv")
    made = _of_a_model(client, model, traced) | _of_tables(client, table, traced)
    return made | _of_mixtures(client, table)


def _of_a_model(client, model, traced):
    readouts = {
        LEVEL: {"type": "final", "of": "reporter"},
        HALVED: {"type": "time_to", "of": "reporter", "threshold": 50, "direction": "down"},
        GONE: {"type": "reaches", "of": "reporter", "threshold": 10, "direction": "down"},
    }
    vary = {RATE: {"cv": 0.5}, START: {"cv": 0.2}}
    study = {"t_end": 20, "vary": vary, "readouts": readouts, "seed": 1}
    conditions = {name: {"set": {"drug": k}} for k, name in enumerate(STRAINS[::-1])}
    followed = {"times": [0, 5, 10, 20], "of": {MARKER: "reporter"}, "cells": 10}
    measures = {MARKER: {"of": "reporter"}}
    traces = {"dataset": traced.id, "cell": "track", "time": "minutes", "measures": measures}
    return {
        "simulation": client.simulate(
            model, cells=200, conditions=conditions, trajectories=followed, **study
        ),
        "sensitivity": client.sensitivity(model, cells=256, **study),
        "calibration": client.calibrate(model, traces, vary=[RATE, START], seed=1),
    }


def _of_tables(client, table, traced):
    box = [[100, 1e3], [900, 1e3], [900, 1e6], [100, 1e6]]
    gate = {"x": SIZE, "y": MARKER, "scale": ["log", "log"], "vertices": box, "name": SLOW}
    gated = client.transform(table, gates=[gate])
    dim = {GONE: {"type": "reaches", "of": "level", "threshold": 20, "direction": "down"}}
    scored = {"features": [MARKER, SIZE, "day"], "max_size": 2, "seed": 1}
    classes = client.score_markers(table, FATE, **scored)
    return {
        "gates": gated,
        "tracks": client.transform(
            traced, per_cell={"cell": "track", "time": "minutes", "readouts": dim}
        ),
        "describe": client.describe(table, gated, observe=OBSERVE, condition=STRAIN),
        "shares": client.describe(table, observe="exited", condition=STRAIN, replicate="day"),
        "markers": client.score_markers(table, "exited", by=STRAIN, **scored),
        "classes": classes,
        "regression": client.score_markers(table, VALUE, **scored),
        "apply": classes.apply(table),
    }


def _of_mixtures(client, table):
    common = {"family": "lognormal", "condition": STRAIN, "seed": 1}
    parts = [{"name": SLOW, "weight": f"{DOSE} / ({DOSE} + K)"}, {"name": FAST}]
    half = {"K": {"min": 0.1, "max": 100}}
    fit = client.fit_mixture(
        table, OBSERVE, components=parts, parameters=half, shared=["mu", "sigma"], **common
    )
    single = client.fit_mixture(table, OBSERVE, components=1, **common)
    fates = sorted(set(cells()[FATE]))
    event = {"column": FATE, "observed": fates[:1], "competing": fates[1:2], "censored": fates[2:]}
    trend = {"components": [{"name": SLOW, "mu": "a + b * size"}], "parameters": {"a": {}, "b": {}}}
    return {
        "mixture": fit,
        "auto": client.fit_mixture(table, OBSERVE | {"event": event}, max_components=3, **common),
        "trend": client.fit_mixture(table, MARKER, **trend, **common),
        "colours": client.fit_mixture(
            table, [MARKER, SIZE, VALUE], components=[{"name": FAST}, {"name": SLOW}], **common
        ),
        "selection": fit.select(),
        "comparison": fit.compare(single, tests=False),
        "goodness": fit.goodness_of_fit(draws=19),
        "profile": fit.profile(),
        "posterior": fit.posterior(ess=100),
        "prediction": fit.predict({name: {DOSE: k + 1} for k, name in enumerate(STRAINS[::-2])}),
        "synthesis": fit.synthesize(200),
    }
