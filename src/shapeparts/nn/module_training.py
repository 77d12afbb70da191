"""Training a PyTorch module."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from shapeparts.nn import distributed
from shapeparts.nn.optimizers import Muon, Optimizer
from shapeparts.nn.training import create_step_generator, run_training
from shapeparts.runtime.blas_threads import limit_blas_threads
from shapeparts.runtime.progress import ProgressCallback
from shapeparts.runtime.ranks import get_world_size


class Objective(Protocol):
    """The batch sampling and the loss for one kind of supervision."""

    learning_rate: float
    state: dict[str, np.ndarray]  # everything that persists between steps; checkpointed, and restored in place

    @property
    def step_count(self) -> int:
        """The total number of steps."""

    def run_training_step(self, network: Any, step: int, rng: np.random.Generator, /) -> None:
        """Run the forward and backward passes on one batch."""


@limit_blas_threads()  # their idle workers would spin on the cores that the steps use
def train_network(
    network: nn.Module,
    objective: Objective,
    seed: int,
    run_id: str,
    progress: ProgressCallback,
    optimizer_class: type[Optimizer] = Muon,
    after_step: Callable[[int], None] | None = None,
) -> None:
    """Train `network` in place. `after_step` gets the number of completed steps after each, before any checkpoint."""
    trainer = _ModuleTrainer(network, objective, optimizer_class(network.parameters()), seed, after_step)
    # Autograd's own thread for a GPU would have no CUDA context, which cuBLAS warns of.
    with torch.autograd.set_multithreading_enabled(False):
        run_training(trainer, run_id, progress)


class _ModuleTrainer:
    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        optimizer: Optimizer,
        seed: int,
        after_step: Callable[[int], None] | None,
    ) -> None:
        self._network = network
        self._objective = objective
        self._optimizer = optimizer
        self._seed = seed
        self._after_step = after_step
        # These tensors share memory with their owners.
        self._state = {f"network.{key}": tensor for key, tensor in network.state_dict().items()}
        self._state |= {f"objective.{key}": torch.from_numpy(array) for key, array in objective.state.items()}
        self._state["optimizer.moments"] = optimizer.moments

    @property
    def step_count(self) -> int:
        return self._objective.step_count

    def run_step(self, step: int) -> None:
        self._objective.run_training_step(self._network, step, create_step_generator(self._seed, step))
        self._optimizer.step(self._objective.learning_rate, step + 1, self.step_count)
        if get_world_size() > 1:
            self._average_running_statistics()
        if self._after_step:
            self._after_step(step + 1)

    def export_state(self) -> dict[str, np.ndarray]:
        return {key: tensor.cpu().numpy() for key, tensor in self._state.items()}

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        for key, tensor in self._state.items():
            tensor.copy_(torch.from_numpy(state[key]))

    def _average_running_statistics(self) -> None:
        buffers = [buffer for buffer in self._network.buffers() if buffer.is_floating_point()]
        arrays = [buffer.cpu().numpy() for buffer in buffers]
        distributed.average_arrays(arrays)
        for buffer, array in zip(buffers, arrays, strict=True):
            buffer.copy_(torch.from_numpy(array))
