"""Weighted logistic regression with a Gaussian prior, for a few features.

scikit-learn's LogisticRegression has neither a nonzero prior mean nor a penalty for each coefficient.
"""

import numpy as np
from scipy.special import expit

from shapeparts.core import lazy_scipy


def fit_logistic_regression(
    features: np.ndarray,
    positive_weights: np.ndarray,
    negative_weights: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
) -> np.ndarray:
    """Return the (F,) maximum a posteriori coefficients for (F, N) `features`.

    Sample i counts as a positive with weight `positive_weights[i]` and as a negative with `negative_weights[i]`.
    The prior, with (F,) `prior_mean` and `prior_precision`, bounds the solution for separable classes.
    """
    sample_weights = positive_weights + negative_weights

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = coefficients @ features
        deviation = coefficients - prior_mean
        cross_entropy = positive_weights @ np.logaddexp(0, -logits) + negative_weights @ np.logaddexp(0, logits)
        loss = cross_entropy + prior_precision @ deviation**2 / 2
        gradient = features @ (sample_weights * expit(logits) - positive_weights) + prior_precision * deviation
        return loss, gradient

    return lazy_scipy.optimize.minimize(compute_loss_and_gradient, prior_mean, jac=True).x
