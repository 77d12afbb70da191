"""Two-dimensional layouts of parts and of their embeddings."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from shapeparts.core import lazy_scipy
from shapeparts.core.jit import is_forked_process
from shapeparts.retrieval.neighbors import Metric, PartDescriptorTable
from shapeparts.runtime.threads import map_in_threads, split_into_batches

MAX_LANDMARK_COUNT = 600  # t-SNE embeds the landmarks; the other parts are interpolated from them
LANDMARK_WEIGHTS = np.array([0.7, 0.15, 0.15])  # of the nearest landmark and the next two
INTERPOLATION_BATCH_SIZE = 4096
MIN_TSNE_POINT_COUNT = 8
GRID_COLUMN_COUNT = 16
GRID_ROW_COUNT = 10


class PartLayout(NamedTuple):
    positions: np.ndarray  # (N, 2) in [0, 1], for each table row
    representative_rows: list[int]
    grid_cells: dict[int, tuple[int, int]]  # table row -> (grid column, grid row), for as many as the grid holds


def compute_layout(table: PartDescriptorTable, metric: Metric, representative_count: int) -> PartLayout:
    """Embed the parts in the unit square, with similar parts close together."""
    landmark_rows = np.sort(np.random.default_rng(0).permutation(len(table))[:MAX_LANDMARK_COUNT])
    distances = _compute_distance_matrix(table, landmark_rows, metric)
    positions = interpolate_from_landmarks(table.get_vectors(metric), landmark_rows, embed_distances(distances))
    positions = (positions - positions.min(0)) / (np.ptp(positions, axis=0) + 1e-30)

    representative_rows = landmark_rows[select_medoids(distances, representative_count)].tolist()
    shuffled_rows = np.random.default_rng(0).permutation(landmark_rows).tolist()
    prioritized_rows = list(dict.fromkeys(representative_rows + shuffled_rows))
    grid_rows = prioritized_rows[: GRID_COLUMN_COUNT * GRID_ROW_COUNT]
    grid_cells = assign_grid_cells(positions[grid_rows])
    return PartLayout(positions, representative_rows, dict(zip(grid_rows, grid_cells, strict=True)))


def embed_distances(distances: np.ndarray) -> np.ndarray:
    """Return (N, 2) positions for an (N, N) distance matrix.

    Classical multidimensional scaling preserves the global structure and initializes t-SNE. It suffices for small N.
    """
    from sklearn.manifold import TSNE  # deferred: slow to import

    squared = np.square(distances, dtype=float)
    double_centered = squared - squared.mean(0) - squared.mean(1)[:, None] + squared.mean()
    # This is -2 times the Gram matrix, so the principal eigenvalues come first in ascending order.
    eigenvalues, eigenvectors = np.linalg.eigh(double_centered)
    coordinates = eigenvectors * np.abs(eigenvalues) ** 0.5
    positions = np.pad(coordinates, ((0, 0), (0, 1)))[:, :2]  # a single point has only one column
    if len(distances) < MIN_TSNE_POINT_COUNT or positions.std() == 0:
        return positions
    tsne = TSNE(
        perplexity=min(30, len(distances) / 4),
        max_iter=500,
        metric="precomputed",
        init=positions / positions.std() * 1e-4,
        random_state=0,
    )
    with threadpool_limits(1 if is_forked_process() else None, "openmp"):
        return tsne.fit_transform(distances)


def interpolate_from_landmarks(
    vectors: np.ndarray, landmark_rows: np.ndarray, landmark_positions: np.ndarray
) -> np.ndarray:
    """Return (N, 2) positions for the (N, F) `vectors`: a weighted mean of the 3 nearest landmarks' positions."""
    landmark_vectors = vectors[landmark_rows]
    squared_norms = np.square(landmark_vectors).sum(1)
    positions = np.empty((len(vectors), 2))
    positions[landmark_rows] = landmark_positions
    remaining_rows = np.setdiff1d(np.arange(len(vectors)), landmark_rows).tolist()
    for rows in split_into_batches(remaining_rows, INTERPOLATION_BATCH_SIZE):
        # Squared distances, without each row's constant term.
        costs = squared_norms - 2 * vectors[rows] @ landmark_vectors.T
        nearest_landmarks = np.argpartition(costs, (0, 2), axis=1)[:, :3]
        positions[rows] = LANDMARK_WEIGHTS @ landmark_positions[nearest_landmarks]
    return positions


def select_medoids(distances: np.ndarray, count: int) -> list[int]:
    """Greedily select up to `count` rows that minimize the sum of squared distances to the nearest selected row.

    Farthest point sampling would select outliers, which are mostly segmentation errors.
    """
    min_distances = np.full(len(distances), np.inf)
    medoids: list[int] = []
    for _ in range(min(count, len(distances))):
        costs = np.square(np.minimum(distances, min_distances)).sum(1)
        costs[medoids] = np.inf
        medoid = int(costs.argmin())
        medoids.append(medoid)
        min_distances = np.minimum(min_distances, distances[medoid])
    return medoids


def assign_grid_cells(positions: np.ndarray) -> list[tuple[int, int]]:
    """Return a distinct (column, row) for each of the (N, 2) `positions` in [0, 1], minimizing the displacement."""
    column_count = math.ceil((len(positions) * GRID_COLUMN_COUNT / GRID_ROW_COUNT) ** 0.5)
    row_count = math.ceil(len(positions) / column_count)
    cells = np.indices((column_count, row_count)).reshape(2, -1).T
    costs = lazy_scipy.spatial.distance.cdist(positions * cells.max(0), cells, "sqeuclidean")
    _, cell_indices = lazy_scipy.optimize.linear_sum_assignment(costs)
    return [(column, row) for column, row in cells[cell_indices].tolist()]


def project_embeddings(
    embeddings_by_part: Mapping[str, tuple[np.ndarray, np.ndarray]],
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Project each part's (N, D) patch and part embeddings onto the first two principal components of them all."""
    pooled = np.concatenate([embeddings for pair in embeddings_by_part.values() for embeddings in pair])
    mean = pooled.mean(0)
    components = np.linalg.eigh(np.cov(pooled.T)).eigenvectors[:, [-1, -2]]
    return {
        part_name: ((patch_embeddings - mean) @ components, (part_embeddings - mean) @ components)
        for part_name, (patch_embeddings, part_embeddings) in embeddings_by_part.items()
    }


def _compute_distance_matrix(table: PartDescriptorTable, rows: np.ndarray, metric: Metric) -> np.ndarray:
    def compute_lower_row(i: int) -> np.ndarray:
        distances = table.compute_distances(table.get_query(rows[i]), metric, rows[:i])
        return np.pad(distances, (0, len(rows) - i))

    lower_triangle = np.array(map_in_threads(compute_lower_row, range(len(rows))))
    return lower_triangle + lower_triangle.T
