"""Detecting the stray points and specks that would inflate a shape's bounding box."""

import numpy as np

from shapeparts.core.grouping import list_group_members
from shapeparts.core.shape import Shape
from shapeparts.geometry.connected_components import label_voxel_components, pack_voxel_keys
from shapeparts.geometry.voxelization import compute_bounds, compute_voxel_keys, voxelize_triangles

QUANTILE_SAMPLE_COUNT = 512
TRIMMED_FRACTION = 0.02  # of the surface at each end of each axis, excluded from the core box
MIN_RELATIVE_PITCH = 1 / 8  # of the core box's longest side; a gap of one to two voxels separates components
MAX_RELATIVE_MARGIN = 1.5  # how far the grid extends beyond the core box; farther geometry is clamped to its border
MAX_OUTLIER_FRACTION = 0.01  # of the surface, in one component


def find_outlier_mask(shape: Shape) -> np.ndarray:
    """Return the (elements,) mask of small connected components that lie apart from the shape and outside its bounds.

    A component that extends the bounds by a fraction d of the shape's size is an outlier if it has less than
    MAX_OUTLIER_FRACTION * min(d, 1) of the surface. Thin structures stay, as they are connected to the rest.
    """
    outlier_mask = np.zeros(len(shape), bool)
    core_low, core_high = _estimate_core_box(shape)
    size = float((core_high - core_low).max())
    if not size:
        return outlier_mask
    margin = MAX_RELATIVE_MARGIN * size
    vertices = shape.vertices.clip(core_low - margin, core_high + margin)
    # The points of a sparse cloud are about size / sqrt(count) apart, and must still be connected.
    relative_pitch = MIN_RELATIVE_PITCH if shape.faces else max(MIN_RELATIVE_PITCH, 4 / len(shape) ** 0.5)
    voxels, voxel_component_ids, component_ids = _label_components(shape, vertices, relative_pitch * size)
    if not voxel_component_ids.any():
        return outlier_mask

    component_voxels = [voxels[members] for members in list_group_members(voxel_component_ids)]
    fractions = np.bincount(component_ids, shape.weights, len(component_voxels))
    boxes = np.array([np.c_[members.min(0), members.max(0)] for members in component_voxels])
    body_boxes = boxes[fractions >= min(MAX_OUTLIER_FRACTION, fractions.max())]
    voxel_extensions = np.maximum(body_boxes[..., 0].min(0) - boxes[..., 0], boxes[..., 1] - body_boxes[..., 1].max(0))
    extensions = voxel_extensions.max(1) * relative_pitch
    return (fractions < MAX_OUTLIER_FRACTION * extensions.clip(max=1))[component_ids]


def _estimate_core_box(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of the box between the surface's trimmed quantiles."""
    fractions = (np.arange(QUANTILE_SAMPLE_COUNT) + 0.5) / QUANTILE_SAMPLE_COUNT
    if shape.faces:
        cumulative_areas = shape.triangle_areas.cumsum()
        vertex_indices = shape.faces.triangles[cumulative_areas.searchsorted(fractions * cumulative_areas[-1])].ravel()
    else:
        vertex_indices = (fractions * len(shape)).astype(int)
    coordinates = np.sort(shape.vertices[vertex_indices], 0)
    trimmed_count = int(TRIMMED_FRACTION * len(coordinates))
    return coordinates[trimmed_count], coordinates[-1 - trimmed_count]


def _label_components(shape: Shape, vertices: np.ndarray, pitch: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N, 3) occupied voxels, their (N,) connected component ids from 0, and each element's id."""
    origin, high = compute_bounds(vertices)
    resolution = int((high - origin).max() / pitch) + 1
    keys = compute_voxel_keys(vertices, origin, pitch, resolution)
    if shape.faces:
        triangles = shape.faces.triangles
        first_keys, second_keys, third_keys = keys[triangles.T]
        # Most triangles of a fine mesh lie within one voxel, which their first corner marks.
        spanning_triangles = triangles[(first_keys != second_keys) | (first_keys != third_keys)]
        occupancy = voxelize_triangles(vertices, spanning_triangles, origin, pitch, resolution) >= 0
        keys = np.empty(len(shape), first_keys.dtype)
        keys[shape.faces.triangle_face_indices] = first_keys
    else:
        occupancy = np.zeros([resolution] * 3, bool)
    occupancy.flat[keys] = True
    occupied_keys = np.flatnonzero(occupancy)
    voxels = np.column_stack(np.unravel_index(occupied_keys, occupancy.shape))
    voxel_component_ids = label_voxel_components(pack_voxel_keys(voxels))
    component_grid = np.empty(occupancy.size, np.int32)
    component_grid[occupied_keys] = voxel_component_ids
    return voxels, voxel_component_ids, component_grid[keys]
