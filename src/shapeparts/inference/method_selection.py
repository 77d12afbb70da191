"""Choosing between the regions method and the voxels method for tags, by cross-validation.

A kernel classifier of the shapes' occupancy grids stands in for the voxel network, which takes too long to validate.
Each is scored by its out-of-fold AUC: the probability that a shape with the part outranks one without.
"""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from shapeparts.core.subsampling import sample_class_quotas, subsample_by_stride
from shapeparts.core.supervision import HAS, LACKS, compute_class_mask
from shapeparts.geometry.occupancy import compute_smooth_descriptor
from shapeparts.geometry.pose.axes import compute_principal_axes
from shapeparts.geometry.pose.scoring import score_leave_one_out
from shapeparts.methods.regions.tag_training import fit_part_detectors, load_tag_examples
from shapeparts.methods.tagging.classifier import score_by_kernel
from shapeparts.methods.tagging.descriptors import describe_geometry
from shapeparts.methods.training_set import ShapeSource, TrainingOptions, TrainingSet

log = logging.getLogger(__name__)
MAX_PART_COUNT = 3  # that are validated
POSITION_CLASS_COUNT = 250  # shapes of each class on which the stand-in is validated
REGION_CLASS_COUNT = 20
LAYOUT_SHAPE_COUNT = 100
MIN_LAYOUT_SCORE = 2.4  # in units of the pose score; vehicles and furniture are above it, and branching tubes below
# With a common frame. Below this count of a class, the two AUCs are too noisy to overrule the frame.
MIN_CLASS_COUNT = 10
MIN_ALIGNED_MARGIN = 0.15
ALIGNED_MARGIN_SCALE = 1.5  # over the root of that count
# Without one.
MIN_POSITION_AUC = 0.8
UNALIGNED_MARGIN = 0.1


class Selection(NamedTuple):
    method: Literal["regions", "voxels"]
    reason: str


def select_tag_method(
    training_set: TrainingSet, aligned_set: TrainingSet | None, options: TrainingOptions
) -> Literal["regions", "voxels"]:
    """`aligned_set` is `training_set` in its common frame, if it has one."""
    tags = subsample_by_stride(training_set.supervision.tags.T, MAX_PART_COUNT).T
    clouds = (aligned_set or training_set).clouds
    validate_regions = partial(validate_region_method, training_set.source, tags, options.seed)
    method, reason = compare_methods(clouds, tags, aligned_set is not None, validate_regions)
    log.info("Using the %s method, as %s.", method, reason)
    return method


def validate_region_method(source: ShapeSource, tags: np.ndarray, seed: int) -> float:
    """Return the out-of-fold AUC on a subsample of the (N, P) `tags`. Like the stand-in, it uses no hints."""
    shape_indices = _sample_classes(tags, REGION_CLASS_COUNT)
    examples = load_tag_examples(source, shape_indices.tolist(), tags.shape[1])
    fits = fit_part_detectors([example._replace(hints={}) for example in examples], tags[shape_indices], seed)
    return compute_mean_auc(tags[shape_indices], [fit.tag_probability for fit in fits])


def compare_methods(
    clouds: Sequence[np.ndarray], tags: np.ndarray, is_aligned: bool, validate_regions: Callable[[], float]
) -> Selection:
    """`validate_regions` returns the regions method's AUC. It is slow, so it is called only if it could decide."""
    shape_indices = _sample_classes(tags, POSITION_CLASS_COUNT)
    tagged_clouds = [clouds[n] for n in shape_indices]
    tags = tags[shape_indices]
    if is_aligned:
        class_count = compute_class_mask(tags).sum(0).min()
        if class_count < MIN_CLASS_COUNT:
            return Selection("voxels", "the shapes share an orientation")
        margin = max(MIN_ALIGNED_MARGIN, ALIGNED_MARGIN_SCALE / class_count**0.5)
    elif _compute_layout_score(clouds) < MIN_LAYOUT_SCORE:
        return Selection("regions", "the shapes share neither an orientation nor a layout")
    else:
        # The principal axes have no sign, so each shape is folded into one octant.
        tagged_clouds = [np.abs(_rotate_to_principal_axes(points)) for points in tagged_clouds]
        margin = UNALIGNED_MARGIN

    descriptors = describe_geometry(tagged_clouds)
    position_auc = compute_mean_auc(tags, [score_by_kernel([descriptors], column) for column in tags.T])
    if not is_aligned and position_auc < MIN_POSITION_AUC:
        return Selection("regions", "the shapes share no orientation, and their layout does not predict the tags")
    if position_auc + margin < 1 and (region_auc := validate_regions()) > position_auc + margin:
        scores = f"AUC {region_auc:.2f} against {position_auc:.2f}"
        return Selection("regions", f"local geometry predicts the tags better than position does ({scores})")
    return Selection(
        "voxels", f"position predicts the tags about as well as local geometry can (AUC {position_auc:.2f})"
    )


def compute_mean_auc(tags: np.ndarray, part_scores: Sequence[np.ndarray]) -> float:
    """Return the mean over the columns of the (N, P) `tags` of the AUC of each one's (N,) scores."""
    aucs = [
        (1 + np.sign(scores[column == HAS, None] - scores[column == LACKS]).mean()) / 2
        for column, scores in zip(tags.T, part_scores, strict=True)
    ]
    return float(np.mean(aucs))


def _sample_classes(tags: np.ndarray, quota: int) -> np.ndarray:
    """Return sorted random row indices of the (N, P) `tags`, with `quota` of each class that has as many."""
    return np.sort(sample_class_quotas(compute_class_mask(tags), quota))


def _rotate_to_principal_axes(points: np.ndarray) -> np.ndarray:
    return ((points - points.mean(0)) @ compute_principal_axes(points)).astype(np.float32)


def _compute_layout_score(clouds: Sequence[np.ndarray]) -> float:
    """Return how closely a typical shape matches its nearest neighbor, on their principal axes."""
    subsample = subsample_by_stride(clouds, LAYOUT_SHAPE_COUNT)
    descriptors = np.array([compute_smooth_descriptor(_rotate_to_principal_axes(points)) for points in subsample])
    scores = score_leave_one_out(descriptors, np.zeros(len(subsample), int), LAYOUT_SHAPE_COUNT, neighbor_count=1)
    return float(np.median(scores.max(1)))
