"""The Celery app that worker processes load."""

import os
from functools import cache
from typing import TYPE_CHECKING, Any

from celery import signals

from heterocell.loading import loading_code
from heterocell.store.settings import Settings
from heterocell.workers import logs
from heterocell.workers.broker import TASK, Waker, celery_app
from heterocell.workers.supervisor import GROUP_VARIABLE

if TYPE_CHECKING:
    from heterocell.workers.loop import Worker


app = celery_app(Settings())


@cache
def _worker() -> "Worker":
    # Imported here, so that Celery's parent process loads no numerics.
    with loading_code():
        from heterocell.workers.loop import Worker

    return Worker(Settings(), os.environ[GROUP_VARIABLE], Waker(app))


def drain() -> None:
    """Run chunks until none is ready. This is the only Celery task."""
    _worker().drain()


def _start_process(**_: Any) -> None:
    logs.configure()
    _worker()


app.task(name=TASK)(drain)
signals.setup_logging.connect(lambda **_: logs.configure(), weak=False)
signals.worker_process_init.connect(_start_process)
