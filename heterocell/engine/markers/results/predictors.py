"""A markers job's models as plain arrays, and their use on other cells."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.data.targets import Target
from heterocell.engine.markers.data.variables import Standardisation, Variable
from heterocell.engine.markers.scores.metrics import FitArrays
from heterocell.engine.markers.selection.analysis import Analysis
from heterocell.engine.markers.selection.search import FeatureSet
from heterocell.engine.markers.svm.kernel import KernelModel, Singles

_MODEL_ARRAYS = ("centres", "weights", "bias", "shape", "setting")


@dataclass(frozen=True)
class Predictor:
    """The model of one set of markers, with the scales of its features and its target."""

    features: list[Variable]
    scales: list[Standardisation]
    target: Target
    target_scale: Standardisation
    model: KernelModel

    def __call__(self, columns: Sequence[Floats]) -> Singles:
        """Return the decision values (functions, cells) from an array (cells,) per feature."""
        parts = zip(self.features, columns, self.scales, strict=True)
        return self.model(np.concatenate([f.coordinates(own, scale) for f, own, scale in parts]))


def predictor_arrays(analysis: Analysis, sets: Sequence[FeatureSet], fits: FitArrays) -> FitArrays:
    """Return the arrays that a job stores. `fits` has a fit for each set in each group."""
    table = analysis.table
    metadata = {
        "features": [asdict(feature) for feature in table.features],
        "target": asdict(table.target),
        "groups": analysis.labels,
        "sets": sets,
    }
    scales = [[*study.scales, study.target_scale] for study in analysis.studies]
    return {
        "legend": np.frombuffer(json.dumps(metadata).encode(), dtype=np.uint8),
        "scales": np.array(scales),
        **{name: fits[name] for name in _MODEL_ARRAYS},
    }


class Predictors:
    """All predictors of a job, read from what `predictor_arrays` wrote."""

    def __init__(self, arrays: FitArrays) -> None:
        self._arrays = arrays
        metadata = json.loads(arrays["legend"].tobytes())
        self.features = [Variable(**each) for each in metadata["features"]]
        # Release 0.1.0 also stored the metric, which follows from the rest.
        target = {name: value for name, value in metadata["target"].items() if name != "metric"}
        self.target = Target(**{**target, "variable": Variable(**target["variable"])})
        self.groups: list[str] = metadata["groups"]
        self.sets = {tuple(members): k for k, members in enumerate(metadata["sets"])}

    def of(self, members: FeatureSet, group: int = 0) -> Predictor:
        """Return the predictor of a set, in the group of `by` with this index."""
        arrays = self._arrays
        fit = self.sets[members] * len(self.groups) + group
        n_dimensions, rank = arrays["shape"][fit]
        earlier = arrays["shape"][:fit]
        n_functions = arrays["bias"].shape[1]
        centres = arrays["centres"][earlier.prod(axis=1).sum() :][: n_dimensions * rank]
        weights = arrays["weights"][n_functions * earlier[:, 1].sum() :][: n_functions * rank]
        model = KernelModel(
            centres.reshape(n_dimensions, rank).copy(),
            weights.reshape(n_functions, rank),
            arrays["bias"][fit],
            float(arrays["setting"][fit, 0]),
        )
        scales = list(map(Standardisation._make, arrays["scales"][group, [*members, -1]].tolist()))
        features = [self.features[place] for place in members]
        return Predictor(features, scales[:-1], self.target, scales[-1], model)
