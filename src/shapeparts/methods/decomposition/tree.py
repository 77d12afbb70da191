"""A shape's part tree: a binary merge tree over its regions, whose cuts are its decompositions."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from shapeparts.core.grouping import compact_ids
from shapeparts.core.shape import Shape
from shapeparts.features.regions.graph import RegionGraph
from shapeparts.features.regions.hierarchy import build_mesh_hierarchy, list_element_partitions
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.outliers import find_outlier_mask
from shapeparts.geometry.wrapping import wrap_points
from shapeparts.methods.decomposition.components import join_components
from shapeparts.methods.decomposition.cues import measure_cues, sample_rays
from shapeparts.methods.decomposition.merging import (
    MIN_PART_SALIENCE,
    MIN_PART_SUBSTANCE,
    merge_into_pieces,
    merge_pieces,
)
from shapeparts.methods.decomposition.refinement import refine_regions
from shapeparts.runtime.cache import Arrays, load_or_compute

NO_PART = -1
MAX_DEFAULT_PART_COUNT = 64
MIN_REFINED_SALIENCE = 0.7  # below MIN_PART_SALIENCE, so that somewhat finer cuts have refined boundaries too


@dataclass(frozen=True, eq=False)
class PartTree:
    """A tree whose nodes 0 to L - 1 are leaves, and whose node L + k is the k-th merge. Every leaf has an element."""

    element_leaf_indices: np.ndarray  # (E,); NO_PART for a point without coordinates
    parent_indices: np.ndarray  # (2L - 1,); the root is its own parent
    leaf_weights: np.ndarray  # (L,) the sums of the elements' weights
    default_part_count: int

    @property
    def leaf_count(self) -> int:
        return len(self.leaf_weights)

    def cut(self, part_count: int | None = None) -> np.ndarray:
        """Return each element's part index, in descending order of weight. There are at most `leaf_count` parts.

        The cuts are nested: one more part splits exactly one.
        """
        part_count = min(part_count or self.default_part_count, self.leaf_count)
        node_count = 2 * self.leaf_count - part_count
        edges = np.c_[np.arange(len(self.parent_indices)), self.parent_indices]
        part_ids = label_connected_components(node_count, edges[edges[:, 1] < node_count])[: self.leaf_count]
        ranks = np.argsort(-np.bincount(part_ids, self.leaf_weights), kind="stable").argsort()
        return np.append(ranks[part_ids], NO_PART).astype(np.int32)[self.element_leaf_indices]


def load_part_tree(shape: Shape) -> PartTree:
    """Return the tree of `shape`, from the cache if it has an entry for this content."""
    inputs: list[object] = [shape.vertices]
    if faces := shape.faces:
        inputs += [faces.triangles, faces.sizes, faces.is_cad, list_element_partitions(shape)]

    def compute_entry() -> Arrays:
        return {name: np.asarray(value) for name, value in vars(build_part_tree(shape)).items()}

    entry = load_or_compute("part_trees", inputs, compute_entry)
    part_count = int(entry.pop("default_part_count"))
    return PartTree(**entry, default_part_count=part_count)


def build_part_tree(shape: Shape) -> PartTree:
    """Return the tree of a mesh, or of the mesh that wraps a cloud or a voxel grid."""
    if shape.faces:
        return _assemble_tree(*_merge_regions(shape), shape.weights)
    present_shape = shape.remove_missing_points()
    points = present_shape.vertices
    inliers = points[~find_outlier_mask(present_shape)]
    vertices, triangles = wrap_points(inliers if np.ptp(inliers, axis=0).any() else points)
    triangle_region_indices, merges, default_merge_count = _merge_regions(Shape.from_arrays(vertices, triangles))
    region_indices = np.full(len(shape), NO_PART)
    is_present = ~np.isnan(shape.vertices).any(1)
    region_indices[is_present] = triangle_region_indices[KDTree(vertices[triangles].mean(1)).query(points)[1]]
    return _assemble_tree(region_indices, merges, default_merge_count, shape.weights)


def _merge_regions(mesh: Shape) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each face's region, the (R - 1, 2) merges of regions, and how many of them the default cut makes."""
    hierarchy = build_mesh_hierarchy(mesh)
    graph = RegionGraph(hierarchy)
    samples = sample_rays(hierarchy.surface)
    cues = measure_cues(graph, samples)
    region_merges = merge_into_pieces(cues)
    piece_indices = label_connected_components(hierarchy.region_count, region_merges).astype(np.int64)
    piece_merges, saliences = merge_pieces(cues, piece_indices)
    joins, substances = join_components(graph, samples, cues, piece_indices)

    # Substantial components join last, so a cut separates all of them before it splits one.
    minor_count = substances.searchsorted(MIN_PART_SUBSTANCE)
    merges = np.r_[region_merges, joins[:minor_count], piece_merges, joins[minor_count:]]
    default_merge_count = len(region_merges) + minor_count + saliences.searchsorted(MIN_PART_SALIENCE)
    unrefined_merges = np.r_[region_merges, piece_merges[saliences < MIN_REFINED_SALIENCE]]
    part_indices = label_connected_components(hierarchy.region_count, unrefined_merges)
    region_indices = refine_regions(hierarchy, part_indices)[hierarchy.element_triangle_indices]
    return region_indices, merges, int(default_merge_count)


def _assemble_tree(
    region_indices: np.ndarray, merges: np.ndarray, default_merge_count: int, weights: np.ndarray
) -> PartTree:
    """Return the tree of the (R - 1, 2) `merges`, without the regions that are not in the (E,) `region_indices`."""
    is_present = region_indices != NO_PART
    element_leaf_indices = np.full(len(region_indices), NO_PART, np.int32)
    element_leaf_indices[is_present] = compact_ids(region_indices[is_present])
    leaf_weights = np.bincount(element_leaf_indices[is_present], weights[is_present])

    cluster_ids = np.arange(len(merges) + 1)
    cluster_nodes = np.full(len(cluster_ids), NO_PART)  # NO_PART while a cluster has no element
    cluster_nodes[region_indices[is_present]] = element_leaf_indices[is_present]
    parent_indices = np.arange(2 * len(leaf_weights) - 1)
    node_count = len(leaf_weights)
    default_part_count = len(leaf_weights)
    for step, regions in enumerate(merges):
        target, source = cluster_ids[regions]
        cluster_ids[cluster_ids == source] = target
        children = cluster_nodes[[target, source]]
        if NO_PART in children:
            cluster_nodes[target] = children.max()
            continue
        parent_indices[children] = node_count
        cluster_nodes[target] = node_count
        node_count += 1
        default_part_count -= step < default_merge_count
    return PartTree(element_leaf_indices, parent_indices, leaf_weights, min(default_part_count, MAX_DEFAULT_PART_COUNT))
