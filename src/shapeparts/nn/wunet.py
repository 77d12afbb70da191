"""The published WU-Net, as a PyTorch module."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from shapeparts.nn.backends import Backend
from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.wunet_config import WUNetConfig
from shapeparts.nn.wunet_wiring import Block, run_unets


def create_kernel(size: int, in_channels: int, out_channels: int) -> nn.Parameter:
    # The fan-in counts size² inputs, not size³: a surface occupies about that many of a voxel's neighbors.
    weight = torch.randn(size, size, size, in_channels, out_channels)
    return nn.Parameter(weight / (2 * size**2 * in_channels) ** 0.5)


def _pad_to_odd_size(weight: Tensor) -> Tensor:
    return weight if len(weight) % 2 else functional.pad(weight, (0, 0, 0, 0, 1, 0, 1, 0, 1, 0))


class ConvBlock(nn.Module):
    """Layers at one resolution. Each concatenates parallel convolutions, then applies batch norm and ReLU."""

    def __init__(self, in_channels: int, width: int, layer_count: int, kernel_sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.kernel_count = len(kernel_sizes)
        out_channels = width * self.kernel_count
        layer_inputs = [in_channels] + [out_channels] * (layer_count - 1)
        self.weights = nn.ParameterList(
            create_kernel(size, channels, width) for channels in layer_inputs for size in kernel_sizes
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(out_channels, momentum=0.02) for _ in layer_inputs)

    def forward(self, x: Tensor, coordinate_map: CoordinateMap, backend: Backend) -> Tensor:
        for layer, norm in enumerate(self.norms):
            weights = (self.weights[layer * self.kernel_count + n] for n in range(self.kernel_count))
            outputs = [backend.apply_convolution(x, _pad_to_odd_size(weight), coordinate_map) for weight in weights]
            x = torch.cat(outputs, 1) if self.kernel_count > 1 else outputs[0]
            x = backend.apply_batch_norm_relu(x, norm)  # type: ignore[arg-type]
        return x


class UNet(nn.Module):
    """The blocks of one U-Net, which `run_unets` connects."""

    def __init__(self, in_channels: int, config: WUNetConfig, has_cross_skips: bool) -> None:
        super().__init__()
        level_count = len(config.widths)
        level_inputs = [in_channels]
        for level in range(1, level_count):
            skip_channels = config.channel_counts[level] if has_cross_skips else 0
            level_inputs.append(config.channel_counts[level - 1] + skip_channels)
        self.encoder = nn.ModuleList(
            ConvBlock(channels, width, layer_count, config.kernel_sizes)
            for channels, width, layer_count in zip(level_inputs, config.widths, config.layer_counts, strict=True)
        )
        self.decoder = nn.ModuleList(
            ConvBlock(config.count_decoder_channels(level), config.widths[level], 1, config.kernel_sizes)
            for level in range(1, level_count - 1)
        )


class WUNet(nn.Module):
    """Maps (voxels, in_channels) features to (voxels, out_channels) logits, by one 3³ convolution for each branch."""

    def __init__(self, in_channels: int, out_channels: int, config: WUNetConfig) -> None:
        super().__init__()
        self.config = config
        self.out_channels = out_channels
        feature_channels = config.count_decoder_channels(0)
        self.unets = nn.ModuleList([UNet(in_channels, config, has_cross_skips=False)])
        for _ in range(1, config.unet_count):
            self.unets.append(UNet(feature_channels, config, config.cross_unet_skips))
        self.branch_weight = create_kernel(3, feature_channels, out_channels)
        self.branch_bias = nn.Parameter(torch.zeros(out_channels))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def extract_features(self, x: Tensor, coordinate_map: CoordinateMap, backend: Backend) -> Tensor:
        """Return the (voxels, channels) output of the last U-Net."""
        return run_unets(self.config, _TensorOperations(self, coordinate_map, backend), x)

    def forward(self, x: Tensor, coordinate_map: CoordinateMap, backend: Backend) -> Tensor:
        x = self.extract_features(x.to(self.device), coordinate_map, backend)
        logits = backend.apply_convolution(x, self.branch_weight, coordinate_map)
        return (logits.movedim(1, -1) + self.branch_bias).movedim(-1, 1)  # a dense layout has trailing grid axes


class _TensorOperations:
    def __init__(self, network: WUNet, coordinate_map: CoordinateMap, backend: Backend) -> None:
        self._network = network
        self._coordinate_maps = coordinate_map.list_levels(len(network.config.widths))
        self._backend = backend

    def apply_block(self, block: Block, features: Tensor) -> Tensor:
        return self._network.get_submodule(block.name)(features, self._coordinate_maps[block.level], self._backend)

    def apply_max_pool(self, features: Tensor, level: int) -> Tensor:
        return self._backend.apply_max_pool(features, self._coordinate_maps[level])

    def concatenate_channels(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first, second], 1)

    def upsample_and_concatenate(self, coarse: Tensor, fine: Tensor, level: int) -> Tensor:
        concatenated = self._backend.upsample_and_concatenate(coarse, fine, self._coordinate_maps[level])
        return concatenated if self._network.config.inner_skips else concatenated[:, : coarse.shape[1]]
