"""How well a rotated shape matches a collection. Training and inference maximize this score plus a log prior."""

import numpy as np

from shapeparts.geometry.occupancy import CELL_COUNT, compute_cell_permutations
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS

BATCH_SIZE = 64
MAX_NEIGHBOR_COUNT = 4
MAX_SCORE = 8  # above that of an exemplar itself
MAX_SIMILARITY = 6.91  # `compute_similarity` at a distance of 0, rounded up
SYMMETRY_WEIGHT = 0.15
MIN_SYMMETRY = 3.5  # the exemplars' median, for a plane to count as their plane of symmetry
ROTATION_PERMUTATIONS = compute_cell_permutations(CUBE_ROTATIONS)
_MIRROR_PERMUTATIONS = compute_cell_permutations(np.array([np.diag(signs) for signs in 1 - 2 * np.eye(3)]))


class ExemplarSet:
    def __init__(self, descriptors: np.ndarray, neighbor_count: int | None = None) -> None:
        """Take the (M, CELL_COUNT) smooth descriptors of shapes in one frame."""
        self.descriptors = descriptors
        self._neighbor_count = neighbor_count or min(MAX_NEIGHBOR_COUNT, 1 + len(descriptors) // 40)
        typical_symmetry = np.median(_compute_symmetry(descriptors), 0)
        is_mirror_plane = typical_symmetry > MIN_SYMMETRY
        plane_weights = SYMMETRY_WEIGHT * is_mirror_plane / is_mirror_plane.sum().clip(1)
        self._symmetry_weights = (np.abs(CUBE_ROTATIONS) @ plane_weights).T  # (3, 24): by a shape's axis and rotation
        self._symmetry_offset = plane_weights @ typical_symmetry

    def compute_similarity(
        self, queries: np.ndarray, exemplar_indices: np.ndarray | None = None, penalties: np.ndarray | float = 0
    ) -> np.ndarray:
        """Return (N, K) minus the log of the mean cosine distance from (N, K, CELL_COUNT) `queries` to their neighbors.

        For leave-one-out, the (N,) `exemplar_indices` give each shape's own exemplar, or -1.
        `penalties` are added to the (N, K, M) distances.
        """
        cosines = (queries.reshape(-1, CELL_COUNT) @ self.descriptors.T).reshape(*queries.shape[:2], -1)
        cosines -= penalties
        if exemplar_indices is not None:
            is_exemplar = exemplar_indices >= 0
            cosines[is_exemplar, :, exemplar_indices[is_exemplar]] = -10
        cosines.partition(-self._neighbor_count)
        return -np.log(1.001 - cosines[..., -self._neighbor_count :].mean(2).clip(max=1))

    def score_rotations(self, descriptors: np.ndarray, exemplar_indices: np.ndarray | None = None) -> np.ndarray:
        """Return the (N, 24) score of each of the (N, CELL_COUNT) `descriptors` under each of CUBE_ROTATIONS.

        It is the similarity, less a penalty for being less mirror-symmetric than the exemplars: an unusual shape
        resembles no exemplar at any angle, but its symmetry still locates its axes.
        """
        similarity = self.compute_similarity(_permute_cells(descriptors, ROTATION_PERMUTATIONS), exemplar_indices)
        return similarity + _compute_symmetry(descriptors) @ self._symmetry_weights - self._symmetry_offset


def select_exemplars(shape_count: int, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted indices of at most `max_count` random shapes, and each shape's index among them, or -1."""
    shape_indices = np.sort(np.random.default_rng(0).permutation(shape_count)[:max_count])
    exemplar_indices = np.full(shape_count, -1)
    exemplar_indices[shape_indices] = np.arange(len(shape_indices))
    return shape_indices, exemplar_indices


def list_batch_slices(shape_count: int) -> list[slice]:
    return [slice(start, start + BATCH_SIZE) for start in range(0, shape_count, BATCH_SIZE)]


def score_leave_one_out(
    descriptors: np.ndarray, rotation_indices: np.ndarray, max_exemplar_count: int, neighbor_count: int | None = None
) -> np.ndarray:
    """Return the (N, 24) scores of a collection against itself, after the exemplars take their `rotation_indices`."""
    selected, exemplar_indices = select_exemplars(len(descriptors), max_exemplar_count)
    exemplar_set = ExemplarSet(rotate_descriptors(descriptors[selected], rotation_indices[selected]), neighbor_count)
    batches = list_batch_slices(len(descriptors))
    return np.concatenate([exemplar_set.score_rotations(descriptors[rows], exemplar_indices[rows]) for rows in batches])


def rotate_descriptors(descriptors: np.ndarray, rotation_indices: np.ndarray) -> np.ndarray:
    """Return the descriptors of the shapes after each is rotated by CUBE_ROTATIONS[its index]."""
    return np.take_along_axis(descriptors, ROTATION_PERMUTATIONS[rotation_indices], 1)


def _permute_cells(descriptors: np.ndarray, permutations: np.ndarray) -> np.ndarray:
    """Return (N, K, CELL_COUNT) descriptors. The indices are in range, and "wrap" is twice as fast as "raise"."""
    return descriptors.take(permutations, 1, mode="wrap")


def _compute_symmetry(descriptors: np.ndarray) -> np.ndarray:
    """Return (N, 3): minus the log of the cosine distance from each descriptor to its reflection along each axis."""
    return -np.log(1.01 - np.vecdot(descriptors[:, None], _permute_cells(descriptors, _MIRROR_PERMUTATIONS)))
