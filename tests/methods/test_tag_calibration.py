"""Calibrating the tag classifier, and filtering noisy tags."""

import numpy as np
import pytest
from scipy.special import expit

from shapeparts.core.supervision import HAS, LACKS, UNKNOWN, Supervision
from shapeparts.methods.voxels.calibration import MAX_CALIBRATION_COUNT, filter_noisy_tags, fit_calibration

FILTER_THRESHOLD = 2


def build_supervision(tags, class_weights=1):
    return Supervision("tags", tuple(f"part{i}" for i in range(tags.shape[1])), tags, {}, class_weights)


def build_tags(positive_count, negative_count):
    return np.repeat([HAS, LACKS], [positive_count, negative_count])[:, None]


def compute_constant_features(shape_indices):
    """Return features that carry no information, so that only the bias can fit the tags."""
    return np.tile([[0.0], [0], [1]], (len(shape_indices), 1, 1))


def filter_contradicted_tags(tags, contradictions):
    """Return the shape indices that lose their tag, given the log odds against some tags, by shape index."""
    agreements = np.full(tags.shape, 5.0)
    agreements[list(contradictions), 0] = -np.array(list(contradictions.values()))
    log_odds = np.where(tags == HAS, agreements, -agreements)
    shape_indices = np.arange(len(tags))[::-1]
    filter_noisy_tags(tags, shape_indices, log_odds[shape_indices], FILTER_THRESHOLD)
    return np.flatnonzero(tags == UNKNOWN).tolist()


def test_calibration_corrects_each_parts_logit_offset():
    rng = np.random.default_rng(0)
    tags = rng.choice([HAS, LACKS], (200, 2))
    pooled_logits = np.where(tags == HAS, 1, -1) + np.array([2, -2]) + rng.normal(0, 0.1, tags.shape)
    features = np.stack([pooled_logits, pooled_logits, np.ones(tags.shape)], 1)
    calibration = fit_calibration(build_supervision(tags), lambda shape_indices: features[shape_indices])
    assert (((calibration * features).sum(1) > 0) == (tags == HAS)).all()


@pytest.mark.parametrize(("class_weights", "expected_frequency"), [(1, 0.1), (np.array([1, 11]), 0.01)])
def test_calibration_recovers_class_frequency_despite_quota(class_weights, expected_frequency):
    supervision = build_supervision(build_tags(100, 900), class_weights)
    calibration = fit_calibration(supervision, compute_constant_features)
    assert expit(calibration[2, 0]) == pytest.approx(expected_frequency, rel=0.05)


def test_calibration_evaluates_a_quota_of_masked_tagged_shapes():
    tags = np.repeat([HAS, UNKNOWN, LACKS], [100, 100, 1000])[:, None]
    shape_mask = np.arange(len(tags)) % 2 == 0
    requested_indices = []

    def record_request(shape_indices):
        requested_indices.extend(shape_indices)
        return compute_constant_features(shape_indices)

    fit_calibration(build_supervision(tags), record_request, shape_mask)
    assert shape_mask[requested_indices].all()
    requested_tags = tags[requested_indices, 0].tolist()
    assert [requested_tags.count(value) for value in (HAS, UNKNOWN, LACKS)] == [50, 0, MAX_CALIBRATION_COUNT]


def test_filter_removes_tags_contradicted_beyond_threshold():
    contradictions = {0: 4, 1: 4, 2: 1.8, 50: 4, 51: 4, 52: 1.8}
    assert filter_contradicted_tags(build_tags(50, 50), contradictions) == [0, 1, 50, 51]


def test_filter_retains_expected_number_of_hard_examples():
    assert filter_contradicted_tags(build_tags(50, 50), dict.fromkeys([0, 1, 50, 51], 9)) == []


def test_filter_removes_limited_fraction_in_order_of_contradiction():
    contradictions = {0: 3, 1: 9, 2: 4, 3: 8, 4: 5, 5: 6}
    assert filter_contradicted_tags(build_tags(20, 50), contradictions) == [1, 3]


def test_filter_keeps_rare_class_whole():
    assert filter_contradicted_tags(build_tags(10, 50), dict.fromkeys(range(8), 9)) == []
