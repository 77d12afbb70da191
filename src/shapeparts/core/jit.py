"""Compiling Numba kernels that work on a read-only install, with a corrupt cache, in threads and after a fork."""

import contextlib
import multiprocessing
import os
import pickle
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from types import FunctionType
from typing import Any

import numba
from numba.core import caching, serialize
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numba.np.ufunc import parallel

# Numba compiles its own NumPy functions again for each distinct set of options, so kernels share these.
# No kernel is called through a C function pointer.
DEFAULT_OPTIONS = {"nogil": True, "no_cfunc_wrapper": True}

_import_process_id = os.getpid()
_startup_lock = threading.Lock()
_workqueue_lock = threading.Lock()


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator like `numba.njit(**options)` that caches the machine code on disk where possible.

    A kernel with `parallel=True` can be called from Python only, and one with `no_cpython_wrapper=True` from kernels
    only. `_nrt=False` omits reference counting, for a kernel that creates no array. Both shorten compilation.
    """
    compile_function = _compile_parallel if options.get("parallel") else _compile_cached
    return lambda function: compile_function(function, DEFAULT_OPTIONS | options)


@intrinsic
def prefer_wide_vectors(typing_context: Any) -> Any:
    """Let LLVM vectorize the calling kernel with AVX-512. By default it uses half of each register."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` rejects strings

    return numba.void(), generate_code


def get_thread_count() -> int:
    """Return the number of threads that the calling thread may use. Unlike Numba's, this has no side effects."""
    if not parallel._is_initialized:  # `numba.set_num_threads` has not been called, as it starts the threading layer
        return numba.config.NUMBA_NUM_THREADS
    return numba.get_num_threads()


def is_forked_process() -> bool:
    """Return whether this process was forked. GNU OpenMP hangs or aborts in it if the parent had started threads."""
    if os.getpid() != _import_process_id:
        return True
    is_child = multiprocessing.parent_process() is not None
    return is_child and multiprocessing.get_start_method(allow_none=True) == "fork"


@cache
def start_threading_layer() -> str:
    """Start Numba's threading layer, and return its name.

    Startup sets its own thread's OpenMP thread count, which PyTorch shares, so it runs on a temporary thread. It also
    fixes the start method of multiprocessing, which the caller may have yet to set.
    """
    with _startup_lock, ThreadPoolExecutor(1) as executor:
        start_method = multiprocessing.get_start_method(allow_none=True)
        executor.submit(numba.get_num_threads).result()
        multiprocessing.set_start_method(start_method, force=True)
    return numba.threading_layer()


def _compile_cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    kernel = numba.njit(**options)(function)
    with contextlib.suppress(RuntimeError):  # no cache directory is writable
        kernel._cache = _KernelCache(function)
    return kernel


def _compile_parallel(function: Any, options: dict[str, Any]) -> Any:
    parallel_kernel = _compile_cached(function, options)
    serial_function = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
    serial_function.__qualname__ += "_serial"  # Numba's cache is keyed by name, and not by options
    serial_kernel = _compile_cached(serial_function, options | {"parallel": False})

    @wraps(function)
    def run_kernel(*arguments: Any, **keyword_arguments: Any) -> Any:
        if is_forked_process():
            return serial_kernel(*arguments, **keyword_arguments)
        if start_threading_layer() != "workqueue":
            return parallel_kernel(*arguments, **keyword_arguments)
        with _workqueue_lock:  # this layer aborts the process on concurrent calls
            return parallel_kernel(*arguments, **keyword_arguments)

    return run_kernel


class _VerifiedCacheFile(caching.IndexDataCacheFile):
    """Treats a corrupt entry as a miss.

    An entry has a checksum, as corrupt machine code would crash the process. It repeats its key, as concurrent
    processes can assign one file name to two signatures.
    """

    def save(self, key: object, data: object) -> None:
        payload = serialize.dumps((self._source_stamp, key, data))
        super().save(key, (zlib.crc32(payload), payload))

    def load(self, key: object) -> object:
        with contextlib.suppress(Exception):  # unpickling corrupt data can raise any exception
            checksum, payload = super().load(key)
            if zlib.crc32(payload) == checksum:
                source_stamp, stored_key, data = pickle.loads(payload)
                if source_stamp == self._source_stamp and stored_key == key:
                    return data
        return None

    def _load_index(self) -> dict[object, str]:
        with contextlib.suppress(Exception):
            return dict(super()._load_index())
        return {}


class _HomeCacheLocator(caching.UserWideCacheLocator):
    def ensure_cache_path(self) -> None:
        if self.get_cache_path().startswith("~"):  # Numba would create a directory named "~"
            raise FileNotFoundError("There is no home directory.")
        super().ensure_cache_path()


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, _HomeCacheLocator)

    def reduce(self, compile_result: object) -> tuple[object, ...]:
        """Omit the environments of Numba's own functions. They are unused, and unpickling one imports its module."""
        *fields, environments = super().reduce(compile_result)
        return *fields, tuple(item for item in environments if not item.globals["__name__"].startswith("numba."))


class _KernelCache(caching.FunctionCache):
    _impl_class = _KernelCacheImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    def load_overload(self, signature: object, target_context: Any) -> object:
        """Unlike the base class, do not refresh `target_context`, which imports all that the compiler needs."""
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)

    def save_overload(self, signature: object, data: object) -> None:
        with contextlib.suppress(OSError):  # such as a full disk
            super().save_overload(signature, data)
