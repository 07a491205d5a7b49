"""A markers job's machines as plain arrays, and their use on other cells."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.analysis import Analysis, Record
from heterocell.engine.markers.kernel import Machine, Singles
from heterocell.engine.markers.search import Members
from heterocell.engine.markers.targets import Target
from heterocell.engine.markers.variables import Standardisation, Variable

_MACHINE_ARRAYS = ("centres", "weights", "bias", "shape", "setting")


@dataclass(frozen=True)
class Predictor:
    features: list[Variable]
    scales: list[Standardisation]
    target: Target
    target_scale: Standardisation
    machine: Machine

    def __call__(self, columns: Sequence[Floats]) -> Singles:
        """The machine's values, from those of its features."""
        parts = zip(self.features, columns, self.scales, strict=True)
        return self.machine(np.concatenate([f.coordinates(own, scale) for f, own, scale in parts]))


def stored(analysis: Analysis, sets: Sequence[Members], fits: Record) -> Record:
    """`fits` has one for each set in each group."""
    table = analysis.table
    legend = {
        "features": [asdict(feature) for feature in table.features],
        "target": asdict(table.target),
        "groups": analysis.labels,
        "sets": sets,
    }
    scales = [[*study.scales, study.target_scale] for study in analysis.studies]
    return {
        "legend": np.frombuffer(json.dumps(legend).encode(), dtype=np.uint8),
        "scales": np.array(scales),
        **{name: fits[name] for name in _MACHINE_ARRAYS},
    }


class Predictors:
    """Reads what `stored` wrote."""

    def __init__(self, arrays: Record) -> None:
        self._arrays = arrays
        legend = json.loads(arrays["legend"].tobytes())
        self.features = [Variable(**each) for each in legend["features"]]
        variable = Variable(**legend["target"]["variable"])
        self.target = Target(
            variable, legend["target"]["classes"], legend["target"]["class_of_level"]
        )
        self.groups: list[str] = legend["groups"]
        self.sets = {tuple(members): k for k, members in enumerate(legend["sets"])}

    def of(self, members: Members, group: int = 0) -> Predictor:
        arrays, fit = self._arrays, self.sets[members] * len(self.groups) + group
        (n_dimensions, rank), earlier = arrays["shape"][fit], arrays["shape"][:fit]
        n_functions = arrays["bias"].shape[1]
        centres = arrays["centres"][earlier.prod(axis=1).sum() :][: n_dimensions * rank]
        weights = arrays["weights"][n_functions * earlier[:, 1].sum() :][: n_functions * rank]
        machine = Machine(
            centres.reshape(n_dimensions, rank).copy(),
            weights.reshape(n_functions, rank),
            arrays["bias"][fit],
            float(arrays["setting"][fit, 0]),
        )
        scales = [
            Standardisation(*each) for each in arrays["scales"][group, [*members, -1]].tolist()
        ]
        features = [self.features[place] for place in members]
        return Predictor(features, scales[:-1], self.target, scales[-1], machine)
