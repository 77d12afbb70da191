"""Parts from tags and from prompts. A shape has the part if one of its elements has the part's label."""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from datasets import shuffle_names

import shapeparts as sp
from shapeparts.core.parts import BACKGROUND_NAME
from tables.trial import draw_axis_basis, format_count, rotate_shapes, score_results

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from generated_surfaces import generate_shape

PART = "part"
FEW_TAG_COUNT = 5  # of each class
HINT_COUNT = 3
WRONG_TAG_FRACTION = 0.05
WRONG_TAG_SEED = 7919  # not a training seed, which would put every wrong tag in the validation set
GENERATED_TRAIN_SEEDS = range(1000, 1100)
GENERATED_TEST_SEEDS = range(2000, 2080)
GENERATED_POSITIVE_COUNTS = {"tubes": 3, "panels": 5}  # of every ten shapes


class TagTask(NamedTuple):
    title: str
    collection_name: str
    label: str
    train_count: int
    published_auc: str = ""


MAIN_TASKS = {
    "arm": TagTask("Armrest", "shapenet_Chair", "4", 920, "0.71"),
    "roof": TagTask("Car roof", "shapenet_Car", "1", 456, "0.35"),
    "engine": TagTask("Engine", "shapenet_Airplane", "4", 650, "0.42"),
    "back": TagTask("Chair back", "coseg_chairs", "1", 112, "0.73, on other chairs"),
    "handle": TagTask("Vase handle", "coseg_vases", "2", 150),
}
CORRELATED_TASKS = {
    "canopy": TagTask("Lamp canopy", "shapenet_Lamp", "3", 700),
    "lamp_base": TagTask("Lamp base", "shapenet_Lamp", "1", 700),
    "vase_base": TagTask("Vase base", "coseg_vases", "4", 150),
}
CAD_TASKS = {
    label: TagTask(label.title(), "cad", label, 300) for label in ("hole", "pocket", "step", "chamfer", "slot")
}
PROMPTS = {"arm": ("armrests", "chair"), "back": ("backrest", "chair"), "handle": ("handle", "vase")}


class TagDataset(NamedTuple):
    train_shapes: list[sp.Shape]
    test_shapes: list[sp.Shape]
    masks: dict[str, np.ndarray]  # the part's elements, by shape name

    @property
    def true_tags(self):
        return {shape.name: bool(self.masks[shape.name].any()) for shape in self.train_shapes}

    def score_model(self, model):
        [part] = model.parts
        true_labels = {name: np.where(mask, part, BACKGROUND_NAME) for name, mask in self.masks.items()}
        return score_results(model.segment_many(self.test_shapes), true_labels).parts[part]

    def score_training(self, trial, tags=None, **options):
        """Train from the booleans `tags`, by default the true ones, and return the part's scores."""
        tags_by_name = {name: {PART: tag} for name, tag in (tags or self.true_tags).items()}
        return self.score_model(trial.train_model(self.train_shapes, tags=tags_by_name, **options))


def load_dataset(task, trial):
    collection = trial.open_collection(task.collection_name)
    test_names = collection.test_names
    if not task.collection_name.startswith("shapenet"):  # the others' test splits are small
        test_names = test_names + collection.train_names[task.train_count :]
    train_names = trial.limit_shapes(collection.train_names[: task.train_count])
    test_names = trial.limit_shapes(test_names)
    masks = {name: collection.read_labels(name) == task.label for name in train_names + test_names}
    return TagDataset(collection.load_shapes(train_names), collection.load_shapes(test_names), masks)


def select_hint_names(masks, hint_count=HINT_COUNT):
    """Return the first of the named `masks` in which the part has at least its median fraction of the elements."""
    fractions = {name: mask.mean() for name, mask in masks.items() if mask.any()}
    median_fraction = np.median(list(fractions.values()))
    return [name for name, fraction in fractions.items() if fraction >= median_fraction][:hint_count]


def get_cells(scores, suffix=""):
    return {f"AP{suffix}": scores.ap, f"IoU{suffix}": scores.iou}


def measure_all_tags(task, trial):
    dataset = load_dataset(task, trial)
    scores = dataset.score_training(trial)
    return {
        "Part": task.title,
        "Tags": len(dataset.train_shapes),
        **get_cells(scores),
        "Paper AUC": scores.paper_auc,
        "With true tags": scores.paper_auc_true_tags,
        "Tags2Parts' AUC": task.published_auc,
    }


def measure_few_tags(task, trial):
    dataset = load_dataset(task, trial)
    tags = {}
    for value in True, False:
        names = [name for name, tag in dataset.true_tags.items() if tag == value]
        tags |= dict.fromkeys(names[:FEW_TAG_COUNT], value)
    return {"Part": task.title, **get_cells(dataset.score_training(trial, tags))}


def measure_prompt(task, prompt, category, trial):
    dataset = load_dataset(task, trial)
    model = trial.train_model(dataset.train_shapes, prompts=prompt, category=category)
    predicted_tags = sp.predict_tags(dataset.train_shapes, prompt, category=category).tags
    true_tags = dataset.true_tags
    errors = [tags[prompt] != true_tags[name] for name, tags in predicted_tags.items() if tags]
    return {
        "Prompt": f"{prompt}, on a {category}",
        **get_cells(dataset.score_model(model)),
        "Predicted tags that are wrong": format_count(errors),
    }


def measure_hints(task, trial):
    dataset = load_dataset(task, trial)
    hint_names = select_hint_names({name: dataset.masks[name] for name in dataset.true_tags})
    hints = {name: np.where(dataset.masks[name], PART, BACKGROUND_NAME) for name in hint_names}
    return {
        "Part": task.title,
        "Tags": len(dataset.train_shapes),
        **get_cells(dataset.score_training(trial)),
        **get_cells(dataset.score_training(trial, labels=hints), " with hints"),
    }


def measure_perturbations(task, trial):
    dataset = load_dataset(task, trial)
    rotated_dataset = dataset._replace(
        train_shapes=rotate_shapes(dataset.train_shapes, draw_axis_basis),
        test_shapes=rotate_shapes(dataset.test_shapes, draw_axis_basis),
    )
    noisy_tags = dataset.true_tags
    wrong_count = round(WRONG_TAG_FRACTION * len(noisy_tags))
    for name in shuffle_names(list(noisy_tags), WRONG_TAG_SEED)[:wrong_count]:
        noisy_tags[name] = not noisy_tags[name]
    return {
        "Part": task.title,
        **get_cells(rotated_dataset.score_training(trial), ", rotated"),
        **get_cells(dataset.score_training(trial, noisy_tags), ", wrong tags"),
    }


def measure_cad_tags(task, trial):
    return {"Part": task.title, "IoU": load_dataset(task, trial).score_training(trial).iou}


def measure_generated(kind, as_cloud, trial):
    dataset = TagDataset([], [], {})
    for shapes, seeds in (dataset.train_shapes, GENERATED_TRAIN_SEEDS), (dataset.test_shapes, GENERATED_TEST_SEEDS):
        for seed in trial.limit_shapes(seeds):
            has_part = seed % 10 < GENERATED_POSITIVE_COUNTS[kind]
            shape, mask = generate_shape(kind, seed, has_part, as_cloud=as_cloud)
            shapes.append(shape)
            dataset.masks[shape.name] = mask
    scores = dataset.score_training(trial, embedding="semantic")  # the autoencoder does not affect the scores
    title = f"{kind.title()}, as {'clouds' if as_cloud else 'meshes'}"
    return {"Shapes": title, **get_cells(scores), "Tag accuracy": scores.tag_accuracy}


def build_rows(measure_row, tasks):
    return {name: partial(measure_row, task) for name, task in tasks.items()}


TABLES = {
    "words": {name: partial(measure_prompt, MAIN_TASKS[name], *prompt) for name, prompt in PROMPTS.items()},
    "few_tags": build_rows(measure_few_tags, {name: MAIN_TASKS[name] for name in PROMPTS}),
    "tags": build_rows(measure_all_tags, MAIN_TASKS),
    "hints": build_rows(measure_hints, CORRELATED_TASKS),
    "perturbed": build_rows(measure_perturbations, MAIN_TASKS),
    "cad_tags": build_rows(measure_cad_tags, CAD_TASKS),
    "generated": {
        f"{kind}_{form}": partial(measure_generated, kind, form == "clouds")
        for kind in GENERATED_POSITIVE_COUNTS
        for form in ("clouds", "meshes")
    },
}
