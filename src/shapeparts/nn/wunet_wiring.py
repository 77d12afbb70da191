"""The wiring of a WU-Net: a chain of U-Nets, with skip connections inside each and from one to the next.

It is generic in the type of the features, so it serves PyTorch's tensors and the sparse network's graph alike.
"""

from typing import NamedTuple, Protocol

from shapeparts.nn.wunet_config import WUNetConfig


class Block(NamedTuple):
    """Consecutive convolution layers at one level."""

    name: str  # the path of its PyTorch module
    level: int
    layer_count: int


class Operations[Features](Protocol):
    """Across two resolutions, `level` is the finer."""

    def apply_block(self, block: Block, features: Features) -> Features: ...

    def apply_max_pool(self, features: Features, level: int) -> Features: ...

    def concatenate_channels(self, first: Features, second: Features) -> Features: ...

    def upsample_and_concatenate(self, coarse: Features, fine: Features, level: int) -> Features: ...


def run_unets[Features](config: WUNetConfig, operations: Operations[Features], x: Features) -> Features:
    """Return the output of the last U-Net."""
    features: list[Features] = []
    for unet_index in range(config.unet_count):
        previous_features = features
        features = []
        for level, layer_count in enumerate(config.layer_counts):
            if level:
                x = operations.apply_max_pool(x, level - 1)
            if level and unet_index and config.cross_unet_skips:
                x = operations.concatenate_channels(x, previous_features[level])
            x = operations.apply_block(Block(f"unets.{unet_index}.encoder.{level}", level, layer_count), x)
            features.append(x)
        for level in reversed(range(len(features) - 1)):
            x = operations.upsample_and_concatenate(x, features[level], level)
            if level:
                x = operations.apply_block(Block(f"unets.{unet_index}.decoder.{level - 1}", level, 1), x)
                features[level] = x
    return x


def format_layer_title(block_name: str, layer_number: int, level: int) -> str:
    """Return a caption such as "U2, layer 7, 1/2 size"."""
    owner = f"U{int(block_name.split('.')[1]) + 1}" if block_name.startswith("unets.") else "Head"
    resolution = f"1/{2**level} size" if level else "full size"
    return f"{owner}, layer {layer_number}, {resolution}"
