"""Coarse occupancy descriptors: unit vectors whose dot product is the Bhattacharyya coefficient of two clouds."""

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.geometry.voxelization import compute_bounds

GRID_SIZE = 8
CELL_COUNT = GRID_SIZE**3


@compile_kernel()
def compute_cell_indices(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return each point's flat index in a grid over the box from `low` to `high`. Outside points are clamped."""
    cell_indices = np.zeros(len(points), np.int64)
    for i in range(len(points)):
        for axis in range(3):
            fraction = (points[i, axis] - low[axis]) / (high[axis] - low[axis] + 1e-9)
            cell_indices[i] = cell_indices[i] * GRID_SIZE + min(GRID_SIZE - 1, max(0, int(fraction * GRID_SIZE)))
    return cell_indices


def compute_occupancy_descriptor(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the (CELL_COUNT,) square root of the fraction of `points` in each cell of the box."""
    counts = np.bincount(compute_cell_indices(points, low, high), minlength=CELL_COUNT)
    return np.sqrt(counts.astype(np.float32) / np.float32(max(1, len(points))))


def compute_padded_descriptor(points: np.ndarray, mask: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Return the descriptor of points[mask], in a box halfway between all points' bounding box and bounding cube."""
    low, high = compute_bounds(points)
    padding = ((high - low).max() - (high - low)) / 4
    return compute_occupancy_descriptor(points[mask], low - padding, high + padding)


@compile_kernel(fastmath=True)
def add_trilinear_weights(grid: np.ndarray, points: np.ndarray, origin: np.ndarray, scales: np.ndarray) -> None:
    """Add a weight of 1 to `grid` at each of (points - origin) * scales, which must be below its last index."""
    for n in range(len(points)):
        x = (points[n, 0] - origin[0]) * scales[0]
        y = (points[n, 1] - origin[1]) * scales[1]
        z = (points[n, 2] - origin[2]) * scales[2]
        for i in range(int(x), int(x) + 2):
            for j in range(int(y), int(y) + 2):
                for k in range(int(z), int(z) + 2):
                    grid[i, j, k] += (1 - abs(x - i)) * (1 - abs(y - j)) * (1 - abs(z - k))


def compute_smooth_descriptor(points: np.ndarray) -> np.ndarray:
    """Return a descriptor with trilinear weights, which is continuous in the points. Model files store these."""
    low, high = compute_bounds(points)
    # A blend of the bounding box and the bounding cube retains part of the aspect ratio.
    box_extents = (high - low).astype(float)
    extents = 0.7 * box_extents + (0.301 * box_extents.max() + 1e-6)
    scales = (GRID_SIZE - 1) / extents
    origin = (low + high - extents) / 2
    grid = np.zeros((GRID_SIZE, GRID_SIZE, GRID_SIZE), np.float32)
    add_trilinear_weights(grid, points, origin, scales)
    return np.sqrt(grid.ravel() / np.float32(len(points)))


def compute_cell_permutations(symmetries: np.ndarray) -> np.ndarray:
    """Return (S, CELL_COUNT) indices such that descriptor(points @ symmetries[s]) is descriptor(points)[indices[s]]."""
    center = (GRID_SIZE - 1) / 2
    cells = np.indices([GRID_SIZE] * 3).reshape(3, -1).T - center
    strides = [GRID_SIZE**2, GRID_SIZE, 1]
    return ((cells @ symmetries.mT + center) @ strides).round().astype(np.int64)
