"""Compare the optimizers and the gradient averaging with PyTorch's, in CPU time on one thread.

Optimizers:         python benchmarks/library_alternatives_training.py
Gradient averaging: torchrun --standalone --nproc-per-node 2 benchmarks/library_alternatives_training.py
"""

import copy
import time

import numpy as np
import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from shapeparts.nn import distributed
from shapeparts.nn.optimizers import Muon
from shapeparts.nn.sparse.coordinate_map import CoordinateMap
from shapeparts.nn.sparse.numba_backend import NumbaBackend
from shapeparts.nn.wunet import WUNet
from shapeparts.nn.wunet_config import WUNetConfig

IN_CHANNELS = 16
REPEAT_COUNT = 50
CONFIG = WUNetConfig(widths=(16, 16, 32), layer_counts=(1, 1, 1), unet_count=2)  # the sizes of the network for tags


def measure_milliseconds(function, *arguments):
    """Return the mean CPU time of a call, after one warm-up call."""
    function(*arguments)
    start_time = time.process_time()
    for _ in range(REPEAT_COUNT):
        function(*arguments)
    return 1000 * (time.process_time() - start_time) / REPEAT_COUNT


def measure_optimizer_step(parameters, apply_update):
    gradients = [torch.randn_like(parameter) for parameter in parameters]

    def run_step():
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        apply_update()

    return measure_milliseconds(run_step)


def compare_optimizers(network):
    parameters = list(network.parameters())
    optimizer = Muon(parameters)
    shapeparts_time = measure_optimizer_step(parameters, lambda: optimizer.step(1e-3, 1, 100))

    # torch.optim.Muon accepts only matrices, so the other parameters need a second optimizer.
    matrices = [nn.Parameter(weight.detach().flatten(0, -2).clone()) for weight in parameters if weight.ndim > 2]
    others = [nn.Parameter(weight.detach().clone()) for weight in parameters if weight.ndim <= 2]
    torch_time = measure_optimizer_step(matrices, torch.optim.Muon(matrices).step)
    torch_time += measure_optimizer_step(others, torch.optim.AdamW(others, fused=True).step)
    print(f"Muon step: shapeparts {shapeparts_time:.2f} ms, torch.optim {torch_time:.2f} ms")


def compare_gradient_averaging(network):
    """Time the forward and backward passes on a tiny batch, so that the synchronization is a visible fraction."""
    coordinate_map = CoordinateMap(np.argwhere(np.ones((2, 16, 4, 1))).astype(np.int32, "C"))
    features = torch.randn(len(coordinate_map), IN_CHANNELS)

    def run_passes(module):
        module.zero_grad()
        module(features, coordinate_map, NumbaBackend()).sum().backward()

    def run_passes_and_all_reduce():
        run_passes(network)
        distributed.average_arrays([parameter.grad.contiguous().numpy() for parameter in network.parameters()])
        distributed.average_arrays([buffer.numpy() for buffer in network.buffers() if buffer.is_floating_point()])

    shapeparts_time = measure_milliseconds(run_passes_and_all_reduce)
    start_time = time.process_time()
    wrapped_network = DistributedDataParallel(copy.deepcopy(network))
    setup_seconds = time.process_time() - start_time
    torch_time = measure_milliseconds(run_passes, wrapped_network)
    if distributed.get_rank() == 0:
        print(
            f"Synchronized step: shapeparts {shapeparts_time:.2f} ms, "
            f"DistributedDataParallel {torch_time:.2f} ms after {setup_seconds:.2f} s of setup"
        )


def main():
    torch.set_num_threads(1)
    distributed.init_process_group()
    if distributed.get_world_size() > 1:
        compare_implementations = compare_gradient_averaging
    else:
        compare_implementations = compare_optimizers
        start_time = time.process_time()
        torch.optim.Adam([nn.Parameter(torch.zeros(1))]).step()
        print(f"First use of torch.optim: {time.process_time() - start_time:.2f} s")
    compare_implementations(WUNet(IN_CHANNELS, 2, CONFIG))


if __name__ == "__main__":
    main()
