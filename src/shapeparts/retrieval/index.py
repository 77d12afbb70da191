"""Read access to an index."""

import logging
from functools import cached_property
from pathlib import Path

import numpy as np

from shapeparts.core.errors import InputError, format_list
from shapeparts.inference.model import Model, deserialize_model
from shapeparts.io.collection import NameIndex, PathLike
from shapeparts.io.shapes import get_file_signature
from shapeparts.retrieval.neighbors import PartDescriptorTable
from shapeparts.retrieval.store import IndexEntry, open_store

logger = logging.getLogger(__name__)

DEFAULT_CAMERA_ANGLES = (1, 35)


class Index:
    """A collection's part descriptors, and the model that computed them. Each part is loaded on first use."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        with open_store(self.path) as store:
            settings = store.read_settings()
        self.parts = settings.parts
        self.errors = settings.errors
        self.is_aligned = settings.is_aligned
        self.camera_angles = settings.camera_angles or DEFAULT_CAMERA_ANGLES  # the up axis and the azimuth
        self._descriptor_tables: dict[int, PartDescriptorTable] = {}
        if not settings.is_finished:
            logger.warning("%s is not finished, so shapes may be missing. Run `shapeparts index` again.", self.path)

    @cached_property
    def model(self) -> Model:
        with open_store(self.path) as store:
            return deserialize_model(store.read_model_bytes(), self.path)

    @cached_property
    def paths(self) -> dict[str, Path]:
        """Each shape's file, in order of shape name."""
        with open_store(self.path) as store:
            return store.read_paths()

    def count_shapes(self) -> int:
        with open_store(self.path) as store:
            return store.count_shapes()

    def read_tag_probabilities(self) -> dict[str, np.ndarray]:
        """Return the (parts,) tag probabilities of each shape, by name."""
        with open_store(self.path) as store:
            return store.read_tag_probabilities()

    def read_warnings(self) -> dict[str, list[str]]:
        """Return the warnings of the shapes that have any, by name."""
        with open_store(self.path) as store:
            return store.read_warnings()

    def read_entry(self, name: str) -> IndexEntry | None:
        with open_store(self.path) as store:
            return store.read_entry(name)

    def read_embeddings(self, part_index: int, max_shape_count: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Return (N * PATCH_COUNT, D) patch embeddings and (N, D) part embeddings, or None if no shape has the part."""
        with open_store(self.path) as store:
            return store.read_embeddings(part_index, max_shape_count)

    def load_descriptor_table(self, part_index: int) -> PartDescriptorTable:
        if part_index not in self._descriptor_tables:
            with open_store(self.path) as store:
                table = store.read_descriptor_table(part_index)
            if table is None:
                raise InputError(f"No shape in {self.path} has the part {self.parts[part_index]!r}.")
            self._descriptor_tables[part_index] = table
        return self._descriptor_tables[part_index]

    def resolve_name(self, reference: PathLike) -> str | None:
        """Return the indexed shape that a file, a name or a partial path refers to; None for a new or modified file."""
        if Path(reference).is_file():
            return self._find_name_by_file(Path(reference))
        text = str(reference)
        if self.read_entry(text):
            return text
        names = NameIndex(self.paths).find_names(text)
        if len(names) > 1:
            raise InputError(f"{text!r} is ambiguous: it matches {format_list(names)}. Specify more of its path.")
        if not names:
            raise InputError(f"{text} is not a file, nor one of the shapes in {self.path}: {format_list(self.paths)}.")
        return names[0]

    def _find_name_by_file(self, path: Path) -> str | None:
        with open_store(self.path) as store:
            candidates = store.find_paths_by_signature(get_file_signature(path))
        for name, candidate_path in candidates.items():
            if candidate_path.resolve() == path.resolve():
                return name
        return None
