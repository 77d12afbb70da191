"""The CPU's interpreter agrees with PyTorch's autograd on the same network."""

import numpy as np
import pytest

from shapeparts.nn.sparse.executor import CpuExecutor
from shapeparts.nn.sparse.network import SparseInput, SparseNetwork
from shapeparts.nn.sparse.torch_executor import TorchExecutor
from shapeparts.nn.wunet_config import WUNetConfig

IN_CHANNELS = 10


def build_input(rng, density):
    coordinates = rng.permutation(np.argwhere(rng.random((1, 9, 7, 8)) <= density)).astype(np.int32, "C")
    return SparseInput(rng.normal(size=(len(coordinates), IN_CHANNELS)).astype(np.float32), coordinates)


def run_batch(network, executor, inputs):
    logits = executor.run_forward(list(map(executor.prepare_input, inputs)))
    result = executor.run_backward(list(map(np.cos, logits)), [])
    for layer in network.hidden_layers:
        result.complete_gradient(layer)
    return result.gradient, result.norm_statistics


@pytest.mark.parametrize(
    ("config", "out_channels"),
    [
        (WUNetConfig(widths=(16, 16, 32), layer_counts=(1, 1, 1), unet_count=2), 2),
        (WUNetConfig(widths=(16, 32, 48, 64), layer_counts=(1, 1, 1, 2), unet_count=1), 21),
        (WUNetConfig(widths=(4, 20), layer_counts=(1, 1), unet_count=2), 3),
    ],
)
def test_logits_and_gradients_match_pytorch(config, out_channels):
    rng = np.random.default_rng(0)
    network = SparseNetwork(IN_CHANNELS, out_channels, config)
    network.initialize_parameters(0)
    for array in network.norm_parameters, network.norm_statistics, network.output_bias:
        array += rng.uniform(-0.3, 0.3, array.shape)
    single_voxel = SparseInput(np.ones((1, IN_CHANNELS), np.float32), np.zeros((1, 4), np.int32))
    inputs = [build_input(rng, 0.3), single_voxel, build_input(rng, 0.05)]
    executor = CpuExecutor(network)
    reference = TorchExecutor(network, "cpu")

    for logits, expected_logits in zip(executor.compute_logits(inputs), reference.compute_logits(inputs), strict=True):
        np.testing.assert_allclose(logits, expected_logits, atol=1e-4, rtol=1e-4)
    gradient, (means, variances) = run_batch(network, executor, inputs)
    expected_gradient, (expected_means, unbiased_variances) = run_batch(network, reference, inputs)
    np.testing.assert_allclose(means, expected_means, atol=1e-4)
    counts = sum(network.allocate_planes(voxels).pyramid.voxel_counts for voxels in inputs)[
        network.program.channel_levels
    ]
    np.testing.assert_allclose(variances * counts / (counts - 1), unbiased_variances, atol=1e-4)
    weight_slices = [layer.weight_slice for layer in (*network.hidden_layers, network.output_layer)]
    for span in *weight_slices, slice(len(network.weights), len(network.parameters)):
        tolerance = 1e-3 * np.abs(expected_gradient[span]).max()
        assert tolerance > 0
        np.testing.assert_allclose(gradient[span], expected_gradient[span], atol=tolerance)
