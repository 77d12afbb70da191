"""Fitting a recursive estimator to labeled meshes."""

from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array

from shapeparts.core.shape import Shape
from shapeparts.core.subsampling import sample_stratified, subsample_by_stride
from shapeparts.features.patches.extraction import compute_patch_features
from shapeparts.features.patches.oversegmentation import Oversegmentation
from shapeparts.features.shape_surface import prepare_shape_surface, snap_vertices
from shapeparts.methods.boundaries import fit_boundary_classifier, sample_boundary_features
from shapeparts.methods.part_autoencoder import PartCloud, fit_part_autoencoders, select_example_indices
from shapeparts.methods.published.recursive.estimator import RecursiveEstimator
from shapeparts.methods.published.recursive.network import RecursiveNetwork, RecursiveNetworkConfig
from shapeparts.methods.published.recursive.objective import LabeledPartition, RecursiveObjective
from shapeparts.methods.training_set import TrainingOptions, TrainingSet
from shapeparts.nn.isolation import isolate_torch_state
from shapeparts.nn.module_training import train_network
from shapeparts.nn.modules import build_seeded

TOTAL_PARTITION_COUNT = 200  # over all meshes, with 2 to 8 for each
MAX_MESH_COUNT = 1500  # at effort 1; training then visits each partition about twice
SAMPLE_POINT_COUNT = 2000  # per mesh, for the part autoencoders


class MeshTrainingData(NamedTuple):
    partitions: list[LabeledPartition]
    edge_features: tuple[np.ndarray, np.ndarray]  # of edges between parts, and of edges within a part
    sample_points: np.ndarray  # (N, 3) uniform by area, on the surface of area 1
    sample_patch_indices: np.ndarray  # (N,) in the first partition


@isolate_torch_state()
def fit_recursive_estimator(
    training_set: TrainingSet, oversegmentation: Oversegmentation, options: TrainingOptions
) -> RecursiveEstimator:
    part_count = len(training_set.supervision.parts)
    shape_indices = [n for n, labels in training_set.supervision.labels.items() if (labels >= 0).any()]
    keep_mask = sample_stratified(np.ones((len(shape_indices), 1), bool), int(MAX_MESH_COUNT * max(1, options.effort)))
    shape_indices = list(compress(shape_indices, keep_mask))
    partition_count = int(np.clip(TOTAL_PARTITION_COUNT // len(shape_indices), 2, 8))
    preprocess_mesh = partial(_preprocess_mesh, part_count, partition_count, oversegmentation)
    meshes = training_set.source.map_shapes(preprocess_mesh, shape_indices)

    examples = [example for mesh in meshes for example in mesh.partitions]
    network = _build_network(examples, part_count, options)
    step_count = max(1, int(options.effort * np.clip(160 * len(meshes) ** 0.8, 500, 6000)))
    settings = options.seed, step_count, network.config, oversegmentation, options.device
    run_id = training_set.compute_fingerprint(settings)
    train_network(network, RecursiveObjective(examples, step_count), options.seed, run_id, options.progress)
    estimator = RecursiveEstimator(
        network=network.eval(),
        oversegmentation=oversegmentation,
        boundary_weights=fit_boundary_classifier([mesh.edge_features for mesh in meshes]),
    )
    if options.embedding == "geometric":
        has_part = np.array([mesh.partitions[0].part_areas.any(0) for mesh in meshes])
        example_indices = select_example_indices(has_part, options.effort)
        embedded_samples = (_embed_sample(network, meshes[n]) for n in example_indices)
        estimator.part_autoencoders = fit_part_autoencoders(embedded_samples, estimator.is_aligned)
    return estimator


@torch.no_grad()
def _embed_sample(network: RecursiveNetwork, mesh: MeshTrainingData) -> tuple[PartCloud, np.ndarray]:
    """Return the embedded sample points of `mesh`, and the (parts, points) masks of their predicted parts."""
    partition = mesh.partitions[0].partition
    leaves, _ = network.embed_patches(network.standardize_features(partition), partition)
    point_embeddings = leaves.cpu().numpy()[mesh.sample_patch_indices]
    point_labels = network.classifier(leaves).argmax(1).cpu().numpy()[mesh.sample_patch_indices]
    point_masks = point_labels == np.arange(network.config.part_count)[:, None]
    return PartCloud(mesh.sample_points, point_embeddings), point_masks


def _build_network(examples: list[LabeledPartition], part_count: int, options: TrainingOptions) -> RecursiveNetwork:
    """Return an untrained network that standardizes features by the statistics of `examples`."""
    subsample = subsample_by_stride(examples, TOTAL_PARTITION_COUNT)
    features = np.ma.masked_invalid(np.concatenate([example.partition.features for example in subsample], dtype=float))
    config = RecursiveNetworkConfig(features.shape[1], part_count)
    network = build_seeded(lambda: RecursiveNetwork(config), options.seed, options.device)
    network.feature_mean[:] = torch.from_numpy(features.mean(0).filled(0))
    # An infinite deviation disables a feature that is missing on every training mesh.
    network.feature_std[:] = torch.from_numpy(features.std(0).filled(np.inf) + 0.02)
    return network


def _preprocess_mesh(
    part_count: int, partition_count: int, oversegmentation: Oversegmentation, shape: Shape, labels: np.ndarray | None
) -> MeshTrainingData:
    assert labels is not None
    surface, face_overlaps = prepare_shape_surface(snap_vertices(shape))
    labeled_faces = np.flatnonzero(labels >= 0)
    one_hot = csr_array((np.ones(len(labeled_faces)), (labeled_faces, labels[labeled_faces])), (len(shape), part_count))
    part_areas = (face_overlaps.T @ one_hot).toarray()  # (triangles, parts)

    triangle_labels = np.where(part_areas.any(1), part_areas.argmax(1), -1)

    partitions = []
    for partition in compute_patch_features(surface, range(partition_count), oversegmentation):
        patch_areas = np.stack([np.bincount(partition.triangle_patch_indices, column) for column in part_areas.T], 1)
        partitions.append(LabeledPartition(partition, patch_areas))

    area_quantiles = (np.arange(SAMPLE_POINT_COUNT) + 0.5) / SAMPLE_POINT_COUNT
    sampled_triangles = np.searchsorted(surface.areas.cumsum(), area_quantiles * surface.areas.sum())
    return MeshTrainingData(
        partitions=partitions,
        edge_features=sample_boundary_features(surface, triangle_labels),
        sample_points=surface.centroids[sampled_triangles].astype(np.float32),
        sample_patch_indices=partitions[0].partition.triangle_patch_indices[sampled_triangles],
    )
