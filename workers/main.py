"""The Celery worker that a supervisor starts: `python -m heterocell.workers.main CONCURRENCY`."""

import os
import signal
import sys

from heterocell.workers.app import app
from heterocell.workers.supervisor import when_parent_ends

if __name__ == "__main__":
    # All state is in SQL, so nothing needs a gentler end.
    when_parent_ends(lambda: os.killpg(os.getpgrp(), signal.SIGKILL))
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    app.worker_main(["--quiet", "worker", "--concurrency", sys.argv[1], *quiet])
