"""Anisotropic diffusion on a point sample: values spread along flat regions, but not across creases."""

import numpy as np

from shapeparts.core.jit import compile_kernel, prefer_wide_vectors
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.point_components import estimate_point_spacing

MAX_SOURCE_COUNT = 900
ITERATION_COUNT = 4
NORMAL_RADIUS_FACTOR = 2.4  # in units of the point spacing
DISTANCE_BANDWIDTH = 0.2
PLANE_DISTANCE_BANDWIDTH = 0.03
CREASE_PENALTY = 1.5  # for perpendicular normals
POWER_ITERATION_COUNT = 5

# Python literals would promote the float32 loops to float64, and halve their SIMD width.
ZERO = np.float32(0)
ONE = np.float32(1)

_njit_fastmath = compile_kernel(nogil=True, fastmath=True, error_model="numpy")


def diffuse_values(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the (N, C) `values` at the (N, 3) `points` after diffusion, as float32.

    The cost is linear in N: values diffuse within a subsample, and only the last iteration evaluates all points.
    """
    points = points.astype(np.float32, copy=False)
    normals = estimate_normals(points, NORMAL_RADIUS_FACTOR * estimate_point_spacing(points))
    oriented_points = np.hstack([points, normals])
    subsample = np.ascontiguousarray(subsample_by_stride(oriented_points, MAX_SOURCE_COUNT))
    sources = np.ascontiguousarray(subsample.T)
    source_values = subsample_by_stride(values, MAX_SOURCE_COUNT).astype(np.float32)
    for _ in range(ITERATION_COUNT - 1):
        source_values = _compute_weighted_means(subsample, sources, np.ascontiguousarray(source_values.T))
    return _compute_weighted_means(oriented_points, sources, np.ascontiguousarray(source_values.T))


@_njit_fastmath
def _compute_weighted_means(targets: np.ndarray, sources: np.ndarray, source_values: np.ndarray) -> np.ndarray:
    """Return the (N, C) kernel-weighted means of (C, S) `source_values` at `targets`.

    `targets` is (N, 6) and `sources` is (6, S), so that the inner loops vectorize. Both hold a position and a normal.
    """
    prefer_wide_vectors()
    source_x = sources[0]
    source_y = sources[1]
    source_z = sources[2]
    source_nx = sources[3]
    source_ny = sources[4]
    source_nz = sources[5]
    distance_scale = np.float32(DISTANCE_BANDWIDTH**-2)
    plane_scale = np.float32(PLANE_DISTANCE_BANDWIDTH**-2)
    crease_penalty = np.float32(CREASE_PENALTY)
    means = np.empty((len(targets), len(source_values)), np.float32)
    weights = np.empty(len(source_x), np.float32)
    for i in range(len(targets)):
        x, y, z, nx, ny, nz = targets[i]
        weight_sum = ZERO
        for j in range(len(source_x)):
            dx = source_x[j] - x
            dy = source_y[j] - y
            dz = source_z[j] - z
            # The signed distance of each point from the other's tangent plane.
            source_offset = nx * dx + ny * dy + nz * dz
            target_offset = source_nx[j] * dx + source_ny[j] * dy + source_nz[j] * dz
            cosine = nx * source_nx[j] + ny * source_ny[j] + nz * source_nz[j]
            cost = ONE + (dx * dx + dy * dy + dz * dz) * distance_scale
            cost += (source_offset * source_offset + target_offset * target_offset) * plane_scale
            cost += crease_penalty * (ONE - cosine * cosine)
            weights[j] = ONE / (cost * cost * cost)
            weight_sum += weights[j]
        for channel in range(len(source_values)):
            channel_values = source_values[channel]
            weighted_sum = ZERO
            for j in range(len(source_x)):
                weighted_sum += weights[j] * channel_values[j]
            means[i, channel] = weighted_sum / weight_sum
    return means


def estimate_normals(points: np.ndarray, radius: float) -> np.ndarray:
    """Return (N, 3) unoriented unit normals of the (N, 3) `points`, by PCA of the neighbors within `radius`."""
    # After sorting by x, each point's candidate neighbors are a contiguous window.
    order = np.argsort(points[:, 0])
    x, y, z = np.ascontiguousarray(points[order].T)
    normals = np.empty_like(points)
    normals[order] = _estimate_sorted_normals(x, y, z, x.searchsorted(x - radius), x.searchsorted(x + radius), radius)
    return normals


@_njit_fastmath
def _estimate_sorted_normals(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, window_starts: np.ndarray, window_stops: np.ndarray, radius: float
) -> np.ndarray:
    prefer_wide_vectors()
    normals = np.empty((len(x), 3), x.dtype)
    squared_radius = np.float32(radius * radius)
    for i in range(len(x)):
        window_x = x[window_starts[i] : window_stops[i]]
        window_y = y[window_starts[i] : window_stops[i]]
        window_z = z[window_starts[i] : window_stops[i]]
        count = sum_x = sum_y = sum_z = ZERO
        sum_xx = sum_yy = sum_zz = sum_xy = sum_yz = sum_zx = ZERO
        for j in range(len(window_x)):
            dx = window_x[j] - x[i]
            dy = window_y[j] - y[i]
            dz = window_z[j] - z[i]
            # A weight of 0 or 1 instead of a branch lets the loop vectorize.
            weight = np.float32(dx * dx + dy * dy + dz * dz < squared_radius)
            dx *= weight
            dy *= weight
            dz *= weight
            count += weight
            sum_x += dx
            sum_y += dy
            sum_z += dz
            sum_xx += dx * dx
            sum_yy += dy * dy
            sum_zz += dz * dz
            sum_xy += dx * dy
            sum_yz += dy * dz
            sum_zx += dz * dx
        # The ridge term keeps the scatter matrix positive definite for collinear or isolated points.
        ridge = 1e-3 * (sum_xx + sum_yy + sum_zz) + 1e-12
        normals[i, 0], normals[i, 1], normals[i, 2] = _compute_smallest_eigenvector(
            sum_xx - sum_x * sum_x / count + ridge,
            sum_yy - sum_y * sum_y / count + ridge,
            sum_zz - sum_z * sum_z / count + ridge,
            sum_xy - sum_x * sum_y / count,
            sum_yz - sum_y * sum_z / count,
            sum_zx - sum_z * sum_x / count,
        )
    return normals


@_njit_fastmath
def _compute_smallest_eigenvector(
    xx: float, yy: float, zz: float, xy: float, yz: float, zx: float
) -> tuple[float, float, float]:
    """Return the unit eigenvector for the smallest eigenvalue of a positive definite 3 x 3 matrix.

    It is the dominant eigenvector of the adjugate, so power iteration converges to it.
    """
    adjugate_xx = yy * zz - yz * yz
    adjugate_yy = xx * zz - zx * zx
    adjugate_zz = xx * yy - xy * xy
    adjugate_xy = yz * zx - xy * zz
    adjugate_yz = xy * zx - yz * xx
    adjugate_zx = xy * yz - zx * yy
    # Start from the axis with the largest diagonal entry.
    x = y = z = 0.0
    if adjugate_xx >= max(adjugate_yy, adjugate_zz):
        x = 1.0
    elif adjugate_yy >= adjugate_zz:
        y = 1.0
    else:
        z = 1.0
    for _ in range(POWER_ITERATION_COUNT):
        next_x = adjugate_xx * x + adjugate_xy * y + adjugate_zx * z
        next_y = adjugate_xy * x + adjugate_yy * y + adjugate_yz * z
        next_z = adjugate_zx * x + adjugate_yz * y + adjugate_zz * z
        norm = (next_x * next_x + next_y * next_y + next_z * next_z) ** 0.5
        x = next_x / norm
        y = next_y / norm
        z = next_z / norm
    return x, y, z
