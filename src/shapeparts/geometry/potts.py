"""Minimizing a Potts energy on a graph, by its convex relaxation."""

import numpy as np

from shapeparts.core.jit import compile_kernel

ITERATION_COUNT = 200
PRIMAL_STEP_SIZE = 0.6
DUAL_STEP_PRODUCT = 0.75  # of the dual step size and the degree, within which the iteration converges


def solve_potts(
    probabilities: np.ndarray,
    unary_costs: np.ndarray,
    edges: np.ndarray,
    edge_costs: np.ndarray,
    free_mask: np.ndarray,
    degree: float = 3,
) -> np.ndarray:
    """Return nearly one-hot (N, parts) assignments, starting from `probabilities`, for a graph of about that `degree`.

    The energy is the sum of each node's entry in `unary_costs`, and of the (E,) `edge_costs` of the (E, 2) `edges`
    whose nodes differ. Only the nodes in the (N,) `free_mask` change.
    """
    is_active_edge = free_mask[edges].any(1)
    cost_scale = 1 / edge_costs.mean()  # the step sizes assume edge costs of about 1
    # With a row for each part and the free nodes first, the loops over nodes vectorize.
    order = np.argsort(~free_mask, kind="stable")
    ranks = np.argsort(order).astype(np.uint32)
    assignments = np.ascontiguousarray(probabilities[order].T, np.float32)
    gradients = np.ascontiguousarray(unary_costs[order].T * cost_scale, np.float32)
    dual_bounds = (edge_costs[is_active_edge] * cost_scale / 2).astype(np.float32)
    _solve_relaxation(
        assignments,
        assignments.copy(),
        gradients,
        np.ascontiguousarray(ranks[edges[is_active_edge]].T),
        dual_bounds,
        int(free_mask.sum()),
        np.float32(DUAL_STEP_PRODUCT / degree),
    )
    return assignments.T[ranks]


@compile_kernel(fastmath=True, error_model="numpy")
def _solve_relaxation(
    assignments: np.ndarray,
    extrapolated: np.ndarray,
    gradients: np.ndarray,
    endpoints: np.ndarray,
    dual_bounds: np.ndarray,
    free_count: int,
    dual_step_size: np.float32,
) -> None:
    """Minimize the convex relaxation of the Potts model with Chambolle and Pock's primal-dual algorithm.

    Update the first `free_count` columns of the (parts, nodes) `assignments`, and of its copy `extrapolated`.
    `gradients` holds the unary costs, to which the divergence of the duals is added. `endpoints` is (2, E).
    """
    part_count = len(assignments)
    duals = np.zeros((part_count, len(dual_bounds)), np.float32)
    unprojected = np.zeros((part_count, free_count), np.float32)
    buffers = np.zeros((4, free_count), np.float32)
    for _ in range(ITERATION_COUNT):
        for part in range(part_count):
            for edge in range(len(dual_bounds)):
                first = endpoints[0, edge]
                second = endpoints[1, edge]
                previous_dual = duals[part, edge]
                dual = previous_dual + dual_step_size * (extrapolated[part, first] - extrapolated[part, second])
                dual = min(dual_bounds[edge], max(-dual_bounds[edge], dual))
                gradients[part, first] += dual - previous_dual
                gradients[part, second] -= dual - previous_dual
                duals[part, edge] = dual
            for node in range(free_count):
                unprojected[part, node] = assignments[part, node] - np.float32(PRIMAL_STEP_SIZE) * gradients[part, node]
        thresholds = _find_simplex_thresholds(unprojected, buffers)
        for part in range(part_count):
            for node in range(free_count):
                assignment = max(np.float32(0), unprojected[part, node] - thresholds[node])
                extrapolated[part, node] = assignment + assignment - assignments[part, node]
                assignments[part, node] = assignment


@compile_kernel(fastmath=True, error_model="numpy")
def _find_simplex_thresholds(values: np.ndarray, buffers: np.ndarray) -> np.ndarray:
    """Return the threshold of each column of (parts, N) `values` above which the excess sums to 1 (Michelot, 1986).

    The result is a row of the (4, N) `buffers`.
    """
    thresholds = buffers[0]
    excesses = buffers[1]
    active_counts = buffers[2]
    previous_counts = buffers[3]
    for node in range(len(thresholds)):
        thresholds[node] = -1e30
        previous_counts[node] = len(values) + 1
    changed_count = 1
    while changed_count:
        for node in range(len(thresholds)):
            excesses[node] = -1
            active_counts[node] = 0
        for part in range(len(values)):
            for node in range(len(thresholds)):
                is_active = np.float32(values[part, node] > thresholds[node])
                excesses[node] += values[part, node] * is_active
                active_counts[node] += is_active
        changed_count = 0
        for node in range(len(thresholds)):
            active_count = active_counts[node]
            has_changed = (active_count > 0) & (active_count < previous_counts[node])
            thresholds[node] = excesses[node] / active_count if has_changed else thresholds[node]
            previous_counts[node] = active_count if has_changed else np.float32(0)
            changed_count += has_changed
    return thresholds
