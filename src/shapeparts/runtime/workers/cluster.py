"""A worker pool on a Dask cluster. Dask reschedules the batches of a worker that dies."""

import contextlib
import ctypes
import itertools
import logging
import math
import pickle
import platform
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numba
from distributed import CancelledError, Client, KilledWorker, Lock, WorkerPlugin, get_worker
from distributed.comm import CommClosedError

from shapeparts.core.errors import InputError
from shapeparts.runtime.ranks import set_worker_index

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 10
WORKER_COUNT_REFRESH_SECONDS = 5
# Parameters of mallopt, from malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

_batch_lock = threading.Lock()  # a worker runs one batch at a time, on all its threads


class ClusterPool:
    """A `WorkerPool` whose job is held by the worker plugin named `plugin_name`."""

    def __init__(self, client: Client, plugin_name: str) -> None:
        self._client = client
        self._plugin_name = plugin_name
        self._worker_count = 0
        self._last_refresh_time = -math.inf

    def submit_batch(self, batch: Any) -> Callable[[], Any]:
        # The batch is pickled here, or Dask would traverse it in search of nested tasks.
        future = self._client.submit(_run_batch, self._plugin_name, pickle.dumps(batch), pure=False)
        return future.result

    def get_worker_count(self) -> int:
        if time.monotonic() > self._last_refresh_time + WORKER_COUNT_REFRESH_SECONDS:
            self._worker_count = len(self._client.nthreads())
            self._last_refresh_time = time.monotonic()
        return max(1, self._worker_count)


class _JobPlugin(WorkerPlugin):
    """Sends the job to each worker once, including workers that join later."""

    def __init__(self, job: Callable[[Any], Any]) -> None:
        self._pickled_job = pickle.dumps(job)
        self._client_version = version("shapeparts")

    @cached_property
    def job(self) -> Callable[[Any], Any]:
        worker_version = version("shapeparts")
        if worker_version != self._client_version:
            raise InputError(
                f"A worker has shapeparts {worker_version}, but the client has {self._client_version}. "
                "Install the same version on every worker."
            )
        _raise_malloc_thresholds()
        _claim_worker_index()
        return pickle.loads(self._pickled_job)


@contextlib.contextmanager
def connect_to_cluster(job: Callable[[Any], Any], address: str) -> Iterator[ClusterPool]:
    """Open a pool for `job` on the scheduler at `address`, and report cluster failures as InputError."""
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {address}. Specify the address that the scheduler printed."
        ) from error
    plugin_name = f"shapeparts-{uuid.uuid4().hex}"
    try:
        client.register_plugin(_JobPlugin(job), plugin_name)
        if not client.nthreads():
            logger.warning("Waiting for workers to join %s.", address)
        yield ClusterPool(client, plugin_name)
    except ImportError as error:
        raise InputError(
            f"A worker cannot import shapeparts ({error}). Install it on every worker, with the client's extras."
        ) from None
    except KilledWorker:
        raise InputError(
            "Several workers died on the same batch. Increase their memory limit, and run the command again."
        ) from None
    except (CancelledError, CommClosedError) as error:
        raise InputError(
            f"The connection to the scheduler at {address} was lost. Run the command again when it is available."
        ) from error
    finally:
        with contextlib.suppress(Exception):  # the scheduler or a worker may have just disconnected
            client.unregister_worker_plugin(plugin_name)
        client.close()


def _run_batch(plugin_name: str, pickled_batch: bytes) -> Any:
    worker = get_worker()
    with _batch_lock:
        numba.set_num_threads(min(worker.state.nthreads, numba.config.NUMBA_NUM_THREADS))
        plugin = worker.plugins[plugin_name]
        assert isinstance(plugin, _JobPlugin)
        return plugin.job(pickle.loads(pickled_batch))


@cache
def _claim_worker_index() -> Lock:
    """Take the lowest index that no other worker on this machine has, which selects a GPU. Return the lock on it.

    The cache keeps the lock's lease alive for as long as this process.
    """
    locks = (Lock(f"shapeparts-worker-{get_worker().ip}-{index}") for index in itertools.count())
    index, lock = next((index, lock) for index, lock in enumerate(locks) if lock.acquire(blocking=False))
    set_worker_index(index)
    return lock


def _raise_malloc_thresholds() -> None:
    """Make glibc reuse freed memory. With Dask's trim threshold, a worker spends half its time on page faults."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 128 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
