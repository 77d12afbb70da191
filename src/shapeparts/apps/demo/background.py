"""Running one half of the demo in a second process. Threads would not help, as Numba compiles one kernel at a time."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from shapeparts.core.jit import get_thread_count
from shapeparts.runtime.workers.local import start_process_pool
from shapeparts.runtime.workers.log_forwarding import PACKAGE_LOGGER_NAME, LoggingJob, replay_records


@contextmanager
def run_in_background[Result](function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Yield a function that waits for the result of `function`, and logs its records. One core defers the call."""
    if get_thread_count() == 1:
        yield function
        return
    log_level = logging.getLogger(PACKAGE_LOGGER_NAME).getEffectiveLevel()
    job = LoggingJob(partial(_call_with_settings, log_level, gc.get_threshold()[0]))
    with start_process_pool(job, batch_count=1) as pool:
        wait_for_response = pool.submit_batch(function)
        yield lambda: replay_records(wait_for_response())


def _call_with_settings[Result](log_level: int, gc_threshold: int, function: Callable[[], Result]) -> Result:
    logging.getLogger(PACKAGE_LOGGER_NAME).setLevel(log_level)
    gc.set_threshold(gc_threshold)
    return function()
