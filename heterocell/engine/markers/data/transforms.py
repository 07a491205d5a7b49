"""The choice of a column's scale from the shape of its values: logarithm, asinh or none."""

from dataclasses import replace

import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.markers.data.variables import Variable

_SAMPLE = 2000
# The shape is read from these quantiles, so that a few outliers have no say.
_LEVELS = np.linspace(0.03, 0.97, 48)
# In log-likelihood per value. Below it, two scales serve a kernel about equally well.
_CLEAR_GAIN = 0.1
# Log-likelihood that a handful of values may gain by chance.
_CHANCE_GAIN = 1.5


def with_best_scale(variable: Variable, values: Floats) -> Variable:
    """Return the variable on the scale that spreads its values most like a normal distribution.

    Scales are compared by the normal likelihood with its Jacobian (Box and Cox 1964, JRSS B
    26:211). The logarithm for positive values, and no transform for others, is kept unless another
    scale is clearly better. The choice does not depend on the column's units.
    """
    usual = replace(variable, logged=bool(values.min() > 0))
    sample = values[:: 1 + len(values) // _SAMPLE]
    # Each value counts once, so a pile at 0 or a dose with many cells does not set the shape.
    distinct = np.unique(sample[np.isfinite(sample)])
    if len(distinct) < 4:
        return usual
    unit = float(np.abs(distinct).max())
    quantiles = distinct[(_LEVELS * len(distinct)).astype(np.int64)] / unit
    sizes = np.sort(np.abs(quantiles[quantiles != 0]))
    if len(sizes) < 3 or sizes[0] < 1e-100:
        return usual
    cofactors = np.r_[sizes[0] / 2, sizes[[len(sizes) // 10, len(sizes) // 4, len(sizes) // 2]]]
    # A logarithm is the limit of a small cofactor, and no transform that of a large one.
    of_asinh = [_log_likelihood(quantiles, cofactor) for cofactor in cofactors]
    of_none = _log_likelihood(quantiles, sizes[-1] * 1e3)
    of_usual = _log_likelihood(quantiles, sizes[0] / 1e3) if usual.logged else of_none
    margin = _CLEAR_GAIN + _CHANCE_GAIN / len(distinct)
    if max(of_none, *of_asinh) < of_usual + margin:
        return usual
    if max(of_asinh) < of_none + margin / 2:
        return variable
    return replace(variable, cofactor=float(cofactors[np.argmax(of_asinh)]) * unit)


def _log_likelihood(values: Floats, cofactor: float) -> float:
    """Return the mean log-likelihood, up to a constant, if asinh(values / cofactor) is normal."""
    spread = np.arcsinh(values / cofactor).std()
    return float(-np.log(np.hypot(values, cofactor)).mean() - np.log(spread + 1e-300))
