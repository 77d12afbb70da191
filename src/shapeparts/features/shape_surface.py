"""A mesh's cleaned surface, and the mapping from its faces to that surface."""

import numpy as np
from scipy.sparse import csr_array

from shapeparts.core.shape import Shape, compute_triangle_areas
from shapeparts.geometry.outliers import find_outlier_mask
from shapeparts.geometry.surface import Surface, normalize_vertices, prepare_surface

SNAP_GRID_RESOLUTION = 2**24  # cells per unit length, on a surface of area 1


def collapse_outlier_triangles(shape: Shape) -> np.ndarray:
    """Return the (T, 3) triangles. An outlier is collapsed, so a surface maps it to its nearest triangle."""
    assert shape.faces
    is_outlier = find_outlier_mask(shape)[shape.faces.triangle_face_indices, None]
    return np.where(is_outlier, shape.faces.triangles[:, :1], shape.faces.triangles)


def snap_vertices(shape: Shape) -> Shape:
    """Return the mesh normalized, on its principal axes, and rounded.

    Rounding errors break the many ties of a symmetric mesh. Those of the result do not depend on the file's placement.
    """
    assert shape.faces
    triangles = collapse_outlier_triangles(shape)
    vertices = normalize_vertices(shape.vertices, triangles)
    centroids = vertices[triangles].mean(1)
    areas = compute_triangle_areas(vertices, triangles)
    axes = np.linalg.eigh(centroids.T * areas @ centroids).eigenvectors
    third_moments = areas @ (centroids @ axes) ** 3
    axes *= np.copysign(1, third_moments)
    axes[:, np.abs(third_moments).argmin()] *= np.sign(np.linalg.det(axes))  # a mirror axis has no sign of its own
    return Shape((vertices @ axes * SNAP_GRID_RESOLUTION).round() / SNAP_GRID_RESOLUTION, shape.faces)


def prepare_shape_surface(shape: Shape) -> tuple[Surface, csr_array]:
    """Return the surface, and a (faces, surface triangles) matrix of the area fractions that they have in common."""
    assert shape.faces
    surface, overlap_pairs = prepare_surface(shape.vertices, collapse_outlier_triangles(shape))
    source_indices, surface_indices = overlap_pairs.T
    surface_areas = surface.areas[surface_indices]
    fractions = surface_areas / np.bincount(source_indices, surface_areas)[source_indices]
    weights = fractions * (shape.triangle_areas[source_indices] / shape.triangle_areas.sum() + 1e-20)
    face_indices = shape.faces.triangle_face_indices[source_indices]
    return surface, csr_array((weights, (face_indices, surface_indices)), (len(shape), len(surface.areas)))
