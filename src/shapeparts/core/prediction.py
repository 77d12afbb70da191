"""An estimator's outputs."""

from typing import NamedTuple

import numpy as np


class Prediction(NamedTuple):
    probability: np.ndarray  # (elements, parts), before has/lacks is applied
    has: np.ndarray  # (parts,) probabilities
    extras: dict[str, np.ndarray]


class PointEmbeddings(NamedTuple):
    """A shape's sample as the model sees it, for comparing it with other shapes."""

    points: np.ndarray  # (N, 3) in the model's frame, at a scale that suits its kind of shapes
    point_embeddings: np.ndarray  # (N, D)
    part_embeddings: np.ndarray  # (parts, D) embeddings; NaN for a part that no point has
