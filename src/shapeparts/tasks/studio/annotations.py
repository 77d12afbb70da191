"""A collection's tags and labels. Every edit is written directly to the tag file or to a label file."""

from collections import defaultdict, deque
from pathlib import Path
from typing import Any

import numpy as np

from shapeparts.core.errors import InputError
from shapeparts.core.parts import get_background_name, sort_part_names
from shapeparts.io.collection import Collection
from shapeparts.io.files import FORMULA_PREFIXES
from shapeparts.io.labels import ElementLabels, find_label_files, read_label_names
from shapeparts.io.tags.editor import TagFileEditor
from shapeparts.tasks.studio.annotator import ShapeAnnotator

MAX_UNDO_COUNT = 100  # per shape
MAX_PART_NAME_LENGTH = 60
MIN_SHAPES_PER_TAG_VALUE = 2


class AnnotationStore:
    """The tag file, the label files and their undo history, by shape name. It is not thread-safe."""

    def __init__(self, collection: Collection, tag_path: Path, label_directory: Path, shape_column: str | None) -> None:
        self.tag_editor = TagFileEditor(tag_path, collection, shape_column)
        self.label_directory = label_directory
        self.label_paths = find_label_files(label_directory, collection, required=False)
        self.undo_stacks: dict[str, deque[bytes | None]] = defaultdict(lambda: deque(maxlen=MAX_UNDO_COUNT))
        self._label_names = {name for path in self.label_paths.values() for name in read_label_names(path)}
        self._tag_timestamps: dict[tuple[str, str], float] = {}
        self.tag_editor.read_tags()  # reject an ambiguous file at start-up, not at the first edit

    def get_background_name(self) -> str:
        """Return the label for elements that belong to no part."""
        return get_background_name(tuple(self.tag_editor.read_tags()))

    def list_parts(self) -> list[str]:
        """Return the tag columns, then the label names. A part may be in both."""
        labeled_parts = sort_part_names(self._label_names - {self.get_background_name()})
        return [*self.tag_editor.read_tags(), *labeled_parts]

    def get_label_path(self, shape_name: str) -> Path:
        """Return the shape's existing label file, or the path of a new one."""
        return self.label_paths.get(shape_name, self.label_directory / f"{shape_name}.seg")

    def set_tag(self, shape_name: str, part: str, value: bool | None, timestamp: float) -> None:
        """Set or clear a tag, unless an edit with a later `timestamp` has been applied: requests can be reordered."""
        if timestamp >= self._tag_timestamps.get((shape_name, part), 0):
            validate_part_name(part)
            self.tag_editor.set_tag(shape_name, part, value)
            self._tag_timestamps[shape_name, part] = timestamp

    def set_labels(self, annotator: ShapeAnnotator, labels: ElementLabels) -> None:
        """Save `labels` as an undoable edit, and correct the shape's negative tags for the parts that they contain."""
        new_content = annotator.encode_label_file(labels)
        old_content = annotator.read_label_file()
        if new_content == old_content:
            return
        shape_name = annotator.shape.name
        labeled_parts = {labels.names[code].casefold() for code in np.unique(labels.codes) if code >= 0}
        for part, tags in self.tag_editor.read_tags().items():
            if part.casefold() in labeled_parts and tags.get(shape_name) is False:
                self.tag_editor.set_tag(shape_name, part, True)
        self._write_label_file(annotator, new_content)
        self.undo_stacks[shape_name].append(old_content)

    def undo_labels(self, annotator: ShapeAnnotator) -> None:
        """Revert the shape's last label edit, if there is one."""
        undo_stack = self.undo_stacks[annotator.shape.name]
        if undo_stack:
            self._write_label_file(annotator, undo_stack[-1])
            undo_stack.pop()  # only after the write has succeeded

    def get_training_options(self, source: str) -> dict[str, Any]:
        """Return the supervision keywords of `train`, for a `source` of 'labels' or 'tags'."""
        label_directory = self.label_directory if self.label_paths else None
        if source == "labels":
            if label_directory is None:
                raise InputError("No shape is labelled. Open a few shapes and paint their parts, or train from tags.")
            return {"labels": label_directory}

        trainable_parts = [
            part
            for part, tags in self.tag_editor.read_tags().items()
            if np.bincount(list(tags.values()), minlength=2).min() >= MIN_SHAPES_PER_TAG_VALUE
        ]
        if not trainable_parts:
            raise InputError(
                f"Tag at least {MIN_SHAPES_PER_TAG_VALUE} shapes that have a part and {MIN_SHAPES_PER_TAG_VALUE} "
                "that lack it. 30 of each works well."
            )
        labeled_parts = {name.casefold() for name in self._label_names} - {self.get_background_name()}
        if labeled_parts and labeled_parts.isdisjoint(map(str.casefold, trainable_parts)):
            label_directory = None  # `train` rejects hints that mark none of its parts
        return {
            "tags": self.tag_editor.path,
            "shape_column": self.tag_editor.shape_column,
            "only": trainable_parts,
            "labels": label_directory,
        }

    def get_override_options(self, model_parts: tuple[str, ...]) -> dict[str, Any]:
        """Return the keywords of `segment` with which the annotations override a model's predictions."""
        tagged_parts = {part.casefold() for part in self.tag_editor.read_tags()}
        has_relevant_tags = any(part.casefold() in tagged_parts for part in model_parts)
        return {
            "tags": self.tag_editor.path if has_relevant_tags else None,
            "shape_column": self.tag_editor.shape_column,
            "labels": self.label_directory if self.label_paths else None,
        }

    def _write_label_file(self, annotator: ShapeAnnotator, content: bytes | None) -> None:
        annotator.write_label_file(content)
        self.label_paths.pop(annotator.shape.name, None)
        if content:
            self.label_paths[annotator.shape.name] = annotator.label_path
            self._label_names.update(annotator.read_user_labels().names)


def validate_part_name(part: str) -> None:
    """Raise `InputError` unless `part` can be stored as a CSV header and as a line of a label file."""
    is_plain_text = part.isprintable() and part == part.strip()
    has_reserved_prefix = part.startswith((*FORMULA_PREFIXES, "?"))
    if not is_plain_text or has_reserved_prefix or not 0 < len(part) <= MAX_PART_NAME_LENGTH:
        raise InputError(
            f"A part name must have 1 to {MAX_PART_NAME_LENGTH} printable characters, no surrounding spaces, "
            f"and no leading =, +, -, @ or ?, got {part!r}."
        )
