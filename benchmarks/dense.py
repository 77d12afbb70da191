"""The baseline for training: the published network on dense grids, in plain PyTorch."""

import torch
from timing import measure_best_time
from torch.nn import functional

from shapeparts.methods.published.tags2parts.config import Paper
from shapeparts.methods.published.tags2parts.estimator import network
from shapeparts.nn.dense_backend import get_dense_coordinate_map

BATCH, EPOCHS = 5, 60


class Plain:
    """An engine for (shapes, channels, x, y, z) grids."""

    def convolve(self, x, weight, lattice):
        return functional.conv3d(x, weight.permute(4, 3, 0, 1, 2).contiguous(memory_format=self.layout), padding="same")

    def activate(self, x, norm):
        return functional.batch_norm(x, None, None, norm.weight, norm.bias, training=True).relu()

    def pool(self, x, lattice):
        return functional.max_pool3d(x, 2)

    def join(self, coarse, fine, lattice):
        return torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1)


def step_seconds(device="cpu"):
    """For each shape, forwards and backwards, in the fastest way to run it there."""
    net, engine, lattice = network(Paper(), 2).to(device), Plain(), get_dense_coordinate_map(BATCH, 64)
    grids = (torch.rand(BATCH, 1, 64, 64, 64, device=device) < 0.03).float()
    torch.backends.cudnn.benchmark, earlier = True, torch.backends.cudnn.benchmark

    def step(halved):
        with torch.autocast(device, torch.bfloat16, enabled=halved):
            features = net.trunk(grids.contiguous(memory_format=engine.layout), lattice, engine)
            maps = engine.convolve(features, net.branches, lattice).float().sigmoid()
        functional.avg_pool3d(maps * grids, 2).amax((2, 3, 4)).sum().backward()
        net.branches.grad.sum().item()  # waits for the device

    times = []
    for engine.layout in [torch.channels_last_3d] + [torch.contiguous_format] * (device != "cpu"):
        times += [measure_best_time(lambda: step(True), 2), measure_best_time(lambda: step(False), 2)]
    torch.backends.cudnn.benchmark = earlier
    return min(times) / BATCH
