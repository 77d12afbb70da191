"""Deterministic subsampling."""

from collections.abc import Sequence

import numpy as np

MIN_CLASS_QUOTA = 100


def subsample_by_stride[Items: (Sequence, list, np.ndarray)](items: Items, max_count: int) -> Items:
    """Return every k-th of `items`, for the smallest k that leaves at most `max_count`."""
    stride = max(1, -(-len(items) // max_count))
    return items[::stride]


def sample_systematically(weights: np.ndarray, count: int, phase: float = 0.5) -> np.ndarray:
    """Return `count` sorted indices, each about as often as its share of `weights`. `phase` is from 0 to 1."""
    cumulative_weights = weights.cumsum()
    positions = (np.arange(count) + phase) * (cumulative_weights[-1] / count)
    return cumulative_weights.searchsorted(positions, "right").clip(max=len(weights) - 1)


def select_class_quotas(class_mask: np.ndarray, quota: int) -> np.ndarray:
    """Return the (N,) mask of the rows that are among the first `quota` of a class in the (N, C) `class_mask`."""
    return (class_mask & (class_mask.cumsum(0) <= quota)).any(1)


def sample_class_quotas(class_mask: np.ndarray, quota: int) -> np.ndarray:
    """Return row indices in random order, with `quota` of each class of the (N, C) `class_mask` that has as many."""
    order = np.random.default_rng(0).permutation(len(class_mask))
    return order[select_class_quotas(class_mask[order], quota)]


def sample_stratified(class_mask: np.ndarray, target_count: int) -> np.ndarray:
    """Return an (N,) mask of about `target_count` rows of the (N, C) `class_mask`, with an equal quota per class."""
    row_count, class_count = class_mask.shape
    if row_count <= target_count:
        return np.ones(row_count, bool)
    quota = max(MIN_CLASS_QUOTA, target_count // class_count)
    return np.isin(np.arange(row_count), sample_class_quotas(class_mask, quota))
