"""Ways to make loading code take less time."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """Collect no garbage during the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def loading_code() -> Iterator[None]:
    """Collect no garbage during the block, and never look at what the process holds at its end.

    Imports then take a quarter less time, and later collections are short.
    """
    with collector_paused():
        yield
        gc.freeze()


@contextmanager
def hidden(*modules: str) -> Iterator[None]:
    """Make these modules look absent during the block, unless they are loaded already."""
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
