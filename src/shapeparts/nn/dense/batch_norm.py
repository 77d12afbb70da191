"""Batch norm and ReLU on dense grids, as one autograd function over the Numba kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from shapeparts.nn.dense import kernels
from shapeparts.nn.modules import to_array

LOWEST_VALUE = -1e30  # replaces -inf, which is undefined under fastmath


def _update_batch_statistics(features: np.ndarray, batch_norm: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the (C,) mean and biased variance of `features`, and update the running statistics of `batch_norm`."""
    mean, mean_square = kernels.compute_masked_moments(features, features, features, LOWEST_VALUE)
    variance = np.maximum(mean_square - mean**2, 0)
    voxel_count = features.size // len(mean)
    unbiased_variance = variance * voxel_count / max(voxel_count - 1, 1)
    running_mean = batch_norm.running_mean.numpy()
    running_variance = batch_norm.running_var.numpy()
    running_mean += batch_norm.momentum * (mean - running_mean)
    running_variance += batch_norm.momentum * (unbiased_variance - running_variance)
    return mean, variance


class BatchNormReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, batch_norm: Any) -> Tensor:
        feature_array = to_array(features)
        if batch_norm.training:
            mean, variance = _update_batch_statistics(feature_array, batch_norm)
        else:
            mean = batch_norm.running_mean.numpy()
            variance = batch_norm.running_var.numpy()
        inverse_std = (variance.astype(np.float64) + batch_norm.eps) ** -0.5
        scale = to_array(weight) * inverse_std
        shift = to_array(bias) - mean * scale
        output = torch.empty(features.shape)
        kernels.apply_affine_relu(feature_array, scale, shift, output.numpy())
        ctx.save_for_backward(features, output)
        ctx.normalization = (mean, inverse_std, scale)
        ctx.uses_batch_statistics = batch_norm.training
        return output

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        features, output = map(to_array, ctx.saved_tensors)
        output_gradient = to_array(gradients[0])
        mean, inverse_std, scale = ctx.normalization
        mean_bias_gradient, mean_product = kernels.compute_masked_moments(output_gradient, output, features, 0.0)
        mean_weight_gradient = (mean_product - mean * mean_bias_gradient) * inverse_std
        # The gradient through the batch mean and variance is an affine function of the features.
        if ctx.uses_batch_statistics:
            feature_scale = -scale * inverse_std * mean_weight_gradient
            shift = -scale * mean_bias_gradient - feature_scale * mean
        else:
            feature_scale = np.zeros_like(scale)
            shift = np.zeros_like(scale)
        input_gradient = torch.empty(features.shape)
        kernels.backpropagate_batch_norm_relu(
            output_gradient, output, features, scale, feature_scale, shift, input_gradient.numpy()
        )
        voxel_count = features.size // len(mean)
        weight_gradient = torch.from_numpy((mean_weight_gradient * voxel_count).astype(np.float32))
        bias_gradient = torch.from_numpy((mean_bias_gradient * voxel_count).astype(np.float32))
        return input_gradient, weight_gradient, bias_gradient, None
