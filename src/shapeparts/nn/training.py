"""The training loop, with checkpoints from which an interrupted run resumes."""

import contextlib
import logging
import time
from pathlib import Path
from typing import Protocol

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.io.model_file import encode_model, read_model
from shapeparts.nn import distributed
from shapeparts.runtime.atomic_write import write_atomically
from shapeparts.runtime.cache import get_cache_directory
from shapeparts.runtime.progress import ProgressCallback

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 10.0  # minimum interval between checkpoints
CHECKPOINT_INTERVAL_RATIO = 30  # minimum interval as a multiple of the write time, which bounds the overhead


class Trainer(Protocol):
    @property
    def step_count(self) -> int:
        """The total number of steps."""

    def run_step(self, step: int) -> None:
        """Apply one update."""

    def export_state(self) -> dict[str, np.ndarray]:
        """Return everything that persists between steps."""

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        """Invert `export_state`."""


def create_step_generator(seed: int, step: int, *example_index: int) -> np.random.Generator:
    """Each step has a generator of its own, so a resumed run produces the same model. Each rank's batch differs."""
    return np.random.default_rng([seed, step, distributed.get_rank(), *example_index])


def run_training(trainer: Trainer, run_id: str, progress: ProgressCallback) -> None:
    """Run the steps of `trainer`, resuming from the checkpoint of `run_id` if there is one."""
    checkpoint_path = _get_checkpoint_path(run_id)
    next_checkpoint_time = time.monotonic() + CHECKPOINT_SECONDS
    step = _restore_checkpoint(checkpoint_path, trainer)
    if step:
        logger.info("Resuming from step %d of %d.", step, trainer.step_count)
    progress("Training", step, trainer.step_count)
    while step < trainer.step_count:
        trainer.run_step(step)
        step += 1
        now = time.monotonic()
        is_checkpoint_due = distributed.broadcast_integer(now >= next_checkpoint_time)
        if checkpoint_path and is_checkpoint_due and step < trainer.step_count:
            _save_checkpoint(checkpoint_path, trainer.export_state(), step)
            write_seconds = time.monotonic() - now
            next_checkpoint_time = now + max(CHECKPOINT_SECONDS, CHECKPOINT_INTERVAL_RATIO * write_seconds)
        progress("Training", step, trainer.step_count)
    if checkpoint_path:
        with contextlib.suppress(OSError):
            checkpoint_path.unlink()


def _get_checkpoint_path(run_id: str) -> Path | None:
    cache_directory = get_cache_directory()
    if cache_directory is None:
        return None
    return cache_directory / "checkpoints" / f"{run_id}.{distributed.get_rank()}-of-{distributed.get_world_size()}"


def _save_checkpoint(path: Path, state: dict[str, np.ndarray], step: int) -> None:
    """Write `state` to `path`. A write error does not stop training."""
    try:
        write_atomically(path, encode_model({"step": step}, state))
    except OSError as error:
        logger.debug("Could not write the checkpoint %s: %s", path, error)


def _restore_checkpoint(path: Path | None, trainer: Trainer) -> int:
    """Load `path` into `trainer` and return its step, or return 0 unless every rank has a checkpoint of that step."""
    step = 0
    if path:
        with contextlib.suppress(InputError, OSError):
            settings, arrays = read_model(path)
            if arrays.keys() == trainer.export_state().keys():
                step = int(settings["step"])
    do_ranks_agree = len(set(distributed.gather_integers(step))) == 1
    if step == 0 or not do_ranks_agree:
        return 0
    trainer.restore_state(arrays)
    return step
