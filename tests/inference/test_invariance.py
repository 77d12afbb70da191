"""A result does not depend on a shape's placement, its element order, outliers, or the other shapes."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import shapeparts as sp
from shapeparts.apps.demo.chairs import generate_chair
from shapeparts.geometry.sampling import sample_surface

seeds = st.integers(0, 2**32 - 1)
few_examples = settings(max_examples=8)


@pytest.fixture(scope="module", params=["tag_model", "label_model", "region_model", "patch_model"])
def model(request):
    return request.getfixturevalue(request.param)


def generate_armchair(seed):
    return generate_chair(np.random.default_rng(seed), armrests=True)[0]


def assert_same_result(model, shape, actual_labels, min_agreement):
    expected_labels = model.segment(shape).label
    assert shape.weights @ (actual_labels == expected_labels) > min_agreement
    # The agreement alone could pass with the small armrests lost.
    expected_mask = expected_labels == model.parts.index("armrest")
    assert shape.weights @ (expected_mask & (actual_labels == expected_labels)) >= 0.7 * shape.weights @ expected_mask


@few_examples
@given(seeds, st.sampled_from([1e-3, 1 / 25.4, 1, 1000]), st.tuples(*[st.floats(-1e4, 1e4)] * 3))
def test_result_is_invariant_to_unit_and_translation(model, seed, scale, translation):
    shape = generate_armchair(seed)
    labels = model.segment(sp.Shape((shape.vertices + translation) * scale, shape.faces)).label
    assert_same_result(model, shape, labels, 0.95)


def test_patches_of_a_symmetric_mesh_are_invariant_to_its_placement(patch_model):
    shape = generate_armchair(0)
    moved_shape = sp.Shape(Rotation.random(rng=0).apply(shape.vertices + 1.5) / 1000, shape.faces)
    np.testing.assert_array_equal(*(patch_model.segment(item).extras["patch"] for item in (shape, moved_shape)))


@few_examples
@given(seeds, st.floats(0, 360))
def test_result_is_invariant_to_rotation_about_up_axis(model, seed, degrees):
    shape = generate_armchair(seed)
    vertices = Rotation.from_euler("y", degrees, degrees=True).apply(shape.vertices)
    assert_same_result(model, shape, model.segment(sp.Shape(vertices, shape.faces)).label, 0.9)


@few_examples
@given(seeds)
def test_result_is_invariant_to_face_order(model, seed):
    shape = generate_armchair(seed)
    order = np.random.default_rng(seed).permutation(len(shape))
    labels = model.segment(sp.Shape.from_arrays(shape.vertices, shape.faces.triangles[order])).label
    assert_same_result(model, shape, labels[np.argsort(order)], 0.95)


@few_examples
@given(seeds, st.sampled_from([3, 30, 1e4]))
def test_result_is_invariant_to_distant_triangle(model, seed, distance):
    shape = generate_armchair(seed)
    speck = distance * Rotation.random(rng=seed).apply([1, 0, 0]) + np.eye(3) / 1000
    triangles = np.r_[shape.faces.triangles, [len(shape.vertices) + np.arange(3)]]
    labels = model.segment(sp.Shape.from_arrays(np.r_[shape.vertices, speck], triangles)).label
    assert_same_result(model, shape, labels[:-1], 0.97)


@few_examples
@given(seeds, st.integers(1, 20))
def test_result_is_invariant_to_outlier_points(tag_model, seed, outlier_count):
    points = sample_surface(generate_armchair(seed), 2500).points.astype(float)
    outlier_points = np.random.default_rng(seed).uniform(-20, 20, (outlier_count, 3))
    labels = tag_model.segment(sp.Shape(np.r_[points, outlier_points])).label
    assert_same_result(tag_model, sp.Shape(points), labels[: len(points)], 0.999)


@settings(max_examples=3)
@given(seeds)
def test_result_is_independent_of_other_shapes(model, seed):
    """The other shapes agree on another up axis, which must not be taken as evidence about the first."""
    shape = generate_armchair(seed)
    others = [generate_armchair(seed + n) for n in range(1, 11)]
    rotated_others = [sp.Shape(other.vertices[:, [2, 0, 1]], other.faces) for other in others]
    expected = model.segment(shape)
    actual = model.segment_many([*rotated_others, shape])[-1]
    assert (actual.turn == expected.turn).all()
    assert actual.probability == pytest.approx(expected.probability, abs=1e-5)


@settings(max_examples=3)
@given(st.permutations(range(8)))
def test_model_is_independent_of_file_order(chairs, order):
    def train_on(indices):
        paths = [chairs.shapes / f"c{index}.obj" for index in indices]
        return sp.train(paths, tags=chairs.tags, effort=0.003, device="cpu").serialize()

    assert train_on(order) == train_on(range(8))


def test_noisy_partial_scan_gets_labels_of_its_mesh(label_model, held_out_chairs):
    shape = sp.load(held_out_chairs.shapes / "c0.obj")
    rng = np.random.default_rng(0)
    corners = shape.vertices[shape.faces.triangles]
    size = np.ptp(shape.vertices, axis=0).max()
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    # The density grows with height, and the faces that point along -x are missing.
    density = shape.weights * np.exp(3 * corners[:, 0, 1] / size) * (normals[:, 0] >= -1e-9)
    face_indices = rng.choice(len(shape), 200_000, p=density / density.sum())
    points = np.einsum("nk,nkd->nd", rng.dirichlet([1, 1, 1], len(face_indices)), corners[face_indices])
    points += rng.normal(0, 0.004 * size, points.shape)
    points[:200] = rng.uniform(-5, 5, (200, 3)) * size
    expected_labels = label_model.segment(shape).label[face_indices]
    assert (label_model.segment(sp.Shape(points)).label == expected_labels).mean() > 0.94
