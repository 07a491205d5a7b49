"""What this processor offers, and how functions are compiled for it."""

from collections.abc import Callable
from functools import cache
from threading import RLock
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np

from heterocell.engine.arrays import Floats
from heterocell.engine.native.compiling import CalleeCompiler, compile_in_turn
from heterocell.engine.native.digest import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

FEATURES = llvm.get_host_cpu_features()
# Two registers' worth, so that each chain of dependent operations has a twin to overlap with.
WIDTH = 16 if FEATURES.get("avx512f") else 8
_CACHE_LINE = 64
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
# numba takes a function's cache folder from a global setting.
_choosing_folder = RLock()


def compiled(function: Function) -> Function:
    """Compile a function on first use and keep it on disk. It frees the GIL; 1/0 is infinity."""
    with _choosing_folder:
        numba.config.CACHE_DIR = str(cache_folder(function.__module__))
        dispatcher = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    compile_in_turn(dispatcher)
    return cast(Function, dispatcher)


def with_fixed_types(function: Function) -> Function:
    """Return a `compiled` function that takes its first call's types of arguments for all calls.

    That spares numba's slow look at each field of named tuples, so the caller must keep the types.
    """
    entry: list[Callable[..., Any]] = []

    def run(*arguments: Any) -> Any:
        if not entry:
            entry.append(cast(Any, function).compile(tuple(map(numba.typeof, arguments))))
        return entry[0](*arguments)

    return cast(Function, run)


def c_function(function: Callable[..., None]) -> Callable[..., Any]:
    """Return what compiles `function` for some argument types, to a C function kept on disk."""
    # The source is hashed now, while it is still the source that was imported.
    folder = str(cache_folder(function.__module__))

    @cache
    def compile_for(*arguments: Any) -> Any:
        with _choosing_folder:
            numba.config.CACHE_DIR = folder
            return numba.cfunc(numba.void(*arguments), cache=True, _nrt=False, **_OPTIONS)(function)

    return compile_for


def inner(function: Function, **options: Any) -> Function:
    """Compile a function for compiled callers. It counts no references, so it cannot allocate."""
    options = {**_OPTIONS, "_nrt": False, "no_cpython_wrapper": True, **options}
    dispatcher = numba.njit(pipeline_class=CalleeCompiler, **options)(function)
    # numba would compile it again for each constant that it is called with.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: template(
        tuple(map(numba.types.unliteral, args)), named
    )
    return cast(Function, dispatcher)


def lane_array(*shape: int) -> Floats:
    """Return zeros of shape (*shape, WIDTH), placed so that no row straddles a cache line."""
    size = WIDTH * int(np.prod(shape))
    padded = np.zeros(size + _CACHE_LINE)
    start = -padded.ctypes.data % _CACHE_LINE // padded.itemsize
    return padded[start : start + size].reshape(*shape, WIDTH)
