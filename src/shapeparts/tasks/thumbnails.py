"""The `thumbnails` command: an image of each shape, from the view in which a part is most visible."""

import json
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
from PIL import Image

from shapeparts.core.errors import InputError
from shapeparts.core.parts import get_part_index
from shapeparts.core.shape import Shape
from shapeparts.geometry.pose.axes import estimate_up_axis
from shapeparts.inference.model import Model
from shapeparts.inference.runner import ShapeRequest, load_supported_shape, run_batches
from shapeparts.inference.segmentation import Segmentation
from shapeparts.io.collection import Collection, PathLike, Paths
from shapeparts.io.output_directory import OutputDirectory, StagedFile, StagingDirectory
from shapeparts.io.shapes import get_file_signature
from shapeparts.render.image_grid import encode_png
from shapeparts.render.viewpoint import generate_view_matrices, select_best_view
from shapeparts.runtime.progress import ProgressCallback, ignore_progress
from shapeparts.runtime.threads import map_in_threads
from shapeparts.tasks.part_tiles import render_highlighted_part

MANIFEST_NAME = "thumbnails.json"
MIN_SIZE = 16
MAX_SIZE = 2048
UP_AXIS_SHAPE_COUNT = 24  # the up axis is estimated from this many shapes
Y_AXIS = 1


@dataclass(frozen=True)
class ThumbnailRow:
    name: str
    file: str = ""  # relative to the output directory
    has: bool = False
    towards_camera: tuple[float, ...] = ()  # unit vectors, in the coordinates of the shape's file
    up: tuple[float, ...] = ()
    error: str = ""

    def to_json_dict(self) -> dict[str, object]:
        return {
            "name": self.name,
            "file": self.file,
            "has": self.has,
            "towards_camera": self.towards_camera,
            "up": self.up,
            "error": self.error,
        }


def thumbnail(result: Segmentation, *, part: str | None = None, size: int = 256) -> Image.Image:
    """Render one shape, with `part` highlighted."""
    part_index = get_part_index(result.parts, part)
    _validate_size(size)
    up_axis = estimate_up_axis([result.sample.points @ result.turn])
    image, _ = _render_best_view(result, part_index, size, up_axis)
    return image


def thumbnails(
    model: Model,
    shapes: Paths,
    out: PathLike,
    *,
    part: str | None = None,
    size: int = 256,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> list[ThumbnailRow]:
    """Write NAME.png for each shape in the directory `out`, and their cameras to thumbnails.json."""
    part_index = get_part_index(model.parts, part)
    _validate_size(size)
    paths = Collection(shapes, Path(out)).paths
    output_names = chain([MANIFEST_NAME], (f"{name}.png" for name in paths))
    output_directory = OutputDirectory(Path(out), paths.values(), output_names)
    shape_count = len(paths)
    requests = (ShapeRequest(name, path.absolute(), get_file_signature(path)) for name, path in paths.items())
    first_requests = list(islice(requests, UP_AXIS_SHAPE_COUNT))
    rows = []
    with output_directory.open_staging_directory() as staging_directory:
        up_axis = _estimate_collection_up_axis(model, first_requests)
        stage_batch = partial(_stage_thumbnails, staging_directory, part_index, size, up_axis)
        for responses in run_batches(model, chain(first_requests, requests), shape_count, stage_batch, scheduler):
            staged_files = []
            for request, output, _ in responses:
                if isinstance(output, InputError):
                    rows.append(ThumbnailRow(request.name, error=str(output)))
                else:
                    row, staged_file = output
                    rows.append(row)
                    staged_files.append(staged_file)
            output_directory.commit_files(staged_files)
            progress("Drawing", len(rows), shape_count)
        output_directory.commit_files([_stage_manifest(staging_directory, model.parts[part_index], rows)])
    return rows


def _validate_size(size: int) -> None:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise InputError(f"size must be from {MIN_SIZE} to {MAX_SIZE} pixels, got {size}.")


def _estimate_collection_up_axis(model: Model, requests: list[ShapeRequest]) -> int:
    shapes_or_errors = (load_supported_shape(model, request) for request in requests)
    shapes = [shape for shape in shapes_or_errors if isinstance(shape, Shape)]
    samples, poses = model.estimate_poses(shapes, together=True)
    clouds = [sample.points @ rotation for sample, (rotation, _) in zip(samples, poses, strict=True)]
    return estimate_up_axis(clouds) if clouds else Y_AXIS


def _render_best_view(
    segmentation: Segmentation, part_index: int, size: int, up_axis: int
) -> tuple[Image.Image, np.ndarray]:
    """Return the image and its (3, 3) view matrix."""
    candidates = segmentation.turn @ generate_view_matrices(up_axis)
    part_mask = segmentation.label == part_index
    view_matrix = select_best_view(segmentation.shape, segmentation.sample, part_mask, candidates)
    return render_highlighted_part(segmentation.shape, segmentation.label, part_index, view_matrix, size), view_matrix


def _stage_thumbnails(
    staging_directory: StagingDirectory,
    part_index: int,
    size: int,
    up_axis: int,
    model: Model,
    batch: list[tuple[ShapeRequest, Segmentation]],
) -> list[tuple[ThumbnailRow, StagedFile]]:
    """Render and stage a batch's images. This runs on a worker."""

    def stage_thumbnail(segmentation: Segmentation) -> tuple[ThumbnailRow, StagedFile]:
        image, view_matrix = _render_best_view(segmentation, part_index, size, up_axis)
        _, up_direction, camera_direction = view_matrix.T.round(6).tolist()
        name = segmentation.shape.name
        has_part = bool(segmentation.has[part_index])
        row = ThumbnailRow(name, f"{name}.png", has_part, tuple(camera_direction), tuple(up_direction))
        return row, staging_directory.write_file(row.file, [encode_png(image)])

    return map_in_threads(stage_thumbnail, [segmentation for _, segmentation in batch])


def _stage_manifest(staging_directory: StagingDirectory, part_name: str, rows: list[ThumbnailRow]) -> StagedFile:
    """Encode the rows incrementally, so that the text is never held in memory as a whole."""
    manifest = {"shapeparts": "thumbnails", "part": part_name, "shapes": rows}
    encoder = json.JSONEncoder(indent=1, default=ThumbnailRow.to_json_dict)
    return staging_directory.write_file(MANIFEST_NAME, map(str.encode, encoder.iterencode(manifest)))
