"""The warnings that a mixture gives alike, whether it is of one column or of several."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from heterocell.engine.arrays import Floats
from heterocell.schemas.base import Notice
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import FittedMixture
from heterocell.schemas.problems import quoted

MANY_MISSING = 0.1
"""A warning is due if more than this share of the rows lack a value."""
_FEW_CELLS = 10


def about_names(lists: Mapping[str, tuple[Sequence[str], str]]) -> Iterator[Notice]:
    """Yield a warning for each code that has names. They take the place of {} in its message."""
    for code, (names, message) in lists.items():
        if names:
            yield Notice(code=code, message=message.format(quoted(names)))


def about_any_mixture(
    request: MixtureRequest,
    fitted: FittedMixture,
    names: Sequence[str],
    cells: Floats,
    used: Collection[str],
) -> Iterator[Notice]:
    """Yield the warnings about small components, bounds, unused parameters and their number.

    `cells` has the size of each component in `names`. `used` names the parameters in formulas.
    """
    few = min(_FEW_CELLS, fitted.n_observations / _FEW_CELLS)
    small = [name for name, size in zip(names, cells, strict=True) if 1 <= size < few]
    yield from about_names(
        {
            "small_component": (
                [] if request.components == "auto" else small,
                "Fewer than ten cells make up {}, and chance alone often puts so few together. See "
                "whether components auto, or a comparison with one component less, keeps it.",
            ),
            "at_bound": (
                [k for k, v in fitted.parameters.items() if v.at_bound and ".weight" not in k],
                "The estimate of {} lies at the edge of its allowed range, so it has no standard "
                "error.",
            ),
            "unused_parameter": (
                [k for k, v in request.parameters.items() if k not in used and v.fixed is None],
                "The parameter {} has no effect on the fit. Use it in a formula, or remove it.",
            ),
        }
    )
    if fitted.candidates and len(names) == request.max_components > 1:
        message = "The best number of components is the largest tried. Raise max_components."
        yield Notice(code="most_components", message=message)
