"""Collective operations for data-parallel training under `torchrun`. With a single process they are no-ops.

The networks are small enough to be reduced on the host, so the gloo backend is used for GPUs too.
benchmarks/library_alternatives_training.py compares the gradient averaging with DistributedDataParallel.
"""

import atexit
import os
from collections.abc import Sequence

import numba
import numpy as np

from shapeparts.core.jit import get_thread_count
from shapeparts.runtime.ranks import get_rank, get_world_size


def init_process_group() -> None:
    """Block until all ranks have joined, and divide this machine's threads among its ranks."""
    if get_world_size() == 1:
        return
    from torch import distributed

    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
        atexit.register(distributed.destroy_process_group)
        local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
        numba.set_num_threads(max(1, get_thread_count() // local_world_size))


def average_arrays(arrays: Sequence[np.ndarray]) -> None:
    """Replace each of `arrays` with its mean over the ranks, using one all-reduce."""
    if get_world_size() == 1 or not arrays:
        return
    means = _sum_over_ranks(np.concatenate(arrays, None)) / get_world_size()
    for array, mean in zip(arrays, np.split(means, np.cumsum([array.size for array in arrays[:-1]])), strict=True):
        array[...] = mean.reshape(array.shape)


def gather_integers(value: int) -> list[int]:
    """Return every rank's `value`, in rank order."""
    if get_world_size() == 1:
        return [value]
    values = np.zeros(get_world_size(), np.int64)
    values[get_rank()] = value
    return _sum_over_ranks(values).tolist()


def broadcast_integer(value: int) -> int:
    """Return rank 0's `value`.

    Use it for control flow: rounding differs between machines, and ranks that take different branches deadlock.
    """
    return gather_integers(value)[0]


def _sum_over_ranks(array: np.ndarray) -> np.ndarray:
    import torch  # deferred, as a single process needs no PyTorch

    torch.distributed.all_reduce(torch.from_numpy(array))
    return array
