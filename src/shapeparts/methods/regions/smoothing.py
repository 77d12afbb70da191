"""Sharing scores between related regions of one shape, and correcting their bias against small parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from shapeparts.features.regions.hierarchy import build_pooling_matrix, normalize_rows
from shapeparts.features.regions.layout import RegionLayout

MAX_REPEAT_WEIGHT = 0.8  # relative to the region's own scores
CONTACT_WEIGHT = 0.3
PURITY_EXPONENT = 4
MAX_BALANCE = 0.55
FULL_BALANCE_SHAPE_COUNT = 3  # with more labeled shapes, there is less bias to correct
MIN_AREA_FRACTION = 0.02  # bounds the correction for a part that is absent


class ScoreSmoother(NamedTuple):
    repeat_weight: float  # of the mean over the region's component and its congruent copies
    contact_weight: float  # of the mean over the regions that it touches
    balance: float  # the exponent of each class's predicted area, by which its probability is divided

    def smooth_logits(self, layout: RegionLayout, logits: np.ndarray) -> np.ndarray:
        sums = logits + self.repeat_weight * _average_over_repeats(layout, logits)
        sums += self.contact_weight * (normalize_rows(layout.contacts) @ logits)
        smoothed = sums / (1 + self.repeat_weight + self.contact_weight)
        # A large part has the most varied examples, so it attracts every region that resembles none of them.
        return smoothed - self.balance * np.log(layout.areas @ softmax(smoothed, 1) + MIN_AREA_FRACTION)


def fit_score_smoother(examples: Sequence[tuple[RegionLayout, np.ndarray]]) -> ScoreSmoother:
    """Weight components by their label purity in `examples`, each a layout and its (R, classes) labeled areas."""
    purities = []
    for layout, class_areas in examples:
        pooled_areas = _average_over_repeats(layout, class_areas / layout.areas[:, None])
        fractions = pooled_areas / (pooled_areas.sum(1, keepdims=True) + 1e-30)
        is_present = class_areas.any(0)
        purities.append(np.mean((class_areas * fractions).sum(0)[is_present] / class_areas.sum(0)[is_present]))
    repeat_weight = MAX_REPEAT_WEIGHT * float(np.mean(purities)) ** PURITY_EXPONENT
    return ScoreSmoother(repeat_weight, CONTACT_WEIGHT, MAX_BALANCE * min(1, FULL_BALANCE_SHAPE_COUNT / len(examples)))


def _average_over_repeats(layout: RegionLayout, values: np.ndarray) -> np.ndarray:
    return (build_pooling_matrix(layout.repeat_indices, layout.areas) @ values)[layout.repeat_indices]
