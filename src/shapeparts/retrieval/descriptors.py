"""The fixed-size representation of a part that an index stores and compares."""

from typing import NamedTuple

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.geometry.chamfer import QUANTIZATION_SCALE, quantize_cloud
from shapeparts.geometry.pose.axes import compute_principal_axes
from shapeparts.inference.model import Model
from shapeparts.inference.segmentation import Segmentation
from shapeparts.methods.part_autoencoder import PartCloud

# Index format 1 depends on these counts and on the probe positions.
CLOUD_POINT_COUNT = 192
PATCH_COUNT = 8
PROBE_COUNT = 96
GOLDEN_ANGLE = 2.39996
INVERSE_PLASTIC_RATIO = 0.75488


class PartDescriptor(NamedTuple):
    """One part of one shape."""

    cloud: np.ndarray  # (4, CLOUD_POINT_COUNT) quantized cloud, centered on the part's centroid
    probe_distances: np.ndarray  # (PROBE_COUNT,) from each probe to the cloud
    embedding: np.ndarray  # (D,) semantic embedding, followed by the autoencoder's code if the model has one
    patch_embeddings: np.ndarray  # (PATCH_COUNT, D) at evenly spaced sample points


def _generate_probes() -> np.ndarray:
    """Return (PROBE_COUNT, 3) positions: Fibonacci sphere directions, at low-discrepancy radii from 0.03 to 0.38."""
    indices = np.arange(PROBE_COUNT)
    heights = np.linspace(-1, 1, PROBE_COUNT)
    azimuths = GOLDEN_ANGLE * indices
    ring_radii = np.sqrt(1 - heights**2)
    directions = np.c_[ring_radii * np.cos(azimuths), heights, ring_radii * np.sin(azimuths)]
    radii = 0.03 + 0.35 * (indices * INVERSE_PLASTIC_RATIO % 1)
    return directions * radii[:, None]


PROBES = _generate_probes()


def compute_probe_distances(cloud: np.ndarray) -> np.ndarray:
    """Return the (PROBE_COUNT,) basis point set encoding of a quantized cloud: a cheap proxy for chamfer distance."""
    points = cloud[:3].T / QUANTIZATION_SCALE
    return lazy_scipy.spatial.distance.cdist(PROBES, points).min(1).astype(np.float32)


def compute_part_descriptors(model: Model, segmentation: Segmentation) -> dict[int, PartDescriptor]:
    """Return the descriptor of each part that has sample points, by part index.

    If the model has no canonical frame, each cloud is expressed in its part's principal axes.
    """
    element_indices = segmentation.sample.element_indices
    point_labels = segmentation.label[element_indices]
    part_indices = np.unique(point_labels[point_labels >= 0]).tolist()
    if not part_indices:
        return {}
    embeddings = model.extract_embeddings(segmentation)
    descriptors = {}
    for part_index in part_indices:
        point_indices = np.flatnonzero(point_labels == part_index)
        weights = segmentation.probability[element_indices[point_indices], part_index] + 1e-6
        points = embeddings.points[point_indices]
        points = points - np.average(points, 0, weights)
        if not model.is_aligned:
            points = points @ compute_principal_axes(points)
        cloud = quantize_cloud(points, weights, CLOUD_POINT_COUNT)

        patch_offsets = np.linspace(0, len(point_indices) - 1, PATCH_COUNT).astype(int)
        patch_embeddings = embeddings.point_embeddings[point_indices[patch_offsets]]
        part_embedding = embeddings.part_embeddings[part_index]
        if not np.isfinite(part_embedding).all():
            part_embedding = patch_embeddings.mean(0)
        if autoencoder := model.estimator.part_autoencoders.get(part_index):
            part_cloud = PartCloud(points, embeddings.point_embeddings[point_indices])
            part_embedding = np.r_[part_embedding, autoencoder.encode_cloud(part_cloud, model.is_aligned)]
        descriptors[part_index] = PartDescriptor(
            cloud,
            compute_probe_distances(cloud),
            part_embedding.astype(np.float32),
            patch_embeddings.astype(np.float16),
        )
    return descriptors
