"""A shape's regions as a graph, from which each part's subgraph is selected."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array, triu
from scipy.spatial import KDTree

from shapeparts.core import lazy_scipy
from shapeparts.core.shape import Shape
from shapeparts.features.regions.graph import RegionGraph, build_adjacency_matrix
from shapeparts.features.regions.hierarchy import (
    RegionHierarchy,
    build_cloud_hierarchy,
    build_mesh_hierarchy,
    normalize_rows,
)
from shapeparts.geometry.sampling import sample_surface
from shapeparts.geometry.surface import Surface
from shapeparts.inference.instances.cluster_graph import ClusterGraph, EdgeSums, NodeSums, compute_outer_products
from shapeparts.runtime.blas_threads import limit_blas_threads

CLOUD_POINT_COUNT = 8000
NEIGHBOR_COUNT = 4  # regions that are linked to each region, across any gap
LINK_LENGTH = 1e-6  # the border length of a link, on a surface of area 1
LINK_COST = 3  # multiplies the length of a path across a gap
SMOOTHING_STEP_COUNTS = (2, 10)  # each scale continues from the previous one
CURVATURE_SCALE = 20  # on a surface of area 1


@dataclass(frozen=True, eq=False)
class PartRegions:
    """The regions of a shape, and the graph of those that mostly belong to one part."""

    centroids: np.ndarray  # (R, 3)
    node_regions: np.ndarray  # (N,) the region of each node of `graph`
    graph: ClusterGraph

    def assign_regions(self, cluster_ids: np.ndarray, min_area: float) -> np.ndarray:
        """Return (R,) ids from the nodes' `cluster_ids`. Other regions and small clusters take the nearest one."""
        areas = np.bincount(cluster_ids, self.graph.nodes.area)
        is_kept = (areas >= min(min_area, areas.max()))[cluster_ids]
        nearest_indices = KDTree(self.centroids[self.node_regions[is_kept]]).query(self.centroids)[1]
        region_ids = cluster_ids[is_kept][nearest_indices]
        region_ids[self.node_regions[is_kept]] = cluster_ids[is_kept]  # concentric regions share a centroid
        return region_ids


class ShapeRegions:
    @limit_blas_threads()
    def __init__(self, shape: Shape) -> None:
        hierarchy, self.element_region_indices = _build_hierarchy(shape)
        self._element_weights = shape.weights
        region_graph = RegionGraph(hierarchy)
        areas, self._centroids, covariances, normals, normal_moments = region_graph.compute_moments(
            np.arange(hierarchy.region_count)
        )
        nodes = NodeSums(
            area=areas,
            position=areas[:, None] * self._centroids,
            position_moment=areas[:, None, None] * (covariances + compute_outer_products(self._centroids)),
            normal=areas[:, None] * normals,
            normal_moment=areas[:, None, None] * normal_moments,
            outline_length=np.zeros(len(areas)),
        )
        pairs, edges = _list_edges(region_graph, self._centroids)
        self._graph = ClusterGraph(nodes, np.zeros((len(areas), 0)), pairs, edges, np.zeros((len(pairs), 0)))
        self._graph = self._graph.contract(np.arange(len(areas)))

    def select_part(self, element_mask: np.ndarray) -> PartRegions | None:
        """Return the regions that the (E,) `element_mask` mostly covers, or None if there are none."""
        graph = self._graph
        signed_weights = np.where(element_mask, self._element_weights, -self._element_weights)
        is_part = np.bincount(self.element_region_indices, signed_weights, graph.node_count) > 0
        if not is_part.any():
            return None
        is_outline = is_part[graph.pairs].sum(1) == 1
        outline_lengths = graph.edges.length[is_outline].repeat(2)
        nodes = graph.nodes._replace(
            outline_length=np.bincount(graph.pairs[is_outline].ravel(), outline_lengths, graph.node_count)
        )
        # The maximum of the negated depth is its minimum.
        depths = self._compute_depths(is_part)[:, None] * [1, -1]
        graph = ClusterGraph(nodes, depths, graph.pairs, graph.edges, depths[graph.pairs].mean(1))
        return PartRegions(self._centroids, np.flatnonzero(is_part), graph.select_nodes(is_part))

    def _compute_depths(self, is_part: np.ndarray) -> np.ndarray:
        """Return each region's geodesic distance from the other parts, or 0 if none is reachable."""
        graph = self._graph
        if is_part.all():
            return np.zeros(graph.node_count)
        lengths = np.linalg.norm(np.diff(self._centroids[graph.pairs], axis=1)[:, 0], axis=1)
        lengths = lengths * np.where(graph.edges.length > 10 * LINK_LENGTH, 1, LINK_COST) + 1e-9
        matrix = csr_array((lengths, graph.pairs.T), (graph.node_count, graph.node_count))
        return np.nan_to_num(
            lazy_scipy.csgraph.dijkstra(matrix, False, np.flatnonzero(~is_part), min_only=True), posinf=0
        )


def _build_hierarchy(shape: Shape) -> tuple[RegionHierarchy, np.ndarray]:
    """Return the hierarchy of a mesh or of a sample of a cloud, and the (E,) region of each element."""
    if shape.faces:
        hierarchy = build_mesh_hierarchy(shape)
        return hierarchy, hierarchy.element_region_indices
    sample = sample_surface(shape, CLOUD_POINT_COUNT)
    hierarchy = build_cloud_hierarchy(sample.points)
    nearest_indices = KDTree(shape.vertices[sample.element_indices]).query(np.nan_to_num(shape.vertices))[1]
    return hierarchy, hierarchy.element_region_indices[nearest_indices]


def _list_edges(graph: RegionGraph, centroids: np.ndarray) -> tuple[np.ndarray, EdgeSums]:
    """Return (B, 2) region pairs and their sums: the mesh edges, and then links between nearby regions."""
    surface = graph.surface
    pairs = graph.hierarchy.triangle_region_indices[surface.face_adjacency]
    is_border = pairs[:, 0] != pairs[:, 1]
    spacings = surface.centroid_distances / np.sqrt(surface.areas[surface.face_adjacency].mean(1))
    descriptors = np.c_[_compute_curvatures(surface), spacings][is_border]

    neighbors = KDTree(centroids).query(centroids, range(1, min(NEIGHBOR_COUNT + 1, len(centroids)) + 1))[1]
    neighbor_pairs = np.c_[np.arange(len(centroids)).repeat(neighbors.shape[1]), neighbors.ravel()]
    links = np.r_[np.transpose(triu(graph.contacts).nonzero()), neighbor_pairs]

    lengths = np.r_[surface.edge_lengths[is_border], np.full(len(links), LINK_LENGTH)]
    midpoints = np.r_[surface.vertices[surface.face_adjacency_edges[is_border]].mean(1), centroids[links].mean(1)]
    edges = EdgeSums(
        length=lengths,
        position=lengths[:, None] * midpoints,
        position_moment=lengths[:, None, None] * compute_outer_products(midpoints),
        descriptors=lengths[:, None] * np.pad(descriptors, [(0, len(links)), (0, 0)]),
    )
    return np.r_[pairs[is_border], links], edges


def _compute_curvatures(surface: Surface) -> np.ndarray:
    """Return the (E, scales) compressed mean curvature around each edge. It is negative in a valley."""
    triangle_count = len(surface.areas)
    adjacency = build_adjacency_matrix(surface.face_adjacency, np.ones(len(surface.face_adjacency)), triangle_count)
    smoothing = normalize_rows(adjacency + eye_array(triangle_count))
    edge_curvatures = (surface.dihedral_angles * surface.edge_lengths).repeat(2)
    integrals = np.c_[np.bincount(surface.face_adjacency.ravel(), edge_curvatures, triangle_count), surface.areas]
    columns = []
    for step_count in SMOOTHING_STEP_COUNTS:
        for _ in range(step_count):
            integrals = smoothing @ integrals
        columns.append((integrals[:, 0] / integrals[:, 1])[surface.face_adjacency].mean(1))
    return np.arcsinh(np.transpose(columns) / CURVATURE_SCALE)
