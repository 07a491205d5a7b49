"""Compiles the loops of every kind of job to the cache on disk, before a job needs them.

`workers.main` runs this module at each start, so it imports little until it knows there is work.
"""

import fcntl
import os
import socket
from contextlib import suppress
from pathlib import Path

from heterocell.engine.native.digest import cache_folder
from heterocell.loading import loading_code

_DELAYED = b"A' = -delay(A, 0.5); A = 1"
_DONE = "compiled\n"
_DECAY = b"A -> ; A; A = 1"


def compile_all() -> None:
    """Compile whatever is not on disk yet."""
    _compile_common()
    _compile_others()
    _record().write_text(_DONE)


def _record() -> Path:
    """Return the file that says whether this host has compiled all of this source."""
    folder = cache_folder("heterocell.workers.precompiling")
    folder.mkdir(parents=True, exist_ok=True)
    # Hosts with different processors may share a home folder.
    return folder / socket.gethostname()


def _compile_common() -> None:
    """Workers begin with the simulation, so this takes the common kinds from the other end."""
    with loading_code():
        from heterocell.workers.kinds import markers, mixture, simulation

    for module in (mixture, markers, simulation):
        module.KIND.warm_up()


def _compile_others() -> None:
    import numpy as np

    from heterocell.engine.models.model_files import to_sbml
    from heterocell.engine.plots.parallel.density import line_density
    from heterocell.workers.fits.multivariate_job import MultivariateJob
    from heterocell.workers.kinds.simulation import simulate_one_cell

    heights, codes, rows = np.zeros(1, np.uint16), np.zeros(1, np.uint8), np.zeros(1, np.uint32)
    line_density([heights], codes, np.ones((1, 1), dtype=np.float32), rows, (2, 2))
    MultivariateJob.warm_up()
    simulate_one_cell(to_sbml(_DECAY), "A", "ssa")
    simulate_one_cell(to_sbml(_DELAYED), "A")


def _compile_once() -> None:
    """Compile all, unless this host has done so for this source, or is doing so now."""
    with _record().open("a") as record:
        fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not record.tell():
            # A job that is waiting goes first.
            os.nice(19)
            _compile_common()
            _compile_others()
            record.write(_DONE)


if __name__ == "__main__":
    # If another process has the lock, or the cache cannot be written, jobs compile what they need.
    with suppress(OSError):
        _compile_once()
