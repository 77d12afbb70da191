"""Density-based outlier removal for dense, noisy point clouds."""

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.voxelization import compute_bounding_cube, compute_voxel_keys

MAX_ITERATION_COUNT = 4
CONVERGED_PITCH_RATIO = 0.9
MEDIAN_SAMPLE_COUNT = 10_000
OUTLIER_DENSITY_FRACTION = 0.03  # of the median density
MAX_OUTLIER_DENSITY = 10  # points in a 3³ neighborhood
MIN_RIDGE_COUNT_FRACTION = 0.3  # of the maximum count in a 3³ neighborhood
MIN_RIDGE_DENSITY_FRACTION = 0.35  # of the maximum density in a 5³ neighborhood


def find_surface_inliers(points: np.ndarray, resolution: int) -> np.ndarray:
    """Return the indices of the (N, 3) `points` that are neither isolated nor in the tails of a surface's noise.

    Surface sampling takes one point per occupied voxel, which would give these few as much weight as the surface.
    """
    inlier_indices = np.arange(len(points))
    # Outliers inflate the bounding cube, so the grid is refitted without them until its pitch converges.
    for _ in range(MAX_ITERATION_COUNT):
        candidates = points[inlier_indices]
        origin, pitch = compute_bounding_cube(candidates, resolution)
        keys = compute_voxel_keys(candidates, origin, pitch, resolution)
        counts = np.bincount(keys, minlength=resolution**3).astype(np.float32).reshape([resolution] * 3)
        density = 3**3 * lazy_scipy.ndimage.uniform_filter(counts, 3, mode="constant")  # points in each 3³ neighborhood

        point_density = density.ravel()[keys]
        median_density = np.median(subsample_by_stride(point_density, MEDIAN_SAMPLE_COUNT))
        is_inlier = point_density > min(MAX_OUTLIER_DENSITY, OUTLIER_DENSITY_FRACTION * median_density)
        inlier_indices = inlier_indices[is_inlier]
        keys = keys[is_inlier]

        _, refitted_pitch = compute_bounding_cube(candidates[is_inlier], resolution)
        if refitted_pitch > CONVERGED_PITCH_RATIO * pitch:
            break
    return inlier_indices[_find_ridge_voxels(counts, density).ravel()[keys]]


def _find_ridge_voxels(counts: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Return a grid mask of the voxels whose point count and density are both comparable to the local maximum."""
    # The pseudocounts 1 and 5 allow for Poisson noise where points are sparse.
    has_high_count = counts + 1 >= MIN_RIDGE_COUNT_FRACTION * lazy_scipy.ndimage.maximum_filter(counts, 3)
    has_high_density = density + 5 >= MIN_RIDGE_DENSITY_FRACTION * lazy_scipy.ndimage.maximum_filter(density, 5)
    return has_high_count & has_high_density
