"""A studio session: a collection with its annotations, its index and at most one running job."""

import contextlib
import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from shapeparts.core.colors import get_part_colors
from shapeparts.core.errors import InputError
from shapeparts.core.subsampling import subsample_by_stride
from shapeparts.geometry.pose.axes import DIRECTIONS, estimate_front, estimate_up_axis
from shapeparts.geometry.sampling import sample_surface
from shapeparts.io.collection import Collection
from shapeparts.io.display_colors import compute_display_colors
from shapeparts.io.shapes import load_shape
from shapeparts.render.image_grid import encode_jpeg, encode_png
from shapeparts.render.raster import compute_view_matrix, render_shape
from shapeparts.retrieval.index import Index
from shapeparts.retrieval.neighbors import Metric
from shapeparts.tasks.map import map_parts
from shapeparts.tasks.search import search
from shapeparts.tasks.studio.annotations import AnnotationStore, validate_part_name
from shapeparts.tasks.studio.annotator import Camera, ShapeAnnotator
from shapeparts.tasks.studio.job import Job

TILE_SIZE = 240  # pixels
TILE_CACHE_SIZE = 4096
ANNOTATOR_CACHE_SIZE = 4
SPARE_COLOR_COUNT = 30  # for parts that the page has named but not yet saved
SEARCH_HIT_COUNT = 23  # with the query, they fill rows of 4, 6 or 8 cards
CAMERA_SHAPE_COUNT = 24
DEFAULT_UP_AXIS = 1
DEFAULT_AZIMUTH = 35


class Workspace:
    """The operations that the page calls, from any thread. A shape is identified by its index in `shape_names`."""

    def __init__(
        self,
        shape_directory: Path,
        model_path: Path | None,
        tag_path: Path,
        label_directory: Path,
        work_directory: Path,
        shape_column: str | None = None,
    ) -> None:
        if not shape_directory.is_dir():
            raise InputError(f"{shape_directory} is not a directory. Give the directory that contains the shapes.")
        self._shape_directory = shape_directory
        self._model_path = work_directory / "studio.model"
        self._index_path = work_directory / "studio.index"
        self._export_directory = work_directory / "export"
        self._collection = Collection(shape_directory)
        self.shape_names = list(self._collection.paths)
        self._shape_indices = {name: i for i, name in enumerate(self.shape_names)}
        self._annotations = AnnotationStore(self._collection, tag_path, label_directory, shape_column)
        self._lock = threading.RLock()
        self._job: Job | None = None
        self._index: Index | None = None
        self._index_version = 0
        self._get_annotator = lru_cache(ANNOTATOR_CACHE_SIZE)(self._load_annotator)
        self._get_tile = lru_cache(TILE_CACHE_SIZE)(self._render_tile)
        self._up_axis, self._azimuth = _estimate_camera_angles(list(self._collection.paths.values()))
        if model_path or self._model_path.exists():
            self._start_job("index", model_path=model_path or self._model_path)

    def get_state(self) -> dict[str, Any]:
        """Return the JSON document from which the page is built. Per-shape lists follow `shape_names`."""
        with self._lock:
            parts = self._describe_parts()
            return {
                "directory_name": self._collection.roots[0].resolve().name,
                "names": self.shape_names,
                "parts": parts,
                "background_name": self._annotations.get_background_name(),
                "colors": get_part_colors(np.arange(len(parts) + SPARE_COLOR_COUNT)).tolist(),
                "labeled": [i for i, name in enumerate(self.shape_names) if name in self._annotations.label_paths],
                "warnings": self._list_warnings(),
                "azimuth": self._azimuth,
                "version": self._index_version,
            }

    def get_tile(self, shape_index: int, part_index: int, azimuth: int) -> bytes:
        """Return a PNG thumbnail of a shape, with one predicted part highlighted."""
        return self._get_tile(shape_index, part_index, azimuth, self._index_version)

    def render_view(
        self, shape_index: int, camera: Camera, size: int, parts: tuple[str, ...], threshold: float
    ) -> bytes:
        """Return a JPEG frame of the 3D view."""
        with self._lock:
            annotator = self._get_annotator(shape_index)
        return encode_jpeg(annotator.render_view(camera, size, parts, threshold))

    def set_tag(self, shape_index: int, part: str, value: bool | None, timestamp: float) -> None:
        with self._lock:
            self._annotations.set_tag(self.shape_names[shape_index], part, value, timestamp)

    def paint_stroke(
        self, shape_index: int, camera: Camera, stroke: np.ndarray, radius: float, label_name: str | None
    ) -> None:
        """Label the elements under the (N, 2) `stroke`, or erase their labels if `label_name` is None."""
        if label_name is not None:
            validate_part_name(label_name)
        with self._lock:
            annotator = self._get_annotator(shape_index)
            element_mask = annotator.pick_elements(camera, stroke, radius)
            self._annotations.set_labels(annotator, annotator.assign_label(element_mask, label_name))

    def accept_prediction(self, shape_index: int, threshold: float) -> None:
        """Label a shape's unlabeled elements with the prediction at `threshold`."""
        with self._lock:
            annotator = self._get_annotator(shape_index)
            self._annotations.set_labels(annotator, annotator.merge_prediction(threshold))

    def undo_edit(self, shape_index: int) -> None:
        with self._lock:
            self._annotations.undo_labels(self._get_annotator(shape_index))

    def get_undo_count(self, shape_index: int) -> int:
        return len(self._annotations.undo_stacks[self.shape_names[shape_index]])

    def search_shapes(self, shape_index: int, part: str, metric: Metric, farthest: bool) -> list[dict[str, Any]]:
        """Return the index and distance of each shape whose `part` is nearest to the query's, or farthest from it."""
        query_path = self._collection.paths[self.shape_names[shape_index]]
        with self._lock:
            hits = search(
                self._require_index(), query_path, part=part, k=SEARCH_HIT_COUNT, farthest=farthest, by=metric
            )
        return [
            {"shape": self._shape_indices[hit.name], "distance": hit.distance}
            for hit in hits
            if hit.name in self._shape_indices
        ]

    def compute_map(self, part: str, metric: Metric) -> list[dict[str, Any]]:
        """Return the points of the map of `part` that have a grid cell, each with its shape's index."""
        return [
            point.to_json_dict() | {"shape": self._shape_indices[point.name]}
            for point in map_parts(self._require_index(), part=part, by=metric)
            if point.cell and point.name in self._shape_indices
        ]

    def start_training(self, source: str) -> None:
        """Start a job that trains from 'tags' or 'labels', and then rebuilds the index."""
        self._start_job("train", model_path=self._model_path, **self._annotations.get_training_options(source))

    def start_export(self, formats: str, split: bool) -> None:
        """Start a job that segments every shape, with the annotations overriding the model."""
        overrides = self._annotations.get_override_options(self._require_index().parts)
        self._start_job("export", output_directory=self._export_directory, formats=formats, split=split, **overrides)

    def get_job_status(self) -> dict[str, Any]:
        """Return the latest job's status, which is empty before the first job."""
        return dict(self._job.status) if self._job else {}

    def cancel_job(self) -> None:
        if self._job:
            self._job.kill_process()

    def _start_job(self, task_name: str, **arguments: object) -> None:
        arguments |= {"shape_directory": self._shape_directory, "index_path": self._index_path}
        with self._lock:
            if self._job and self._job.is_running:
                raise InputError("A job is already running. Wait for it to finish, or cancel it.")
            self._job = Job(task_name, arguments, on_exit=self._reload_index)

    def _reload_index(self) -> None:
        with self._lock:
            if self._index_path.exists():
                self._index = Index(self._index_path)
                self._index_version += 1
                self._up_axis, self._azimuth = self._index.camera_angles
                self._get_annotator.cache_clear()

    def _require_index(self) -> Index:
        if self._index is None:
            raise InputError("There is no model yet. Train a model first.")
        return self._index

    def _describe_parts(self) -> list[dict[str, Any]]:
        """Return each part's name, and its tag and its predicted probability for each shape.

        The model's parts come first, so that their indices, and thus their colors, match its output files.
        """
        model_parts = self._index.parts if self._index else ()
        probabilities = self._index.read_tag_probabilities() if self._index else {}
        tags_by_key = {part.casefold(): tags for part, tags in self._annotations.tag_editor.read_tags().items()}
        parts_by_key: dict[str, str] = {}
        for part in *model_parts, *self._annotations.list_parts():
            parts_by_key.setdefault(part.casefold(), part)

        descriptions = []
        for part_index, (key, part) in enumerate(parts_by_key.items()):
            tags = tags_by_key.get(key, {})
            part_probabilities = None
            if part_index < len(model_parts):
                part_probabilities = [
                    round(float(probabilities[name][part_index]), 3) if name in probabilities else None
                    for name in self.shape_names
                ]
            part_tags = [tags.get(name) for name in self.shape_names]
            descriptions.append({"name": part, "tags": part_tags, "probabilities": part_probabilities})
        return descriptions

    def _list_warnings(self) -> list[str | None]:
        """Return each shape's indexing error or warnings, or None if it has neither."""
        messages: dict[str, str] = {}
        if self._index:
            messages = {name: "; ".join(warnings) for name, warnings in self._index.read_warnings().items()}
            messages |= self._index.errors
        return [messages.get(name) for name in self.shape_names]

    def _load_annotator(self, shape_index: int) -> ShapeAnnotator:
        name = self.shape_names[shape_index]
        shape = load_shape(self._collection.paths[name], name=name)
        segmentation = None
        if self._index and name not in self._index.errors:
            segmentation = self._index.model.segment(shape)
        return ShapeAnnotator(shape, segmentation, self._annotations.get_label_path(name), self._up_axis)

    def _render_tile(self, shape_index: int, part_index: int, azimuth: int, index_version: int) -> bytes:
        """Render a tile. `index_version` is only a cache key."""
        name = self.shape_names[shape_index]
        shape = load_shape(self._collection.paths[name])
        labels = np.full(len(shape), -1)
        view_matrix = compute_view_matrix(self._up_axis, azimuth)
        entry = self._index.read_entry(name) if self._index else None
        if entry and entry.matches_shape(shape):
            labels = np.where(entry.labels == part_index, part_index, -1)
            view_matrix = entry.rotation @ view_matrix
        return encode_png(render_shape(shape, compute_display_colors(shape, labels), view_matrix, TILE_SIZE))


def _estimate_camera_angles(shape_paths: list[Path]) -> tuple[int, int]:
    """Return the up axis of the shapes, and the azimuth of a three-quarter view of their front."""
    clouds = []
    stated_axes = set()
    for path in subsample_by_stride(shape_paths, CAMERA_SHAPE_COUNT):
        with contextlib.suppress(InputError):
            shape = load_shape(path)
            clouds.append(sample_surface(shape).points)
            stated_axes.add(shape.up_axis)
    if not clouds:
        return DEFAULT_UP_AXIS, DEFAULT_AZIMUTH
    stated_axis = stated_axes.pop() if len(stated_axes) == 1 else None
    up_axis = "xyz".index(stated_axis) if stated_axis else estimate_up_axis(clouds)
    front = DIRECTIONS[estimate_front(clouds, "+" + "xyz"[up_axis])]
    azimuths = range(DEFAULT_AZIMUTH, 360, 90)
    return up_axis, max(azimuths, key=lambda azimuth: compute_view_matrix(up_axis, azimuth)[:, 2] @ front)
