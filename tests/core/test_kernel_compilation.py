"""Kernels run whatever the state of the cache, the threading layer or the process. Each case needs a new process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

KERNEL_MODULE = """
import numpy as np
from numba import prange
from shapeparts.core.jit import compile_kernel

@compile_kernel()
def add_one(value):
    return value + 1

@compile_kernel()
def sum_array(count):
    return np.ones(count).sum()

@compile_kernel(parallel=True, nogil=True)
def sum_range(count):
    total = 0
    for i in prange(count):
        total += i % 7
    return total
"""
PRINT_CACHE_HITS = "assert kernels.add_one(1) == 2; print(sum(kernels.add_one.stats.cache_hits.values()))"
requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def write_kernel_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    Path("kernels.py").write_text(KERNEL_MODULE)


def run_script(source, prelude="", **environment):
    script = f"{prelude}\nimport kernels\n{textwrap.dedent(source)}"
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"} | environment
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=300).strip()


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_corrupt_cache_file_is_replaced(pattern):
    run_script(PRINT_CACHE_HITS)
    [path] = Path("__pycache__").glob(pattern)
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + b"\xff" * 16 + content[middle + 16 :])
    assert run_script(PRINT_CACHE_HITS) == "0"
    assert run_script(PRINT_CACHE_HITS) == "1"


@pytest.mark.skipif(sys.platform == "win32", reason="the cache is not under the home directory")
def test_kernel_runs_with_read_only_install_and_no_home_directory(monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    Path("__pycache__").touch()  # unlike permissions, this also stops root
    assert run_script(PRINT_CACHE_HITS, prelude="import os; os.path.expanduser = os.fspath") == "0"
    assert sorted(path.name for path in Path().iterdir()) == ["__pycache__", "kernels.py"]


def test_concurrent_calls_succeed_under_workqueue_layer():
    source = """
        from concurrent.futures import ThreadPoolExecutor
        print(set(ThreadPoolExecutor(4).map(kernels.sum_range, [700_000] * 200)))
    """
    assert run_script(source, NUMBA_THREADING_LAYER="workqueue") == "{2100000}"


@requires_fork
def test_parallel_kernel_runs_in_forked_child_and_leaves_start_method_unset():
    source = """
        import multiprocessing, os
        kernels.sum_range(7)
        multiprocessing.set_start_method("spawn")
        if os.fork() == 0:
            os._exit(kernels.sum_range(14))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(source) == "42"


def test_cached_kernel_loads_without_importing_the_compiler():
    source = "kernels.sum_array(3); import sys; print('numba.np.arraymath' in sys.modules)"
    assert run_script(source) == "True"
    assert run_script(source) == "False"


def test_thread_count_follows_numba_limits_without_starting_its_threads():
    source = """
        import numba, pytest
        from shapeparts.core.jit import get_thread_count
        print(get_thread_count())
        pytest.raises(ValueError, numba.threading_layer)
        numba.set_num_threads(1)
        print(get_thread_count())
    """
    assert run_script(source).split() == ["2", "1"]
