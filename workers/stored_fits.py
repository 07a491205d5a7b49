"""Opens the fitted models behind a finished mixture job."""

from heterocell.engine.arrays import Ints
from heterocell.engine.mixtures.reported import ReportedFits
from heterocell.schemas.mixture import MixtureRequest
from heterocell.schemas.mixture_results import MixtureResult
from heterocell.workers.contract import Inputs
from heterocell.workers.fits import Source


def stored_fits(
    job: str, request: MixtureRequest, result: MixtureResult, inputs: Inputs, cancelled: Ints
) -> ReportedFits:
    """No row is read until one of the fits is asked for."""
    source = Source(request, inputs, cancelled)
    return ReportedFits(
        source.spec,
        result,
        lambda: source.selection,
        lambda: source.restored(inputs.kept(job)),
        source.sbml,
        cancelled,
    )
