"""Probabilities from logits. Unlike SciPy's, they are vectorized, and avoid subnormal numbers, which are slow."""

import numpy as np

MIN_LOGIT = -30


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logits, MIN_LOGIT)))


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax of (classes, N) `logits` along the first axis, on which NumPy reduces faster."""
    logits = np.ascontiguousarray(logits)
    exponentials = np.exp(np.maximum(logits - logits.max(0), MIN_LOGIT))
    return exponentials / exponentials.sum(0)
