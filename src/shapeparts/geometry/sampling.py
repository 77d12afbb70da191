"""Surface samples, the common representation of meshes, clouds and voxel grids, and value transfer to and from them.

A sample has one point per occupied voxel, so duplicate faces and nonuniform scan density do not bias it.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.shape import Faces, Shape
from shapeparts.core.supervision import UNKNOWN
from shapeparts.geometry.denoising import find_surface_inliers
from shapeparts.geometry.interpolation import interpolate_inverse_distance
from shapeparts.geometry.outliers import find_outlier_mask
from shapeparts.geometry.triangles import project_onto_triangles, sample_triangles
from shapeparts.geometry.voxelization import compute_bounding_cube, compute_voxel_keys, voxelize_triangles

SAMPLE_POINT_COUNT = 3000
SAMPLE_RESOLUTION = 96
DENOISING_THRESHOLD = 50_000  # a cloud with more points is denoised before sampling
QUADRATURE_POINT_COUNT = 2 * SAMPLE_POINT_COUNT  # distributed by area, in addition to one for each triangle


@dataclass(frozen=True)
class SurfaceSample:
    """Surface points, translated and scaled so that the shape's bounding cube is [-0.5, 0.5]³."""

    points: np.ndarray  # (N, 3) float32, in row-major voxel order
    element_indices: np.ndarray  # (N,) the element that each point lies on
    center: np.ndarray  # (3,) the bounding cube's center, in the shape's coordinates
    scale: float  # the bounding cube's side length

    def compute_digest(self) -> int:
        """Return a 64-bit hash of the points, which identifies the shape whatever the name of its file."""
        return int.from_bytes(hashlib.blake2b(self.points.tobytes(), digest_size=8).digest())

    def normalize_positions(self, positions: np.ndarray) -> np.ndarray:
        """Transform (Q, 3) `positions` from the shape's coordinates to those of `points`."""
        return (positions - self.center) / self.scale


def sample_surface(shape: Shape, max_count: int = SAMPLE_POINT_COUNT) -> SurfaceSample:
    """Return a deterministic sample of at most `max_count` points on the surface of `shape`, without outliers."""
    return _sample_inliers(shape, partial(_sample_points, max_count=max_count))


def sample_voxels(shape: Shape, resolution: int) -> SurfaceSample:
    """Return the centers of all voxels that the surface intersects, in a resolution³ grid on its robust bounds."""
    return _sample_inliers(shape, partial(_sample_voxel_centers, resolution=resolution))


def _sample_inliers(shape: Shape, sample_shape: Callable[[Shape], SurfaceSample]) -> SurfaceSample:
    inlier_mask = ~find_outlier_mask(shape.remove_missing_points())
    if shape.missing_point_mask is not None:
        inlier_mask = _expand_to_all_points(inlier_mask, shape.missing_point_mask)
    if inlier_mask.all():
        return sample_shape(shape)
    sample = sample_shape(shape.select_elements(inlier_mask))
    return replace(sample, element_indices=np.flatnonzero(inlier_mask)[sample.element_indices])


def _sample_points(shape: Shape, max_count: int) -> SurfaceSample:
    rng = np.random.default_rng(0)
    is_dense_cloud = shape.element_type == "point" and len(shape) > DENOISING_THRESHOLD
    if is_dense_cloud:
        vertex_indices = find_surface_inliers(shape.vertices, SAMPLE_RESOLUTION)
    else:
        vertex_indices = shape.used_vertex_indices
    origin, pitch = compute_bounding_cube(shape.vertices[vertex_indices], SAMPLE_RESOLUTION)

    if shape.faces:
        points, element_indices = _sample_mesh(shape.vertices, shape.faces, origin, pitch, max_count, rng)
    else:
        candidates = vertex_indices if is_dense_cloud else _find_surface_elements(shape)
        keys = compute_voxel_keys(shape.vertices[candidates], origin, pitch, SAMPLE_RESOLUTION)
        element_indices = _downsample_by_voxel(candidates, keys, max_count, rng)
        points = shape.vertices[element_indices]

    scale = pitch * SAMPLE_RESOLUTION
    center = origin + scale / 2
    return SurfaceSample(((points - center) / scale).astype(np.float32), element_indices, center, scale)


def _sample_voxel_centers(shape: Shape, resolution: int) -> SurfaceSample:
    origin, pitch = compute_bounding_cube(shape.vertices[shape.used_vertex_indices], resolution)
    if shape.faces:
        triangle_grid = voxelize_triangles(shape.vertices, shape.faces.triangles, origin, pitch, resolution).ravel()
        keys = np.flatnonzero(triangle_grid >= 0)
        element_indices = shape.faces.triangle_face_indices[triangle_grid[keys]]
    else:
        candidates = _find_surface_elements(shape)
        candidate_keys = compute_voxel_keys(shape.vertices, origin, pitch, resolution)[candidates]
        keys, first_indices = np.unique(candidate_keys, return_index=True)
        element_indices = candidates[first_indices]
    points = (_decode_voxel_keys(keys, resolution) + 0.5) / resolution - 0.5
    scale = pitch * resolution
    return SurfaceSample(points.astype(np.float32), element_indices, origin + scale / 2, scale)


def interpolate_to_elements(shape: Shape, sample: SurfaceSample, values: np.ndarray) -> np.ndarray:
    """Return (E, C) element values from the (N, C) `values` at the sample's points. A face gets its area's mean."""
    if shape.missing_point_mask is not None:
        present_indices = np.cumsum(~shape.missing_point_mask)[sample.element_indices] - 1
        present_sample = replace(sample, element_indices=present_indices)
        present_values = interpolate_to_elements(shape.remove_missing_points(), present_sample, values)
        return _expand_to_all_points(present_values, shape.missing_point_mask)
    if not shape.faces:
        is_permutation = len(sample.points) == len(shape) and np.bincount(sample.element_indices).max() == 1
        if is_permutation:
            return values[np.argsort(sample.element_indices)]
        return _interpolate_at_positions(sample, values, shape.vertices)

    areas = shape.triangle_areas
    counts = 1 + (areas * (QUADRATURE_POINT_COUNT / areas.sum())).astype(np.int64)
    quadrature_points = sample_triangles(shape.vertices, shape.faces.triangles, counts)
    quadrature_values = _interpolate_at_positions(sample, values, quadrature_points)
    face_indices = np.repeat(shape.faces.triangle_face_indices, counts)
    weights = np.repeat(areas / areas.sum() / counts, counts) + 1e-30  # a zero-area face must not divide by zero
    face_weights = np.bincount(face_indices, weights)
    face_values = np.empty((len(shape), values.shape[1]), values.dtype)
    for i, channel in enumerate(quadrature_values.T):  # one channel at a time, as the sums are float64
        face_values[:, i] = np.bincount(face_indices, weights * channel, len(shape)) / face_weights
    return face_values


def transfer_labels_to_points(shape: Shape, sample: SurfaceSample, labels: np.ndarray) -> np.ndarray:
    """Return (N,) labels of the sample's points from (E,) element `labels`, which may be UNKNOWN.

    A labeled element that has no sample point labels the nearest point, if that point is UNKNOWN.
    """
    point_labels = labels[sample.element_indices]
    if UNKNOWN not in point_labels:
        return point_labels
    unsampled_indices = np.setdiff1d(np.flatnonzero(labels != UNKNOWN), sample.element_indices)
    queries = sample.normalize_positions(shape.compute_element_centers(unsampled_indices))
    # Equidistant points, which voxel grids have, are ordered by the tree's layout, so the leaf size affects the result.
    _, nearest_indices = lazy_scipy.spatial.KDTree(sample.points, leafsize=16).query(queries)
    is_unlabeled = point_labels[nearest_indices] == UNKNOWN
    point_labels[nearest_indices[is_unlabeled]] = labels[unsampled_indices[is_unlabeled]]
    return point_labels


def _expand_to_all_points(values: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
    """Return `values` with a row of zeros inserted for each missing point."""
    expanded = np.zeros((len(missing_mask), *values.shape[1:]), values.dtype)
    expanded[~missing_mask] = values
    return expanded


def _sample_mesh(
    vertices: np.ndarray, faces: Faces, origin: np.ndarray, pitch: float, max_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, 3) points on the mesh and their (N,) face indices, one for each of at most `max_count` voxels."""
    triangle_grid = voxelize_triangles(vertices, faces.triangles, origin, pitch, SAMPLE_RESOLUTION).ravel()
    keys = _subsample_randomly(np.flatnonzero(triangle_grid >= 0), max_count, rng)
    triangle_indices = triangle_grid[keys]
    jitter = rng.random((len(keys), 3))
    voxel_points = origin + pitch * (_decode_voxel_keys(keys, SAMPLE_RESOLUTION) + jitter)
    points = project_onto_triangles(voxel_points, vertices[faces.triangles[triangle_indices]])
    return points, faces.triangle_face_indices[triangle_indices]


def _downsample_by_voxel(
    element_indices: np.ndarray, keys: np.ndarray, max_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Sort `element_indices` by their voxel `keys`. If they exceed `max_count`, keep at most one for each voxel."""
    if len(element_indices) <= max_count:
        return element_indices[np.argsort(keys, kind="stable")]
    element_grid = np.full(SAMPLE_RESOLUTION**3, -1, np.int32)
    element_grid[keys] = element_indices
    return _subsample_randomly(element_grid[element_grid >= 0], max_count, rng)


def _subsample_randomly(items: np.ndarray, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most `max_count` of `items`, drawn without replacement, in their original order."""
    if len(items) <= max_count:
        return items
    return items[np.sort(rng.choice(len(items), max_count, replace=False))]


def _find_surface_elements(shape: Shape) -> np.ndarray:
    """Return the indices of all points of a cloud, or of the voxels that have an empty face neighbor.

    A solid voxel grid then has the same sample as a hollow one.
    """
    if not shape.grid:
        return np.arange(len(shape))
    padded_coordinates = shape.grid.compute_voxel_coordinates(shape.vertices) + 1
    occupancy = np.zeros([shape.grid.size + 2] * 3, bool)
    occupancy[*padded_coordinates.T] = True
    offsets = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    is_interior = np.all([occupancy[*(padded_coordinates + offset).T] for offset in offsets], axis=0)
    return np.flatnonzero(~is_interior)


def _decode_voxel_keys(keys: np.ndarray, resolution: int) -> np.ndarray:
    """Return the (N, 3) integer coordinates of (N,) row-major voxel `keys`."""
    return np.stack(np.unravel_index(keys, [resolution] * 3), axis=1)


def _interpolate_at_positions(sample: SurfaceSample, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the (N, C) `values` interpolated at (Q, 3) `positions` in the shape's coordinates."""
    return interpolate_inverse_distance(sample.points, values, sample.normalize_positions(positions))
