"""The demo of scenes: a few vehicles with named nodes in, and a node for each wheel and door of the others out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import shapeparts as sp
from shapeparts.apps.demo.vehicles import Vehicle, generate_vehicle
from shapeparts.core.colors import get_part_colors
from shapeparts.core.grouping import compact_ids
from shapeparts.core.name_patterns import split_words
from shapeparts.io.formats.gltf import encode_glb_scene
from shapeparts.io.model_file import is_model_file
from shapeparts.io.output_directory import OutputDirectory
from shapeparts.io.overwrite_guard import OutputFile
from shapeparts.render.image_grid import LEGEND_HEIGHT, Tile, encode_png, render_image_grid
from shapeparts.render.raster import compute_view_matrix, render_shape
from shapeparts.tasks.segment_summary import SummaryRow

PARTS = ("wheel", "door")
EXAMPLE_COUNT = 3
NEW_VEHICLE_COUNT = 10
IMAGE_NAME = "scenes.png"
IMAGE_COLUMN_COUNT = 5
TILE_SIZE = 280
VIEW_MATRIX = compute_view_matrix(1, azimuth=50, elevation=32)
EXPLOSION_DISTANCE = 0.75  # in meters, away from the plane of symmetry


class SceneScore(NamedTuple):
    exact_count: int  # of the vehicles whose every face is in the right part and instance
    vehicle_count: int


def run_scene_demo(directory: Path, vehicle_count: int, *, seed: int, force: bool) -> SceneScore:
    """Write vehicles/, vehicle.model, scenes/ and IMAGE_NAME in `directory`."""
    rng = np.random.default_rng(0)
    examples = {f"example_{i}": generate_vehicle(rng) for i in range(EXAMPLE_COUNT)}
    vehicles = {f"vehicle_{i}": generate_vehicle(rng) for i in range(vehicle_count)}
    model_file = OutputFile(directory / "vehicle.model", is_model_file, force=force)
    output_directory = OutputDirectory(directory, force=force)
    output_directory.validate_paths([IMAGE_NAME])
    output_directory.write_files(_encode_vehicles(examples, vehicles))

    model = sp.train(directory / "vehicles", name_patterns=PARTS, seed=seed, pretrained=False)
    model_file.write_bytes(model.serialize())
    paths = [directory / f"vehicles/{name}.glb" for name in vehicles]
    rows = sp.segment(model, paths, directory / "scenes", formats="npz,scene", force=force)
    output_directory.write_files([(IMAGE_NAME, _render_image(directory / "scenes", rows[:IMAGE_COLUMN_COUNT]))])
    exact_count = sum(_is_exact(vehicles[row.name], directory / f"scenes/{row.name}.npz") for row in rows)
    return SceneScore(exact_count, len(rows))


def _encode_vehicles(examples: dict[str, Vehicle], vehicles: dict[str, Vehicle]) -> Iterator[tuple[str, bytes]]:
    for name, vehicle in examples.items():
        yield f"vehicles/{name}.glb", encode_glb_scene(*vehicle)
    for name, vehicle in vehicles.items():  # a single node, so that the file does not leak the parts
        yield f"vehicles/{name}.glb", encode_glb_scene(vehicle.shape, np.zeros_like(vehicle.node_indices), [name])


def _is_exact(vehicle: Vehicle, result_path: Path) -> bool:
    # The file has the faces in the order of their materials.
    assert vehicle.shape.attributes.material_indices is not None
    node_indices = vehicle.node_indices[np.argsort(vehicle.shape.attributes.material_indices, kind="stable")]
    true_parts = np.array([split_words(name)[0] for name in vehicle.node_names])[node_indices]
    with np.load(result_path) as result:
        predicted_parts = np.append(result["parts"], "body")[result["label"]]
        instance = result["instance"] + 1
    pair_count = compact_ids(instance * len(vehicle.node_names) + node_indices).max() + 1
    return bool((predicted_parts == true_parts).all() and pair_count == instance.max() + 1 == len(vehicle.node_names))


def _render_image(scene_directory: Path, rows: Sequence[SummaryRow]) -> bytes:
    """Return a PNG of the inputs, above their scenes with each instance's node colored and moved outward."""
    input_tiles = []
    scene_tiles = []
    for row in rows:
        input_tiles.append(Tile(_render_tile(sp.load(row.path), is_exploded=False), row.path.name, "one mesh"))
        scene_path = scene_directory / f"{row.name}.scene.glb"
        caption = ", ".join(f"{row.parts[part].count} {part}s" for part in PARTS)
        scene_tiles.append(Tile(_render_tile(sp.load(scene_path), is_exploded=True), scene_path.name, caption))
    grid = render_image_grid(input_tiles + scene_tiles, {}, len(rows))
    return encode_png(grid.crop((0, LEGEND_HEIGHT, *grid.size)))


def _render_tile(shape: sp.Shape, is_exploded: bool) -> Image.Image:
    attributes = shape.attributes
    assert shape.faces and attributes.node_indices is not None
    material_colors = np.array([255 * material.base_color[:3] for material in attributes.materials], np.uint8)
    colors = material_colors[attributes.material_indices]
    if is_exploded:
        node_ranks = compact_ids(attributes.node_indices)
        instance = np.where(node_ranks == node_ranks.max(), -1, node_ranks)  # the background is the last node
        colors = get_part_colors(instance)
        vertices = shape.vertices.copy()
        for instance_index in range(instance.max() + 1):
            vertex_indices = np.unique(shape.faces.triangles[instance == instance_index])
            vertices[vertex_indices, 0] += EXPLOSION_DISTANCE * np.sign(vertices[vertex_indices, 0].mean())
        shape = sp.Shape(vertices, shape.faces)
    return render_shape(shape, colors, VIEW_MATRIX, TILE_SIZE)
