"""The canonical frame: rotated shapes, mixed collections and out-of-distribution shapes."""

import logging

import numpy as np
import pytest
from chair_dataset import write_chair_dataset
from scipy.spatial.transform import Rotation

import shapeparts as sp
from shapeparts.geometry.pose.frame_fitting import fit_canonical_frame
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.io.formats.obj import encode_obj

Y_UP_TO_Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # maps +y to +z, and +z to -y


@pytest.fixture
def armchair(held_out_chairs):
    return sp.load(held_out_chairs.shapes / "c0.obj")


def transform_shape(shape, matrix):
    return sp.Shape(shape.vertices @ matrix * 25.4 + 300, shape.faces)


def test_rotated_shape_is_returned_to_canonical_frame(label_model, armchair):
    expected_labels = label_model.segment(armchair).label
    heading = Rotation.from_euler("y", 40, degrees=True).as_matrix()
    for rotation in *CUBE_ROTATIONS, heading, Rotation.random(rng=3).as_matrix():
        result = label_model.segment(transform_shape(armchair, rotation))
        assert np.trace(rotation @ result.turn) > 2.95
        assert not result.warnings
        assert armchair.weights @ (result.label == expected_labels) > 0.93


def sample_two_shelves(rng, upper_fraction):
    points = rng.uniform(-0.5, 0.5, (3000, 3)) * [1, 0, 0.6]
    points[:, 1] = np.where(np.linspace(0, 1, len(points)) < upper_fraction, 0.2, -0.2)
    return points.astype(np.float32)


def test_shape_is_inverted_only_on_clear_evidence():
    rng = np.random.default_rng(0)
    clouds = [sample_two_shelves(rng, rng.uniform(0.7, 0.9)) for _ in range(200)]
    frame = fit_canonical_frame(clouds, "+y", "+z", is_aligned=True)
    assert frame.estimate_rotation(sample_two_shelves(rng, 0.48))[1, 1] == 1
    assert frame.estimate_rotation(sample_two_shelves(rng, 0.2))[1, 1] == -1


def test_assumed_directions_override_estimate(label_model, armchair):
    assert (label_model.canonical_frame.up, label_model.canonical_frame.front) == ("+y", "+z")
    z_up_chair = transform_shape(armchair, Y_UP_TO_Z_UP)
    for directions in {"up": "Z", "front": "-y"}, {"up": "z"}:
        assert (label_model.assuming(**directions).segment(z_up_chair).turn == Y_UP_TO_Z_UP.T).all()
    inverted = label_model.assuming(up="-y", front="z").segment(armchair)
    assert inverted.turn[1, 1] == -1
    assert "unlike" in inverted.warnings[0]
    with pytest.raises(sp.InputError, match="different axes"):
        label_model.assuming(up="z", front="-z")


def test_heading_is_estimated_when_only_up_is_given(label_model, armchair):
    rotation = Rotation.from_euler("y", 45, degrees=True).as_matrix() @ Y_UP_TO_Z_UP
    result = label_model.assuming(up="z").segment(transform_shape(armchair, rotation))
    assert np.trace(rotation @ result.turn) > 2.95


@pytest.mark.parametrize("rotations", [[np.eye(3), np.eye(3), Y_UP_TO_Z_UP], CUBE_ROTATIONS], ids=["y and z", "all"])
def test_mixed_collection_is_aligned(tmp_path, held_out_chairs, rotations):
    dataset = write_chair_dataset(tmp_path / "mixed", count=60, seed=5)
    rng = np.random.default_rng(0)
    for path in sorted(dataset.shapes.iterdir()):
        shape = transform_shape(sp.load(path), rotations[rng.integers(len(rotations))])
        path.write_bytes(encode_obj(shape, np.zeros(len(shape), int), ["chair"]))
    model = sp.train(dataset.shapes, tags=dataset.tags, effort=0.3)
    assert model.is_aligned
    assert sp.evaluate(model, held_out_chairs.shapes, held_out_chairs.labels).parts["armrest"].ap > 0.85


def test_model_trained_as_aligned_rotates_only_on_request(chairs, armchair, tmp_path):
    sp.train(chairs.shapes, tags=chairs.tags, any_orientation=False, effort=0.002).save(tmp_path / "aligned.model")
    model = sp.load_model(tmp_path / "aligned.model")
    z_up_chair = transform_shape(armchair, Y_UP_TO_Z_UP)
    assert (model.segment(z_up_chair).turn == np.eye(3)).all()
    assert (model.assuming(up="z").segment(z_up_chair).turn == Y_UP_TO_Z_UP.T).all()


def test_patch_method_reports_unused_orientation_option(few_chairs, caplog):
    with caplog.at_level(logging.WARNING):
        sp.train(
            few_chairs.shapes / "c0.obj",
            labels=few_chairs.labels,
            method="patches",
            any_orientation=False,
            effort=0.002,
        )
    assert "--aligned" in caplog.text


@pytest.mark.parametrize("model_name", ["tag_model", "patch_model"])
def test_out_of_distribution_shape_gets_warning(request, model_name, held_out_chairs, armchair):
    # This has a chair's layout within its bounding box, so only its proportions are unusual.
    bench = sp.Shape(armchair.vertices * [3.5, 0.7, 1], armchair.faces)
    chairs = list(map(sp.load, held_out_chairs.shapes.iterdir()))
    bench_result, *chair_results = request.getfixturevalue(model_name).segment_many([bench, *chairs])
    assert "unlike" in bench_result.warnings[0]
    assert sum(bool(result.warnings) for result in chair_results) <= 1
