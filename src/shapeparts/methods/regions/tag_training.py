"""Fitting a region estimator to tagged shapes."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from shapeparts.core.metrics import HeldOutScore
from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import sample_stratified, subsample_by_stride
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN, compute_class_mask
from shapeparts.features.regions.bags import Bag, Level, compute_shape_bags
from shapeparts.geometry.sampling import sample_surface, transfer_labels_to_points
from shapeparts.methods.estimator import PosedShape
from shapeparts.methods.part_autoencoder import PartCloud, fit_part_autoencoders, select_example_indices
from shapeparts.methods.regions.detector import PartDetector
from shapeparts.methods.regions.kernel_ridge import MIN_DEVIATION
from shapeparts.methods.regions.multiple_instance import DetectorFit, fit_part_detector
from shapeparts.methods.regions.tag_estimator import RegionTagEstimator
from shapeparts.methods.regions.training import fit_principal_basis
from shapeparts.methods.training_set import ShapeSource, TrainingOptions, TrainingSet
from shapeparts.methods.validation import build_held_out_scores, count_tag_outcomes
from shapeparts.runtime.blas_threads import limit_blas_threads

log = logging.getLogger(__name__)
MAX_TAGGED_COUNT = 600  # at effort 1
MAX_UNTAGGED_COUNT = 200
MAX_GROUP_AREA = 0.25  # a larger group is not a part, but the surface that the part lies on
GROUP_LOSS_MARGIN = 0.1  # of the tags' cross-entropy. Groups have exact boundaries, so they win a tie
MAX_GROUP_ATTEMPT_COUNT = 3
MIN_HINT_FRACTION = 0.1  # of a labeled instance's area
EMBEDDING_SHAPE_COUNT = 50


class TagExample(NamedTuple):
    bags: dict[Level, Bag]
    hints: dict[Level, np.ndarray]  # (N, parts) a tag for each instance; empty if the shape has no labels


class RegionTagFit(NamedTuple):
    estimator: RegionTagEstimator
    held_out: tuple[HeldOutScore, ...]
    tag_probability: np.ndarray  # (shapes, parts), out of fold except with hints; NaN on skipped untagged shapes


def fit_region_tag_estimator(training_set: TrainingSet, options: TrainingOptions) -> RegionTagFit:
    supervision = training_set.supervision
    source = training_set.source
    tags = supervision.tags
    is_tagged = (tags != UNKNOWN).any(1)
    is_used = np.zeros(len(tags), bool)
    max_count = int(MAX_TAGGED_COUNT * max(1, options.effort))
    is_used[is_tagged] = sample_stratified(compute_class_mask(tags[is_tagged]), max_count)
    is_used[[*supervision.labels, *subsample_by_stride(np.flatnonzero(~is_tagged), MAX_UNTAGGED_COUNT)]] = True
    shape_indices = np.flatnonzero(is_used)
    examples = load_tag_examples(source, shape_indices.tolist(), len(supervision.parts))

    fits = []
    for fit in fit_part_detectors(examples, tags[is_used], options.seed):
        fits.append(fit)
        options.progress("Training", len(fits), len(supervision.parts))
    estimator = build_tag_estimator(examples, [fit.detector for fit in fits])
    tag_probability = np.full(tags.shape, np.nan)
    tag_probability[is_used] = np.transpose([fit.tag_probability for fit in fits])
    if other_indices := np.flatnonzero(is_tagged & ~is_used).tolist():
        tag_probability[other_indices] = source.map_shapes(partial(_predict_tags, estimator), other_indices)
    if options.embedding == "geometric":
        is_example = (tags == HAS) & is_used[:, None]
        clouds = source.map_shapes(
            partial(_embed_sample, estimator), select_example_indices(is_example, options.effort)
        )
        estimator.part_autoencoders = fit_part_autoencoders(clouds, is_aligned=False)
    is_held_out = ~supervision.labeled_mask
    outcome_counts = count_tag_outcomes(tags[is_held_out], tag_probability[is_held_out] >= 0.5)
    held_out = build_held_out_scores(supervision.parts, outcome_counts)
    return RegionTagFit(estimator, held_out, tag_probability)


def load_tag_examples(source: ShapeSource, shape_indices: Sequence[int], part_count: int) -> list[TagExample]:
    """Return an example for each index. If one shape is a cloud, the meshes are sampled too, so that all compare."""
    examples = source.map_shapes(partial(compute_tag_example, part_count=part_count), shape_indices)
    mesh_positions = [n for n, example in enumerate(examples) if "groups" in example.bags]
    if 0 < len(mesh_positions) < len(examples):
        compute_cloud_example = partial(compute_tag_example, part_count=part_count, as_cloud=True)
        cloud_examples = source.map_shapes(compute_cloud_example, [shape_indices[n] for n in mesh_positions])
        for n, example in zip(mesh_positions, cloud_examples, strict=True):
            examples[n] = example
    return examples


def compute_tag_example(shape: Shape, labels: np.ndarray | None, part_count: int, as_cloud: bool = False) -> TagExample:
    """`labels` has a part index, OTHER or UNKNOWN for each element of `shape`."""
    bags, element_weights, cloud_sample = compute_shape_bags(shape, as_cloud=as_cloud)
    if labels is None:
        return TagExample(bags, {})
    areas = shape.weights
    if cloud_sample:
        labels = transfer_labels_to_points(shape, cloud_sample, labels)
        areas = np.ones(len(labels))
    columns = np.c_[labels[:, None] == np.arange(part_count), labels != UNKNOWN, np.ones(len(labels))]
    hints = {}
    for level, weights in element_weights.items():
        part_areas, labeled_areas, total_areas = np.hsplit(weights.T @ (columns * areas[:, None]), [-2, -1])
        # The instance with most of a part is positive, however small the part is.
        is_part = (part_areas > 0) & ((2 * part_areas > labeled_areas) | (part_areas == part_areas.max(0)))
        is_labeled = labeled_areas > MIN_HINT_FRACTION * (total_areas if level == "patches" else 0)
        hints[level] = np.select([is_part & is_labeled, is_labeled], [HAS, LACKS], UNKNOWN)
    return TagExample(bags, hints)


@limit_blas_threads()
def fit_part_detectors(examples: Sequence[TagExample], tags: np.ndarray, seed: int) -> list[DetectorFit]:
    """Return a fit for each column of the (examples, parts) `tags`, at the level that explains them better."""
    return [_fit_best_level(examples, part_index, column, seed) for part_index, column in enumerate(tags.T)]


def build_tag_estimator(examples: Sequence[TagExample], detectors: Sequence[PartDetector]) -> RegionTagEstimator:
    bags = [example.bags["patches"] for example in subsample_by_stride(examples, EMBEDDING_SHAPE_COUNT)]
    features = np.concatenate([bag.features for bag in bags], dtype=np.float32)
    means = features.mean(0)
    deviations = features.std(0) + MIN_DEVIATION
    with limit_blas_threads():
        basis = fit_principal_basis((features - means) / deviations) / deviations[:, None]
    as_cloud = "groups" not in examples[0].bags
    return RegionTagEstimator(as_cloud=as_cloud, detectors=detectors, feature_means=means, embedding_basis=basis)


def compute_tag_loss(tags: np.ndarray, probability: np.ndarray) -> float:
    """Return the class-balanced cross-entropy of the (N,) `probability` against the known `tags`."""
    likelihoods = probability[tags == HAS], 1 - probability[tags == LACKS]
    return float(np.mean([-np.log(values + 1e-9).mean() for values in likelihoods]))


def _fit_best_level(examples: Sequence[TagExample], part_index: int, tags: np.ndarray, seed: int) -> DetectorFit:
    def fit_level(level: Level, attempt: int = 0) -> DetectorFit:
        bags = [example.bags[level] for example in examples]
        hints = [
            example.hints[level][:, part_index] if example.hints else np.full(len(bag.areas), UNKNOWN)
            for example, bag in zip(examples, bags, strict=True)
        ]
        return fit_part_detector(level, bags, tags, hints, seed + attempt)

    if "groups" not in examples[0].bags:
        return fit_level("patches")
    # With few tags the relabeling can settle on the wrong groups, which the out-of-fold loss reveals.
    group_loss = np.inf
    for attempt in range(MAX_GROUP_ATTEMPT_COUNT):
        fit = fit_level("groups", attempt)
        loss = compute_tag_loss(tags, fit.tag_probability) - GROUP_LOSS_MARGIN
        if loss < group_loss:
            group_fit = fit
            group_loss = loss
        if group_loss < 0:
            break
    marked_areas = [
        examples[n].bags["groups"].areas[group_fit.instance_probabilities[n] >= 0.5].max(initial=0)
        for n in np.flatnonzero(tags == HAS).tolist()
    ]
    if np.median(marked_areas) > MAX_GROUP_AREA:
        return fit_level("patches")
    if group_loss < 0:
        return group_fit
    patch_fit = fit_level("patches")
    return group_fit if group_loss < compute_tag_loss(tags, patch_fit.tag_probability) else patch_fit


def _predict_tags(estimator: RegionTagEstimator, shape: Shape, _labels: np.ndarray | None) -> np.ndarray:
    return estimator.predict_shape(shape).tag_probability


def _embed_sample(
    estimator: RegionTagEstimator, shape: Shape, _labels: np.ndarray | None
) -> tuple[PartCloud, np.ndarray]:
    """Return the embedded sample points of `shape`, and the (parts, points) masks of their predicted parts."""
    posed_shape = PosedShape(shape, sample_surface(shape), np.eye(3))
    prediction = estimator.predict_shape(shape)
    point_masks = (prediction.probability[posed_shape.sample.element_indices] >= 0.5) & (
        prediction.tag_probability >= 0.5
    )
    points, point_embeddings, _ = estimator.extract_embeddings(posed_shape, point_masks.T, {})
    return PartCloud(points, point_embeddings), point_masks.T
