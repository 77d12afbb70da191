"""Files that hold several objects."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from solids import assert_same_partition, create_box, join_meshes

import shapeparts as sp
from shapeparts.apps.demo.chairs import generate_chair
from shapeparts.geometry import clusters
from shapeparts.geometry.connected_components import label_voxel_components
from shapeparts.geometry.pose.frame_fitting import fit_canonical_frame
from shapeparts.geometry.sampling import sample_surface
from shapeparts.inference.objects import find_objects


@pytest.fixture
def stored_model():
    return sp.load_model(Path(__file__).parents[1] / "stored/voxels-tags-2.model")


def generate_chairs(count):
    rng = np.random.default_rng(5)
    return [generate_chair(rng, armrests=i % 2 == 0)[0] for i in range(count)]


def arrange_in_grid(shapes, column_count, pitch):
    """Return one shape with all of `shapes`, and the index into those of each element."""
    vertices = [
        shape.vertices + pitch * np.array([i % column_count, 0, i // column_count]) for i, shape in enumerate(shapes)
    ]
    shape_indices = np.repeat(np.arange(len(shapes)), list(map(len, shapes)))
    if not shapes[0].faces:
        return sp.Shape.from_arrays(np.concatenate(vertices)), shape_indices
    offsets = np.cumsum([0, *map(len, vertices[:-1])])
    triangles = [shape.faces.triangles + offset for shape, offset in zip(shapes, offsets, strict=True)]
    return sp.Shape.from_arrays(np.concatenate(vertices), np.concatenate(triangles)), shape_indices


def create_faucet(tap_distance):
    taps = [create_box([x - 0.2, 0, -0.2], [x + 0.2, 0.5, 0.2]) for x in (-tap_distance, tap_distance)]
    spout = [create_box([-0.1, 0, -0.1], [0.1, 1, 0.1]), create_box([-0.1, 0.9, 0], [0.1, 1, 0.6])]
    return join_meshes(spout + taps)[0]


def test_each_object_gets_the_result_that_it_gets_alone(stored_model):
    chairs = generate_chairs(4)
    row, chair_indices = arrange_in_grid(chairs, 4, pitch=1)
    result, single_result = stored_model.segment_many([row, chairs[0]])
    np.testing.assert_array_equal(result.object_index, chair_indices)
    assert result.warnings[0].startswith("holds 4 separate objects")
    assert single_result.object_index is None
    np.testing.assert_array_equal(result.label[chair_indices == 0], single_result.label)
    assert_same_partition(result.instance[chair_indices == 0], single_result.instance)
    for instance_index, instance in enumerate(result.instances):
        assert set(chair_indices[result.instance == instance_index]) == {instance.object_index}


def test_tray_of_clouds_with_missing_points_is_split(stored_model):
    clouds = [sp.Shape.from_arrays(sample_surface(chair).points) for chair in generate_chairs(12)]
    tray, cloud_indices = arrange_in_grid(clouds, 4, pitch=1.2)
    order = np.random.default_rng(0).permutation(len(tray))
    points = tray.vertices[order]
    points[-1] = np.nan
    result = stored_model.segment(sp.Shape.from_arrays(points))
    assert_same_partition(result.object_index[:-1], cloud_indices[order][:-1])
    assert result.label[-1] == result.instance[-1] == -1


def test_scan_with_a_gap_is_one_object(stored_model):
    points = sample_surface(generate_chairs(1)[0]).points
    assert stored_model.segment(sp.Shape.from_arrays(points[np.abs(points[:, 1] - 0.15) > 0.07])).object_index is None


@pytest.mark.parametrize("size_range", [None, (2.4, 2.4), (2400, 2400)], ids=["unknown", "same unit", "other unit"])
def test_faucet_with_separate_taps_is_one_object(size_range):
    frame = fit_canonical_frame([sample_surface(create_faucet(1)).points], "+y", "+z", is_aligned=False)
    faucet = create_faucet(1.3)
    assert list(clusters.iterate_cluster_partitions(faucet, sample_surface(faucet)))
    assert find_objects(faucet, sample_surface(faucet), frame, size_range) == []


def test_training_size_decides_between_one_object_and_two(tiny_model):
    pair, _ = arrange_in_grid(generate_chairs(2), 2, pitch=2.5)
    frame = fit_canonical_frame([sample_surface(create_faucet(1)).points], "+y", "+z", is_aligned=False)
    model = replace(tiny_model, canonical_frame=frame)
    assert replace(model, size_range=(0.8, 1.2)).segment(pair).object_index.max() == 1
    assert replace(model, size_range=(2.8, 3.2)).segment(pair).object_index is None


@given(st.integers(0, 2**32 - 1))
def test_voxel_components_match_scipy(seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(9, size=(rng.integers(1, 120), 3))
    occupancy = np.zeros((9, 9, 9), bool)
    occupancy[*cells.T] = True
    keys = clusters._compute_keys(cells + 0.5, np.zeros(3), 1)
    order = np.argsort(keys)
    expected = ndimage.label(occupancy, np.ones((3, 3, 3)))[0][*cells[order].T]
    assert_same_partition(label_voxel_components(keys[order]), expected)


def test_thin_rod_joins_the_cluster_that_it_is_attached_to():
    square = np.c_[np.indices((10, 10)).reshape(2, -1).T / 10, np.zeros(100)]
    rod = np.linspace([1, 0.5, 0], [2.3, 0.5, 0], 30)
    assert not clusters.assign_to_clusters([square, square + np.array([3, 0, 0])], rod).any()
