"""Prediction with a trained sparse WU-Net."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import numpy as np

from shapeparts.core.prediction import PointEmbeddings, Prediction
from shapeparts.core.supervision import SupervisionKind
from shapeparts.geometry.diffusion import diffuse_values
from shapeparts.geometry.pose.canonical_frame import rotate_points
from shapeparts.geometry.sampling import interpolate_to_elements
from shapeparts.geometry.slabs import Slab
from shapeparts.methods.embeddings import pool_point_embeddings
from shapeparts.methods.estimator import Estimator, PosedShape
from shapeparts.methods.part_autoencoder import PartAutoencoder
from shapeparts.methods.voxels.pooling import TOP_K_FRACTION, pool_top_k
from shapeparts.methods.voxels.probabilities import compute_sigmoid, compute_softmax
from shapeparts.methods.voxels.voxelizer import Voxelizer
from shapeparts.nn.sparse.executor import Executor
from shapeparts.nn.sparse.network import SparseNetwork
from shapeparts.runtime.threads import map_in_threads

VIEW_COUNT = 4  # averaging views on shifted grids also gives sub-voxel boundaries
MAX_ABSENT_PROBABILITY = 0.01  # below it, one view suffices to decide that a shape lacks a tag
DIFFUSION_WEIGHT = 0.55
MIN_DIFFUSED_PEAK = 0.05  # below it, diffusion would change no probability by as much as 0.005
PRESENCE_FRACTION = 0.002  # of the points, pooled into the tag probability of a model trained on labels
PRESENCE_EXPONENT = 2  # of that pooled value, which otherwise takes a few doubtful points for a part


@dataclass(kw_only=True, eq=False)
class VoxelEstimator(Estimator):
    """The network outputs P part logits. Trained on tags, it then outputs P evidence logits, for classification."""

    method: ClassVar[str] = "voxels"
    network: SparseNetwork
    executor: Executor
    voxelizer: Voxelizer
    supervision_kind: SupervisionKind
    calibration: np.ndarray  # (3, P) weights from `compute_tag_features` to log odds; (3, 0) if trained on labels
    part_autoencoders: Mapping[int, PartAutoencoder] = field(default_factory=dict)
    alternative_regions: Mapping[int, Slab] = field(default_factory=dict)
    presence_exponent: float = PRESENCE_EXPONENT

    @property
    def is_aligned(self) -> bool:
        return not self.voxelizer.any_orientation

    def predict(self, posed_shapes: Sequence[PosedShape]) -> list[Prediction]:
        return map_in_threads(self._predict_shape, posed_shapes)

    def extract_embeddings(
        self, posed_shape: PosedShape, point_masks: np.ndarray, extras: dict[str, np.ndarray]
    ) -> PointEmbeddings:
        cloud = self.voxelizer.voxelize_view(self._normalize_points(posed_shape))
        features = cloud.gather_per_point(self.network.extract_features(cloud.voxels))
        return pool_point_embeddings(posed_shape, features, point_masks, self.is_aligned)

    def extract_activations(self, posed_shape: PosedShape) -> dict[str, np.ndarray]:
        return dict(
            self.network.extract_activations(*self.voxelizer.voxelize_view(self._normalize_points(posed_shape)))
        )

    def _normalize_points(self, posed_shape: PosedShape) -> np.ndarray:
        return self.voxelizer.normalize_pose(rotate_points(posed_shape.sample.points, posed_shape.rotation))

    def _predict_shape(self, posed_shape: PosedShape) -> Prediction:
        points = self._normalize_points(posed_shape)
        view_logits = self._compute_view_logits(points)
        logits = view_logits.mean(0)
        if self.supervision_kind == "tags":
            part_count = self.calibration.shape[1]
            probability = _blend_with_diffused(points, compute_sigmoid(logits[:, :part_count]))
            tag_probability = self._compute_tag_probability(view_logits)
        else:
            probability = compute_softmax(logits.T).T
            tag_probability = pool_top_k(probability, PRESENCE_FRACTION) ** self.presence_exponent
        element_probability = interpolate_to_elements(posed_shape.shape, posed_shape.sample, probability)
        label_scores = element_probability
        if self.supervision_kind == "tags":
            # Tags do not fix the scale of the point logits, so a part extends down to half of its peak.
            label_scores = element_probability / np.maximum(element_probability.max(0), 1e-30)
        return Prediction(element_probability, label_scores, tag_probability, {})

    def _compute_view_logits(self, points: np.ndarray) -> np.ndarray:
        compute_logits = partial(compute_point_logits, self.executor, self.voxelizer, points)
        if not self.is_aligned:  # the views then differ too much for one to decide
            return compute_logits(range(2 * VIEW_COUNT))
        if self.supervision_kind != "tags":
            return compute_logits(range(VIEW_COUNT))
        first_logits = compute_logits(range(1))
        if self._compute_tag_probability(first_logits).max() < MAX_ABSENT_PROBABILITY:
            return first_logits
        return np.concatenate([first_logits, compute_logits(range(1, VIEW_COUNT))])

    def _compute_tag_probability(self, view_logits: np.ndarray) -> np.ndarray:
        return compute_sigmoid((self.calibration * compute_tag_features(view_logits)).sum(0))


def compute_point_logits(executor: Executor, voxelizer: Voxelizer, points: np.ndarray, views: range) -> np.ndarray:
    """Return the (views, points, outputs) logits of a cloud that is in the voxelizer's pose."""
    subsets = _split_interleaved(len(points), voxelizer.max_point_count)
    keys = [(row, subset) for row in range(len(views)) for subset in subsets]
    clouds = [voxelizer.voxelize_view(points[subset], views[row]) for row, subset in keys]
    voxel_logits = executor.compute_logits([cloud.voxels for cloud in clouds])
    logits = np.empty((len(views), len(points), voxel_logits[0].shape[1]), np.float32)
    for key, cloud, values in zip(keys, clouds, voxel_logits, strict=True):
        logits[key] = cloud.gather_per_point(values)
    return logits


def compute_tag_features(view_logits: np.ndarray) -> np.ndarray:
    """Return (3, P) rows from a cloud's (views, points, 2P) logits: the pooled part logit, the pooled evidence, and 1.

    Each view is pooled separately, as in training, because the views peak at different points.
    """
    pooled = np.mean([pool_top_k(logits, TOP_K_FRACTION) for logits in view_logits], 0).reshape(2, -1)
    return np.vstack([pooled, np.ones(pooled.shape[1])])


def _split_interleaved(point_count: int, max_point_count: int) -> list[slice]:
    """Return subsets of a cloud that are about as dense as the training clouds."""
    stride = int(np.ceil(point_count / (1.25 * max_point_count)))
    return [slice(start, None, stride) for start in range(stride)]


def _blend_with_diffused(points: np.ndarray, probability: np.ndarray) -> np.ndarray:
    """Extend (points, P) probabilities along the surface up to its creases, as tags do not constrain boundaries.

    Diffusion dilutes small and thin parts, so its weight is proportional to the peak that remains.
    """
    corrected = probability**0.6  # training has far more negative points than positive ones
    if probability.max() < MIN_DIFFUSED_PEAK:
        return corrected
    diffused = diffuse_values(points, probability)
    return corrected * (1 - DIFFUSION_WEIGHT * diffused.max(0)) + DIFFUSION_WEIGHT * diffused * probability.max(0)
