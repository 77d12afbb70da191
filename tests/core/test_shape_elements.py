import numpy as np
import pytest

from shapeparts.core.shape import Faces, Shape, VoxelGrid, compute_area_vectors


@pytest.fixture
def polygon_mesh():
    """A 3 x 1 rectangle and a triangle of area 1. Vertex 0 is unreferenced."""
    vertices = np.array([[9, 9, 9], [0, 0, 0], [3, 0, 0], [3, 1, 0], [0, 1, 0], [5, 0, 0]], float)
    corners = np.array([1, 2, 3, 4, 2, 5, 3], np.int32)
    triangles = np.array([[1, 2, 3], [1, 3, 4], [2, 5, 3]], np.int32)
    return Shape(vertices, Faces(corners, np.array([4, 3], np.int32), triangles))


def test_area_vector_is_half_the_cross_product():
    a, b, c = vertices = np.random.default_rng(0).random((3, 3))
    [area_vector] = compute_area_vectors(vertices, np.array([[0, 1, 2]], np.int32))
    assert area_vector == pytest.approx(np.cross(b - a, c - a) / 2)


def test_face_weights_are_area_fractions(polygon_mesh):
    assert polygon_mesh.weights == pytest.approx([0.75, 0.25])


def test_used_vertices_exclude_unreferenced_ones(polygon_mesh):
    assert polygon_mesh.used_vertex_indices.tolist() == [1, 2, 3, 4, 5]


def test_element_center_is_centroid_of_first_triangle(polygon_mesh):
    expected = np.array([[11 / 3, 1 / 3, 0], [2, 1 / 3, 0]])
    assert polygon_mesh.compute_element_centers(np.array([1, 0])) == pytest.approx(expected)


def test_selected_faces_are_reindexed(polygon_mesh):
    selection = polygon_mesh.select_elements(np.array([False, True]))
    assert selection.vertices.tolist() == [[3, 0, 0], [3, 1, 0], [5, 0, 0]]
    assert selection.faces.corners.tolist() == [0, 2, 1]
    assert selection.faces.triangles.tolist() == [[0, 2, 1]]


def test_voxel_coordinates_are_clamped_and_map_back_to_centers():
    grid = VoxelGrid(4, np.ones(3), 0.5)
    coordinates = grid.compute_voxel_coordinates(np.array([[0, 1.9, 9]]))
    assert coordinates.tolist() == [[0, 1, 3]]
    assert grid.compute_voxel_centers(coordinates).tolist() == [[1.25, 1.75, 2.75]]
