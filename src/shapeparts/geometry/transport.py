"""Entropic optimal transport."""

import numpy as np

MAX_EXPONENT = 300  # keeps exp(-x) from underflowing to 0


def compute_soft_assignment(
    costs: np.ndarray,
    source_weights: np.ndarray,
    target_weights: np.ndarray,
    iteration_count: int,
    target_exponent: float = 1,
) -> np.ndarray:
    """Return Sinkhorn's transport plan for the (..., K, L) `costs`, with each row normalized to sum to 1.

    `costs` are in units of the temperature. The (K,) and (L,) weights are the marginals. A `target_exponent` below 1
    relaxes the target's marginal.
    """
    # The arrays are updated in place, as allocating them takes longer than the arithmetic.
    affinities = (costs.min(-1, keepdims=True) - costs).astype(np.float64, copy=False)
    np.exp(np.maximum(affinities, -MAX_EXPONENT, out=affinities), out=affinities)
    target_scaling = np.ones(len(target_weights))
    for _ in range(iteration_count):
        source_scaling = source_weights / np.matvec(affinities, target_scaling)
        target_scaling = (target_weights / np.vecmat(source_scaling, affinities)) ** target_exponent
    plan = np.multiply(affinities, target_scaling[..., None, :], out=affinities)
    return np.divide(plan, plan.sum(-1, keepdims=True), out=plan)
