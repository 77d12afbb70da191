"""Parts from nothing, a word, named files, labeled scans or ten tags, by command and from Python."""

from functools import cache, partial

import numpy as np
from datasets import write_tag_table

import shapeparts as sp
from cases.inputs import FACE_COUNTS, generate_mesh
from cases.table import measure_row, run_command
from shapeparts.apps.demo.vehicles import generate_vehicle
from shapeparts.io.formats.gltf import encode_glb_scene

VEHICLE_COUNTS = 20, 200
CHAIR_COUNTS = 100, 1000
POINT_COUNTS = 20_000, 200_000
EXAMPLE_COUNT = 3
DOME_RADIUS = 0.1
# Each case has the command's flags, and then the same as keyword arguments.
NAME_OPTIONS = ["--name-pattern=wheel", "--name-pattern=door"], {"name_patterns": ["wheel", "door"]}
PLAIN_NAME_OPTIONS = [*NAME_OPTIONS[0], "--no-pretrained"], NAME_OPTIONS[1] | {"pretrained": False}
FIELD_OPTIONS = ["--label-field=class", "--instance-field=id"], {"label_field": "class", "instance_field": "id"}
PROMPT_OPTIONS = ["--prompt=armrests", "--category=chair"], {"prompts": "armrests", "category": "chair"}


@cache
def prepare_vehicles(inputs, vehicle_count):
    """Return a directory of vehicles, of which the first EXAMPLE_COUNT have named nodes."""
    directory = inputs.allocate_path()
    directory.mkdir()
    rng = np.random.default_rng(vehicle_count)
    for i in range(vehicle_count):
        shape, node_indices, node_names = generate_vehicle(rng)
        (directory / f"v{i}.glb").write_bytes(encode_glb_scene(shape, node_indices * (i < EXAMPLE_COUNT), node_names))
    return directory


@cache
def prepare_scans(inputs, point_count):
    """Return a directory of plates with domes, as clouds with the columns `class` and `id`."""
    directory = inputs.allocate_path()
    directory.mkdir()
    rng = np.random.default_rng(point_count)
    for i in range(EXAMPLE_COUNT):
        positions = rng.random((point_count, 2))
        centers = 0.3 + 0.19 * np.indices((3, 3)).reshape(2, -1).T + rng.normal(0, 0.01, (9, 2))
        squared_distances = np.square(positions[:, None] - centers).sum(2)
        heights = np.sqrt((DOME_RADIUS**2 - squared_distances.min(1)).clip(0))
        rows = np.c_[positions, heights, heights > 0, np.where(heights > 0, squared_distances.argmin(1), -1)]
        np.savetxt(directory / f"s{i}.xyz", rows, "%.5g", header="X Y Z class id")
    return directory


def prepare_mesh_file(inputs, face_count):
    path = inputs.allocate_path(".ply")
    generate_mesh(face_count).export(path)
    return path


def measure_interface_rows(inputs, title, sizes, command_name, function, prepare_paths, options=((), {})):
    """Yield the cold rows of a command and of its Python `function`. `prepare_paths` maps a size to their inputs."""
    flags, keywords = options

    def prepare_command(size):
        return partial(run_command, command_name, *prepare_paths(size), "-o", inputs.allocate_path(), *flags)

    def prepare_call(size):
        return partial(function, *prepare_paths(size), out=inputs.allocate_path(), **keywords)

    yield measure_row(f"`{command_name}`: {title}", sizes, prepare_command, cold_only=True)
    yield measure_row("The same, from Python", sizes, prepare_call, cold_only=True)


def segment_with_model_file(model_path, shapes, **options):
    return sp.segment(sp.load_model(model_path), shapes, **options)


def measure_rows(inputs):
    measure_both = partial(measure_interface_rows, inputs)

    def list_vehicles(size):
        return [prepare_vehicles(inputs, size)]

    def list_scans(size):
        return [prepare_scans(inputs, size)]

    def list_mesh(size):
        return [prepare_mesh_file(inputs, size)]

    def list_chairs(size):
        return [inputs.prepare_chairs(size) / "shapes"]

    # Training and running these compiles the kernels.
    vehicle_model = inputs.allocate_path()
    scan_model = inputs.allocate_path()
    sp.train(*list_vehicles(VEHICLE_COUNTS[0]), out=vehicle_model, **PLAIN_NAME_OPTIONS[1])
    sp.train(*list_scans(POINT_COUNTS[0]), out=scan_model, **FIELD_OPTIONS[1])
    sp.decompose_shapes(*list_mesh(FACE_COUNTS[0]), inputs.allocate_path())

    yield measure_row("`inspect`", VEHICLE_COUNTS, lambda size: partial(run_command, "inspect", *list_vehicles(size)))
    yield from measure_both("vehicles", VEHICLE_COUNTS, "decompose", sp.decompose_shapes, list_vehicles)
    yield from measure_both("one mesh, by faces", FACE_COUNTS, "decompose", sp.decompose_shapes, list_mesh)
    for title, options in ("named nodes", NAME_OPTIONS), ("named nodes, without images", PLAIN_NAME_OPTIONS):
        yield from measure_both(title, VEHICLE_COUNTS, "train", sp.train, list_vehicles, options)
    yield from measure_both("three scans, by points", POINT_COUNTS, "train", sp.train, list_scans, FIELD_OPTIONS)
    for title, sizes, model_path, list_shapes, file_format in [
        ("vehicles to scenes", VEHICLE_COUNTS, vehicle_model, list_vehicles, "scene"),
        ("one mesh to a scene, by faces", FACE_COUNTS, vehicle_model, list_mesh, "scene"),
        ("three scans to fields, by points", POINT_COUNTS, scan_model, list_scans, "fields"),
    ]:
        paths_by_size = {size: [model_path, *list_shapes(size)] for size in sizes}
        options = [f"--format={file_format}"], {"formats": file_format}
        yield from measure_both(title, sizes, "segment", segment_with_model_file, paths_by_size.get, options)

    tags_path = inputs.allocate_path(".csv")
    write_tag_table(tags_path, ["armrest"], {f"c{i}": [i % 2 == 0] for i in range(10)})
    for title, options in ("ten tags", ([f"--tags={tags_path}"], {"tags": tags_path})), ("a word", PROMPT_OPTIONS):
        yield from measure_both(title, CHAIR_COUNTS, "train", sp.train, list_chairs, options)
