"""Start-up, and each kind of training. Sizes are shape counts."""

import subprocess
import sys
from functools import partial

import dense

import shapeparts as sp
from cases.table import measure_row, run_command

# The values of "tags" and "labels" are paths relative to the dataset's directory.
TAG_OPTIONS = {"tags": "tags.csv"}
HINT_OPTIONS = {"tags": "tags.csv", "labels": "hints"}
VOXEL_OPTIONS = {"labels": "labels", "method": "voxels"}
PATCH_OPTIONS = {"labels": "labels", "method": "patches"}


def build_import_peer(module_names):
    """Return the peer of a short command: an interpreter that only imports `module_names`."""
    command = [sys.executable, "-c", f"import {module_names}"]
    return {f"`import {module_names}`": lambda size: partial(subprocess.run, command, check=True)}


def resolve_option_paths(options, directory):
    return {key: directory / value if key in ("tags", "labels") else value for key, value in options.items()}


def prepare_train_command(inputs, options, shape_count, **environment):
    directory = inputs.prepare_chairs(shape_count)
    flags = [f"--{key}={value}" for key, value in resolve_option_paths(options, directory).items()]
    return partial(run_command, "train", directory / "shapes", *flags, "-o", inputs.allocate_path(), **environment)


def prepare_train_call(inputs, options, shape_count):
    directory = inputs.prepare_chairs(shape_count)
    return partial(sp.train, directory / "shapes", **resolve_option_paths(options, directory))


def measure_startup_rows(inputs):
    def prepare_segment_command(size):
        model_path = inputs.tag_model_path
        shape_path = inputs.prepare_chairs(6) / "shapes/c0.obj"
        return lambda: run_command("segment", model_path, shape_path, "-o", inputs.allocate_path())

    yield measure_row("`--help`", [1], lambda size: partial(run_command, "--help"), build_import_peer("trimesh"))
    yield measure_row("`segment`", [1], prepare_segment_command, build_import_peer("numba"))
    empty_kernel_cache = str(inputs.allocate_path())
    yield measure_row(
        "`train --effort 0.01`, where cold compiles the kernels",
        [100],
        partial(prepare_train_command, inputs, TAG_OPTIONS | {"effort": 0.01}, NUMBA_CACHE_DIR=empty_kernel_cache),
    )


def measure_rows(inputs):
    yield from measure_startup_rows(inputs)
    _ = inputs.patch_model  # compiles the patch method's kernels
    dense_step_seconds = dense.measure_plain_step()
    dense_training_peer = {
        f"{dense.EPOCH_COUNT} dense epochs, extrapolated": lambda size: size * dense.EPOCH_COUNT * dense_step_seconds
    }
    for name, options, shape_counts, peers in [
        ("tags", TAG_OPTIONS, [100, 1000], dense_training_peer),
        ("tags and hints", HINT_OPTIONS, [100], dense_training_peer),
        ("labels, voxels", VOXEL_OPTIONS, [100, 1000], dense_training_peer),
        ("labels, patches", PATCH_OPTIONS, [6, 60], None),
    ]:
        prepare_call = partial(prepare_train_command, inputs, options)
        yield measure_row(f"`train`: {name}", shape_counts, prepare_call, peers, cold_only=True)

    prepare_call = partial(prepare_train_call, inputs, TAG_OPTIONS)
    yield measure_row("`sp.train`: tags", [100], prepare_call, dense_training_peer, cold_only=True)
    yield measure_row("`sp.train`: labels, patches", [6], partial(prepare_train_call, inputs, PATCH_OPTIONS))
    dense_epoch_peer = {"plain PyTorch": lambda size: size * dense_step_seconds}
    for name, recipe in ("dense", sp.Paper()), ("sparse", sp.Paper(sparse=True)):
        prepare_call = partial(prepare_train_call, inputs, {"labels": "labels", "recipe": recipe, "effort": 0.01})
        yield measure_row(f"`sp.train`: a {name} epoch as published", [20], prepare_call, dense_epoch_peer)
