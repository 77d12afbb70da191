"""The studio's accuracy for a simulated user, who fills the largest error with the default tool.

Each of SHAPE_COUNT shapes is painted from nothing, twice: with all its parts, and with one part against the rest. A
click lands in the largest set of elements that have one wrong label, as far as possible from the right ones, even where
that is hidden. The user never resizes a fill, and never uses the brush, and stops at a mean IoU of 0.98.
Choosing the part is not counted as a click. "Others" is the mean IoU on three shapes that were not painted.
"""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.core.supervision import OTHER, UNKNOWN
from shapeparts.io.labels import find_label_files, read_labels
from shapeparts.tasks.studio.annotation_store import AnnotationStore, StudioPaths
from shapeparts.tasks.studio.catalog import ShapeCatalog
from shapeparts.tasks.studio.changes import ChangeSignal
from shapeparts.tasks.studio.fill import Click, select_filled_elements
from shapeparts.tasks.studio.live_model import QUICK_EXAMPLE_COUNT, LiveTrainer
from shapeparts.tasks.studio.shape_edits import paint_elements
from tables.trial import format_count

SHAPE_COUNT = 10
REPORTED_CLICK_COUNTS = np.array([1, 3, 5, 10])
SUFFICIENT_IOU = 0.98
TARGET_ACCURACY = 0.9
TARGET_CLICK_COUNT = 8
OTHER_SHAPE_COUNT = 3
MAX_CANDIDATE_COUNT = 1500
QUADRUPED_MERGES = {"earhorn": "head", "neck": "torso"}


def choose_click(shape, truth, labels):
    """Return the index of the element to click, or None if the user is content."""
    is_wrong = (labels != truth) & (truth != UNKNOWN)
    if compute_mean_iou(shape, truth, labels) >= SUFFICIENT_IOU:
        return None
    pair_indices = np.unique(truth.astype(np.int64) << 32 | labels - OTHER, return_inverse=True)[1]
    is_largest = pair_indices == np.bincount(pair_indices, shape.weights * is_wrong).argmax()
    candidates = subsample_by_stride(np.flatnonzero(is_largest), MAX_CANDIDATE_COUNT)
    centers = shape.compute_element_centers(np.arange(len(shape)))
    return candidates[KDTree(centers[~is_largest]).query(centers[candidates])[0].argmax()]


def compute_mean_iou(shape, truth, labels):
    masks = [(truth == part_id, labels == part_id) for part_id in np.unique(truth[truth >= 0])]
    ious = [shape.weights @ (first & second) / (shape.weights @ (first | second)) for first, second in masks]
    return np.mean(ious) if ious else np.nan


def predict_labels(model, shape):
    return np.take([*model.part_ids, OTHER], model.model.segment(shape).label) if model else np.full(len(shape), OTHER)


def paint_shape(store, trainer, loaded, read_truth, other_shapes):
    """Return the accuracy and the IoU after each click, and the others' IoU after the first click and the last."""
    shape = loaded.shape
    truth = read_truth(shape)
    labels = np.full(len(shape), OTHER)
    scores = []
    models = []
    for _ in range(REPORTED_CLICK_COUNTS[-1]):
        index = choose_click(shape, truth, labels)
        if index is not None:
            click = Click(index, "part", with_repeats=True, label=int(truth[index]))
            paint_elements(store, shape, select_filled_elements(loaded, click, store.snapshot, trainer), click.label)
            models.append(trainer.fit_model(store.snapshot, QUICK_EXAMPLE_COUNT))
            user_labels = store.snapshot.read_labels(shape)
            labels = np.where(user_labels == UNKNOWN, predict_labels(models[-1], shape), user_labels)
        accuracy = np.average(labels == truth, weights=shape.weights * (truth != UNKNOWN))
        scores.append((accuracy, compute_mean_iou(shape, truth, labels)))
    paint_elements(store, shape, np.ones(len(shape), bool), UNKNOWN)
    other_ious = [
        np.ma.masked_invalid(
            [compute_mean_iou(s, read_truth(s), predict_labels(model, s)) for s in other_shapes]
        ).mean()
        for model in (models[0], models[-1])
    ]
    return np.array(scores), np.ma.filled(np.ma.stack(other_ious), np.nan)


def paint_collection(shape_directory, label_directory, merged_parts, trial, work_directory):
    """Return the results of `paint_shape` with all parts, and those with one."""
    catalog = ShapeCatalog(shape_directory, ChangeSignal())
    store = AnnotationStore(catalog, StudioPaths(*(work_directory / name for name in ("t.csv", "labels", ""))), None)
    trainer = LiveTrainer(catalog)
    label_paths = find_label_files(label_directory, catalog.name_index)

    def read_truth(shape, part_id=None):
        labels = read_labels(label_paths[shape.name], shape)
        labels = replace(labels, names=[merged_parts.get(name, name) for name in labels.names])
        store.register_parts(name for name in labels.names if name != "other")
        truth = store.snapshot.convert_labels(labels)
        return truth if part_id is None else np.where(np.isin(truth, [part_id, UNKNOWN]), truth, OTHER)

    rng = np.random.default_rng(trial.seed)
    names = trial.limit_shapes(rng.permutation(sorted(label_paths))[:SHAPE_COUNT])
    shapes = [catalog.load_shape(catalog.keys[name]) for name in names]
    results = [], []
    for position, loaded in enumerate(shapes):
        others = [shapes[(position + offset + 1) % len(shapes)].shape for offset in range(OTHER_SHAPE_COUNT)]
        part_ids = [label for label in np.unique(read_truth(loaded.shape)) if label >= 0]
        results[0].append(paint_shape(store, trainer, loaded, read_truth, others))
        read_part_truth = partial(read_truth, part_id=rng.choice(part_ids))
        # With one part, the two would be the same.
        is_same = len(part_ids) == 1
        results[1].append(results[0][-1] if is_same else paint_shape(store, trainer, loaded, read_part_truth, others))
    return results


def measure_clicks(title, shape_subdirectory, trial, merged_parts=None):
    shape_directory = (trial.data_directory / shape_subdirectory).resolve(strict=True)
    label_directory = shape_directory.with_name("labels")
    with tempfile.TemporaryDirectory() as directory:
        results = paint_collection(shape_directory, label_directory, merged_parts or {}, trial, Path(directory))
    all_part_results, one_part_results = results
    all_part_scores = np.array([scores for scores, _ in all_part_results])
    one_part_scores, other_ious = map(np.array, zip(*one_part_results, strict=True))
    accuracies = all_part_scores[:, :TARGET_CLICK_COUNT, 0]
    return {
        "Collection": title,
        "One part: IoU after 1; 3; 5; 10 clicks": tuple(one_part_scores[:, REPORTED_CLICK_COUNTS - 1, 1].mean(0)),
        "Others, after 1; 10": tuple(np.nanmean(other_ious, 0)),
        "All parts: mean IoU after 1; 3; 5; 10": tuple(all_part_scores[:, REPORTED_CLICK_COUNTS - 1, 1].mean(0)),
        f"Accuracy after {TARGET_CLICK_COUNT}": accuracies[:, -1].mean(),
        f"Shapes at {TARGET_ACCURACY:.0%} by then": format_count(accuracies.max(1) >= TARGET_ACCURACY),
    }


TABLES = {
    "clicks": {
        "cars": partial(measure_clicks, "Kit cars, wheels", "kits/cars/merged"),
        "quadrupeds_4": partial(
            measure_clicks, "PSB quadrupeds, four parts", "psb_FourLeg/shapes", merged_parts=QUADRUPED_MERGES
        ),
        "quadrupeds_6": partial(measure_clicks, "PSB quadrupeds, six parts", "psb_FourLeg/shapes"),
        "fish": partial(measure_clicks, "PSB fish", "psb_Fish/shapes"),
        "octopuses": partial(measure_clicks, "PSB octopuses", "psb_Octopus/shapes"),
        "ants": partial(measure_clicks, "PSB ants", "psb_Ant/shapes"),
        "buckets": partial(measure_clicks, "Artists' buckets", "artist_Bucket/shapes"),
        "step": partial(measure_clicks, "STEP blocks", "step/shapes"),
    },
}
