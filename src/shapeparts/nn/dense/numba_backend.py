"""The dense `Backend` for the CPU: the Numba kernels as PyTorch autograd functions.

Outputs are allocated by NumPy, which requests huge pages: otherwise page faults cost as much as a kernel.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shapeparts.nn.dense import kernels, winograd
from shapeparts.nn.dense.batch_norm import BatchNormReLU
from shapeparts.nn.dense.torch_backend import DenseBackend
from shapeparts.nn.modules import to_array
from shapeparts.nn.sparse.coordinate_map import CoordinateMap


class PlanarBackend(DenseBackend):
    def apply_convolution(self, features: Tensor, weight: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        if any(size % winograd.GRID_SIZE_MULTIPLE for size in features.shape[2:]):
            return super().apply_convolution(features, weight, coordinate_map)
        padding = (winograd.KERNEL_SIZE - len(weight)) // 2
        return _Convolution.apply(features, functional.pad(weight, [0] * 4 + [padding] * 6))

    def apply_batch_norm_relu(self, features: Tensor, batch_norm: nn.BatchNorm1d) -> Tensor:
        return BatchNormReLU.apply(features, batch_norm.weight, batch_norm.bias, batch_norm)

    def apply_max_pool(self, features: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        return _MaxPool.apply(features)

    def upsample_and_concatenate(self, coarse: Tensor, fine: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        return _UpsampleConcatenate.apply(coarse, fine)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight)
        return torch.from_numpy(winograd.convolve_grids(to_array(features), to_array(weight)))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor]:
        features, weight = map(to_array, ctx.saved_tensors)
        output_gradient = to_array(gradients[0])
        weight_gradient = torch.from_numpy(winograd.compute_weight_gradient(features, output_gradient))
        if not ctx.needs_input_grad[0]:
            return None, weight_gradient
        transposed_weight = np.flip(weight, (0, 1, 2)).mT
        return torch.from_numpy(winograd.convolve_grids(output_gradient, transposed_weight)), weight_gradient


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor) -> Tensor:
        ctx.input_shape = features.shape
        output = np.empty([*features.shape[:2], *(size // 2 for size in features.shape[2:])], np.float32)
        ctx.argmax = np.empty(output.shape, np.uint8)
        kernels.apply_max_pool(to_array(features), output, ctx.argmax)
        return torch.from_numpy(output)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        input_gradient = np.zeros(ctx.input_shape, np.float32)
        kernels.backpropagate_max_pool(to_array(gradients[0]), ctx.argmax, input_gradient)
        return torch.from_numpy(input_gradient)


class _UpsampleConcatenate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, coarse: Tensor, fine: Tensor) -> Tensor:
        ctx.coarse_shape = coarse.shape
        channel_count = coarse.shape[1] + fine.shape[1]
        output = torch.from_numpy(np.empty((len(fine), channel_count, *fine.shape[2:]), np.float32))
        kernels.upsample_grids(to_array(coarse), output.numpy())
        output[:, coarse.shape[1] :] = fine
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        coarse_gradient = np.zeros(ctx.coarse_shape, np.float32)
        kernels.backpropagate_upsampling(to_array(gradients[0]), coarse_gradient)
        return torch.from_numpy(coarse_gradient), gradients[0][:, ctx.coarse_shape[1] :]
