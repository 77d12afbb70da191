"""The moments, adjacency and contacts of a hierarchy's regions, which the feature blocks share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from shapeparts.features.regions.hierarchy import CREASE_ANGLE, RegionHierarchy, build_pooling_matrix
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.ray_casting import RayCaster

REGION_SAMPLE_COUNT = 4  # points on each region
AREA_SAMPLE_COUNT = 4000  # points on the whole surface
CONTACT_NEIGHBOR_COUNT = 12
CONTACT_RADIUS = 0.015  # on a surface of area 1
REPEAT_TOLERANCE = 0.01  # of the log area and the log deviations of congruent components
GOLDEN_RATIO = 1.618033988749895


class SurfacePoints(NamedTuple):
    positions: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3)
    region_indices: np.ndarray  # (N,)


class Borders(NamedTuple):
    """The mesh edges between different regions."""

    region_pairs: np.ndarray  # (B, 2)
    lengths: np.ndarray  # (B,)
    angles: np.ndarray  # (B,) dihedral; negative where concave
    is_manifold: np.ndarray  # (B,)


class Moments(NamedTuple):
    """Area-weighted moments of G sets of regions."""

    areas: np.ndarray  # (G,)
    centroids: np.ndarray  # (G, 3)
    covariances: np.ndarray  # (G, 3, 3)
    normals: np.ndarray  # (G, 3) means
    normal_moments: np.ndarray  # (G, 3, 3) means of the outer products

    @property
    def deviations(self) -> np.ndarray:
        """(G, 3) ascending standard deviations along the principal axes."""
        return np.sqrt(np.linalg.eigvalsh(self.covariances).clip(0))


class RegionGraph:
    def __init__(self, hierarchy: RegionHierarchy) -> None:
        self.hierarchy = hierarchy
        self.surface = hierarchy.surface
        self.region_count = hierarchy.region_count
        self.areas = hierarchy.region_areas
        self.triangle_pooling = build_pooling_matrix(hierarchy.triangle_region_indices, self.surface.areas)

    def average_over_sets(self, set_indices: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return, for each region, the area-weighted mean of the (R, D) `values` over its set."""
        return (build_pooling_matrix(set_indices, self.areas) @ values)[set_indices]

    def compute_moments(self, set_indices: np.ndarray) -> Moments:
        means = build_pooling_matrix(set_indices, self.areas) @ self._region_moments
        centroids, normals, position_moments, normal_moments = np.hsplit(means, [3, 6, 15])
        covariances = position_moments.reshape(-1, 3, 3) - centroids[:, :, None] * centroids[:, None]
        areas = np.bincount(set_indices, self.areas)
        return Moments(areas, centroids, covariances, normals, normal_moments.reshape(-1, 3, 3))

    @cached_property
    def radius(self) -> float:
        """The root mean square distance of the surface from its centroid."""
        return float(np.linalg.norm(self.compute_moments(np.zeros(self.region_count, int)).deviations))

    @cached_property
    def levels(self) -> dict[str, np.ndarray]:
        """Partitions of the regions, each as (R,) set indices.

        A convex cluster is joined across every border but concave creases, so it approximates one solid of a union.
        A concave cluster is joined across every border but convex creases, as the faces of a hole or a pocket are.
        """
        pairs, _, angles, is_manifold = self.borders
        group_indices = self.hierarchy.region_group_indices
        is_internal = group_indices[pairs[:, 0]] == group_indices[pairs[:, 1]]
        convex_pairs = pairs[is_internal | (is_manifold & (angles > -CREASE_ANGLE))]
        concave_pairs = pairs[is_internal | (is_manifold & (angles < CREASE_ANGLE))]
        return {
            "region": np.arange(self.region_count),
            "group": group_indices,
            "convex": label_connected_components(self.region_count, convex_pairs),
            "concave": label_connected_components(self.region_count, concave_pairs),
            "component": self.hierarchy.region_component_indices,
            "island": label_connected_components(self.region_count, pairs),
        }

    @cached_property
    def borders(self) -> Borders:
        surface = self.surface
        pairs = self.hierarchy.triangle_region_indices[surface.face_adjacency]
        mask = pairs[:, 0] != pairs[:, 1]
        return Borders(
            pairs[mask], surface.edge_lengths[mask], surface.dihedral_angles[mask], surface.is_manifold_edge[mask]
        )

    @cached_property
    def repeat_indices(self) -> np.ndarray:
        """(R,) indices of the sets of congruent components, which are repeats or mirror images of each other."""
        component_indices = self.hierarchy.region_component_indices
        moments = self.compute_moments(component_indices)
        signatures = np.log(np.c_[moments.areas, moments.deviations + 0.01 * moments.areas[:, None] ** 0.5])
        pairs = KDTree(signatures).query_pairs(REPEAT_TOLERANCE, p=np.inf, output_type="ndarray")
        return label_connected_components(len(signatures), pairs)[component_indices]

    @cached_property
    def region_points(self) -> SurfacePoints:
        """REGION_SAMPLE_COUNT consecutive points on each region."""
        fractions = (np.arange(REGION_SAMPLE_COUNT) + 0.5) / REGION_SAMPLE_COUNT
        starts = self.areas.cumsum() - self.areas
        return self._sample_points((starts[:, None] + self.areas[:, None] * fractions).ravel())

    @cached_property
    def area_points(self) -> SurfacePoints:
        """Points that are uniform by area."""
        return self._sample_points((np.arange(AREA_SAMPLE_COUNT) + 0.5) / AREA_SAMPLE_COUNT * self.areas.sum())

    @cached_property
    def contacts(self) -> csr_array:
        """(R, R) symmetric weights of the regions that are close to each other, whether or not they share an edge."""
        positions = np.r_[self.region_points.positions, self.area_points.positions]
        region_indices = np.r_[self.region_points.region_indices, self.area_points.region_indices]
        # The area points alone are targets. A dense cluster of small regions would otherwise find only itself.
        distances, neighbors = KDTree(self.area_points.positions).query(positions, CONTACT_NEIGHBOR_COUNT)
        point_areas = self.areas[region_indices] / np.bincount(region_indices)[region_indices]
        weights = point_areas[:, None] * np.exp(-np.square(distances / CONTACT_RADIUS) / 2) / CONTACT_NEIGHBOR_COUNT
        coordinates = region_indices.repeat(CONTACT_NEIGHBOR_COUNT), self.area_points.region_indices[neighbors.ravel()]
        matrix = csr_array((weights.ravel(), coordinates), (self.region_count, self.region_count))
        return matrix + matrix.T

    @cached_property
    def ray_caster(self) -> RayCaster:
        return RayCaster(self.surface.vertices[self.surface.triangles])

    @cached_property
    def _region_moments(self) -> np.ndarray:
        """(R, 24) means of the position, the normal and their outer products."""
        surface = self.surface
        corners = surface.vertices[surface.triangles]
        # The exact second moment of a triangle, so that the tessellation does not matter.
        terms = np.concatenate([corners, 3 * surface.centroids[:, None]], 1)
        position_moments = (terms.transpose(0, 2, 1) @ terms).reshape(-1, 9) / 12
        normal_moments = (surface.normals[:, :, None] * surface.normals[:, None]).reshape(-1, 9)
        columns = surface.centroids, surface.normals, position_moments, normal_moments
        return np.hstack([self.triangle_pooling @ values for values in columns])

    def _sample_points(self, cumulative_areas: np.ndarray) -> SurfacePoints:
        """Return a point at each of `cumulative_areas`, along the triangles in the order of their regions."""
        surface = self.surface
        order = self.triangle_pooling.indices
        ranks = surface.areas[order].cumsum().searchsorted(cumulative_areas).clip(max=len(order) - 1)
        triangle_indices = order[ranks]
        # A low-discrepancy sequence of barycentric coordinates, drawn slightly away from the edges.
        u, v = (np.arange(len(ranks)) * np.array([[GOLDEN_RATIO], [2**0.5]])) % 1
        weights = 0.02 + 0.94 * np.c_[1 - u**0.5, u**0.5 * (1 - v), u**0.5 * v]
        positions = np.einsum("ij,ijk->ik", weights, surface.vertices[surface.triangles[triangle_indices]])
        region_indices = self.hierarchy.triangle_region_indices[triangle_indices]
        return SurfacePoints(positions, surface.normals[triangle_indices], region_indices)


def build_adjacency_matrix(pairs: np.ndarray, weights: np.ndarray, node_count: int) -> csr_array:
    """Return the symmetric matrix that sums the (B,) `weights` of the (B, 2) `pairs`, without its diagonal."""
    mask = (pairs[:, 0] != pairs[:, 1]) & (weights > 0)
    matrix = csr_array((weights[mask], pairs[mask].T), (node_count, node_count))
    return matrix + matrix.T
