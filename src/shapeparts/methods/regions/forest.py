"""Extremely randomized trees (Geurts et al. 2006), stored as arrays.

scikit-learn's take longer to import than these take to fit, and cannot draw features with unequal probabilities.
"""

from dataclasses import dataclass

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.core.subsampling import sample_systematically
from shapeparts.runtime.threads import map_in_threads

LEAF = -1  # in place of a feature index
MAX_SCORING_COUNT = 128  # samples of a node on which its candidate splits are scored
TREES_PER_TASK = 16


@dataclass(frozen=True, eq=False)
class Forest:
    """T trees with N nodes in total, of which L are leaves."""

    root_indices: np.ndarray  # (T,) int32
    feature_indices: np.ndarray  # (N,) int32, or LEAF
    thresholds: np.ndarray  # (N,) float32; a greater value goes to the right child
    child_indices: np.ndarray  # (N,) int32: the left child, which the right one follows, or a row of `leaf_values`
    leaf_values: np.ndarray  # (L, classes) float32 distributions

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return the (samples, classes) mean distribution of the leaves that the (samples, F) `features` reach."""
        nodes = self.root_indices, self.feature_indices, self.thresholds, self.child_indices
        sums = _sum_leaves(np.ascontiguousarray(features, np.float32), *nodes, self.leaf_values)
        return sums / np.float32(len(self.root_indices))


def fit_forest(
    features: np.ndarray,
    targets: np.ndarray,
    class_count: int,
    *,
    seed: int,
    sample_weights: np.ndarray | None = None,
    feature_weights: np.ndarray | None = None,
    tree_count: int = 128,
    sample_count: int = 2000,
    candidate_count: int = 12,
    min_split_count: int = 6,
) -> Forest:
    """Fit to (N, F) finite `features` and (N,) class indices `targets`.

    Each tree draws `sample_count` rows by `sample_weights`, and each node `candidate_count` features by
    `feature_weights`. The result does not depend on the number of threads.
    """
    columns = np.ascontiguousarray(features.T, np.float32)
    targets = targets.astype(np.int32)
    sample_weights = np.ones(len(targets)) if sample_weights is None else sample_weights
    feature_weights = np.ones(len(columns)) if feature_weights is None else feature_weights
    feature_pool = sample_systematically(feature_weights, 16 * len(columns))

    def grow_trees(tree_indices: range) -> list[Forest]:
        trees = []
        for tree_index in tree_indices:
            rng = np.random.default_rng([seed, tree_index])
            rows = rng.permutation(sample_systematically(sample_weights, sample_count, rng.random()))
            nodes = _grow_tree(columns, targets, rows, feature_pool, class_count, candidate_count, min_split_count, rng)
            trees.append(Forest(np.zeros(1, np.int32), *nodes))
        return trees

    tasks = [range(tree_count)[start : start + TREES_PER_TASK] for start in range(0, tree_count, TREES_PER_TASK)]
    return concatenate_forests([tree for trees in map_in_threads(grow_trees, tasks) for tree in trees])


def concatenate_forests(forests: list[Forest]) -> Forest:
    root_indices = []
    child_indices = []
    node_count = 0
    leaf_count = 0
    for forest in forests:
        root_indices.append(forest.root_indices + node_count)
        child_indices.append(forest.child_indices + np.where(forest.feature_indices == LEAF, leaf_count, node_count))
        node_count += len(forest.thresholds)
        leaf_count += len(forest.leaf_values)
    return Forest(
        root_indices=np.concatenate(root_indices, dtype=np.int32),
        feature_indices=np.concatenate([forest.feature_indices for forest in forests]),
        thresholds=np.concatenate([forest.thresholds for forest in forests]),
        child_indices=np.concatenate(child_indices, dtype=np.int32),
        leaf_values=np.concatenate([forest.leaf_values for forest in forests]),
    )


def _grow_tree(
    columns: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    feature_pool: np.ndarray,
    class_count: int,
    candidate_count: int,
    min_split_count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the node arrays of one tree on the shuffled `rows`, which it reorders so that each node has a slice."""
    feature_indices = np.full(2 * len(rows), LEAF, np.int32)
    thresholds = np.zeros(2 * len(rows), np.float32)
    child_indices = np.zeros(2 * len(rows), np.int32)
    leaf_values = np.zeros((len(rows), class_count), np.float32)
    slices = np.zeros((2 * len(rows), 2), np.int64)
    slices[0, 1] = len(rows)
    counts = np.empty((2, class_count), np.int64)
    nodes = feature_indices, thresholds, child_indices, leaf_values
    node_count, leaf_count = _split_nodes(
        columns, targets, rows, feature_pool, candidate_count, min_split_count, rng, nodes, slices, counts
    )
    return feature_indices[:node_count], thresholds[:node_count], child_indices[:node_count], leaf_values[:leaf_count]


@compile_kernel()
def _split_nodes(
    columns: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    feature_pool: np.ndarray,
    candidate_count: int,
    min_split_count: int,
    rng: np.random.Generator,
    nodes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    slices: np.ndarray,
    counts: np.ndarray,
) -> tuple[int, int]:
    """Fill the arrays `nodes` in breadth-first order, and return the numbers of nodes and of leaves."""
    feature_indices, thresholds, child_indices, leaf_values = nodes
    node_count = 1
    leaf_count = 0
    for node in range(len(slices)):
        if node == node_count:
            break
        start = slices[node, 0]
        stop = slices[node, 1]
        if stop - start >= min_split_count:
            feature_indices[node], thresholds[node] = _select_split(
                columns, targets, rows[start:stop], feature_pool, candidate_count, counts, rng
            )
        if feature_indices[node] == LEAF:
            for i in range(start, stop):
                leaf_values[leaf_count, targets[rows[i]]] += 1
            for k in range(leaf_values.shape[1]):
                leaf_values[leaf_count, k] /= stop - start
            child_indices[node] = leaf_count
            leaf_count += 1
            continue
        middle = start
        for i in range(start, stop):
            if columns[feature_indices[node], rows[i]] <= thresholds[node]:
                rows[i], rows[middle] = rows[middle], rows[i]
                middle += 1
        slices[node_count, 0] = start
        slices[node_count, 1] = middle
        slices[node_count + 1, 0] = middle
        slices[node_count + 1, 1] = stop
        child_indices[node] = node_count
        node_count += 2
    return node_count, leaf_count


@compile_kernel(nogil=True, error_model="numpy")
def _select_split(
    columns: np.ndarray,
    targets: np.ndarray,
    rows: np.ndarray,
    feature_pool: np.ndarray,
    candidate_count: int,
    counts: np.ndarray,
    rng: np.random.Generator,
) -> tuple[int, np.float32]:
    """Return the feature and the threshold of the candidate with the least Gini impurity, or LEAF if none helps.

    A threshold lies between two samples of different classes. `counts` is a (2, classes) buffer.
    """
    best_feature = LEAF
    best_threshold = np.float32(0)
    best_purity = 0.0
    scoring_count = min(len(rows), MAX_SCORING_COUNT)
    for _ in range(candidate_count):
        first = int(rng.random() * len(rows))
        second = int(rng.random() * len(rows))
        step_count = 0
        while targets[rows[second]] == targets[rows[first]]:
            second = second + 1 if second + 1 < len(rows) else 0
            step_count += 1
            if step_count == len(rows):
                return LEAF, best_threshold
        feature = feature_pool[int(rng.random() * len(feature_pool))]
        values = columns[feature]
        lower = min(values[rows[first]], values[rows[second]])
        upper = max(values[rows[first]], values[rows[second]])
        threshold = np.float32(lower + rng.random() * (upper - lower))
        if not threshold < upper:
            continue
        counts[:] = 0
        for i in range(scoring_count):
            counts[int(values[rows[i]] > threshold), targets[rows[i]]] += 1
        purity = 0.0
        for side in range(2):
            total = 0
            square_total = 0
            for count in counts[side]:
                total += count
                square_total += count * count
            purity += square_total / max(total, 1)
        if purity > best_purity:
            best_feature = feature
            best_threshold = threshold
            best_purity = purity
    return best_feature, best_threshold


@compile_kernel(nogil=True)
def _sum_leaves(
    features: np.ndarray,
    root_indices: np.ndarray,
    feature_indices: np.ndarray,
    thresholds: np.ndarray,
    child_indices: np.ndarray,
    leaf_values: np.ndarray,
) -> np.ndarray:
    sums = np.zeros((len(features), leaf_values.shape[1]), np.float32)
    for i in range(len(features)):
        for root in root_indices:
            node = root
            while feature_indices[node] != LEAF:
                node = child_indices[node] + np.int32(features[i, feature_indices[node]] > thresholds[node])
            for k in range(leaf_values.shape[1]):
                sums[i, k] += leaf_values[child_indices[node], k]
    return sums
