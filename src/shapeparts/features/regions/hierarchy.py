"""The region hierarchy of a shape: elements, regions, smoothing groups and components.

A component ends at any edge that does not join exactly two faces. A smoothing group also ends at creases, and where the
material, the node or the CAD face changes. A region is a smoothing group, or a patch of a large, curved one.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from shapeparts.core.errors import InputError
from shapeparts.core.shape import Shape
from shapeparts.features.patches.graph import PatchGraph
from shapeparts.features.patches.oversegmentation import PATCH_COUNT, oversegment_surface
from shapeparts.features.patches.visibility import cast_ray_cones
from shapeparts.features.shape_surface import collapse_outlier_triangles, prepare_shape_surface
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.ray_casting import RayCaster
from shapeparts.geometry.surface import Surface, weld_surface
from shapeparts.geometry.surfels import build_surfel_surface
from shapeparts.runtime.threads import call_in_threads

CREASE_ANGLE = np.radians(35)
COPLANAR_ANGLE = np.radians(1)
MIN_FACET_AREA = 0.005  # of the surface
COLOR_STEP = 0.1
MIN_SPLIT_AREA = 2 / PATCH_COUNT  # of the surface
MAX_FLAT_NORMAL_LENGTH = 0.995  # a group is curved if its mean normal is shorter
MIN_FLAT_COSINE = 0.99
MAX_TILTED_TRIANGLE_COUNT = 30
ORIENTATION_SAMPLE_COUNT = 1000
MAX_GROUP_COUNT = 3000  # smaller groups than these are merged by patch


@dataclass(frozen=True, eq=False)
class RegionHierarchy:
    """A shape's E elements, in R regions. Each level is a partition of the next."""

    surface: Surface  # T triangles: a mesh's own after welding, or a surfel for each point
    element_triangle_indices: np.ndarray  # (E,) each element's largest triangle
    triangle_region_indices: np.ndarray  # (T,)
    region_group_indices: np.ndarray  # (R,) the smoothing group of each region
    region_component_indices: np.ndarray  # (R,)
    patch_graph: PatchGraph  # K patches of equal size, on a remeshed surface in the same coordinates
    element_patch_areas: csr_array  # (E, K) the area that each element shares with each patch

    @property
    def region_count(self) -> int:
        return len(self.region_group_indices)

    @cached_property
    def element_region_indices(self) -> np.ndarray:
        return self.triangle_region_indices[self.element_triangle_indices]

    @cached_property
    def patch_fractions(self) -> csr_array:
        """(R, K) the fraction of each region that lies in each patch."""
        areas = build_membership_matrix(self.element_region_indices) @ self.element_patch_areas
        areas.resize(self.region_count, self.patch_graph.patch_count)
        return normalize_rows(areas)

    @cached_property
    def region_areas(self) -> np.ndarray:
        """(R,) fractions of the surface."""
        return np.bincount(self.triangle_region_indices, self.surface.areas)


def build_mesh_hierarchy(
    shape: Shape, element_colors: np.ndarray | None = None, *, split_facets: bool = False
) -> RegionHierarchy:
    """Smoothing groups also end where the (E, 3) `element_colors` change abruptly, as in a palette texture.

    With `split_facets`, they also end between two large planar facets, however shallow their crease.
    """
    assert shape.faces
    (surface, welded_indices), (patch_graph, element_patch_areas) = call_in_threads(
        partial(_weld_and_orient, shape), partial(_partition_into_patches, shape)
    )
    face_indices = shape.faces.triangle_face_indices
    element_triangle_indices = welded_indices[_find_group_maxima(face_indices, shape.triangle_areas)]
    # Of coincident faces, the last represents the triangle. A degenerate face, which was moved to it, does not.
    triangle_element_indices = np.empty(len(surface.triangles), np.int64)
    order = np.argsort(shape.triangle_areas, kind="stable")
    triangle_element_indices[welded_indices[order]] = face_indices[order]

    # The triangles of one face stay together at every level.
    face_pairs = np.c_[np.arange(len(surface.triangles)), element_triangle_indices[triangle_element_indices]]
    is_joined = surface.is_manifold_edge
    is_smooth = is_joined & (np.abs(surface.dihedral_angles) < CREASE_ANGLE)
    first_elements, second_elements = triangle_element_indices[surface.face_adjacency.T]
    for element_ids in list_element_partitions(shape):
        is_smooth &= element_ids[first_elements] == element_ids[second_elements]
    if element_colors is not None:
        is_smooth &= np.abs(element_colors[first_elements] - element_colors[second_elements]).max(1) < COLOR_STEP
    if split_facets:
        is_smooth &= ~_find_facet_borders(surface)
    if shape.faces.is_cad:
        is_smooth[:] = False
    component_ids, group_ids = (
        label_connected_components(len(face_pairs), np.r_[surface.face_adjacency[edge_mask], face_pairs])
        for edge_mask in (is_joined, is_smooth)
    )
    patch_ids = _find_row_maxima(element_patch_areas)[triangle_element_indices]
    region_ids = _split_groups(surface, group_ids, patch_ids)
    return _assemble_hierarchy(
        surface, element_triangle_indices, (region_ids, group_ids, component_ids), patch_graph, element_patch_areas
    )


def build_cloud_hierarchy(points: np.ndarray) -> RegionHierarchy:
    """Return the hierarchy of (N, 3) `points`, where N > 1. Its regions are superpoints, and it has no creases."""
    surface = build_surfel_surface(points)
    patch_graph = _build_patch_graph(surface)
    component_ids = label_connected_components(len(points), surface.face_adjacency)
    region_ids = _enumerate_pairs(component_ids, patch_graph.triangle_patch_indices)
    element_patch_areas = csr_array(build_membership_matrix(patch_graph.triangle_patch_indices, surface.areas).T)
    levels = region_ids, component_ids, component_ids
    return _assemble_hierarchy(surface, np.arange(len(points)), levels, patch_graph, element_patch_areas)


def list_element_partitions(shape: Shape) -> list[np.ndarray]:
    """Return the (E,) material indices and node indices, where the file has them and its attributes can be read."""
    with suppress(InputError):
        return [ids for ids in (shape.attributes.material_indices, shape.attributes.node_indices) if ids is not None]
    return []


def build_membership_matrix(group_indices: np.ndarray, weights: np.ndarray | None = None) -> csr_array:
    """Return the (groups, N) matrix that sums rows by their (N,) `group_indices`, each times its weight."""
    weights = np.ones(len(group_indices)) if weights is None else weights
    return csr_array((weights, (group_indices, np.arange(len(group_indices)))))


def build_pooling_matrix(group_indices: np.ndarray, weights: np.ndarray) -> csr_array:
    """Return the (groups, N) matrix that averages rows by their (N,) `group_indices`, with (N,) `weights`."""
    return normalize_rows(build_membership_matrix(group_indices, weights))


def normalize_rows(matrix: csr_array) -> csr_array:
    """Return `matrix` with rows that sum to 1. An empty row stays empty."""
    return csr_array(matrix.multiply(1 / np.maximum(matrix.sum(1), 1e-300)[:, None]))


def _weld_and_orient(shape: Shape) -> tuple[Surface, np.ndarray]:
    surface, welded_indices = weld_surface(shape.vertices, collapse_outlier_triangles(shape))
    return _orient_open_components(surface), welded_indices


def _partition_into_patches(shape: Shape) -> tuple[PatchGraph, csr_array]:
    """Return the patches, and the (E, K) areas that they share with the elements."""
    remeshed_surface, face_overlaps = prepare_shape_surface(shape)
    patch_graph = _build_patch_graph(remeshed_surface)
    return patch_graph, face_overlaps @ build_membership_matrix(patch_graph.triangle_patch_indices).T


def _orient_open_components(surface: Surface) -> Surface:
    """Return `surface` with each open component facing its less occluded side, as its volume has no reliable sign."""
    manifold_pairs = surface.face_adjacency[surface.is_manifold_edge]
    component_ids = label_connected_components(len(surface.triangles), manifold_pairs)
    neighbor_counts = np.bincount(manifold_pairs.ravel(), minlength=len(component_ids))
    is_open = np.bincount(component_ids, neighbor_counts < 3) > 0
    if not is_open.any():
        return surface
    quantiles = (np.arange(ORIENTATION_SAMPLE_COUNT) + 0.5) / ORIENTATION_SAMPLE_COUNT * surface.areas.sum()
    samples = np.r_[surface.areas.cumsum().searchsorted(quantiles), _find_group_maxima(component_ids, surface.areas)]
    samples = samples[is_open[component_ids[samples]]]
    ray_caster = RayCaster(surface.vertices[surface.triangles])
    front_distances, back_distances = (
        cast_ray_cones(ray_caster, surface.centroids[samples], axes, half_angle_degrees=45, ray_count=3)
        for axes in (surface.normals[samples], -surface.normals[samples])
    )
    is_flipped = np.bincount(component_ids[samples], (back_distances - front_distances).sum(1), len(is_open)) > 1e-6
    triangles = np.where(is_flipped[component_ids, None], surface.triangles[:, ::-1], surface.triangles)
    return replace(surface, triangles=triangles)


def _find_facet_borders(surface: Surface) -> np.ndarray:
    """Return the mask of the edges between two large sets of coplanar triangles."""
    is_coplanar = np.abs(surface.dihedral_angles) < COPLANAR_ANGLE
    facet_ids = label_connected_components(len(surface.triangles), surface.face_adjacency[is_coplanar])
    facet_pairs = facet_ids[surface.face_adjacency]
    is_large = np.bincount(facet_ids, surface.areas) > MIN_FACET_AREA
    return is_large[facet_pairs].all(1) & (facet_pairs[:, 0] != facet_pairs[:, 1])


def _build_patch_graph(surface: Surface) -> PatchGraph:
    return PatchGraph(surface, oversegment_surface(surface, "voronoi", np.random.default_rng(0)))


def _split_groups(surface: Surface, group_ids: np.ndarray, patch_ids: np.ndarray) -> np.ndarray:
    """Return (T,) region ids, from the (T,) ids of each triangle's smoothing group and patch."""
    areas = np.bincount(group_ids, surface.areas)
    mean_normals = build_pooling_matrix(group_ids, surface.areas) @ surface.normals
    # A dent hardly shortens the mean normal of a panel, but it tilts many triangles.
    is_tilted = np.vecdot(surface.normals, mean_normals[group_ids]) < MIN_FLAT_COSINE
    has_relief = np.bincount(group_ids, is_tilted) > MAX_TILTED_TRIANGLE_COUNT
    is_split = (areas > MIN_SPLIT_AREA) & (has_relief | (np.linalg.norm(mean_normals, axis=1) < MAX_FLAT_NORMAL_LENGTH))
    is_merged = np.zeros(len(areas), bool)
    is_merged[np.argsort(-areas)[MAX_GROUP_COUNT:]] = True
    first_ids = np.where(is_merged[group_ids], len(areas), group_ids)
    return _enumerate_pairs(first_ids, np.where((is_split | is_merged)[group_ids], patch_ids, 0))


def _assemble_hierarchy(
    surface: Surface,
    element_triangle_indices: np.ndarray,
    levels: tuple[np.ndarray, np.ndarray, np.ndarray],
    patch_graph: PatchGraph,
    element_patch_areas: csr_array,
) -> RegionHierarchy:
    """`levels` has the (T,) ids of each triangle's region, smoothing group and component."""
    region_ids, group_ids, component_ids = levels
    largest_triangle_indices = _find_group_maxima(region_ids, surface.areas)
    return RegionHierarchy(
        surface=surface,
        element_triangle_indices=element_triangle_indices,
        triangle_region_indices=region_ids,
        region_group_indices=np.unique(group_ids[largest_triangle_indices], return_inverse=True)[1],
        region_component_indices=np.unique(component_ids[largest_triangle_indices], return_inverse=True)[1],
        patch_graph=patch_graph,
        element_patch_areas=element_patch_areas,
    )


def _enumerate_pairs(first_ids: np.ndarray, second_ids: np.ndarray) -> np.ndarray:
    """Return consecutive ids from 0 for the distinct pairs of two (N,) arrays of non-negative ids."""
    return np.unique(first_ids.astype(np.int64) << 32 | second_ids, return_inverse=True)[1]


def _find_group_maxima(group_ids: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the largest of the (N,) `values` in each group. The (N,) `group_ids` are consecutive."""
    maxima = np.full(group_ids.max() + 1, -np.inf)
    np.maximum.at(maxima, group_ids, values)
    candidate_indices = np.flatnonzero(values == maxima[group_ids])
    maximum_indices = np.empty(len(maxima), np.int64)
    maximum_indices[group_ids[candidate_indices]] = candidate_indices
    return maximum_indices


def _find_row_maxima(matrix: csr_array) -> np.ndarray:
    """Return the column of each row's largest entry. SciPy's `argmax` loops over the rows in Python."""
    entries = matrix.tocoo()
    return entries.col[_find_group_maxima(entries.row, entries.data)]
