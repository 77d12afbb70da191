"""The adjacency graph of a surface's patches, on which every feature block is computed."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from shapeparts.core.jit import compile_kernel
from shapeparts.features.patches.oversegmentation import COMPONENT_LINK_COST, CONCAVE_CREASE_COST, compute_crease_costs
from shapeparts.geometry.surface import Surface

AREA_SAMPLE_COUNT = 256
NEIGHBORHOOD_RADII = (0.025, 0.06, 0.14)  # geodesic, on a surface of area 1
COMPONENT_LINK_BOUNDARY_LENGTH = 1e-3  # nominal: linked components share no mesh edge
UNREACHABLE_DISTANCE = 1e6  # finite, because fastmath kernels must not see infinities


class PatchGraph:
    """A graph with a node for each of K patches, and an edge for each of E pairs of adjacent patches."""

    def __init__(self, surface: Surface, triangle_patch_indices: np.ndarray) -> None:
        self.surface = surface
        self.triangle_patch_indices = triangle_patch_indices  # (T,)
        self.patch_count = int(triangle_patch_indices.max()) + 1
        self.areas = np.bincount(triangle_patch_indices, surface.areas)  # (K,)
        area_fractions = surface.areas / self.areas[triangle_patch_indices]
        self._averaging_matrix = csr_array((area_fractions, (triangle_patch_indices, np.arange(len(area_fractions)))))
        self.centroids = self.average_over_patches(surface.centroids)  # (K, 3)
        self.normals = self.average_over_patches(surface.normals)  # (K, 3), shorter than 1 on curved patches

        self.edges, self.boundary_lengths, boundary_costs = self._find_boundaries()
        centroid_offsets = np.diff(self.centroids[self.edges], axis=1)[:, 0]
        normal_differences = np.diff(self.normals[self.edges], axis=1)[:, 0]
        self.edge_lengths = np.linalg.norm(centroid_offsets, axis=1) + 1e-4  # (E,)
        # A concave crease may lie inside a patch, off its boundary. The two patches' normals then converge.
        concavity = -np.einsum("ij,ij->i", centroid_offsets, normal_differences) / self.edge_lengths
        self.crease_costs = boundary_costs + CONCAVE_CREASE_COST * np.maximum(0, concavity)  # (E,)

    def _find_boundaries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (E, 2) pairs of adjacent patches, and the (E,) length and mean crease cost of their boundaries."""
        surface = self.surface
        link_count = len(surface.component_links)
        triangle_pairs = np.r_[surface.face_adjacency, surface.component_links]
        lengths = np.r_[surface.edge_lengths, np.full(link_count, COMPONENT_LINK_BOUNDARY_LENGTH)]
        costs = np.r_[compute_crease_costs(surface), np.full(link_count, COMPONENT_LINK_COST)]

        patch_pairs = self.triangle_patch_indices[triangle_pairs]
        boundary_indices = np.flatnonzero(patch_pairs[:, 0] != patch_pairs[:, 1])
        pair_keys = np.sort(patch_pairs[boundary_indices], 1) @ [self.patch_count, 1]
        edge_keys, edge_indices = np.unique(pair_keys, return_inverse=True)
        edges = np.stack(np.divmod(edge_keys, self.patch_count), 1)
        boundary_lengths = np.bincount(edge_indices, lengths[boundary_indices])
        total_costs = np.bincount(edge_indices, lengths[boundary_indices] * costs[boundary_indices])
        return edges, boundary_lengths, total_costs / boundary_lengths

    def average_over_patches(self, triangle_values: np.ndarray) -> np.ndarray:
        """Return the (K, D) area-weighted means of (T, D) `triangle_values`."""
        return self._averaging_matrix @ triangle_values

    def compute_percentile_ranks(self, values: np.ndarray) -> np.ndarray:
        """Return the (K,) fraction of the surface area whose value is below each of (K,) `values`."""
        return (values[:, None] > values[self.area_sample_indices]).mean(1)

    @cached_property
    def geodesic_distances(self) -> np.ndarray:
        """(K, K) shortest path lengths between patch centroids."""
        return compute_shortest_path_lengths(self.edges, self.edge_lengths, self.patch_count)

    @cached_property
    def euclidean_distances(self) -> np.ndarray:
        """(K, K) straight-line distances between patch centroids."""
        return compute_pairwise_distances(self.centroids)

    @cached_property
    def area_sample_indices(self) -> np.ndarray:
        """(256,) patch indices sampled in proportion to area, so that statistics over them are area-weighted."""
        # Sorting by radius makes the systematic sample independent of rotation and of patch order.
        order = np.argsort(np.square(self.centroids).sum(1))
        quantiles = (np.arange(AREA_SAMPLE_COUNT) + 0.5) / AREA_SAMPLE_COUNT
        return order[np.searchsorted(self.areas[order].cumsum(), quantiles * self.areas.sum())]

    @cached_property
    def neighborhood_weights(self) -> np.ndarray:
        """(3, K, K) Gaussian weights of geodesic distance, for each of NEIGHBORHOOD_RADII. Each row sums to 1."""
        radii = np.array(NEIGHBORHOOD_RADII, np.float32)[:, None, None]
        # The cap avoids subnormal float32 weights, which are slow.
        exponents = np.minimum(np.square(self.geodesic_distances / radii) / 2, 30)
        weights = np.exp(-exponents) * self.areas.astype(np.float32)
        return weights / weights.sum(2, keepdims=True)


def compute_pairwise_distances(points: np.ndarray) -> np.ndarray:
    """Return the (N, N) float32 Euclidean distances between (N, 3) `points`."""
    squared_norms = np.square(points).sum(1)
    squared_distances = squared_norms[:, None] + squared_norms - 2 * points @ points.T
    return np.sqrt(np.maximum(squared_distances, 0)).astype(np.float32)


def compute_shortest_path_lengths(edges: np.ndarray, edge_lengths: np.ndarray, node_count: int) -> np.ndarray:
    """Return the (node_count, node_count) float32 distances in the undirected graph of (E, 2) `edges`.

    At a few hundred nodes, the vectorized Floyd-Warshall loop is faster than Dijkstra's algorithm.
    """
    distances = np.full((node_count, node_count), UNREACHABLE_DISTANCE, np.float32)
    np.fill_diagonal(distances, 0)
    distances[edges.ravel(), edges[:, ::-1].ravel()] = edge_lengths.repeat(2)
    _run_floyd_warshall(distances)
    return distances


@compile_kernel(fastmath=True)
def _run_floyd_warshall(distances: np.ndarray) -> None:
    node_count = len(distances)
    for k in range(node_count):
        distances_from_k = distances[k].copy()  # the copy rules out aliasing, so the inner loop vectorizes
        for i in range(node_count):
            row = distances[i]
            distance_to_k = distances[i, k]
            if distance_to_k < UNREACHABLE_DISTANCE:
                for j in range(node_count):
                    row[j] = min(row[j], distance_to_k + distances_from_k[j])
