"""Nearest neighbor search on a uniform grid, and inverse distance weighting.

benchmarks/library_alternatives_geometry.py compares it with SciPy's k-d tree.
"""

import numpy as np

from shapeparts.core.grouping import sort_by_id
from shapeparts.core.jit import compile_kernel
from shapeparts.geometry.voxelization import compute_voxel_keys

GRID_SIZE = 24  # cells per axis, so that an occupied cell holds a few points of a surface sample
EPSILON = 1e-12  # keeps the weight finite at distance 0


def interpolate_inverse_distance(points: np.ndarray, values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return (Q, C) means of the (N, C) `values` at each query's 3 nearest `points`, by inverse squared distance.

    The (N, 3) `points` lie in [-0.5, 0.5]³. The (Q, 3) `queries` may lie anywhere.
    """
    order, cell_starts = _sort_by_cell(points)
    return _interpolate_sorted(points[order].astype(float), cell_starts, values[order], queries)


def find_nearest_indices(points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of the nearest of the (N, 3) `points`, which lie in [-0.5, 0.5]³, to each of `queries`."""
    order, cell_starts = _sort_by_cell(points)
    return order[_find_nearest_sorted(points[order].astype(float), cell_starts, queries)]


def _sort_by_cell(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys = compute_voxel_keys(points.astype(float), np.full(3, -0.5), 1 / GRID_SIZE, GRID_SIZE)
    return sort_by_id(keys, GRID_SIZE**3)


@compile_kernel()
def _find_nearest_sorted(sorted_points: np.ndarray, cell_starts: np.ndarray, queries: np.ndarray) -> np.ndarray:
    nearest_indices = np.empty(len(queries), np.int64)
    for i in range(len(queries)):
        neighbors, _ = _find_three_nearest(sorted_points, cell_starts, queries[i, 0], queries[i, 1], queries[i, 2])
        nearest_indices[i] = neighbors[0]
    return nearest_indices


@compile_kernel(error_model="numpy")
def _interpolate_sorted(
    sorted_points: np.ndarray, cell_starts: np.ndarray, values: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """`sorted_points` and their `values` are in row-major order of cells, which start at the offsets `cell_starts`."""
    interpolated = np.empty((len(queries), values.shape[1]), values.dtype)
    for i in range(len(queries)):
        neighbors, squared_distances = _find_three_nearest(
            sorted_points, cell_starts, queries[i, 0], queries[i, 1], queries[i, 2]
        )
        weight_0 = 1 / (squared_distances[0] + EPSILON)
        weight_1 = 1 / (squared_distances[1] + EPSILON)
        weight_2 = 1 / (squared_distances[2] + EPSILON)
        for channel in range(values.shape[1]):
            weighted_sum = weight_0 * values[neighbors[0], channel]
            weighted_sum += weight_1 * values[neighbors[1], channel]
            weighted_sum += weight_2 * values[neighbors[2], channel]
            interpolated[i, channel] = weighted_sum / (weight_0 + weight_1 + weight_2)
    return interpolated


@compile_kernel()
def _get_cell_index(coordinate: float) -> int:
    """Return the index along one axis of the cell that contains `coordinate`, clamped to the grid."""
    return int(min(max((coordinate + 0.5) * GRID_SIZE, 0), GRID_SIZE - 1))


@compile_kernel(inline="always")
def _find_three_nearest(
    sorted_points: np.ndarray, cell_starts: np.ndarray, x: float, y: float, z: float
) -> tuple[tuple[int, int, int], tuple[float, float, float]]:
    """Return the indices of the 3 `sorted_points` nearest to (x, y, z) and their squared distances, nearest first.

    If there are fewer than 3 points, the remaining distances are infinite.
    """
    cell_x = _get_cell_index(x)
    cell_y = _get_cell_index(y)
    cell_z = _get_cell_index(z)
    radius = 1  # in cells
    while True:
        indices = (0, 0, 0)
        squared_distances = (np.inf, np.inf, np.inf)
        for row in range(max(0, cell_x - radius), min(GRID_SIZE, cell_x + radius + 1)):
            for column in range(max(0, cell_y - radius), min(GRID_SIZE, cell_y + radius + 1)):
                # Consecutive cells along z hold consecutive points.
                base_key = (row * GRID_SIZE + column) * GRID_SIZE
                start = cell_starts[base_key + max(0, cell_z - radius)]
                stop = cell_starts[base_key + min(GRID_SIZE, cell_z + radius + 1)]
                for i in range(start, stop):
                    dx = sorted_points[i, 0] - x
                    dy = sorted_points[i, 1] - y
                    dz = sorted_points[i, 2] - z
                    squared_distance = dx * dx + dy * dy + dz * dz
                    if squared_distance < squared_distances[2]:
                        if squared_distance < squared_distances[0]:
                            indices = (i, indices[0], indices[1])
                            squared_distances = (squared_distance, squared_distances[0], squared_distances[1])
                        elif squared_distance < squared_distances[1]:
                            indices = (indices[0], i, indices[1])
                            squared_distances = (squared_distances[0], squared_distance, squared_distances[1])
                        else:
                            indices = (indices[0], indices[1], i)
                            squared_distances = (squared_distances[0], squared_distances[1], squared_distance)
        # Every point outside the searched cells is at least `radius` cells away.
        if squared_distances[2] <= (radius / GRID_SIZE) ** 2 or radius >= GRID_SIZE:
            break
        radius *= 2
    return indices, squared_distances
