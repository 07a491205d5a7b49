"""The Celery worker that a supervisor starts: `python -m heterocell.workers.main CONCURRENCY`."""

import os
import signal
import subprocess
import sys
import threading
import time
import warnings

from celery.exceptions import SecurityWarning

from heterocell.workers.app import app
from heterocell.workers.supervisor import when_parent_ends

# The spare worker starts late, so that the others have the cores to load their code.
_SPARE_DELAY_SECONDS, _SPARE_RESTART_SECONDS = 5, 0.5


def _run(module: str) -> None:
    subprocess.run([sys.executable, "-P", "-m", f"heterocell.workers.{module}"], check=False)


def _keep_spare_running() -> None:
    time.sleep(_SPARE_DELAY_SECONDS)
    while True:
        _run("spare")
        time.sleep(_SPARE_RESTART_SECONDS)


if __name__ == "__main__":
    # All state is in SQL, so nothing needs a gentler end.
    when_parent_ends(lambda: os.killpg(os.getpgrp(), signal.SIGKILL))
    # Celery's warning is about pickled messages, which are never accepted here.
    warnings.simplefilter("ignore", SecurityWarning)
    # So that the API still answers at once while every core is at work.
    os.nice(5)
    threading.Thread(target=_run, args=["precompiling"], daemon=True).start()
    threading.Thread(target=_keep_spare_running, daemon=True).start()
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--concurrency", sys.argv[1], *quiet])
