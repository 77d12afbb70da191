"""Union-find gives the same components as SciPy, with the same ids."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shapeparts.geometry.connected_components import label_connected_components, label_voxel_components, pack_voxel_keys


@pytest.mark.parametrize("edge_count", [0, 100, 1000])
def test_graph_components_match_scipy(edge_count):
    edges = np.random.default_rng(0).integers(200, size=(edge_count, 2))
    _, expected = connected_components(coo_array((np.ones(edge_count), edges.T), (200, 200)), directed=False)
    assert np.array_equal(label_connected_components(200, edges), expected)


def test_voxel_components_match_scipy():
    occupancy = np.random.default_rng(0).random((12, 12, 12)) < 0.08
    expected = ndimage.label(occupancy, np.ones((3, 3, 3)))[0][occupancy] - 1
    assert np.array_equal(label_voxel_components(pack_voxel_keys(np.argwhere(occupancy))), expected)
