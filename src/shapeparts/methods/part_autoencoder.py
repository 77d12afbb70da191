"""A linear autoencoder of one part's geometry, fitted after the segmentation network.

The decoder is a deformable template: `template + basis @ code`. The encoder matches the template to a part by optimal
transport, in the joint space of positions and the network's semantic embeddings, and projects the displacements onto
the basis. The distance between two codes approximates the root mean square distance between corresponding points.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.core.subsampling import sample_class_quotas
from shapeparts.geometry.chamfer import sample_farthest_points
from shapeparts.geometry.pose.axes import compute_principal_axes, project_to_rotation
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.geometry.transport import compute_soft_assignment
from shapeparts.runtime.blas_threads import limit_blas_threads
from shapeparts.runtime.threads import map_in_threads

TEMPLATE_POINT_COUNT = 64
CODE_SIZE = 32
MAX_EXAMPLE_COUNT = 8  # per part, at an effort of 1 or more
MIN_EXAMPLE_COUNT = 2
TEMPLATE_ITERATION_COUNT = 2
PRIOR_WEIGHT = 0.3  # the variance of the smooth prior displacements, relative to that of the examples
PRIOR_BANDWIDTH = 0.4
MIN_SCALE = 1e-3
UNALIGNED_SEMANTIC_SCALE = 2  # weakens the embeddings, whose noise would otherwise select the pose of a rigid part

# Stored models depend on the encoder's constants. Costs are in units of the part's mean squared radius.
CLUSTER_COUNT = 128
SEMANTIC_COST_WEIGHT = 0.5
TRANSPORT_TEMPERATURE = 0.03
SINKHORN_ITERATION_COUNT = 10
POSE_COUNT_SCHEDULE = (24, 6, 6, 6, 6)  # the poses that remain after each registration iteration
POSE_TEMPERATURE = 0.02
CODE_WEIGHT = 10  # makes geometry dominate the variation of the semantic embedding within a class


class PartCloud(NamedTuple):
    """The sample points of one part of one shape."""

    points: np.ndarray  # (N, 3)
    embeddings: np.ndarray  # (N, D) semantic embeddings


class Clusters(NamedTuple):
    """A reduced `PartCloud` in the joint space."""

    coordinates: np.ndarray  # (L, 3 + D) centered positions, then embeddings, each divided by its scale
    weights: np.ndarray  # (L,) summing to 1


@dataclass(frozen=True, eq=False)
class PartAutoencoder:
    template: np.ndarray  # (K, 3 + D) in the joint space
    basis: np.ndarray  # (3K, CODE_SIZE) orthonormal displacements of the template's positions
    scales: np.ndarray  # (2,) the root mean square deviations of positions and of embeddings, as scaled

    def encode_cloud(self, cloud: PartCloud, is_aligned: bool) -> np.ndarray:
        """Return the (CODE_SIZE,) code, scaled to be concatenated with a semantic embedding.

        Unless `is_aligned`, the code is invariant to the rotation of `cloud`.
        """
        if not is_aligned:  # a few patches with outlying embeddings would otherwise select the pose
            cloud = _clip_embeddings(cloud, self.scales[1] / UNALIGNED_SEMANTIC_SCALE)
        matches = _match_template(self.template, _cluster_cloud(cloud, self.scales), is_aligned)
        # A nearly symmetric part fits in several poses. Their weighted mean is continuous, and the best pose is not.
        pose_weights = lazy_scipy.special.softmax(-matches.costs / POSE_TEMPERATURE)
        displacements = np.tensordot(pose_weights, matches.coordinates, 1)[:, :3] - self.template[:, :3]
        code = displacements.ravel() @ self.basis / len(self.template) ** 0.5
        return CODE_WEIGHT * self.scales[1] * code


class TemplateMatches(NamedTuple):
    coordinates: np.ndarray  # (poses, K, 3 + D) the counterpart of each template point, in the template's frame
    costs: np.ndarray  # (poses,) mean transport costs


def select_example_indices(part_mask: np.ndarray, effort: float) -> list[int]:
    """Return random row indices of the (shapes, parts) `part_mask` that include enough examples of each part."""
    quota = int(np.clip(MAX_EXAMPLE_COUNT * effort, MIN_EXAMPLE_COUNT, MAX_EXAMPLE_COUNT))
    return sample_class_quotas(part_mask, quota).tolist()


def fit_part_autoencoders(
    examples: Iterable[tuple[PartCloud, np.ndarray]], is_aligned: bool
) -> dict[int, PartAutoencoder]:
    """Return an autoencoder by part index, from the clouds of whole shapes and their (parts, N) point masks.

    A part that occurs in no example has no autoencoder.
    """
    clouds_by_part: dict[int, list[PartCloud]] = {}
    for (points, embeddings), point_masks in examples:
        for part_index, mask in enumerate(point_masks):
            if mask.any():
                clouds_by_part.setdefault(part_index, []).append(PartCloud(points[mask], embeddings[mask]))
    autoencoders = map_in_threads(
        lambda clouds: fit_part_autoencoder(clouds[:MAX_EXAMPLE_COUNT], is_aligned), list(clouds_by_part.values())
    )
    return dict(zip(clouds_by_part, autoencoders, strict=True))


# The eigensolver's rounding depends on the thread count.
@limit_blas_threads()
def fit_part_autoencoder(clouds: Sequence[PartCloud], is_aligned: bool) -> PartAutoencoder:
    """Minimize the reconstruction error of `clouds`: the template is their barycenter, and the basis their PCA."""
    variances = [(points.var(0).sum(), embeddings.var(0).sum()) for points, embeddings in clouds]
    scales = np.sqrt(np.mean(variances, 0, dtype=float)).clip(MIN_SCALE)
    if not is_aligned:
        scales[1] *= UNALIGNED_SEMANTIC_SCALE
    examples = [_cluster_cloud(cloud, scales) for cloud in clouds]

    median_index = np.argsort([len(cloud.points) for cloud in clouds])[len(clouds) // 2]
    initial_coordinates = examples[median_index].coordinates
    # Clusters are in farthest point order, so a prefix covers the part. A shorter array is repeated.
    template = np.resize(initial_coordinates, (TEMPLATE_POINT_COUNT, initial_coordinates.shape[1]))
    for _ in range(TEMPLATE_ITERATION_COUNT):
        all_matches = [_match_template(template, example, is_aligned) for example in examples]
        matched_coordinates = np.array([matches.coordinates[matches.costs.argmin()] for matches in all_matches])
        template = matched_coordinates.mean(0)
    basis = _fit_basis(template[:, :3], matched_coordinates[..., :3])
    return PartAutoencoder(template.astype(np.float32), basis.astype(np.float32), scales.astype(np.float32))


def _fit_basis(template_positions: np.ndarray, matched_positions: np.ndarray) -> np.ndarray:
    """Return the (3K, CODE_SIZE) principal components of the (examples, K, 3) positions around the template.

    A few examples span only a few dimensions, so a Gaussian process prior adds smooth displacements.
    """
    displacements = (matched_positions - template_positions).reshape(len(matched_positions), -1)
    scatter = displacements.T @ displacements
    squared_distances = lazy_scipy.spatial.distance.cdist(template_positions, template_positions, "sqeuclidean")
    prior = np.kron(np.exp(-squared_distances / (2 * PRIOR_BANDWIDTH**2)), np.eye(3))
    covariance = scatter / (np.trace(scatter) + 1e-9) + PRIOR_WEIGHT * prior / np.trace(prior)
    return np.ascontiguousarray(np.linalg.eigh(covariance).eigenvectors[:, -CODE_SIZE:])


def _clip_embeddings(cloud: PartCloud, max_deviation: float) -> PartCloud:
    mean_embedding = cloud.embeddings.mean(0)
    deviations = cloud.embeddings - mean_embedding
    norms = np.linalg.norm(deviations, axis=1, keepdims=True).clip(max_deviation)
    return PartCloud(cloud.points, mean_embedding + deviations * (max_deviation / norms))


def _cluster_cloud(cloud: PartCloud, scales: np.ndarray) -> Clusters:
    """Return the means of up to CLUSTER_COUNT Voronoi cells of farthest point samples."""
    positions = (cloud.points - cloud.points.mean(0)) / scales[0]
    coordinates = np.c_[positions, cloud.embeddings * SEMANTIC_COST_WEIGHT**0.5 / scales[1]]
    _, cluster_indices = sample_farthest_points(positions.astype(np.float32), CLUSTER_COUNT)
    point_counts = np.bincount(cluster_indices)
    mean_pooling = lazy_scipy.sparse.csr_array(
        (1 / point_counts[cluster_indices], (cluster_indices, np.arange(len(positions))))
    )
    return Clusters(mean_pooling @ coordinates, point_counts / len(positions))


def _match_template(template: np.ndarray, clusters: Clusters, is_aligned: bool) -> TemplateMatches:
    """Match `template` to `clusters`. Unless `is_aligned`, alternate with Procrustes alignment from 24 rotations."""
    if is_aligned:
        return _transport_template(template, clusters, np.eye(3)[None])
    template_positions = template[:, :3]
    cluster_axes = compute_principal_axes(clusters.coordinates[:, :3])
    rotations = cluster_axes @ CUBE_ROTATIONS @ compute_principal_axes(template_positions).T
    for pose_count in POSE_COUNT_SCHEDULE:
        matches = _transport_template(template, clusters, rotations)
        pose_indices = matches.costs.argsort()[:pose_count]
        cross_covariances = matches.coordinates[pose_indices, :, :3].mT @ template_positions
        rotations = rotations[pose_indices] @ project_to_rotation(cross_covariances)
    return _transport_template(template, clusters, rotations)


def _transport_template(template: np.ndarray, clusters: Clusters, rotations: np.ndarray) -> TemplateMatches:
    """Return the barycentric projection of optimal transport to `clusters`, in each of the (poses, 3, 3) rotations."""
    posed_coordinates = np.tile(clusters.coordinates, (len(rotations), 1, 1))
    posed_coordinates[..., :3] = clusters.coordinates[:, :3] @ rotations
    squared_norm_sums = np.square(template).sum(1)[:, None] + np.square(clusters.coordinates).sum(1)
    costs = 2 * template @ posed_coordinates.mT
    np.subtract(squared_norm_sums, costs, out=costs)
    template_weights = np.full(len(template), 1 / len(template))
    assignments = compute_soft_assignment(
        costs / TRANSPORT_TEMPERATURE, template_weights, clusters.weights, SINKHORN_ITERATION_COUNT
    )
    return TemplateMatches(assignments @ posed_coordinates, np.vecdot(assignments, costs).mean(1))
