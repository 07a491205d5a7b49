"""What a user waits for once: imports, a service's start, and its first jobs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import heterocell
from heterocell import Client

from backends import HETEROCELL, caspase
from harness import CORES, Figure, timed

_COMMANDS = {
    "import heterocell": [sys.executable, "-P", "-c", "import heterocell"],
    "from heterocell import Client": [sys.executable, "-P", "-c", "from heterocell import Client"],
    "heterocell --help": [*HETEROCELL, "--help"],
}


def _first_jobs() -> str:
    service = heterocell.local(workers=CORES, progress=False)
    start, client = timed(service.__enter__)
    try:
        simulating, cells = timed(lambda: client.run(caspase(1000)))
        scoring, _ = timed(lambda: client.score_markers(cells, "died"))
        fitting, fit = timed(
            lambda: client.fit_mixture(cells, "t_death", family="lognormal", components=2)
        )
        drawing, _ = timed(fit.plot("membership").content)
    finally:
        service.__exit__(None, None, None)
    return (
        f"start {start:.1f} s; then the first simulation {simulating:.1f} s, "
        f"markers {scoring:.1f} s, fit {fitting:.1f} s, plot {drawing:.1f} s"
    )


def compare(client: Client) -> Iterator[Figure]:
    for name, command in _COMMANDS.items():
        seconds, _ = timed(partial(subprocess.run, command, check=True, capture_output=True), 5)
        yield Figure(name, f"{seconds:.2f} s")
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
        yield Figure("A service just after installing", _first_jobs())
        yield Figure("A service at any later start", _first_jobs())
