"""Building and running PyTorch modules without changing the caller's state."""

import threading
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import nn

from shapeparts.nn.isolation import isolate_torch_state

_generator_lock = threading.Lock()  # modules draw their initial weights from the process-wide generator


def build_seeded[Network: nn.Module](build_network: Callable[[], Network], seed: int, device: str) -> Network:
    """Return a network whose initial weights depend on `seed` alone. The global random state is restored."""
    with isolate_torch_state(), _generator_lock, torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return build_network().to(device)


def to_array(tensor: torch.Tensor) -> np.ndarray:
    return np.ascontiguousarray(tensor.detach().numpy())


def export_weights(network: nn.Module) -> dict[str, np.ndarray]:
    return {key: value.cpu().numpy() for key, value in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    network.load_state_dict({key: torch.from_numpy(weights[key]) for key in network.state_dict()})
