import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from shapeparts.geometry.denoising import find_surface_inliers
from shapeparts.geometry.diffusion import _compute_weighted_means, diffuse_values, estimate_normals
from shapeparts.geometry.interpolation import find_nearest_indices, interpolate_inverse_distance
from shapeparts.geometry.point_components import estimate_point_spacing, label_point_components
from shapeparts.geometry.voxelization import compute_bounds

SEEDS = st.integers(0, 2**32 - 1)


def sample_square(point_count, half_side):
    """Return float32 points on a square in the plane z = 0."""
    points = np.random.default_rng(0).uniform(-half_side, half_side, (point_count, 3))
    points[:, 2] = 0
    return points.astype(np.float32)


@given(SEEDS)
def test_components_match_radius_graph(seed):
    points = np.random.default_rng(seed).random((60, 3), np.float32)
    component_count, expected = connected_components(cdist(points, points) <= 0.2)
    component_ids = label_point_components(points, 0.2)
    assert set(component_ids) == set(range(component_count))
    assert np.array_equal(component_ids[:, None] == component_ids, expected[:, None] == expected)


def test_point_spacing_is_square_root_of_area_per_point():
    assert estimate_point_spacing(sample_square(2500, 0.25)) == pytest.approx(0.5 / 50)


@pytest.mark.parametrize("offset", [0.5, -3.0, 1000.0])
def test_point_spacing_accepts_points_outside_the_unit_cube(offset):
    assert estimate_point_spacing(sample_square(2500, 0.25) + offset) == pytest.approx(0.5 / 50, rel=0.15)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_point_spacing_ignores_non_finite_points(value):
    points = sample_square(2500, 0.25)
    invalid_points = np.full((500, 3), value, np.float32)
    assert estimate_point_spacing(np.vstack([points, invalid_points])) == estimate_point_spacing(points)
    assert estimate_point_spacing(invalid_points) == 0


def test_empty_cloud_has_zero_spacing_and_bounds():
    points = np.ones((1, 3), np.float32)[:0]
    assert estimate_point_spacing(points) == 0
    np.testing.assert_array_equal(compute_bounds(points), np.zeros((2, 3)))


@given(SEEDS, st.integers(1, 400) | st.just(3000))
def test_interpolation_weights_three_nearest_points_by_inverse_squared_distance(seed, point_count):
    rng = np.random.default_rng(seed)
    points = rng.random((point_count, 3), np.float32) - 0.5
    values = rng.random((point_count, 2))
    queries = rng.normal(0, 0.5, (50, 3))
    distances, neighbor_indices = KDTree(points).query(queries, [1, 2, 3][:point_count])
    weights = distances**-2 / (distances**-2).sum(axis=1, keepdims=True)
    expected = np.einsum("qk,qkc->qc", weights, values[neighbor_indices])
    assert interpolate_inverse_distance(points, values, queries) == pytest.approx(expected)
    np.testing.assert_array_equal(find_nearest_indices(points, queries), neighbor_indices[:, 0])


@given(SEEDS)
def test_normals_are_perpendicular_to_rotated_plane(seed):
    rotation = Rotation.random(rng=np.random.default_rng(seed))
    points = rotation.apply(sample_square(500, 0.3)).astype(np.float32)
    cosines = estimate_normals(points, 0.1) @ rotation.apply([0, 0, 1])
    assert np.abs(cosines) == pytest.approx(1, abs=1e-4)


def test_diffusion_preserves_constants_and_is_attenuated_by_crease():
    floor = sample_square(1500, 0.4)
    x, y, _ = floor.T
    wall = np.column_stack([np.full_like(x, -0.4), y, x / 2 + 0.2])
    indicator = np.r_[x < -0.1, np.zeros(len(wall))]
    values = np.column_stack([np.ones_like(indicator), indicator]).astype(np.float32)
    constant, diffused = diffuse_values(np.vstack([floor, wall]), values).T
    floor_values, wall_values = np.split(diffused, 2)
    assert constant == pytest.approx(1, abs=1e-5)
    # Both strips are 0.05 to 0.15 from the region where the indicator is 1.
    assert floor_values[np.abs(x) < 0.05].mean() > 2 * wall_values[np.abs(x + 0.2) < 0.1].mean()


def test_diffusion_weight_penalizes_perpendicular_but_not_opposite_normals():
    target = np.float32([[0, 0, 0, 0, 0, 1]])
    sources = np.float32([[0, 0, 0, 0, 0, 1], [0, 0, 0, 0, 0, -1], [0, 0, 0, 1, 0, 0]])
    [weights] = _compute_weighted_means(target, sources.T.copy(), np.eye(3, dtype=np.float32))
    assert weights / weights[0] == pytest.approx([1, 1, 2.5**-3])


def test_diffusion_does_not_cross_gap_between_parallel_planes():
    lower_plane = sample_square(1500, 0.4)
    points = np.vstack([lower_plane, lower_plane + np.float32([0, 0, 0.1])])
    indicator = (points[:, 2:] > 0).astype(np.float32)
    assert diffuse_values(points, indicator) == pytest.approx(indicator, abs=0.01)


def test_denoising_keeps_surface_and_removes_outliers_and_noise_tails():
    surface = sample_square(40_000, 0.5)
    noise_tail = sample_square(2000, 0.5) + np.array([0, 0, 0.05])
    outliers = np.random.default_rng(1).uniform(-5, 5, (50, 3))
    inlier_indices = find_surface_inliers(np.vstack([surface, noise_tail, outliers]), 32)
    assert inlier_indices.max() < len(surface)
    assert len(inlier_indices) > 0.99 * len(surface)
