"""Prediction with a WU-Net that was trained as published."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from shapeparts.core.prediction import PointEmbeddings, Prediction
from shapeparts.core.shape import Shape
from shapeparts.core.supervision import SupervisionKind
from shapeparts.geometry.sampling import SurfaceSample, interpolate_to_elements, sample_voxels
from shapeparts.methods.embeddings import pool_point_embeddings
from shapeparts.methods.estimator import Estimator, PosedShape
from shapeparts.methods.published.tags2parts.config import Paper
from shapeparts.methods.published.tags2parts.grids import (
    BATCH_SIZE,
    GridBatch,
    compute_voxel_coordinates,
    configure_threads,
    reflect_values,
)
from shapeparts.nn.activations import record_activations
from shapeparts.nn.wunet import WUNet
from shapeparts.runtime.threads import map_in_threads, split_into_batches


def build_network(config: Paper, branch_count: int) -> WUNet:
    network = WUNet(1, branch_count, config.network_config)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.momentum = 0.5  # as in the authors' release
    return network


@dataclass(kw_only=True, eq=False)
class Tags2PartsEstimator(Estimator):
    method: ClassVar[str] = "paper"
    network: WUNet
    config: Paper
    part_count: int
    supervision_kind: SupervisionKind
    mirror_axis: int  # normal to the plane of symmetry
    threshold: float = 0  # with one branch per tag, the pooled score at which a shape has the part

    def sample_shape(self, shape: Shape) -> SurfaceSample:
        return sample_voxels(shape, self.config.grid)

    def predict(self, posed_shapes: Sequence[PosedShape]) -> list[Prediction]:
        outputs: list[tuple[np.ndarray, np.ndarray]] = []
        with configure_threads(self.config):
            for batch_shapes in split_into_batches(posed_shapes, BATCH_SIZE):
                batch = self._build_batch(batch_shapes)
                maps, tag_probability = self.compute_maps(batch)
                outputs += zip(batch.split_by_shape(maps), tag_probability.cpu().numpy(), strict=True)
        return map_in_threads(lambda n: self._build_prediction(posed_shapes[n], *outputs[n]), range(len(outputs)))

    @torch.no_grad()
    def compute_maps(self, batch: GridBatch) -> tuple[Tensor, Tensor]:
        """Return the (occupied voxels, parts) segmentation maps and the (shapes, parts) tag probabilities."""
        maps = batch.compute_logits().sigmoid()
        if self.supervision_kind == "labels":
            maps = (maps + 1e-9) / (maps + 1e-9).sum(1, keepdim=True)
            # This ratio reaches 0.5 exactly where a part is the most probable one.
            return maps, batch.pool_maps(maps / (maps + maps.amax(1, keepdim=True)), 1)
        scores = batch.pool_maps(maps, self.config.pooling)
        positive_scores = scores[:, : self.part_count]
        has_negative_branch = self.network.out_channels > self.part_count
        negative_scores = scores[:, self.part_count :] if has_negative_branch else self.threshold
        return maps[:, : self.part_count], (positive_scores + 1e-9) / (positive_scores + negative_scores + 1e-9)

    def extract_embeddings(
        self, posed_shape: PosedShape, point_masks: np.ndarray, extras: dict[str, np.ndarray]
    ) -> PointEmbeddings:
        with configure_threads(self.config), torch.no_grad():
            batch = self._build_batch([posed_shape])
            features = batch.extract_features()[batch.occupied_rows]
        return pool_point_embeddings(posed_shape, features.cpu().numpy(), point_masks, is_aligned=True)

    def extract_activations(self, posed_shape: PosedShape) -> dict[str, np.ndarray]:
        with configure_threads(self.config):
            batch = self._build_batch([posed_shape])
            voxel_indices = batch.occupied_rows.cpu().numpy()
            return record_activations(self.network, batch.occupancy, batch.coordinate_map, batch.backend, voxel_indices)

    def _build_batch(self, posed_shapes: Sequence[PosedShape]) -> GridBatch:
        shape_voxels = [compute_voxel_coordinates(posed_shape.sample, self.config.grid) for posed_shape in posed_shapes]
        return GridBatch(shape_voxels, self.config, self.network)

    def _build_prediction(self, posed_shape: PosedShape, maps: np.ndarray, tag_probability: np.ndarray) -> Prediction:
        shape, sample, _ = posed_shape
        if self.config.symmetrise and self.supervision_kind == "tags":
            voxels = compute_voxel_coordinates(sample, self.config.grid)
            maps = np.maximum(maps, reflect_values(voxels, maps, self.config.grid, self.mirror_axis))
        probability = interpolate_to_elements(shape, sample, maps)
        return Prediction(probability, probability, tag_probability, {})
