"""Muon for weight matrices and AdamW for the other parameters, with linear warmup and linear decay.

It converges faster than Adam alone in short runs. It runs on the host, which for so few parameters costs less than
launching GPU kernels. benchmarks/library_alternatives_training.py compares it with torch.optim.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from shapeparts.core.jit import compile_kernel
from shapeparts.runtime.threads import call_in_threads

MOMENTUM = 0.9
SECOND_MOMENT_DECAY = 0.99
WEIGHT_DECAY = 0.05
EPSILON = 1e-8
INITIAL_RATE_FACTOR = 0.04
WARMUP_FRACTION = 0.1
DECAY_FRACTION = 0.7
UPDATE_RMS = 0.2  # of an orthogonalized update; about that of Adam's, so that both use one learning rate
EIGENVALUE_DAMPING = 1e-4  # relative to the trace


class Matrix(NamedTuple):
    """A row-major matrix within the parameters."""

    span: slice
    column_count: int


class Muon:
    """Updates the flat float32 `parameters` in place. `moments` (2, N) is the entire state that a checkpoint needs."""

    def __init__(self, parameters: np.ndarray, matrices: Sequence[Matrix]) -> None:
        self._parameters = parameters
        self._matrices = matrices
        adam_mask = np.ones(len(parameters), bool)
        for matrix in matrices:
            adam_mask[matrix.span] = False
        self._adam_indices = np.flatnonzero(adam_mask)
        self.moments = np.zeros((2, len(parameters)), np.float32)

    def step(
        self,
        gradient: np.ndarray,
        learning_rate: float,
        step_number: int,
        step_count: int,
        before_matrix: Callable[[int], None] = lambda n: None,
    ) -> None:
        """Apply update `step_number` (from 1) of `step_count`.

        The matrices are updated concurrently. `before_matrix(n)` may fill in the gradient of matrix n: one thread then
        computes a gradient without the GIL while another holds it for an update.
        """
        rate = learning_rate * _compute_rate_factor((step_number - 1) / step_count)

        def update_matrix(n: int) -> None:
            before_matrix(n)
            self._update_matrix(gradient, rate, self._matrices[n])

        matrix_tasks = (partial(update_matrix, n) for n in range(len(self._matrices)))
        call_in_threads(partial(self._update_by_adam, gradient, rate, step_number), *matrix_tasks)

    def _update_matrix(self, gradient: np.ndarray, rate: float, matrix: Matrix) -> None:
        span, column_count = matrix
        direction = _advance_momentum(gradient[span], self.moments[0, span]).reshape(-1, column_count)
        update = _orthogonalize_matrix(direction, rate * UPDATE_RMS * len(direction) ** 0.5)
        parameters = self._parameters[span]
        parameters *= 1 - rate * WEIGHT_DECAY
        parameters -= update.ravel()

    def _update_by_adam(self, gradient: np.ndarray, rate: float, step_number: int) -> None:
        indices = self._adam_indices
        gradient = gradient[indices]
        first_moment, second_moment = self.moments[:, indices]
        first_moment += (1 - MOMENTUM) * (gradient - first_moment)
        second_moment += (1 - SECOND_MOMENT_DECAY) * (gradient**2 - second_moment)
        self.moments[:, indices] = first_moment, second_moment
        deviation = np.sqrt(second_moment / (1 - SECOND_MOMENT_DECAY**step_number)) + EPSILON
        direction = first_moment / (1 - MOMENTUM**step_number) / deviation
        self._parameters[indices] -= rate * (WEIGHT_DECAY * self._parameters[indices] + direction)


def _compute_rate_factor(completed_fraction: float) -> float:
    """Return the trapezoidal schedule's multiplier for the learning rate."""
    warmup_factor = INITIAL_RATE_FACTOR + completed_fraction / WARMUP_FRACTION
    decay_factor = (1 - completed_fraction) / DECAY_FRACTION
    return min(warmup_factor, 1, decay_factor)


@compile_kernel()
def _advance_momentum(gradient: np.ndarray, momentum: np.ndarray) -> np.ndarray:
    """Update `momentum`, and return the Nesterov momentum."""
    direction = np.empty(len(momentum), np.float32)
    for i in range(len(direction)):
        momentum[i] += np.float32(1 - MOMENTUM) * (gradient[i] - momentum[i])
        direction[i] = gradient[i] + np.float32(MOMENTUM) * (momentum[i] - gradient[i])
    return direction


def _orthogonalize_matrix(matrix: np.ndarray, singular_value: float) -> np.ndarray:
    """Return `matrix` with its singular values set to about `singular_value`. Damping keeps negligible ones small."""
    if len(matrix) < matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T, singular_value).T
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    eigenvalues = np.maximum(eigenvalues, 0)
    scales = singular_value / np.sqrt(eigenvalues + (EIGENVALUE_DAMPING * eigenvalues.sum() + 1e-30))
    return matrix @ (eigenvectors * scales @ eigenvectors.T)
