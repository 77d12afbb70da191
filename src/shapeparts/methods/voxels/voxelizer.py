"""Converting a point cloud into the network's input, with or without augmentation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.geometry.pose.axes import compute_principal_axes
from shapeparts.geometry.voxelization import compute_bounding_cube, compute_bounds
from shapeparts.nn.sparse.coordinate_map import merge_coordinates
from shapeparts.nn.sparse.network import SparseInput

# A constant 1, then the position within the voxel, within the bounding cube and within the bounding box.
FEATURE_COUNT = 10
GLOBAL_POSITION_FEATURES = slice(4, None)
POSITION_DROPOUT_RATE = 0.3
PADDING_RATE = 0.6
DEFAULT_SCALE_RANGE = 0.15
MIN_POINT_COUNT = 200  # the expected count after point dropout
# The additive recurrence with these steps covers the unit cube with low discrepancy.
GRID_OFFSET_STEPS = np.array([0.8192, 0.6710, 0.5497])
NO_PADDING = np.zeros((2, 3))


class VoxelizedCloud(NamedTuple):
    voxels: SparseInput  # with FEATURE_COUNT channels
    point_voxel_indices: np.ndarray  # (points,)

    def sum_per_voxel(self, point_values: np.ndarray) -> np.ndarray:
        """Return the (voxels, C) sums of the (points, C) float32 values."""
        return _sum_per_voxel(point_values, self.point_voxel_indices, len(self.voxels.coordinates))

    def gather_per_point(self, voxel_values: np.ndarray) -> np.ndarray:
        """Return the (points, C) values of each point's voxel."""
        return voxel_values.take(self.point_voxel_indices, 0)


@dataclass(frozen=True, eq=False)
class Voxelizer:
    resolution: int  # voxels along a shape's longest side
    max_point_count: int  # in one network input
    symmetries: np.ndarray  # (S, 3, 3) of the collection, the identity first
    any_orientation: bool = False  # if so, each shape is aligned with its own principal axes

    @cached_property
    def mirror_mask(self) -> np.ndarray:
        """(3,) whether the reflection along each axis is one of the symmetries."""
        reflections = [np.diag(signs) for signs in 1 - 2 * np.eye(3)]
        return np.array([(self.symmetries == reflection).all((1, 2)).any() for reflection in reflections])

    def normalize_pose(self, points: np.ndarray) -> np.ndarray:
        """Return a sample's points in the frame that the `voxelize_*` methods expect."""
        if not self.any_orientation:
            return points
        points = points @ compute_principal_axes(points)
        origin, extent = compute_bounding_cube(points, 1)
        return ((points - origin) / extent - 0.5).astype(np.float32)

    def voxelize_view(self, points: np.ndarray, view_index: int = 0) -> VoxelizedCloud:
        """Return one of a fixed sequence of views, which differ in their symmetry and their grid offset."""
        symmetry_count = len(self.symmetries)
        # A stride coprime to the count reaches the quarter rotations early, and eventually every symmetry.
        stride = 5 if symmetry_count % 5 else 1
        transform = self.symmetries[view_index * stride % symmetry_count].astype(float)
        if self.any_orientation and view_index >= symmetry_count:
            transform = _perturb_principal_axes(points, np.random.default_rng(view_index)) @ transform
        return self._voxelize_points(points, transform, (0.5 + view_index * GRID_OFFSET_STEPS) % 1, NO_PADDING)

    def voxelize_augmented(
        self,
        points: np.ndarray,
        rng: np.random.Generator,
        padding: np.ndarray = NO_PADDING,
        scale_range: float = DEFAULT_SCALE_RANGE,
    ) -> VoxelizedCloud:
        """Apply a random symmetry, a scale within `scale_range` of 1 on each axis, and a grid offset."""
        symmetry = self.symmetries[rng.integers(len(self.symmetries))]
        transform = symmetry * rng.uniform(1 - scale_range, 1 + scale_range, 3)
        if self.any_orientation:
            transform = _perturb_principal_axes(points, rng) @ transform
        return self._voxelize_points(points, transform, rng.random(3), padding)

    def voxelize_with_position_dropout(self, points: np.ndarray, rng: np.random.Generator) -> VoxelizedCloud:
        """Augment, pad the bounding box at random, and sometimes zero the global positions.

        Otherwise the seat's relative height predicts whether a chair has a back, and the seat is marked instead.
        """
        padding = NO_PADDING
        if rng.random() < PADDING_RATE:
            padding = rng.random((2, 3)) * (rng.random((2, 3)) < 0.35)
            padding = np.where(self.mirror_mask, padding[0] / 2, padding)
        cloud = self.voxelize_augmented(points, rng, padding)
        if rng.random() < POSITION_DROPOUT_RATE:
            cloud.voxels.features[:, GLOBAL_POSITION_FEATURES] = 0
        return cloud

    def sample_point_indices(self, point_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the indices left by point dropout at a random rate, so that training covers every density."""
        keep_rate = min(1, self.max_point_count / point_count) * min(1, rng.uniform(0.4, 1.4))
        return np.flatnonzero(rng.random(point_count) < max(keep_rate, MIN_POINT_COUNT / point_count))

    def _voxelize_points(
        self, points: np.ndarray, transform: np.ndarray, grid_offset: np.ndarray, padding: np.ndarray
    ) -> VoxelizedCloud:
        points = np.ascontiguousarray(points, np.float32)  # one signature, as each is compiled separately
        features, coordinates, point_voxel_indices = _quantize_points(
            points, transform, grid_offset, padding, self.mirror_mask, self.resolution
        )
        return VoxelizedCloud(SparseInput(features, coordinates), point_voxel_indices)


def _perturb_principal_axes(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the axes after a small linear distortion, which rotates most the axes that are ill-defined."""
    return compute_principal_axes(points, np.eye(3) + 0.07 * rng.normal(size=(3, 3)))


@compile_kernel()
def _sum_per_voxel(point_values: np.ndarray, point_voxel_indices: np.ndarray, voxel_count: int) -> np.ndarray:
    sums = np.zeros((voxel_count, point_values.shape[1]), np.float32)
    for i in range(len(point_values)):
        for channel in range(point_values.shape[1]):
            sums[point_voxel_indices[i], channel] += point_values[i, channel]
    return sums


@compile_kernel(fastmath=True, error_model="numpy")
def _quantize_points(
    points: np.ndarray,
    transform: np.ndarray,
    grid_offset: np.ndarray,
    padding: np.ndarray,
    mirror_mask: np.ndarray,
    resolution: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of a `SparseInput`, whose features are means over points, and each point's voxel index.

    The points are multiplied by `transform`. Their bounding box grows at each end by the (2, 3) fractions `padding`,
    and the grid shifts by `grid_offset`, from 0 to 1 voxels.
    """
    coordinates = np.empty((len(points), 4), np.int32)
    features = np.empty((len(points), FEATURE_COUNT), np.float32)
    transformed = np.empty((len(points), 3), np.float32)
    for i in range(len(points)):
        coordinates[i, 0] = 0
        features[i, 0] = 1
        for axis in range(3):
            transformed[i, axis] = (
                points[i, 0] * transform[0, axis]
                + points[i, 1] * transform[1, axis]
                + points[i, 2] * transform[2, axis]
            )
    low, high = compute_bounds(transformed)
    cube_extent = 1e-9
    for axis in range(3):
        cube_extent = max(cube_extent, (high[axis] - low[axis]) * (1 + padding[0, axis] + padding[1, axis]))
    for axis in range(3):
        extent = high[axis] - low[axis]
        center = (low[axis] + high[axis] + extent * (padding[1, axis] - padding[0, axis])) / 2
        box_extent = max(extent * (1 + padding[0, axis] + padding[1, axis]), cube_extent / resolution)
        for i in range(len(points)):
            grid_position = (transformed[i, axis] - low[axis]) * (resolution / cube_extent) + grid_offset[axis]
            coordinate = int(grid_position)
            position = 3 * (transformed[i, axis] - center)
            position = abs(position) if mirror_mask[axis] else position
            coordinates[i, 1 + axis] = coordinate
            features[i, 1 + axis] = 2 * (grid_position - coordinate) - 1
            features[i, 4 + axis] = position / cube_extent
            features[i, 7 + axis] = position / box_extent
    voxel_coordinates, point_voxel_indices = merge_coordinates(coordinates, np.int64(0))
    voxel_features = _sum_per_voxel(features, point_voxel_indices, len(voxel_coordinates))
    for i in range(len(voxel_features)):
        point_count = voxel_features[i, 0]
        for channel in range(FEATURE_COUNT):
            voxel_features[i, channel] /= point_count
    return voxel_features, voxel_coordinates, point_voxel_indices
