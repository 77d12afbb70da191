"""The hyperparameters of a WU-Net. This module does not import PyTorch."""

from dataclasses import dataclass

INCEPTION_KERNEL_SIZES = 2, 3  # run in parallel with the main kernel


@dataclass(frozen=True)
class WUNetConfig:
    widths: tuple[int, ...]  # channels per kernel at each level, finest first; two levels make a shallow U-Net
    layer_counts: tuple[int, ...]  # encoder convolutions at each level
    unet_count: int
    kernel_size: int = 3
    inner_skips: bool = True  # from each U-Net's encoder to its decoder
    cross_unet_skips: bool = True  # from one U-Net's coarser levels to the next one's
    inception: bool = False

    @property
    def kernel_sizes(self) -> tuple[int, ...]:
        """The sizes of a layer's parallel kernels."""
        return (self.kernel_size, *INCEPTION_KERNEL_SIZES) if self.inception else (self.kernel_size,)

    @property
    def channel_counts(self) -> list[int]:
        """The output channels of each level."""
        return [width * len(self.kernel_sizes) for width in self.widths]

    def count_decoder_channels(self, level: int) -> int:
        """Return the channel count at `level` after upsampling and the skip connection."""
        skip_channels = self.channel_counts[level] if self.inner_skips else 0
        return self.channel_counts[level + 1] + skip_channels
