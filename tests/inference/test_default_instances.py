"""Instances without instance supervision, and their measurements."""

import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from solids import assert_same_partition, create_box, create_car, create_segmentation, join_meshes

import shapeparts as sp
from shapeparts.core.faces import Faces
from shapeparts.core.grouping import compact_ids, list_group_members
from shapeparts.core.supervision import OTHER, UNKNOWN
from shapeparts.inference.instances.measurement import name_instances

seeds = st.integers(0, 2**32 - 1)


def find_instances(shape):
    return create_segmentation(shape, np.zeros(len(shape))).instance


def test_wheel_of_tyre_rim_and_cap_is_one_instance():
    shape, wheel_indices = create_car()
    result = create_segmentation(shape, wheel_indices.clip(max=0), ("wheel",))
    assert result.instance.dtype == np.int32
    np.testing.assert_array_equal(result.instance, wheel_indices)
    assert [instance.name for instance in result.instances] == ["wheel_1", "wheel_2", "wheel_3", "wheel_4"]


@given(seeds)
def test_drawers_with_coincident_faces_are_separate_in_any_pose_and_face_order(seed):
    rng = np.random.default_rng(seed)
    heights = np.cumsum([0, *rng.uniform(0.15, 0.3, rng.integers(2, 5))])
    meshes = []
    for bottom, top in pairwise(heights):
        middle = (bottom + top) / 2
        handle = create_box([0.3, middle - 0.02, 0.5], [0.5, middle + 0.02, 0.54])
        meshes += [create_box([0, bottom, 0], [0.8, top, 0.5]), handle]
    shape, mesh_indices = join_meshes(meshes)
    order = rng.permutation(len(shape))
    vertices = Rotation.random(rng=rng).apply(shape.vertices) * 10 ** rng.uniform(-3, 3) + rng.normal(size=3)
    instance = find_instances(sp.Shape.from_arrays(vertices, shape.faces.triangles[order]))
    assert_same_partition(instance, mesh_indices[order] // 2)


def test_pad_and_its_post_are_one_instance():
    shape, _ = join_meshes([create_box([0, 0.2, 0], [0.06, 0.23, 0.4]), create_box([0, 0, 0.3], [0.04, 0.2, 0.34])])
    assert not find_instances(shape).any()


def test_double_sided_sheet_is_one_instance():
    shape = sp.Shape.from_arrays([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], [[0, 1, 2, 3], [3, 2, 1, 0]])
    assert not find_instances(shape).any()


def test_speck_joins_the_nearest_instance():
    speck = create_box([3, 0, 0], [3.1, 0.1, 0.1])
    shape, mesh_indices = join_meshes([create_box([0, 0, 0], [1, 1, 1]), create_box([4, 0, 0], [5, 1, 1]), speck])
    np.testing.assert_array_equal(find_instances(shape), mesh_indices.clip(max=1))


@pytest.mark.parametrize("is_cloud", [False, True], ids=["mesh", "cloud"])
def test_distant_speck_does_not_change_measurements(is_cloud):
    shape, _ = join_meshes([create_box([0, 0, 0], [1, 1, 2]), create_box([6, 0, 0], [6.1, 0.1, 0.1])])
    if is_cloud:
        shape = sp.Shape(np.r_[np.random.default_rng(0).random((2000, 3)) * [1, 1, 2], shape.vertices[8:]])
    [instance] = create_segmentation(shape, np.zeros(len(shape))).instances
    assert instance.center == pytest.approx((0.5, 0.5, 1), abs=0.02)
    assert instance.extent == pytest.approx((1, 1, 2), abs=0.02)
    assert instance.length == pytest.approx(2, abs=0.1)


def test_distant_speck_does_not_move_the_scene_node(tmp_path):
    shape, _ = join_meshes([create_box([0, 0, 0], [1, 1, 2]), create_box([6, 0, 0], [6.1, 0.1, 0.1])])
    create_segmentation(shape, np.zeros(len(shape))).save(tmp_path / "box.scene.glb")
    content = (tmp_path / "box.scene.glb").read_bytes()
    document = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
    assert [node["translation"] for node in document["nodes"]] == [[0.5, 0.5, 1]]


def test_thin_appendage_is_measured():
    shape, _ = join_meshes([create_box([0, 0, 0], [1, 1, 1]), create_box([1, 0.5, 0.5], [9, 0.505, 0.505])])
    [instance] = create_segmentation(shape, np.zeros(len(shape))).instances
    assert instance.extent == (9, 1, 1)


def test_small_cad_hole_is_counted_and_measured():
    holes = [create_box([0, 0, 0], [20, 20, 10]), create_box([20.5, 4, 0], [21, 5, 2])]
    shape, _ = join_meshes(holes)
    shape = sp.Shape(shape.vertices, Faces.from_cad_faces(shape.faces.triangles, np.full(12, 2)))
    large, small = create_segmentation(shape, np.zeros(12), ("hole",)).instances
    assert (large.center, large.extent, large.area) == ((10, 10, 5), (20, 20, 10), 1600)
    assert (small.center, small.extent, small.area) == ((20.75, 4.5, 1), (0.5, 1, 2), 7)
    assert (small.length, small.probability) == pytest.approx((2, 0.75))


@pytest.mark.parametrize("point_count", [400, 8000], ids=["all sampled", "subsampled"])
def test_cloud_instances_are_its_clusters(point_count):
    rng = np.random.default_rng(0)
    cluster_indices = rng.integers(3, size=point_count)
    points = rng.random((point_count, 3)) * [1, 1, 0.01] + cluster_indices[:, None] * [2, 0, 0]
    points[0] = np.nan
    cluster_indices[0] = -1
    result = create_segmentation(sp.Shape.from_arrays(points), cluster_indices.clip(max=0))
    np.testing.assert_array_equal(result.instance, cluster_indices)
    assert [instance.area for instance in result.instances] == [None] * 3


def test_length_follows_a_bent_leaf():
    angles, widths = np.random.default_rng(0).uniform([[-1], [0]], [[1], [0.1]], (2, 3000))
    shape = sp.Shape.from_arrays(np.c_[np.sin(angles), np.cos(angles), widths] + 5e6)
    [leaf] = create_segmentation(shape, np.zeros(3000)).instances
    assert leaf.extent[0] == pytest.approx(2 * np.sin(1), rel=0.01)
    assert leaf.length == pytest.approx(2, rel=0.03)


@given(seeds, st.booleans())
def test_instances_stay_consistent_with_overridden_labels(seed, has_given_ids):
    rng = np.random.default_rng(seed)
    shape, wheel_indices = create_car()
    source = 7 * wheel_indices.clip(min=0) if has_given_ids else None
    result = create_segmentation(shape, wheel_indices.clip(max=0), ("wheel", "door"), instance_source=source)
    assert result.instance.max() == 3
    result = result.override_labels(rng.choice([UNKNOWN, OTHER, 0, 1], len(shape), p=rng.dirichlet(np.ones(4))))
    np.testing.assert_array_equal(result.instance < 0, result.label < 0)
    is_part = result.label >= 0
    np.testing.assert_array_equal(np.unique(result.instance[is_part]), np.arange(len(result.instances)))
    np.testing.assert_array_equal(result.instance_labels[result.instance[is_part]], result.label[is_part])
    assert (np.diff(result.instance_labels) >= 0).all()


def test_shape_without_parts_has_no_instances():
    shape, _ = create_car()
    result = create_segmentation(shape, np.full(len(shape), -1))
    assert (result.instance == -1).all()
    assert result.instances == ()


def test_instance_names_are_unique():
    assert name_instances(["a", "a", "a_1", "tooth_11", "b"]) == ["a_1", "a_2", "a_1_1", "tooth_11", "b_1"]


@given(st.lists(st.integers(0, 12) | st.integers(0, 999)))
def test_grouping_matches_numpy(values):
    ids = np.array(values, int)
    np.testing.assert_array_equal(compact_ids(ids), np.unique(ids, return_inverse=True)[1])
    expected = [np.flatnonzero(ids == value).tolist() for value in range(1, max(values, default=0) + 1)]
    assert [rows.tolist() for rows in list_group_members(ids - 1)] == expected
