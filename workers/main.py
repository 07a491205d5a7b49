"""The Celery worker that a supervisor starts: `python -m heterocell.workers.main CONCURRENCY`."""

import os
import signal
import sys
import warnings

from celery.exceptions import SecurityWarning

from heterocell.workers.app import app
from heterocell.workers.supervisor import when_parent_ends

if __name__ == "__main__":
    # All state is in SQL, so nothing needs a gentler end.
    when_parent_ends(lambda: os.killpg(os.getpgrp(), signal.SIGKILL))
    # Celery's warning is about pickled messages, which are never accepted here.
    warnings.simplefilter("ignore", SecurityWarning)
    # So that the API still answers at once while every core is at work.
    os.nice(5)
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--concurrency", sys.argv[1], *quiet])
