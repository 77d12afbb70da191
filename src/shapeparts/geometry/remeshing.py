"""Topology-preserving remeshing: subdivision by edge splits, and decimation by edge collapses."""

import numpy as np

from shapeparts.core.jit import compile_kernel

SPLIT_LENGTH_FRACTION = 0.6  # of the longest edge; splitting the longest edges first avoids slivers
TARGET_COUNT_TOLERANCE = 1.02  # decimation stops within this factor of its target
STALL_FRACTION = 0.995  # decimation also stops when a pass retains more than this fraction of the triangles


def find_unique_edges(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (E, 2) unique undirected edges, and the (T, 3) index of the edge from each corner to the next."""
    start_indices = triangles.ravel().astype(np.int64)
    end_indices = triangles[:, [1, 2, 0]].ravel()
    half_edge_keys = np.minimum(start_indices, end_indices) << 32 | np.maximum(start_indices, end_indices)
    edge_keys, edge_indices = np.unique(half_edge_keys, return_inverse=True)
    edges = np.stack([edge_keys >> 32, edge_keys & 0xFFFFFFFF], 1)
    return edges, edge_indices.reshape(-1, 3)


def compute_edge_lengths(vertices: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the (E,) lengths of (E, 2) `edges` between (V, 3) `vertices`."""
    return np.sqrt(np.square(vertices[edges[:, 0]] - vertices[edges[:, 1]]) @ np.ones(3))


def subdivide_mesh(
    vertices: np.ndarray, triangles: np.ndarray, max_edge_length: float, target_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bisect edges longer than `max_edge_length`, longest first, while there are fewer than `target_count` triangles.

    Return the (V, 3) vertices, the (T, 3) triangles, and the (T,) index of the input triangle that contains each.
    """
    parent_indices = np.arange(len(triangles))
    while len(triangles) < target_count:
        edges, triangle_edge_indices = find_unique_edges(triangles)
        edge_lengths = compute_edge_lengths(vertices, edges)
        split_mask = edge_lengths > max(max_edge_length, SPLIT_LENGTH_FRACTION * edge_lengths.max())
        if not split_mask.any():
            break
        midpoint_indices = np.where(split_mask, len(vertices) + split_mask.cumsum() - 1, -1)[triangle_edge_indices]
        pending_lengths = np.where(split_mask, edge_lengths, 0)[triangle_edge_indices]
        vertices = np.r_[vertices, vertices[edges[split_mask]].mean(1)]
        triangles, parent_indices = _bisect_triangles(triangles, parent_indices, midpoint_indices, pending_lengths)
    return vertices, triangles, parent_indices


def _bisect_triangles(
    triangles: np.ndarray, parent_indices: np.ndarray, midpoint_indices: np.ndarray, pending_lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Split every pending edge, and return the new `triangles` and `parent_indices`.

    `pending_lengths` is the (T, 3) length of each edge to split, or 0, and `midpoint_indices` its (T, 3) new vertex.
    """
    while pending_lengths.any():
        rows = np.flatnonzero(pending_lengths.any(1))
        # Rotate each triangle so that its longest pending edge is ab: (a, b, c) becomes (a, m, c) and (m, b, c).
        columns = (pending_lengths[rows].argmax(1)[:, None] + np.arange(3)) % 3
        a, b, c = triangles[rows[:, None], columns].T
        rotated_midpoints = midpoint_indices[rows[:, None], columns]
        rotated_lengths = pending_lengths[rows[:, None], columns]
        m = rotated_midpoints[:, 0]

        # The second child is appended, and inherits edge bc.
        triangles = np.r_[triangles, np.c_[m, b, c]]
        midpoint_indices = np.r_[midpoint_indices, rotated_midpoints]
        pending_lengths = np.r_[pending_lengths, rotated_lengths * [0, 1, 0]]
        parent_indices = np.r_[parent_indices, parent_indices[rows]]
        # The first child replaces the triangle, and inherits edge ca.
        triangles[rows] = np.c_[a, m, c]
        midpoint_indices[rows] = rotated_midpoints
        pending_lengths[rows] = rotated_lengths * [0, 0, 1]
    return triangles, parent_indices


def decimate_mesh(vertices: np.ndarray, triangles: np.ndarray, target_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Collapse the shortest edges until about `target_count` triangles remain, or no edge can be collapsed.

    Return the (V, 3) vertices, including those that are no longer referenced, and the (T, 3) triangles.
    """
    vertices = vertices.copy()
    while len(triangles) > TARGET_COUNT_TOLERANCE * target_count:
        previous_count = len(triangles)
        edges, _ = find_unique_edges(triangles)
        candidate_edges = edges[np.argsort(compute_edge_lengths(vertices, edges))[: len(edges) // 2]]
        incident_triangles = np.argsort(triangles.ravel(), kind="stable") // 3
        vertex_offsets = np.r_[0, np.bincount(triangles.ravel(), minlength=len(vertices)).cumsum()]
        max_collapse_count = (previous_count - target_count) // 2  # a collapse removes two triangles
        new_vertex_indices = _collapse_edges(
            vertices, triangles, candidate_edges, incident_triangles, vertex_offsets, max_collapse_count
        )
        triangles = new_vertex_indices[triangles]
        triangles = triangles[(triangles != triangles[:, [1, 2, 0]]).all(1)]
        if len(triangles) > STALL_FRACTION * previous_count:
            break
    return vertices, triangles


@compile_kernel(nogil=True)
def _collapse_edges(
    vertices: np.ndarray,
    triangles: np.ndarray,
    edges: np.ndarray,
    incident_triangles: np.ndarray,
    vertex_offsets: np.ndarray,
    max_collapse_count: int,
) -> np.ndarray:
    """Collapse disjoint `edges` to their midpoints, moving `vertices` in place. Return each vertex's (V,) new index.

    `incident_triangles` and `vertex_offsets` list the triangles around each vertex, in CSR format.
    """
    new_vertex_indices = np.arange(len(vertices))
    is_locked = np.zeros(len(vertices), np.bool_)
    visit_ids = np.full(len(vertices), -1)  # 2 * i + side, for the endpoint that last visited the vertex
    collapse_count = 0
    for i in range(len(edges)):
        if collapse_count == max_collapse_count:
            break
        a = edges[i, 0]
        b = edges[i, 1]
        if is_locked[a] or is_locked[b]:
            continue
        shared_triangle_count = 0
        shared_neighbor_count = 0
        neighbor_count = 0
        for side in range(2):
            endpoint = edges[i, side]
            for triangle_index in incident_triangles[vertex_offsets[endpoint] : vertex_offsets[endpoint + 1]]:
                for corner in range(3):
                    vertex = new_vertex_indices[triangles[triangle_index, corner]]
                    if endpoint == a and vertex == b:
                        shared_triangle_count += 1
                    if vertex != a and vertex != b and visit_ids[vertex] != 2 * i + side:
                        if visit_ids[vertex] == 2 * i:
                            shared_neighbor_count += 1
                        else:
                            neighbor_count += 1
                        visit_ids[vertex] = 2 * i + side
        # The link condition: with more shared neighbors than shared triangles, a collapse would pinch a tube.
        # With only two neighbors, it would flatten a tetrahedron.
        if shared_neighbor_count == shared_triangle_count and neighbor_count > 2:
            for axis in range(3):
                vertices[a, axis] = (vertices[a, axis] + vertices[b, axis]) / 2
            new_vertex_indices[b] = a
            is_locked[a] = True
            is_locked[b] = True
            collapse_count += 1
    return new_vertex_indices
