"""The network's input: voxel coordinates and features, test views and augmentation."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.methods.voxels.voxelizer import (
    GLOBAL_POSITION_FEATURES,
    MIN_POINT_COUNT,
    POSITION_DROPOUT_RATE,
    Voxelizer,
)

RESOLUTION = 8
IDENTITY_ONLY = CUBE_ROTATIONS[:1]
MIRROR_IN_X = np.array([np.eye(3), np.diag([-1, 1, 1])], np.float32)
# Each of these has its own voxel. Their bounding box has the extents (1, 0.5, 0.25).
POINTS = np.array([[-0.5, -0.25, -0.125], [0.5, 0.25, 0.125], [0.1, 0.05, -0.1]], np.float32)


def build_voxelizer(symmetries=IDENTITY_ONLY, any_orientation=False):
    return Voxelizer(RESOLUTION, 1000, symmetries, any_orientation)


def sample_cloud(point_count, seed=0):
    return (np.random.default_rng(seed).uniform(-0.5, 0.5, (point_count, 3)) * [1, 0.6, 0.3]).astype(np.float32)


def get_point_features(cloud):
    return cloud.gather_per_point(cloud.voxels.features)


def sample_point_features(voxelize, count):
    """Return the (count, points, features) results of a random `voxelize` of POINTS."""
    rng = np.random.default_rng(0)
    return np.array([get_point_features(voxelize(POINTS, rng)) for _ in range(count)])


def get_point_coordinates(cloud):
    return cloud.voxels.coordinates[cloud.point_voxel_indices]


def test_features_are_positions_in_voxel_cube_and_box():
    cloud = build_voxelizer().voxelize_view(POINTS)
    assert get_point_coordinates(cloud).tolist() == [[0, 0, 0, 0], [0, 8, 4, 2], [0, 5, 2, 0]]
    expected_features = [1, -0.4, 0.8, 0.4, 0.3, 0.15, -0.3, 0.3, 0.3, -1.2]
    assert get_point_features(cloud)[2] == pytest.approx(expected_features, abs=1e-5)


def test_voxel_features_are_means_over_points():
    points = np.concatenate([POINTS, POINTS[2:] + np.float32([0.02, 0, 0])])
    cloud = build_voxelizer().voxelize_view(points)
    assert len(cloud.voxels.features) == 3
    assert get_point_features(cloud)[2, [0, 4]] == pytest.approx([1, 3 * 0.11])


def test_position_is_unsigned_along_mirror_axis():
    voxelizer = build_voxelizer(MIRROR_IN_X)
    assert voxelizer.mirror_mask.tolist() == [True, False, False]
    assert get_point_features(voxelizer.voxelize_view(POINTS))[0, 4:7] == pytest.approx([1.5, -0.75, -0.375])


def test_sum_per_voxel_is_adjoint_of_gather_per_point():
    cloud = build_voxelizer().voxelize_view(sample_cloud(300))
    point_values = np.random.default_rng(1).random((300, cloud.voxels.features.shape[1]), np.float32)
    expected = (point_values * get_point_features(cloud)).sum()
    assert (cloud.sum_per_voxel(point_values) * cloud.voxels.features).sum().item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("symmetry_count", [2, 5, 24])
def test_views_cover_every_symmetry(symmetry_count):
    # Without reflections, the features hold signed positions.
    voxelizer = build_voxelizer(CUBE_ROTATIONS[:symmetry_count])
    views = [voxelizer.voxelize_view(POINTS, view_index) for view_index in range(symmetry_count)]
    corner_positions = np.array([get_point_features(view)[1, 4:7] for view in views])
    expected_positions = 3 * POINTS[1] @ voxelizer.symmetries
    assert sorted(corner_positions.round(3).tolist()) == sorted(expected_positions.round(3).tolist())


def test_views_shift_the_grid():
    voxelizer = build_voxelizer()
    first_features, second_features = (get_point_features(voxelizer.voxelize_view(POINTS, i)) for i in (0, 1))
    assert (np.abs(first_features[:, 1:4] - second_features[:, 1:4]) > 0.1).all()
    assert first_features[:, GLOBAL_POSITION_FEATURES] == pytest.approx(second_features[:, GLOBAL_POSITION_FEATURES])


def test_any_orientation_pose_is_rotation_invariant_up_to_sign():
    voxelizer = build_voxelizer(any_orientation=True)
    points = sample_cloud(500)
    normalized_points = voxelizer.normalize_pose(Rotation.random(rng=0).apply(points))
    assert np.abs(normalized_points) == pytest.approx(np.abs(voxelizer.normalize_pose(points)), abs=1e-4)
    assert np.abs(normalized_points).max() == pytest.approx(0.5, abs=1e-3)


def test_augmentation_applies_symmetries_and_bounded_scaling():
    symmetries = np.array([np.eye(3), np.diag([-1, 1, -1])], np.float32)
    corner_positions = sample_point_features(build_voxelizer(symmetries).voxelize_augmented, 200)[:, 1, 4:7]
    assert 0.4 < (corner_positions[:, 0] < 0).mean() < 0.6
    relative_scales = corner_positions[:, 1] / 0.75
    assert 0.85 / 1.15 < relative_scales.min() < 0.85
    assert 1.15 < relative_scales.max() < 1.15 / 0.85


def test_scale_range_bounds_the_scaling():
    voxelize = partial(build_voxelizer().voxelize_augmented, scale_range=0.3)
    relative_scales = sample_point_features(voxelize, 200)[:, 1, 5] / 0.75
    assert 0.7 / 1.3 < relative_scales.min() < 0.85 / 1.15
    assert 1.15 / 0.85 < relative_scales.max() < 1.3 / 0.7


def test_padding_offsets_and_shrinks_positions():
    padding = np.zeros((2, 3))
    padding[1, 1] = 0.5  # above the shape
    cloud = build_voxelizer().voxelize_augmented(POINTS, np.random.default_rng(0), padding)
    assert get_point_features(cloud)[:2, 8] == pytest.approx([-1.5, 0.5], abs=1e-5)


def test_random_padding_is_symmetric_only_along_mirror_axis():
    features = sample_point_features(build_voxelizer(MIRROR_IN_X).voxelize_with_position_dropout, 50)
    distances = np.abs(features[:, :, 4:7])
    asymmetry = np.abs(distances[:, 0] - distances[:, 1]).max(0)  # between the opposite corners
    assert (asymmetry > 1e-4).tolist() == [False, True, True]


def test_position_dropout_zeroes_only_global_positions_of_whole_clouds():
    features = sample_point_features(build_voxelizer().voxelize_with_position_dropout, 500)
    is_zero = features[:, :, GLOBAL_POSITION_FEATURES] == 0
    assert (is_zero.any((1, 2)) == is_zero.all((1, 2))).all()
    assert is_zero.mean() == pytest.approx(POSITION_DROPOUT_RATE, abs=0.06)
    assert (features[:, :, :4] != 0).all()


@pytest.mark.parametrize(
    ("point_count", "expected_min_count", "expected_max_count"),
    [(150, 150, 150), (250, MIN_POINT_COUNT, 250), (1000, 400, 1000), (10_000, 400, 1000)],
)
def test_point_dropout_covers_range_of_densities(point_count, expected_min_count, expected_max_count):
    rng = np.random.default_rng(0)
    counts = [len(build_voxelizer().sample_point_indices(point_count, rng)) for _ in range(200)]
    assert min(counts) == pytest.approx(expected_min_count, rel=0.12)
    assert max(counts) == pytest.approx(expected_max_count, rel=0.12)
