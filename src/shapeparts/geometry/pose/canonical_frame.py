"""Estimating the rotation that takes a new shape to a collection's frame, and whether it belongs to the collection."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.occupancy import compute_smooth_descriptor
from shapeparts.geometry.pose.axes import DIRECTIONS, compute_principal_axes, match_directions
from shapeparts.geometry.pose.face_axes import estimate_face_axes
from shapeparts.geometry.pose.scoring import ROTATION_PERMUTATIONS, ExemplarSet
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.geometry.voxelization import compute_bounds

# Terms of minus the log prior, in units of the score.
ROTATION_PENALTY = 0.1  # for any rotation but the identity
TILT_PENALTY = 0.45  # the least for one that changes the up direction, which is far more harmful if wrong
OFF_AXIS_PENALTY = 0.3  # in addition, for one that is not among CUBE_ROTATIONS
SEARCH_POINT_COUNT = 1000
SEARCH_EXEMPLAR_COUNT = 64
REFINEMENT_COUNT = 3
PROPORTION_WEIGHT = 0.5  # of the squared distance between log proportions, added to the cosine distance


def _build_axis_rotations(angles: list[int]) -> np.ndarray:
    """Return the identity, then the rotations by each of `angles`, in degrees, about each axis."""
    rotations = [np.eye(3)]
    for angle, axis in itertools.product(np.radians(angles), range(3)):
        rotation = np.eye(3)
        rotation[1:, 1:] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        rotations.append(np.roll(rotation, axis, (0, 1)))
    return np.array(rotations, np.float32)


_COARSE_ROTATIONS = _build_axis_rotations([15, 30, 45, 60, 75])
_FINE_ROTATIONS = _build_axis_rotations([-6, -3, 3, 6])


class PoseEstimate(NamedTuple):
    rotation: np.ndarray  # (3, 3): points @ rotation are in the canonical frame
    is_in_distribution: bool
    is_typical: bool  # whether it resembles the exemplars as much as most of the training shapes do


class _Candidate(NamedTuple):
    log_posterior: float
    score: float
    rotation: np.ndarray


@dataclass(frozen=True, eq=False)
class CanonicalFrame:
    """The orientation and the coarse geometry of a model's training shapes."""

    exemplars: np.ndarray  # (M, CELL_COUNT) uint8 smooth descriptors
    proportions: np.ndarray  # (M, 3) their `compute_log_proportions`; empty in files of an earlier release
    margins: np.ndarray  # (24,) the score that each cube rotation gains by chance; empty for any orientation
    search_threshold: float  # above this score a shape is on its axes, which saves the off-axis search
    outlier_threshold: float  # below this inlier score a shape is out of distribution
    up: str  # a key of DIRECTIONS
    front: str
    assumed_directions: tuple[str | None, str | None] = None, None  # the up and front given for new shapes
    rotation_penalty: float = ROTATION_PENALTY
    uses_face_axes: bool = False  # whether a box-like mesh is placed on its own axes, which few exemplars cannot locate

    def estimate_pose(self, points: np.ndarray, shape: Shape | None = None) -> PoseEstimate:
        rotation = self.estimate_rotation(points, shape)
        [inlier_score] = self.compute_inlier_scores([rotate_points(points, rotation)])
        is_typical = self.is_aligned and bool(inlier_score >= self.search_threshold)
        return PoseEstimate(rotation, bool(inlier_score >= self.outlier_threshold), is_typical)

    def estimate_rotation(self, points: np.ndarray, shape: Shape | None = None) -> np.ndarray:
        """Return the rotation that maximizes the score plus the log prior. `points` are a sample of `shape`."""
        if not self.is_aligned:
            return CUBE_ROTATIONS[0]
        if self.uses_face_axes and shape and (axes := estimate_face_axes(shape)) is not None:
            best = self._select_candidate(points, axes[None], self._exemplar_set)
            if np.isfinite(best.log_posterior):  # otherwise the axes contradict the given directions
                return best.rotation
        best = self._select_candidate(points, CUBE_ROTATIONS[:1], self._exemplar_set)
        if best.score < self.search_threshold:
            off_axis = self._select_candidate(points, self._search_off_axis(points)[None], self._exemplar_set)
            best = max(best, off_axis, key=lambda candidate: candidate.log_posterior)
        return best.rotation

    def compute_inlier_scores(
        self, clouds: Sequence[np.ndarray], exemplar_indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each cloud's similarity to the exemplars, in occupancy and in proportions.

        The clouds are in this frame. Without alignment, each takes the best pairing of its principal axes.
        """
        rotation_count = 1 if self.is_aligned else len(CUBE_ROTATIONS)
        if not self.is_aligned:
            clouds = list(map(align_principal_axes, clouds))
        descriptors = np.array(list(map(compute_smooth_descriptor, clouds)))
        penalties: np.ndarray | float = 0
        if self.proportions.size:
            proportions = np.array(list(map(compute_log_proportions, clouds)))
            rotated = np.einsum("ni,kij->nkj", proportions, np.abs(CUBE_ROTATIONS[:rotation_count]))
            penalties = PROPORTION_WEIGHT * np.square(rotated[:, :, None] - self.proportions).sum(3)
        queries = descriptors.take(ROTATION_PERMUTATIONS[:rotation_count], 1)
        return self._exemplar_set.compute_similarity(queries, exemplar_indices, penalties).max(1)

    @property
    def is_aligned(self) -> bool:
        return len(self.margins) > 0

    def compute_log_prior(self, rotations: np.ndarray) -> np.ndarray:
        """Return the log prior of (..., 3, 3) `rotations`, or -inf where they contradict the given directions."""
        traces = np.tensordot(rotations, CUBE_ROTATIONS, ((-2, -1), (1, 2)))
        is_rotated = traces[..., 0] < 3 - 1e-4
        is_off_axis = traces.max(-1) < 3 - 1e-4
        is_tilted = DIRECTIONS[self.up] @ rotations @ DIRECTIONS[self.up] < 1 - 1e-4
        penalties = np.maximum(self.rotation_penalty * is_rotated, TILT_PENALTY * is_tilted)
        log_prior = -self.margins[traces.argmax(-1)] - penalties - OFF_AXIS_PENALTY * is_off_axis
        return np.where(match_directions(rotations, self.assumed_directions, (self.up, self.front)), log_prior, -np.inf)

    @cached_property
    def _exemplar_set(self) -> ExemplarSet:
        return ExemplarSet((self.exemplars / np.linalg.norm(self.exemplars, axis=1, keepdims=True)).astype(np.float32))

    @cached_property
    def _search_exemplar_set(self) -> ExemplarSet:
        return ExemplarSet(subsample_by_stride(self._exemplar_set.descriptors, SEARCH_EXEMPLAR_COUNT))

    def _select_candidate(self, points: np.ndarray, bases: np.ndarray, exemplar_set: ExemplarSet) -> _Candidate:
        """Return the best of the products of the (B, 3, 3) `bases` and CUBE_ROTATIONS."""
        bases = bases.astype(np.float32)
        scores = exemplar_set.score_rotations(np.array([compute_smooth_descriptor(points @ base) for base in bases]))
        rotations = bases[:, None] @ CUBE_ROTATIONS
        log_posterior = scores + self.compute_log_prior(rotations)
        index = np.unravel_index(log_posterior.argmax(), log_posterior.shape)
        return _Candidate(float(log_posterior[index]), float(scores[index]), rotations[index])

    def _search_off_axis(self, points: np.ndarray) -> np.ndarray:
        """Return the best rotation from a coarse grid about the file's and the principal axes, refined locally."""
        points = subsample_by_stride(points, SEARCH_POINT_COUNT)
        bases = np.r_[_COARSE_ROTATIONS[1:], compute_principal_axes(points) @ _COARSE_ROTATIONS]
        rotation = self._select_candidate(points, bases, self._search_exemplar_set).rotation
        for _ in range(REFINEMENT_COUNT):
            previous_rotation = rotation
            rotation = self._select_candidate(points, rotation @ _FINE_ROTATIONS, self._search_exemplar_set).rotation
            if np.array_equal(rotation, previous_rotation):
                break
        return rotation


def compute_log_proportions(points: np.ndarray) -> np.ndarray:
    """Return the (3,) log standard deviations, which the occupancy descriptor mostly normalizes away."""
    deviations = np.ascontiguousarray(points.T).std(1)
    return np.log(deviations + 0.01)  # the offset bounds it for a flat shape


def align_principal_axes(points: np.ndarray) -> np.ndarray:
    return rotate_points(points, compute_principal_axes(points).astype(np.float32))


def rotate_points(points: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """Return a sample's `points` rotated, with their bounding cube again from -0.5 to 0.5."""
    rotated = points @ rotation
    if np.count_nonzero(rotation) == 3:  # a cube rotation preserves the bounding cube
        return rotated
    low, high = compute_bounds(rotated)
    return (rotated - (low + high) / 2) / (high - low).max(initial=1e-9)
