import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from shapeparts.nn.sparse.coordinate_map import CoordinateMap, merge_coordinates
from shapeparts.nn.sparse.numba_backend import NumbaBackend
from shapeparts.nn.sparse.torch_backend import TorchBackend
from shapeparts.nn.wunet import WUNet
from shapeparts.nn.wunet_config import WUNetConfig

GRID_SIZE = 12


@pytest.fixture(params=[NumbaBackend, TorchBackend])
def backend(request):
    return request.param()


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def coordinate_map():
    """Three shapes that touch the faces of their grids."""
    occupancy = np.random.default_rng(0).random((3, GRID_SIZE, GRID_SIZE, GRID_SIZE)) < 0.3
    return CoordinateMap(np.argwhere(occupancy).astype(np.int32, "C"))


def get_grid_indices(coordinate_map):
    return tuple(torch.from_numpy(coordinate_map.coordinates).long().T)


def scatter_to_grids(features, coordinate_map, fill_value=0.0):
    shape_count = coordinate_map.coordinates[-1, 0] + 1
    grids = torch.full((shape_count, GRID_SIZE, GRID_SIZE, GRID_SIZE, features.shape[1]), fill_value)
    return grids.index_put(get_grid_indices(coordinate_map), features).movedim(4, 1)


def gather_from_grids(grids, coordinate_map):
    return grids.movedim(1, 4)[get_grid_indices(coordinate_map)]


def assert_outputs_and_gradients_close(actual, expected, inputs, expected_inputs=None):
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)
    output_gradient = torch.randn_like(actual)
    actual_gradients = torch.autograd.grad(actual, inputs, output_gradient)
    expected_gradients = torch.autograd.grad(expected, expected_inputs or inputs, output_gradient)
    for actual_gradient, expected_gradient in zip(actual_gradients, expected_gradients, strict=True):
        tolerance = 1e-3 * expected_gradient.abs().max().item() + 1e-5
        torch.testing.assert_close(actual_gradient, expected_gradient, atol=tolerance, rtol=1e-3)


@pytest.mark.parametrize(("kernel_size", "in_channels", "out_channels"), [(3, 16, 16), (5, 4, 4), (3, 5, 37)])
def test_convolution_matches_dense_conv3d(backend, coordinate_map, kernel_size, in_channels, out_channels):
    features = torch.randn(len(coordinate_map), in_channels, requires_grad=True)
    weight = torch.randn(kernel_size, kernel_size, kernel_size, in_channels, out_channels, requires_grad=True)
    grids = scatter_to_grids(features, coordinate_map)
    dense_output = functional.conv3d(grids, weight.permute(4, 3, 0, 1, 2), padding=kernel_size // 2)
    actual = backend.apply_convolution(features, weight, coordinate_map)
    assert_outputs_and_gradients_close(actual, gather_from_grids(dense_output, coordinate_map), [features, weight])


def test_max_pool_matches_dense_max_pool3d(coordinate_map):
    features = torch.randn(len(coordinate_map), 5, requires_grad=True)
    dense_output = functional.max_pool3d(scatter_to_grids(features, coordinate_map, -torch.inf), 2)
    expected = gather_from_grids(dense_output, coordinate_map.downsampled[0])
    assert_outputs_and_gradients_close(TorchBackend().apply_max_pool(features, coordinate_map), expected, [features])


def test_upsampling_matches_dense_nearest_neighbor_interpolation(coordinate_map):
    coarse_map, _ = coordinate_map.downsampled
    coarse = torch.randn(len(coarse_map), 3, requires_grad=True)
    fine = torch.randn(len(coordinate_map), 5, requires_grad=True)
    upsampled_grids = functional.interpolate(scatter_to_grids(coarse, coarse_map), scale_factor=2)
    expected = torch.cat([gather_from_grids(upsampled_grids, coordinate_map), fine], 1)
    actual = TorchBackend().upsample_and_concatenate(coarse, fine, coordinate_map)
    assert_outputs_and_gradients_close(actual, expected, [coarse, fine])


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("voxel_count", [7, 1000])
def test_batch_norm_relu_matches_torch_modules(is_training, voxel_count):
    batch_norm = torch.nn.BatchNorm1d(5).train(is_training)
    for tensor in batch_norm.weight, batch_norm.bias, batch_norm.running_mean, batch_norm.running_var:
        torch.nn.init.uniform_(tensor, 0.5, 1.5)
    reference = copy.deepcopy(batch_norm)
    features = (2 * torch.randn(voxel_count, 5) + 1).requires_grad_()
    assert_outputs_and_gradients_close(
        TorchBackend().apply_batch_norm_relu(features, batch_norm),
        reference(features).relu(),
        [features, *batch_norm.parameters()],
        [features, *reference.parameters()],
    )
    torch.testing.assert_close(batch_norm.running_mean, reference.running_mean)
    torch.testing.assert_close(batch_norm.running_var, reference.running_var)


@pytest.mark.parametrize("is_training", [True, False])
def test_network_output_and_gradients_match_across_backends(coordinate_map, is_training):
    config = WUNetConfig(widths=(16, 16, 16), layer_counts=(1, 2, 1), unet_count=2)
    network = WUNet(16, 2, config).train(is_training)
    reference = copy.deepcopy(network)
    features = torch.randn(len(coordinate_map), 16)
    assert_outputs_and_gradients_close(
        network(features, coordinate_map, NumbaBackend()),
        reference(features, coordinate_map, TorchBackend()),
        list(network.parameters()),
        list(reference.parameters()),
    )
    torch.testing.assert_close(list(network.buffers()), list(reference.buffers()))


@pytest.mark.parametrize("shift", [0, 1, 2])
def test_merged_coordinates_are_unique_and_in_order_of_first_occurrence(shift):
    coordinates = np.random.default_rng(shift).integers(0, [3, 5, 9, 7], (400, 4), np.int32)
    coordinates[:, 0].sort()
    expected = coordinates >> [0, shift, shift, shift]
    unique_coordinates, inverse_indices = merge_coordinates(coordinates, shift)
    assert list(map(tuple, unique_coordinates)) == list(dict.fromkeys(map(tuple, expected)))
    np.testing.assert_array_equal(unique_coordinates[inverse_indices], expected)
