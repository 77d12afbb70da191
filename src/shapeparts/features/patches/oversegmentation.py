"""Oversegmentation of a surface into connected patches whose boundaries follow concave creases."""

import heapq
from typing import Literal

import numpy as np
from scipy.sparse import coo_array, csr_array, diags_array

from shapeparts.core import lazy_scipy
from shapeparts.core.jit import compile_kernel
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.remeshing import compute_edge_lengths
from shapeparts.geometry.surface import Surface
from shapeparts.runtime.warning_filter import ignore_warnings

Oversegmentation = Literal["voronoi", "spectral"]

PATCH_COUNT = 400
UNASSIGNED = -1
COMPONENT_LINK_COST = 0.05  # added to the length of a path for each step between connected components
CONCAVE_CREASE_COST = 0.1  # added to the length of a path, per radian
CONVEX_CREASE_COST = 0.01
EMBEDDING_DIMENSION = 32
KMEANS_ITERATION_COUNT = 6


def compute_crease_costs(surface: Surface) -> np.ndarray:
    """Return the (E,) cost of crossing each edge. It is linear in the angle, so independent of mesh resolution."""
    costs_per_radian = np.where(surface.dihedral_angles < 0, CONCAVE_CREASE_COST, CONVEX_CREASE_COST)
    return np.abs(surface.dihedral_angles) * costs_per_radian


def oversegment_surface(surface: Surface, method: Oversegmentation, rng: np.random.Generator) -> np.ndarray:
    """Return the (T,) patch index of each triangle, from 0 to PATCH_COUNT - 1."""
    if method == "spectral":
        patch_indices = _initialize_spectral_patches(surface, rng)
    else:
        patch_indices = _initialize_voronoi_patches(surface, rng)
    graph = _build_dual_graph(
        surface,
        adjacency_weights=surface.centroid_distances + compute_crease_costs(surface),
        link_weights=COMPONENT_LINK_COST + compute_edge_lengths(surface.centroids, surface.component_links),
    )
    return _grow_patches(graph, patch_indices, min(PATCH_COUNT, len(patch_indices)))


def _initialize_voronoi_patches(surface: Surface, rng: np.random.Generator) -> np.ndarray:
    """Return (T,) patch indices in which only one seed triangle is assigned."""
    # The seed is selected by its distance from the origin, which is invariant to rotation.
    squared_radii = np.square(surface.centroids).sum(1)
    seed_index = np.abs(squared_radii - rng.uniform(0, 0.1)).argmin()
    patch_indices = np.full(len(surface.triangles), UNASSIGNED)
    patch_indices[seed_index] = 0
    return patch_indices


def _initialize_spectral_patches(surface: Surface, rng: np.random.Generator) -> np.ndarray:
    """Return (T,) patch indices in which the largest connected components of spectral clusters are assigned."""
    cluster_ids = _compute_spectral_clusters(surface, rng)
    first_ids, second_ids = cluster_ids[surface.face_adjacency.T]
    component_ids = label_connected_components(len(cluster_ids), surface.face_adjacency[first_ids == second_ids])
    largest_component_ids = np.argsort(-np.bincount(component_ids, surface.areas))[:PATCH_COUNT]
    component_patch_indices = np.full(component_ids.max() + 1, UNASSIGNED)
    component_patch_indices[largest_component_ids] = np.arange(len(largest_component_ids))
    return component_patch_indices[component_ids]


def _compute_spectral_clusters(surface: Surface, rng: np.random.Generator) -> np.ndarray:
    """Return the (T,) k-means cluster of each triangle, embedded by the lowest eigenvectors of the Laplacian."""
    triangle_count = len(surface.triangles)
    min_weight = 1e-3 * surface.edge_lengths.mean()  # keeps the graph connected
    graph = _build_dual_graph(
        surface,
        adjacency_weights=_compute_random_walk_weights(surface) + min_weight,
        link_weights=np.full(len(surface.component_links), min_weight),
    )
    laplacian = diags_array(graph.sum(0)) - graph
    mass_matrix = diags_array(surface.areas + 1e-9)
    initial_vector = rng.random(triangle_count)
    _, embedding = lazy_scipy.sparse_linalg.eigsh(
        laplacian, EMBEDDING_DIMENSION, mass_matrix, sigma=-1e-3, v0=initial_vector, tol=1e-3
    )
    embedding /= np.linalg.norm(embedding, axis=1, keepdims=True)
    seed_indices = rng.choice(triangle_count, PATCH_COUNT, replace=False, p=surface.areas / surface.areas.sum())
    with ignore_warnings():  # _grow_patches adds a patch for each empty cluster
        _, cluster_ids = lazy_scipy.cluster.vq.kmeans2(
            embedding, embedding[seed_indices], KMEANS_ITERATION_COUNT, minit="matrix"
        )
    return cluster_ids


def _compute_random_walk_weights(surface: Surface) -> np.ndarray:
    """Return the (E,) unnormalized probability that a random walk crosses each edge (Lai et al.)."""
    concavity_weights = np.where(surface.dihedral_angles < 0, 1, 0.2)
    dissimilarities = concavity_weights * (1 - np.cos(surface.dihedral_angles))
    return surface.edge_lengths * np.exp(-dissimilarities / (dissimilarities.mean() + 1e-12))


def _build_dual_graph(surface: Surface, adjacency_weights: np.ndarray, link_weights: np.ndarray) -> csr_array:
    """Return the (T, T) symmetric matrix with a weight for each row of `face_adjacency` and of `component_links`."""
    edges = np.r_[surface.face_adjacency, surface.component_links]
    weights = np.r_[adjacency_weights, link_weights]
    directed_edges = np.r_[edges, edges[:, ::-1]]
    triangle_count = len(surface.triangles)
    return coo_array((np.r_[weights, weights], directed_edges.T), (triangle_count, triangle_count)).tocsr()


def _grow_patches(graph: csr_array, patch_indices: np.ndarray, target_count: int) -> np.ndarray:
    """Complete `patch_indices` in place, so that there are `target_count` patches, and return it."""
    distances = np.where(patch_indices == UNASSIGNED, np.inf, 0)
    neighbors = graph.indices.astype(np.int64, copy=False)  # the type of the nodes in the heap
    patch_count = _add_farthest_patches(
        graph.indptr, neighbors, graph.data, distances, patch_indices, int(patch_indices.max()) + 1, target_count
    )
    for patch_index in range(patch_count, target_count):  # every node is a seed, so take one from the largest patch
        patch_indices[np.argmax(patch_indices == np.bincount(patch_indices).argmax())] = patch_index
    return patch_indices


@compile_kernel()
def _add_farthest_patches(
    row_offsets: np.ndarray,
    neighbors: np.ndarray,
    costs: np.ndarray,
    distances: np.ndarray,
    patch_indices: np.ndarray,
    patch_count: int,
    target_count: int,
) -> int:
    """Update `distances` and `patch_indices` on a CSR graph, and return the new patch count.

    Dijkstra's algorithm assigns each node to the nearest patch. Farthest point sampling adds patches until there are
    `target_count`, or until all `distances` are 0.
    """
    heap = [(0.0, node) for node in range(len(distances)) if distances[node] == 0]
    while True:
        while heap:
            distance, node = heapq.heappop(heap)
            if distance > distances[node]:  # a stale heap entry
                continue
            for i in range(row_offsets[node], row_offsets[node + 1]):
                neighbor = neighbors[i]
                new_distance = distance + costs[i]
                if new_distance < distances[neighbor]:
                    distances[neighbor] = new_distance
                    patch_indices[neighbor] = patch_indices[node]
                    heapq.heappush(heap, (new_distance, neighbor))
        seed_node = 0
        max_distance = 0.0
        for node in range(len(distances)):
            if distances[node] > max_distance:
                seed_node = node
                max_distance = distances[node]
        if patch_count == target_count or max_distance == 0:
            return patch_count
        distances[seed_node] = 0
        patch_indices[seed_node] = patch_count
        patch_count += 1
        heap.append((0.0, seed_node))
