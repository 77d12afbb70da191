"""Fitting an estimator by the published recipe."""

import logging
from functools import partial

import numpy as np
import torch

from shapeparts.core.errors import InputError
from shapeparts.core.metrics import HeldOutScore
from shapeparts.core.shape import Shape
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN, Supervision
from shapeparts.methods.published.tags2parts.config import Paper
from shapeparts.methods.published.tags2parts.estimator import Tags2PartsEstimator
from shapeparts.methods.published.tags2parts.grids import BATCH_SIZE, configure_threads, estimate_mirror_axis, pool_maps
from shapeparts.methods.published.tags2parts.network import BATCH_NORM_EPSILON, PhaseOneClassifier, build_network
from shapeparts.methods.published.tags2parts.objectives import (
    STAGES,
    PerVoxelObjective,
    Stage,
    TagObjective,
    VoxelDataset,
)
from shapeparts.methods.published.tags2parts.voxelization import compute_voxel_coordinates, sample_surface_voxels
from shapeparts.methods.training_set import TrainingOptions, TrainingSet
from shapeparts.methods.validation import build_held_out_scores, count_tag_outcomes, split_validation_set
from shapeparts.nn import distributed
from shapeparts.nn.module_training import train_network
from shapeparts.nn.modules import build_seeded, export_weights, load_weights
from shapeparts.nn.optimizers import Adam
from shapeparts.nn.wunet import WUNet
from shapeparts.runtime.cache import load_or_compute
from shapeparts.runtime.threads import split_into_batches

log = logging.getLogger(__name__)
VALIDATION_FRACTION = 0.2


def fit_tags2parts_estimator(
    training_set: TrainingSet, config: Paper, options: TrainingOptions
) -> tuple[Tags2PartsEstimator, tuple[HeldOutScore, ...]]:
    supervision = training_set.supervision
    if supervision.kind == "labels":
        return fit_per_voxel_estimator(training_set, config, options), ()
    if supervision.labels:
        raise InputError("The published recipe takes no hints. Give --tags or --labels, not both.")
    validation_mask = split_validation_set(supervision, VALIDATION_FRACTION)
    shape_voxels, _ = _voxelize_shapes(training_set, config)
    train_indices = np.flatnonzero(~validation_mask)
    dataset = VoxelDataset(config, shape_voxels, list(supervision.tags), train_indices, options.seed, options.effort)
    tag_count = len(supervision.parts)
    network = build_seeded(lambda: build_network(config, max(2, tag_count)), options.seed, options.device)
    settings = options.seed, options.effort, config.network_config, config.grid, config.sparse, options.device
    run_id = training_set.compute_fingerprint(settings)
    *early_stages, last_stage = (stage for stage in STAGES if (stage.kernel_size or 0) <= config.pooling)
    with configure_threads(config):
        for stage in early_stages:
            # The cache lets an interrupted run resume, and variants that differ only in pooling share these stages.
            # Ranks bypass it, as it may differ between them.
            train_stage = partial(_train_stage, dataset, network, stage, run_id, options)
            is_distributed = distributed.get_world_size() > 1
            weights = train_stage() if is_distributed else load_or_compute("stages", [run_id, stage], train_stage)
            load_weights(network, weights)
        _train_stage(dataset, network, last_stage, run_id, options, restore_best=True)

        estimator = _build_estimator(supervision, dataset, network)
        if tag_count > 1:
            estimator.threshold = _fit_threshold(_compute_scores(estimator, dataset), supervision.tags[train_indices])
        return estimator, _score_validation_set(estimator, dataset, supervision, np.flatnonzero(validation_mask))


def fit_per_voxel_estimator(training_set: TrainingSet, config: Paper, options: TrainingOptions) -> Tags2PartsEstimator:
    """Train one branch per part on the labeled shapes."""
    supervision = training_set.supervision
    shape_voxels, targets = _voxelize_shapes(training_set, config)
    train_indices = np.array(list(supervision.labels))
    dataset = VoxelDataset(config, shape_voxels, targets, train_indices, options.seed, options.effort)
    network = build_seeded(lambda: build_network(config, len(supervision.parts)), options.seed, options.device)
    run_id = training_set.compute_fingerprint(
        (options.seed, options.effort, config, BATCH_NORM_EPSILON, options.device)
    )
    with configure_threads(config):
        train_network(network, PerVoxelObjective(dataset, network), options.seed, run_id, options.progress, Adam)
    return _build_estimator(supervision, dataset, network)


def _build_estimator(supervision: Supervision, dataset: VoxelDataset, network: WUNet) -> Tags2PartsEstimator:
    return Tags2PartsEstimator(
        network=network.eval(),
        config=dataset.config,
        part_count=len(supervision.parts),
        supervision_kind=supervision.kind,
        mirror_axis=estimate_mirror_axis(dataset.shape_voxels, dataset.config.grid),
    )


def _train_stage(
    dataset: VoxelDataset,
    wunet: WUNet,
    stage: Stage,
    run_id: str,
    options: TrainingOptions,
    restore_best: bool = False,
) -> dict[str, np.ndarray]:
    """Train `wunet` in place and return its weights: the last, or the best by validation accuracy."""

    def report_progress(_: str, done_count: int, total_count: int) -> None:
        options.progress(stage.name, done_count, total_count)

    network: PhaseOneClassifier | WUNet = wunet
    if stage.kernel_size is None:
        tag_count = len(dataset.targets[0])
        network = build_seeded(lambda: PhaseOneClassifier(wunet, tag_count), options.seed, options.device)
    objective = TagObjective(dataset, wunet, network, stage)
    stage_id = f"{run_id}.stage-{STAGES.index(stage)}"
    train_network(network, objective, options.seed, stage_id, report_progress, Adam, objective.finish_step)
    epoch_count = objective.step_count // objective.steps_per_epoch
    log.info("%s took %d epochs. Best validation accuracy: %.2f.", stage.name, epoch_count, objective.best_accuracy[0])
    if restore_best:
        objective.restore_best_weights()
    return export_weights(wunet)


def _voxelize_shapes(training_set: TrainingSet, config: Paper) -> tuple[list[np.ndarray], list[np.ndarray]]:
    voxelize_shape = partial(_voxelize_shape, config.grid, len(training_set.supervision.parts))
    results = training_set.source.map_shapes(voxelize_shape, range(len(training_set.samples)))
    return [voxels for voxels, _ in results], [targets for _, targets in results]


def _voxelize_shape(
    grid_size: int, part_count: int, shape: Shape, labels: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (voxels, 3) occupied coordinates, and their (voxels, parts) targets; empty without `labels`."""
    sample = sample_surface_voxels(shape, grid_size)
    voxel_labels = np.empty((0, 1)) if labels is None else labels[sample.element_indices, None]
    targets = np.where(voxel_labels == UNKNOWN, UNKNOWN, voxel_labels == np.arange(part_count))
    return compute_voxel_coordinates(sample, grid_size), targets.astype(np.int8)


@torch.no_grad()
def _compute_scores(estimator: Tags2PartsEstimator, dataset: VoxelDataset) -> np.ndarray:
    """Return the training shapes' (shapes, branches) pooled scores."""
    scores = []
    for shape_indices in split_into_batches(dataset.train_indices.tolist(), BATCH_SIZE):
        batch = estimator.build_batch([dataset.shape_voxels[n] for n in shape_indices])
        scores.append(pool_maps(batch.compute_maps(), dataset.config.pooling))
    return torch.cat(scores).cpu().numpy()


def _fit_threshold(scores: np.ndarray, tags: np.ndarray) -> float:
    """Return the median of the thresholds, common to all tags, that classify the most correctly."""
    thresholds = np.linspace(0, 1, 201)[:, None]
    correct_counts = (scores[tags == HAS] >= thresholds).sum(1) + (scores[tags == LACKS] < thresholds).sum(1)
    best_thresholds = thresholds[correct_counts == correct_counts.max(), 0]
    return float(best_thresholds[len(best_thresholds) // 2])


def _score_validation_set(
    estimator: Tags2PartsEstimator, dataset: VoxelDataset, supervision: Supervision, validation_indices: np.ndarray
) -> tuple[HeldOutScore, ...]:
    outcome_counts = np.zeros((len(supervision.parts), 4), np.int64)
    for shape_indices in split_into_batches(validation_indices.tolist(), BATCH_SIZE):
        batch = estimator.build_batch([dataset.shape_voxels[n] for n in shape_indices])
        _, tag_probability = estimator.compute_maps(batch)
        outcome_counts += count_tag_outcomes(supervision.tags[shape_indices], tag_probability.cpu().numpy() >= 0.5)
    return build_held_out_scores(supervision.parts, outcome_counts)
