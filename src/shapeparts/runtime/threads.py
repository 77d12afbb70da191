"""Parallel map on threads, and batching."""

import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from shapeparts.core.jit import get_thread_count

MAX_POOL_SIZE = 1024  # threads start on demand, and concurrent callers must not wait for each other's

_local = threading.local()


def _reset_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_POOL_SIZE, __name__)


_pool: ThreadPoolExecutor
_reset_pool()
if hasattr(os, "register_at_fork"):  # a forked child inherits the pool without its threads
    os.register_at_fork(after_in_child=_reset_pool)


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `function` of each item, in order. This is parallel only where `function` releases the GIL.

    The calling thread takes part, and idle threads block, so a busy machine costs no more than the cores it occupies.
    A nested call runs serially. If items fail, the error of the first one is raised.
    """
    if len(items) <= 1 or getattr(_local, "is_mapping", False):
        return list(map(function, items))
    pending_indices = list(reversed(range(len(items))))
    results: list[Any] = [None] * len(items)
    errors: dict[int, BaseException] = {}

    def process_items() -> None:
        _local.is_mapping = True
        try:
            while (index := _pop_index(pending_indices)) is not None:
                try:
                    results[index] = function(items[index])
                except BaseException as error:
                    errors[index] = error
                    pending_indices.clear()
        finally:
            _local.is_mapping = False

    futures = [_pool.submit(process_items) for _ in range(min(get_thread_count(), len(items)) - 1)]
    try:
        process_items()
    finally:
        pending_indices.clear()
        wait([future for future in futures if not future.cancel()])
    if errors:
        raise errors[min(errors)]
    return results


def _pop_index(indices: list[int]) -> int | None:
    try:
        return indices.pop()
    except IndexError:
        return None


def call_in_threads(*functions: Callable[[], Any]) -> list[Any]:
    """Return the result of each of `functions`, in order."""
    return map_in_threads(operator.call, functions)


def split_into_batches[Item](items: Sequence[Item], batch_size: int) -> Iterator[Sequence[Item]]:
    """Yield consecutive slices of `items`. Unlike `itertools.batched`, this preserves the type of an array or range."""
    return (items[start : start + batch_size] for start in range(0, len(items), batch_size))
