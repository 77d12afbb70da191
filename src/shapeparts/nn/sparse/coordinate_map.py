"""The occupied voxels of a batch of shapes, with their neighbors and their parents at half the resolution."""

from functools import cached_property
from typing import Any

import numpy as np

from shapeparts.core.jit import compile_kernel


class CoordinateMap:
    """Unique voxels, as (N, 4) non-negative int32 `coordinates` (shape index, x, y, z) sorted by shape index."""

    def __init__(self, coordinates: np.ndarray) -> None:
        self.coordinates = coordinates
        self.backend_cache: dict[object, Any] = {}  # a backend's index arrays, which all its layers share

    def __len__(self) -> int:
        return len(self.coordinates)

    @cached_property
    def downsampled(self) -> tuple[CoordinateMap, np.ndarray]:
        """The coordinate map at half the resolution, and the (N,) index of each voxel's parent in it."""
        coarse_coordinates, parent_indices = merge_coordinates(self.coordinates, 1)
        return CoordinateMap(coarse_coordinates), parent_indices

    def list_levels(self, level_count: int) -> list[CoordinateMap]:
        """Return this map and its successive downsamplings."""
        return [self, *self.downsampled[0].list_levels(level_count - 1)] if level_count > 1 else [self]

    def find_ancestors(self, voxel_indices: np.ndarray, level: int) -> np.ndarray:
        """Return the index of each voxel's ancestor after `level` downsamplings."""
        if level == 0:
            return voxel_indices
        coarse_map, parent_indices = self.downsampled
        return coarse_map.find_ancestors(parent_indices[voxel_indices], level - 1)

    def compute_neighbor_table(self, kernel_size: int) -> np.ndarray:
        """Return the (N, kernel_size³) one-based index of each voxel's neighbor at each offset, or 0 if empty."""
        return _build_neighbor_table(self.coordinates, kernel_size)


@compile_kernel(no_cpython_wrapper=True)
def _compute_linear_keys(coordinates: np.ndarray, shift: int, padding: int) -> tuple[np.ndarray, np.ndarray, int, int]:
    """Index a flattened dense grid by `coordinates >> shift`, with `padding` empty cells around each shape.

    Return the (N,) keys, the zeroed grid, and its x and y strides.
    """
    max_x = 0
    max_y = 0
    max_z = 0
    for i in range(len(coordinates)):
        max_x = max(max_x, coordinates[i, 1])
        max_y = max(max_y, coordinates[i, 2])
        max_z = max(max_z, coordinates[i, 3])
    y_stride = (max_z >> shift) + 1 + padding
    x_stride = ((max_y >> shift) + 1 + padding) * y_stride
    shape_stride = ((max_x >> shift) + 1 + padding) * x_stride
    origin = padding * (x_stride + y_stride + 1)
    keys = np.empty(len(coordinates), np.int64)
    for i in range(len(coordinates)):
        x = coordinates[i, 1] >> shift
        y = coordinates[i, 2] >> shift
        z = coordinates[i, 3] >> shift
        keys[i] = origin + coordinates[i, 0] * shape_stride + x * x_stride + y * y_stride + z
    shape_count = coordinates[-1, 0] + 1
    grid = np.zeros(shape_count * shape_stride + 2 * origin, np.uint32)
    return keys, grid, x_stride, y_stride


@compile_kernel()
def merge_coordinates(coordinates: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
    """Divide x, y and z of the (N, 4) `coordinates` by 2 ** `shift`, and remove duplicates.

    Return the (M, 4) unique rows in order of first occurrence, and the (N,) index of each input row among them.
    """
    keys, index_grid, _, _ = _compute_linear_keys(coordinates, shift, np.int64(0))
    unique_coordinates = np.empty((len(coordinates), 4), np.int32)
    inverse_indices = np.empty(len(coordinates), np.uint32)
    unique_count = 0
    for i in range(len(coordinates)):
        if index_grid[keys[i]] == 0:
            unique_coordinates[unique_count, 0] = coordinates[i, 0]
            for axis in range(1, 4):
                unique_coordinates[unique_count, axis] = coordinates[i, axis] >> shift
            unique_count += 1
            index_grid[keys[i]] = unique_count
        inverse_indices[i] = index_grid[keys[i]] - 1
    return unique_coordinates[:unique_count], inverse_indices


@compile_kernel(no_cpython_wrapper=True)
def build_index_grid(coordinates: np.ndarray, kernel_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N,) keys, a grid of one-based voxel indices by key, and the key delta of each kernel offset."""
    radius = kernel_size // 2
    keys, index_grid, x_stride, y_stride = _compute_linear_keys(coordinates, np.int64(0), radius)
    for i in range(len(keys)):
        index_grid[keys[i]] = i + 1
    key_deltas = np.empty(kernel_size**3, np.int64)
    for k in range(len(key_deltas)):
        dx = k // kernel_size**2 - radius
        dy = k // kernel_size % kernel_size - radius
        dz = k % kernel_size - radius
        key_deltas[k] = dx * x_stride + dy * y_stride + dz
    return keys, index_grid, key_deltas


@compile_kernel()
def _build_neighbor_table(coordinates: np.ndarray, kernel_size: int) -> np.ndarray:
    keys, index_grid, key_deltas = build_index_grid(coordinates, kernel_size)
    neighbor_table = np.empty((len(keys), len(key_deltas)), np.int32)
    for i in range(len(keys)):
        for k in range(len(key_deltas)):
            # An unsigned index avoids Numba's check for negative indices.
            neighbor_table[i, k] = index_grid[np.uint64(keys[i] + key_deltas[k])]
    return neighbor_table
