"""A shape's principal axes, and a collection's up and front directions."""

from collections.abc import Sequence

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.geometry.voxelization import compute_bounds

DIRECTIONS = {sign + axis: int(sign + "1") * np.eye(3)[n] for n, axis in enumerate("xyz") for sign in "+-"}
MAX_CLOUD_COUNT = 128  # enough for a mean over a collection


def compute_principal_axes(points: np.ndarray, transform: np.ndarray | None = None) -> np.ndarray:
    """Return a (3, 3) rotation whose columns are the axes of points @ transform, by increasing variance."""
    centered = points - np.ones(len(points), points.dtype) @ points / len(points)
    scatter = centered.T @ centered
    if transform is not None:
        scatter = transform.T @ scatter @ transform
    axes = np.linalg.eigh(scatter)[1]
    return axes * np.sign(np.linalg.det(axes))


def project_to_rotation(cross_covariance: np.ndarray) -> np.ndarray:
    """Return the rotation R that minimizes |p @ R - q|, given the (..., 3, 3) `cross_covariance` = p.T @ q (Kabsch)."""
    left, _, right = np.linalg.svd(cross_covariance)
    left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def estimate_up_axis(clouds: Sequence[np.ndarray]) -> int:
    """Return 1 (Y) or 2 (Z), whichever has the higher upright score."""
    return max((1, 2), key=lambda axis: compute_upright_score(clouds, axis))


def compute_upright_score(clouds: Sequence[np.ndarray], axis: int) -> float:
    """Return a score that is high if the shapes have a wide base at the low end of `axis`, and are asymmetric on it."""
    scores = []
    for points in subsample_by_stride(clouds, MAX_CLOUD_COUNT):
        low, high = compute_bounds(points)
        normalized = (points - low) / np.maximum(high - low, 1e-9)
        heights = normalized[:, axis]
        profile = np.bincount((heights * 7.999).astype(int), minlength=8) / len(points)
        asymmetry = np.abs(profile - profile[::-1]).sum()
        base_points = np.delete(normalized[heights < 0.03], axis, 1)
        base_width = np.sqrt(np.ptp(base_points, axis=0).prod())
        scores.append(float((0.1 + base_width) * asymmetry**0.5))
    return float(np.mean(scores))


def estimate_front(clouds: Sequence[np.ndarray], up: str) -> str:
    """Return the direction opposite to the top tenth of the points: chairs, beds and vehicles are tallest behind."""
    top_centroids = []
    for points in clouds[:MAX_CLOUD_COUNT]:
        top_indices = np.argsort(points @ DIRECTIONS[up])[-(1 + len(points) // 10) :]
        top_centroids.append(points[top_indices].mean(0))
    top_offset = np.mean(top_centroids, 0)
    horizontal_names = [name for name in DIRECTIONS if name[1] != up[1]]
    return min(horizontal_names, key=lambda name: top_offset @ DIRECTIONS[name])


def get_upright_rotation(up: str) -> np.ndarray:
    """Return a (3, 3) cube rotation that takes the direction `up` to +y."""
    return CUBE_ROTATIONS[(DIRECTIONS[up] @ CUBE_ROTATIONS)[:, 1].argmax()]


def match_directions(rotations: np.ndarray, sources: Sequence[str | None], targets: Sequence[str | None]) -> np.ndarray:
    """Return the mask of the (..., 3, 3) `rotations` that map each source direction to its target. None is skipped."""
    mask = np.ones(rotations.shape[:-2], bool)
    for source, target in zip(sources, targets, strict=True):
        if source and target:
            mask &= DIRECTIONS[source] @ rotations @ DIRECTIONS[target] > 1 - 1e-4
    return mask


def parse_directions(up: str | None, front: str | None) -> tuple[str | None, str | None]:
    """Return `up` and `front`, given as in "Z" or "-y", as keys of DIRECTIONS."""
    up_name, front_name = (text and text.strip().lower().rjust(2, "+") for text in (up, front))
    if not {up_name, front_name} <= {None, *DIRECTIONS} or (up_name and front_name and up_name[1] == front_name[1]):
        raise InputError(f"up and front must be different axes among x, y, z, -x, -y and -z, got {up!r} and {front!r}.")
    return up_name, front_name
