"""Hard negative mining, copy-paste augmentation, and the batches that are composed from them."""

from collections import Counter

import numpy as np
import pytest

from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.methods.voxels import negatives, tag_sampler
from shapeparts.methods.voxels.negatives import NegativePool, ShapeDescriptors
from shapeparts.methods.voxels.pseudo_labels import PseudoLabelBank
from shapeparts.methods.voxels.tag_sampler import HARD_NEGATIVE_RATE, PASTE_RATE, POSITIVES_PER_BATCH, TagBatchSampler
from shapeparts.methods.voxels.voxelizer import Voxelizer

ALIGNED_VOXELIZER = Voxelizer(16, 1000, CUBE_ROTATIONS[:1])


def sample_box(low, high, point_count):
    return np.random.default_rng(0).uniform(low, high, (point_count, 3)).astype(np.float32)


# Three bars of different lengths meet at a corner, so that no rotation preserves the shape.
FRAME_POINTS = np.concatenate(
    [
        sample_box([-0.4, -0.4, -0.4], [0.4, -0.35, -0.35], 1500),
        sample_box([-0.4, -0.4, -0.4], [-0.35, 0.3, -0.35], 600),
        sample_box([-0.4, -0.4, -0.4], [-0.35, -0.35, 0.2], 200),
    ]
)
BLOCK_POINTS = sample_box([-0.4] * 3, [0.4] * 3, 500)
PART_POINTS = sample_box([0.1, 0.35, 0], [0.2, 0.45, 0.1], 300)  # outside the frame's bounding box
POSITIVE_POINTS = np.concatenate([FRAME_POINTS, PART_POINTS])
PART_MASK = np.arange(len(POSITIVE_POINTS)) >= len(FRAME_POINTS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_pool(negative_clouds, voxelizer=ALIGNED_VOXELIZER):
    """Return a pool in which the negatives have the shape indices from 1. Shape 0 is a positive."""
    descriptors = ShapeDescriptors([POSITIVE_POINTS, *negative_clouds])
    return NegativePool(descriptors, np.arange(len(negative_clouds)) + 1, voxelizer)


def build_sampler(tags, hints=None, initial_step_count=0, shape_mask=None):
    """Return a sampler for the (N, P) `tags`, and its pseudo-label bank."""
    tags = np.array(tags)
    clouds = [POSITIVE_POINTS if HAS in shape_tags else FRAME_POINTS for shape_tags in tags]
    bank = PseudoLabelBank(tags, clouds)
    sampler = TagBatchSampler(clouds, ALIGNED_VOXELIZER, bank, hints or {}, [initial_step_count] * tags.shape[1])
    sampler.set_training_shapes(tags, np.ones(len(tags), bool) if shape_mask is None else shape_mask)
    return sampler, bank


def sample_batch(sampler, step, rng):
    return [sample_item(rng) for sample_item in sampler.list_samplers(step)]


def sample_positive_indices(sampler, steps, rng):
    batches = [sample_batch(sampler, step, rng) for step in steps]
    return [item.shape_index for batch in batches for item in batch[: 2 * POSITIVES_PER_BATCH : 2]]


def test_box_ignores_sparse_outliers():
    points = BLOCK_POINTS / 2
    points[:2] = [[-0.5], [0.5]]
    [(low, high)] = ShapeDescriptors([points]).boxes
    assert low == pytest.approx([-0.2] * 3, abs=0.02)
    assert high == pytest.approx([0.2] * 3, abs=0.02)


def test_random_negatives_cover_pool(rng):
    pool = build_pool([BLOCK_POINTS, FRAME_POINTS, BLOCK_POINTS])
    assert {pool.sample_random_negative(rng) for _ in range(50)} == {1, 2, 3}


def test_hard_negatives_are_nearest_neighbors(rng, monkeypatch):
    monkeypatch.setattr(negatives, "HARD_NEGATIVE_COUNT", 2)
    pool = build_pool([BLOCK_POINTS, FRAME_POINTS, -FRAME_POINTS, FRAME_POINTS / 2, BLOCK_POINTS])
    assert {pool.sample_hard_negative(FRAME_POINTS, rng) for _ in range(50)} == {2, 4}


def test_pasted_part_follows_scaling_and_translation_of_negative(rng):
    def transform_points(points):
        return points * np.float32([0.6, 1.1, 0.8]) + np.float32([0.05, -0.05, 0])

    pool = build_pool([transform_points(FRAME_POINTS)])
    _, points, pasted_mask = pool.paste_part(POSITIVE_POINTS, PART_MASK, rng)
    assert points == pytest.approx(transform_points(POSITIVE_POINTS), abs=0.005)
    assert (pasted_mask == PART_MASK).all()


@pytest.mark.parametrize("any_orientation", [False, True])
@pytest.mark.parametrize("rotation", CUBE_ROTATIONS[[1, 6, 13]])
def test_pasted_part_follows_rotation_of_negative(rotation, any_orientation, rng):
    symmetries = CUBE_ROTATIONS[:1] if any_orientation else CUBE_ROTATIONS
    pool = build_pool([FRAME_POINTS @ rotation], Voxelizer(16, 1000, symmetries, any_orientation))
    _, points, _ = pool.paste_part(POSITIVE_POINTS, PART_MASK, rng)
    assert points == pytest.approx(POSITIVE_POINTS @ rotation, abs=0.005)


def test_pasted_points_on_negatives_surface_are_not_targets(rng):
    overestimated_mask = PART_MASK.copy()
    overestimated_mask[:50] = True
    _, points, pasted_mask = build_pool([FRAME_POINTS]).paste_part(POSITIVE_POINTS, overestimated_mask, rng)
    assert len(points) == len(FRAME_POINTS) + overestimated_mask.sum()
    assert np.flatnonzero(pasted_mask).tolist() == list(range(len(points) - len(PART_POINTS), len(points)))


@pytest.mark.parametrize("rotation", CUBE_ROTATIONS[[0, 6]])
def test_absence_is_highest_on_part_that_extends_bounding_box(rotation):
    negative_points = (FRAME_POINTS * np.float32([0.8, 1.2, 1])) @ rotation
    pool = build_pool([negative_points], Voxelizer(16, 1000, CUBE_ROTATIONS))
    absence = pool.compute_absence(POSITIVE_POINTS)
    assert absence[PART_MASK].min() > absence[~PART_MASK].max() + 1


def test_batch_pairs_positives_with_negatives_of_each_part(rng):
    tags = np.array([[HAS, LACKS], [LACKS, HAS], [UNKNOWN, UNKNOWN], [LACKS, LACKS], [HAS, HAS]])
    sampler, bank = build_sampler(tags)
    for step in range(10):
        batch = sample_batch(sampler, step, rng)
        assert [tags[item.shape_index, item.part] for item in batch] == [HAS, LACKS] * POSITIVES_PER_BATCH
        assert [item.part for item in batch[::2]] == [0, 1, 0, 1]
        for item in batch:
            assert (item.points == bank.clouds[item.shape_index][item.point_indices]).all()


def test_batches_mix_hard_and_random_negatives(rng, monkeypatch):
    monkeypatch.setattr(negatives, "HARD_NEGATIVE_COUNT", 1)
    sampler, _ = build_sampler([[HAS]] + [[LACKS]] * 20)
    counts = Counter(item.shape_index for step in range(100) for item in sample_batch(sampler, step, rng)[1::2])
    assert len(counts) == 20
    assert max(counts.values()) / counts.total() == pytest.approx(HARD_NEGATIVE_RATE, abs=0.1)


def test_positives_are_visited_equally_and_masked_shapes_never(rng):
    sampler, _ = build_sampler([[HAS], [LACKS]] * 8, shape_mask=np.arange(16) >= 4)
    batches = [sample_batch(sampler, step, rng) for step in range(6)]
    assert min(item.shape_index for batch in batches for item in batch) >= 4
    assert Counter(sample_positive_indices(sampler, range(3), rng)) == dict.fromkeys(range(4, 16, 2), 2)


@pytest.mark.parametrize(
    ("part_mask", "expected_rate"),
    [(PART_MASK, PASTE_RATE), (np.arange(len(PART_MASK)) < 4, 0), (~PART_MASK, 0)],
    ids=["plausible", "too_small", "too_large"],
)
def test_only_plausible_pseudo_label_is_pasted(part_mask, expected_rate, rng):
    sampler, bank = build_sampler([[HAS], [LACKS]])
    bank[0, 0][:] = part_mask
    counterexamples = [item for step in range(50) for item in sample_batch(sampler, step, rng)[1::2]]
    pasted_items = [item for item in counterexamples if item.pasted_mask is not None]
    assert len(pasted_items) / len(counterexamples) == pytest.approx(expected_rate, rel=0.15)
    for item in pasted_items:
        assert (item.pasted_mask == (item.points[:, 1] > 0.33)).all()


def test_pasted_part_comes_from_previous_batch(rng):
    sampler, bank = build_sampler([[HAS]] * 12 + [[LACKS]])
    for shape_index in sample_positive_indices(sampler, [1], rng):
        bank[shape_index, 0][:] = PART_MASK
    batches = [sample_batch(sampler, step, rng) for step in range(4)]
    assert [any(item.pasted_mask is not None for item in batch) for batch in batches] == [False, False, True, False]


def test_early_steps_use_only_hinted_positives(rng):
    hints = {(3, 0): PART_MASK.astype(int), (5, 0): np.full(len(PART_MASK), LACKS)}
    sampler, _ = build_sampler([[HAS]] * 8 + [[LACKS]], hints, initial_step_count=2)
    assert sample_positive_indices(sampler, [0, 1], rng) == [3] * 8
    assert sorted(sample_positive_indices(sampler, [2, 3], rng)) == list(range(8))
    # Every batch ends with a hinted shape, even one whose hint marks only background.
    assert {sample_batch(sampler, step, rng)[-1].shape_index for step in range(2, 22)} == {3, 5}


@pytest.mark.parametrize(("positive_count", "expected_indices"), [(8, {1, 3, 5, 7}), (7, set(range(7)))])
def test_positives_are_sharded_if_each_rank_fills_a_batch(positive_count, expected_indices, rng, monkeypatch):
    monkeypatch.setattr(tag_sampler, "get_world_size", lambda: 2)
    monkeypatch.setattr(tag_sampler, "get_rank", lambda: 1)
    sampler, _ = build_sampler([[HAS]] * positive_count + [[LACKS]])
    assert set(sample_positive_indices(sampler, range(2), rng)) == expected_indices
