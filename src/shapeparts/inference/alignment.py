"""Rotating a training set into one frame, if it has one."""

import logging
from dataclasses import replace

import numpy as np

from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.features.shape_surface import collapse_outlier_triangles
from shapeparts.geometry.connected_components import label_connected_components
from shapeparts.geometry.occupancy import compute_smooth_descriptor
from shapeparts.geometry.pose.axes import (
    compute_upright_score,
    estimate_front,
    estimate_up_axis,
    match_directions,
)
from shapeparts.geometry.pose.canonical_frame import ROTATION_PENALTY, CanonicalFrame, rotate_points
from shapeparts.geometry.pose.cluster_alignment import estimate_cluster_rotations
from shapeparts.geometry.pose.congealing import congeal_rotations
from shapeparts.geometry.pose.frame_fitting import (
    fit_canonical_frame,
    has_common_axis,
    has_principal_file_axis,
    is_axis_aligned,
)
from shapeparts.geometry.pose.scoring import MAX_SCORE, score_leave_one_out
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.geometry.surface import weld_surface
from shapeparts.methods.training_set import TrainingSet
from shapeparts.runtime.blas_threads import limit_blas_threads
from shapeparts.runtime.threads import map_in_threads

log = logging.getLogger(__name__)
MIN_UNROTATED_FRACTION = 0.2  # below it, no orientation is the collection's convention
# In units of the pose score. On a few exemplars, a correctly oriented shape rarely gains over 0.45 from a rotation.
MIN_FEW_SHAPE_MARGIN = 0.5
MAX_CHANCE_GAIN = 1.4
MIN_CONGEALING_COUNT = 3  # fewer shapes always appear to share an axis
MAX_INSPECTED_COUNT = 4
MIN_SINGLE_SURFACE_FRACTION = 0.95  # of the area, in one component


def align_training_set(
    training_set: TrainingSet, is_aligned: bool, up: str | None, front: str | None
) -> tuple[TrainingSet, CanonicalFrame] | None:
    """Return the training set in a canonical frame, and that frame; None if the shapes share none.

    `is_aligned`, `up` and `front` are what the user states about all shapes.
    """
    clouds = training_set.clouds
    if is_aligned:  # new shapes are then not rotated either
        frame = _fit_frame(clouds, up, front)
        return training_set, replace(frame, assumed_directions=(frame.up, frame.front))
    if up and front:
        return training_set, _fit_frame(clouds, up, front)
    rotations = _estimate_cube_rotations(clouds, up, front)
    aligned_clouds = list(map(rotate_points, clouds, rotations, strict=True))
    # Congealing finds a spurious frame even in randomly rotated shapes, so the files must show one too.
    if not (has_common_axis(aligned_clouds) and (has_common_axis(clouds) or is_axis_aligned(clouds))):
        return None
    frame = _fit_frame(aligned_clouds, up, front)

    # A shape whose heading is between the axes is found as a new shape would be.
    heading_frame = replace(frame, assumed_directions=(frame.up, front))
    with limit_blas_threads():  # BLAS threads would contend with the map's threads
        headings = np.array(map_in_threads(heading_frame.estimate_rotation, aligned_clouds))
    samples = [
        replace(sample, points=rotate_points(points, heading))
        for sample, points, heading in zip(training_set.samples, aligned_clouds, headings, strict=True)
    ]
    rotated_count = (rotations @ headings != np.eye(3)).any((1, 2)).sum()
    if rotated_count:
        log.info("Rotated %d of the %d shapes to match the others.", rotated_count, len(samples))
    return replace(training_set, samples=samples), frame


def fit_few_shape_frame(training_set: TrainingSet) -> CanonicalFrame | None:
    """Return the frame of a few shapes, some of them unlabeled, or None if they are better taken in any orientation."""
    shape_indices = subsample_by_stride(list(training_set.supervision.labels), MAX_INSPECTED_COUNT)
    # The intrinsic features of a scan or an organic model need no frame, and a wrong one does more harm than none.
    if training_set.all_meshes and all(training_set.source.map_shapes(_is_single_surface, shape_indices)):
        return _fit_file_frame(training_set, MIN_FEW_SHAPE_MARGIN, min_agreeing_fraction=0.9)
    frame = _fit_file_frame(training_set, MAX_CHANCE_GAIN, min_agreeing_fraction=0.65)
    if frame or len(training_set.samples) < MIN_CONGEALING_COUNT:
        return frame
    _, frame = align_training_set(training_set, False, None, None) or (None, None)
    return frame


def _is_single_surface(shape: Shape, _labels: np.ndarray | None) -> bool:
    surface, _ = weld_surface(shape.vertices, collapse_outlier_triangles(shape))
    component_ids = label_connected_components(len(surface.areas), surface.face_adjacency[surface.is_manifold_edge])
    return bool(np.bincount(component_ids, surface.areas).max() > MIN_SINGLE_SURFACE_FRACTION)


def _fit_file_frame(training_set: TrainingSet, max_gain: float, min_agreeing_fraction: float) -> CanonicalFrame | None:
    """Return the files' own frame, if enough shapes lie on its axes and gain at most `max_gain` from any rotation.

    With few exemplars, congealing would mistake a wide cabinet for a deep one at a right angle.
    """
    clouds = training_set.clouds
    descriptors = np.array(list(map(compute_smooth_descriptor, clouds)))
    scores = score_leave_one_out(descriptors, np.zeros(len(clouds), int), len(clouds))
    gains = scores.max(1) - scores[:, 0]
    is_rotated = gains > max_gain
    # Scans are only roughly on the axes, but then they match each other far better as they are than when rotated.
    fits_unrotated = scores[:, 0] - np.median(scores, 1) > MAX_CHANCE_GAIN
    is_on_axes = fits_unrotated | list(map(has_principal_file_axis, clouds))
    if np.mean(~is_rotated & is_on_axes) < min_agreeing_fraction:
        return None
    rotations = CUBE_ROTATIONS[scores.argmax(1) * is_rotated]
    up = training_set.up_axis and f"+{training_set.up_axis}"
    frame = _fit_frame(list(map(rotate_points, clouds, rotations, strict=True)), up, None)
    margin = float(gains[~is_rotated].max(initial=MIN_FEW_SHAPE_MARGIN + 1 / (len(clouds) + 2)))
    return replace(
        frame,
        margins=np.zeros(len(CUBE_ROTATIONS)),
        rotation_penalty=ROTATION_PENALTY + margin,
        search_threshold=MAX_SCORE,  # a few scores do not show which are typical
        uses_face_axes=True,
    )


def fit_unaligned_frame(training_set: TrainingSet) -> CanonicalFrame:
    """Return a frame that rotates nothing, and only detects out-of-distribution shapes."""
    return fit_canonical_frame(training_set.clouds, "+y", "+x", is_aligned=False)


def _fit_frame(clouds: list[np.ndarray], up: str | None, front: str | None) -> CanonicalFrame:
    up = up or "+" + "xyz"[estimate_up_axis(clouds)]
    return fit_canonical_frame(clouds, up, front or estimate_front(clouds, up), is_aligned=True)


def _estimate_cube_rotations(clouds: list[np.ndarray], up: str | None, front: str | None) -> np.ndarray:
    """Return (N, 3, 3) rotations that preserve the given `up` and `front`."""
    up_axis = max(1, "xyz".index(up[1])) if up else estimate_up_axis(clouds)
    rotation_indices = congeal_rotations(np.array(map_in_threads(compute_smooth_descriptor, clouds)), up_axis)
    is_allowed = match_directions(CUBE_ROTATIONS, (up, front), (up, front))
    rotation_indices[~is_allowed[rotation_indices]] = 0
    rotations = CUBE_ROTATIONS[rotation_indices]
    if up or front or (rotation_indices == 0).mean() >= MIN_UNROTATED_FRACTION:
        return rotations
    rotations = rotations @ estimate_cluster_rotations(list(map(rotate_points, clouds, rotations, strict=True)))
    subsample = subsample_by_stride(list(zip(clouds, rotations, strict=True)), 64)

    def compute_y_up_score(frame_rotation: np.ndarray) -> float:
        return compute_upright_score([points @ rotation @ frame_rotation for points, rotation in subsample], 1)

    return rotations @ max(CUBE_ROTATIONS, key=compute_y_up_score)
