"""The length of an elongated object, which may be bent as a leaf is."""

import numpy as np

SEGMENT_COUNT = 32
_POWERS = np.arange(3)


def compute_centerline_length(points: np.ndarray, weights: np.ndarray, vertices: np.ndarray) -> float:
    """Return the arc length of the parabola fitted to the (N, 3) `points`, over their principal axis.

    It spans the (V, 3) `vertices` along that axis, so for a straight object it is their extent.
    """
    weights = weights / weights.sum()
    centroid = weights @ points
    offsets = points - centroid
    axis = np.linalg.eigh(offsets.T @ (offsets * weights[:, None])).eigenvectors[:, -1]
    positions = vertices @ axis - centroid @ axis
    extent = np.ptp(positions)
    if not extent:
        return 0.0
    basis = np.vander(offsets @ axis / extent, len(_POWERS), increasing=True)
    weighted_basis = basis.T * weights
    coefficients = np.linalg.lstsq(weighted_basis @ basis, weighted_basis @ offsets, rcond=1e-9)[0]
    knots = np.linspace(positions.min(), positions.max(), SEGMENT_COUNT + 1) / extent
    curve = knots[:, None] ** _POWERS @ coefficients
    return float(np.linalg.norm(np.diff(curve, axis=0), axis=1).sum())
