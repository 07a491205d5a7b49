"""A progress bar for a job that takes a while."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Callable[[Mapping[str, Any]], None] | None]:
    """Yield a function that shows a job's progress, or None if no bar is wanted.

    By default, a bar is wanted in a terminal or a notebook. It appears on the first update.
    """
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter if wanted is None else wanted):
        yield None
        return
    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=console.is_terminal or console.is_jupyter)
    task = bar.add_task("", total=1)

    def show(job: Mapping[str, Any]) -> None:
        bar.update(task, completed=job["progress"], description=f"{job['kind']}, {job['status']}")
        bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
