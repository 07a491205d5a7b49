"""What a user waits for before any work: imports, a command, a service's start, its first jobs."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

from width import Ways

import heterocell
from heterocell import Client

from backends import HETEROCELL, Service, caspase
from harness import CORES, Figure, timed

_COMMANDS = {
    "import heterocell": [sys.executable, "-P", "-c", "import heterocell"],
    "from heterocell import Client": [sys.executable, "-P", "-c", "from heterocell import Client"],
    "heterocell --help": [*HETEROCELL, "--help"],
}
_CELLS, _REPEATS = 1000, 9


@contextmanager
def _empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, XDG_CACHE_HOME=cache):
        yield


def _calls(folder: Path) -> Iterator[Figure]:
    """Small calls on a running service, so that the difference is the command's own time."""
    with Service(folder / "service", CORES) as service:
        ways = Ways(service, folder, only_http=False)
        request, table = json.dumps(caspase(10)).encode(), b"x\n1\n2\n"
        (folder / "request.json").write_bytes(request)
        (folder / "table.csv").write_bytes(table)
        job = ways.sdk.run(caspase(10)).id
        over_http = {
            ("submit", folder / "request.json"): partial(ways.run_over_http, request),
            ("upload", folder / "table.csv"): partial(ways.http, "datasets", table),
            ("download", job, folder / "cells.csv"): partial(
                ways.http, f"datasets/{job}/rows?format=csv"
            ),
            ("list",): partial(ways.http, "jobs"),
        }
        # The service is still loading code during the first pass.
        for _ in range(2):
            seconds = [
                (name, timed(partial(ways.cli, name, *rest), _REPEATS)[0], timed(call, _REPEATS)[0])
                for (name, *rest), call in over_http.items()
            ]
    for name, command, http in seconds:
        yield Figure(f"heterocell {name}", f"{command:.3f} s; over HTTP {http:.3f} s")


def _first_jobs() -> str:
    with ExitStack() as stack:
        service = heterocell.local(workers=CORES, progress=False)
        start, client = timed(lambda: stack.enter_context(service))
        simulating, cells = timed(lambda: client.run(caspase(_CELLS)))
        scoring, _ = timed(lambda: client.score_markers(cells, "died"))
        fitting, fit = timed(
            lambda: client.fit_mixture(cells, "t_death", family="lognormal", components=2)
        )
        drawing, _ = timed(fit.plot("membership").content)
    return (
        f"start {start:.1f} s; then the first simulation {simulating:.1f} s, "
        f"markers {scoring:.1f} s, fit {fitting:.1f} s, plot {drawing:.1f} s"
    )


def compare(client: Client) -> Iterator[Figure]:
    run = partial(subprocess.run, check=True, capture_output=True)
    for name, command in _COMMANDS.items():
        yield Figure(name, f"{timed(partial(run, command), 5)[0]:.2f} s")
    with _empty_cache():
        yield Figure("A service just after installing", _first_jobs())
    with _empty_cache(), tempfile.TemporaryDirectory() as folder:
        seconds, _ = timed(partial(run, [*HETEROCELL, "compile"]))
        yield Figure("heterocell compile", f"{seconds:.1f} s")
        yield Figure("A service at any later start", _first_jobs())
        yield from _calls(Path(folder))
