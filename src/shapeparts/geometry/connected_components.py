"""Connected components of a graph and of a set of voxels, by union-find."""

import numpy as np

from shapeparts.core.jit import compile_kernel

AXIS_BITS = 20  # of a voxel key


def label_connected_components(node_count: int, edges: np.ndarray) -> np.ndarray:
    """Return the (node_count,) component id of each node in the undirected graph of (E, 2) `edges`.

    Ids are consecutive from 0, in the order of each component's first node.
    """
    return _label_graph_components(np.arange(node_count), np.ascontiguousarray(edges, np.int64))


def pack_voxel_keys(cells: np.ndarray) -> np.ndarray:
    """Return the (N,) row-major keys of (N, 3) int64 `cells`, whose coordinates are in [0, 2**AXIS_BITS - 1)."""
    return cells[:, 0] << 2 * AXIS_BITS | cells[:, 1] << AXIS_BITS | cells[:, 2]


@compile_kernel()
def label_voxel_components(keys: np.ndarray) -> np.ndarray:
    """Return the id of each voxel's 26-connected component, consecutive from 0. `keys` ascend, and may repeat."""
    parents = np.arange(len(keys))
    # The neighbors in one column along z have consecutive keys, so a cursor that only advances finds them.
    for dx, dy in ((0, 0), (0, 1), (1, -1), (1, 0), (1, 1)):
        offset = (dx << 2 * AXIS_BITS) + (dy << AXIS_BITS)
        cursor = 0
        for i in range(len(keys)):
            if i and keys[i] == keys[i - 1]:
                _join_sets(parents, i - 1, i)
                continue
            while cursor < len(keys) and keys[cursor] < keys[i] + offset - 1:
                cursor += 1
            j = cursor
            while j < len(keys) and keys[j] <= keys[i] + offset + 1:
                _join_sets(parents, i, j)
                j += 1
    return _enumerate_sets(parents)


@compile_kernel()
def _label_graph_components(parents: np.ndarray, edges: np.ndarray) -> np.ndarray:
    for i in range(len(edges)):
        _join_sets(parents, edges[i, 0], edges[i, 1])
    return _enumerate_sets(parents)


@compile_kernel(forceinline=True)
def _join_sets(parents: np.ndarray, first: int, second: int) -> None:
    """Rem's union-find algorithm, with splicing."""
    while parents[first] != parents[second]:
        if parents[first] < parents[second]:
            first, second = second, first
        previous_parent = parents[first]
        parents[first] = parents[second]
        first = previous_parent


@compile_kernel()
def _enumerate_sets(parents: np.ndarray) -> np.ndarray:
    set_ids = np.empty(len(parents), np.int32)
    set_count = 0
    for i in range(len(parents)):  # a parent precedes its children
        if parents[i] == i:
            set_ids[i] = set_count
            set_count += 1
        else:
            set_ids[i] = set_ids[parents[i]]
    return set_ids
