"""Calibrating the tag classifier."""

from collections.abc import Callable

import numpy as np

from shapeparts.core.logistic import fit_logistic_regression
from shapeparts.core.subsampling import select_class_quotas
from shapeparts.core.supervision import Supervision, compute_class_mask
from shapeparts.methods.validation import shuffle_shape_indices

MAX_CALIBRATION_COUNT = 300  # shapes per class, divided among the parts
PRIOR_MEAN = np.array([0.5, 0.5, 0])
PRIOR_PRECISION = np.array([8, 8, 0.25])

# Maps (N,) shape indices to their (N, 3, P) `compute_tag_features`.
type TagFeatureFunction = Callable[[np.ndarray], np.ndarray]


def fit_calibration(
    supervision: Supervision,
    compute_features: TagFeatureFunction,
    shape_mask: np.ndarray | None = None,
    max_count: int = MAX_CALIBRATION_COUNT,
) -> np.ndarray:
    """Return (3, P) weights from tag features to log odds. Training cannot learn them, as it balances the classes."""
    shape_indices = shuffle_shape_indices(supervision)
    if shape_mask is not None:
        shape_indices = shape_indices[shape_mask[shape_indices]]
    class_mask = compute_class_mask(supervision.tags)[shape_indices]
    # Each class has an equal quota, and is weighted back to its frequency.
    quota = max(20, max_count // len(supervision.parts))
    keep_mask = select_class_quotas(class_mask, quota)
    weights = class_mask[keep_mask] * (supervision.class_weights * class_mask.sum(0)) / class_mask[keep_mask].sum(0)
    positive_weights, negative_weights = np.vsplit(weights.T, 2)
    features = compute_features(shape_indices[keep_mask])
    columns = [
        fit_logistic_regression(part_features, positives, negatives, PRIOR_MEAN, PRIOR_PRECISION)
        for part_features, positives, negatives in zip(features.T, positive_weights, negative_weights, strict=True)
    ]
    return np.transpose(columns)
