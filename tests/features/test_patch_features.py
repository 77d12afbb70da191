"""Oversegmentation and patch features, against analytic values and invariants."""

import subprocess
import sys

import numpy as np
import pytest
import trimesh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.transform import Rotation
from threadpoolctl import threadpool_info, threadpool_limits

from shapeparts.features.patches import conformal, curvature, extraction, layout, spectral, visibility
from shapeparts.features.patches.extraction import UNAUGMENTED_PARTITION_COUNT, compute_patch_features
from shapeparts.features.patches.graph import PatchGraph
from shapeparts.features.patches.oversegmentation import PATCH_COUNT, compute_crease_costs, oversegment_surface
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.surface import prepare_surface
from shapeparts.runtime.blas_threads import limit_blas_threads

SPHERE = trimesh.creation.icosphere(4)
SPHERE_RADIUS = (4 * np.pi) ** -0.5  # after normalization to area 1


def build_surface(mesh, scale=1):
    surface, _ = prepare_surface(np.array(mesh.vertices) * scale, np.array(mesh.faces))
    return surface


def build_patch_graph(mesh, scale=1):
    surface = build_surface(mesh, scale)
    return PatchGraph(surface, oversegment_surface(surface, "voronoi", np.random.default_rng(0)))


@pytest.fixture(scope="module")
def sphere_graph():
    return build_patch_graph(SPHERE, scale=7)


@pytest.fixture(scope="module")
def stepped_cylinder():
    """A surface of revolution with one concave crease and three convex ones."""
    profile = [(0, -1), (1, -1), (1, 0), (0.4, 0), (0.4, 1), (0, 1)]
    return build_surface(trimesh.creation.revolve(profile, sections=48))


def test_sphere_curvature_is_inverse_radius(sphere_graph):
    assert curvature.compute_principal_curvatures(sphere_graph)[1] == pytest.approx(1 / SPHERE_RADIUS, rel=0.1)


def test_sphere_shape_diameter_is_median_chord_length(sphere_graph):
    diameters = np.exp(visibility.compute_visibility_features(sphere_graph)[:, 0])
    median_chord_length = 2 * SPHERE_RADIUS * 0.86  # the median ray is 31° from the normal
    assert diameters == pytest.approx(median_chord_length, rel=0.03)


def test_sphere_has_no_ambient_occlusion(sphere_graph):
    assert not visibility.compute_visibility_features(sphere_graph)[:, 9].any()


def test_sphere_has_no_crease_costs_from_converging_normals(sphere_graph):
    assert sphere_graph.crease_costs.max() <= compute_crease_costs(sphere_graph.surface).max() + 1e-9


def test_sphere_signed_axis_features_vanish_by_symmetry(sphere_graph):
    features = layout.compute_principal_axis_features(sphere_graph)
    absolute_positions = features[:, :3]
    signed_positions = features[:, 3:6]
    assert np.abs(signed_positions).max() < 0.1 * absolute_positions.max()


def test_sphere_average_geodesic_distance_is_quarter_circumference(sphere_graph):
    average_distances = layout.compute_geodesic_features(sphere_graph)[:, 0]
    assert average_distances == pytest.approx(np.pi * SPHERE_RADIUS / 2, rel=0.1)


def test_sphere_shape_contexts_are_normalized_and_empty_above_tangent_plane(sphere_graph):
    histograms = np.square(layout.compute_shape_contexts(sphere_graph)).reshape(PATCH_COUNT, 2, 5, 4)
    assert histograms.sum((2, 3)) == pytest.approx(1)
    assert not histograms[..., -1].any()


def test_sphere_spectrum_matches_spherical_harmonics(sphere_graph):
    eigenvalues, eigenfunctions = spectral.compute_laplacian_spectrum(sphere_graph)
    assert eigenfunctions.shape == (PATCH_COUNT, 79)
    # Patch boundaries follow mesh edges, which makes them, and so every eigenvalue, about 30% too large.
    assert eigenvalues[:3] == pytest.approx(1.3 * 2 / SPHERE_RADIUS**2, rel=0.05)
    assert eigenvalues[3:8] / eigenvalues[:3].mean() == pytest.approx(3, rel=0.06)
    signature = spectral.compute_heat_kernel_signature(eigenvalues, eigenfunctions, 1 / eigenvalues[:1])
    assert signature == pytest.approx(1 + 3 * np.exp(-1) + 5 * np.exp(-3), rel=0.06)


def test_percentile_ranks_increase_with_value(sphere_graph):
    # On a sphere, area is uniform in height (Archimedes).
    heights = sphere_graph.centroids[:, 2]
    expected_ranks = (heights / SPHERE_RADIUS + 1) / 2
    assert sphere_graph.compute_percentile_ranks(heights) == pytest.approx(expected_ranks, abs=0.08)


def test_cylinder_has_one_nonzero_curvature_and_known_diameter():
    mesh = trimesh.creation.cylinder(1, 12, 48)
    graph = build_patch_graph(mesh)
    radius = mesh.area**-0.5
    lateral_mask = np.abs(graph.centroids[:, 2]) < 3 * radius
    max_curvatures, min_curvatures = curvature.compute_principal_curvatures(graph)[3, lateral_mask].T
    assert max_curvatures == pytest.approx(1 / radius, rel=0.1)
    assert min_curvatures == pytest.approx(0, abs=0.1 / radius)
    diameters = np.exp(visibility.compute_visibility_features(graph)[lateral_mask, 0])
    assert diameters == pytest.approx(2 * radius, rel=0.15)


def test_ellipsoid_curvature_geodesic_distance_and_conformal_density_peak_at_poles():
    graph = build_patch_graph(SPHERE, scale=[1, 1, 3])
    gaussian_curvatures = curvature.compute_principal_curvatures(graph)[0].prod(1)
    assert gaussian_curvatures @ graph.areas == pytest.approx(4 * np.pi, rel=0.1)  # Gauss-Bonnet
    average_distances = layout.compute_geodesic_features(graph)[:, 0]
    sphere_positions = conformal.compute_sphere_positions(graph.surface)
    log_densities = -conformal.compute_density_features(graph, sphere_positions)[:, 0]
    heights = np.abs(graph.centroids[:, 2])
    for feature in (np.log(np.abs(gaussian_curvatures)), average_distances, log_densities):
        assert np.corrcoef(heights, feature)[0, 1] > 0.85


def test_features_are_invariant_to_similarity_transform_face_order_and_winding():
    x, y, z = SPHERE.vertices.T
    radii = 1 + 0.2 * np.sin(3 * x + y) + 0.1 * np.cos(4 * z + x) + 1.2 * np.exp(12 * (y - 1))
    asymmetric_vertices = SPHERE.vertices * radii[:, None] * [1, 1.3, 0.8]
    surface, _ = prepare_surface(asymmetric_vertices, np.array(SPHERE.faces))

    rng = np.random.default_rng(0)
    transformed_vertices = Rotation.random(rng=rng).apply(asymmetric_vertices) * 50 + 9
    shuffled_triangles = rng.permuted(rng.permutation(SPHERE.faces), axis=1)
    soup_vertices = transformed_vertices[shuffled_triangles].reshape(-1, 3)
    transformed_surface, _ = prepare_surface(soup_vertices, np.arange(len(soup_vertices)).reshape(-1, 3))

    expected = compute_patch_features(surface, [0], "voronoi")[0].features.astype(float)
    actual = compute_patch_features(transformed_surface, [0], "voronoi")[0].features.astype(float)
    assert (np.abs(actual - expected).mean(0) < 0.1 * expected.std(0) + 1e-3).all()


@pytest.mark.parametrize("method", ["voronoi", "spectral"])
def test_patches_are_connected_and_end_at_concave_crease(stepped_cylinder, method):
    patch_indices = oversegment_surface(stepped_cylinder, method, np.random.default_rng(0))
    first_patches, second_patches = patch_indices[stepped_cylinder.face_adjacency.T]
    is_boundary = first_patches != second_patches
    component_ids = label_connected_components(len(patch_indices), stepped_cylinder.face_adjacency[~is_boundary])
    assert set(patch_indices) == set(range(PATCH_COUNT))
    assert component_ids.max() + 1 == PATCH_COUNT
    assert is_boundary[stepped_cylinder.dihedral_angles < -1].mean() > 0.9


def test_concave_crease_costs_more_than_convex_crease(stepped_cylinder):
    costs = compute_crease_costs(stepped_cylinder)
    assert costs[stepped_cylinder.dihedral_angles < -1].min() > 5 * costs[stepped_cylinder.dihedral_angles > 1].max()


def test_quantized_distances_match_dijkstra(stepped_cylinder):
    [partition] = compute_patch_features(stepped_cylinder, [0], "voronoi")
    edge_weights = [partition.edge_lengths, partition.edge_lengths + 4 * partition.crease_costs]
    for weights, actual in zip(edge_weights, partition.quantized_distances, strict=True):
        graph = coo_array((weights, partition.edges.T), (PATCH_COUNT, PATCH_COUNT)).tocsr()
        expected = np.minimum(200 * shortest_path(graph, directed=False), 255)
        assert np.abs(actual - expected).max() < 1.01


def test_feature_block_widths_match_stored_models(stepped_cylinder):
    [partition] = compute_patch_features(stepped_cylinder, [0], "voronoi")
    assert partition.block_widths.tolist() == [12, 18, 26, 14, 17, 40, 22, 24]
    assert partition.features.shape == (PATCH_COUNT, partition.block_widths.sum())


def test_only_augmented_partitions_are_stretched(stepped_cylinder):
    partition_indices = [UNAUGMENTED_PARTITION_COUNT - 1, UNAUGMENTED_PARTITION_COUNT]
    unaugmented, augmented = compute_patch_features(stepped_cylinder, partition_indices, "voronoi")
    assert unaugmented.areas == pytest.approx(np.bincount(unaugmented.triangle_patch_indices, stepped_cylinder.areas))
    original_areas = np.bincount(augmented.triangle_patch_indices, stepped_cylinder.areas)
    assert augmented.areas != pytest.approx(original_areas, rel=0.01)
    assert augmented.areas.sum() == pytest.approx(1, rel=1e-4)


def test_cache_entry_is_reused_only_for_same_method_and_version(stepped_cylinder, monkeypatch):
    [expected] = compute_patch_features(stepped_cylinder, [0], "voronoi")

    def raise_cache_miss(*arguments):
        raise LookupError

    monkeypatch.setattr(extraction, "oversegment_surface", raise_cache_miss)
    [actual] = compute_patch_features(stepped_cylinder, [0], "voronoi")
    np.testing.assert_array_equal(actual.features, expected.features)
    with pytest.raises(LookupError):
        compute_patch_features(stepped_cylinder, [0], "spectral")
    monkeypatch.setattr(extraction, "CACHE_ENTRY_VERSION", extraction.CACHE_ENTRY_VERSION + 1)
    with pytest.raises(LookupError):
        compute_patch_features(stepped_cylinder, [0], "voronoi")


def test_sphere_positions_are_finite_on_surface_with_hole():
    bowl = trimesh.Trimesh(SPHERE.vertices, SPHERE.faces[SPHERE.triangles_center[:, 2] < 0.5])
    assert np.isfinite(conformal.compute_sphere_positions(build_surface(bowl))).all()


def test_sphere_positions_are_nan_on_torus():
    assert np.isnan(conformal.compute_sphere_positions(build_surface(trimesh.creation.torus(1, 0.4)))).all()


def test_sphere_positions_are_nan_outside_largest_component():
    surface = build_surface(SPHERE + trimesh.creation.box((0.5, 0.5, 0.5)).apply_translation((3, 0, 0)))
    is_missing = np.isnan(conformal.compute_sphere_positions(surface)).all(1)
    np.testing.assert_array_equal(is_missing, surface.centroids[:, 0] > 0.5)


def test_features_are_independent_of_blas_thread_count(stepped_cylinder, tmp_path, monkeypatch):
    features = []
    for thread_count in (1, 2):
        monkeypatch.setenv("SHAPEPARTS_CACHE", str(tmp_path / str(thread_count)))
        with threadpool_limits(thread_count, "blas"):
            [partition] = compute_patch_features(stepped_cylinder, [0], "voronoi")
        features.append(partition.features)
    np.testing.assert_array_equal(*features)


def test_blas_thread_count_is_restored_after_last_overlapping_limit_exits():
    def get_thread_counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    first_limit = limit_blas_threads()
    with threadpool_limits(2, "blas"):
        first_limit.__enter__()
        with limit_blas_threads():
            first_limit.__exit__(None, None, None)
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}


def test_patch_features_do_not_import_pytorch():
    script = "import sys, shapeparts.features.patches.extraction; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
