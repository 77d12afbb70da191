"""Remeshing, welding, orientation and component links."""

import numpy as np
import pytest
import trimesh

from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.remeshing import decimate_mesh, subdivide_mesh
from shapeparts.geometry.surface import prepare_surface

TORUS = trimesh.creation.torus(1, 0.4, 24, 12)


def assert_closed_torus(mesh):
    assert mesh.is_watertight
    assert mesh.euler_number == 0


def test_subdivision_bounds_edge_length_and_preserves_area_and_topology():
    vertices, triangles, parent_indices = subdivide_mesh(np.array(TORUS.vertices), np.array(TORUS.faces), 0.08, 10**6)
    mesh = trimesh.Trimesh(vertices, triangles)
    assert np.bincount(parent_indices, mesh.area_faces) == pytest.approx(TORUS.area_faces)
    assert mesh.edges_unique_length.max() <= 0.08
    assert_closed_torus(mesh)


def test_decimation_reaches_target_count_and_preserves_topology():
    fine_mesh = TORUS.subdivide().subdivide()
    mesh = trimesh.Trimesh(*decimate_mesh(np.array(fine_mesh.vertices), np.array(fine_mesh.faces), 1000))
    assert 1000 <= len(mesh.faces) <= 1020
    assert_closed_torus(mesh)


def test_decimation_stops_before_changing_topology():
    assert_closed_torus(trimesh.Trimesh(*decimate_mesh(np.array(TORUS.vertices), np.array(TORUS.faces), 4)))


def test_surface_is_normalized_and_oriented_outward():
    sphere = trimesh.creation.icosphere(2, radius=5).apply_translation((1, 2, 3))
    triangles = np.random.default_rng(0).permuted(sphere.faces, axis=1)
    surface, _ = prepare_surface(np.array(sphere.vertices), triangles)
    assert surface.areas.sum() == pytest.approx(1)
    assert surface.areas @ surface.centroids == pytest.approx(0, abs=1e-9)
    assert ((surface.normals * surface.centroids).sum(1) > 0).all()


def test_duplicate_and_degenerate_triangles_have_correspondences():
    cube = trimesh.creation.box()
    degenerate_triangle = cube.faces[0, [0, 0, 1]]
    triangles = np.vstack([cube.faces, cube.faces[0], degenerate_triangle])
    surface, correspondences = prepare_surface(np.array(cube.vertices), triangles)
    input_indices, surface_indices = correspondences.T
    assert set(input_indices) == set(range(14))
    assert set(surface_indices[input_indices == 12]) == set(surface_indices[input_indices == 0])
    is_original = input_indices < 12
    assert sorted(surface_indices[is_original]) == list(range(len(surface.triangles)))
    assert surface.normals[surface_indices[is_original]] == pytest.approx(cube.face_normals[input_indices[is_original]])


def test_component_links_connect_nearest_components():
    offsets = [0, 2, 10, 12]
    mesh = trimesh.util.concatenate([trimesh.creation.box().apply_translation((x, 0, 0)) for x in offsets])
    surface, _ = prepare_surface(np.array(mesh.vertices), np.array(mesh.faces))
    edges = np.r_[surface.face_adjacency, surface.component_links]
    assert not label_connected_components(len(surface.triangles), edges).any()
    link_lengths = np.abs(np.diff(surface.centroids[surface.component_links, 0])) * mesh.area**0.5
    assert set(link_lengths.round().ravel()) == {1, 7}
