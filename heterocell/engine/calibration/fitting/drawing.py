"""Draws and simulates new cells of a calibrated population."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from heterocell.engine.arrays import Bools, Ints
from heterocell.engine.calibration.fitting.fit import CalibratedPopulation
from heterocell.engine.calibration.modelling.cells import CellBlock
from heterocell.engine.calibration.modelling.prediction import (
    RTOL,
    Courses,
    Expected,
    MeasurePredictor,
)


def simulated_by_law(
    population: CalibratedPopulation,
    predictor: MeasurePredictor,
    block: CellBlock,
    owner: Ints,
    random: np.random.Generator,
) -> Iterator[tuple[int, Bools, dict[str, Any], Courses, Expected]]:
    """Draw a new cell for each of a block's cells in `owner`, and yield them by subpopulation.

    That is its number, which of the new cells it has, their values by name, their courses, and
    what is expected of their measures.
    """
    covariates = {name: column[owner] for name, column in block.covariates.items()}
    members = population.members(random.random(len(owner)), covariates)
    for number in np.unique(members).tolist():
        law, own = population.spec.laws[number], members == number
        theirs = {name: column[own] for name, column in covariates.items()}
        scores = random.standard_normal((own.sum(), len(law.varied)))
        known, latent = population.known(theirs), population.latent(number, scores, theirs)
        courses = predictor.courses(number, latent, known, RTOL)
        expected = predictor.expected(courses, block, owner[own], known)
        yield number, own, law.values(latent, known), courses, expected
