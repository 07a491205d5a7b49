"""That processes share the work of compiling, and that callees leave theirs to their callers."""

import fcntl
import gc
import os
import subprocess
import sys

import numba
import numpy as np

from heterocell.engine.native import compiling
from heterocell.engine.native.machine import inner

_MODULE = """
from heterocell.engine.native.machine import compiled

@compiled
def total(count):
    return sum([each * each for each in range(count)])
"""
_USER = """
import squares
print(flush=True)
input()
print(squares.total(4), len(squares.total.stats.cache_misses))
"""


def test_of_two_processes_that_need_a_function_at_once_only_one_compiles_it(tmp_path):
    (tmp_path / "squares.py").write_text(_MODULE)
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    users = [
        subprocess.Popen([sys.executable, "-c", _USER], cwd=tmp_path, env=environment, **pipes)
        for _ in range(2)
    ]
    for user in users:
        user.stdout.readline()
    for user in users:
        print(file=user.stdin, flush=True)
    assert sorted(user.communicate()[0] for user in users) == ["14 0\n", "14 1\n"]


def test_a_lock_that_is_never_released_only_delays_compiling(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "_LONGEST_WAIT_SECONDS", 0.1)

    @numba.njit(cache=True)
    def double(x):
        return 2 * x

    compiling.compile_in_turn(double)
    with open(f"{double.stats.cache_path}/double.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert double(4) == 8
    assert gc.isenabled()


def test_a_callee_has_no_machine_code_and_its_loop_is_vectorised_in_its_caller():
    @inner
    def scale(values, factor):
        for i in range(len(values)):
            values[i] *= factor

    caller = numba.njit(lambda values: scale(values, 3.0))
    caller(values := np.arange(100.0))
    assert (values == 3 * np.arange(100)).all()
    [callee] = scale.overloads.values()
    assert not callee.library.get_pointer_to_function(callee.fndesc.llvm_func_name)
    assert " x double>" in caller.inspect_llvm(caller.signatures[0])
