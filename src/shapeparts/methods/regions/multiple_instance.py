"""Multiple-instance learning of one part's detector, from has/lacks tags and hints.

A first forest scores how typical each instance is of the bags that have the part. The best instances of those bags seed
the part, and each later round relabels them by a forest that was fitted to the other folds' labels.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from shapeparts.core.logistic import fit_logistic_regression
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.features.regions.bags import Level
from shapeparts.methods.regions.detector import (
    PART_THRESHOLD,
    BagBatch,
    PartDetector,
    compute_tag_features,
    convert_to_probability,
)
from shapeparts.methods.regions.forest import Forest, concatenate_forests, fit_forest
from shapeparts.runtime.threads import map_in_threads


class LevelSettings(NamedTuple):
    area_exponent: float  # of an instance's weight
    seed_area: float  # of each positive bag, in the order of the first scores
    undecided_area: float  # up to which the next instances are left out of the first round
    thresholds: tuple[float, ...]  # of the later rounds' labels, relative to the bag's peak score


LEVEL_SETTINGS: dict[Level, LevelSettings] = {
    # A chamfer's neighbors also reveal it. While only the best group is positive, the kind that occurs once wins.
    "groups": LevelSettings(0.5, 0, 0, (0.95, 0.95, 0.95, 0.45, 0.45, 0.45)),
    "patches": LevelSettings(1, 0.03, 0.3, (PART_THRESHOLD,) * 5),
}
FOLD_COUNT = 5
TREE_COUNT = 16  # in each fold
FINAL_TREE_COUNT = 40
FINAL_SAMPLE_COUNT = 4000
TAG_MIN_SPLIT_COUNT = 20  # large leaves, as most instances of a positive bag are not the part
POSITIVE_WEIGHT_RANGE = 0.04, 0.3  # of the total; the part's mean area is added to the first
HINT_WEIGHT = 0.5  # of all hints, relative to that of all tags
TAG_PRIOR_MEAN = np.array([2.0, 0])
TAG_PRIOR_PRECISION = np.array([0.5, 0.1])


class DetectorFit(NamedTuple):
    detector: PartDetector
    # Out of fold:
    tag_probability: np.ndarray  # (B,)
    instance_probability: np.ndarray  # (N,) given that the bag has the part


def fit_part_detector(batch: BagBatch, tags: np.ndarray, hints: Mapping[int, np.ndarray], seed: int) -> DetectorFit:
    """Fit to the (B,) `tags`, of which some may be UNKNOWN. `hints` has a tag for each instance of some bags."""
    settings = LEVEL_SETTINGS[batch.level]
    rng = np.random.default_rng(seed)
    instance_hints = np.full(len(batch.areas), UNKNOWN)
    for bag_index, bag_hints in hints.items():
        instance_hints[batch.bag_indices == bag_index] = bag_hints
    sizes = batch.areas**settings.area_exponent
    sizes /= batch.compute_totals(sizes)[batch.bag_indices]

    def score_out_of_fold(labels: np.ndarray, weights: np.ndarray, **options: int) -> tuple[np.ndarray, Forest]:
        return _score_out_of_fold(batch, _assign_folds(tags, rng), labels, weights, rng, options)

    instance_tags = tags[batch.bag_indices]
    weights = _balance_classes(instance_tags == HAS, sizes * (instance_tags != UNKNOWN), 0.5)
    scores, forest = score_out_of_fold(instance_tags == HAS, weights, min_split_count=TAG_MIN_SPLIT_COUNT)
    if (instance_hints == HAS).any():
        scores *= _score_by_hints(batch, np.where(instance_tags == LACKS, LACKS, instance_hints), sizes, seed)
    ranks = _compute_area_ranks(batch, scores)
    labels = np.select([ranks <= settings.seed_area, ranks < settings.undecided_area], [HAS, UNKNOWN], LACKS)

    for round_index, threshold in enumerate([*settings.thresholds, PART_THRESHOLD]):
        is_positive, weights = _weigh_instances(batch, tags, labels, instance_hints, scores, sizes)
        is_final = round_index == len(settings.thresholds)
        options = {"tree_count": FINAL_TREE_COUNT, "sample_count": FINAL_SAMPLE_COUNT} if is_final else {}
        scores, forest = score_out_of_fold(is_positive, weights, **options)
        labels = np.where(batch.find_part_mask(scores, threshold), HAS, LACKS)

    tag_weights = _fit_tag_weights(batch, scores, tags)
    tag_probability = expit(tag_weights @ compute_tag_features(batch, scores))
    return DetectorFit(
        PartDetector(batch.level, forest, tag_weights), tag_probability, convert_to_probability(batch, scores)
    )


def _assign_folds(tags: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the (B,) fold indices of a random partition that is stratified by tag."""
    return np.argsort(np.lexsort((rng.random(len(tags)), tags))) % FOLD_COUNT


def _score_out_of_fold(
    batch: BagBatch,
    fold_indices: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    options: Mapping[str, Any],
) -> tuple[np.ndarray, Forest]:
    """Return (N,) smoothed scores, each from a forest that did not see its bag, and the union of those forests."""
    scores = np.zeros(len(weights))
    seeds = rng.integers(2**32, size=FOLD_COUNT).tolist()
    features = batch.column_major_features

    def fit_fold(fold_index: int) -> Forest:
        is_held_out = fold_indices[batch.bag_indices] == fold_index
        forest = fit_forest(
            features,
            is_positive,
            2,
            seed=seeds[fold_index],
            sample_weights=weights * ~is_held_out,
            **{"tree_count": TREE_COUNT, **options},
        )
        scores[is_held_out] = forest.predict(batch.features[is_held_out])[:, 1]
        return forest

    forests = map_in_threads(fit_fold, range(FOLD_COUNT))
    return batch.smooth_scores(scores), concatenate_forests(forests)


def _score_by_hints(batch: BagBatch, labels: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """Return (N,) scores from the known `labels` alone. Where two regions explain the tags, they decide."""
    weights = _balance_classes(labels == HAS, sizes * (labels != UNKNOWN), POSITIVE_WEIGHT_RANGE[1])
    forest = fit_forest(
        batch.column_major_features, labels == HAS, 2, seed=seed, sample_weights=weights, tree_count=FINAL_TREE_COUNT
    )
    return batch.smooth_scores(forest.predict(batch.features)[:, 1])


def _compute_area_ranks(batch: BagBatch, scores: np.ndarray) -> np.ndarray:
    """Return the (N,) area of the instances in the same bag that have higher `scores`."""
    order = np.lexsort((-scores, batch.bag_indices))
    preceding_areas = np.r_[0, batch.areas[order].cumsum()[:-1]]
    ranks = np.empty(len(scores))
    ranks[order] = preceding_areas - preceding_areas[batch.start_indices][batch.bag_indices]
    return ranks


def _weigh_instances(
    batch: BagBatch, tags: np.ndarray, labels: np.ndarray, hints: np.ndarray, scores: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) targets and weights of a round. `labels` apply to the positive bags, where `hints` do not."""
    instance_tags = tags[batch.bag_indices]
    is_hinted = hints != UNKNOWN
    labels = np.select([is_hinted, instance_tags == HAS], [hints, labels], instance_tags)
    is_positive = labels == HAS
    # A bag whose peak is no higher than those of the negative bags has a wrong tag, or its part is not yet found.
    peaks = batch.compute_peaks(scores)
    negative_peaks = np.sort(peaks[tags == LACKS])
    confidences = np.square(negative_peaks.searchsorted(peaks) / len(negative_peaks)) + 0.01
    part_sizes = batch.compute_totals(sizes * is_positive)
    factors = np.where(is_hinted, 1, confidences[batch.bag_indices]) / (part_sizes[batch.bag_indices] + 1e-30)
    weights = sizes * np.where(is_positive, factors, labels == LACKS)
    hinted_count = np.count_nonzero(batch.compute_totals(is_hinted))
    weights[is_hinted] *= max(1, HINT_WEIGHT * (tags == HAS).sum() / max(1, hinted_count))
    min_weight, max_weight = POSITIVE_WEIGHT_RANGE
    positive_weight = min(max_weight, min_weight + part_sizes[tags == HAS].mean())
    return is_positive, _balance_classes(is_positive, weights, positive_weight)


def _balance_classes(is_positive: np.ndarray, weights: np.ndarray, positive_weight: float) -> np.ndarray:
    """Return `weights` scaled to a total of 1, of which the positives have `positive_weight`."""
    totals = np.bincount(is_positive, weights, 2) + 1e-30
    return weights * np.where(is_positive, positive_weight / totals[1], (1 - positive_weight) / totals[0])


def _fit_tag_weights(batch: BagBatch, scores: np.ndarray, tags: np.ndarray) -> np.ndarray:
    features = compute_tag_features(batch, scores)
    return fit_logistic_regression(
        features, 1.0 * (tags == HAS), 1.0 * (tags == LACKS), TAG_PRIOR_MEAN, TAG_PRIOR_PRECISION
    )
