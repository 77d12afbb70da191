"""The voxel method's network: a WU-Net on occupied voxels, then a convolution and a linear layer."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.sparse.program import Planes, Program
from shapeparts.nn.sparse.pyramid import build_pyramid
from shapeparts.nn.sparse.rows import ROW_WIDTH, allocate_rows
from shapeparts.nn.sparse.stages import BATCH_NORM_EPSILON
from shapeparts.nn.wunet_config import WUNetConfig
from shapeparts.nn.wunet_wiring import Block, format_layer_title, run_unets

KERNEL_SIZE = 3
HEAD_BLOCK = Block("head_block", 0, 1)
OUTPUT_BLOCK = Block("head", 0, 1)


class SparseInput(NamedTuple):
    """The occupied voxels of one shape."""

    features: np.ndarray  # (voxels, channels)
    coordinates: np.ndarray  # (voxels, 4) as in a `CoordinateMap`


class Layer(NamedTuple):
    """A convolution with batch norm and ReLU, or the output layer. Channels are padded with zeros to whole planes."""

    block: Block
    index_in_block: int
    planes: range
    instruction_slice: slice
    weight_slice: slice  # of the parameters
    weight_shape: tuple[int, int, int]  # offsets, in channels, out channels
    input_channels: list[int]  # those that are not padding
    channel_slice: slice  # of the batch norm arrays, without padding
    out_channels: int


class SparseNetwork:
    """Maps (voxels, in_channels) features to (voxels, out_channels) logits."""

    def __init__(self, in_channels: int, out_channels: int, config: WUNetConfig) -> None:
        self.config = config
        self.in_channels = in_channels
        self.out_channels = out_channels
        builder = _ProgramBuilder(in_channels, config)
        self._feature_planes = run_unets(config, builder, list(builder.program.input_planes))
        builder.add_layer(OUTPUT_BLOCK, 0, builder.apply_block(HEAD_BLOCK, self._feature_planes), out_channels)
        self._feature_channels = builder.list_channels(self._feature_planes)
        self.program = builder.program
        *self.hidden_layers, self.output_layer = builder.layers
        channel_count = len(self.program.channel_levels)
        self.parameters = allocate_rows(self.program.weight_count + 2 * channel_count + out_channels)
        self.parameters.fill(0)
        self.weights, self.norm_parameters, self.output_bias = self.split_parameters(self.parameters)
        self.norm_statistics = np.zeros((2, channel_count), np.float32)  # the running means and variances

    def split_parameters(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return views of the weights, of batch norm's (2, channels) weights and biases, and of the output bias."""
        weight_count = self.program.weight_count
        norm_parameters = parameters[weight_count : -self.out_channels].reshape(2, -1)
        return parameters[:weight_count], norm_parameters, parameters[-self.out_channels :]

    def get_weight_indices(self, layer: Layer) -> np.ndarray:
        """Return the indices in `weights` of the layer's (offsets, in, out) weight, without padding."""
        indices = np.arange(layer.weight_slice.start, layer.weight_slice.stop).reshape(layer.weight_shape)
        return indices[:, layer.input_channels, : layer.out_channels]

    def initialize_parameters(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        for indices in map(self.get_weight_indices, [*self.hidden_layers, self.output_layer]):
            fan_in = len(indices) ** (2 / 3) * indices.shape[1]  # a surface occupies about 3² of the 3³ neighbors
            self.weights[indices] = rng.normal(0, (2 * fan_in) ** -0.5, indices.shape)
        self.norm_parameters[0] = 1
        self.norm_statistics[1] = 1

    def allocate_planes(self, voxels: SparseInput) -> Planes:
        pyramid = build_pyramid(voxels.coordinates, len(self.config.widths), KERNEL_SIZE)
        return self.program.allocate_planes(voxels.features, pyramid)

    def run_forward(self, voxels: SparseInput) -> Planes:
        """Run one input on the CPU, with batch norm's running statistics."""
        means, variances = self.norm_statistics
        scales = self.norm_parameters[0] / np.sqrt(variances + BATCH_NORM_EPSILON)
        planes = self.allocate_planes(voxels)
        self.program.run_forward(self.weights, np.array([scales, self.norm_parameters[1] - means * scales]), planes)
        return planes

    def read_logits(self, planes: Planes) -> np.ndarray:
        return planes.read_channels(planes.values, self.output_layer.planes, self.out_channels) + self.output_bias

    def extract_features(self, voxels: SparseInput) -> np.ndarray:
        """Return the (voxels, channels) output of the last U-Net."""
        planes = self.run_forward(voxels)
        return planes.read_channels(planes.values, self._feature_planes).take(self._feature_channels, 1)

    def extract_activations(self, voxels: SparseInput, voxel_indices: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each hidden layer's title, and its mean activation at the input voxels `voxel_indices`."""
        planes = self.run_forward(voxels)
        coordinate_map = CoordinateMap(voxels.coordinates)
        for layer_number, layer in enumerate(self.hidden_layers, 1):
            name, level, _ = layer.block
            means = planes.read_channels(planes.values, layer.planes, layer.out_channels).mean(1)
            yield (
                format_layer_title(name, layer_number, level),
                means[coordinate_map.find_ancestors(voxel_indices, level)],
            )


class _ProgramBuilder:
    """`Operations` on lists of planes, so a concatenation copies nothing."""

    def __init__(self, in_channels: int, config: WUNetConfig) -> None:
        self.program = Program(in_channels)
        self.layers: list[Layer] = []
        self._widths = config.widths
        self._plane_widths: dict[int, int] = {}  # the number of channels that are not padding
        self._record_widths(self.program.input_planes, in_channels)

    def list_channels(self, planes: list[int]) -> list[int]:
        """Return the indices of the channels of `planes` that are not padding."""
        return [n * ROW_WIDTH + i for n, plane in enumerate(planes) for i in range(self._plane_widths[plane])]

    def add_layer(self, block: Block, layer_index: int, x_planes: list[int], out_channels: int) -> list[int]:
        program = self.program
        offset_count = 1 if block is OUTPUT_BLOCK else KERNEL_SIZE**3
        first_instruction = len(program.instructions)
        first_weight = program.weight_count
        first_channel = len(program.channel_levels)
        planes = program.add_convolution(x_planes, block.level, offset_count, out_channels)
        if block is not OUTPUT_BLOCK:
            planes = program.add_batch_norm_relu(planes, block.level)
        self._record_widths(planes, out_channels)
        layer = Layer(
            block=block,
            index_in_block=layer_index,
            planes=planes,
            instruction_slice=slice(first_instruction, len(program.instructions)),
            weight_slice=slice(first_weight, program.weight_count),
            weight_shape=(offset_count, len(x_planes) * ROW_WIDTH, len(planes) * ROW_WIDTH),
            input_channels=self.list_channels(x_planes),
            channel_slice=slice(first_channel, first_channel + out_channels),
            out_channels=out_channels,
        )
        self.layers.append(layer)
        return list(planes)

    def apply_block(self, block: Block, features: list[int]) -> list[int]:
        for layer_index in range(block.layer_count):
            features = self.add_layer(block, layer_index, features, self._widths[block.level])
        return features

    def apply_max_pool(self, features: list[int], level: int) -> list[int]:
        return self._add_resampling(features, level, level + 1)

    def concatenate_channels(self, first: list[int], second: list[int]) -> list[int]:
        return first + second

    def upsample_and_concatenate(self, coarse: list[int], fine: list[int], level: int) -> list[int]:
        return self._add_resampling(coarse, level + 1, level) + fine

    def _add_resampling(self, x_planes: list[int], x_level: int, y_level: int) -> list[int]:
        y_planes = self.program.add_resampling(x_planes, x_level, y_level)
        self._plane_widths |= {y: self._plane_widths[x] for x, y in zip(x_planes, y_planes, strict=True)}
        return list(y_planes)

    def _record_widths(self, planes: range, channel_count: int) -> None:
        self._plane_widths |= {plane: min(ROW_WIDTH, channel_count - n * ROW_WIDTH) for n, plane in enumerate(planes)}
