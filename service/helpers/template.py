"""The process that loads the code once, and forks a helper for each socket that it is sent.

It is run as `python -m heterocell.service.helpers.template FOLDER SOCKET`. It must compute nothing:
a fork has none of its threads, such as those of polars.
"""

import gc
import logging
import os
import pkgutil
import select
import shutil
import signal
import socket
import sys
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from heterocell.loading import loading_code

with loading_code():
    from fastapi import FastAPI

    from heterocell.service.app import create_app
    from heterocell.service.helpers.answering import answer_calls
    from heterocell.workers import kinds, logs

# One of these is loaded whenever no helper has been asked for during a pause.
LATER_MODULES = [
    *(f"{kinds.__name__}.{module.name}" for module in pkgutil.iter_modules(kinds.__path__)),
    "heterocell.service.galleries",
]
_PAUSE_SECONDS = 0.2
_log = logging.getLogger(__name__)


def _fork_helpers(control: socket.socket, folder: Path) -> None:
    """Fork helpers until the API process has ended in any way, which closes the socket."""
    app = create_app()
    modules = list(LATER_MODULES)
    while True:
        # Or else a helper's garbage collector would copy all the memory that it shares.
        gc.freeze()
        if modules and not select.select([control], [], [], _PAUSE_SECONDS)[0]:
            with loading_code():
                import_module(modules.pop(0))
            continue
        message, handles, *_ = socket.recv_fds(control, 1, 1)
        if not message:
            return
        with socket.socket(fileno=handles[0]) as pipe:
            if not os.fork():
                control.close()
                _be_helper(app, pipe, folder)


def _be_helper(app: FastAPI, pipe: socket.socket, folder: Path) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        answer_calls(app, pipe, folder / str(os.getpid()))
    except Exception:
        _log.exception("A helper failed.")
    finally:
        os._exit(0)


if __name__ == "__main__":
    logs.configure()
    # Helpers that end then leave no zombie.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    _fork_helpers(socket.socket(fileno=int(sys.argv[2])), Path(sys.argv[1]))
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(os.getpgrp(), signal.SIGTERM)
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    os._exit(0)
