"""Building instructions for the interpreter in `kernels`, and the arrays that they work on."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shapeparts.nn.sparse import kernels
from shapeparts.nn.sparse.pyramid import VoxelPyramid
from shapeparts.nn.sparse.rows import ROW_WIDTH, allocate_rows


class Planes(NamedTuple):
    """The features of one input, and their gradients."""

    values: np.ndarray  # (rows, ROW_WIDTH)
    gradients: np.ndarray  # the same
    starts: np.ndarray  # (planes + 1,) the first row of each
    pyramid: VoxelPyramid

    def flatten(self) -> tuple[np.ndarray, ...]:
        """Return all arrays as a plain tuple, which Numba passes much faster than a named one."""
        return self.values, self.gradients, self.starts, *self.pyramid

    def read_channels(self, rows: np.ndarray, planes: Sequence[int], channel_count: int | None = None) -> np.ndarray:
        """Return the first `channel_count` channels of `planes` in `rows`, which is `values` or `gradients`."""
        return np.concatenate([self._get_plane(rows, plane) for plane in planes], 1)[:, :channel_count]

    def write_channels(self, rows: np.ndarray, planes: Sequence[int], channels: np.ndarray) -> None:
        """Invert `read_channels`, and set the rest of the consecutive `planes` to zero."""
        rows[self.starts[planes[0]] : self.starts[planes[-1] + 1]] = 0
        for plane, first_channel in zip(planes, range(0, channels.shape[1], ROW_WIDTH), strict=True):
            plane_channels = channels[:, first_channel : first_channel + ROW_WIDTH]
            self._get_plane(rows, plane)[:, : plane_channels.shape[1]] = plane_channels

    def _get_plane(self, rows: np.ndarray, plane: int) -> np.ndarray:
        return rows[self.starts[plane] : self.starts[plane + 1] - 1]


class Program:
    """Instructions that are appended layer by layer. The first planes are the input, and the last the output."""

    def __init__(self, in_channels: int) -> None:
        self.instructions = np.empty((0, kernels.INSTRUCTION_SIZE), np.int64)
        self.weight_count = 0
        self.channel_levels = np.empty(0, np.int64)  # of the channels of all batch norms
        self._stage_starts = [(0, 0)]
        self._plane_levels = np.empty(0, np.int64)
        self.input_planes = self._add_planes(count_planes(in_channels), 0)

    def add_convolution(self, x_planes: Sequence[int], level: int, offset_count: int, out_channels: int) -> range:
        """Return its planes. It takes the next (offsets, in, out) weights, with channels padded to whole planes."""
        y_planes = self._add_planes(count_planes(out_channels), level)
        weight_row = self.weight_count // ROW_WIDTH
        tile_stride = len(y_planes)
        offset_stride = len(x_planes) * ROW_WIDTH * tile_stride
        self.weight_count += offset_count * offset_stride * ROW_WIDTH
        for j, y in enumerate(y_planes):
            self._add_instruction(kernels.CLEAR, level, y, y)
            for i, x in enumerate(x_planes):
                tile = weight_row + i * ROW_WIDTH * tile_stride + j
                self._add_instruction(kernels.CONVOLUTION, level, x, y, tile, tile_stride, offset_stride, offset_count)
        return y_planes

    def add_batch_norm_relu(self, x_planes: Sequence[int], level: int) -> range:
        """Return its planes. It takes the next channels, and starts a stage."""
        first_row = len(self.channel_levels) // ROW_WIDTH
        self.channel_levels = np.append(self.channel_levels, [level] * ROW_WIDTH * len(x_planes))
        y_planes = self._add_planes(len(x_planes), level)
        for row, x in enumerate(x_planes, first_row):
            self._add_instruction(kernels.MOMENTS, level, x, x, row)
        self._stage_starts.append((len(self.instructions), len(self.channel_levels)))
        for row, (x, y) in enumerate(zip(x_planes, y_planes, strict=True), first_row):
            self._add_instruction(kernels.AFFINE_RELU, level, x, y, row)
        return y_planes

    def add_resampling(self, x_planes: Sequence[int], x_level: int, y_level: int) -> range:
        """Return the planes of a max pool to the next level, or of upsampling to the previous one."""
        y_planes = self._add_planes(len(x_planes), y_level)
        opcode = kernels.MAX_POOL if y_level > x_level else kernels.UPSAMPLING
        for x, y in zip(x_planes, y_planes, strict=True):
            self._add_instruction(opcode, min(x_level, y_level), x, y)
        return y_planes

    @cached_property
    def stage_starts(self) -> np.ndarray:
        """(stages + 1, 2) of the finished program: each stage's first instruction, and the first channel it sums."""
        return np.array([*self._stage_starts, (len(self.instructions), len(self.channel_levels))])

    def allocate_planes(self, features: np.ndarray, pyramid: VoxelPyramid) -> Planes:
        """Return planes whose input is the (voxels, channels) `features`."""
        starts = np.zeros(len(self._plane_levels) + 1, np.int64)
        np.add.accumulate(pyramid.voxel_counts[self._plane_levels] + 1, out=starts[1:])
        values, gradients = allocate_rows(2, starts[-1], ROW_WIDTH)
        planes = Planes(values, gradients, starts, pyramid)
        planes.write_channels(values, self.input_planes, features)
        return planes

    def run_forward(self, weights: np.ndarray, affine: np.ndarray, planes: Planes) -> None:
        """Run one input, with the fixed (2, channels) scales and shifts `affine` for batch norm."""
        sums = np.empty_like(affine)
        kernels.run_forward(self.instructions, weights, affine, planes.values, sums, planes.starts, *planes.pyramid)

    def transpose_tiles(self, weights: np.ndarray, transposed_weights: np.ndarray) -> None:
        kernels.transpose_tiles(self.instructions, weights, transposed_weights)

    def _add_planes(self, count: int, level: int) -> range:
        self._plane_levels = np.append(self._plane_levels, [level] * count)
        return range(len(self._plane_levels))[-count:]

    def _add_instruction(self, opcode: int, level: int, x: int, y: int, *parameter_fields: int) -> None:
        instruction = np.zeros(kernels.INSTRUCTION_SIZE, np.int64)
        fields = opcode, level, x, y, *parameter_fields
        instruction[: len(fields)] = fields
        if opcode != kernels.CLEAR:
            self.instructions[self.instructions[:, 2] == x, -1] = False
            instruction[-1] = True
        self.instructions = np.vstack([self.instructions, instruction])


def count_planes(channel_count: int) -> int:
    return -(-channel_count // ROW_WIDTH)
