"""Reading the training shapes and their labels, on whatever workers there are."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from shapeparts.core.errors import InputError, format_list
from shapeparts.features.samples import load_sample
from shapeparts.geometry.sampling import SurfaceSample, sample_surface, transfer_labels_to_points
from shapeparts.io.labels import ElementLabels, read_labels
from shapeparts.io.shapes import get_file_signature, load_shape, validate_worker_access
from shapeparts.runtime.progress import ProgressCallback
from shapeparts.runtime.workers import starmap_batched

log = logging.getLogger(__name__)
BATCH = 128


class Read(NamedTuple):
    paths: dict[str, Path]
    samples: list[SurfaceSample]
    labels: dict[int, ElementLabels]  # of the samples' points, by number
    all_meshes: bool  # of the labelled shapes
    skipped: dict[str, str]


class _Example(NamedTuple):
    sample: SurfaceSample
    labels: ElementLabels | InputError | None = None
    is_mesh: bool = True


def read_all(
    paths: Mapping[str, Path], label_files: Mapping[str, Path], scheduler: str | None, progress: ProgressCallback
) -> Read:
    """A shape that cannot be read is passed over. Labels that do not fit their shapes are all named, and stop it."""
    files = [
        (path.absolute(), get_file_signature(path), label_files[name].absolute() if name in label_files else None)
        for name, path in paths.items()
    ]
    found: list[_Example | InputError] = []
    for examples in starmap_batched(_read_one, files, BATCH, scheduler):
        found += examples
        progress("Reading", len(found), len(files))
    sound = {name: example for name, example in zip(paths, found, strict=True) if isinstance(example, _Example)}
    skipped = {name: str(error) for name, error in zip(paths, found, strict=True) if name not in sound}
    misfits = [str(example.labels) for example in sound.values() if isinstance(example.labels, InputError)]
    if errors := misfits or (list(skipped.values()) if 2 * len(skipped) > len(paths) else []):
        which = "this file" if len(errors) == 1 else f"these {len(errors)} files"
        raise InputError("\n".join([*sorted(errors)[:20], f"Mend or remove {which}, then train again."]))
    if skipped:
        log.warning("Training without %d file(s) that cannot be read: %s.", len(skipped), format_list(skipped))
    samples, labels, are_meshes = zip(*sound.values(), strict=True)
    labelled = {n: given for n, given in enumerate(labels) if given}
    return Read({name: paths[name] for name in sound}, list(samples), labelled, all(are_meshes), skipped)


def _read_one(path: Path, stamped: str, label_file: Path | None) -> _Example | InputError:
    validate_worker_access(path, stamped)
    try:
        if not label_file:
            return _Example(load_sample(path))
        sample = sample_surface(shape := load_shape(path))
    except InputError as error:
        return error
    try:
        labels = read_labels(label_file, shape)
    except InputError as error:
        return _Example(sample, error)
    return _Example(
        sample, ElementLabels(labels.names, transfer_labels_to_points(shape, sample, labels.codes)), bool(shape.faces)
    )
