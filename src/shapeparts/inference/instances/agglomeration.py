"""Learned instances: a part's regions are merged in the order that a forest predicts, with rescoring at each step."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shapeparts.core.shape import Shape
from shapeparts.geometry.sampling import SurfaceSample
from shapeparts.inference.instances.cluster_graph import ClusterGraph
from shapeparts.inference.instances.connectivity import find_connected_instances
from shapeparts.inference.instances.merge_features import compute_merge_features
from shapeparts.methods.regions.forest import Forest

SCORE_MARGIN = 0.1  # one round merges the pairs that score within this of the best


class PartSeparator(NamedTuple):
    """What a model has learned about the instances of one part."""

    forest: Forest  # class 1 is that two clusters belong to one instance
    threshold: float  # merging stops below this probability
    min_area: float  # a fraction of the shape; a smaller cluster joins the nearest instance


def find_learned_instances(
    separators: Mapping[int, PartSeparator], shape: Shape, sample: SurfaceSample, label: np.ndarray
) -> np.ndarray:
    """Return the same as `find_connected_instances`, which handles the parts that have no separator."""
    part_indices = [part_index for part_index in separators if part_index in label]
    ids = find_connected_instances(shape, sample, np.where(np.isin(label, part_indices), -1, label))
    if not part_indices:
        return ids
    from shapeparts.inference.instances.regions import ShapeRegions  # slow to import, and most models do not need it

    regions = ShapeRegions(shape)
    for part_index in part_indices:
        forest, threshold, min_area = separators[part_index]
        mask = label == part_index
        if part := regions.select_part(mask):
            [cluster_ids] = agglomerate_clusters(part.graph, forest, [threshold])
            ids[mask] = part.assign_regions(cluster_ids, min_area)[regions.element_region_indices[mask]]
    return ids


def agglomerate_clusters(graph: ClusterGraph, forest: Forest, thresholds: Sequence[float]) -> Iterator[np.ndarray]:
    """Yield the nodes' cluster ids once no pair reaches each of the descending `thresholds`."""
    cluster_ids = np.arange(graph.node_count)
    for threshold in thresholds:
        while len(graph.pairs) and (scores := forest.predict(compute_merge_features(graph))[:, 1]).max() >= threshold:
            merged_ids = graph.match_nodes(scores, max(scores.max() - SCORE_MARGIN, threshold))
            graph = graph.contract(merged_ids)
            cluster_ids = merged_ids[cluster_ids]
        yield cluster_ids
