"""Files with several separate objects, such as a row of plants: finding the objects, and merging their results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from shapeparts.core.grouping import compact_ids, list_group_members
from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.clusters import assign_to_clusters, iterate_cluster_partitions
from shapeparts.geometry.pose.canonical_frame import CanonicalFrame, rotate_points
from shapeparts.geometry.pose.scoring import MAX_SIMILARITY
from shapeparts.geometry.sampling import SurfaceSample, sample_surface
from shapeparts.inference.segmentation import Segmentation

MIN_SCORE_GAIN = 0.6  # of the objects over the whole file; the detached pieces of one shape stay below it
UNKNOWN_SIZE_MARGIN = 0.4  # in addition, as those pieces are otherwise rejected for their small size
SIZE_WEIGHT = 2  # of the log ratio to the training shapes' sizes
MAX_SIZE_RATIO = 2  # a file whose whole and objects are both beyond it has another unit, so its size says nothing
SIZE_QUANTILES = (0.02, 0.98)
MAX_SCORED_OBJECT_COUNT = 8

type SizeRange = tuple[float, float]  # of the training shapes' bounding cubes, in their files' unit


def compute_size_range(samples: Sequence[SurfaceSample]) -> SizeRange:
    lower, upper = np.quantile([sample.scale for sample in samples], SIZE_QUANTILES)
    return float(lower), float(upper)


def find_objects(
    shape: Shape, sample: SurfaceSample, frame: CanonicalFrame, size_range: SizeRange | None
) -> list[np.ndarray]:
    """Return the ascending element indices of each object, or nothing if `shape` is one object.

    It is several if its separate clusters resemble the training shapes clearly more than the whole does.
    """
    partitions = list(iterate_cluster_partitions(shape, sample))
    if not partitions:
        return []
    whole_score = _compute_inlier_score(sample, frame)
    gains = [_compute_score_gain(sample, whole_score, clusters, frame, size_range) for clusters in partitions]
    if max(gains) < MIN_SCORE_GAIN:
        return []
    centers = shape.compute_element_centers(np.arange(len(shape)))
    is_missing = np.isnan(centers).any(1)
    centers[is_missing] = centers[is_missing.argmin()]
    objects = list_group_members(compact_ids(assign_to_clusters(partitions[np.argmax(gains)], centers)))
    return sorted(objects, key=lambda element_indices: element_indices[0])


def merge_object_results(
    whole: Segmentation, objects: Sequence[np.ndarray], results: Sequence[Segmentation]
) -> Segmentation:
    """Return `whole` with the predictions of `results`, each of which is on the elements that `objects` lists."""
    order = np.argsort(np.concatenate(objects))
    warnings = [f"holds {len(objects)} separate objects, and each was segmented on its own"]
    for object_index, result in enumerate(results):
        warnings += [f"object {object_index}: {warning}" for warning in result.warnings]
    return replace(
        whole,
        probability=np.concatenate([result.probability for result in results])[order],
        label=np.concatenate([result.label for result in results])[order],
        tag_probability=np.max([result.tag_probability for result in results], 0),
        warnings=tuple(warnings),
        instance_source=partial(_find_instances_by_object, objects, results),
        object_index=np.repeat(np.arange(len(objects), dtype=np.int32), list(map(len, objects)))[order],
    )


def _compute_score_gain(
    whole: SurfaceSample,
    whole_score: float,
    clusters: list[np.ndarray],
    frame: CanonicalFrame,
    size_range: SizeRange | None,
) -> float:
    """Return the clusters' mean score less the whole's, or an upper bound of it that is below MIN_SCORE_GAIN."""
    samples = [sample_surface(Shape(cluster)) for cluster in subsample_by_stride(clusters, MAX_SCORED_OBJECT_COUNT)]
    baseline = whole_score + UNKNOWN_SIZE_MARGIN
    if size_range:
        sizes = np.array([sample.scale for sample in (whole, *samples)])
        size_errors = np.abs(np.log(sizes / sizes.clip(*size_range)))
        if min(size_errors[0], size_errors[1:].mean()) < np.log(MAX_SIZE_RATIO):
            baseline = whole_score + SIZE_WEIGHT * (size_errors[1:].mean() - size_errors[0])
    # A score needs a search for the pose, and one or two fragments usually suffice to reject a partition.
    score_bounds = np.full(len(samples), MAX_SIMILARITY)
    for index, sample in enumerate(samples):
        if score_bounds.mean() - baseline < MIN_SCORE_GAIN:
            break
        score_bounds[index] = _compute_inlier_score(sample, frame)
    return float(score_bounds.mean() - baseline)


def _compute_inlier_score(sample: SurfaceSample, frame: CanonicalFrame) -> float:
    [score] = frame.compute_inlier_scores([rotate_points(sample.points, frame.estimate_rotation(sample.points))])
    return float(score)


def _find_instances_by_object(
    objects: Sequence[np.ndarray], results: Sequence[Segmentation], label: np.ndarray
) -> np.ndarray:
    ids = np.zeros(len(label), np.int32)
    first_id = 0
    for element_indices, result in zip(objects, results, strict=True):
        instance = replace(result, label=label[element_indices]).instance
        ids[element_indices] = first_id + instance.clip(0)
        first_id += instance.max() + 1
    return ids
