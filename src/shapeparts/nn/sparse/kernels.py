"""An interpreter of a network's instructions, whose passes each take one call that releases the GIL.

Features are planes: a row of 16 channels for each voxel of a level, and a zero row for its dummy voxel. All planes are
in one array, and start at `plane_starts`. As usual, `x` and `y` are an instruction's input and output.

An instruction is a row of the integers (opcode, level, x plane, y plane, parameter row, tile stride, offset stride,
offset count, whether it is the last to read x). Strides are in rows of the weights. Across two resolutions, the
level is the finer.

`affine` and `sums` have a column for each channel of each batch norm.
"""

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.nn.sparse.convolution import accumulate_outer_products, accumulate_products
from shapeparts.nn.sparse.rows import (
    ROW_WIDTH,
    add_rows,
    create_zero_row,
    load_row,
    multiply_rows,
    select_greater,
    store_row,
)

CLEAR = 0  # y = 0
CONVOLUTION = 1  # y += x convolved with one tile for each of the central kernel offsets
MOMENTS = 2  # the sums of x and of x², for batch norm
AFFINE_RELU = 3  # y = max(x * scale + shift, 0)
MAX_POOL = 4  # y[parent] = the maximum of x, which is not negative
UPSAMPLING = 5  # y = x[parent]
INSTRUCTION_SIZE = 9
INPUT_PLANE = 0


@compile_kernel(_nrt=False)
def run_forward(
    instructions: np.ndarray,
    weights: np.ndarray,
    affine: np.ndarray,
    values: np.ndarray,
    sums: np.ndarray,
    plane_starts: np.ndarray,
    voxel_counts: np.ndarray,
    parent_indices: np.ndarray,
    pairs: np.ndarray,
    pair_starts: np.ndarray,
) -> None:
    """Fill the planes of `values` that `instructions` write, and `sums` with each channel's sums of x and of x²."""
    zero = create_zero_row()
    second_row = affine.shape[1] // ROW_WIDTH
    for n in range(len(instructions)):
        opcode, level, x_plane, y_plane, parameter_row, tile_stride, offset_stride, offset_count, _ = instructions[n]
        x = plane_starts[x_plane]
        y = plane_starts[y_plane]
        voxel_count = voxel_counts[level]
        store_row(values, plane_starts[y_plane + 1] - 1, zero)
        if opcode == CLEAR:
            for i in range(voxel_count):
                store_row(values, y + i, zero)
        elif opcode == CONVOLUTION:
            for k in range(offset_count):
                start, stop = _get_pair_range(pair_starts, level, offset_count, k)
                tile = parameter_row + k * offset_stride
                accumulate_products(values, x, values, y, weights, tile, tile_stride, pairs, start, stop)
        elif opcode == MOMENTS:
            total = square_total = zero
            for i in range(voxel_count):
                row = load_row(values, x + i)
                total = add_rows(total, row)
                square_total = add_rows(square_total, multiply_rows(row, row))
            store_row(sums, parameter_row, total)
            store_row(sums, second_row + parameter_row, square_total)
        elif opcode == AFFINE_RELU:
            scale = load_row(affine, parameter_row)
            shift = load_row(affine, second_row + parameter_row)
            for i in range(voxel_count):
                row = add_rows(multiply_rows(load_row(values, x + i), scale), shift)
                store_row(values, y + i, select_greater(zero, row, zero, row))
        elif opcode == MAX_POOL:
            for i in range(voxel_counts[level + 1]):
                store_row(values, y + i, zero)
            for i in range(voxel_count):
                row = load_row(values, x + i)
                parent = y + parent_indices[level, i]
                maximum = load_row(values, parent)
                store_row(values, parent, select_greater(row, maximum, row, maximum))
        else:
            for i in range(voxel_count):
                store_row(values, y + i, load_row(values, x + parent_indices[level, i]))


@compile_kernel(_nrt=False)
def run_backward(
    instructions: np.ndarray,
    transposed_weights: np.ndarray,
    affine: np.ndarray,
    values: np.ndarray,
    gradients: np.ndarray,
    sums: np.ndarray,
    needs_input_gradient: bool,
    plane_starts: np.ndarray,
    voxel_counts: np.ndarray,
    parent_indices: np.ndarray,
    pairs: np.ndarray,
    pair_starts: np.ndarray,
) -> None:
    """Complete `gradients`, and set `sums` to each channel's sums of dy and of dy * x, over the voxels where y > 0.

    `gradients` is like `values`, and starts with the output planes set. Here the rows of `affine` are the
    coefficients of dy, of 1 and of x in the dx of batch norm.
    """
    zero = create_zero_row()
    second_row = affine.shape[1] // ROW_WIDTH
    for n in range(len(instructions) - 1, -1, -1):
        opcode, level, x_plane, y_plane, parameter_row, tile_stride, offset_stride, offset_count, _ = instructions[n]
        x = plane_starts[x_plane]
        y = plane_starts[y_plane]
        voxel_count = voxel_counts[level]
        if instructions[n, -1]:
            for i in range(x, plane_starts[x_plane + 1]):
                store_row(gradients, i, zero)
        if opcode == CONVOLUTION and (needs_input_gradient or x_plane != INPUT_PLANE):
            for k in range(offset_count):
                start, stop = _get_pair_range(pair_starts, level, offset_count, k)
                # Swapping an offset's sources and targets gives the opposite offset's pairs.
                tile = parameter_row + (offset_count - 1 - k) * offset_stride
                accumulate_products(
                    gradients, y, gradients, x, transposed_weights, tile, tile_stride, pairs, start, stop
                )
        elif opcode == MOMENTS:
            scale = load_row(affine, parameter_row)
            shift = load_row(affine, second_row + parameter_row)
            x_scale = load_row(affine, 2 * second_row + parameter_row)
            for i in range(voxel_count):
                row = add_rows(multiply_rows(load_row(values, x + i), x_scale), shift)
                store_row(gradients, x + i, add_rows(multiply_rows(load_row(gradients, x + i), scale), row))
        elif opcode == AFFINE_RELU:
            total = product_total = zero
            for i in range(voxel_count):
                row = select_greater(load_row(values, y + i), zero, load_row(gradients, y + i), zero)
                total = add_rows(total, row)
                product_total = add_rows(product_total, multiply_rows(row, load_row(values, x + i)))
                store_row(gradients, x + i, row)
            store_row(sums, parameter_row, total)
            store_row(sums, second_row + parameter_row, product_total)
        elif opcode == MAX_POOL:
            for i in range(voxel_count):
                parent = y + parent_indices[level, i]
                row = select_greater(
                    load_row(values, parent), load_row(values, x + i), zero, load_row(gradients, parent)
                )
                store_row(gradients, x + i, add_rows(load_row(gradients, x + i), row))
        elif opcode == UPSAMPLING:
            for i in range(voxel_count):
                parent = x + parent_indices[level, i]
                store_row(gradients, parent, add_rows(load_row(gradients, parent), load_row(gradients, y + i)))


@compile_kernel(_nrt=False)
def accumulate_weight_gradients(
    instructions: np.ndarray, weight_gradients: np.ndarray, examples: tuple[tuple[np.ndarray, ...], ...]
) -> None:
    """Add to `weight_gradients`, after `run_backward`. Each of `examples` is a result of `Planes.flatten`."""
    for n in range(len(instructions)):
        _, level, x_plane, y_plane, parameter_row, tile_stride, offset_stride, offset_count, _ = instructions[n]
        for values, gradients, plane_starts, _, _, pairs, pair_starts in examples:
            x = plane_starts[x_plane]
            y = plane_starts[y_plane]
            for k in range(offset_count):
                start, stop = _get_pair_range(pair_starts, level, offset_count, k)
                tile = parameter_row + k * offset_stride
                accumulate_outer_products(
                    values, x, gradients, y, weight_gradients, tile, tile_stride, pairs, start, stop
                )


@compile_kernel(_nrt=False, no_cpython_wrapper=True)
def _get_pair_range(pair_starts: np.ndarray, level: int, offset_count: int, k: int) -> tuple[int, int]:
    """Return the start and the stop of the pairs of the k-th of the `offset_count` central offsets."""
    offset = (pair_starts.shape[1] - 1 - offset_count) // 2 + k
    return pair_starts[level, offset], pair_starts[level, offset + 1]


@compile_kernel(_nrt=False)
def transpose_tiles(instructions: np.ndarray, weights: np.ndarray, transposed_weights: np.ndarray) -> None:
    """Copy each tile of the flat `weights` to the same position in `transposed_weights`, transposed."""
    for n in range(len(instructions)):
        _, _, _, _, parameter_row, tile_stride, offset_stride, offset_count, _ = instructions[n]
        for k in range(offset_count):
            start = (parameter_row + k * offset_stride) * ROW_WIDTH
            for i in range(ROW_WIDTH):
                for j in range(ROW_WIDTH):
                    value = weights[np.uint64(start + j * tile_stride * ROW_WIDTH + i)]
                    transposed_weights[np.uint64(start + i * tile_stride * ROW_WIDTH + j)] = value
