"""Preparing tags for the voxel method, which needs many of them and memorizes wrong ones."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN, compute_contradiction
from shapeparts.features.shape_views import compute_view_tokens
from shapeparts.geometry.pose.canonical_frame import CanonicalFrame, align_principal_axes
from shapeparts.methods.tagging.classifier import score_by_kernel
from shapeparts.methods.tagging.completion import CollectionDescriptors, complete_tags
from shapeparts.methods.tagging.descriptors import describe_geometry, describe_tokens
from shapeparts.methods.tagging.review import MIN_REVIEWED_TAG_COUNT
from shapeparts.methods.training_set import TrainingSet

logger = logging.getLogger(__name__)

MAX_IMAGE_SHAPE_COUNT = 200
# Image features are slow. They are skipped if geometry alone predicts this many tags with this error rate.
MIN_CONCLUSIVE_TAG_COUNT = 100
MAX_CONCLUSIVE_ERROR_RATE = 0.04


def complete_training_tags(
    training_set: TrainingSet, frame: CanonicalFrame | None, with_images: bool
) -> tuple[TrainingSet, np.ndarray]:
    """Return the training set with completed tags, and the (shapes, parts) out-of-fold log odds of has."""
    supervision = training_set.supervision
    descriptors = _describe_collection(training_set, frame, with_images)
    columns = [complete_tags(descriptors, column, supervision.labeled_mask) for column in supervision.tags.T]
    tags, log_odds = (np.transpose(arrays) for arrays in zip(*columns, strict=True))
    for part, user_tags, completed_tags in zip(supervision.parts, supervision.tags.T, tags.T, strict=True):
        predicted_tags = completed_tags[user_tags == UNKNOWN]
        if (predicted_tags != UNKNOWN).any():
            counts = (predicted_tags == HAS).sum(), (predicted_tags == LACKS).sum()
            logger.info(
                "%s: also training on %d untagged shapes predicted to have it, and %d to lack it.", part, *counts
            )
        if removed_count := ((user_tags != UNKNOWN) & (completed_tags == UNKNOWN)).sum():
            logger.info("%s: training without %d tag(s) that similar shapes contradict.", part, removed_count)
    # Agreement with a predicted tag is no measure of accuracy, and neither is that with two of ten real ones.
    is_predicted = ((supervision.tags == UNKNOWN) & (tags != UNKNOWN)).any(1)
    can_validate = not is_predicted.any() or supervision.supervised_mask.sum() >= MIN_REVIEWED_TAG_COUNT
    completed_supervision = replace(supervision, tags=tags, holdout_mask=~is_predicted & can_validate)
    return replace(training_set, supervision=completed_supervision), log_odds


def _describe_collection(
    training_set: TrainingSet, frame: CanonicalFrame | None, with_images: bool
) -> CollectionDescriptors:
    geometry = describe_geometry(training_set.clouds if frame else list(map(align_principal_axes, training_set.clouds)))
    tags = training_set.supervision.tags
    is_tagged = (tags != UNKNOWN).any(1)
    if not with_images or is_tagged.sum() >= MAX_IMAGE_SHAPE_COUNT or _is_conclusive(geometry, tags):
        return CollectionDescriptors(geometry, np.empty(0, int), np.empty((0, 0)))
    logger.info("Using image features to compare the shapes, as there are few tags.")
    untagged_indices = subsample_by_stride(np.flatnonzero(~is_tagged), MAX_IMAGE_SHAPE_COUNT - is_tagged.sum())
    indices = np.union1d(np.flatnonzero(is_tagged), untagged_indices)
    shape_tokens = training_set.source.map_shapes(partial(compute_view_tokens, frame), indices.tolist())
    return CollectionDescriptors(geometry, indices, describe_tokens(shape_tokens))


def _is_conclusive(geometry: np.ndarray, tags: np.ndarray) -> bool:
    """Return whether the `geometry` block predicts each column of `tags`, out of fold."""
    tag_counts = (tags != UNKNOWN).sum(0)
    error_counts = [(compute_contradiction(score_by_kernel([geometry], column), column) > 0).sum() for column in tags.T]
    return (
        tag_counts.min() >= MIN_CONCLUSIVE_TAG_COUNT and (error_counts <= MAX_CONCLUSIVE_ERROR_RATE * tag_counts).all()
    )
