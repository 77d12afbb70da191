"""Top-k pooling, from point scores to a shape's score."""

import numpy as np

TOP_K_FRACTION = 0.01  # of a shape's points, whose mean logit classifies it


def find_top_k_indices(values: np.ndarray, fraction: float) -> np.ndarray:
    """Return the indices of the largest `fraction` of `values`, at least one, in no particular order."""
    k = max(1, round(fraction * len(values)))
    return values.argpartition(-k)[-k:]


def pool_top_k(values: np.ndarray, fraction: float) -> np.ndarray:
    """Return the (C,) mean of the largest `fraction` of each column of the (N, C) `values`."""
    return np.array([column[find_top_k_indices(column, fraction)].mean() for column in values.T])
