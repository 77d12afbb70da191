"""The loss for tags: a weighted sum of mean binary cross-entropies, each over a subset of one cloud's points.

The `list_*_terms` functions select the subsets and their targets, which are constants for the gradient. The part output
marks the part. The evidence output is sparse, and marks only what classifies the shape.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.core.supervision import HAS, UNKNOWN
from shapeparts.methods.voxels.pooling import TOP_K_FRACTION, find_top_k_indices
from shapeparts.methods.voxels.voxelizer import VoxelizedCloud

# A negative shape's mean loss has weight 1.
HARD_POINT_WEIGHT = 0.015
SEED_WEIGHT = 0.03
SEED_FRACTION = 0.03
SEED_MARGIN = 4  # in logits below the best point; a part may be smaller than SEED_FRACTION
LOW_PRIOR_WEIGHT = 0.1
LOW_PRIOR_FRACTION = 0.4
EXPANSION_WEIGHT = 0.007
CONSTRAINT_WEIGHT = 0.05
SELF_TRAINING_WEIGHT = 0.15
EVIDENCE_WEIGHT = 0.1
SPARSITY_WEIGHT = 0.03


class Term(NamedTuple):
    """`weight` times the mean cross-entropy between one output and `target`, over the points in `selection`."""

    weight: float
    target: float | np.ndarray  # a scalar, or a value for each selected point
    selection: np.ndarray | None = None  # indices or a mask; None is all points
    is_evidence: bool = False


def compute_loss_gradient(probability: np.ndarray, terms: Sequence[Term], cloud: VoxelizedCloud) -> np.ndarray:
    """Return the (voxels, 2) gradient of the sum of `terms` by the part logit and the evidence logit.

    `probability` is (2, points): the sigmoid of each.
    """
    gradient = np.zeros((len(cloud.voxels.coordinates), 2), np.float32)
    for weight, target, selection, is_evidence in terms:
        if selection is None:
            selection = np.arange(probability.shape[1])
        indices = selection.nonzero()[0] if selection.dtype == bool else selection
        targets = np.empty(len(indices), np.float32)
        targets[:] = target
        _add_term_gradient(
            gradient, int(is_evidence), probability, cloud.point_voxel_indices, indices, targets, float(weight)
        )
    return gradient


@compile_kernel()
def _add_term_gradient(
    gradient: np.ndarray,
    output: int,
    probability: np.ndarray,
    point_voxel_indices: np.ndarray,
    point_indices: np.ndarray,
    targets: np.ndarray,
    weight: float,
) -> None:
    point_weight = np.float32(weight / max(1, len(point_indices)))
    for n, i in enumerate(point_indices):
        gradient[point_voxel_indices[i], output] += point_weight * (probability[output, i] - targets[n])


def list_negative_terms(logits: np.ndarray) -> list[Term]:
    """Every point of a negative shape has target 0, and those with the highest `logits` count again."""
    return [Term(1, 0), Term(HARD_POINT_WEIGHT, 0, find_top_k_indices(logits, TOP_K_FRACTION))]


def list_evidence_terms(scores: np.ndarray, tag: int) -> list[Term]:
    """The top-k points by `scores` have the tag as their target, and all points have target 0."""
    top_indices = find_top_k_indices(scores, TOP_K_FRACTION)
    return [
        Term(EVIDENCE_WEIGHT * (1 if tag == HAS else 2), tag, top_indices, is_evidence=True),
        Term(SPARSITY_WEIGHT, 0, is_evidence=True),
    ]


def select_seeds(scores: np.ndarray) -> np.ndarray:
    """Return the indices of the points of a positive shape that are most probably in the part."""
    top_indices = find_top_k_indices(scores, SEED_FRACTION)
    return top_indices[scores[top_indices] >= scores.max() - SEED_MARGIN]


def list_growth_terms(seed_indices: np.ndarray, near_mask: np.ndarray) -> list[Term]:
    """Seed, expand and constrain: the part grows into `near_mask` until the negatives stop it, and nowhere else."""
    near_fraction = np.count_nonzero(near_mask) / len(near_mask)
    return [
        Term(SEED_WEIGHT, 1, seed_indices),
        Term(EXPANSION_WEIGHT * near_fraction, 1, near_mask),
        Term(CONSTRAINT_WEIGHT * (1 - near_fraction), 0, ~near_mask),
    ]


def list_low_prior_terms(prior: np.ndarray) -> list[Term]:
    return [Term(LOW_PRIOR_WEIGHT, 0, find_top_k_indices(-prior, LOW_PRIOR_FRACTION))]


def list_hinted_positive_terms(logits: np.ndarray) -> list[Term]:
    """If other shapes have hints, those give the part's extent, so weak positive terms are enough."""
    return [Term(0.02, 1, find_top_k_indices(logits, TOP_K_FRACTION)), Term(0.002, 1)]


def list_hint_terms(hint: np.ndarray) -> list[Term]:
    """The points whose `hint` is not UNKNOWN have it as their target. The fewer they are, the more each weighs."""
    hint_mask = hint != UNKNOWN
    return [Term(hint_mask.mean() ** 0.5, hint[hint_mask], hint_mask)]


def list_self_training_terms(pseudo_labels: np.ndarray) -> list[Term]:
    return [Term(SELF_TRAINING_WEIGHT, pseudo_labels > 0.5)]
