"""Mesh preprocessing: normalization, welding, remeshing, outward orientation and a connected face graph."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import cKDTree

from shapeparts.core.shape import compute_area_vectors, compute_triangle_areas
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.remeshing import compute_edge_lengths, decimate_mesh, find_unique_edges, subdivide_mesh

MAX_FACE_COUNT = 60_000
MAX_EDGE_LENGTH = 0.04  # on a surface of area 1
WELD_GRID_RESOLUTION = 1e7  # cells per unit length; vertices in one cell are merged
WELD_TOLERANCE = 2e-5  # on a surface of area 1; it covers the rounding of float32 transforms and of text formats
MAX_LINK_CANDIDATE_COUNT = 5000  # triangles on each side of a nearest neighbor search between components
REMOVED = -1  # the new index of a triangle that welding or decimation removed

# The relative winding of two adjacent triangles.
CONSISTENT_WINDING = 0
OPPOSITE_WINDING = 1
NON_MANIFOLD = -1


@dataclass(frozen=True, eq=False)
class Surface:
    """A triangle mesh of area 1 with its centroid at the origin. Its element order is independent of the file's."""

    vertices: np.ndarray  # (V, 3)
    triangles: np.ndarray  # (T, 3)
    face_adjacency: np.ndarray  # (E, 2) indices of triangles that share an edge
    face_adjacency_edges: np.ndarray  # (E, 2) vertex indices of that edge
    component_links: np.ndarray  # (L, 2) indices of nearby triangles in different components; they connect the graph

    @cached_property
    def _area_vectors(self) -> np.ndarray:
        return compute_area_vectors(self.vertices, self.triangles)

    @cached_property
    def areas(self) -> np.ndarray:
        """(T,) strictly positive triangle areas."""
        return np.sqrt(np.square(self._area_vectors) @ np.ones(3)) + 1e-18

    @cached_property
    def normals(self) -> np.ndarray:
        """(T, 3) outward unit normals."""
        return self._area_vectors / self.areas[:, None]

    @cached_property
    def centroids(self) -> np.ndarray:
        """(T, 3) triangle centroids."""
        return np.full(3, 1 / 3) @ self.vertices[self.triangles]

    @cached_property
    def edge_lengths(self) -> np.ndarray:
        """(E,) strictly positive lengths of `face_adjacency_edges`."""
        return compute_edge_lengths(self.vertices, self.face_adjacency_edges) + 1e-12

    @cached_property
    def centroid_distances(self) -> np.ndarray:
        """(E,) strictly positive distances between the centroids of adjacent triangles."""
        return compute_edge_lengths(self.centroids, self.face_adjacency) + 1e-9

    @cached_property
    def dihedral_angles(self) -> np.ndarray:
        """(E,) angles between the normals of adjacent triangles: positive where convex, negative where concave."""
        first_indices, second_indices = self.face_adjacency.T
        normal_differences = self.normals[second_indices] - self.normals[first_indices]
        centroid_offsets = self.centroids[second_indices] - self.centroids[first_indices]
        convexity = np.einsum("ij,ij->i", normal_differences, centroid_offsets)
        chord_lengths = np.sqrt(np.square(normal_differences) @ np.ones(3))
        return np.copysign(2 * np.arcsin(np.minimum(1, chord_lengths / 2)), convexity)

    @cached_property
    def is_manifold_edge(self) -> np.ndarray:
        """(E,) whether no third triangle shares the edge. The rows of one edge are consecutive."""
        is_repeated = ~np.diff(self.face_adjacency_edges, axis=0).any(1)
        return ~(np.r_[False, is_repeated] | np.r_[is_repeated, False])[: len(self.face_adjacency)]

    def apply_linear_map(self, matrix: np.ndarray) -> Self:
        """Return the surface with the vertices `vertices @ matrix`, normalized again."""
        return replace(self, vertices=normalize_vertices(self.vertices @ matrix, self.triangles))


def prepare_surface(vertices: np.ndarray, triangles: np.ndarray) -> tuple[Surface, np.ndarray]:
    """Return the preprocessed surface, and (N, 2) rows of an input triangle's index and a surface triangle's index.

    An input triangle has a row for each triangle that it was subdivided into or, if it was removed, for the nearest.
    """
    normalized_vertices = normalize_vertices(vertices, triangles)
    coarse_vertices, coarse_triangles, coarse_indices = _weld_mesh(normalized_vertices, triangles)
    if len(coarse_triangles) > MAX_FACE_COUNT:
        coarse_vertices, coarse_triangles = decimate_mesh(coarse_vertices, coarse_triangles, MAX_FACE_COUNT)
        coarse_indices[:] = REMOVED
    used_vertex_indices, coarse_triangles = np.unique(coarse_triangles, return_inverse=True)
    fine_vertices, fine_triangles, parent_indices = subdivide_mesh(
        coarse_vertices[used_vertex_indices], coarse_triangles, MAX_EDGE_LENGTH, MAX_FACE_COUNT // 2
    )
    surface = link_components(_build_surface(fine_vertices, fine_triangles))

    retained_indices = np.flatnonzero(coarse_indices != REMOVED)
    parent_to_children = coo_array(
        (np.ones(len(fine_triangles), bool), (parent_indices, np.arange(len(fine_triangles))))
    )
    children = parent_to_children.tocsr()[coarse_indices[retained_indices]].tocoo()
    correspondences = np.c_[retained_indices[children.row], children.col]
    removed_indices = np.flatnonzero(coarse_indices == REMOVED)
    nearest_indices = _find_nearest_triangles(surface, normalized_vertices[triangles[removed_indices]])
    return surface, np.r_[correspondences, np.c_[removed_indices, nearest_indices]]


def weld_surface(vertices: np.ndarray, triangles: np.ndarray) -> tuple[Surface, np.ndarray]:
    """Return the surface at the input's resolution, without component links, and each input triangle's index in it.

    It has the coordinates of `prepare_surface`. Duplicates share an index, and a degenerate triangle gets the nearest.
    """
    normalized_vertices = normalize_vertices(vertices, triangles)
    welded_vertices, welded_triangles, new_indices = _weld_mesh(normalized_vertices, triangles)
    close_pairs = cKDTree(welded_vertices, balanced_tree=False).query_pairs(WELD_TOLERANCE, output_type="ndarray")
    if len(close_pairs):
        cluster_ids = label_connected_components(len(welded_vertices), close_pairs)
        snapped_vertices = welded_vertices[np.unique(cluster_ids, return_index=True)[1][cluster_ids]]
        welded_vertices, welded_triangles, snapped_indices = _weld_mesh(snapped_vertices, welded_triangles)
        new_indices = np.append(snapped_indices, REMOVED)[new_indices]
    surface = _build_surface(welded_vertices, welded_triangles)
    is_removed = new_indices == REMOVED
    new_indices[is_removed] = _find_nearest_triangles(surface, normalized_vertices[triangles[is_removed]])
    return surface, new_indices


def link_components(surface: Surface) -> Surface:
    """Return `surface` with the `component_links` that connect its face graph."""
    centroids = surface.vertices[surface.triangles].mean(1)
    return replace(surface, component_links=_find_component_links(centroids, surface.face_adjacency))


def _find_nearest_triangles(surface: Surface, corners: np.ndarray) -> np.ndarray:
    """Return the index of the triangle whose centroid is nearest to that of each of the (N, 3, 3) `corners`."""
    if not len(corners):
        return np.empty(0, np.int64)
    return cKDTree(surface.centroids).query(corners.mean(1), workers=-1)[1]


def _build_surface(vertices: np.ndarray, triangles: np.ndarray) -> Surface:
    face_adjacency, face_adjacency_edges, windings = _compute_face_adjacency(triangles)
    triangles = _orient_outward(vertices, triangles, face_adjacency, windings)
    return Surface(vertices, triangles, face_adjacency, face_adjacency_edges, np.empty((0, 2), np.int64))


def normalize_vertices(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return (V, 3) `vertices`, translated and scaled so that the mesh has centroid 0 and area 1."""
    areas = compute_triangle_areas(vertices, triangles)
    vertex_weights = np.bincount(triangles.ravel(), areas.repeat(3), len(vertices))
    centroid = vertex_weights @ vertices / (3 * areas.sum())
    return (vertices - centroid) / areas.sum() ** 0.5


def _find_unique_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each unique row's first occurrence, in lexicographic order, and the inverse mapping."""
    order = np.lexsort(rows.T)
    is_first_occurrence = np.r_[True, np.diff(rows[order], axis=0).any(1)]
    inverse_indices = np.empty(len(rows), np.int64)
    inverse_indices[order] = is_first_occurrence.cumsum() - 1
    return order[is_first_occurrence], inverse_indices


def _weld_mesh(vertices: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the merged vertices, the unique triangles, and each input triangle's new index: REMOVED if degenerate."""
    used_indices = np.flatnonzero(np.bincount(triangles.ravel()))
    grid_coordinates = (vertices[used_indices] * WELD_GRID_RESOLUTION).round()
    unique_vertex_indices, inverse_vertex_indices = _find_unique_rows(grid_coordinates)
    new_vertex_indices = np.empty(len(vertices), np.int64)
    new_vertex_indices[used_indices] = inverse_vertex_indices

    sorted_triangles = np.sort(new_vertex_indices[triangles], 1)
    valid_indices = np.flatnonzero(np.diff(sorted_triangles).all(1))
    unique_triangle_indices, inverse_triangle_indices = _find_unique_rows(sorted_triangles[valid_indices])
    new_triangle_indices = np.full(len(triangles), REMOVED)
    new_triangle_indices[valid_indices] = inverse_triangle_indices

    welded_vertices = vertices[used_indices[unique_vertex_indices]]
    welded_triangles = sorted_triangles[valid_indices[unique_triangle_indices]]
    return welded_vertices, welded_triangles, new_triangle_indices


def _compute_face_adjacency(triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (E, 2) pairs of adjacent triangles, their (E, 2) shared edges, and their (E,) relative windings."""
    edges, triangle_edge_indices = find_unique_edges(triangles)
    # Sorting the half-edges by edge makes those of adjacent triangles consecutive.
    half_edge_order = np.argsort(triangle_edge_indices.ravel(), kind="stable")
    edge_indices = triangle_edge_indices.ravel()[half_edge_order]
    is_ascending = (triangles < triangles[:, [1, 2, 0]]).ravel()[half_edge_order]
    pair_starts = np.flatnonzero(edge_indices[1:] == edge_indices[:-1])
    shared_edge_indices = edge_indices[pair_starts]
    face_adjacency = np.c_[half_edge_order[pair_starts], half_edge_order[pair_starts + 1]] // 3

    # Consistently wound triangles traverse their shared edge in opposite directions.
    is_same_direction = is_ascending[pair_starts] == is_ascending[pair_starts + 1]
    windings = np.where(is_same_direction, OPPOSITE_WINDING, CONSISTENT_WINDING)
    windings[np.bincount(edge_indices)[shared_edge_indices] > 2] = NON_MANIFOLD
    return face_adjacency, edges[shared_edge_indices], windings


def _orient_outward(
    vertices: np.ndarray, triangles: np.ndarray, face_adjacency: np.ndarray, windings: np.ndarray
) -> np.ndarray:
    """Return (T, 3) `triangles`, wound consistently so that each manifold component has a positive signed volume."""
    # In the orientation double cover, node i is the front of triangle i and node T + i is its back.
    triangle_count = len(triangles)
    consistent_pairs = face_adjacency[windings == CONSISTENT_WINDING]
    opposite_pairs = face_adjacency[windings == OPPOSITE_WINDING]
    cover_edges = np.r_[
        consistent_pairs,
        consistent_pairs + triangle_count,
        opposite_pairs + np.array([0, triangle_count]),
        opposite_pairs + np.array([triangle_count, 0]),
    ]
    component_ids = label_connected_components(2 * triangle_count, cover_edges)
    front_ids, back_ids = component_ids.reshape(2, -1)

    signed_volumes = np.einsum("ij,ij->i", compute_area_vectors(vertices, triangles), vertices[triangles].mean(1))
    # Rounding makes the two sides of a flat component tie exactly. The component id then breaks the tie.
    component_volumes = np.bincount(component_ids, np.r_[signed_volumes, -signed_volumes]).round(12)
    front_volumes = component_volumes[front_ids]
    back_volumes = component_volumes[back_ids]
    is_inward = np.where(front_volumes == back_volumes, front_ids < back_ids, front_volumes < back_volumes)
    return np.where(is_inward[:, None], triangles[:, ::-1], triangles)


def _find_component_links(centroids: np.ndarray, face_adjacency: np.ndarray) -> np.ndarray:
    """Return (L, 2) triangle pairs that connect all components: at contacts, and then by Borůvka's algorithm."""
    component_ids = label_connected_components(len(centroids), face_adjacency)
    if component_ids.max() == 0:
        return np.empty((0, 2), np.int64)
    links = _find_contact_links(centroids, component_ids)
    while True:
        component_ids = label_connected_components(len(centroids), np.r_[face_adjacency, links])
        if component_ids.max() == 0:
            return links
        links = np.r_[links, _find_shortest_links(centroids, component_ids)]


def _find_contact_links(centroids: np.ndarray, component_ids: np.ndarray) -> np.ndarray:
    """Return (L, 2) pairs of a triangle and one of its 5 nearest neighbors that is close and in another component."""
    _, neighbor_indices = cKDTree(centroids).query(centroids, [2, 3, 4, 5, 6], distance_upper_bound=MAX_EDGE_LENGTH / 2)
    # cKDTree marks a missing neighbor with the index len(centroids).
    triangle_indices, ranks = np.nonzero(neighbor_indices < len(centroids))
    pairs = np.c_[triangle_indices, neighbor_indices[triangle_indices, ranks]]
    return pairs[component_ids[pairs[:, 0]] != component_ids[pairs[:, 1]]]


def _find_shortest_links(centroids: np.ndarray, component_ids: np.ndarray) -> np.ndarray:
    """Return (L, 2) triangle pairs: for each component, approximately the shortest link to another component."""
    min_distances = np.full(len(centroids), np.inf)
    nearest_indices = np.zeros(len(centroids), np.int64)
    # Each bit of the ids bisects the components, and any two ids differ in a bit, so log2(count) searches cover all.
    for bit_index in range(int(component_ids.max()).bit_length()):
        bits = (component_ids >> bit_index) & 1
        for bit in (0, 1):
            source_indices = subsample_by_stride(np.flatnonzero(bits == bit), MAX_LINK_CANDIDATE_COUNT)
            target_indices = subsample_by_stride(np.flatnonzero(bits != bit), MAX_LINK_CANDIDATE_COUNT)
            distances, matches = cKDTree(centroids[target_indices]).query(centroids[source_indices])
            is_nearer = distances < min_distances[source_indices]
            min_distances[source_indices[is_nearer]] = distances[is_nearer]
            nearest_indices[source_indices[is_nearer]] = target_indices[matches[is_nearer]]
    order = np.argsort(min_distances)[: np.isfinite(min_distances).sum()]
    _, first_occurrences = np.unique(component_ids[order], return_index=True)
    link_sources = order[first_occurrences]
    return np.c_[link_sources, nearest_indices[link_sources]]
