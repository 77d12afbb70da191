"""An end-to-end run on generated models, through the same files and functions as a user's data."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import shapeparts as sp
from shapeparts.apps.demo import scenes
from shapeparts.apps.demo.background import run_in_background
from shapeparts.apps.demo.chairs import PARTS, generate_chair
from shapeparts.core.errors import InputError
from shapeparts.core.metrics import Scores
from shapeparts.io.formats.obj import encode_obj
from shapeparts.io.labels import encode_seg
from shapeparts.io.model_file import is_model_file
from shapeparts.io.output_directory import OutputDirectory
from shapeparts.io.overwrite_guard import OutputFile, validate_writable_directory
from shapeparts.runtime.progress import ProgressCallback, ignore_progress

TRAIN_SHAPE_COUNT = 300
TEST_SHAPE_COUNT = 48
MARKER_FILE_NAME = ".shapeparts-demo"


class DemoResult(NamedTuple):
    scene_score: scenes.SceneScore
    armrest_model: sp.Model
    armrest_scores: Scores


def run_demo(
    directory: Path,
    *,
    seed: int = 0,
    effort: float = 1,
    force: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> DemoResult:
    """In `directory`, split vehicles into scenes. Also learn armrests from tags, and segment, index and search."""
    _claim_directory(directory, force)
    model_file = OutputFile(directory / "armrest.model", is_model_file, force=force)
    OutputDirectory(directory, force=force).write_files(_generate_dataset(progress))
    scene_job = partial(scenes.run_scene_demo, directory, scenes.NEW_VEHICLE_COUNT, seed=seed, force=force)
    with run_in_background(scene_job) as wait_for_scene_score:
        model, scores = _run_armrest_demo(directory, model_file, seed, effort, force, progress)
        progress("Splitting vehicles", 0, 1)
        scene_score = wait_for_scene_score()
    progress("Splitting vehicles", 1, 1)
    return DemoResult(scene_score, model, scores)


def _run_armrest_demo(
    directory: Path, model_file: OutputFile, seed: int, effort: float, force: bool, progress: ProgressCallback
) -> tuple[sp.Model, Scores]:
    train_directory = directory / "chairs"
    test_directory = directory / "new"
    label_directory = directory / "truth"
    model = sp.train(train_directory, tags=directory / "tags.csv", seed=seed, effort=effort, progress=progress)
    model_file.write_bytes(model.serialize())
    result_directory = directory / "results"
    sp.segment(model, test_directory, result_directory, formats="glb,ply", sheet=True, force=force, progress=progress)
    index = sp.index(model, [train_directory, test_directory], directory / "chairs.index", progress=progress)
    positive_names = [name for name, probabilities in index.read_tag_probabilities().items() if probabilities[0] >= 0.5]
    if positive_names:
        sp.search(index, positive_names[-1], k=11, out=directory / "search.png", force=force)
        sp.map_parts(index, out=directory / "map.png", force=force)
    return model, sp.evaluate(model, test_directory, label_directory)


def _claim_directory(directory: Path, force: bool) -> None:
    """Mark `directory` as the demo's. Unless `force` is set, it must be missing, empty or already marked."""
    validate_writable_directory(directory)
    directory.mkdir(parents=True, exist_ok=True)
    marker_path = directory / MARKER_FILE_NAME
    if not force and not marker_path.exists() and any(directory.iterdir()):
        raise InputError(f"{directory} holds files that are not the demo's. Specify a new or empty directory.")
    marker_path.touch()


def _generate_dataset(progress: ProgressCallback) -> Iterator[tuple[str, bytes]]:
    """Yield the relative path and content of each file: training chairs with tags, and test chairs with labels."""
    rng = np.random.default_rng(0)
    shape_count = TRAIN_SHAPE_COUNT + TEST_SHAPE_COUNT
    tag_rows = ["shape,armrest\n"]
    for shape_index in range(shape_count):
        name = f"chair_{shape_index:03}"
        has_armrests = bool(rng.random() < 0.5)
        shape, labels = generate_chair(rng, has_armrests)
        # A single group, so that the file does not leak the labels.
        content = encode_obj(shape, np.zeros(len(shape), int), ["chair"])
        if shape_index < TRAIN_SHAPE_COUNT:
            yield f"chairs/{name}.obj", content
            tag_rows.append(f"{name},{has_armrests:d}\n")
        else:
            yield f"new/{name}.obj", content
            yield f"truth/{name}.seg", encode_seg(PARTS, labels)
        progress("Making chairs", shape_index + 1, shape_count)
    yield "tags.csv", "".join(tag_rows).encode()
