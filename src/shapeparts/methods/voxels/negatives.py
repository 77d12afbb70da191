"""Hard negative mining, copy-paste augmentation and the absence prior.

A part pasted onto a similar shape that lacks it has exact point labels, with negatives right beside the part.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.geometry.occupancy import compute_cell_permutations, compute_occupancy_descriptor
from shapeparts.geometry.partial_registration import IndexedCloud, compute_residuals, index_cloud, register_partially
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS, CUBE_SYMMETRIES
from shapeparts.geometry.voxelization import compute_voxel_keys
from shapeparts.methods.voxels.voxelizer import Voxelizer

MAX_CANDIDATE_COUNT = 4000
HARD_NEGATIVE_COUNT = 200
REGISTERED_COUNT = 32  # negatives registered to a positive
BEST_FIT_COUNT = 6  # those of them that give its absence scores
ABSENCE_OFFSET = 0.02  # distances below this are sampling noise
INDEX_CACHE_SIZE = 512
type Box = tuple[np.ndarray, np.ndarray]  # the low and the high corner


class ShapeDescriptors:
    """Every training shape's points, box and occupancy descriptor, shared by the pools of all parts."""

    def __init__(self, clouds: Sequence[np.ndarray]) -> None:
        self.clouds = clouds
        self.boxes = [_compute_trimmed_box(points) for points in clouds]
        self.descriptors = np.stack(
            [compute_occupancy_descriptor(points, *box) for points, box in zip(clouds, self.boxes, strict=True)]
        )
        self.get_indexed_cloud = lru_cache(INDEX_CACHE_SIZE)(lambda shape_index: index_cloud(clouds[shape_index]))


class NegativePool:
    """The shapes that lack one part."""

    def __init__(self, shapes: ShapeDescriptors, shape_indices: np.ndarray, voxelizer: Voxelizer) -> None:
        self._shapes = shapes
        self._shape_indices = shape_indices
        self._candidate_indices = shape_indices[:MAX_CANDIDATE_COUNT]
        self._voxel_size = 1 / voxelizer.resolution
        if voxelizer.any_orientation:
            self._symmetries = CUBE_ROTATIONS
        elif len(voxelizer.symmetries) > 2:
            self._symmetries = voxelizer.symmetries
        else:  # a single reflection leaves a symmetric shape unchanged
            self._symmetries = CUBE_SYMMETRIES[:1]
        self._cell_permutations = compute_cell_permutations(self._symmetries)

    def sample_random_negative(self, rng: np.random.Generator) -> int:
        return int(rng.choice(self._shape_indices))

    def sample_hard_negative(self, points: np.ndarray, rng: np.random.Generator) -> int:
        return int(rng.choice(self._find_neighbors(points, HARD_NEGATIVE_COUNT)[0]))

    def paste_part(
        self, points: np.ndarray, part_mask: np.ndarray, rng: np.random.Generator
    ) -> tuple[int, np.ndarray, np.ndarray]:
        """Return a similar negative's index, its points followed by points[part_mask], and the part's mask among them.

        The negative is retrieved and registered without the part, which would otherwise bias both.
        """
        background = points.compress(~part_mask, 0)
        neighbor_count = min(30, max(5, len(self._candidate_indices) // 20))
        neighbor_indices, symmetries = self._find_neighbors(background, neighbor_count)
        choice = rng.integers(len(neighbor_indices))
        target_index = neighbor_indices[choice]
        target_points = self._shapes.clouds[target_index]
        source_box = _compute_trimmed_box(background)
        part_points = self._register_boxes(points.compress(part_mask, 0), source_box, symmetries[choice], target_index)
        # Points that land on the negative's own surface do not distinguish the two shapes.
        is_new_surface = ~_test_voxel_overlap(part_points, target_points, self._voxel_size)
        pasted_mask = np.concatenate([np.zeros(len(target_points), bool), is_new_surface])
        return int(target_index), np.concatenate([target_points, part_points]), pasted_mask

    def compute_absence(self, points: np.ndarray) -> np.ndarray:
        """Return the mean log distance from each of a positive's `points` to the negatives that fit it best.

        A car's seats predict "has roof" as well as its roof does, but the negatives have surface there too.
        """
        targets: dict[bytes, IndexedCloud] = {}  # by symmetry
        fits = []
        for shape_index, symmetry in zip(*self._find_neighbors(points, REGISTERED_COUNT), strict=True):
            if symmetry.tobytes() not in targets:
                targets[symmetry.tobytes()] = index_cloud(points @ symmetry)
            pair = self._shapes.get_indexed_cloud(shape_index), targets[symmetry.tobytes()]
            fits.append((*register_partially(*pair), pair))
        best_fits = sorted(fits, key=lambda fit: fit[0])[:BEST_FIT_COUNT]
        residuals = np.array([compute_residuals(*pair, transform) for _, transform, pair in best_fits])
        return np.log(residuals + ABSENCE_OFFSET).mean(0)

    def _find_neighbors(self, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the shape indices of the `count` most similar negatives, and the symmetry that aligns `points`."""
        queries = compute_occupancy_descriptor(points, *_compute_trimmed_box(points))[self._cell_permutations]
        similarities = _compute_similarities(self._shapes.descriptors, self._candidate_indices, queries)
        count = min(len(similarities), count)
        rows = np.argpartition(-similarities.max(1), count - 1)[:count]
        return self._candidate_indices[rows], self._symmetries[similarities[rows].argmax(1)]

    def _register_boxes(
        self, points: np.ndarray, source_box: Box, symmetry: np.ndarray, target_index: int
    ) -> np.ndarray:
        """Apply to `points` the symmetry, scaling and translation that map `source_box` to the target shape's box."""
        low, high = np.sort(np.array(source_box) @ symmetry, 0)
        target_low, target_high = self._shapes.boxes[target_index]
        scales = ((target_high - target_low) / (high - low + 1e-3)).clip(0.4, 2.5)
        return points @ (symmetry * scales) + (target_low - low * scales)


def _compute_trimmed_box(points: np.ndarray) -> Box:
    """Return the 1st and 99th percentiles on each axis, which ignore the residue of a removed part."""
    sorted_values = points[:: max(1, len(points) // 300)].T.astype(np.float32, "C")
    sorted_values.sort()
    trimmed_count = sorted_values.shape[1] // 100
    return sorted_values[:, trimmed_count].copy(), sorted_values[:, -1 - trimmed_count].copy()


@compile_kernel(fastmath=True)
def _compute_similarities(descriptors: np.ndarray, row_indices: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return descriptors[row_indices] @ queries.T without BLAS, whose threads would spin on the kernels' cores."""
    similarities = np.empty((len(row_indices), len(queries)), np.float32)
    for i in range(len(row_indices)):
        descriptor = descriptors[row_indices[i]]
        for j in range(len(queries)):
            total = np.float32(0)
            for k in range(len(descriptor)):
                total += descriptor[k] * queries[j, k]
            similarities[i, j] = total
    return similarities


def _test_voxel_overlap(points: np.ndarray, target_points: np.ndarray, voxel_size: float) -> np.ndarray:
    """Return the mask of the `points` whose voxel contains one of `target_points`, in a grid from -1 to 1."""
    size = int(2 / voxel_size) + 1
    keys, target_keys = (
        compute_voxel_keys(cloud.astype(float), np.full(3, -1.0), voxel_size, size) for cloud in (points, target_points)
    )
    occupied = np.zeros(size**3, bool)
    occupied[target_keys] = True
    return occupied[keys]
