"""Parallel Numba kernels for batch norm, ReLU, pooling and upsampling, on (shapes, C, X, Y, Z) float32 arrays.

No two threads write to the same element, and sums have a fixed order, so results are deterministic. Masks are
multiplied in, and inner loops index slices from 0, because LLVM vectorizes those forms. As usual, `x` and `y` are an
operation's input and output, and `dx` and `dy` are their gradients.
"""

import numpy as np
from numba import prange

from shapeparts.core.jit import compile_kernel

compile_fast_kernel = compile_kernel(parallel=True, fastmath=True, error_model="numpy")


@compile_kernel()
def _view_as_planes(grids: np.ndarray) -> np.ndarray:
    """Return a (shapes * C * X, Y * Z) view. Row i belongs to channel `i // X % C`."""
    return grids.reshape(-1, grids.shape[3] * grids.shape[4])


@compile_fast_kernel
def compute_masked_moments(values: np.ndarray, gates: np.ndarray, factors: np.ndarray, threshold: float) -> np.ndarray:
    """Return the (2, C) means over voxels of `m` and of `m * factors`, where m = values * (gates > threshold)."""
    _, channel_count, size_x, _, _ = values.shape
    value_planes = _view_as_planes(values)
    gate_planes = _view_as_planes(gates)
    factor_planes = _view_as_planes(factors)
    plane_sums = np.empty((len(value_planes), 2), np.float32)
    for plane in prange(len(value_planes)):
        value_sum = np.float32(0)
        product_sum = np.float32(0)
        for i in range(value_planes.shape[1]):
            masked_value = value_planes[plane, i] * np.float32(gate_planes[plane, i] > np.float32(threshold))
            value_sum += masked_value
            product_sum += masked_value * factor_planes[plane, i]
        plane_sums[plane, 0] = value_sum
        plane_sums[plane, 1] = product_sum
    return _average_by_channel(plane_sums, channel_count, size_x, values.size // channel_count)


@compile_kernel()
def _average_by_channel(plane_sums: np.ndarray, channel_count: int, size_x: int, voxel_count: int) -> np.ndarray:
    means = np.zeros((2, channel_count))
    for plane in range(len(plane_sums)):
        for moment in range(2):
            means[moment, plane // size_x % channel_count] += plane_sums[plane, moment] / voxel_count
    return means


@compile_fast_kernel
def apply_affine_relu(x: np.ndarray, scale: np.ndarray, shift: np.ndarray, y: np.ndarray) -> None:
    """Set y = max(0, x * scale + shift), with (C,) coefficients."""
    x_planes = _view_as_planes(x)
    y_planes = _view_as_planes(y)
    for plane in prange(len(x_planes)):
        c = np.int64(plane) // x.shape[2] % len(scale)
        channel_scale = np.float32(scale[c])
        channel_shift = np.float32(shift[c])
        for i in range(x_planes.shape[1]):
            y_planes[plane, i] = max(np.float32(0), x_planes[plane, i] * channel_scale + channel_shift)


@compile_fast_kernel
def backpropagate_batch_norm_relu(
    dy: np.ndarray,
    y: np.ndarray,
    x: np.ndarray,
    dy_scale: np.ndarray,
    x_scale: np.ndarray,
    shift: np.ndarray,
    dx: np.ndarray,
) -> None:
    """Set dx = dy * (y > 0) * dy_scale + x * x_scale + shift, with (C,) coefficients."""
    dy_planes = _view_as_planes(dy)
    y_planes = _view_as_planes(y)
    x_planes = _view_as_planes(x)
    dx_planes = _view_as_planes(dx)
    for plane in prange(len(x_planes)):
        c = np.int64(plane) // x.shape[2] % len(shift)
        channel_dy_scale = np.float32(dy_scale[c])
        channel_x_scale = np.float32(x_scale[c])
        channel_shift = np.float32(shift[c])
        for i in range(x_planes.shape[1]):
            masked_dy = dy_planes[plane, i] * np.float32(y_planes[plane, i] > 0)
            dx_planes[plane, i] = masked_dy * channel_dy_scale + x_planes[plane, i] * channel_x_scale + channel_shift


@compile_fast_kernel
def apply_max_pool(x: np.ndarray, y: np.ndarray, argmax: np.ndarray) -> None:
    """Set `y` to the maximum of each 2³ window, and `argmax` to the row-major index in it of the first maximum."""
    shape_count, channel_count, size_x, size_y, size_z = y.shape
    for grid in prange(shape_count * channel_count):
        n, c = divmod(np.int64(grid), channel_count)
        for i in range(size_x):
            for j in range(size_y):
                for k in range(size_z):
                    maximum = x[n, c, 2 * i, 2 * j, 2 * k]
                    maximum_index = 0
                    for index in range(1, 8):
                        value = x[n, c, 2 * i + (index >> 2), 2 * j + (index >> 1 & 1), 2 * k + (index & 1)]
                        maximum_index = index if value > maximum else maximum_index
                        maximum = max(maximum, value)
                    y[n, c, i, j, k] = maximum
                    argmax[n, c, i, j, k] = maximum_index


@compile_fast_kernel
def backpropagate_max_pool(dy: np.ndarray, argmax: np.ndarray, dx: np.ndarray) -> None:
    """Write each window's gradient to its maximum in the zeroed `dx`."""
    shape_count, channel_count, size_x, size_y, size_z = dy.shape
    for grid in prange(shape_count * channel_count):
        n, c = divmod(np.int64(grid), channel_count)
        for i in range(size_x):
            for j in range(size_y):
                for k in range(size_z):
                    index = np.int64(argmax[n, c, i, j, k])
                    dx[n, c, 2 * i + (index >> 2), 2 * j + (index >> 1 & 1), 2 * k + (index & 1)] = dy[n, c, i, j, k]


@compile_fast_kernel
def upsample_grids(coarse: np.ndarray, y: np.ndarray) -> None:
    """Set the first channels of `y` to `coarse`, with each voxel repeated over a 2³ block."""
    shape_count, channel_count, size_x, size_y, size_z = coarse.shape
    for grid in prange(shape_count * channel_count):
        n, c = divmod(np.int64(grid), channel_count)
        for i in range(2 * size_x):
            for j in range(2 * size_y):
                for k in range(size_z):
                    value = coarse[n, c, i >> 1, j >> 1, k]
                    y[n, c, i, j, 2 * k] = value
                    y[n, c, i, j, 2 * k + 1] = value


@compile_fast_kernel
def backpropagate_upsampling(dy: np.ndarray, coarse_gradient: np.ndarray) -> None:
    """Add the sum of each 2³ block of the first channels of `dy` to `coarse_gradient`."""
    shape_count, channel_count, size_x, size_y, size_z = coarse_gradient.shape
    for grid in prange(shape_count * channel_count):
        n, c = divmod(np.int64(grid), channel_count)
        for i in range(2 * size_x):
            for j in range(2 * size_y):
                for k in range(size_z):
                    coarse_gradient[n, c, i >> 1, j >> 1, k] += dy[n, c, i, j, 2 * k] + dy[n, c, i, j, 2 * k + 1]
