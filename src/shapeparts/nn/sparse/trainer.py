"""The `Trainer` of a `SparseNetwork`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from shapeparts.nn import distributed
from shapeparts.nn.muon import Matrix, Muon
from shapeparts.nn.sparse.executor import BatchResult, Executor, Task
from shapeparts.nn.sparse.network import SparseInput, SparseNetwork
from shapeparts.nn.training import create_step_generator
from shapeparts.runtime.ranks import get_world_size
from shapeparts.runtime.threads import call_in_threads, map_in_threads

BATCH_NORM_MOMENTUM = 0.02


class Example(NamedTuple):
    """One input of a training batch, and its term of the loss."""

    voxels: SparseInput
    compute_loss_gradient: Callable[[np.ndarray], np.ndarray]  # from the (voxels, out_channels) logits


type ExampleBuilder = Callable[[np.random.Generator], Example]


class SparseObjective(Protocol):
    """The batch sampling and the loss for one kind of supervision."""

    learning_rate: float
    step_count: int
    state: dict[str, np.ndarray]  # everything that persists between steps; checkpointed, and restored in place

    def start_step(self, executor: Executor, step: int) -> None:
        """Run the events that are due at `step`."""

    def list_examples(self, step: int) -> Sequence[ExampleBuilder]:
        """Return the batch of `step`, once the previous step's losses are known. The builders run concurrently."""


class SparseTrainer:
    """While a batch is backpropagated, which needs no GIL, the next one is built."""

    def __init__(self, network: SparseNetwork, executor: Executor, objective: SparseObjective, seed: int) -> None:
        self.step_count = objective.step_count
        self._network = network
        self._executor = executor
        self._objective = objective
        self._seed = seed
        # The costliest first, so that threads finish together. Each level has about a quarter as many voxels.
        self._layers = sorted(
            network.hidden_layers, key=lambda layer: -math.prod(layer.weight_shape) / 4**layer.block.level
        )
        matrices = [Matrix(layer.weight_slice, layer.weight_shape[2]) for layer in self._layers]
        self._optimizer = Muon(network.parameters, matrices)
        self._batch: list[Any] = []  # each example, with the executor's form of its input

    def run_step(self, step: int) -> None:
        self._objective.start_step(self._executor, step)
        if not self._batch:
            call_in_threads(*self._start_batch(step))
        examples, inputs = zip(*self._batch, strict=True)
        logits = self._executor.run_forward(inputs)
        logit_gradients = [example.compute_loss_gradient(x) for example, x in zip(examples, logits, strict=True)]
        next_tasks = self._start_batch(step + 1) if step + 1 < self.step_count else []
        result = self._executor.run_backward(logit_gradients, next_tasks)
        if get_world_size() > 1:
            map_in_threads(result.complete_gradient, self._layers)
            result = BatchResult(result.gradient, result.norm_statistics)
            distributed.average_arrays([result.gradient, result.norm_statistics])
        self._network.norm_statistics += BATCH_NORM_MOMENTUM * (result.norm_statistics - self._network.norm_statistics)
        self._optimizer.step(
            result.gradient,
            self._objective.learning_rate,
            step + 1,
            self.step_count,
            before_matrix=lambda n: result.complete_gradient(self._layers[n]),
        )

    def export_state(self) -> dict[str, np.ndarray]:
        return self._objective.state | {
            "parameters": self._network.parameters,
            "norm_statistics": self._network.norm_statistics,
            "moments": self._optimizer.moments,
        }

    def restore_state(self, state: dict[str, np.ndarray]) -> None:
        for key, array in self.export_state().items():
            array[...] = state[key]

    def _start_batch(self, step: int) -> list[Task]:
        """Return the tasks that build the batch of `step`."""
        builders = self._objective.list_examples(step)
        self._batch = [None] * len(builders)

        def build_example(n: int) -> None:
            example = builders[n](create_step_generator(self._seed, step, n))
            self._batch[n] = example, self._executor.prepare_input(example.voxels)

        return [partial(build_example, n) for n in range(len(builders))]
