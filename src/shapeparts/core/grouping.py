"""Grouping of array rows by small non-negative integer ids, in linear time."""

from itertools import pairwise

import numpy as np

from shapeparts.core.jit import compile_kernel


def compact_ids(ids: np.ndarray) -> np.ndarray:
    """Return each id's rank among the distinct (N,) `ids`, as `np.unique(ids, return_inverse=True)[1]` does."""
    if ids.max(initial=0) > 4 * len(ids):
        return np.unique(ids, return_inverse=True)[1].astype(np.int32)
    is_used = np.zeros(ids.max(initial=0) + 1, bool)
    is_used[ids] = True
    return (is_used.cumsum(dtype=np.int32) - 1).take(ids)


def list_group_members(ids: np.ndarray) -> list[np.ndarray]:
    """Return the ascending row indices of each id, from 0 to the largest of the (N,) `ids`, which may be -1."""
    order, offsets = sort_by_id(ids.astype(np.int32, copy=False), int(ids.max(initial=-1)) + 1)
    return [order[start:stop] for start, stop in pairwise(offsets.tolist())]


@compile_kernel(nogil=True)
def sort_by_id(ids: np.ndarray, group_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Counting sort of int32 `ids`. Return the order of the rows, and the (group_count + 1,) offsets of the groups."""
    offsets = np.zeros(group_count + 1, np.int64)
    for group in ids:
        if group >= 0:
            offsets[group + 1] += 1
    positions = np.zeros(group_count, np.int64)
    for group in range(group_count):
        positions[group] = offsets[group]
        offsets[group + 1] += offsets[group]
    order = np.empty(offsets[-1], np.int64)
    for row, group in enumerate(ids):
        if group >= 0:
            order[positions[group]] = row
            positions[group] += 1
    return order, offsets
