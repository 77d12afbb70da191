"""Parts from a few labeled examples, and from many."""

from functools import partial

import numpy as np
from datasets import shuffle_names

from tables.trial import draw_uniform_basis, list_part_ious, rotate_shapes, score_results

ARTIST_CANDIDATE_COUNT = 6
ARTIST_EXAMPLE_COUNT = 3  # these are never tested, so that fewer examples have the same test shapes
ARTIST_TEST_COUNT = 16
CAD_EXAMPLE_COUNT = 20


def score_training(
    trial,
    collection,
    train_names,
    test_names,
    *,
    subdirectory="labels",
    with_test_shapes=False,
    by_area=True,
    is_rotated=False,
    pretrained=True,
):
    """Train on `train_names` and return the `Scores` of `test_names`, which `with_test_shapes` adds unlabeled."""
    train_names = trial.limit_shapes(train_names)
    test_names = trial.limit_shapes(test_names)
    train_shapes = collection.load_shapes(train_names)
    test_shapes = collection.load_shapes(test_names)
    if is_rotated:
        train_shapes = rotate_shapes(train_shapes, draw_uniform_basis)
        test_shapes = rotate_shapes(test_shapes, draw_uniform_basis)
    if with_test_shapes:
        train_shapes += test_shapes
    train_labels = collection.read_label_arrays(train_names, subdirectory)
    model = trial.train_model(train_shapes, labels=train_labels, pretrained=pretrained)
    true_labels = collection.read_label_arrays(test_names, subdirectory)
    return score_results(model.segment_many(test_shapes), true_labels, by_area)


def split_artist_shapes(collection, seed):
    """Return the examples, each of which adds the most parts to those before it, and the test shapes."""
    names = shuffle_names(collection.names, seed)
    missing_parts = {name: set(collection.read_labels(name)) for name in names[:ARTIST_CANDIDATE_COUNT]}
    example_names = []
    for _ in range(ARTIST_EXAMPLE_COUNT):
        example_names.append(max(missing_parts, key=lambda name: len(missing_parts[name])))
        added_parts = missing_parts.pop(example_names[-1])
        for parts in missing_parts.values():
            parts -= added_parts
    return example_names, [name for name in names if name not in example_names][:ARTIST_TEST_COUNT]


def measure_artist_models(example_count, pretrained, trial):
    category_ious = []
    for collection in trial.open_collections("artist_*"):
        example_names, test_names = split_artist_shapes(collection, trial.seed)
        train_names = example_names[:example_count]
        scores = score_training(
            trial, collection, train_names, test_names, with_test_shapes=True, pretrained=pretrained
        )
        category_ious.append(list_part_ious(scores))
    return {
        "Examples": example_count,
        "Image features": "Yes" if pretrained else "No",
        "Categories": len(category_ious),
        "Part IoU": np.mean(list(map(np.mean, category_ious))),
        "Worst part's IoU": np.mean(list(map(min, category_ious))),
    }


def get_example_cells(title, example_count, metric_name, score):
    return {"Set": title, "Examples": example_count, "Metric": metric_name, "Score": score}


def measure_cad_meshes(trial):
    collection = trial.open_collection("cad")
    train_names = collection.list_split("train")[:CAD_EXAMPLE_COUNT]
    scores = score_training(trial, collection, train_names, collection.test_names)
    return get_example_cells("MFCAD, as meshes", len(train_names), "Part IoU", np.mean(list_part_ious(scores)))


def measure_step_files(trial):
    collection = trial.open_collection("step")
    test_names = collection.names[1::3]
    train_names = [name for name in collection.names if name not in test_names]
    scores = score_training(trial, collection, train_names, test_names, by_area=False)
    return get_example_cells("MFCAD, as STEP files", len(train_names), "Accuracy, by CAD face", scores.accuracy)


def measure_tooth_positions(trial):
    collection = trial.open_collection("teeth")
    train_names = collection.train_names
    scores = score_training(trial, collection, train_names, collection.test_names, subdirectory="instances")
    title = "Teeth by position, 14 parts and the gum"
    return get_example_cells(title, len(train_names), "Part IoU", np.mean(list_part_ious(scores)))


def measure_psb(example_count, trial):
    accuracies = []
    for collection in trial.open_collections("psb_*"):
        names = shuffle_names(collection.names, trial.seed)
        accuracies.append(score_training(trial, collection, names[:example_count], names[example_count:]).accuracy)
    return get_example_cells(f"PSB, {len(accuracies)} categories", example_count, "Accuracy", np.mean(accuracies))


def measure_standard_splits(title, pattern, trial, split_column="split", published_score="", is_rotated=False):
    category_scores = [
        score_training(trial, collection, collection.list_split("train"), collection.test_names, is_rotated=is_rotated)
        for collection in trial.open_collections(pattern, split_column)
    ]
    mious = [scores.instance_miou for scores in category_scores]
    return {
        "Set": title,
        "Categories": len(category_scores),
        "Accuracy": np.mean([scores.accuracy for scores in category_scores]),
        "Instance mIoU": np.average(mious, weights=[scores.shapes for scores in category_scores]),
        "Tags2Parts": published_score,
    }


measure_small_splits = partial(measure_standard_splits, split_column="small_split")

TABLES = {
    "artist": {
        "3": partial(measure_artist_models, 3, True),
        "3_no_images": partial(measure_artist_models, 3, False),
        "1": partial(measure_artist_models, 1, True),
    },
    "examples": {
        "cad": measure_cad_meshes,
        "step": measure_step_files,
        "teeth": measure_tooth_positions,
        **{f"psb_{count}": partial(measure_psb, count) for count in (3, 6, 12)},
    },
    "labels": {
        "shapenet": partial(
            measure_standard_splits, "ShapeNet-part", "shapenet_*", published_score="mIoU 0.794; best variant 0.831"
        ),
        "small": partial(measure_small_splits, "Its small splits", "shapenet_*", published_score="Accuracy 0.902"),
        "small_rotated": partial(
            measure_small_splits, "The same, rotated", "shapenet_*", published_score="Accuracy 0.751", is_rotated=True
        ),
        "chairs": partial(measure_standard_splits, "COSEG chairs", "coseg_chairs"),
        "vases": partial(measure_standard_splits, "COSEG vases", "coseg_vases"),
        "humans": partial(measure_standard_splits, "Human bodies", "humans"),
    },
}
