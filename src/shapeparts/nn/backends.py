"""The four operations that a WU-Net needs, and who does them on each device."""

from typing import Protocol

from torch import Tensor, nn

from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.sparse.numba_backend import NumbaBackend
from shapeparts.nn.sparse.torch_backend import TorchBackend


class Backend(Protocol):
    """Operations on (voxels, channels) features. `lattice` is always the finer of the two involved."""

    def apply_convolution(self, x: Tensor, weight: Tensor, lattice: CoordinateMap) -> Tensor:
        """Convolve with (size, size, size, inputs, outputs) weights, at filled voxels only. The size is odd."""

    def apply_batch_norm_relu(self, x: Tensor, norm: nn.BatchNorm1d) -> Tensor:
        """Batch norm, then ReLU."""

    def apply_max_pool(self, x: Tensor, lattice: CoordinateMap) -> Tensor:
        """The maximum over each 2³ block's filled voxels."""

    def upsample_and_concatenate(self, coarse: Tensor, fine: Tensor, lattice: CoordinateMap) -> Tensor:
        """Each voxel's parent's features, followed by its own."""


def select_backend(x: Tensor) -> Backend:
    return NumbaBackend() if x.is_cpu else TorchBackend()
