"""The `Backend` for a GPU, in plain PyTorch. Kernel launch overhead dominates, so each operation launches few."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from shapeparts.nn.sparse.coordinate_map import CoordinateMap


class TorchBackend:
    def apply_convolution(self, features: Tensor, weight: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        neighbor_table = _get_neighbor_table(coordinate_map, len(weight), features.device)
        return _Convolution.apply(features, weight, neighbor_table)

    def apply_batch_norm_relu(self, features: Tensor, batch_norm: nn.BatchNorm1d) -> Tensor:
        # Calling the module would launch one more kernel, to increment num_batches_tracked.
        return functional.batch_norm(
            features,
            batch_norm.running_mean,
            batch_norm.running_var,
            batch_norm.weight,
            batch_norm.bias,
            batch_norm.training,
            batch_norm.momentum or 0,
            batch_norm.eps,
        ).relu()

    def apply_max_pool(self, features: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        coarse_map, _ = coordinate_map.downsampled
        parent_indices = _get_parent_indices(coordinate_map, features.device)
        output = features.new_full((len(coarse_map), features.shape[1]), -torch.inf)
        return output.scatter_reduce(0, parent_indices[:, None].expand_as(features), features, "amax")

    def upsample_and_concatenate(self, coarse: Tensor, fine: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        parent_indices = _get_parent_indices(coordinate_map, fine.device)
        return torch.cat([coarse.index_select(0, parent_indices), fine], 1)


def _get_neighbor_table(coordinate_map: CoordinateMap, kernel_size: int, device: torch.device) -> Tensor:
    return _get_device_copy(
        coordinate_map, f"neighbors-{kernel_size}", device, lambda: coordinate_map.compute_neighbor_table(kernel_size)
    )


def _get_parent_indices(coordinate_map: CoordinateMap, device: torch.device) -> Tensor:
    return _get_device_copy(coordinate_map, "parents", device, lambda: coordinate_map.downsampled[1].astype(np.int64))


def _get_device_copy(
    coordinate_map: CoordinateMap, name: str, device: torch.device, compute_array: Callable[[], np.ndarray]
) -> Tensor:
    """Return `compute_array()` on `device`. It is cached in `coordinate_map`, so all layers share one transfer."""
    key = (name, device)
    if key not in coordinate_map.backend_cache:
        coordinate_map.backend_cache[key] = torch.from_numpy(compute_array()).to(device, non_blocking=True)
    return coordinate_map.backend_cache[key]


def _gather_neighbors(features: Tensor, neighbor_table: Tensor) -> Tensor:
    """Return the (N, offsets * C) concatenated features of each voxel's neighbors (im2col), with 0 for empty ones."""
    padded_features = functional.pad(features, (0, 0, 1, 0))
    return padded_features[neighbor_table].flatten(1)


class _Convolution(torch.autograd.Function):
    """Neighborhoods are symmetric under negation of the offset, so the backward pass needs no scatter."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, neighbor_table: Tensor) -> Tensor:
        ctx.save_for_backward(features, weight, neighbor_table)
        return _gather_neighbors(features, neighbor_table) @ weight.flatten(0, 3)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None]:
        features, weight, neighbor_table = ctx.saved_tensors
        neighbor_gradients = _gather_neighbors(gradients[0], neighbor_table)
        transposed_weight = weight.mT.flip(0, 1, 2)
        transposed_weight_gradient = (neighbor_gradients.T @ features).view(transposed_weight.shape)
        weight_gradient = transposed_weight_gradient.flip(0, 1, 2).mT
        if not ctx.needs_input_grad[0]:
            return None, weight_gradient, None
        return neighbor_gradients @ transposed_weight.flatten(0, 3), weight_gradient, None
