"""The terms of the tag loss, and their sum."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import softplus

from shapeparts.core.supervision import HAS, LACKS, UNKNOWN
from shapeparts.geometry.pose.symmetry import CUBE_ROTATIONS
from shapeparts.methods.voxels import tag_loss
from shapeparts.methods.voxels.tag_loss import Term
from shapeparts.methods.voxels.voxelizer import Voxelizer


@given(st.integers(0, 1000))
def test_gradient_is_that_of_weighted_sum_of_mean_cross_entropies(seed):
    rng = np.random.default_rng(seed)
    cloud = Voxelizer(4, 50, CUBE_ROTATIONS[:1]).voxelize_view(rng.uniform(-0.5, 0.5, (50, 3)))
    logits = torch.tensor(rng.normal(size=(len(cloud.voxels.coordinates), 2)), requires_grad=True)
    mask = np.r_[True, rng.random(49) < 0.5]
    terms = [
        Term(2, mask),
        Term(9, 1, np.zeros(50, bool)),
        Term(0.5, 1, mask),
        Term(3, 0, np.arange(5), is_evidence=True),
    ]
    point_logits = logits[cloud.point_voxel_indices.astype(int)].T
    part, evidence = point_logits
    loss = (
        2 * softplus(torch.where(torch.tensor(mask), -part, part)).mean()
        + 0.5 * softplus(-part[mask]).mean()
        + 3 * softplus(evidence[:5]).mean()
    )
    [expected_gradient] = torch.autograd.grad(loss, logits)
    probability = point_logits.detach().sigmoid().float().contiguous().numpy()
    np.testing.assert_allclose(tag_loss.compute_loss_gradient(probability, terms, cloud), expected_gradient, atol=1e-6)


@pytest.mark.parametrize(("part_size", "expected_count"), [(10, 10), (100, 30)])
def test_seeds_stay_within_a_small_part(part_size, expected_count):
    scores = np.where(np.arange(1000) < part_size, 3.0, -3.0)
    seed_indices = tag_loss.select_seeds(scores)
    assert len(seed_indices) == expected_count
    assert seed_indices.max() < part_size


def test_hint_term_omits_unknown_points():
    [term] = tag_loss.list_hint_terms(np.array([HAS, UNKNOWN, LACKS, UNKNOWN]))
    assert term.selection.tolist() == [True, False, True, False]
    assert term.target.tolist() == [1, 0]
