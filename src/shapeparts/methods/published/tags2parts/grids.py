"""Batches of occupancy grids, and the paper's pooling and symmetrization of segmentation maps."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import Tensor

from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.sampling import SurfaceSample
from shapeparts.methods.published.tags2parts.config import Paper
from shapeparts.nn.backends import Backend, select_backend
from shapeparts.nn.dense_backend import DenseBackend, get_dense_coordinate_map
from shapeparts.nn.isolation import isolate_torch_state
from shapeparts.nn.sparse.coordinate_map import CoordinateMap, merge_coordinates
from shapeparts.nn.wunet import WUNet

BATCH_SIZE = 5


def compute_voxel_coordinates(sample: SurfaceSample, grid_size: int) -> np.ndarray:
    return ((sample.points + 0.5) * grid_size).astype(np.int32)


def configure_threads(config: Paper) -> AbstractContextManager[None]:
    """Return the context for running the network. Dense convolutions use PyTorch's threads, and sparse ones Numba's."""
    return isolate_torch_state(multithreaded=not config.sparse)


class GridBatch:
    """The network's input for some shapes. Outputs are read at occupied voxels only, which is the paper's mask."""

    def __init__(self, shape_voxels: Sequence[np.ndarray], config: Paper, network: WUNet) -> None:
        self.network = network
        shape_count = len(shape_voxels)
        shape_indices = np.repeat(np.arange(shape_count, dtype=np.int32), list(map(len, shape_voxels)))
        self.occupied_map = CoordinateMap(np.c_[shape_indices, np.concatenate(shape_voxels)])
        if config.sparse:
            self.coordinate_map = self.occupied_map
            occupied_rows = np.arange(len(shape_indices))
        else:
            self.coordinate_map = get_dense_coordinate_map(shape_count, config.grid)
            occupied_rows = self.occupied_map.coordinates @ config.grid ** np.arange(4)[::-1]
        self.occupied_rows = torch.from_numpy(occupied_rows).to(network.device)
        self.occupancy = torch.zeros(len(self.coordinate_map), 1, device=network.device)
        self.occupancy.index_fill_(0, self.occupied_rows, 1)
        self.backend: Backend = select_backend(self.occupancy) if config.sparse else DenseBackend()

    def extract_features(self) -> Tensor:
        """Return the (voxels, channels) output of the last U-Net."""
        return self.network.extract_features(self.occupancy, self.coordinate_map, self.backend)

    def pool_features(self) -> Tensor:
        """Return the (shapes, channels) global maxima of the last U-Net's output."""
        return _compute_shape_maxima(self.extract_features(), self.coordinate_map)

    def compute_logits(self) -> Tensor:
        """Return (occupied voxels, branches) logits."""
        return self.network(self.occupancy, self.coordinate_map, self.backend).index_select(0, self.occupied_rows)

    def pool_maps(self, maps: Tensor, kernel_size: int) -> Tensor:
        """Return the (shapes, branches) global maxima of `maps` after average pooling, where empty voxels are 0."""
        block_coordinates, block_indices = merge_coordinates(
            self.occupied_map.coordinates, kernel_size.bit_length() - 1
        )
        index = torch.from_numpy(block_indices.astype(np.int64)).to(maps.device)
        block_sums = maps.new_zeros(len(block_coordinates), maps.shape[1]).index_add(0, index, maps)
        return _compute_shape_maxima(block_sums, CoordinateMap(block_coordinates)) / kernel_size**3

    def split_by_shape(self, values: Tensor) -> list[np.ndarray]:
        return np.split(values.detach().cpu().numpy(), self.occupied_map.shape_offsets[1:-1])


def _compute_shape_maxima(values: Tensor, coordinate_map: CoordinateMap) -> Tensor:
    voxel_counts = np.diff(coordinate_map.shape_offsets).tolist()
    return torch.stack([shape_values.max(0).values for shape_values in values.split(voxel_counts)])


def reflect_values(voxels: np.ndarray, values: np.ndarray, grid_size: int, axis: int) -> np.ndarray:
    """Return the (N, C) `values` at the reflection of each of the (N, 3) `voxels`; 0 where that is empty."""
    grid = np.zeros((grid_size, grid_size, grid_size, values.shape[1]), values.dtype)
    grid[*voxels.T] = values
    return np.flip(grid, axis)[*voxels.T]


def estimate_mirror_axis(shape_voxels: Sequence[np.ndarray], grid_size: int) -> int:
    """Return the axis whose reflection preserves the most occupancy. The paper takes the plane as given."""

    def compute_overlap(axis: int) -> float:
        return sum(
            reflect_values(voxels, np.ones((len(voxels), 1), bool), grid_size, axis).mean()
            for voxels in subsample_by_stride(shape_voxels, 64)
        )

    return max(range(3), key=compute_overlap)
