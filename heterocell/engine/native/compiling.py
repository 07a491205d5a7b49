"""Shortens the wait for numba when a function is not on disk yet."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock

from heterocell.loading import collector_paused

# The process that holds a lock may be frozen, so nobody waits for it longer than this.
_LONGEST_WAIT_SECONDS, _POLL_SECONDS = 10.0, 0.02


class _IntermediateLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM's intermediate code for a function. It is simplified, but not made executable."""

    def _optimize_functions(self, module: Any) -> None:
        """Simplify as numba does, without setting up the passes for mere declarations too."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> "_IntermediateLibrary":
        return self

    def set_env(self, name: str, environment: Any) -> None:
        """numba calls this on `codegen`, to write into executable code. There is none here."""


class CalleeCompiler(Compiler):  # type: ignore[misc]
    """Compiles a function only so far that compiled callers can link it in.

    numba's own compiler optimises a function and makes its machine code, and does both again for
    its copy in each caller, at every depth. This one leaves both to the outermost caller.
    """

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _IntermediateLibrary(
            self.state.targetctx.codegen(), function.__qualname__
        )
        return super().compile_extra(function)


def compile_in_turn(dispatcher: Any) -> None:
    """Make a cached function wait for a process that is compiling it, and then load the result."""
    load_or_compile = dispatcher.compile
    folder, name = Path(dispatcher.stats.cache_path), dispatcher.py_func.__name__

    def in_turn(signature: Any) -> Any:
        # numba's lock comes first, as it does when a caller is being compiled.
        with global_compiler_lock:
            if any(folder.glob(f"*.{name}-*.nbc")):
                return load_or_compile(signature)
            with _locked(folder / f"{name}.lock"), collector_paused():
                return _with_room_for_frames(load_or_compile, signature)

    dispatcher.compile = in_turn


@contextmanager
def _locked(file: Path) -> Iterator[None]:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    # The cache may have been deleted since the import.
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as lock:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_POLL_SECONDS)
        yield


def _with_room_for_frames(function: Callable[[Any], Any], argument: Any) -> Any:
    """Call a function with a large block of memory for the frames of its own calls.

    CPython keeps frames in blocks of 16 KiB, and maps and unmaps one for each call that crosses
    the end of a block. Some of numba's deep loops do just that, which takes a sixth of its time.
    A frame of just over 512 KiB gets a block of 1 MiB, whose rest is free.
    """
    return function(argument)


_with_room_for_frames.__code__ = _with_room_for_frames.__code__.replace(co_stacksize=2**16)
