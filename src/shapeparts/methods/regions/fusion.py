"""The weights of the experts: a prior from the kind of shape, refined on their leave-one-out scores."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from scipy.special import log_softmax

from shapeparts.core import lazy_scipy
from shapeparts.core.metrics import LeaveOneOutScore
from shapeparts.features.regions.appearance import group_by_appearance
from shapeparts.methods.regions.experts import FOREST, LabeledRegions, TrainingRows
from shapeparts.methods.regions.smoothing import PURITY_EXPONENT, compute_class_purities

# On shapes of many smoothing groups, and on shapes that are one.
PRIOR_WEIGHTS = {
    "placement": (2.5, 1),
    "structure": (0.7, 0.3),
    "surface": (0.3, 1.3),
    "intrinsic": (0.3, 1.5),
    "axes": (0.2, 0.8),
    "appearance": (0.3, 0.3),
    "image": (2, 2),
    FOREST: (1.5, 1.5),
}
UNALIGNED_PLACEMENT_FACTOR = 0.3  # of its prior weight, as principal axes correspond only roughly
MAX_MATERIAL_WEIGHT = 3  # added to the prior weight of the appearance
PRIOR_PRECISION = 0.5  # of the experts' log weights, against one labeled shape's mean cross-entropy


def compute_prior_weights(
    examples: Sequence[LabeledRegions], expert_names: Iterable[str], is_aligned: bool
) -> dict[str, float]:
    layouts = [example.features.layout for example in examples]
    smoothness = np.mean([np.bincount(layout.group_indices, layout.areas).max() for layout in layouts])
    weights = {name: float(np.interp(smoothness, (0, 1), PRIOR_WEIGHTS[name])) for name in expert_names}
    weights["placement"] *= 1 if is_aligned else UNALIGNED_PLACEMENT_FACTOR
    if "appearance" in weights:
        weights["appearance"] += MAX_MATERIAL_WEIGHT * _compute_material_purity(examples) ** PURITY_EXPONENT
    return weights


def _compute_material_purity(examples: Sequence[LabeledRegions]) -> float:
    """Return how nearly some part, other than the largest, has a material or a color of its own."""
    purities = []
    for features, class_areas in examples:
        if "appearance" in features.blocks:
            class_purities = compute_class_purities(group_by_appearance(features.blocks["appearance"]), class_areas)
            purities.append(np.delete(np.nan_to_num(class_purities), class_areas.sum(0).argmax()).max())
    return float(np.mean(purities))


def fit_expert_weights(
    prior_weights: Mapping[str, float], held_out_scores: Mapping[str, np.ndarray], rows: TrainingRows
) -> dict[str, float]:
    """Return the weights that minimize the leave-one-out cross-entropy, under a log-normal prior."""
    labels = rows.class_areas.argmax(1)
    has_class = np.zeros((len(rows.region_indices), rows.class_areas.shape[1]), bool)
    has_class[rows.example_indices, labels] = True
    # A class of one example cannot be predicted without that example.
    is_used = (rows.support_weights > 0) & (has_class.sum(0) > 1)[labels]
    weights = rows.support_weights[is_used]
    weights *= len(has_class) / max(weights.sum(), 1e-9)
    targets = rows.targets[is_used]
    scores = np.array([held_out_scores[name][is_used] for name in prior_weights], float)
    prior_mean = np.log(list(prior_weights.values()))

    def compute_loss_and_gradient(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_probability = log_softmax(np.tensordot(np.exp(log_weights), scores, 1), 1)
        residuals = weights[:, None] * (np.exp(log_probability) - targets)
        deviation = log_weights - prior_mean
        loss = PRIOR_PRECISION * deviation @ deviation / 2 - weights @ np.vecdot(targets, log_probability)
        return loss, PRIOR_PRECISION * deviation + np.exp(log_weights) * np.tensordot(scores, residuals, 2)

    log_weights = lazy_scipy.optimize.minimize(compute_loss_and_gradient, prior_mean, jac=True).x
    return dict(zip(prior_weights, np.exp(log_weights).tolist(), strict=True))


def score_held_out(predicted_labels: np.ndarray, rows: TrainingRows) -> LeaveOneOutScore:
    """Score the support's rows, each weighted by the area that it was drawn to represent."""
    class_areas = rows.class_areas * (rows.support_weights / rows.weights)[:, None]
    example_count = len(rows.region_indices)
    confusions = np.zeros((example_count, class_areas.shape[1], class_areas.shape[1]))
    np.add.at(confusions, (rows.example_indices, predicted_labels), class_areas)
    intersections = confusions.diagonal(axis1=1, axis2=2)
    true_areas = confusions.sum(1)
    ious = np.ma.masked_where(true_areas == 0, intersections) / (true_areas + confusions.sum(2) - intersections)
    return LeaveOneOutScore(example_count, float(intersections.sum() / true_areas.sum()), float(ious.mean(0).mean()))
