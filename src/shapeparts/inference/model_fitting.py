"""Fitting a `Model` to a `TrainingSet`: choosing the method, the canonical frame and the estimator."""

import logging
from dataclasses import replace
from typing import Literal

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.features.patches.oversegmentation import Oversegmentation
from shapeparts.geometry.occupancy import CELL_COUNT, compute_cell_indices
from shapeparts.geometry.voxelization import compute_bounds
from shapeparts.inference.alignment import align_training_set, fit_unaligned_frame
from shapeparts.inference.model import Model
from shapeparts.methods.published.recursive.estimator import select_recursive_device
from shapeparts.methods.published.recursive.training import fit_recursive_estimator
from shapeparts.methods.published.tags2parts.config import Paper
from shapeparts.methods.published.tags2parts.training import fit_tags2parts_estimator
from shapeparts.methods.training_set import TrainingOptions, TrainingSet
from shapeparts.methods.voxels.training import fit_voxel_estimator
from shapeparts.nn.devices import select_device
from shapeparts.nn.distributed import get_world_size

log = logging.getLogger(__name__)
MIN_MESH_COUNT_FOR_VOXELS = 50
MIN_POSITION_PURITY = 0.72  # furniture and vehicles are above it, and articulated bodies below
Method = Literal["voxels", "patches"]


def fit_published_model(training_set: TrainingSet, config: Paper, options: TrainingOptions) -> Model:
    supervision = training_set.supervision
    estimator, held_out = fit_tags2parts_estimator(
        training_set, config, replace(options, device=select_device(options.device))
    )
    return Model(
        estimator=estimator,
        parts=supervision.foreground_parts,
        has_background_class=supervision.has_background_class,
        supervision_kind=supervision.kind,
        held_out=held_out,
    )


def fit_model(
    training_set: TrainingSet,
    options: TrainingOptions,
    *,
    method: Method | None,
    oversegmentation: Oversegmentation,
    any_orientation: bool | None,
    up: str | None,
    front: str | None,
) -> Model:
    """Fit by the default recipe. `method` and `any_orientation` are chosen from the data where they are None."""
    supervision = training_set.supervision
    supports_patches = supervision.kind == "labels" and training_set.all_meshes
    if method == "patches" and not supports_patches:
        raise InputError("The patches method needs labeled meshes. For tags or point clouds, use --method voxels.")
    prefers_patches = supports_patches and len(training_set.samples) < MIN_MESH_COUNT_FOR_VOXELS
    aligned_set = None
    frame = None
    if not any_orientation and (method == "voxels" or (method is None and not prefers_patches)):
        aligned_set, frame = align_training_set(training_set, any_orientation is False, up, front) or (None, None)

    # A batch over R ranks is R times as large, and needs about √R times fewer steps.
    options = replace(options, effort=options.effort / get_world_size() ** 0.5)
    if (method or _select_method(training_set, aligned_set)) == "patches":
        if any_orientation is False or up or front:
            log.warning("The patches method ignores --aligned, --up and --front. To use them, add --method voxels.")
        options = replace(options, device=select_recursive_device(options.device))
        return Model(
            estimator=fit_recursive_estimator(training_set, oversegmentation, options),
            parts=supervision.foreground_parts,
            has_background_class=supervision.has_background_class,
            supervision_kind=supervision.kind,
            canonical_frame=fit_unaligned_frame(training_set),
        )
    if frame:
        outcome = "taken to match" if any(frame.assumed_directions) else "rotated to match"
        log.info("Calling %s up and %s the front. New shapes will be %s.", frame.up, frame.front, outcome)
    else:
        log.info("The shapes do not clearly share an orientation, so the model will learn to accept any.")
    options = replace(options, device=select_device(options.device))
    estimator, held_out = fit_voxel_estimator(aligned_set or training_set, aligned_set is None, options)
    return Model(
        estimator=estimator,
        parts=supervision.foreground_parts,
        has_background_class=supervision.has_background_class,
        supervision_kind=supervision.kind,
        held_out=held_out,
        canonical_frame=frame or fit_unaligned_frame(training_set),
    )


def compute_position_purity(training_set: TrainingSet) -> float:
    """Return the fraction of the labeled points that have the majority label of their cell in a coarse grid."""
    supervision = training_set.supervision
    counts = np.zeros((CELL_COUNT, len(supervision.parts)))
    for n in subsample_by_stride(list(supervision.labels), 128):
        points = training_set.samples[n].points
        labels = supervision.labels[n]
        cell_indices = compute_cell_indices(points, *compute_bounds(points))
        np.add.at(counts, (cell_indices[labels >= 0], labels[labels >= 0]), 1)
    return float(counts.max(1).sum() / max(1, counts.sum()))


def _select_method(training_set: TrainingSet, aligned_set: TrainingSet | None) -> Method:
    if training_set.supervision.kind == "tags":
        return "voxels"
    if not training_set.all_meshes:
        log.info("Using the voxels method, as not all the shapes are meshes.")
        return "voxels"
    if aligned_set and compute_position_purity(aligned_set) >= MIN_POSITION_PURITY:
        log.info("Using the voxels method, as there are many aligned meshes whose parts have consistent positions.")
        return "voxels"
    log.info("Using the patches method, as the meshes are few, not aligned, or in many poses.")
    return "patches"
