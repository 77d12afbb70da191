"""Predicting the tags of untagged shapes, and finding wrong tags."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shapeparts as sp
from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.inference.model_fitting import Orientation, align_shapes
from shapeparts.inference.runner import run_batches
from shapeparts.inference.tag_fitting import complete_training_tags
from shapeparts.io.collection import Collection
from shapeparts.methods.tagging.classifier import score_by_kernel
from shapeparts.methods.tagging.completion import CollectionDescriptors, complete_tags, select_confident_tags
from shapeparts.methods.tagging.descriptors import normalize_block
from shapeparts.methods.tagging.review import review_tags
from shapeparts.tasks import training_preview
from shapeparts.tasks.training_data import load_training_set

seeds = st.integers(0, 2**32 - 1)


def generate_descriptors(rng, true_tags, separation):
    rows = rng.normal(size=(len(true_tags), 16))
    rows[:, :4] += separation * true_tags[:, None]
    return CollectionDescriptors(normalize_block(rows), np.empty(0, int), np.empty((0, 0)))


def complete_chair_tags(paths, user_tags):
    """Return the shape names, the user's tags, the completed ones and the log odds, with image features."""
    training_set, files = load_training_set(Collection(paths), user_tags, None, with_untagged=True)
    aligned_set, frame = align_shapes(training_set, Orientation())
    completed_set, log_odds = complete_training_tags(aligned_set, frame, with_images=True)
    return files.shape_names, training_set.supervision.tags, completed_set.supervision.tags, log_odds


def test_ten_tags_are_extended_to_untagged_chairs(chairs):
    paths = [chairs.shapes / f"c{i}.obj" for i in range(60)]
    names, user_tags, tags, log_odds = complete_chair_tags(paths, {f"c{i}": {"arm": i % 2 == 0} for i in range(10)})
    true_tags = np.array([int(name[1:]) % 2 == 0 for name in names])
    is_predicted = (user_tags[:, 0] == UNKNOWN) & (tags[:, 0] != UNKNOWN)
    assert is_predicted.sum() >= 20  # of 50
    assert np.mean(tags[is_predicted, 0] == true_tags[is_predicted]) > 0.85  # chance is 0.5
    review = review_tags(names, ["arm"], user_tags, log_odds)
    assert review.tag_next
    assert all(int(name[1:]) >= 10 for name in review.tag_next)


def test_wrong_tags_among_sixty_chairs_are_flagged_first(chairs):
    flipped_names = {"c3", "c14", "c27", "c40", "c52"}
    user_tags = {f"c{i}": {"arm": (i % 2 == 0) != (f"c{i}" in flipped_names)} for i in range(60)}
    names, tags, _, log_odds = complete_chair_tags([chairs.shapes / f"{name}.obj" for name in user_tags], user_tags)
    suspected_tags = review_tags(names, ["arm"], tags, log_odds).suspected_tags
    assert len(flipped_names & {tag.name for tag in suspected_tags[:8]}) >= 4


def test_train_prints_wrong_tags_and_shapes_to_tag_next(chairs, tmp_path, run_cli):
    lines = [f"c{i},{int((i % 2 == 0) != (i == 7))}\n" for i in range(100)]
    (tmp_path / "tags.csv").write_text("shape,armrest\n" + "".join(lines))
    arguments = chairs.shapes, "--tags", tmp_path / "tags.csv", "--method", "voxels", "--effort", 0.02
    status, stdout, _ = run_cli("train", *arguments, "-o", tmp_path / "m.model")
    assert status == 0
    assert "c7: tagged as having armrest" in stdout
    assert "Tag these next" in stdout
    assert len(sp.load_model(tmp_path / "m.model").training_digests) == 100


@pytest.mark.parametrize(("tag_count", "held_out_count"), [(10, 0), (40, 4)])
def test_accuracy_is_estimated_only_on_enough_user_tags(tag_count, held_out_count, chairs):
    tags = {f"c{i}": {"armrest": i % 2 == 0} for i in range(tag_count)}
    model = sp.train(chairs.shapes, tags=tags, method="voxels", embedding="semantic", effort=0.02)
    assert sum(score.positive_count + score.negative_count for score in model.held_out) == held_out_count


def test_preview_shows_untagged_shapes_after_tagged_ones(few_chairs, tmp_path, monkeypatch):
    names = []

    def record_names(model, requests, *arguments):
        names.extend(request.name for request in requests)
        return run_batches(model, requests, *arguments)

    monkeypatch.setattr(training_preview, "run_batches", record_names)
    tags = {f"c{i}": {"armrest": i % 2 == 0} for i in range(4)}
    sp.train(few_chairs.shapes, tags=tags, method="voxels", effort=0.01, pretrained=False, out=tmp_path / "a.model")
    assert set(names[:4]) == set(tags)
    assert set(names[:8]) == {path.stem for path in few_chairs.shapes.iterdir()}


def test_shapes_that_a_row_filter_excludes_are_not_added_as_untagged(few_chairs, tmp_path):
    lines = [f"c{i},{'?' if i == 4 else 1 - i % 2},{'chair' if i < 5 else 'stool'}\n" for i in range(8)]
    (tmp_path / "tags.csv").write_text("shape,armrest,kind\n" + "".join(lines))
    collection = Collection(few_chairs.shapes)
    _, files = load_training_set(collection, tmp_path / "tags.csv", None, where={"kind": "chair"}, with_untagged=True)
    assert files.shape_names == ["c0", "c1", "c2", "c3", "c4"]


@given(seeds)
def test_score_does_not_depend_on_the_tag_of_its_shape(seed):
    rng = np.random.default_rng(seed)
    tags = np.arange(200) % 2
    blocks = [generate_descriptors(rng, tags, 1).geometry]
    flipped_tags = np.r_[1 - tags[0], tags[1:]]
    assert score_by_kernel(blocks, flipped_tags)[0] == pytest.approx(score_by_kernel(blocks, tags)[0], abs=0.02)


@given(seeds, st.floats(0, 4))
def test_completion_never_inverts_a_tag_or_changes_a_trusted_row(seed, separation):
    rng = np.random.default_rng(seed)
    tags = np.r_[HAS, HAS, LACKS, LACKS, rng.choice([HAS, LACKS, UNKNOWN], 56)]
    is_trusted = rng.random(60) < 0.2
    completed_tags, log_odds = complete_tags(generate_descriptors(rng, tags == HAS, separation), tags, is_trusted)
    assert np.isfinite(log_odds).all()
    assert np.array_equal(completed_tags[is_trusted], tags[is_trusted])
    assert ((completed_tags == tags) | (completed_tags == UNKNOWN) | (tags == UNKNOWN)).all()
    assert min((completed_tags == HAS).sum(), (completed_tags == LACKS).sum()) >= 2


def test_contradicted_tags_are_removed_and_consistent_ones_kept():
    true_tags = np.arange(200) % 2
    is_flipped = np.arange(200) < 10
    descriptors = generate_descriptors(np.random.default_rng(0), true_tags, 3)
    completed_tags, _ = complete_tags(descriptors, true_tags ^ is_flipped, np.zeros(200, bool))
    assert (completed_tags[is_flipped] == UNKNOWN).sum() >= 9
    assert (completed_tags[~is_flipped] == UNKNOWN).sum() <= 2


def test_identical_shapes_give_finite_log_odds():
    block = normalize_block(np.ones((12, 8)))
    tags = np.r_[HAS, HAS, LACKS, LACKS, np.full(8, UNKNOWN)]
    _, log_odds = complete_tags(CollectionDescriptors(block, np.arange(12), block), tags, np.zeros(12, bool))
    assert np.abs(log_odds[4:]).max() < 0.1


def test_larger_side_of_the_threshold_is_tagged_more_fully():
    tags = select_confident_tags(np.arange(100) - 79.5)
    assert np.array_equal(tags, np.repeat([LACKS, UNKNOWN, HAS], [76, 13, 11]))
