"""The sparse `Backend` for the CPU, whose convolution is a `Program` of one layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from shapeparts.nn.modules import to_array
from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.sparse.kernels import accumulate_weight_gradients, run_backward
from shapeparts.nn.sparse.program import Program
from shapeparts.nn.sparse.pyramid import VoxelPyramid, build_pyramid
from shapeparts.nn.sparse.rows import ROW_WIDTH
from shapeparts.nn.sparse.torch_backend import TorchBackend

NO_AFFINE = np.empty((2, 0), np.float32)


class NumbaBackend(TorchBackend):
    def apply_convolution(self, features: Tensor, weight: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        kernel_size, _, _, in_channels, out_channels = weight.shape
        key = "pyramid", kernel_size
        if key not in coordinate_map.backend_cache:
            coordinate_map.backend_cache[key] = build_pyramid(coordinate_map.coordinates, 1, kernel_size)
        padded_weight = functional.pad(weight, (0, -out_channels % ROW_WIDTH, 0, -in_channels % ROW_WIDTH))
        output = _Convolution.apply(features, padded_weight.flatten(0, 2), coordinate_map.backend_cache[key])
        return output[:, :out_channels]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pyramid: VoxelPyramid) -> Tensor:
        offset_count, _, out_channels = ctx.weight_shape = weight.shape
        ctx.in_channels = features.shape[1]
        ctx.program = Program(ctx.in_channels)
        planes = ctx.program.add_convolution(ctx.program.input_planes, 0, offset_count, out_channels)
        ctx.weights = to_array(weight).ravel()
        ctx.output_planes = planes
        ctx.planes = ctx.program.allocate_planes(to_array(features), pyramid)
        ctx.program.run_forward(ctx.weights, NO_AFFINE, ctx.planes)
        return torch.from_numpy(ctx.planes.read_channels(ctx.planes.values, planes))

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        program = ctx.program
        values, gradients, starts, pyramid = planes = ctx.planes
        planes.write_channels(gradients, ctx.output_planes, to_array(output_gradients[0]))
        transposed_weights, weight_gradients = np.zeros((2, len(ctx.weights)), np.float32)
        program.transpose_tiles(ctx.weights, transposed_weights)
        arrays = transposed_weights, NO_AFFINE, values, gradients, NO_AFFINE
        run_backward(program.instructions, *arrays, True, starts, *pyramid)
        accumulate_weight_gradients(program.instructions, weight_gradients, (planes.flatten(),))
        input_gradient = planes.read_channels(gradients, program.input_planes, ctx.in_channels)
        return torch.from_numpy(input_gradient), torch.from_numpy(weight_gradients).view(ctx.weight_shape), None
