"""The region classifier: a weighted sum of one kernel regression for each feature block, and of one forest.

Each expert sees its own features, so none can fit a few examples by one accidental feature and ignore the rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from shapeparts.core.metrics import LeaveOneOutScore
from shapeparts.features.regions.appearance import group_by_appearance
from shapeparts.features.regions.extraction import RegionFeatures
from shapeparts.methods.regions.forest import Forest, fit_forest, sample_systematically
from shapeparts.methods.regions.kernel_ridge import KernelRidge, fit_kernel_ridge
from shapeparts.methods.regions.smoothing import (
    PURITY_EXPONENT,
    ScoreSmoother,
    compute_class_purities,
    fit_score_smoother,
)
from shapeparts.runtime.blas_threads import limit_blas_threads
from shapeparts.runtime.threads import map_in_threads


class BlockSettings(NamedTuple):
    sharpness: float
    penalty: float
    mean_fraction: float  # of the shape's mean feature, which is subtracted
    prior_weights: tuple[float, float]  # on shapes of many smoothing groups, and on shapes that are one


BLOCK_SETTINGS = {
    "placement": BlockSettings(0.5, 0.15, 0.7, (2.5, 1)),
    "structure": BlockSettings(0.8, 0.1, 0.7, (0.7, 0.3)),
    "surface": BlockSettings(1, 0.1, 0.7, (0.3, 1.3)),
    "intrinsic": BlockSettings(1, 0.1, 0.7, (0.3, 1.5)),
    "axes": BlockSettings(1, 0.1, 0.7, (0.2, 0.8)),
    "appearance": BlockSettings(1, 0.4, 0, (0.3, 0.3)),
    "image": BlockSettings(0.5, 0.4, 0, (2, 1.5)),
}
FOREST = "forest"  # its key among the experts
FOREST_BLOCKS = "placement", "structure", "surface", "intrinsic", "axes"
FOREST_PRIOR_WEIGHT = 1.5
UNALIGNED_PLACEMENT_FACTOR = 0.3  # of its prior weight, as principal axes correspond only roughly
MAX_MATERIAL_WEIGHT = 5  # added to the prior weight of the appearance
PRIOR_PRECISION = 0.5  # of the experts' log weights, against one labeled shape's mean cross-entropy
TREE_COUNT = 64
CANDIDATE_COUNT = 24
SUPPORT_COUNT_RANGE = 1000, 3000
SUPPORT_COUNT_PER_SHAPE = 250
PENALTY_SCALE = 0.0033  # per unit of class weight
PSEUDO_LABEL_WEIGHT = 0.3  # of all unlabeled shapes together, relative to all labeled ones


class LabeledRegions(NamedTuple):
    features: RegionFeatures
    class_areas: np.ndarray  # (R, classes) the labeled area in each region; a row of zeros is unlabeled


@dataclass(frozen=True, eq=False)
class RegionClassifier:
    regressions: Mapping[str, KernelRidge]  # by block name
    forest: Forest
    expert_weights: Mapping[str, float]  # by block name, or FOREST
    smoother: ScoreSmoother
    validation: LeaveOneOutScore | None  # None with one labeled shape

    @limit_blas_threads()
    def predict_logits(self, features: RegionFeatures) -> np.ndarray:
        """Return (R, classes) logits. An expert whose block the shape lacks abstains."""
        logits = self.expert_weights[FOREST] * self.forest.predict(_stack_forest_blocks(features))
        for name, regression in self.regressions.items():
            if name in features.blocks:
                logits += self.expert_weights[name] * regression.predict(center_block(features, name))
        return self.smoother.smooth_logits(features.layout, logits)


class _Rows(NamedTuple):
    """The N labeled regions of all examples."""

    region_indices: list[np.ndarray]  # of each example
    example_indices: np.ndarray  # (N,)
    class_areas: np.ndarray  # (N, classes)
    weights: np.ndarray  # (N,) summing to the class count


@limit_blas_threads()
def fit_region_classifier(
    examples: Sequence[LabeledRegions], unlabeled: Sequence[RegionFeatures] = (), *, is_aligned: bool, seed: int = 0
) -> RegionClassifier:
    """Fit to `examples`, each with at least one labeled region, and then also to the predictions on `unlabeled`."""
    smoother = fit_score_smoother([(features.layout, class_areas) for features, class_areas in examples])
    rows = _collect_rows(examples, np.ones(len(examples)))
    support = _select_support(rows, len(examples))
    regressions, forest, held_out_scores = _fit_experts(examples, rows, support, seed, validates=len(examples) > 1)
    expert_weights = _compute_prior_weights(examples, regressions, is_aligned)
    validation = None
    if len(examples) > 1:
        expert_weights = _fit_expert_weights(expert_weights, held_out_scores, rows, support)
        logits = np.sum([weight * held_out_scores[name] for name, weight in expert_weights.items()], 0)
        validation = _score_held_out(logits.argmax(1), rows, support)
    classifier = RegionClassifier(regressions, forest, expert_weights, smoother, validation)
    if not unlabeled:
        return classifier

    pseudo_examples = map_in_threads(lambda features: _assign_pseudo_labels(classifier, features), unlabeled)
    pseudo_weight = PSEUDO_LABEL_WEIGHT * len(examples) / len(unlabeled)
    all_examples = [*examples, *pseudo_examples]
    rows = _collect_rows(all_examples, np.repeat([1, pseudo_weight], [len(examples), len(unlabeled)]))
    all_regressions, forest, _ = _fit_experts(
        all_examples, rows, _select_support(rows, len(examples)), seed, validates=False
    )
    regressions = {name: all_regressions[name] for name in regressions}
    return RegionClassifier(regressions, forest, expert_weights, smoother, validation)


def center_block(features: RegionFeatures, name: str) -> np.ndarray:
    block = features.blocks[name]
    return block - (BLOCK_SETTINGS[name].mean_fraction * features.layout.areas).astype(np.float32) @ block


def _stack_forest_blocks(features: RegionFeatures) -> np.ndarray:
    return np.hstack([features.blocks[name] for name in FOREST_BLOCKS])


def _collect_rows(examples: Sequence[LabeledRegions], example_weights: np.ndarray) -> _Rows:
    """Weight each region by its area, such that every part of every example counts the same, however small it is."""
    region_indices = [np.flatnonzero(example.class_areas.any(1)) for example in examples]
    example_indices = np.repeat(np.arange(len(examples)), list(map(len, region_indices)))
    class_areas = np.concatenate(
        [example.class_areas[indices] for example, indices in zip(examples, region_indices, strict=True)]
    )
    class_count = class_areas.shape[1]
    areas = class_areas.max(1)
    part_ids = example_indices * class_count + class_areas.argmax(1)
    weights = example_weights[example_indices] * areas / np.bincount(part_ids, areas)[part_ids]
    return _Rows(region_indices, example_indices, class_areas, weights * class_count / weights.sum())


def _select_support(rows: _Rows, example_count: int) -> np.ndarray:
    """Return the (N,) weights of a sample of the rows, which are 0 for the others."""
    count = int(np.clip(SUPPORT_COUNT_PER_SHAPE * example_count, *SUPPORT_COUNT_RANGE))
    draw_counts = np.bincount(sample_systematically(rows.weights, count), minlength=len(rows.weights))
    return draw_counts * rows.weights.sum() / count


def _fit_experts(
    examples: Sequence[LabeledRegions], rows: _Rows, support: np.ndarray, seed: int, *, validates: bool
) -> tuple[dict[str, KernelRidge], Forest, dict[str, np.ndarray]]:
    """Return the experts, and their (N, classes) leave-one-out scores, which are valid for the rows of `support`."""
    targets = (rows.class_areas / rows.class_areas.sum(1, keepdims=True)).astype(np.float32)
    held_out_scores = {}

    def fit_block(name: str) -> KernelRidge | None:
        has_block = np.array([name in example.features.blocks for example in examples])[rows.example_indices]
        if not (is_used := has_block & (support > 0)).any():
            return None
        block = np.concatenate(
            [
                center_block(features, name)[indices]
                for (features, _), indices in zip(examples, rows.region_indices, strict=True)
                if name in features.blocks
            ]
        )
        settings = BLOCK_SETTINGS[name]
        held_out_scores[name] = np.zeros_like(targets)
        regression, held_out_scores[name][is_used] = fit_kernel_ridge(
            block[is_used[has_block]],
            targets[is_used],
            support[is_used],
            rows.example_indices[is_used],
            sharpness=settings.sharpness,
            penalty=settings.penalty * PENALTY_SCALE,
            is_isotropic=name == "image",
        )
        return regression

    fitted_regressions = zip(BLOCK_SETTINGS, map_in_threads(fit_block, list(BLOCK_SETTINGS)), strict=True)
    regressions = {name: regression for name, regression in fitted_regressions if regression}
    columns = np.concatenate(
        [
            _stack_forest_blocks(features)[indices]
            for (features, _), indices in zip(examples, rows.region_indices, strict=True)
        ]
    )
    columns = np.asfortranarray(columns)  # the layout of `fit_forest`, which then need not copy them for each fold

    def fit_trees(weights: np.ndarray, tree_count: int) -> Forest:
        return fit_forest(
            columns,
            targets.argmax(1),
            targets.shape[1],
            seed=seed,
            sample_weights=weights,
            tree_count=tree_count,
            candidate_count=CANDIDATE_COUNT,
        )

    def validate_trees(example_index: int) -> np.ndarray:
        is_held_out = rows.example_indices == example_index
        return fit_trees(rows.weights * ~is_held_out, TREE_COUNT // 4).predict(columns[is_held_out])

    if validates:
        held_out_scores[FOREST] = np.concatenate(map_in_threads(validate_trees, range(len(examples))))
    return regressions, fit_trees(rows.weights, TREE_COUNT), held_out_scores


def _compute_prior_weights(
    examples: Sequence[LabeledRegions], regressions: Mapping[str, KernelRidge], is_aligned: bool
) -> dict[str, float]:
    layouts = [example.features.layout for example in examples]
    smoothness = np.mean([np.bincount(layout.group_indices, layout.areas).max() for layout in layouts])
    weights = {name: float(np.interp(smoothness, (0, 1), BLOCK_SETTINGS[name].prior_weights)) for name in regressions}
    weights["placement"] *= 1 if is_aligned else UNALIGNED_PLACEMENT_FACTOR
    if "appearance" in weights:
        weights["appearance"] += MAX_MATERIAL_WEIGHT * _compute_material_purity(examples) ** PURITY_EXPONENT
    return weights | {FOREST: FOREST_PRIOR_WEIGHT}


def _compute_material_purity(examples: Sequence[LabeledRegions]) -> float:
    """Return how nearly some part, other than the largest, has a material or a color of its own."""
    purities = []
    for features, class_areas in examples:
        if "appearance" in features.blocks:
            class_purities = compute_class_purities(group_by_appearance(features.blocks["appearance"]), class_areas)
            purities.append(np.delete(np.nan_to_num(class_purities), class_areas.sum(0).argmax()).max())
    return float(np.mean(purities))


def _fit_expert_weights(
    prior_weights: Mapping[str, float], held_out_scores: Mapping[str, np.ndarray], rows: _Rows, support: np.ndarray
) -> dict[str, float]:
    """Return the weights that minimize the leave-one-out cross-entropy, under a log-normal prior."""
    labels = rows.class_areas.argmax(1)
    has_class = np.zeros((len(rows.region_indices), rows.class_areas.shape[1]), bool)
    has_class[rows.example_indices, labels] = True
    is_used = (support > 0) & (has_class.sum(0) > 1)[labels]  # a class of one example cannot be predicted without it
    weights = support[is_used] * len(has_class) / max(support[is_used].sum(), 1e-9)
    targets = rows.class_areas[is_used] / rows.class_areas[is_used].sum(1, keepdims=True)
    scores = np.array([held_out_scores[name][is_used] for name in prior_weights], float)
    prior_mean = np.log(list(prior_weights.values()))

    def compute_loss_and_gradient(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probability = log_softmax(np.tensordot(np.exp(log_weights), scores, 1), 1)
        residuals = weights[:, None] * (np.exp(log_probability) - targets)
        deviation = log_weights - prior_mean
        loss = PRIOR_PRECISION * deviation @ deviation / 2 - weights @ np.vecdot(targets, log_probability)
        return loss, PRIOR_PRECISION * deviation + np.exp(log_weights) * np.tensordot(scores, residuals, 2)

    log_weights = minimize(compute_loss_and_gradient, prior_mean, jac=True).x
    return dict(zip(prior_weights, np.exp(log_weights).tolist(), strict=True))


def _score_held_out(predicted_labels: np.ndarray, rows: _Rows, support: np.ndarray) -> LeaveOneOutScore:
    """Score the support's rows, each weighted by the area that it was drawn to represent."""
    class_areas = rows.class_areas * (support / rows.weights)[:, None]
    example_count = len(rows.region_indices)
    confusions = np.zeros((example_count, class_areas.shape[1], class_areas.shape[1]))
    np.add.at(confusions, (rows.example_indices, predicted_labels), class_areas)
    intersections = confusions.diagonal(axis1=1, axis2=2)
    true_areas = confusions.sum(1)
    ious = np.ma.masked_where(true_areas == 0, intersections) / (true_areas + confusions.sum(2) - intersections)
    return LeaveOneOutScore(example_count, float(intersections.sum() / true_areas.sum()), float(ious.mean(0).mean()))


def _assign_pseudo_labels(classifier: RegionClassifier, features: RegionFeatures) -> LabeledRegions:
    """Label each region with its predicted class, weighted by the margin over the runner-up."""
    probability = np.exp(log_softmax(classifier.predict_logits(features), 1))
    second, first = np.sort(probability, 1)[:, -2:].T
    one_hot = np.eye(probability.shape[1])[probability.argmax(1)]
    return LabeledRegions(features, one_hot * (features.layout.areas * (first - second + 1e-6))[:, None])
