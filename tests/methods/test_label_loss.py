"""The gradient of the loss for point labels."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from shapeparts.methods.voxels.label_objective import IOU_SMOOTHING, compute_loss_gradient


@given(st.integers(0, 1000), st.sampled_from([0, 0.02, 1]))
def test_gradient_is_that_of_cross_entropy_minus_soft_iou(seed, label_rate):
    rng = np.random.default_rng(seed)
    logits = torch.tensor(rng.normal(0, 3, (20, 4)), requires_grad=True)
    label_counts = torch.tensor(rng.poisson(label_rate, (20, 4)) * [1.0, 1, 1, 0])
    probability = logits.softmax(1)
    cross_entropy = -(label_counts * probability.log()).sum() / label_counts.sum().clamp(min=IOU_SMOOTHING)
    intersections = (probability * label_counts).sum(0)
    unions = label_counts.sum(0) + label_counts.sum(1) @ probability - intersections
    soft_iou = ((intersections + IOU_SMOOTHING) / (unions + IOU_SMOOTHING)).mean()
    [expected_gradient] = torch.autograd.grad(cross_entropy - soft_iou, logits)
    gradient = compute_loss_gradient(logits.detach().numpy(), label_counts.numpy())
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-8)
