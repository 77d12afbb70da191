"""The location prior: where in the bounding box the local geometry predicts a tag on held-out shapes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist, squareform

from shapeparts.core.subsampling import sample_class_quotas
from shapeparts.core.supervision import HAS, compute_class_mask
from shapeparts.geometry.slabs import SLAB_COUNT, Slab, compute_box_coordinates, compute_slab_descriptors
from shapeparts.runtime.threads import map_in_threads

MAX_CLASS_COUNT = 128
RIDGE_PENALTY = 0.3
# In units of `_score_leave_one_out`, whose sampling error is about 0.04.
TIE_TOLERANCE = 0.06
MIN_ALTERNATIVE_SCORE = 0.3
MIN_VALLEY_DEPTH = 0.1
MAX_ALTERNATIVE_OVERLAP = 0.2  # with the learned part, relative to the slab that overlaps it most
SLAB_CENTERS = np.linspace(0, 1, SLAB_COUNT)


class LocationPrior:
    """Each slab's score for one part. A region that only correlates with the part scores less than the part does."""

    def __init__(self, clouds: Sequence[np.ndarray], tags: np.ndarray, mirror_mask: np.ndarray) -> None:
        """Fit to the (N,) `tags` of `clouds`. A slab includes its reflection on the axes in `mirror_mask`."""
        shape_indices = sample_class_quotas(compute_class_mask(tags), MAX_CLASS_COUNT)
        descriptors = map_in_threads(
            lambda n: compute_slab_descriptors(compute_box_coordinates(clouds[n], mirror_mask)), shape_indices.tolist()
        )
        is_positive = tags[shape_indices] == HAS
        self._mirror_mask = mirror_mask
        slab_descriptors = [slab for axis_slabs in np.stack(descriptors, 3) for slab in axis_slabs]
        scores = map_in_threads(partial(_score_leave_one_out, is_positive=is_positive), slab_descriptors)
        self.slab_scores = np.reshape(scores, (3, SLAB_COUNT))
        self._deficits = [scores.max() - _suppress_lower_peaks(scores) for scores in self.slab_scores]

    def compute_deficits(self, points: np.ndarray) -> np.ndarray:
        """Return (3, N): on each axis, how far the score of each point's slab is below the best."""
        coordinates = compute_box_coordinates(points, self._mirror_mask).T
        return np.array([np.interp(coordinates[axis], SLAB_CENTERS, self._deficits[axis]) for axis in range(3)])

    def find_alternative(self, clouds: Sequence[np.ndarray], part_masks: Sequence[np.ndarray]) -> Slab | None:
        """Return the best slab outside the learned `part_masks` that ties with the best of all, if any."""
        candidates: dict[Slab, float] = {}
        for axis, scores in enumerate(self.slab_scores):
            slabs = [Slab(axis, float(center), bool(self._mirror_mask[axis])) for center in SLAB_CENTERS]
            overlaps = np.array([_compute_overlap(slab, clouds, part_masks) for slab in slabs])
            part_index = int(np.argmax(overlaps * scores))
            is_candidate = (
                (overlaps < MAX_ALTERNATIVE_OVERLAP * overlaps.max())
                & (scores >= max(MIN_ALTERNATIVE_SCORE, self.slab_scores.max() - TIE_TOLERANCE))
                & (scores >= _compute_path_minima(scores, part_index) + MIN_VALLEY_DEPTH)
            )
            candidates |= {slabs[i]: scores[i] for i in np.flatnonzero(is_candidate)}
        return max(candidates, key=candidates.__getitem__, default=None)


def _score_leave_one_out(descriptors: np.ndarray, is_positive: np.ndarray) -> float:
    """Return 1 minus the class-balanced squared hinge loss of kernel ridge regression: 0 is chance, 1 is perfect.

    `descriptors` is (widths, N, D).
    """
    distances = np.array(list(map(_compute_squared_distances, descriptors)))
    kernel = 1 + np.exp(-(distances / (distances.mean((1, 2), keepdims=True) + 1e-6)).mean(0))
    weights = 0.5 / np.where(is_positive, is_positive.mean(), 1 - is_positive.mean())
    targets = np.where(is_positive, 1, -1)
    inverse = np.linalg.inv(kernel + np.diag(RIDGE_PENALTY / weights))
    residuals = inverse @ targets / inverse.diagonal()
    return float(1 - np.mean(weights * np.maximum(0, residuals * targets) ** 2))


def _compute_squared_distances(rows: np.ndarray) -> np.ndarray:
    return squareform(pdist(rows, "sqeuclidean"))


def _suppress_lower_peaks(scores: np.ndarray) -> np.ndarray:
    """Lower each peak of `scores` to the valley that separates it from the highest, unless they are tied."""
    peak_indices = np.flatnonzero(scores >= scores.max() - TIE_TOLERANCE)
    return np.max([_compute_path_minima(scores, int(index)) for index in peak_indices], 0)


def _compute_path_minima(scores: np.ndarray, start_index: int) -> np.ndarray:
    """Return the minimum of `scores` between `start_index` and each index."""
    return np.r_[np.minimum.accumulate(scores[start_index::-1])[:0:-1], np.minimum.accumulate(scores[start_index:])]


def _compute_overlap(slab: Slab, clouds: Sequence[np.ndarray], part_masks: Sequence[np.ndarray]) -> float:
    """Return the fraction of the points in `slab` that are in the part."""
    in_slab = [mask[slab.test_points(points)] for points, mask in zip(clouds, part_masks, strict=True)]
    return sum(mask.sum() for mask in in_slab) / max(1, sum(map(len, in_slab)))
