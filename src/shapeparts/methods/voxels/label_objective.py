"""The training objective for point labels."""

from collections.abc import Sequence

import numpy as np

from shapeparts.core.supervision import Supervision
from shapeparts.methods.voxels.probabilities import compute_softmax
from shapeparts.methods.voxels.voxelizer import FEATURE_COUNT, Voxelizer
from shapeparts.nn.sparse.executor import Executor
from shapeparts.nn.sparse.network import SparseNetwork
from shapeparts.nn.sparse.trainer import Example, ExampleBuilder
from shapeparts.nn.wunet_config import WUNetConfig

BATCH_SIZE = 8
SCALE_RANGE = 0.3  # with the default, the network overfits a varied collection
IOU_SMOOTHING = 5  # in points; an absent part that is not predicted then has an IoU of 1


class LabelObjective:
    """Cross-entropy minus each shape's soft IoU, which weights small parts as mIoU does."""

    network_config = WUNetConfig(widths=(16, 32, 48, 64), layer_counts=(1, 1, 1, 2), unet_count=1)
    learning_rate = 6e-3

    def __init__(
        self, supervision: Supervision, voxelizer: Voxelizer, clouds: Sequence[np.ndarray], effort: float
    ) -> None:
        self._voxelizer = voxelizer
        self._clouds = clouds
        self._labels = supervision.labels
        self._part_count = len(supervision.parts)
        self._shape_indices = [n for n, labels in supervision.labels.items() if (labels >= 0).any()]
        step_count = np.clip(90 * len(self._shape_indices) ** 0.5, 1000, 6000)
        if voxelizer.any_orientation:
            step_count *= 1.25
        self.step_count = max(1, int(effort * step_count))
        self.state: dict[str, np.ndarray] = {}

    def build_network(self) -> SparseNetwork:
        return SparseNetwork(FEATURE_COUNT, self._part_count, self.network_config)

    def start_step(self, executor: Executor, step: int) -> None:
        """The schedule has no events."""

    def list_examples(self, step: int) -> list[ExampleBuilder]:
        return [self._build_example] * BATCH_SIZE

    def _build_example(self, rng: np.random.Generator) -> Example:
        n = self._shape_indices[rng.integers(len(self._shape_indices))]
        point_indices = self._voxelizer.sample_point_indices(len(self._clouds[n]), rng)
        points = self._clouds[n].take(point_indices, 0)
        cloud = self._voxelizer.voxelize_augmented(points, rng, scale_range=SCALE_RANGE)
        one_hot_labels = self._labels[n][point_indices, None] == np.arange(self._part_count)
        label_counts = cloud.sum_per_voxel(one_hot_labels.astype(np.float32))
        return Example(cloud.voxels, lambda logits: compute_loss_gradient(logits, label_counts) / BATCH_SIZE)


def compute_loss_gradient(logits: np.ndarray, label_counts: np.ndarray) -> np.ndarray:
    """Return the gradient of one shape's mean cross-entropy minus its mean soft IoU. All arrays are (voxels, parts)."""
    probability = compute_softmax(logits.T)
    label_counts = np.ascontiguousarray(label_counts.T)
    point_counts = label_counts.sum(0)
    true_sizes = label_counts.sum(1, keepdims=True)
    predicted_counts = probability * point_counts
    cross_entropy_gradient = (predicted_counts - label_counts) / max(IOU_SMOOTHING, true_sizes.sum())

    intersections = (probability * label_counts).sum(1, keepdims=True)
    unions = true_sizes + predicted_counts.sum(1, keepdims=True) - intersections + IOU_SMOOTHING
    ious = (intersections + IOU_SMOOTHING) / unions
    # The derivative of the mean IoU by each log probability, and then through the softmax.
    derivative = (label_counts - ious * (point_counts - label_counts)) / (unions * len(unions)) * probability
    iou_gradient = derivative - probability * derivative.sum(0)
    return (cross_entropy_gradient - iou_gradient).T
