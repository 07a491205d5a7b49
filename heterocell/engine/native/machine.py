"""What this processor offers, and how functions are compiled for it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
import platformdirs

from heterocell.engine.arrays import Floats
from heterocell.engine.native.digest import source_digest

Function = TypeVar("Function", bound=Callable[..., Any])

FEATURES = llvm.get_host_cpu_features()
# Two registers' worth, so that each chain of dependent operations has a twin to overlap with.
WIDTH = 16 if FEATURES.get("avx512f") else 8
_CACHE_LINE = 64


_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


@cache
def _cache_folder(module: str) -> str:
    """numba checks only a function's own file, but its callees and constants may be in others."""
    digest = source_digest(module, Path(__file__).parents[3])
    return str(platformdirs.user_cache_path("heterocell") / digest)


def compiled(function: Function) -> Function:
    """Compile on first use and keep on disk. Runs without the GIL; 1/0 is infinity."""
    numba.config.CACHE_DIR = _cache_folder(function.__module__)
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """For compiled callers only. It counts no references, so it cannot allocate."""
    dispatcher = numba.njit(_nrt=False, no_cpython_wrapper=True, **_OPTIONS)(function)
    # numba would compile it again for each constant that it is called with.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, named: template(
        tuple(map(numba.types.unliteral, args)), named
    )
    return cast(Function, dispatcher)


def lane_array(*shape: int) -> Floats:
    """Zeros with a last axis of lanes, placed so that no row straddles a cache line."""
    size = WIDTH * int(np.prod(shape))
    padded = np.zeros(size + _CACHE_LINE)
    start = -padded.ctypes.data % _CACHE_LINE // padded.itemsize
    return padded[start : start + size].reshape(*shape, WIDTH)
