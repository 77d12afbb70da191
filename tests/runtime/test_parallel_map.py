"""Mapping over threads and over local worker processes."""

import multiprocessing
import os
import threading
from functools import partial
from operator import length_hint

import pytest

from shapeparts import InputError
from shapeparts.runtime import threads, workers
from shapeparts.runtime.threads import map_in_threads


@pytest.fixture
def two_threads(monkeypatch):
    """Make a process pool eligible on a single-core machine too."""
    monkeypatch.setattr(workers, "get_thread_count", lambda: 2)


def test_nested_map_runs_in_the_calling_thread():
    def is_nested_map_serial(_):
        return map_in_threads(lambda _: threading.get_ident(), range(3)) == [threading.get_ident()] * 3

    assert map_in_threads(is_nested_map_serial, range(4)) == [True] * 4


def test_map_raises_the_first_error_after_running_calls_have_ended(monkeypatch):
    monkeypatch.setattr(threads, "get_thread_count", lambda: 3)
    all_started = threading.Barrier(3, timeout=60)
    ended_indices = []

    def raise_error(index):
        all_started.wait()
        ended_indices.append(index)
        raise ValueError(index)

    with pytest.raises(ValueError, match="0"):
        map_in_threads(raise_error, range(10))
    assert sorted(ended_indices) == [0, 1, 2]


def test_starmap_preserves_order_and_yields_a_short_last_batch():
    argument_tuples = [(i, 2) for i in range(5)]
    assert list(workers.starmap_batched(pow, argument_tuples, 2, None)) == [[0, 1], [4, 9], [16]]


def test_process_pool_preserves_order_and_consumes_batches_lazily(two_threads):
    batches = iter(range(100))
    results = workers.map_batches(lambda batch: (batch**2, os.getpid()), batches, 100, None)
    first_batch, (first_square, worker_pid) = next(results)
    assert (first_batch, first_square) == (0, 0)
    assert worker_pid != os.getpid()
    assert length_hint(batches) >= 100 - 1 - workers.MAX_PENDING_BATCHES_PER_WORKER * os.cpu_count()
    assert [(batch, square) for batch, (square, _) in results] == [(i, i**2) for i in range(1, 100)]


@pytest.mark.parametrize(("batch_count", "allow_processes"), [(3, True), (100, False)])
def test_small_or_pinned_job_runs_in_this_process(two_threads, batch_count, allow_processes):
    results = workers.map_batches(lambda _: os.getpid(), range(batch_count), batch_count, None, allow_processes)
    assert {pid for _, pid in results} == {os.getpid()}


def test_daemonic_process_runs_a_large_job_itself(two_threads, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    results = workers.map_batches(lambda _: os.getpid(), range(100), 100, None)
    assert {pid for _, pid in results} == {os.getpid()}


def test_worker_process_exit_is_reported(two_threads):
    def exit_worker(parent_pid, batch):
        assert os.getpid() != parent_pid
        os._exit(1)

    with pytest.raises(InputError, match="worker process was killed"):
        list(workers.map_batches(partial(exit_worker, os.getpid()), range(100), 100, None))
