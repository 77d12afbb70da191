"""The stored form of a PyTorch module."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from shapeparts.inference.schema.weight_keys import get_stored_key
from shapeparts.nn.modules import build_seeded, export_weights, load_weights

if TYPE_CHECKING:
    from torch import nn


def encode_network(network: nn.Module, key_table: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {get_stored_key(key, key_table): array for key, array in export_weights(network).items()}


def decode_network[Network: nn.Module](
    build_network: Callable[[], Network], arrays: Mapping[str, np.ndarray], key_table: Mapping[str, str], device: str
) -> Network:
    network = build_seeded(build_network, 0, device)
    load_weights(network, {key: arrays[get_stored_key(key, key_table)] for key in network.state_dict()})
    return network.eval()
