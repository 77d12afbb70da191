"""Assembly of a part's shells into instances: a tyre and its rim are one, and two adjacent drawers are two."""

from collections.abc import Sequence

import numpy as np

from shapeparts.core import lazy_scipy

CONTACT_RADIUS_FACTOR = 2  # in point spacings
CONGRUENT_AREA_TOLERANCE = 0.01
MAX_LOG_SIZE_RATIOS = np.log([2, 2, 4])  # of similar shells along three axes, in ascending order
MIN_RELATIVE_VARIANCE = 0.03**2  # gives a flat shell a thickness


def assemble_shells(shell_points: Sequence[np.ndarray], areas: np.ndarray) -> np.ndarray:
    """Return a cluster id for each shell, given (N, 3) points on each and their (S,) `areas`.

    Shells that touch are merged, in order of contact, unless their clusters look like two occurrences of one thing.
    """
    cluster_ids = np.arange(len(areas))
    homogeneous_points = (np.c_[points, np.ones(len(points))] for points in shell_points)
    # Second moments in homogeneous coordinates. Those of a union are the sum.
    moments = np.array([points.T @ points / len(points) for points in homogeneous_points]) * areas[:, None, None]
    spacing = (areas.sum() / sum(map(len, shell_points))) ** 0.5
    for pair in _list_contacts(shell_points, CONTACT_RADIUS_FACTOR * spacing):
        first, second = np.sort(cluster_ids[pair])
        if first != second and not _are_repeats(moments[first], moments[second]):
            moments[first] += moments[second]
            cluster_ids[cluster_ids == second] = first
    return cluster_ids


def _list_contacts(shell_points: Sequence[np.ndarray], radius: float) -> np.ndarray:
    """Return the (N, 2) pairs of shells within `radius`, by descending fraction of the smaller that is in contact."""
    points = np.concatenate(shell_points)
    point_counts = np.array(list(map(len, shell_points)))
    shell_ids = np.arange(len(point_counts)).repeat(point_counts)
    point_pairs = lazy_scipy.spatial.KDTree(points).query_pairs(radius, output_type="ndarray")
    point_pairs = point_pairs[np.diff(shell_ids[point_pairs])[:, 0] != 0]
    weights = 1 - np.linalg.norm(np.diff(points[point_pairs], axis=1)[:, 0], axis=1) / radius
    keys, pair_indices = np.unique(shell_ids[point_pairs] @ [len(point_counts), 1], return_inverse=True)
    pairs = np.stack(np.divmod(keys, len(point_counts)), 1)
    return pairs[np.argsort(-np.bincount(pair_indices, weights) / point_counts[pairs].min(1), kind="stable")]


def _are_repeats(first_moments: np.ndarray, second_moments: np.ndarray) -> bool:
    """Return whether two surfaces lie side by side, and are congruent or have a similar size and orientation."""
    moments = np.array([first_moments, second_moments])
    areas = moments[:, 3, 3]
    centroids = moments[:, 3, :3] / areas[:, None]
    covariances = moments[:, :3, :3] / areas[:, None, None] - centroids[:, :, None] * centroids[:, None]
    offset = centroids[1] - centroids[0]
    if offset @ offset <= np.sqrt((offset @ covariances @ offset).clip(0)).sum():
        return False
    if np.ptp(areas) < CONGRUENT_AREA_TOLERANCE * areas.max():
        return True
    covariances += np.eye(3) * (MIN_RELATIVE_VARIANCE * np.trace(covariances.sum(0)) + 1e-12)
    log_ratios = np.abs(np.log(lazy_scipy.linalg.eigh(*covariances, eigvals_only=True))) / 2
    return bool((np.sort(log_ratios) < MAX_LOG_SIZE_RATIOS).all())
