"""Selecting the parts that lie along the line segment between two parts, given only distances."""

from dataclasses import replace

import numpy as np

from shapeparts.core import lazy_scipy
from shapeparts.retrieval.neighbors import Metric, PartDescriptorTable, PartQuery


def compute_segment_length(table: PartDescriptorTable, start: PartQuery, end: PartQuery, metric: Metric) -> float:
    """Return the distance between two parts, which need not be rows of `table`."""
    end_table = replace(table, clouds=end.cloud[None], embeddings=end.embedding[None])
    return end_table.compute_distances(start, metric, np.array([0]))[0]


def project_onto_segment(
    start_distances: np.ndarray, end_distances: np.ndarray, length: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N,) positions along a segment and (N,) offsets from its line, both in units of its `length`.

    They follow from each point's distances to the two endpoints, by the law of cosines.
    """
    positions = (start_distances**2 - end_distances**2) / (2 * length**2) + 0.5
    squared_offsets = (start_distances / length) ** 2 - positions**2
    # Chamfer distance is not Euclidean, so a squared offset can be negative.
    return positions, np.sqrt(np.maximum(squared_offsets, 0))


def select_waypoints(positions: np.ndarray, offsets: np.ndarray, count: int, excluded_rows: list[int]) -> np.ndarray:
    """Return up to `count` distinct rows, nearest to evenly spaced interior points of the segment, by position."""
    interior_rows = np.flatnonzero((positions > 0) & (positions < 1))
    candidates = interior_rows[~np.isin(interior_rows, excluded_rows)]
    target_positions = np.linspace(0, 1, min(count, len(candidates)) + 2)[1:-1, None]
    costs = np.square(positions[candidates] - target_positions) + np.square(offsets[candidates])
    _, assignment = lazy_scipy.optimize.linear_sum_assignment(costs)
    rows = candidates[assignment]
    return rows[np.argsort(positions[rows])]
