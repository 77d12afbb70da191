"""Unnamed parts, against the human segmentations of the Princeton benchmark."""

from functools import partial

import numpy as np
from sklearn.metrics import rand_score

from shapeparts.inference.decomposer import Decomposer

FOLD_COUNT = 5


def compute_rand_error(labels, references):
    """Return the mean disagreement of the (F,) `labels` with the columns of the (F, annotators) `references`."""
    return 1 - np.mean([rand_score(reference, labels) for reference in references.T])


def measure_fold(title, fold_index, trial):
    errors = []
    with np.load(trial.data_directory / "princeton.npz") as references:
        for collection in trial.open_collections("psb_*"):
            names = trial.limit_shapes(collection.names[fold_index::FOLD_COUNT])
            for result in Decomposer().segment_many(collection.load_shapes(names)):
                errors.append(compute_rand_error(result.label, references[result.shape.name]))
    return {"Of every five meshes": title, "Meshes": len(errors), "Rand error": np.mean(errors)}


# The constants of `decompose` were set on folds 1 and 2.
TABLES = {
    "decompose": {"first": partial(measure_fold, "The first", 0), "fourth": partial(measure_fold, "The fourth", 3)},
}
