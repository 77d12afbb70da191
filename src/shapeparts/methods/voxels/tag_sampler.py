"""Composing class-balanced batches for training on tags."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from shapeparts.core.supervision import HAS, LACKS
from shapeparts.methods.voxels.negatives import NegativePool, ShapeDescriptors
from shapeparts.methods.voxels.pseudo_labels import PseudoLabelBank, ShapePart
from shapeparts.methods.voxels.voxelizer import Voxelizer
from shapeparts.runtime.ranks import get_rank, get_world_size

POSITIVES_PER_BATCH = 4  # each is paired with a copy-paste example or a negative
PASTE_RATE = 0.7
HARD_NEGATIVE_RATE = 0.5
MAX_INITIAL_COUNT = 128  # positives of a part without hints; each needs a prior, which costs a few milliseconds


class TrainingItem(NamedTuple):
    """One cloud of a batch, and the part that it supervises."""

    part: int
    points: np.ndarray
    shape_index: int
    point_indices: np.ndarray = np.empty(0, int)  # of `points` in that shape's cloud
    pasted_mask: np.ndarray | None = None  # the point targets of a part pasted onto that shape


type ItemSampler = Callable[[np.random.Generator], TrainingItem]


class TagBatchSampler:
    """Cycles through the parts, and through each part's positives. A slot is a position in that sequence."""

    def __init__(
        self,
        clouds: Sequence[np.ndarray],
        voxelizer: Voxelizer,
        pseudo_labels: PseudoLabelBank,
        hints: Mapping[ShapePart, np.ndarray],
        initial_step_counts: Sequence[float],
    ) -> None:
        """For its first `initial_step_counts` steps, each part uses only its `get_initial_positives`."""
        part_count = len(initial_step_counts)
        self._clouds = clouds
        self._voxelizer = voxelizer
        self._pseudo_labels = pseudo_labels
        self._part_count = part_count
        self._initial_step_counts = initial_step_counts
        self._shape_descriptors = ShapeDescriptors(clouds)
        # These four have an entry for each part.
        self._hint_indices = [[n for n, hinted_part in hints if hinted_part == part] for part in range(part_count)]
        self._positive_hint_indices = [
            [n for n in shape_indices if HAS in hints[n, part]] for part, shape_indices in enumerate(self._hint_indices)
        ]
        self._positive_indices: list[list[int]] = []
        self.negative_pools: list[NegativePool] = []

    def set_training_shapes(self, tags: np.ndarray, shape_mask: np.ndarray) -> None:
        order = np.random.default_rng(0).permutation(np.flatnonzero(shape_mask))
        columns = tags[order].T
        self._positive_indices = [_select_rank_shard(order[column == HAS]) for column in columns]
        self.negative_pools = [
            NegativePool(self._shape_descriptors, order[column == LACKS], self._voxelizer) for column in columns
        ]

    def get_initial_positives(self, part: int) -> list[int]:
        """Return the shapes whose hints mark `part`, or else a subset of this rank's positives."""
        return self._positive_hint_indices[part] or self._positive_indices[part][:MAX_INITIAL_COUNT]

    def list_samplers(self, step: int) -> list[ItemSampler]:
        """Return a function for each item of the batch. They may run concurrently."""
        samplers: list[ItemSampler] = []
        for slot in range(step * POSITIVES_PER_BATCH, (step + 1) * POSITIVES_PER_BATCH):
            samplers.append(partial(self._sample_shape, *self._get_positive(slot)))
            # The previous batch's positive has up-to-date pseudo-labels.
            samplers.append(partial(self._sample_counterexample, max(0, slot - POSITIVES_PER_BATCH)))
        hinted_parts = [part for part, shape_indices in enumerate(self._hint_indices) if shape_indices]
        if hinted_parts:
            samplers.append(partial(self._sample_hinted_shape, hinted_parts[step % len(hinted_parts)]))
        return samplers

    def _sample_hinted_shape(self, part: int, rng: np.random.Generator) -> TrainingItem:
        return self._sample_shape(part, int(rng.choice(self._hint_indices[part])), rng)

    def _get_positive(self, slot: int) -> tuple[int, int]:
        """Return the part and the shape index of `slot`."""
        cycle, part = divmod(slot, self._part_count)
        shape_indices = self._positive_indices[part]
        if slot < self._initial_step_counts[part] * POSITIVES_PER_BATCH:
            shape_indices = self.get_initial_positives(part)
        return part, shape_indices[cycle % len(shape_indices)]

    def _sample_shape(self, part: int, shape_index: int, rng: np.random.Generator) -> TrainingItem:
        points = self._clouds[shape_index]
        point_indices = self._voxelizer.sample_point_indices(len(points), rng)
        return TrainingItem(part, points.take(point_indices, 0), shape_index, point_indices)

    def _sample_counterexample(self, slot: int, rng: np.random.Generator) -> TrainingItem:
        """Return the part of the positive in `slot` pasted onto a negative, or a plain negative."""
        part, shape_index = self._get_positive(slot)
        pool = self.negative_pools[part]
        points = self._clouds[shape_index]
        probability = self._pseudo_labels[shape_index, part]
        seen_mask = ~np.isnan(probability)
        part_mask = probability[seen_mask] > 0.5
        if rng.random() < PASTE_RATE and 5 <= part_mask.sum() < 0.8 * len(part_mask):
            host_index, pasted_points, pasted_mask = pool.paste_part(points.compress(seen_mask, 0), part_mask, rng)
            point_indices = self._voxelizer.sample_point_indices(len(pasted_points), rng)
            return TrainingItem(
                part, pasted_points.take(point_indices, 0), host_index, pasted_mask=pasted_mask[point_indices]
            )
        # In a collection of many categories, only hard negatives stop "armrest" from being learned as "chair".
        if rng.random() < HARD_NEGATIVE_RATE:
            return self._sample_shape(part, pool.sample_hard_negative(points, rng), rng)
        return self._sample_shape(part, pool.sample_random_negative(rng), rng)


def _select_rank_shard(shape_indices: np.ndarray) -> list[int]:
    """Return this rank's positives. Each stays on the rank that holds its pseudo-labels, unless there are too few."""
    rank = get_rank()
    world_size = get_world_size()
    owner_ranks = shape_indices % world_size
    if np.bincount(owner_ranks, minlength=world_size).min() >= POSITIVES_PER_BATCH:
        return shape_indices[owner_ranks == rank].tolist()
    return np.roll(shape_indices, rank * POSITIVES_PER_BATCH).tolist()
