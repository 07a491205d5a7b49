"""The sensitivity job."""

from typing import Literal, Self

from pydantic import BaseModel, Field, model_validator

from heterocell.schemas.base import JobResult, example
from heterocell.schemas.population import VariedNames
from heterocell.schemas.simulation import (
    MAX_ROWS,
    SimulationFields,
    SimulationRequest,
    SolvingReport,
)

# A population of this size stands for the job's wherever a simulation checks a sample of its cells.
_STAND_IN_CELLS = 10_000


class SensitivityRequest(SimulationFields):
    model_config = example(
        {
            "kind": "sensitivity",
            "model": "caspase",
            "t_end": 720,
            "vary_all": {"parameters": {"cv": 0.2}},
            "readouts": {"died": {"type": "reaches", "of": "C3a", "threshold": 5000}},
            "seed": 1,
        }
    )

    kind: Literal["sensitivity"] = "sensitivity"
    cells: int | None = Field(
        None,
        ge=1,
        le=MAX_ROWS,
        description="How many cells to draw. Each is run again for every varied name. By default, "
        "as many as `width` needs.",
    )
    width: float = Field(
        0.02,
        ge=1e-4,
        le=1,
        description="How narrow each 95% interval is to be, unless you give `cells`.",
    )
    max_runs: int = Field(
        5_000_000,
        ge=1,
        le=MAX_ROWS,
        description="The job stops after this many simulations, even if `width` is not reached.",
    )

    @model_validator(mode="after")
    def _check_readouts(self) -> Self:
        if not self.readouts:
            raise ValueError("give readouts: it is their variance that the job explains.")
        return self

    def simulation(self) -> SimulationRequest:
        """Return the simulation of the same population and experiment, without trajectories."""
        fields = self.model_fields_set & set(SimulationFields.model_fields) - {"trajectories"}
        given = {name: getattr(self, name) for name in fields}
        return SimulationRequest(**given | {"cells": None if self.cells_from else _STAND_IN_CELLS})


class SobolIndices(BaseModel):
    """The shares of a readout's variance that one name causes, with 95% intervals."""

    first: float = Field(description="The share that the name causes by itself.")
    total: float = Field(
        description="The share that it causes by itself and together with other names."
    )
    first_ci: tuple[float, float]
    total_ci: tuple[float, float]


class NoiseShare(BaseModel):
    """The share of a readout's variance that would remain among cells with equal values."""

    share: float
    share_ci: tuple[float, float]


class Sensitivities(BaseModel):
    indices: dict[str, dict[str, SobolIndices]] = Field(
        description="By readout, then by name from the highest total down. A readout has no names "
        "where a warning says why."
    )
    intrinsic_noise: dict[str, NoiseShare] = Field(description="By readout, for `ssa` and `cle`.")


class SensitivityResult(JobResult, Sensitivities, SolvingReport):
    """With conditions, the top level holds shares of the variance within them all."""

    model_config = example(
        {
            "kind": "sensitivity",
            "indices": {
                "died": {
                    "k1": {
                        "first": 0.121,
                        "total": 0.384,
                        "first_ci": [0.113, 0.129],
                        "total_ci": [0.376, 0.392],
                    }
                }
            },
            "intrinsic_noise": {},
            "conditions": {},
            "cells": 65536,
            "runs": 851968,
            "failed_runs": 0,
            "seed": 1,
            "warnings": [],
        }
    )

    kind: Literal["sensitivity"] = "sensitivity"
    conditions: dict[str, Sensitivities]
    cells: int = Field(description="How many cells the least certain index needed.")
    runs: int = Field(description="Simulations of one cell, over all names and conditions.")
    failed_runs: int
    vary_all: VariedNames | None = None
