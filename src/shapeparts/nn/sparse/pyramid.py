"""The index arrays that the CPU's kernels need for one input, at every level of a network."""

from typing import NamedTuple

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.nn.sparse.convolution import PAIR_GROUP_SIZE
from shapeparts.nn.sparse.coordinate_map import build_index_grid, merge_coordinates
from shapeparts.nn.sparse.rows import ROW_WIDTH


class VoxelPyramid(NamedTuple):
    """Level 0 is the input's voxels, and each further level has half the resolution.

    A pair is a source voxel and the target voxel whose neighbor it is. Each list of pairs is padded to a multiple of
    PAIR_GROUP_SIZE with pairs of a dummy voxel, which follows the level's last voxel.
    """

    voxel_counts: np.ndarray  # (levels,)
    parent_indices: np.ndarray  # (levels, voxels) in the next level
    pairs: np.ndarray  # (pairs, 2) uint32 voxel indices, times ROW_WIDTH
    pair_starts: np.ndarray  # (levels, offsets + 1): the pairs of level l and offset k run from [l, k] to [l, k + 1]


def build_pyramid(coordinates: np.ndarray, level_count: int, kernel_size: int) -> VoxelPyramid:
    """`coordinates` are those of a `CoordinateMap`. The offsets are in the order of `conv3d`'s weights."""
    offset_count = kernel_size**3
    pyramid = VoxelPyramid(
        np.empty(level_count, np.int64),
        np.empty((level_count, len(coordinates)), np.uint32),
        np.empty((level_count * offset_count * (len(coordinates) + PAIR_GROUP_SIZE), 2), np.uint32),
        np.empty((level_count, offset_count + 1), np.int64),
    )
    _fill_pyramid(coordinates, kernel_size, *pyramid)
    return pyramid


@compile_kernel()
def _fill_pyramid(
    coordinates: np.ndarray,
    kernel_size: int,
    voxel_counts: np.ndarray,
    parent_indices: np.ndarray,
    pairs: np.ndarray,
    pair_starts: np.ndarray,
) -> None:
    pair_count = np.uint64(0)  # unsigned indices avoid Numba's check for negative ones
    for level in range(len(voxel_counts)):
        keys, index_grid, key_deltas = build_index_grid(coordinates, kernel_size)
        voxel_counts[level] = len(keys)
        pair_starts[level, 0] = pair_count
        for k in range(len(key_deltas)):
            opposite = len(key_deltas) - 1 - k
            if opposite < k:  # it has the same pairs, reversed
                for n in range(np.uint64(pair_starts[level, opposite]), np.uint64(pair_starts[level, opposite + 1])):
                    pairs[pair_count, 0] = pairs[n, 1]
                    pairs[pair_count, 1] = pairs[n, 0]
                    pair_count += np.uint64(1)
            else:
                key_delta = key_deltas[k]
                for i in range(len(keys)):
                    # Branchless compaction: a branch on occupancy would be mispredicted half the time.
                    neighbor = np.int64(index_grid[np.uint64(keys[i] + key_delta)])
                    pairs[pair_count, 0] = (neighbor - 1) * ROW_WIDTH
                    pairs[pair_count, 1] = i * ROW_WIDTH
                    pair_count += np.uint64(neighbor > 0)
            while pair_count % np.uint64(PAIR_GROUP_SIZE):
                pairs[pair_count, 0] = len(keys) * ROW_WIDTH
                pairs[pair_count, 1] = len(keys) * ROW_WIDTH
                pair_count += np.uint64(1)
            pair_starts[level, k + 1] = pair_count
        coordinates, level_parent_indices = merge_coordinates(coordinates, np.int64(1))
        for i in range(len(keys)):
            parent_indices[level, i] = level_parent_indices[i]
