"""The `Executor` for a GPU. The parameters, the examples and the loss stay on the host."""

import math
import threading
from collections.abc import Sequence
from itertools import accumulate, batched, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shapeparts.nn.isolation import isolate_torch_state
from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.sparse.executor import BatchResult, Task
from shapeparts.nn.sparse.network import HEAD_BLOCK, KERNEL_SIZE, SparseInput, SparseNetwork
from shapeparts.nn.sparse.stages import BATCH_NORM_EPSILON
from shapeparts.nn.sparse.torch_backend import TorchBackend
from shapeparts.nn.wunet_wiring import Block, run_unets
from shapeparts.runtime.threads import call_in_threads

_device_lock = threading.Lock()  # threads that launch kernels together would only contend for the GIL


class TorchExecutor:
    def __init__(self, network: SparseNetwork, device: str) -> None:
        self._network = network
        self._device = device

    def compute_logits(self, inputs: Sequence[SparseInput]) -> list[np.ndarray]:
        with _device_lock, isolate_torch_state(), torch.no_grad():
            return _split_by_input(_ForwardPass(self._network, inputs, self._device, is_training=False).logits, inputs)

    def prepare_input(self, voxels: SparseInput) -> SparseInput:
        return voxels

    @isolate_torch_state()
    def run_forward(self, inputs: Sequence[SparseInput]) -> list[np.ndarray]:
        self._forward_pass = _ForwardPass(self._network, inputs, self._device, is_training=True)
        return _split_by_input(self._forward_pass.logits, inputs)

    @isolate_torch_state()
    def run_backward(self, logit_gradients: Sequence[np.ndarray], other_tasks: Sequence[Task]) -> BatchResult:
        forward_pass = self._forward_pass
        logit_gradient = torch.from_numpy(np.concatenate(logit_gradients, dtype=np.float32)).to(self._device)
        # Autograd's own thread would have no CUDA context, which cuBLAS warns of.
        with torch.autograd.set_multithreading_enabled(False):
            forward_pass.logits.backward(gradient=logit_gradient)
        call_in_threads(*other_tasks)  # while the kernels run
        assert forward_pass.parameters.grad is not None
        gradient = forward_pass.parameters.grad.cpu().numpy()
        return BatchResult(gradient, forward_pass.statistics.cpu().numpy().reshape(2, -1))


class _ForwardPass:
    """The `Operations` on tensors, and their results on one batch."""

    def __init__(self, network: SparseNetwork, inputs: Sequence[SparseInput], device: str, is_training: bool) -> None:
        self._is_training = is_training
        coordinates = np.concatenate([voxels.coordinates for voxels in inputs])
        coordinates[:, 0] = np.repeat(range(len(inputs)), [len(voxels.coordinates) for voxels in inputs])
        self._coordinate_maps = CoordinateMap(coordinates).list_levels(len(network.config.widths))
        self._backend = TorchBackend()
        self.parameters = torch.from_numpy(network.parameters).to(device).requires_grad_()

        # One split has a much cheaper gradient than a slice for each tensor.
        layers = network.hidden_layers
        layer_count = len(layers)
        widths = [layer.weight_shape[2] for layer in layers]  # with padding
        weight_sizes = [math.prod(layer.weight_shape) for layer in (*layers, network.output_layer)]
        *tensors, output_bias = self.parameters.split([*weight_sizes, *widths, *widths, network.out_channels])
        output_weight = tensors.pop(layer_count).view(network.output_layer.weight_shape[1:])
        # In training, a momentum of 1 replaces these with the batch's.
        self.statistics = torch.from_numpy(network.norm_statistics.flatten()).to(device)
        statistics = self.statistics.split(2 * widths)
        self._layer_tensors = zip(*batched([*tensors, *statistics], layer_count, strict=True), strict=True)

        features = torch.from_numpy(np.concatenate([voxels.features for voxels in inputs])).to(device)
        features = functional.pad(features, (0, layers[0].weight_shape[1] - network.in_channels))
        features = self.apply_block(HEAD_BLOCK, run_unets(network.config, self, features))
        self.logits = torch.addmm(output_bias, features, output_weight[:, : network.out_channels])

    def apply_block(self, block: Block, features: Tensor) -> Tensor:
        for weight, norm_weight, norm_bias, mean, variance in islice(self._layer_tensors, block.layer_count):
            kernel = weight.view(*[KERNEL_SIZE] * 3, -1, len(mean))
            x = self._backend.apply_convolution(features, kernel, self._coordinate_maps[block.level])
            norm_tensors = mean, variance, norm_weight, norm_bias
            features = functional.batch_norm(x, *norm_tensors, self._is_training, 1, BATCH_NORM_EPSILON).relu()
        return features

    def apply_max_pool(self, features: Tensor, level: int) -> Tensor:
        return self._backend.apply_max_pool(features, self._coordinate_maps[level])

    def concatenate_channels(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], 1)

    def upsample_and_concatenate(self, coarse: Tensor, fine: Tensor, level: int) -> Tensor:
        return self._backend.upsample_and_concatenate(coarse, fine, self._coordinate_maps[level])


def _split_by_input(logits: Tensor, inputs: Sequence[SparseInput]) -> list[np.ndarray]:
    stops = list(accumulate(len(voxels.coordinates) for voxels in inputs))
    return np.split(logits.detach().cpu().numpy(), stops[:-1])
