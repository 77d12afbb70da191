"""The geometric cues for a cut: the concavity of each border, and chords through the interior of the shape."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.spatial import KDTree

from shapeparts.features.regions.graph import RegionGraph
from shapeparts.features.regions.hierarchy import RegionHierarchy, build_pooling_matrix
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.ray_casting import RayCaster
from shapeparts.geometry.surface import Surface

SAMPLE_COUNT = 12_000
BORDER_NEIGHBOR_COUNT = 96  # samples around a border
BORDER_RADIUS = 0.012  # on a surface of area 1, as are all lengths
MIN_CREASE_EDGE_LENGTH = 0.03
MIN_THICKNESS = 1e-3  # keeps logarithms finite
SHEET_THICKNESS = 5e-3  # of an open surface, whose inward rays hit nothing
MISS_WEIGHT = 0.02  # of such a ray in the mean thickness, so that a hole in a scan does not make a part look thin


class Samples(NamedTuple):
    """Points that are uniform by area."""

    triangle_indices: np.ndarray  # (N,)
    positions: np.ndarray  # (N, 3)
    directions: np.ndarray  # (N, 3) unit vectors into the shape, with a cosine distribution about the normal


class Cues(NamedTuple):
    """Measurements of R regions, and of the B borders between regions of one component."""

    areas: np.ndarray  # (R,)
    log_thicknesses: np.ndarray  # (R,) the mean log length of the chords that end on each region
    chord_areas: coo_array  # (R, R) the area of region i from which the inward rays end on region j
    border_pairs: np.ndarray  # (B, 2)
    border_lengths: np.ndarray  # (B,)
    border_concavities: np.ndarray  # (B,) in about radians; 0 where flat or convex

    def label_components(self) -> np.ndarray:
        """Return (R,) component indices. Unlike the hierarchy's, they allow for a region of several tiny components."""
        return label_connected_components(len(self.areas), self.border_pairs)


def measure_cues(graph: RegionGraph, samples: Samples) -> Cues:
    hierarchy = graph.hierarchy
    chords = _measure_chords(hierarchy, samples, graph.ray_caster)
    return Cues(hierarchy.region_areas, *chords, *_measure_borders(hierarchy, samples))


def sample_rays(surface: Surface) -> Samples:
    """Return SAMPLE_COUNT rays. Triangles and corners are ordered by radius, so the rays rotate with the shape."""
    order = np.argsort(np.square(surface.centroids).sum(1))
    cumulative_areas = surface.areas[order].cumsum()
    quantiles = (np.arange(SAMPLE_COUNT) + 0.5) / SAMPLE_COUNT
    triangle_indices = order[cumulative_areas.searchsorted(quantiles * cumulative_areas[-1])]
    corners = surface.vertices[surface.triangles[triangle_indices]]
    corners = np.take_along_axis(corners, np.square(corners).sum(2, keepdims=True).argsort(1), 1)

    rng = np.random.default_rng(0)
    positions = np.einsum("ij,ijk->ik", rng.dirichlet(np.ones(3), SAMPLE_COUNT), corners)
    normals = surface.normals[triangle_indices]
    tangents = _normalize_vectors(np.cross(normals, positions + 1e-9 * np.array([1, 2, 3])))
    # Points that are uniform on the unit disk project to a cosine distribution on the hemisphere.
    squared_radii, turns = rng.random((2, SAMPLE_COUNT, 1))
    radial = np.cos(2 * np.pi * turns) * tangents + np.sin(2 * np.pi * turns) * np.cross(normals, tangents)
    directions = np.sqrt(squared_radii) * radial - np.sqrt(1 - squared_radii) * normals
    return Samples(triangle_indices, positions, directions)


def _measure_chords(
    hierarchy: RegionHierarchy, samples: Samples, ray_caster: RayCaster
) -> tuple[np.ndarray, coo_array]:
    """Return the `log_thicknesses` and the `chord_areas`. An open sheet is treated as a thin plate."""
    lengths, hit_indices = map(np.ravel, ray_caster.find_hits(samples.positions, samples.directions[:, None]))
    is_hit = np.isfinite(lengths)
    log_lengths = np.log(np.where(is_hit, lengths, SHEET_THICKNESS) + MIN_THICKNESS)
    end_indices = np.where(is_hit, hit_indices, samples.triangle_indices)
    ends = hierarchy.triangle_region_indices[np.stack([samples.triangle_indices, end_indices])]
    region_count = hierarchy.region_count
    chord_areas = coo_array((np.full(SAMPLE_COUNT, 1 / SAMPLE_COUNT), ends), (region_count, region_count))
    chord_areas.sum_duplicates()
    # A region that no chord ends on takes the mean.
    weights = np.where(is_hit, 1, MISS_WEIGHT)
    mean = np.average(log_lengths, weights=weights)
    sums = np.bincount(ends.ravel(), np.tile(weights * (log_lengths - mean), 2), region_count)
    return mean + sums / (np.bincount(ends.ravel(), np.tile(weights, 2), region_count) + 1e-30), chord_areas


def _measure_borders(hierarchy: RegionHierarchy, samples: Samples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `border_pairs`, `border_lengths` and `border_concavities`."""
    surface = hierarchy.surface
    edge_pairs = np.sort(hierarchy.triangle_region_indices[surface.face_adjacency], 1)
    edge_indices = np.flatnonzero(surface.is_manifold_edge & (edge_pairs[:, 0] != edge_pairs[:, 1]))
    if not len(edge_indices):
        return np.empty((0, 2), np.int64), np.empty(0), np.empty(0)
    keys, border_indices = np.unique(edge_pairs[edge_indices] @ [hierarchy.region_count, 1], return_inverse=True)
    pairs = np.stack(np.divmod(keys, hierarchy.region_count), 1)
    edge_lengths = surface.edge_lengths[edge_indices]
    pooling = build_pooling_matrix(border_indices, edge_lengths)
    midpoints = pooling @ surface.vertices[surface.face_adjacency_edges[edge_indices]].mean(1)
    bends = _measure_bends(hierarchy, samples, pairs, midpoints)
    # Long faces may be too narrow to have samples. The angles at short edges are mostly a scan's noise.
    angles = pooling @ (surface.dihedral_angles[edge_indices] * (edge_lengths > MIN_CREASE_EDGE_LENGTH))
    bends = np.minimum(bends, angles)
    return pairs, np.bincount(border_indices, edge_lengths), np.maximum(0, -bends)


def _measure_bends(
    hierarchy: RegionHierarchy, samples: Samples, pairs: np.ndarray, midpoints: np.ndarray
) -> np.ndarray:
    """Return how the mean normal changes from one side of each border to the other: negative where concave.

    The means are over a fixed radius, so they do not depend on the tessellation, and small bumps cancel.
    """
    distances, neighbors = KDTree(samples.positions).query(midpoints, BORDER_NEIGHBOR_COUNT)
    triangle_indices = samples.triangle_indices[neighbors]
    is_on_side = hierarchy.triangle_region_indices[triangle_indices][:, None] == pairs[:, :, None]
    weights = is_on_side / (1 + (distances[:, None] / BORDER_RADIUS) ** 4)
    weights /= weights.sum(2, keepdims=True) + 1e-30
    normals = _normalize_vectors(weights @ hierarchy.surface.normals[triangle_indices])
    positions = weights @ samples.positions[neighbors]
    bends = np.vecdot(normals[:, 1] - normals[:, 0], _normalize_vectors(positions[:, 1] - positions[:, 0]))
    return bends * is_on_side.any(2).all(1)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-30)
