"""Detecting, during training, shapes that are tagged as lacking a part but have it."""

import numpy as np

from shapeparts.core.supervision import HAS, LACKS
from shapeparts.methods.voxels.pooling import pool_top_k
from shapeparts.methods.voxels.pseudo_labels import ShapePart

POOLED_FRACTION = 0.03
CLASS_MEAN_RATE = 0.05  # of the moving averages
MAX_RELATIVE_SCORE = 0.6  # where the negatives' mean is 0 and the positives' is 1
MIN_EXCESS = 0.5  # in logits; it keeps every negative while the classes are not yet separated
# Up to this fraction of correct negatives are suspected too. Those are the hard examples, which training needs most.
HARD_EXAMPLE_FRACTION = 0.04


class FalseNegativeDetector:
    """Compares each negative's pooled logit, over all its visits, with the means of both classes at those times.

    A negative's loss is far heavier than a positive's, so a few false ones would shrink the part on every shape. They
    are excluded from their first visit on, before the network can memorize them.
    """

    def __init__(self, shape_count: int, part_count: int) -> None:
        self.class_means = np.zeros((part_count, 2))  # by tag
        self.excess_sums = np.zeros((shape_count, part_count))  # 0 until a negative is visited

    def add_positive(self, part: int, logits: np.ndarray) -> None:
        self._update_class_mean(part, HAS, logits)

    def add_negative(self, key: ShapePart, logits: np.ndarray) -> bool:
        """Record a visit to a negative, and return whether its tag is trusted."""
        _, part = key
        negative_mean, positive_mean = self.class_means[part, [LACKS, HAS]]
        threshold = negative_mean + MAX_RELATIVE_SCORE * max(0, positive_mean - negative_mean)
        self.excess_sums[key] += self._update_class_mean(part, LACKS, logits) - threshold
        excess_sums = self.excess_sums[:, part]
        is_noisy = (excess_sums > MIN_EXCESS).sum() > HARD_EXAMPLE_FRACTION * np.count_nonzero(excess_sums)
        return not (is_noisy and self.excess_sums[key] > MIN_EXCESS)

    def _update_class_mean(self, part: int, tag: int, logits: np.ndarray) -> float:
        """Add the pooled value of the (points,) `logits` to the mean of `tag`, and return that value."""
        [score] = pool_top_k(logits[:, None], POOLED_FRACTION)
        self.class_means[part, tag] += CLASS_MEAN_RATE * (score - self.class_means[part, tag])
        return score
