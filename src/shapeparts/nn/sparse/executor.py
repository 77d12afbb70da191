"""Computing a `SparseNetwork`'s logits and gradients on a device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from shapeparts.core.jit import get_thread_count
from shapeparts.nn.sparse.network import Layer, SparseInput, SparseNetwork
from shapeparts.nn.sparse.program import Planes
from shapeparts.nn.sparse.rows import allocate_rows
from shapeparts.nn.sparse.stages import BatchPasses
from shapeparts.runtime.threads import call_in_threads

type Task = Callable[[], Any]


class BatchResult(NamedTuple):
    gradient: np.ndarray  # of the parameters
    norm_statistics: np.ndarray  # (2, channels) the means and the variances of batch norm's inputs
    # Call this for each hidden layer before reading its weight's gradient. The calls may be concurrent.
    complete_gradient: Callable[[Layer], None] = lambda layer: None


class Executor[Input](Protocol):
    def compute_logits(self, inputs: Sequence[SparseInput]) -> list[np.ndarray]:
        """Return the (voxels, out_channels) logits of each input, with batch norm's running statistics."""

    def prepare_input(self, voxels: SparseInput) -> Input:
        """Do the work on a training input that needs no parameters."""

    def run_forward(self, inputs: Sequence[Input]) -> list[np.ndarray]:
        """Return the logits of a training batch."""

    def run_backward(self, logit_gradients: Sequence[np.ndarray], other_tasks: Sequence[Task]) -> BatchResult:
        """Backpropagate through the last training batch. Meanwhile, run `other_tasks`, which may hold the GIL."""


class CpuExecutor:
    def __init__(self, network: SparseNetwork) -> None:
        self._network = network
        self._transposed_weights = allocate_rows(len(network.weights))

    def compute_logits(self, inputs: Sequence[SparseInput]) -> list[np.ndarray]:
        return [self._network.read_logits(self._network.run_forward(voxels)) for voxels in inputs]

    def prepare_input(self, voxels: SparseInput) -> Planes:
        return self._network.allocate_planes(voxels)

    def run_forward(self, inputs: Sequence[Planes]) -> list[np.ndarray]:
        network = self._network
        self._inputs = inputs
        self._passes = BatchPasses(network.program, network.weights, network.norm_parameters, inputs)
        transpose_tiles = partial(network.program.transpose_tiles, network.weights, self._transposed_weights)
        self._run_team(self._passes.join_forward, [transpose_tiles])
        return list(map(network.read_logits, inputs))

    def run_backward(self, logit_gradients: Sequence[np.ndarray], other_tasks: Sequence[Task]) -> BatchResult:
        network = self._network
        for planes, gradient in zip(self._inputs, logit_gradients, strict=True):
            planes.write_channels(planes.gradients, network.output_layer.planes, gradient)
        passes = self._passes
        self._run_team(partial(passes.join_backward, self._transposed_weights), other_tasks)
        gradient = allocate_rows(len(network.parameters))
        weight_gradients, norm_gradients, bias_gradient = network.split_parameters(gradient)
        statistics = passes.compute_statistics()

        def compute_weight_gradient(layer: Layer) -> None:
            weight_gradients[layer.weight_slice] = 0
            passes.accumulate_weight_gradients(weight_gradients, layer.instruction_slice)

        compute_weight_gradient(network.output_layer)
        norm_gradients[:] = passes.compute_norm_gradients(statistics)
        bias_gradient[:] = np.einsum("vc->c", np.concatenate(logit_gradients))
        return BatchResult(gradient, statistics, compute_weight_gradient)

    def _run_team(self, join_pass: Callable[[int], None], other_tasks: Sequence[Task]) -> None:
        """Half of the threads start on the pass. The others join it once `other_tasks` are taken."""
        example_count = len(self._inputs)
        member_count = min(get_thread_count(), example_count)
        members = [partial(join_pass, n * example_count // member_count) for n in range(member_count)]
        early_count = get_thread_count() // 2
        call_in_threads(*members[:early_count], *other_tasks, *members[early_count:])


def create_executor(network: SparseNetwork, device: str) -> Executor:
    """`device` is a result of `select_device`. Only a GPU needs PyTorch."""
    if device == "cpu":
        return CpuExecutor(network)
    from shapeparts.nn.sparse.torch_executor import TorchExecutor

    return TorchExecutor(network, device)
