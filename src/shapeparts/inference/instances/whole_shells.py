"""Keeping each shell of a mesh in one part, for collections in which an artist modeled every instance separately."""

import numpy as np

from shapeparts.core.prediction import Prediction
from shapeparts.core.shape import Shape
from shapeparts.core.supervision import UNKNOWN
from shapeparts.geometry.shells import label_shells
from shapeparts.methods.estimator import estimate_presence


def has_whole_shells(shape: Shape, labels: np.ndarray) -> bool:
    """Return whether `shape` is a mesh whose (E,) `labels` are all known, vary, and are constant on each shell."""
    if not shape.faces or shape.faces.is_cad or UNKNOWN in labels or not np.ptp(labels):
        return False
    shell_ids = _label_face_shells(shape)
    shell_labels = np.empty(shell_ids.max() + 1, labels.dtype)
    shell_labels[shell_ids] = labels
    return np.array_equal(shell_labels[shell_ids], labels)


def pool_over_shells(shape: Shape, prediction: Prediction) -> Prediction:
    """Return `prediction` with each face's label scores replaced by their mean over its shell.

    A mesh whose shells would all get one label has its parts fused, and keeps its scores.
    """
    if not shape.faces or shape.faces.is_cad:
        return prediction
    shell_ids = _label_face_shells(shape)
    weights = shape.weights + 1e-15
    score_sums = np.column_stack([np.bincount(shell_ids, weights * scores) for scores in prediction.label_scores.T])
    shell_scores = score_sums / np.maximum(np.bincount(shell_ids, weights), 1e-300)[:, None]
    if not np.ptp(shell_scores.argmax(1)):
        return prediction
    scores = shell_scores.astype(np.float32)[shell_ids]
    return prediction._replace(label_scores=scores, tag_probability=estimate_presence(prediction.probability, scores))


def _label_face_shells(shape: Shape) -> np.ndarray:
    assert shape.faces
    return label_shells(shape.vertices, shape.faces.triangles, shape.faces.triangle_face_indices)
