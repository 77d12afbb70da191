"""Registering a shape to another that has an additional part, by a scale and a translation on each axis."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt

from shapeparts.core.jit import compile_kernel
from shapeparts.geometry.voxelization import compute_bounds

GRID_SIZE = 32
GRID_EXTENT = 1.2  # of a cube around the origin
QUERY_COUNT = 96
ITERATION_COUNT = 4
# Robust loss scales. The target's points are outliers sooner, as its additional part has no counterpart.
SOURCE_SCALE = 0.06
TARGET_SCALE = 0.03
MIN_SCALE = 0.35
MAX_SCALE = 2.5
# The additional part may extend the bounding box. Each initial guess omits these (2, 3) fractions of the target's.
CROPS = np.concatenate([np.zeros((1, 6)), 0.15 * np.eye(6), 0.4 * np.eye(6)]).reshape(-1, 2, 3)

_compile_helper = compile_kernel(fastmath=True, error_model="numpy", forceinline=True, no_cpython_wrapper=True)


class IndexedCloud(NamedTuple):
    """A surface sample with an approximate nearest-neighbor table."""

    points: np.ndarray  # (N, 3)
    queries: np.ndarray  # (QUERY_COUNT, 3) a random subsample
    nearest_indices: np.ndarray  # (GRID_SIZE,) * 3: a point near each cell


def index_cloud(points: np.ndarray) -> IndexedCloud:
    cells = ((points / GRID_EXTENT + 0.5) * GRID_SIZE).astype(int).clip(0, GRID_SIZE - 1)
    point_indices = np.full((GRID_SIZE,) * 3, -1, np.int32)
    point_indices[*cells.T] = np.arange(len(points))
    nearest_cells = distance_transform_edt(point_indices < 0, return_distances=False, return_indices=True)
    queries = np.random.default_rng(0).choice(points, QUERY_COUNT)
    return IndexedCloud(points, queries, point_indices[*nearest_cells])


@compile_kernel(fastmath=True)
def register_partially(source: IndexedCloud, target: IndexedCloud) -> tuple[float, np.ndarray]:
    """Return the loss and the (2, 3) scales and offsets that map `source` onto a part of `target`, by robust ICP."""
    source_low, source_high = compute_bounds(source.points)
    target_low, target_high = compute_bounds(target.points)
    best_loss = 1e9
    best_transform = np.empty((2, 3))
    for crop in CROPS:
        transform = np.empty((2, 3))
        for axis in range(3):
            extent = target_high[axis] - target_low[axis]
            low = target_low[axis] + crop[0, axis] * extent
            high = target_high[axis] - crop[1, axis] * extent
            scale = min(MAX_SCALE, max(MIN_SCALE, (high - low) / (source_high[axis] - source_low[axis] + 1e-3)))
            transform[0, axis] = scale
            transform[1, axis] = (low + high - scale * (source_low[axis] + source_high[axis])) / 2
        _refine_transform(source, target, transform)
        loss = _refine_transform(source, target, transform)
        if loss < best_loss:
            best_loss = loss
            best_transform = transform
    for _ in range(ITERATION_COUNT):
        best_loss = _refine_transform(source, target, best_transform)
    return best_loss, best_transform


@compile_kernel(fastmath=True)
def compute_residuals(source: IndexedCloud, target: IndexedCloud, transform: np.ndarray) -> np.ndarray:
    """Return the distance from each point of `target` to `source` under `transform`."""
    residuals = np.empty(len(target.points), np.float32)
    for i, point in enumerate(target.points):
        residuals[i] = _compute_squared_error(_match_in_source(source, point, transform), point, transform) ** 0.5
    return residuals


@compile_kernel(fastmath=True, no_cpython_wrapper=True)
def _refine_transform(source: IndexedCloud, target: IndexedCloud, transform: np.ndarray) -> float:
    """Update `transform` by weighted least squares on the matches in both directions. Return its previous loss."""
    moments = np.zeros((5, 3))
    loss = 0.0
    for point in source.queries:
        x = point[0] * transform[0, 0] + transform[1, 0]
        y = point[1] * transform[0, 1] + transform[1, 1]
        z = point[2] * transform[0, 2] + transform[1, 2]
        loss += 2 * _add_match(moments, point, _find_nearest(target, x, y, z), transform, SOURCE_SCALE)
    for point in target.queries:
        loss += _add_match(moments, _match_in_source(source, point, transform), point, transform, TARGET_SCALE)
    for axis in range(3):
        weight, source_sum, target_sum, square_sum, product_sum = moments[:, axis]
        variance = square_sum - source_sum * source_sum / weight
        covariance = product_sum - source_sum * target_sum / weight
        scale = (covariance + 1e-3 * transform[0, axis]) / (variance + 1e-3)  # a flat shape keeps its scale
        transform[0, axis] = min(MAX_SCALE, max(MIN_SCALE, scale))
        transform[1, axis] = (target_sum - transform[0, axis] * source_sum) / weight
    return loss


@_compile_helper
def _add_match(
    moments: np.ndarray, source_point: np.ndarray, target_point: np.ndarray, transform: np.ndarray, loss_scale: float
) -> float:
    """Add a pair of points to the least-squares `moments`, and return its Geman-McClure loss."""
    squared_error = _compute_squared_error(source_point, target_point, transform)
    loss = squared_error / (squared_error + loss_scale**2)
    weight = (1 - loss) ** 2
    for axis in range(3):
        moments[0, axis] += weight
        moments[1, axis] += weight * source_point[axis]
        moments[2, axis] += weight * target_point[axis]
        moments[3, axis] += weight * source_point[axis] * source_point[axis]
        moments[4, axis] += weight * source_point[axis] * target_point[axis]
    return loss


@_compile_helper
def _compute_squared_error(source_point: np.ndarray, target_point: np.ndarray, transform: np.ndarray) -> float:
    squared_error = 0.0
    for axis in range(3):
        squared_error += (source_point[axis] * transform[0, axis] + transform[1, axis] - target_point[axis]) ** 2
    return squared_error


@_compile_helper
def _match_in_source(source: IndexedCloud, target_point: np.ndarray, transform: np.ndarray) -> np.ndarray:
    x = (target_point[0] - transform[1, 0]) / transform[0, 0]
    y = (target_point[1] - transform[1, 1]) / transform[0, 1]
    z = (target_point[2] - transform[1, 2]) / transform[0, 2]
    return _find_nearest(source, x, y, z)


@_compile_helper
def _find_nearest(cloud: IndexedCloud, x: float, y: float, z: float) -> np.ndarray:
    return cloud.points[cloud.nearest_indices[_locate_cell(x), _locate_cell(y), _locate_cell(z)]]


@_compile_helper
def _locate_cell(coordinate: float) -> int:
    return min(GRID_SIZE - 1, max(0, int((coordinate / GRID_EXTENT + 0.5) * GRID_SIZE)))
