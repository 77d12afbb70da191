"""Rigid registration of point sets."""

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.geometry.pose.axes import project_to_rotation

ICP_ITERATION_COUNT = 6


def register_icp(
    source: np.ndarray,
    target: np.ndarray,
    *,
    initial_rotation: np.ndarray | None = None,
    source_weights: np.ndarray | float = 1.0,
    target_weights: np.ndarray | float = 1.0,
    pair_costs: np.ndarray | None = None,
) -> tuple[np.ndarray, float]:
    """Return the (3, 3) rotation about the origin for which `source @ rotation` fits `target`, and the residual.

    This is symmetric iterative closest points: each of the (N, 3) source points and (M, 3) target points is paired
    with its cheapest counterpart. A pair's cost is its squared distance plus its entry in the (N, M) `pair_costs`.
    The residual is the unweighted mean root cost of the last pairing, summed over both directions.
    """
    rotation = np.eye(3) if initial_rotation is None else initial_rotation
    for _ in range(ICP_ITERATION_COUNT):
        costs = lazy_scipy.spatial.distance.cdist(source @ rotation, target, "sqeuclidean")
        if pair_costs is not None:
            costs += pair_costs
        forward_covariance = (source.T * source_weights) @ target[costs.argmin(1)]
        backward_covariance = (source[costs.argmin(0)].T * target_weights) @ target
        rotation = project_to_rotation(forward_covariance + backward_covariance)
    residual = np.sqrt(costs.min(0)).mean() + np.sqrt(costs.min(1)).mean()
    return rotation, float(residual)
