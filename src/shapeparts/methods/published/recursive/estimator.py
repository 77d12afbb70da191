"""Prediction with a trained recursive network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch
from scipy.sparse import csr_array

from shapeparts.core.errors import InputError
from shapeparts.core.prediction import PointEmbeddings, Prediction
from shapeparts.core.shape import Shape
from shapeparts.features.patches.extraction import UNAUGMENTED_PARTITION_COUNT, PatchFeatures, compute_patch_features
from shapeparts.features.patches.oversegmentation import Oversegmentation
from shapeparts.features.shape_surface import prepare_shape_surface, snap_vertices
from shapeparts.geometry.surface import Surface
from shapeparts.methods.boundaries import refine_boundaries
from shapeparts.methods.estimator import Estimator, PosedShape, estimate_presence
from shapeparts.methods.part_autoencoder import PartAutoencoder
from shapeparts.methods.published.recursive.network import RecursiveNetwork
from shapeparts.methods.published.recursive.trees import FORBIDDEN_MERGE_MARGIN, find_pure_subtrees
from shapeparts.nn.devices import select_device
from shapeparts.nn.isolation import isolate_torch_state
from shapeparts.runtime.threads import map_in_threads


def select_recursive_device(requested_device: str) -> str:
    """Resolve "auto" to the CPU: trees are decoded on the host at every step, so a GPU does not help."""
    return select_device(requested_device, False)


@dataclass(kw_only=True, eq=False)
class RecursiveEstimator(Estimator):
    method: ClassVar[str] = "patches"
    network: RecursiveNetwork
    oversegmentation: Oversegmentation
    boundary_weights: np.ndarray  # empty to disable boundary refinement
    part_autoencoders: Mapping[int, PartAutoencoder] = field(default_factory=dict)
    snaps_vertices: bool = True  # False for a model of an earlier release, whose results would change

    @property
    def is_aligned(self) -> bool:
        return False

    def validate_shape(self, shape: Shape) -> None:
        if not shape.faces:
            raise InputError(f"{shape.name} has no faces, which a patch model needs. Train with --method voxels.")

    def predict(self, posed_shapes: Sequence[PosedShape]) -> list[Prediction]:
        return map_in_threads(self._predict_mesh, [posed_shape.shape for posed_shape in posed_shapes])

    def extract_embeddings(
        self, posed_shape: PosedShape, point_masks: np.ndarray, extras: dict[str, np.ndarray]
    ) -> PointEmbeddings:
        shape, sample, _ = posed_shape
        # Unlike the bounding box, the area is invariant to articulation.
        points = sample.points * np.float32(sample.scale / shape.triangle_areas.sum() ** 0.5)
        point_patch_indices = extras["patch"][sample.element_indices]
        return PointEmbeddings(points, extras["embedding"][point_patch_indices], extras["part_embedding"])

    @isolate_torch_state()
    @torch.no_grad()
    def _predict_mesh(self, shape: Shape) -> Prediction:
        network = self.network
        surface, face_overlaps = prepare_shape_surface(snap_vertices(shape) if self.snaps_vertices else shape)
        partitions = compute_patch_features(surface, range(UNAUGMENTED_PARTITION_COUNT), self.oversegmentation)
        leaves = [network.embed_patches(network.standardize_features(p), p)[0] for p in partitions]
        votes = []
        for partition_leaves, partition in zip(leaves, partitions, strict=True):
            patch_probability = network.classify_patches(*network.parse_tree(partition_leaves, partition))
            votes.append(patch_probability.cpu().numpy()[partition.triangle_patch_indices])
        probability = np.mean(votes, 0)
        part_count = network.config.part_count
        label_scores = probability
        if len(self.boundary_weights):
            # The refined label wins on each triangle, and the probability breaks ties on a face that spans several.
            refined_labels = refine_boundaries(surface, probability, self.boundary_weights).argmax(1)
            label_scores = probability + np.eye(part_count, dtype=np.float32)[refined_labels]

        face_areas = face_overlaps.sum(1)[:, None]
        face_probability = (face_overlaps @ probability / face_areas).astype(np.float32)
        face_label_scores = face_overlaps @ label_scores / face_areas
        tag_probability = estimate_presence(face_probability, face_label_scores)

        extras = self._build_hierarchy(leaves[0], partitions[0], surface, label_scores.argmax(1))
        first_triangle_indices = face_overlaps.indices[face_overlaps.indptr[:-1]]
        extras["patch"] = partitions[0].triangle_patch_indices[first_triangle_indices].astype(np.int32)
        return Prediction(face_probability, face_label_scores, tag_probability, extras)

    def _build_hierarchy(
        self, leaves: torch.Tensor, partition: PatchFeatures, surface: Surface, triangle_labels: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the arrays of the best tree in which each connected part is a subtree."""
        label_areas = csr_array((surface.areas, (partition.triangle_patch_indices, triangle_labels))).toarray()
        patch_labels = label_areas.argmax(1)
        tree = self.network.parse_tree(leaves, partition, patch_labels, FORBIDDEN_MERGE_MARGIN)[0]
        node_labels, node_areas, roots = find_pure_subtrees(tree.children, patch_labels, partition.areas)
        # A part's embedding is the area-weighted mean of its subtrees' roots, or NaN if it has none.
        weights = (node_labels[roots] == np.arange(self.network.config.part_count)[:, None]) * node_areas[roots]
        with np.errstate(invalid="ignore"):
            part_embeddings = weights @ tree.node_embeddings[roots] / weights.sum(1, keepdims=True)
        return {
            "children": tree.children.astype(np.int32),
            "node_label": node_labels,
            "embedding": tree.node_embeddings,
            "part_embedding": part_embeddings.astype(np.float32),
            "shape_embedding": tree.node_embeddings[-1],
        }
