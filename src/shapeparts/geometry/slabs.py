"""Slabs of a shape's bounding box, and descriptors of the surface within them."""

from typing import NamedTuple

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.geometry.occupancy import add_trilinear_weights
from shapeparts.geometry.voxelization import compute_bounds

SLAB_COUNT = 9  # along each axis, from one face of the box to the other
SLAB_WIDTHS = 0.05, 0.1, 0.2  # fractions of the box's extent
GRID_SIZE = 4


class Slab(NamedTuple):
    """The points whose `compute_box_coordinates` on `axis` are near `center`."""

    axis: int
    center: float
    is_mirrored: bool

    def test_points(self, points: np.ndarray) -> np.ndarray:
        """Return the mask of a shape's (N, 3) `points` that lie in the widest slab."""
        coordinates = compute_box_coordinates(points, np.full(3, self.is_mirrored))[:, self.axis]
        width = max(SLAB_WIDTHS)
        return np.abs(coordinates - self.center * (1 - width) - width / 2) <= width / 2 + 1e-6


def compute_box_coordinates(points: np.ndarray, mirror_mask: np.ndarray) -> np.ndarray:
    """Return (N, 3) coordinates from 0 to 1 in the bounding box of `points`.

    On the axes in `mirror_mask`, 0 is the box's center and 1 is either face.
    """
    low, high = compute_bounds(points)
    coordinates = (points - low) / (high - low + 1e-6)
    return np.where(mirror_mask, np.abs(2 * coordinates - 1), coordinates)


def compute_slab_descriptors(coordinates: np.ndarray) -> np.ndarray:
    """Return (3, SLAB_COUNT, widths, GRID_SIZE³) descriptors of a shape, from its `compute_box_coordinates`."""
    widths = np.array(SLAB_WIDTHS)
    starts = np.linspace(0, 1, SLAB_COUNT)[:, None] * (1 - widths)
    intervals = np.stack([starts, starts + widths], 2).reshape(-1, 2)
    histograms = np.zeros((3, len(intervals), GRID_SIZE, GRID_SIZE, GRID_SIZE), np.float32)
    for axis in range(3):
        sorted_coordinates = coordinates.take(coordinates[:, axis].argsort(), 0)
        index_ranges = sorted_coordinates[:, axis].searchsorted(intervals + np.array([0, 1e-6]))
        _fill_histograms(histograms[axis], sorted_coordinates, axis, intervals, index_ranges)
    descriptors = histograms.reshape(3, SLAB_COUNT, len(SLAB_WIDTHS), -1)
    return np.sqrt(descriptors / np.maximum(1, descriptors.sum(3, keepdims=True)))


@compile_kernel(fastmath=True)
def _fill_histograms(
    histograms: np.ndarray, sorted_coordinates: np.ndarray, axis: int, intervals: np.ndarray, index_ranges: np.ndarray
) -> None:
    """Add to each slab's trilinear histogram its points, which are a range of `sorted_coordinates`.

    Across `axis`, the grid covers those points' own bounds, so the rest of the shape does not affect the result.
    """
    origin = np.empty(3)
    scales = np.empty(3)
    for n in range(len(histograms)):
        points = sorted_coordinates[index_ranges[n, 0] : index_ranges[n, 1]]
        low, high = compute_bounds(points)
        low[axis] = intervals[n, 0] - 1e-6
        high[axis] = intervals[n, 1]
        for i in range(3):
            origin[i] = low[i]
            scales[i] = (GRID_SIZE - 1) / (high[i] - low[i] + 1e-4)
        add_trilinear_weights(histograms[n], points, origin, scales)
