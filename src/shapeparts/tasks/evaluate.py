"""The `evaluate` command: a model's scores against ground-truth labels."""

import logging
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shapeparts.core.errors import InputError, format_list
from shapeparts.core.metrics import ScoreAccumulator, Scores
from shapeparts.geometry.sampling import sample_surface
from shapeparts.inference.model import Model
from shapeparts.inference.runner import ShapeRequest, run_batches
from shapeparts.inference.segmentation import Segmentation
from shapeparts.io.collection import Collection, PathLike, Paths
from shapeparts.io.labels import (
    find_label_files,
    includes_any_part,
    read_labels,
    read_shapenet_subset,
    report_unmatched_labels,
)
from shapeparts.runtime.progress import ProgressCallback, ignore_progress

logger = logging.getLogger(__name__)

MAX_LISTED_PART_COUNT = 12


class _LabeledPrediction(NamedTuple):
    label_names: list[str]  # those in the shape's label file
    is_training_shape: bool
    # The arguments of `ScoreAccumulator.add_shape`.
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def evaluate(
    model: Model,
    shapes: Paths,
    labels: PathLike,
    *,
    subset: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Scores:
    """Score the model on the shapes that have labels. `subset` is one of ShapeNet-part's lists: train, val or test."""
    collection = Collection(shapes)
    label_paths = _select_label_files(collection, Path(labels), subset)
    requests = (ShapeRequest(name, collection.paths[name], label_path=path) for name, path in label_paths.items())

    @cache
    def get_category(top_directory: str) -> str:
        return top_directory if top_directory and len(collection.find_names(top_directory)) > 1 else ""

    accumulator = ScoreAccumulator(model.parts, other_is_background=model.supervision_kind == "tags")
    label_names: set[str] = set()
    errors = {}
    training_names = []
    completed_count = 0
    progress("Scoring", completed_count, len(label_paths))
    for responses in run_batches(model, requests, len(label_paths), _pair_with_labels):
        for request, output, _ in responses:
            if isinstance(output, InputError):
                errors[request.name] = str(output)
                continue
            label_names.update(output.label_names)
            if output.is_training_shape:
                training_names.append(request.name)
            top_directory, separator, _ = request.name.partition("/")
            accumulator.add_shape(*output.arrays, get_category(top_directory) if separator else "")
        completed_count += len(responses)
        progress("Scoring", completed_count, len(label_paths))

    if len(errors) == len(label_paths):
        raise InputError(next(iter(errors.values())))
    _validate_label_names(label_names, model.parts)
    scores = accumulator.compute_scores()
    if training_names:
        message = "%d of the %d scored shapes are training shapes (%s), so the scores overstate accuracy on new shapes."
        logger.warning(message, len(training_names), scores.shapes, format_list(training_names))
    return replace(scores, skipped=errors, training_shapes=tuple(training_names))


def _select_label_files(collection: Collection, label_directory: Path, subset: str | None) -> dict[str, Path]:
    label_paths = find_label_files(label_directory, collection)
    if not subset:
        return label_paths
    subset_ids = read_shapenet_subset(label_directory, subset)
    label_paths = {name: path for name, path in label_paths.items() if collection.paths[name].stem in subset_ids}
    if not label_paths:
        raise InputError(f"None of the labeled shapes is in the {subset} list.")
    return label_paths


def _pair_with_labels(model: Model, request: ShapeRequest, segmentation: Segmentation) -> _LabeledPrediction:
    """Read the shape's ground truth. This runs on a worker."""
    assert request.label_path
    labels = read_labels(request.label_path, segmentation.shape)
    true_labels = labels.map_to_parts(model.parts)
    arrays = (true_labels, segmentation.shape.weights, segmentation.probability, segmentation.label, segmentation.has)
    # The estimator's own sample may be of another type than the training set's.
    is_training_shape = sample_surface(segmentation.shape).compute_digest() in model.training_digests
    return _LabeledPrediction(labels.names, is_training_shape, arrays)


def _validate_label_names(label_names: set[str], parts: tuple[str, ...]) -> None:
    if not includes_any_part(label_names, parts):
        raise InputError(
            f"No label names one of the model's parts ({format_list(parts, MAX_LISTED_PART_COUNT)}): the labels are "
            f"{format_list(sorted(label_names), MAX_LISTED_PART_COUNT) or 'all unknown'}. "
            "Rename them, or the tag's column."
        )
    report_unmatched_labels(label_names, parts)
