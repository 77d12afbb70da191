"""What the tables share: a run's settings, rotated shapes, and scoring."""

import errno
from pathlib import Path
from typing import NamedTuple

import numpy as np
from datasets import LabeledCollection

import shapeparts as sp
from shapeparts.core.metrics import ScoreAccumulator
from shapeparts.core.parts import BACKGROUND_NAME
from shapeparts.io.labels import parse_label_texts


class Trial(NamedTuple):
    data_directory: Path
    seed: int
    effort: float
    max_shape_count: int | None

    def open_collection(self, name, split_column="split"):
        return LabeledCollection(self.data_directory / name, split_column)

    def open_collections(self, pattern, split_column="split"):
        """Return the collections whose names match the glob `pattern`."""
        directories = sorted(self.data_directory.glob(pattern))
        if not directories:
            raise FileNotFoundError(errno.ENOENT, "No collection matches", self.data_directory / pattern)
        return [LabeledCollection(directory, split_column) for directory in directories]

    def limit_shapes(self, names):
        return names[: self.max_shape_count]

    def train_model(self, shapes, **options):
        return sp.train(shapes, seed=self.seed, effort=self.effort, **options)


def draw_axis_basis(rng):
    return np.eye(3)[rng.permutation(3)]


def draw_uniform_basis(rng):
    return np.linalg.qr(rng.normal(size=(3, 3))).Q


def rotate_shapes(shapes, draw_basis):
    """Return a copy of each shape, in a basis from `draw_basis` whose axes have random signs."""
    rng = np.random.default_rng(len(shapes))
    rotated_shapes = []
    for shape in shapes:
        rotation = draw_basis(rng) * rng.choice([-1, 1], 3)
        if np.linalg.det(rotation) < 0:
            rotation = -rotation
        triangles = shape.faces.triangles if shape.faces else None
        rotated_shapes.append(sp.Shape.from_arrays(shape.vertices @ rotation, triangles, name=shape.name))
    return rotated_shapes


def score_results(results, true_labels, by_area=True):
    """Return the `Scores` of `results`, given each shape's label strings by name.

    Unlike `sp.evaluate`, it also scores the parts that no training shape had, which the model always misses.
    """
    model_parts = results[0].parts
    true_parts = {part for result in results for part in np.unique(true_labels[result.shape.name]).tolist()}
    unseen_parts = sorted(true_parts - {*model_parts, BACKGROUND_NAME})
    parts = (*model_parts, *unseen_parts)
    padding = 0, len(unseen_parts)
    accumulator = ScoreAccumulator(parts, other_is_background=True)
    for result in results:
        labels = parse_label_texts(true_labels[result.shape.name].tolist()).map_to_parts(parts)
        weights = result.shape.weights if by_area else np.ones(len(labels))
        probability = np.pad(result.probability, [(0, 0), padding])
        accumulator.add_shape(labels, weights, probability, result.label, np.pad(result.has, padding))
    return accumulator.compute_scores()


def list_part_ious(scores):
    """Return the IoU of each part that a test shape has."""
    return [part_scores.iou for part_scores in scores.parts.values() if part_scores.iou is not None]


def format_count(outcomes):
    """Return how many of the booleans in `outcomes` are true, as text."""
    return f"{sum(outcomes)} of {len(outcomes)}"
