"""Running a training batch on a team of threads.

Batch norm needs sums over all examples, so it divides the instructions into stages. A task is one stage of one example.
Any number of threads claim tasks, and may join at any time. The results do not depend on which thread runs which.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from shapeparts.core.jit import compile_kernel
from shapeparts.nn.sparse.kernels import accumulate_weight_gradients, run_backward, run_forward
from shapeparts.nn.sparse.program import Planes, Program
from shapeparts.nn.vector_ir import VectorEmitter

BATCH_NORM_EPSILON = 1e-5
# A thread polls for about as long as a task takes. Then the task's thread has probably lost its core, so it sleeps.
MAX_POLL_COUNT = 20_000
SLEEP_SECONDS = 1e-4


class BatchPasses:
    """The forward and the backward pass of one batch. Both end when all their tasks have."""

    def __init__(
        self, program: Program, weights: np.ndarray, norm_parameters: np.ndarray, examples: Sequence[Planes]
    ) -> None:
        """`norm_parameters` is (2, channels): batch norm's weights and biases."""
        self._program = program
        self._weights = weights
        self._norm_parameters = norm_parameters
        self._examples = tuple(planes.flatten() for planes in examples)
        level_counts = np.add.reduce([planes.pyramid.voxel_counts for planes in examples])
        self._voxel_counts = level_counts[program.channel_levels]
        channel_count = len(program.channel_levels)
        self._sums = np.zeros((2, len(examples), 2, channel_count), np.float32)  # by pass
        self._affines = np.empty((len(examples), 3, channel_count), np.float32)
        # For each pass: the number of finished tasks, and then each task's claims.
        self._counters = np.zeros((2, 1 + (len(program.stage_starts) - 1) * len(examples)), np.int64)

    def join_forward(self, first_example: int) -> None:
        """Run tasks until the pass ends, preferring the examples from `first_example` on, whose data is in cache."""
        self._join_pass(False, first_example, self._weights)

    def join_backward(self, transposed_weights: np.ndarray, first_example: int) -> None:
        self._join_pass(True, first_example, transposed_weights)

    def accumulate_weight_gradients(self, weight_gradients: np.ndarray, instruction_slice: slice) -> None:
        """Add the gradients of some instructions, after the backward pass."""
        accumulate_weight_gradients(self._program.instructions[instruction_slice], weight_gradients, self._examples)

    def compute_statistics(self) -> np.ndarray:
        """Return the (2, channels) means and variances of batch norm's inputs."""
        means, mean_squares = self._sums[0].sum(0) / self._voxel_counts
        return np.array([means, np.maximum(mean_squares - means**2, 0)])

    def compute_norm_gradients(self, statistics: np.ndarray) -> np.ndarray:
        """Return the gradients of `norm_parameters`, given the result of `compute_statistics`."""
        means, variances = statistics
        totals, product_totals = self._sums[1].sum(0)
        return np.array([(product_totals - means * totals) / np.sqrt(variances + BATCH_NORM_EPSILON), totals])

    def _join_pass(self, is_backward: bool, first_example: int, weights: np.ndarray) -> None:
        program = self._program
        norm_arrays = self._norm_parameters, self._voxel_counts, self._sums, self._affines
        arguments = program.instructions, program.stage_starts, weights, *norm_arrays, self._examples
        while not _run_tasks(is_backward, first_example, self._counters[int(is_backward)], *arguments):
            time.sleep(SLEEP_SECONDS)


@intrinsic
def _fetch_and_add(typing_context: Any, counters: Any, index: Any, increment: Any) -> Any:
    """Add to an int64 atomically, and return its previous value."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(counters)(context, builder, arguments[0]).data
        pointer = VectorEmitter(builder).advance_pointer(data, arguments[1])
        return builder.atomic_rmw("add", pointer, arguments[2], "seq_cst")

    return types.int64(counters, types.int64, types.int64), generate_code


@compile_kernel(_nrt=False, error_model="numpy")
def _run_tasks(
    is_backward: bool,
    first_example: int,
    counters: np.ndarray,
    instructions: np.ndarray,
    stage_starts: np.ndarray,
    weights: np.ndarray,
    norm_parameters: np.ndarray,
    voxel_counts: np.ndarray,
    sums: np.ndarray,
    affines: np.ndarray,
    examples: tuple[tuple[np.ndarray, ...], ...],
) -> bool:
    """Return True when the pass has ended, or False after polling MAX_POLL_COUNT times for a stage to end."""
    stage_count = len(stage_starts) - 1
    for finished_stage_count in range(stage_count):
        stage = stage_count - 1 - finished_stage_count if is_backward else finished_stage_count
        stage_instructions = instructions[stage_starts[stage, 0] : stage_starts[stage + 1, 0]]
        # The batch norm between this stage and the one that ran before it.
        previous_stage = stage + 1 if is_backward else stage
        channels = range(stage_starts[max(0, previous_stage - 1), 1], stage_starts[previous_stage, 1])
        for rank in range(len(examples)):
            n = (first_example + rank) % len(examples)
            if _fetch_and_add(counters, 1 + stage * len(examples) + n, 1):
                continue
            for channel in channels:
                _set_affine(is_backward, norm_parameters, voxel_counts, sums, affines[n], channel)
            values, gradients, starts, level_counts, parent_indices, pairs, pair_starts = examples[n]
            indices = starts, level_counts, parent_indices, pairs, pair_starts
            if is_backward:
                outputs = gradients, sums[1, n]
                run_backward(stage_instructions, weights, affines[n], values, *outputs, np.bool_(False), *indices)
            else:
                run_forward(stage_instructions, weights, affines[n], values, sums[0, n], *indices)
            _fetch_and_add(counters, 0, 1)
        poll_count = 0
        while _fetch_and_add(counters, 0, 0) < (finished_stage_count + 1) * len(examples):
            poll_count += 1
            if poll_count == MAX_POLL_COUNT:
                return False
    return True


@compile_kernel(_nrt=False, no_cpython_wrapper=True, error_model="numpy")
def _set_affine(
    is_backward: bool,
    norm_parameters: np.ndarray,
    voxel_counts: np.ndarray,
    sums: np.ndarray,
    affine: np.ndarray,
    channel: int,
) -> None:
    """Set the column `channel` of `affine` to batch norm's coefficients, from the sums of all examples."""
    mean = square_sum = gradient_sum = product_sum = 0.0
    for n in range(sums.shape[1]):
        mean += sums[0, n, 0, channel]
        square_sum += sums[0, n, 1, channel]
        gradient_sum += sums[1, n, 0, channel]
        product_sum += sums[1, n, 1, channel]
    count = voxel_counts[channel]
    mean /= count
    variance = max(0.0, square_sum / count - mean * mean) + BATCH_NORM_EPSILON
    scale = norm_parameters[0, channel] / np.sqrt(variance)
    affine[0, channel] = scale
    affine[1, channel] = norm_parameters[1, channel] - mean * scale
    if is_backward:
        x_scale = -scale * (product_sum - mean * gradient_sum) / count / variance
        affine[1, channel] = -scale * gradient_sum / count - x_scale * mean
        affine[2, channel] = x_scale
