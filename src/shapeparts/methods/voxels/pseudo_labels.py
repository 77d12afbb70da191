"""Point labels for weakly supervised training: the network's own estimates, and the user's hints."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from shapeparts.core.jit import compile_kernel
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN, Supervision
from shapeparts.geometry.point_components import estimate_point_spacing

MIN_HINT_RADIUS = 0.05
MIN_CELL_SIZE = 0.04  # of the grid on which components are found
CELL_SPACING_FACTOR = 1.6  # a sparse cloud needs larger cells to stay connected
NEAR_CELL_COUNT = 2
MIN_EVIDENCE_FRACTION = 0.3  # of the shape's peak, for a component to stay
type ShapePart = tuple[int, int]  # a shape index and a part index


class PseudoLabelBank:
    """Moving averages of part probability and tag evidence at each point of each positive shape; NaN until seen."""

    def __init__(self, tags: np.ndarray, clouds: Sequence[np.ndarray]) -> None:
        keys = [(shape_index, part) for shape_index, part in np.argwhere(tags == HAS).tolist()]
        end_offsets = np.cumsum([len(clouds[shape_index]) for shape_index, _ in keys])
        self.clouds = clouds
        self._grids: dict[int, tuple[np.ndarray, int]] = {}  # results of `_assign_cells`
        self.values = np.full((2, end_offsets[-1]), np.nan, np.float32)
        self._views = dict(zip(keys, np.hsplit(self.values, end_offsets[:-1]), strict=True))

    def __getitem__(self, key: ShapePart) -> np.ndarray:
        """Return the (points,) part probability."""
        return self._views[key][0]

    def update_points(
        self, key: ShapePart, point_indices: np.ndarray, probability: np.ndarray, evidence: np.ndarray
    ) -> None:
        for average, new_values in zip(self._views[key], (probability, evidence), strict=True):
            _update_average(average, point_indices, new_values.astype(np.float32, copy=False))

    def prune_components(self, key: ShapePart, seed_indices: np.ndarray) -> np.ndarray:
        """Clear the part's connected components that have little tag evidence, and return the mask near the others.

        The cleared ones only correlate with the part, as four legs do with a chair's back. The points in
        `seed_indices` count as part of it.
        """
        shape_index, _ = key
        if shape_index not in self._grids:
            self._grids[shape_index] = _assign_cells(self.clouds[shape_index])
        return _prune_components(*self._grids[shape_index], *self._views[key], seed_indices)


def _assign_cells(points: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each point's row-major index in a cubic grid, and its size. A margin spares neighbors a bounds check."""
    cell_size = max(MIN_CELL_SIZE, CELL_SPACING_FACTOR * estimate_point_spacing(points))
    inner_size = int(1 / cell_size) + 1
    size = inner_size + 2 * NEAR_CELL_COUNT
    coordinates = ((points.T + 0.5) / cell_size).astype(int).clip(0, inner_size - 1) + NEAR_CELL_COUNT
    return np.ravel_multi_index(tuple(coordinates), (size,) * 3).astype(np.uint16), size


@compile_kernel()
def _update_average(average: np.ndarray, point_indices: np.ndarray, new_values: np.ndarray) -> None:
    for n, i in enumerate(point_indices):
        average[i] = new_values[n] if np.isnan(average[i]) else (average[i] + new_values[n]) / 2


@compile_kernel()
def _prune_components(
    cells: np.ndarray, size: int, probability: np.ndarray, evidence: np.ndarray, seed_indices: np.ndarray
) -> np.ndarray:
    in_part = np.zeros(len(cells), np.bool_)
    for i in seed_indices:
        in_part[i] = True
    is_part_cell = np.zeros(size**3, np.bool_)
    min_evidence = 0.0
    for i in range(len(cells)):
        in_part[i] |= probability[i] > 0.5
        if in_part[i]:
            is_part_cell[cells[i]] = True
            min_evidence = max(min_evidence, MIN_EVIDENCE_FRACTION * evidence[i])

    # A flood fill from the cells that have enough evidence.
    is_supported = np.zeros(size**3, np.bool_)
    is_near = np.zeros(size**3, np.bool_)
    stack = np.zeros(len(cells), np.int64)
    stack_size = 0
    for i in range(len(cells)):
        if in_part[i] and evidence[i] >= min_evidence and not is_supported[cells[i]]:
            is_supported[cells[i]] = True
            stack[stack_size] = cells[i]
            stack_size += 1
    while stack_size:
        stack_size -= 1
        cell = stack[stack_size]
        for dx in range(-NEAR_CELL_COUNT, NEAR_CELL_COUNT + 1):
            for dy in range(-NEAR_CELL_COUNT, NEAR_CELL_COUNT + 1):
                for dz in range(-NEAR_CELL_COUNT, NEAR_CELL_COUNT + 1):
                    neighbor = cell + (dx * size + dy) * size + dz
                    is_near[neighbor] = True
                    is_adjacent = dx * dx <= 1 and dy * dy <= 1 and dz * dz <= 1
                    if is_adjacent and is_part_cell[neighbor] and not is_supported[neighbor]:
                        is_supported[neighbor] = True
                        stack[stack_size] = neighbor
                        stack_size += 1
    near_mask = np.zeros(len(cells), np.bool_)
    for i in range(len(cells)):
        near_mask[i] = is_near[cells[i]]
        if in_part[i] and not is_supported[cells[i]]:
            probability[i] = 0
    return near_mask


def build_hint_targets(supervision: Supervision, clouds: Sequence[np.ndarray]) -> dict[ShapePart, np.ndarray]:
    """Return (points,) HAS, LACKS or UNKNOWN for each labeled shape and each part that it is not tagged as lacking."""
    targets = {}
    for shape_index, sparse_labels in supervision.labels.items():
        labels = _dilate_labels(clouds[shape_index], sparse_labels)
        tags = supervision.tags[shape_index]
        for part in np.flatnonzero(tags != LACKS).tolist():
            # Complete labels that omit a part which the shape has were made for another part.
            is_unrelated = tags[part] == HAS and part not in labels and UNKNOWN not in labels
            if not is_unrelated and (labels != UNKNOWN).any():
                targets[shape_index, part] = np.where(labels == UNKNOWN, UNKNOWN, labels == part)
    return targets


def _dilate_labels(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give each unlabeled point the nearest label within a small radius, so that a click covers some surface."""
    labeled_indices = np.flatnonzero(labels != UNKNOWN)
    radius = max(MIN_HINT_RADIUS, 2 * estimate_point_spacing(points))
    nearest_indices = KDTree(points[labeled_indices]).query(points, distance_upper_bound=radius)[1]
    return np.append(labels[labeled_indices], UNKNOWN)[nearest_indices]
