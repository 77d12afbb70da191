"""The shells of a mesh: its connected surfaces, with solids that touch along an edge or a face kept apart."""

import numpy as np

from shapeparts.core.grouping import compact_ids
from shapeparts.core.shape import compute_area_vectors, compute_triangle_areas
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.voxelization import compute_bounds

WELD_RESOLUTION = 200_000  # cells along the bounding box's longest side
GRID_PHASE = 0.382  # keeps round coordinates off the cell boundaries
MAX_FAN_SIZE = 16  # half-edges of one edge that are compared with each other
COINCIDENT_ANGLE = 1e-3
TIE_ANGLE = 0.02
MIN_SHELL_AREA = 1e-9  # a fraction of the mesh


def label_shells(vertices: np.ndarray, triangles: np.ndarray, face_indices: np.ndarray) -> np.ndarray:
    """Return a shell id for each face. The (T,) `face_indices` of the (T, 3) `triangles` ascend from 0 without gaps.

    Vertices are compared by position. Where over two triangles share an edge, each is joined with the next one
    around the edge on its back side, so that the two enclose one solid.
    """
    corners = _compute_position_ids(vertices)[triangles]
    face_pairs = face_indices[_pair_triangles(vertices, triangles, corners)]
    shell_ids = label_connected_components(face_indices[-1] + 1, face_pairs)
    triangle_shell_ids = shell_ids[face_indices]
    areas = np.bincount(triangle_shell_ids, compute_triangle_areas(vertices, triangles))
    is_degenerate = (areas < MIN_SHELL_AREA * areas.sum())[triangle_shell_ids]
    if not is_degenerate.any():
        return shell_ids
    # A shell without area joins one that it shares a vertex with.
    vertex_shell_ids = np.full(len(vertices), -1)
    vertex_shell_ids[corners[~is_degenerate]] = triangle_shell_ids[~is_degenerate, None]
    host_ids = vertex_shell_ids[corners[is_degenerate]].max(1)
    new_ids = np.arange(len(areas))
    new_ids[triangle_shell_ids[is_degenerate][host_ids >= 0]] = host_ids[host_ids >= 0]
    return compact_ids(new_ids)[shell_ids]


def _pair_triangles(vertices: np.ndarray, triangles: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return the (N, 2) pairs of triangles that continue one surface. The (T, 3) `corners` are position ids."""
    starts = corners.ravel()
    ends = corners[:, [1, 2, 0]].ravel()
    keys = np.minimum(starts, ends) * len(vertices) + np.maximum(starts, ends)
    # A triangle with a collapsed edge would make its other edge look non-manifold.
    half_edges = np.flatnonzero((starts != ends).reshape(-1, 3).all(1).repeat(3))
    half_edges = half_edges[np.argsort(keys[half_edges])]
    keys = keys[half_edges]
    first_ranks = np.flatnonzero(np.diff(keys, prepend=-1))
    fan_sizes = np.diff(first_ranks, append=len(keys))
    manifold_pairs = half_edges[first_ranks[fan_sizes == 2, None] + [0, 1]]
    is_in_fan = (fan_sizes > 2).repeat(fan_sizes)
    fan_half_edges = half_edges[is_in_fan]
    is_ascending = starts[fan_half_edges] < ends[fan_half_edges]
    fan_pairs = _pair_around_edges(vertices, triangles, fan_half_edges, keys[is_in_fan], is_ascending)
    return np.r_[manifold_pairs, fan_pairs] // 3


def _compute_position_ids(vertices: np.ndarray) -> np.ndarray:
    lower, upper = compute_bounds(vertices)
    cells = ((vertices - lower) * (WELD_RESOLUTION / ((upper - lower).max() or 1)) + GRID_PHASE).astype(np.int64)
    return np.unique(cells @ (WELD_RESOLUTION + 1) ** np.arange(3), return_inverse=True)[1]


def _pair_around_edges(
    vertices: np.ndarray, triangles: np.ndarray, half_edges: np.ndarray, keys: np.ndarray, is_ascending: np.ndarray
) -> np.ndarray:
    """Return (N, 2) pairs of `half_edges`, which are sorted by their edges' `keys`, that are each other's successor."""
    rows = triangles[half_edges // 3]
    indices = np.arange(len(rows))
    directions = vertices[rows[indices, (half_edges + 1) % 3]] - vertices[rows[indices, half_edges % 3]]
    normals = _normalize_rows(compute_area_vectors(vertices, rows))
    inward_directions = _normalize_rows(np.cross(normals, directions))
    min_angles = np.full(len(rows), np.inf)
    successors = indices.copy()
    for offset in range(1, MAX_FAN_SIZE):
        is_candidate = (keys[:-offset] == keys[offset:]) & (is_ascending[:-offset] != is_ascending[offset:])
        first = np.flatnonzero(is_candidate)
        second = first + offset
        sines = -np.vecdot(inward_directions[second], normals[first])
        cosines = np.vecdot(inward_directions[second], inward_directions[first])
        # Coincident triangles enclose nothing, so their angle counts as a full turn.
        angles = (np.arctan2(sines, cosines) - COINCIDENT_ANGLE) % (2 * np.pi)
        # Duplicate triangles tie. The faces of one object are usually consecutive in the file.
        angles += TIE_ANGLE * np.abs(half_edges[first] - half_edges[second]) / triangles.size
        for own, other in (first, second), (second, first):
            is_better = angles < min_angles[own]
            min_angles[own[is_better]] = angles[is_better]
            successors[own[is_better]] = other[is_better]
    is_mutual = (successors[successors] == indices) & (indices < successors)
    return np.c_[half_edges, half_edges[successors]][is_mutual]


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300)
