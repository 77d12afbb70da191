"""What the voxel method learns from each kind of supervision, scored on held-out chairs."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import shapeparts as sp
from shapeparts.apps.demo.chairs import PARTS, generate_chair
from shapeparts.core.supervision import UNKNOWN
from shapeparts.geometry.sampling import sample_surface
from shapeparts.io.labels import encode_seg
from shapeparts.methods.voxels import estimator

CLOUD_POINT_COUNT = 1200


def write_labels(path, labels):
    path.write_bytes(encode_seg([*PARTS, "?"], labels))


def read_labels(path):
    return np.array([PARTS.index(name) for name in path.read_text().split()])


def write_clouds(directory, count, seed, get_omitted_parts=lambda shape_index: [], rotate=False):
    """Write cN.xyz and cN.seg for sparse chair clouds, without the parts that `get_omitted_parts(N)` names."""
    rng = np.random.default_rng(seed)
    directory.mkdir()
    for i in range(count):
        shape, face_labels = generate_chair(rng, armrests=True)
        sample = sample_surface(shape, CLOUD_POINT_COUNT)
        points = Rotation.random(rng=rng).apply(sample.points) if rotate else sample.points
        labels = face_labels[sample.element_indices]
        keep_mask = ~np.isin(labels, [PARTS.index(part) for part in get_omitted_parts(i)])
        np.savetxt(directory / f"c{i}.xyz", points[keep_mask], "%.4f")
        write_labels(directory / f"c{i}.seg", labels[keep_mask])
    return directory


def select_clicks(labels, click_count):
    """Return `labels` with all but `click_count` random armrest points and as many leg points set to UNKNOWN."""
    rng = np.random.default_rng(0)
    sparse_labels = np.full_like(labels, UNKNOWN)
    for part_index in PARTS.index("armrest"), PARTS.index("leg"):
        sparse_labels[rng.choice(np.flatnonzero(labels == part_index), click_count)] = part_index
    return sparse_labels


def test_tag_model_localizes_and_classifies_armrests(tag_model, held_out_chairs):
    scores = sp.evaluate(tag_model, held_out_chairs.shapes, held_out_chairs.labels).parts["armrest"]
    assert scores.ap > 0.9
    assert scores.iou > 0.7
    assert scores.tag_accuracy == 1


def test_skipping_views_of_absent_parts_changes_no_label(tag_model, held_out_chairs, monkeypatch):
    shapes = list(map(sp.load, sorted(held_out_chairs.shapes.iterdir())))
    results = tag_model.segment_many(shapes)
    assert any(result.tag_probability.max() < estimator.MAX_ABSENT_PROBABILITY for result in results)
    monkeypatch.setattr(estimator, "MAX_ABSENT_PROBABILITY", 0)
    for result, expected in zip(results, tag_model.segment_many(shapes), strict=True):
        np.testing.assert_array_equal(result.label, expected.label)
        np.testing.assert_allclose(result.probability, expected.probability, atol=0.02)


def test_tag_model_reports_validation_accuracy(tag_model):
    [score] = tag_model.held_out
    assert score.positive_count == score.negative_count == 6
    assert score.accuracy > 0.9


def test_asymmetric_part_is_not_mirrored(tag_model):
    shape, labels = generate_chair(np.random.default_rng(5), armrests=True)
    assert tag_model.segment(shape).pieces == [2]
    center_x = shape.compute_element_centers(np.arange(len(shape)))[:, 0]
    keep_mask = (labels != PARTS.index("armrest")) | (center_x > 0)
    segmentation = tag_model.segment(shape.select_elements(keep_mask))
    assert segmentation.pieces == [1]
    assert (center_x[keep_mask][segmentation.label == 0] > 0).all()


def test_label_model_segments_held_out_chairs(label_model, held_out_chairs):
    assert sp.evaluate(label_model, held_out_chairs.shapes, held_out_chairs.labels).accuracy > 0.92
    assert label_model.is_aligned


def test_doubtful_part_is_absent_after_saving(label_model, held_out_chairs, tmp_path, monkeypatch):
    def compute_logits(executor, voxelizer, points, views):
        probability = np.tile([0.97, 0.01, 0.01, 0.01], (len(views), len(points), 1))
        probability[:, :20] = 0.38, 0.6, 0.01, 0.01
        probability[:, 20:40] = 0.18, 0.01, 0.8, 0.01
        return np.log(probability, dtype=np.float32)

    monkeypatch.setattr(estimator, "compute_point_logits", compute_logits)
    label_model.save(tmp_path / "label.model")
    result = sp.load_model(tmp_path / "label.model").segment(sp.load(held_out_chairs.shapes / "c0.obj"))
    assert result.has.tolist() == [True, False, True, False]


def test_one_model_learns_two_tags_with_missing_values(tmp_path):
    def get_tags(shape_index):
        return {"armrest": shape_index % 2, "back": shape_index // 2 % 2}

    def get_omitted_parts(shape_index):
        return [part for part, has_part in get_tags(shape_index).items() if not has_part]

    train_directory = write_clouds(tmp_path / "train", 80, 0, get_omitted_parts)
    lines = ["shape,armrest,back"]
    for i in range(80):
        armrest_cell = get_tags(i)["armrest"] if i % 7 else ""
        back_cell = get_tags(i)["back"] if i % 5 else ""
        lines.append(f"c{i},{armrest_cell},{back_cell}")
    (tmp_path / "tags.csv").write_text("\n".join(lines))
    model = sp.train(train_directory, tags=tmp_path / "tags.csv", effort=0.3)

    test_directory = write_clouds(tmp_path / "test", 12, 1, get_omitted_parts)
    scores = sp.evaluate(model, test_directory, test_directory)
    assert scores.parts["armrest"].ap > 0.85
    assert scores.parts["back"].ap > 0.85


@pytest.mark.parametrize(("target_part", "click_count"), [("armrest", None), ("leg", 4)])
def test_hints_disambiguate_co_occurring_parts(tmp_path, target_part, click_count):
    train_directory = write_clouds(tmp_path / "train", 40, 0, lambda i: ["leg", "armrest"] if i % 2 else [])
    tags_path = tmp_path / "tags.csv"
    tags_path.write_text(f"shape,{target_part}\n" + "".join(f"c{i},{1 - i % 2}\n" for i in range(40)))
    hint_directory = tmp_path / "hints"
    hint_directory.mkdir()
    for file_name in "c0.seg", "c2.seg", "c4.seg":
        labels = read_labels(train_directory / file_name)
        write_labels(hint_directory / file_name, select_clicks(labels, click_count) if click_count else labels)
    model = sp.train(train_directory, tags=tags_path, labels=hint_directory, effort=0.25)

    test_directory = write_clouds(tmp_path / "test", 6, 1)
    assert sp.evaluate(model, test_directory, test_directory).parts[target_part].ap > 0.85


def test_rotated_shapes_with_partial_labels_train_any_orientation_model(tmp_path):
    train_directory = write_clouds(tmp_path / "train", 40, 0, rotate=True)
    for path in train_directory.glob("*.seg"):
        labels = read_labels(path)
        write_labels(path, np.where(np.arange(len(labels)) % 3 == 0, labels, UNKNOWN))
    model = sp.train(train_directory, labels=train_directory, method="voxels", effort=0.4)
    assert not model.is_aligned

    test_directory = write_clouds(tmp_path / "test", 8, 1, rotate=True)
    assert sp.evaluate(model, test_directory, test_directory).accuracy > 0.8
