"""Code shared by the mesh formats: building a validated Shape, converting channels, and splitting vertices."""

import numpy as np

from shapeparts.core.faces import Faces
from shapeparts.core.jit import compile_kernel
from shapeparts.core.shape import Shape

MAX_UNIT_COLOR = 1.5  # a larger component means that the range is 0 to 255; rounding can exceed 1


def build_shape(vertices: np.ndarray, corners: np.ndarray, face_sizes: np.ndarray) -> Shape:
    """Return a mesh on the (V, 3) `vertices`, or a point cloud if there are no faces.

    `corners` (C,) holds the zero-based vertex indices of all faces, and `face_sizes` (F,) the corner count of each.
    """
    vertices = np.ascontiguousarray(vertices, np.float64)
    if not len(face_sizes):
        return Shape(vertices)
    return Shape(vertices, Faces.from_polygons(vertices, corners, face_sizes))


def convert_text_colors(values: np.ndarray) -> np.ndarray:
    """Return a color channel from (N, 3 or 4) `values` from 0 to 1 or from 0 to 255, which are NaN where absent."""
    colors = values.astype(np.float32)
    for components in colors[:, :3], colors[:, 3:]:
        if (components > MAX_UNIT_COLOR).any():
            components /= 255
    colors[np.isnan(colors[:, :3]).any(1), :3] = np.nan
    if np.isnan(colors[:, 3:]).all():
        return colors[:, :3]
    colors[:, 3] = np.nan_to_num(colors[:, 3], nan=1)
    return colors


def flip_uv_origin(uv: np.ndarray) -> np.ndarray:
    """Convert (N, 2) coordinates between an origin at the image's bottom left and one at its top left."""
    return np.c_[uv[:, 0], 1 - uv[:, 1]].astype(np.float32)


def split_vertices_by_label(
    corners: np.ndarray, face_labels: np.ndarray, face_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy each vertex once per adjacent face label, so that vertex colors are not interpolated across parts.

    Return the (K,) source vertex index and (K,) label of each copy, and the (C,) corners as indices of copies.
    """
    keys = np.ascontiguousarray(face_labels, np.int32)[:, None]
    source_vertices, key_indices, new_corners = split_vertices_by_key(corners, keys, face_sizes)
    return source_vertices, face_labels.take(key_indices), new_corners


def split_vertices_by_key(
    corners: np.ndarray, keys: np.ndarray, run_lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Copy each vertex once per distinct key. Row i of the (N, W) `keys` applies to the next `run_lengths[i]` corners.

    Return the (K,) source vertex index and (K,) row in `keys` of each copy, and the (C,) corners as indices of copies.
    """
    return _split_vertices(corners, keys, run_lengths, np.full(corners.max() + 1, -1, np.int32))


@compile_kernel()
def _split_vertices(
    corners: np.ndarray, keys: np.ndarray, run_lengths: np.ndarray, last_copy: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # The copies of a vertex form a linked list, from `last_copy` through `previous_copy`.
    new_corners = np.empty(len(corners), np.int32)
    source_vertices = np.empty(len(corners), np.int32)
    key_indices = np.empty(len(corners), np.int32)
    previous_copy = np.empty(len(corners), np.int32)
    copy_count = 0
    row = -1
    run_end = 0
    for i in range(len(corners)):
        if i == run_end:
            row += 1
            run_end += run_lengths[row]
        vertex = corners[i]
        copy = last_copy[vertex]
        while copy >= 0:
            is_equal = True
            for column in range(keys.shape[1]):
                is_equal &= keys[key_indices[copy], column] == keys[row, column]
            if is_equal:
                break
            copy = previous_copy[copy]
        if copy < 0:
            copy = copy_count
            source_vertices[copy] = vertex
            key_indices[copy] = row
            previous_copy[copy] = last_copy[vertex]
            last_copy[vertex] = copy
            copy_count += 1
        new_corners[i] = copy
    return source_vertices[:copy_count], key_indices[:copy_count], new_corners
