"""Recording the hidden activations of a WU-Net."""

import numpy as np
import torch
from torch import Tensor, nn

from shapeparts.nn.backends import Backend
from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.wunet import WUNet
from shapeparts.nn.wunet_wiring import format_layer_title


class ActivationRecorder:
    """A `Backend` that delegates to another, and records each layer's activation averaged over channels."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.apply_max_pool = backend.apply_max_pool
        self.upsample_and_concatenate = backend.upsample_and_concatenate
        self.records: list[tuple[nn.Module, CoordinateMap, np.ndarray]] = []

    def apply_convolution(self, x: Tensor, weight: Tensor, coordinate_map: CoordinateMap) -> Tensor:
        self._coordinate_map = coordinate_map
        return self._backend.apply_convolution(x, weight, coordinate_map)

    def apply_batch_norm_relu(self, x: Tensor, norm: nn.BatchNorm1d) -> Tensor:
        y = self._backend.apply_batch_norm_relu(x, norm)
        self.records.append((norm, self._coordinate_map, y.mean(1).ravel().cpu().numpy()))
        return y


@torch.no_grad()
def record_activations(
    network: WUNet, x: Tensor, coordinate_map: CoordinateMap, backend: Backend, voxel_indices: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each layer's mean activation at the input voxels `voxel_indices`, by name, in execution order."""
    recorder = ActivationRecorder(backend)
    network(x, coordinate_map, recorder)
    module_names = {module: name for name, module in network.named_modules()}
    level_maps = coordinate_map.list_levels(len(network.config.widths))
    activations = {}
    for layer_number, (norm, layer_map, values) in enumerate(recorder.records, 1):
        level = level_maps.index(layer_map)
        title = format_layer_title(module_names[norm], layer_number, level)
        activations[title] = values[coordinate_map.find_ancestors(voxel_indices, level)]
    return activations
